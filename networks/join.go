package networks

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/networks/card"
)

// ErrNotAsCarded is matched when a trust file leaves out or alters the card of
// the directory that is joining.
var ErrNotAsCarded = errors.New("the trust file does not hold this directory's card")

// Join commits a directory made by [Init] to a ledger: it keeps the trust file,
// and creates the node's empty copy of the log if it has none. The caller has
// compared the trust file's fingerprint with the other members'.
//
// A founder's card must be in the genesis unaltered, and otherNodes must name any
// other node that its member has there. A card made for an existing ledger cannot
// be in the genesis, and admitted says the same of one that missed the founding.
func Join(dir string, trust *receipt.Trust, admitted bool, otherNodes ...string) error {
	own, err := card.ReadDraft(filepath.Join(dir, CardFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; is %s the directory that `foil node init` made?", err, dir)
	} else if err != nil {
		return err
	}
	if admitted || len(own.Proofs) > 0 {
		err = own.CheckLedger(trust.Ledger())
	} else {
		err = own.CheckFounder(trust.Genesis(), otherNodes...)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotAsCarded, err)
	}
	path := filepath.Join(dir, TrustFile)
	if trust, err = extendKept(path, trust); err != nil {
		return err
	}
	if own.Node != nil {
		if err := checkKeys(dir, *own.Node); err != nil {
			return err
		}
		if err := chain.Init(dir, trust); err != nil {
			return err
		}
	}
	return disk.Replace(path, trust.Marshal(), 0o644)
}

// extendKept returns the longer of the trust file at path and the one offered.
// An older file must not unpin a handover, nor another ledger's take its place.
func extendKept(path string, offered *receipt.Trust) (*receipt.Trust, error) {
	kept, err := readTrust(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offered, nil
	} else if err != nil {
		return nil, err
	}
	if kept.Ledger() != offered.Ledger() {
		return nil, fmt.Errorf("%s is of another ledger, %s: a directory serves one ledger for ever", path, kept.Ledger())
	}
	return kept.Extend(offered.Handovers())
}

// checkKeys makes sure that the card which was checked is this node's own.
func checkKeys(dir string, carded entry.Node) error {
	keys, err := chain.ReadKeys(dir)
	if err != nil {
		return err
	}
	if !slices.Equal(keys.Node(carded.Name, carded.Member, carded.Validator, carded.Address).Keys(), carded.Keys()) {
		return fmt.Errorf("%s is not the card of the keys in %s", CardFile, dir)
	}
	return nil
}

func readTrust(path string) (*receipt.Trust, error) {
	data, err := textfile.Read(path, receipt.MaxFileSize)
	if err != nil {
		return nil, err
	}
	trust, err := receipt.ParseTrust(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trust, nil
}

// Restore gives a stopped node that has no ledger the one in a backup.
func Restore(c *Config, archive io.Reader) error {
	trust, err := readTrust(c.Trust)
	if err != nil {
		return c.file.Errorf("trust", "%w", err)
	}
	if _, err := chain.ReadKeys(c.Dir); err != nil {
		return err
	}
	if err := chain.Restore(c.Dir, archive); err != nil {
		return err
	}
	// On a directory that holds a ledger, this only checks which.
	if err := chain.Init(c.Dir, trust); err != nil {
		return fmt.Errorf("%w; remove the data folder that was restored there, and use a backup of this ledger", err)
	}
	return nil
}
