package chain

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// ErrDamaged means that a node's files fail their own checksums, or are incomplete.
var ErrDamaged = store.ErrDamaged

// A Copy is the ledger in a stopped node's directory or in a backup. It gives what
// the files hold, true or not, and never changes them. Package chain/audit checks it.
type Copy struct {
	name    string
	log     *store.Store
	release func() error
}

// OpenCopy opens a node's directory, its data folder or an unpacked backup. The node
// cannot start until the copy is closed.
func OpenCopy(dir string) (*Copy, error) {
	for _, log := range []string{layout(dir).log(), filepath.Join(dir, logDir), dir} {
		if _, err := os.Stat(filepath.Join(log, "entries")); err != nil {
			continue
		}
		release, err := holdStill(filepath.Join(log, "..", ".."))
		if err != nil {
			return nil, err
		}
		return inspect(dir, log, release)
	}
	return nil, fmt.Errorf("%s holds no ledger; name a node's directory, the one with data/%s in it, or a backup", dir, logDir)
}

// holdStill takes a node's lock. Where there is no lock file, no node has run.
func holdStill(dir string) (release func() error, err error) {
	if _, err := os.Stat(filepath.Join(dir, disk.LockName)); err != nil {
		return func() error { return nil }, nil //nolint:nilerr // see above
	}
	if release, err = disk.Lock(dir); errors.Is(err, disk.ErrInUse) {
		return nil, fmt.Errorf("the node in %s is running; stop it, or read it through its URL or a backup", dir)
	}
	return release, err
}

// OpenBackup unpacks what [Node.Backup] wrote into a temporary directory, which
// Close removes. The name is for messages.
func OpenBackup(name string, r io.Reader) (*Copy, error) {
	dir, err := os.MkdirTemp("", "foil-backup-")
	if err != nil {
		return nil, err
	}
	remove := func() error { return os.RemoveAll(dir) }
	if err := unpack(dir, tar.NewReader(r)); err != nil {
		return nil, errors.Join(fmt.Errorf("reading %s as a node's backup: %w", name, err), remove())
	}
	return inspect(name, filepath.Join(dir, logDir), remove)
}

func inspect(name, dir string, release func() error) (*Copy, error) {
	log, err := store.Inspect(dir)
	if err != nil {
		return nil, errors.Join(err, release())
	}
	return &Copy{name, log, release}, nil
}

// Close releases the files.
func (c *Copy) Close() error { return errors.Join(c.log.Close(), c.release()) }

// String returns the copy's directory or name.
func (c *Copy) String() string { return c.name }

// Size returns the number of entries, which may be more than the checkpoint's.
func (c *Copy) Size() uint64 { return c.log.Head().Size }

// Checkpoint returns the newest quorum checkpoint that the node kept.
func (c *Copy) Checkpoint(context.Context) ([]byte, error) {
	note, err := c.log.Local(bestKey)
	if err == nil && note == nil {
		err = errors.New("it holds no checkpoint")
	}
	return note, err
}

// Handovers returns the handovers that are sealed in the log.
func (c *Copy) Handovers(context.Context) (all []receipt.Handover, err error) {
	// The rules stop the program at a state that they did not write.
	defer func() {
		if recover() != nil {
			all, err = nil, fmt.Errorf("%w: its list of handovers is unreadable", ErrDamaged)
		}
	}()
	var indexes []uint64
	if err := c.State(func(s contracts.State) { indexes = contracts.View{State: s}.Handovers() }); err != nil {
		return nil, err
	}
	for _, index := range indexes {
		if index+1 == c.Size() {
			break // it awaits its seal
		}
		h, err := handoverAt(c.log, index)
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

// handoverAt proves a sealed handover from the log.
func handoverAt(log *store.Store, index uint64) (h receipt.Handover, err error) {
	h.Index = index
	if h.Entry, err = log.Entry(index); err != nil {
		return h, err
	}
	if h.Proof, err = log.ProveInclusion(index, index+1); err != nil {
		return h, err
	}
	encoded, err := log.Entry(index + 1)
	if err != nil {
		return h, err
	}
	seal, err := entry.Parse(encoded)
	if err == nil {
		h.Checkpoint = string(seal.Seal)
	}
	return h, err
}

// Tile returns a C2SP tile of hashes or, for level -1, a bundle of entries.
func (c *Copy) Tile(_ context.Context, level int, index uint64, width int) ([]byte, error) {
	return c.log.Tile(level, index, width)
}

// State calls f with the state that the node kept beside its log.
func (c *Copy) State(f func(contracts.State)) error {
	snapshot := c.log.Snapshot()
	defer snapshot.Close()
	f(snapshot)
	return snapshot.Err()
}
