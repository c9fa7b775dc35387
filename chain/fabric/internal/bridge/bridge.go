// Package bridge carries a ledger's checkpoints and agreements to the chaincode, and
// holds the ledger to what the chaincode has.
//
// A bridge stores nothing but evidence. Each round starts from what Fabric says, so a
// crash, an outage, a write in doubt and a second bridge all take the same path.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Bridge is for one goroutine at a time.
type Bridge struct {
	Fabric *sdk.Client
	Trust  *receipt.Trust
	Nodes  []Node
	// Entries lists the entries about agreements. If it is nil, none are mirrored.
	Entries Pager
	// EvidenceDir takes the evidence of forks.
	EvidenceDir string
	Log         *slog.Logger
	// MaxAge is how old a checkpoint may be for a yes from Verify. Zero allows any age.
	MaxAge time.Duration

	// mirrored is the size of the log up to which agreements have been sent, in a pass
	// that began at mirroredSince.
	mirrored      uint64
	mirroredSince time.Time
	// forks has what was found of each node that is on another history.
	forks map[string]*Fork
}

var (
	// ErrNotInitialised is never cured unasked: a mistyped channel must not start a second witness.
	ErrNotInitialised = errors.New("the chaincode has no trust file; check the channel and the chaincode's name, and if they are right, run `foil-fabric init`")
	// ErrAnotherLedger means that the chaincode is the witness of some other ledger.
	ErrAnotherLedger = errors.New("the chaincode is not this ledger's witness")
	// ErrFalseAnchor means that Fabric's answer is not one that the chaincode could give.
	ErrFalseAnchor = errors.New("the answer from Fabric is false")
)

// Initialise gives the chaincode the trust file, and reports whether it had none.
func (b *Bridge) Initialise(ctx context.Context) (first bool, err error) {
	var progress *witness.Progress
	err = retry(ctx, func() error {
		return b.Fabric.Submit(ctx, &progress, nil, witness.Initialise, string(b.Trust.Marshal()))
	})
	return progress != nil, err
}

// witnessed is what the chaincode holds.
type witnessed struct {
	trust *receipt.Trust
	// newest is nil before the first anchor.
	newest *witness.Anchor
}

func (b *Bridge) witnessed(ctx context.Context) (w witnessed, err error) {
	// Read second, the handovers reach at least as far as the anchor.
	if err := b.query(ctx, &w.newest, witness.GetNewest); err != nil {
		return w, err
	}
	var file *strictjson.Raw
	if err := b.query(ctx, &file, witness.GetTrust); err != nil {
		return w, err
	}
	if file == nil {
		return w, ErrNotInitialised
	}
	if w.trust, err = receipt.ParseTrust(*file); err != nil {
		return w, fmt.Errorf("%w: its trust file: %v", ErrFalseAnchor, err)
	}
	if w.trust.Ledger() != b.Trust.Ledger() {
		return w, fmt.Errorf("%w: it has the trust file of %s", ErrAnotherLedger, w.trust.Ledger())
	}
	return w, nil
}

// open checks an anchor's signatures, which are not taken on Fabric's word.
func (w witnessed) open(a *witness.Anchor) (head, error) {
	h, err := openHead(w.trust, a.Head(w.trust), fmt.Sprint("anchor ", a.Number))
	switch {
	case err != nil:
		return h, fmt.Errorf("%w: %v", ErrFalseAnchor, err)
	case h.Size != a.Size || h.Root != a.Root || !h.Time.Equal(a.Signed):
		return h, fmt.Errorf("%w: anchor %d is not what its checkpoint says", ErrFalseAnchor, a.Number)
	}
	return h, nil
}

func (b *Bridge) query(ctx context.Context, result any, function string, args ...string) error {
	return retry(ctx, func() error { return b.Fabric.Query(ctx, result, function, args...) })
}

// maxConflicts is how often in a row a bridge may lose to another writer before it
// leaves the work to the next round.
const maxConflicts = 8

