package audit

import (
	"bytes"
	"context"
	"errors"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/contracts"
)

const (
	// stretchBytes of entries are replayed and committed at a time.
	stretchBytes = 4 << 20
	// largestInput is a full batch, with each entry's own header and observer.
	largestInput = entry.MaxBatchBytes + entry.MaxBatchClaims*512
)

// A ledger is what the rules write to. It keeps the state and no entries, which the
// rules have just compared with those that were read and hashed.
type ledger struct {
	*store.Txn
	size uint64
	// base is the log up to the first of held, the bundles not yet wholly replayed.
	base tree.Frontier
	held []*bundle
}

func (l *ledger) Append([]byte) uint64 { l.size++; return l.size - 1 }
func (l *ledger) Size() uint64         { return l.size }
func (l *ledger) Root() [32]byte       { return l.rootAt(l.size) }

func (l *ledger) rootAt(size uint64) tree.Hash {
	f := l.base
	for _, b := range l.held {
		if b.First+tree.Width > size {
			for _, leaf := range b.leaves[:size-b.First] {
				f.Add(0, leaf)
			}
			break
		}
		f.Add(tree.Height, b.root)
	}
	return f.Root()
}

func (l *ledger) dropReplayed() {
	for len(l.held) > 0 && l.held[0].First+tree.Width <= l.size {
		l.base.Add(tree.Height, l.held[0].root)
		l.held[0], l.held = nil, l.held[1:]
	}
}

// A replayer takes a source's entries through the hashes and the rules. The hashes
// show that an entry is false, and so do the rules if the forger could not sign;
// each narrows what the other finds.
type replayer struct {
	*auditor
	state *workState
	log   ledger

	// waiting has been read and not yet replayed. Fresh counts the bytes of it that
	// the rules have not been shown.
	waiting [][]byte
	fresh   int
	// proved is how many entries are known to be the validators'.
	proved uint64
	// suspect is where the hashes say that the first false entry is.
	suspect *Span
}

func (a *auditor) replay(ctx context.Context) (err error) {
	state, err := a.openState(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, state.close()) }()
	r := &replayer{auditor: a, state: state, log: ledger{size: state.resumed}}
	a.report.Resumed = state.resumed
	// A node proves by its hashes that it still has what was replayed. Files are read again.
	if a.Copy == nil && state.resumed > 0 {
		if r.log.base, err = a.truth.Frontier(ctx, state.resumed-state.resumed%tree.Width); err != nil {
			return blame(err, BadHashes, a.source, nil)
		}
		r.proved = r.log.base.Size()
	}
	if err := r.readAll(ctx); err != nil {
		return err
	}
	snapshot := state.Snapshot()
	defer snapshot.Close()
	err = a.conclude(ctx, snapshot, r.proved)
	if snapshot.Err() != nil {
		return snapshot.Err()
	}
	return err
}

func (r *replayer) readAll(ctx context.Context) error {
	for b, err := range bundles(ctx, r.source, r.log.base.Size(), r.end) {
		if err != nil {
			return r.stop(err)
		}
		r.take(ctx, b)
		if r.fresh < stretchBytes && r.suspect == nil {
			continue
		}
		if err := r.judge(); err != nil {
			return err
		}
		if s := r.suspect; s != nil && (s.First == s.Last || r.log.size > s.Last) {
			break
		}
	}
	return r.stop(nil)
}

// take checks a bundle's hashes, and queues what the rules have yet to judge.
func (r *replayer) take(ctx context.Context, b *bundle) {
	r.log.held = append(r.log.held, b)
	for i, encoded := range b.entries {
		if b.First+uint64(i) >= r.state.resumed {
			r.waiting, r.fresh = append(r.waiting, encoded), r.fresh+len(encoded)+2
		}
	}
	if r.suspect == nil {
		r.suspect = r.verify(ctx, b)
	}
	r.log.dropReplayed()
}

func (r *replayer) verify(ctx context.Context, b *bundle) *Span {
	if b.First == 0 && !bytes.Equal(b.entries[0], r.Trust.GenesisEntry()) {
		return &Span{}
	}
	if r.truth != nil && r.proved == b.First {
		differs, err := b.check(ctx, r.truth)
		if differs != nil {
			r.proved = differs.First
			return differs
		}
		if err == nil {
			r.proved = min(b.Last+1, r.truth.Size())
		}
	}
	if b.malformed {
		return &b.Span
	}
	if own := r.status.view; own != nil && own.trust != nil && b.First < own.Size && own.Size <= b.Last+1 {
		if r.log.rootAt(own.Size) != own.Root {
			return &Span{r.proved, own.Size - 1}
		}
		r.proved = max(r.proved, own.Size)
	}
	return nil
}

