package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/internal/disk"
)

var (
	// ErrFork means that a node shows a second history, and that there is evidence.
	ErrFork = errors.New("a quorum signed a history that contradicts the anchors")
	// ErrRollback means that the validators are signing less than was anchored. That
	// may be a fork too, but no node has the hashes that would prove it.
	ErrRollback = errors.New("the ledger has gone back behind its anchors")

	errBehind = fmt.Errorf("%w: a node lags", api.ErrUnavailable)
)

// rollbackAfter allows for validators' clocks and for a quorum that is slow to form.
const rollbackAfter = time.Minute

// holdTo returns neither evidence nor an error if h extends the newest anchor.
func (b *Bridge) holdTo(ctx context.Context, s survey, w witnessed, h head) (*evidence.Fork, error) {
	if w.newest == nil {
		return nil, nil
	}
	newest, err := w.open(w.newest)
	if err != nil {
		return nil, err
	}
	fork, err := s.conflict(ctx, newest, h)
	switch {
	case fork != nil || h.Size >= newest.Size && err == nil:
		return fork, nil
	case h.Size >= newest.Size:
		return nil, fmt.Errorf("%s: %w", h.from, err)
	}
	if err != nil {
		// The anchored history has gone from the nodes. An earlier anchor may still tell.
		if fork, err = b.holdToEarlier(ctx, s, w, h); fork != nil || err != nil {
			return fork, err
		}
	}
	// A node that lags shows old signatures. New ones on a shorter log are the validators' doing.
	if h.Time.Sub(newest.Time) > rollbackAfter && h.current(w.trust) {
		return nil, fmt.Errorf("%w: %s shows %d entries signed at %s, and anchor %d has %d signed at %s", ErrRollback,
			h.from, h.Size, h.Time.Format(time.RFC3339), w.newest.Number, newest.Size, newest.Time.Format(time.RFC3339))
	}
	return nil, fmt.Errorf("%w: %s has %d of the %d entries that are anchored", errBehind, h.from, h.Size, newest.Size)
}

// holdToEarlier compares h with the last anchor that is no longer than it.
func (b *Bridge) holdToEarlier(ctx context.Context, s survey, w witnessed, h head) (*evidence.Fork, error) {
	var beyond *witness.Anchor
	if err := b.query(ctx, &beyond, witness.GetCovering, fmt.Sprint(h.Size)); err != nil || beyond == nil || beyond.Number < 2 {
		return nil, err
	}
	var page []*witness.Anchor
	if err := b.query(ctx, &page, witness.GetAnchors, fmt.Sprint(beyond.Number-1)); err != nil || len(page) == 0 || page[0] == nil {
		return nil, err
	}
	earlier, err := w.open(page[0])
	if err != nil {
		return nil, err
	}
	return s.conflict(ctx, earlier, h)
}

// A Fork is a second history, proved.
type Fork struct {
	// Source is the node or receipt that showed it, or the chaincode's record of it.
	Source string `json:"source"`
	evidence.Forked
	// Evidence is the file that proves it to anyone who has the trust file.
	Evidence string `json:"evidence,omitempty"`
	// Reported is set once the chaincode has this fork, or another by the same validators.
	Reported bool `json:"reported"`

	proof *evidence.Fork
}

// noteFork keeps one proof for each node, since both histories may go on growing.
func (b *Bridge) noteFork(node string, proof *evidence.Fork) {
	if b.forks == nil {
		b.forks = map[string]*Fork{}
	}
	if b.forks[node] == nil {
		b.forks[node] = &Fork{Source: node, proof: proof}
	}
}

// clearFork lets no node take its evidence away by returning to the anchored history.
func (b *Bridge) clearFork(node string) {
	if f := b.forks[node]; f != nil && f.Reported && f.Evidence != "" {
		delete(b.forks, node)
	}
}

// report puts each fork in a file and on Fabric. Either is tried until it succeeds,
// whatever becomes of the other.
func (b *Bridge) report(ctx context.Context) (forks []*Fork, failures error) {
	for _, node := range slices.Sorted(maps.Keys(b.forks)) {
		f := b.forks[node]
		if f.Evidence == "" {
			failures = errors.Join(failures, b.keep(f))
		}
		if !f.Reported {
			_, err := b.Report(ctx, f.proof)
			f.Reported, failures = err == nil, errors.Join(failures, err)
		}
		b.Log.Error("a second history", "node", node, "signed_both", f.SignedBoth, "retired", f.Retired, "evidence", f.Evidence, "reported", f.Reported)
		forks = append(forks, f)
	}
	return forks, failures
}

// keep checks a fork's evidence, and writes it under a name that follows from it.
func (b *Bridge) keep(f *Fork) (err error) {
	if f.Forked, err = f.proof.Verify(b.Trust); err != nil {
		return err
	}
	file, err := f.proof.Marshal()
	if err != nil {
		return err
	}
	hash := sha256.Sum256(file)
	path := filepath.Join(b.EvidenceDir, fmt.Sprintf("fork-%x.json", hash[:8]))
	if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
		if err = disk.WriteNew(path, file, 0o644); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("keeping the evidence of a fork: %w", err)
	}
	f.Evidence = path
	return nil
}

// Report gives the chaincode the evidence of a fork, and returns its record, or nil
// if it has one by the same validators already.
func (b *Bridge) Report(ctx context.Context, proof *evidence.Fork) (record *witness.Fork, _ error) {
	file, err := proof.Marshal()
	if err != nil {
		return nil, err
	}
	if err := retry(ctx, func() error { return b.Fabric.Submit(ctx, &record, nil, witness.ReportFork, string(file)) }); err != nil {
		return nil, err
	}
	return record, nil
}
