// Package evidence writes and checks, with no network and no clock, the files that
// an auditor hands to others: a bundle of entries with their proofs and a readable
// report, and the proof of a [Fork].
//
// As with a receipt, only the trust file is believed. docs/auditing.md specifies
// both formats.
package evidence

import (
	"fmt"
	"slices"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A Head is a signed checkpoint with what leads from the genesis to its signers.
type Head struct {
	Checkpoint string             `json:"checkpoint"`
	Handovers  []receipt.Handover `json:"handovers,omitempty"`
}

// Open checks that a quorum signed the head, believing only the trust's genesis. So
// it also opens a head of a history that the trust file's handovers rule out.
func (h Head) Open(trust *receipt.Trust) (receipt.Checkpoint, error) {
	own, err := h.trust(trust)
	if err != nil {
		return receipt.Checkpoint{}, err
	}
	return own.Open([]byte(h.Checkpoint))
}

// trust returns the genesis extended to the head's signers, and no further.
func (h Head) trust(t *receipt.Trust) (*receipt.Trust, error) {
	genesis, err := receipt.NewTrust(t.GenesisEntry())
	if err != nil {
		return nil, err
	}
	claimed, _, err := checkpoint.Split([]byte(h.Checkpoint))
	if err != nil || claimed.Ledger != t.Ledger() {
		return genesis, nil //nolint:nilerr // opening the checkpoint names the fault
	}
	return genesis.Extend(slices.DeleteFunc(slices.Clone(h.Handovers), func(later receipt.Handover) bool {
		return later.Index+1 >= claimed.Size
	}))
}

// signers returns, in order of name, the validators whose signatures count.
func (h Head) signers(t *receipt.Trust) ([]string, error) {
	own, err := h.trust(t)
	if err != nil {
		return nil, err
	}
	roster, err := checkpoint.NewSigners(t.Ledger(), own.Roster())
	if err != nil {
		return nil, err
	}
	tree, signatures, err := checkpoint.Split([]byte(h.Checkpoint))
	var names []string
	for _, signature := range signatures {
		if _, counts, _ := roster.Check(tree, signature); counts {
			names = append(names, signature.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// wholeHashes makes up for package proof, which hashes elements of any length.
func wholeHashes(hashes ...[]byte) bool {
	return !slices.ContainsFunc(hashes, func(hash []byte) bool { return len(hash) != 32 })
}

// begins reports whether path proves that c's log had the root at an earlier size.
func begins(c receipt.Checkpoint, size uint64, root []byte, path [][]byte) bool {
	return size > 0 && wholeHashes(root) && wholeHashes(path...) &&
		proof.VerifyConsistency(rfc6962.DefaultHasher, size, c.Size, path, root, c.Root[:]) == nil
}

// The causes that evidence adds to those of a receipt.
const (
	// Doctored is a bundle whose files are not what its proved entries call for.
	Doctored receipt.Code = "doctored"
	// Incomplete is a bundle that claims to be complete and is not.
	Incomplete receipt.Code = "incomplete"
	// NoFork is a file whose two checkpoints are not proved to conflict.
	NoFork receipt.Code = "no-fork"
)

func fail(code receipt.Code, format string, args ...any) error {
	return &receipt.Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}