// judge replays every whole input that is waiting, and commits the state.
func (r *replayer) judge() error {
	r.fresh, r.log.Txn = 0, r.state.Begin()
	defer r.log.Discard()
	for len(r.waiting) > 0 {
		used, err := r.Rules.Replay(&r.log, r.waiting)
		if r.log.Err() != nil {
			return r.log.Err()
		}
		if errors.Is(err, contracts.ErrShort) && sizeOf(r.waiting) <= largestInput {
			break
		}
		if err != nil {
			return r.accuse(err)
		}
		clear(r.waiting[:used])
		r.waiting = r.waiting[used:]
	}
	r.log.dropReplayed()
	if r.log.size == r.state.resumed {
		return nil
	}
	if r.Progress != nil {
		r.Progress(r.log.size, r.end)
	}
	// What is committed here may yet prove false. The next run finds that out by its root.
	return r.log.Commit(mark(r.log.size, r.log.Root()))
}

func sizeOf(entries [][]byte) (size int) {
	for _, encoded := range entries {
		size += len(encoded)
	}
	return size
}

// stop ends the reading for a cause, which is nil at the end of the log. A fault in
// what was read before comes first.
func (r *replayer) stop(cause error) error {
	if err := r.judge(); err != nil {
		return err
	}
	promised := r.status.Size
	switch {
	case r.suspect != nil:
		return r.altered(r.sinceLastSeal(*r.suspect), "")
	case cause != nil:
		return cause
	case len(r.waiting) > 0 && r.end < promised:
		return faultf(Missing, r.source, &Span{max(r.log.size, r.proved), r.end}, "the log ends within a batch, at %d of the %d entries that the validators signed", r.end, promised)
	case len(r.waiting) > 0:
		return r.accuse(contracts.ErrShort)
	case r.end < promised:
		at := r.sinceLastSeal(Span{r.proved, r.end})
		return faultf(Missing, r.source, &at, "the log has %d of the %d entries that the validators signed", r.end, promised)
	}
	return nil
}

// sinceLastSeal narrows a span by the checkpoints in the log itself, which the rules
// have held to all before them.
func (r *replayer) sinceLastSeal(s Span) Span {
	snapshot := r.state.Snapshot()
	defer snapshot.Close()
	for _, index := range (contracts.View{State: snapshot}).Handovers() {
		if index+1 < r.log.size && index < s.Last {
			s.First = max(s.First, index+1)
		}
	}
	return s
}

// accuse explains why the rules refuse the first input that is waiting.
func (r *replayer) accuse(err error) error {
	at := Span{r.log.size, r.log.size + uint64(claimsAfter(r.waiting[0]))}
	refused, ok := errors.AsType[*contracts.ReplayError](err)
	if ok {
		// The rules name a batch's statement for any fault in its claims.
		refusal, _ := errors.AsType[*contracts.Refusal](err)
		if err = refused.Err; refused.Index > at.First || refusal != nil && refusal.Code != contracts.CodeBadBatch {
			at = Span{refused.Index, refused.Index}
		}
	} else if !errors.Is(err, contracts.ErrShort) {
		if r.suspect == nil {
			return err // this program cannot judge the log
		}
		return r.altered(*r.suspect, "")
	}
	s := r.suspect
	switch {
	case min(at.Last, r.end-1) < r.proved:
		return faultf(BrokenRule, r.source, &at, "the validators signed what the rules do not write: %v", err)
	case s == nil || at.Last < s.First:
		return faultf(Altered, r.source, &at, "the log does not follow from the rules here: %v", err)
	case at.First > s.Last:
		return r.altered(*s, "")
	}
	return r.altered(Span{max(at.First, s.First), min(at.Last, s.Last)}, ": "+err.Error())
}

func (r *replayer) altered(at Span, reason string) *Fault {
	return faultf(Altered, r.source, &at, "this is not what the validators signed%s", reason)
}

// claimsAfter returns how many claims follow an entry that is a batch's statement.
func claimsAfter(encoded []byte) int {
	e, err := entry.Parse(encoded)
	if err != nil || e.Statement == nil || contracts.Code(e.Statement.Outcome) != contracts.OK {
		return 0
	}
	said, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil {
		return 0
	}
	batch, _ := said.Body.(contracts.LogBatch)
	return batch.Count
}
