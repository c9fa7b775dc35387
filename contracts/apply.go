package contracts

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Apply judges an input at the ledger's time now and writes the result. It
// returns the index of the input's entry, which for a statement holds the
// outcome. For a repeat it writes nothing and returns the first index.
//
// With an error, nothing was written:
//   - [*Refusal]: the input is not admitted, and can be dropped.
//   - [ErrSealPending]: the input can be applied after the seal.
//   - [*VersionError], [ErrNoEvaluator]: this program must stop applying inputs.
func (rules Rules) Apply(l Ledger, now time.Time, tx *Tx) (index uint64, err error) {
	r, err := rules.judge(l, now, tx)
	if err != nil {
		return 0, err
	}
	if r.draft == nil {
		return r.index, nil
	}
	for encoded := range r.entries {
		l.Append(encoded)
	}
	return r.index, r.draft.save(l)
}

// A ruling is everything that an input does, worked out but not yet written.
type ruling struct {
	index uint64
	draft *draft // nil for a repeat
	first []byte

	// A batch's entries are made one at a time, as they are written.
	claims   *entry.Batch
	observer string
	// standings is set if metering has already found them.
	standings []entry.Standing
}

func (rules Rules) judge(l Ledger, now time.Time, tx *Tx) (ruling, error) {
	h, err := loadHead(l, now)
	if err != nil {
		return ruling{}, err
	}
	var r ruling
	if tx.IsSeal() {
		r, err = judgeSeal(l, h, tx)
	} else {
		r, err = rules.judgeStatement(l, h, tx)
	}
	if err == nil && r.draft != nil && r.draft.err != nil {
		// The shape checks admit only what can be encoded. Should one fall short,
		// every node refuses the input alike and the ledger goes on.
		return ruling{}, refusef(CodeMalformed, "the input cannot be recorded: %v", r.draft.err)
	}
	return r, err
}

func (rules Rules) judgeStatement(l Ledger, h head, tx *Tx) (ruling, error) {
	a, err := tx.admit(View{l}, h)
	switch {
	case a.Logged:
		return ruling{index: a.Index}, nil
	case h.Pending != nil:
		return ruling{}, ErrSealPending
	case err != nil:
		return ruling{}, err
	}
	s := tx.statement
	d := newDraft(l, h, l.Size())
	d.statement = s.compact
	d.evaluation = &evaluation{Rules: rules}
	outcome := s.Body.apply(d, a.caller)
	if d.evaluation.missed {
		return ruling{}, ErrNoEvaluator
	}
	if outcome != OK {
		d, a.claims = newDraft(l, h, l.Size()), nil
	}
	d.put(atSaid(a.Subject, s.ID), said{Index: d.index, Content: s.content})
	first := d.encode(entry.Entry{
		Kind:      entry.KindStatement,
		Statement: &entry.Statement{Outcome: uint16(outcome), Subject: a.Subject, JWS: s.compact},
	})
	r := ruling{index: d.index, draft: d, first: first, claims: a.claims, observer: a.Subject}
	if r.claims != nil && r.claims.NamesAgreements() {
		r.standings = d.meter(r.observer, r.claims)
	}
	return r, nil
}

// count returns how many entries the ruling writes.
func (r ruling) count() int {
	if r.claims != nil {
		return 1 + r.claims.Len()
	}
	return 1 + len(r.draft.entries)
}

// entries yields what the ruling writes. Each is valid until the next.
func (r ruling) entries(yield func([]byte) bool) {
	if !yield(r.first) {
		return
	}
	if r.claims != nil {
		r.observe(yield)
		return
	}
	for _, encoded := range r.draft.entries {
		if !yield(encoded) {
			return
		}
	}
}
