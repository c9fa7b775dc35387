package contracts

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// ErrShort means that the entries given to [Rules.Replay] end in the middle of an
// input. Call it again with more.
var ErrShort = errors.New("the entries end in the middle of an input")

// A ReplayError is evidence that a log was not written by the rules.
type ReplayError struct {
	// Index is the entry at fault or, if the fault is in a batch's claims as a
	// whole, their statement.
	Index uint64
	Err   error
}

// Error names the entry and the fault.
func (e *ReplayError) Error() string { return fmt.Sprintf("entry %d: %v", e.Index, e.Err) }

// Unwrap returns the fault.
func (e *ReplayError) Unwrap() error { return e.Err }

// Replay takes the input that begins at entries[0], which claims to be the next
// entry of l, and judges it afresh: signature, authority, outcome and every
// standing. If the rules write exactly the entries given, Replay writes them to l
// and returns their number. On an empty ledger, the input is the genesis.
//
// With an error, nothing was written. It is [ErrShort], [ErrNoEvaluator], a
// [*VersionError] or a [*ReplayError].
//
// Replay shows that the rules could have written a log. That they did, at these
// times and in this order, is for a checkpoint of the resulting root to show.
func (rules Rules) Replay(l Ledger, entries [][]byte) (used int, err error) {
	start := l.Size()
	r, err := rules.rejudge(l, entries)
	if _, newer := errors.AsType[*VersionError](err); newer || errors.Is(err, ErrShort) || errors.Is(err, ErrNoEvaluator) {
		return 0, err
	}
	if err != nil {
		return 0, &ReplayError{Index: start, Err: err}
	}
	if len(entries) < r.count() {
		return 0, ErrShort
	}
	for want := range r.entries {
		if !bytes.Equal(entries[used], want) {
			return 0, &ReplayError{Index: start + uint64(used), Err: difference(entries[used], want)}
		}
		used++
	}
	for _, encoded := range entries[:used] {
		l.Append(encoded)
	}
	return used, r.draft.save(l)
}

func (rules Rules) rejudge(l Ledger, entries [][]byte) (ruling, error) {
	if len(entries) == 0 {
		return ruling{}, ErrShort
	}
	if l.Size() == 0 {
		return judgeGenesis(l, entries[0])
	}
	// Newer rules may write what this program cannot even parse.
	if h, _ := load[head](l, atHead); h.Rules > Version {
		return ruling{}, &VersionError{Ledger: h.Rules}
	}
	first, err := entry.Parse(entries[0])
	if err != nil {
		return ruling{}, err
	}
	tx, err := inputOf(first, entries[1:])
	if err != nil {
		return ruling{}, err
	}
	r, err := rules.judge(l, first.Time, tx)
	if err == nil && r.draft == nil {
		err = fmt.Errorf("it repeats entry %d", r.index)
	}
	return r, err
}

// inputOf rebuilds the transaction that first, and the entries after it, record.
func inputOf(first *entry.Entry, rest [][]byte) (*Tx, error) {
	if first.Kind == entry.KindSeal {
		return SealTx(first.Seal), nil
	}
	if first.Kind != entry.KindStatement {
		return nil, fmt.Errorf("no input begins with a %s entry", first.Kind)
	}
	s, err := parseStatement(first.Statement.JWS)
	if err != nil {
		return nil, err
	}
	tx := &Tx{statement: s}
	if body, isBatch := s.Body.(LogBatch); isBatch {
		tx.claims = func() (*entry.Batch, error) {
			if outcome := Code(first.Statement.Outcome); outcome != OK {
				return nil, fmt.Errorf("its outcome is %s, but the rules have no ground to refuse it", outcome)
			}
			return gather(body, rest)
		}
	}
	return tx, nil
}

// gather takes a batch's claims back out of their entries.
func gather(body LogBatch, entries [][]byte) (*entry.Batch, error) {
	if len(entries) < body.Count {
		return nil, ErrShort
	}
	claims, size := new(entry.Batch), 0
	for _, encoded := range entries[:body.Count] {
		size += len(encoded)
	}
	claims.Grow(size)
	for i, encoded := range entries[:body.Count] {
		_, _, claim := entry.Observed(encoded)
		if err := claims.AddEncoded(claim); err != nil {
			return nil, fmt.Errorf("claim %d of its batch: %w", i, err)
		}
	}
	return claims, body.matches(claims)
}

// difference says how a logged entry departs from what the rules write.
func difference(logged, want []byte) error {
	got, err := entry.Parse(logged)
	if err != nil {
		return err
	}
	right, err := entry.Parse(want)
	switch {
	case err != nil:
		return err
	case got.Kind != right.Kind:
		return fmt.Errorf("it is a %s entry where the rules write a %s entry", got.Kind, right.Kind)
	case !got.Time.Equal(right.Time):
		return fmt.Errorf("its time is %s where the rules write %s", got.Time, right.Time)
	case got.Standing != right.Standing:
		return fmt.Errorf("its standing is %s where the rules find %s", got.Standing, right.Standing)
	case got.Statement != nil && got.Statement.Outcome != right.Statement.Outcome:
		return fmt.Errorf("its outcome is %s where the rules find %s", Code(got.Statement.Outcome), Code(right.Statement.Outcome))
	}
	return fmt.Errorf("it is not the %s entry that the rules write", right.Kind)
}