func retry(ctx context.Context, attempt func() error) error {
	for lost := 1; ; lost++ {
		err := attempt()
		if !errors.Is(err, sdk.ErrConflict) || lost == maxConflicts {
			return err
		}
		// A random pause takes two bridges out of step, and lets a peer catch up.
		if !sleep(ctx, rand.N(time.Duration(lost)*200*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Run makes rounds until ctx ends. It returns an error only if waiting cannot help.
func (b *Bridge) Run(ctx context.Context, interval time.Duration) error {
	for pause, failures := interval, 0; ; {
		_, err := b.Round(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrNotInitialised), errors.Is(err, ErrAnotherLedger):
			return err
		case err != nil:
			pause, failures = min(interval, time.Second<<min(failures, 6)), failures+1
			b.Log.Error("the round failed", "error", err, "retry_in", pause)
		case failures > 0:
			b.Log.Info("working again", "failed_rounds", failures)
			pause, failures = interval, 0
		}
		if !sleep(ctx, pause) {
			return nil
		}
	}
}

// A Round is what [Bridge.Round] found and did. It is good even beside an error.
type Round struct {
	// Anchor is the newest, whoever wrote it.
	Anchor *witness.Anchor `json:"anchor,omitempty"`
	// Agreements counts the changes to them that this round committed.
	Agreements int `json:"agreements"`
	// Forks has an item for each node that shows a second history.
	Forks []*Fork `json:"forks,omitempty"`
}

// Round holds every node to the anchors, anchors the most advanced checkpoint that
// extends them, and mirrors the agreements that it covers.
func (b *Bridge) Round(ctx context.Context) (r Round, _ error) {
	var s survey
	var w witnessed
	var rollback error
	err := retry(ctx, func() (err error) {
		// Read second, a sound ledger is never behind the anchor for long.
		if w, err = b.witnessed(ctx); err != nil {
			return err
		}
		if s, err = b.survey(ctx); err != nil {
			return err
		}
		sound, why := b.judge(ctx, &s, w)
		if len(sound) == 0 {
			return why
		}
		if errors.Is(why, ErrRollback) {
			rollback = why // which must not keep the other nodes from being anchored
		}
		return b.advance(ctx, s, &w, sound[0])
	})
	for _, why := range s.unchecked {
		if ctx.Err() == nil {
			b.Log.Warn("a node was not held to the anchors", "error", why)
		}
	}
	forks, unreported := b.report(ctx)
	r = Round{Anchor: w.newest, Forks: forks}
	if err == nil && b.Entries != nil && w.newest != nil {
		r.Agreements, err = b.mirror(ctx, s, *w.newest)
	}
	return r, errors.Join(err, rollback, unreported)
}

// judge returns the heads that may be anchored, best first, or else why there are none.
// It notes the forks among the rest.
func (b *Bridge) judge(ctx context.Context, s *survey, w witnessed) (sound []head, why error) {
	for _, h := range s.heads {
		fork, err := b.holdTo(ctx, *s, w, h)
		switch {
		case fork != nil:
			b.noteFork(h.from, fork)
			err = fmt.Errorf("%w: %s", ErrFork, h.from)
		case err == nil && (!h.current(b.Trust) || !h.current(w.trust)):
			err = fmt.Errorf("%w: the checkpoint of %s is from validators who have handed over", errBehind, h.from)
		case err == nil:
			b.clearFork(h.from)
			sound = append(sound, h)
		}
		if errors.Is(err, api.ErrUnavailable) {
			s.unchecked = append(s.unchecked, err)
		}
		why = errors.Join(why, err)
	}
	return sound, why
}

// advance takes the chaincode through each handover before the target, and then to that.
func (b *Bridge) advance(ctx context.Context, s survey, w *witnessed, target head) error {
	all := target.signed.Handovers
	for number := len(w.trust.Handovers()); number < len(all); number++ {
		trust, err := w.trust.Extend(all[:number+1])
		if err != nil {
			return err
		}
		seal, err := trust.Open([]byte(all[number].Checkpoint))
		if err == nil {
			err = b.step(ctx, s, w, seal, witness.Step{Checkpoint: all[number].Checkpoint, Handover: &all[number].Proved})
		}
		if err != nil {
			return err
		}
		w.trust = trust
		b.Log.Info("followed a change of validators", "handover", number+1)
	}
	if w.newest != nil && target.Size <= w.newest.Size {
		return nil
	}
	return b.step(ctx, s, w, target.Checkpoint, witness.Step{Checkpoint: target.signed.Checkpoint})
}

func (b *Bridge) step(ctx context.Context, s survey, w *witnessed, to receipt.Checkpoint, step witness.Step) error {
	last := cmp.Or(w.newest, &witness.Anchor{Size: 1, Root: entry.LeafHash(b.Trust.GenesisEntry())})
	older, newer := receipt.Checkpoint{Size: last.Size, Root: last.Root}, to
	if older.Size > newer.Size {
		older, newer = newer, older
	}
	t, err := s.tree(ctx, newer)
	if err != nil {
		return err
	}
	step.After = last.Size
	if step.Proof, err = t.ProveConsistency(ctx, older.Size); err != nil {
		return unproved(err)
	}
	encoded, err := strictjson.Marshal(step)
	if err != nil {
		return err
	}
	var progress witness.Progress
	if err := b.Fabric.Submit(ctx, &progress, nil, witness.Advance, string(encoded)); err != nil {
		return err
	}
	if anchor := progress.Anchor; anchor != nil {
		w.newest = anchor
		b.Log.Info("anchored", "anchor", anchor.Number, "size", anchor.Size, "transaction", anchor.Transaction)
	}
	return nil
}
