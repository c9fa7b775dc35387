package contracts

import (
	"cmp"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// LogBatch logs the claims that travel with it, all or none. Claim i becomes the
// entry at the statement's index + 1 + i. Any subject may log any topic within
// its scope, because it speaks only for itself.
type LogBatch struct {
	// Spool and Number identify the batch among its subject's, so that one which
	// is signed again after an outage is still logged once.
	Spool  string `json:"spool"`
	Number uint64 `json:"number"`
	// Count and Hash are the batch's [entry.Batch.Len] and [entry.Batch.Hash].
	Count int    `json:"count"`
	Hash  Digest `json:"hash"`
}

// Type implements [Body].
func (LogBatch) Type() string { return "log-batch" }

func (b LogBatch) check() error {
	if b.Count < 1 || b.Count > entry.MaxBatchClaims {
		return fmt.Errorf("a batch has 1 to %d claims, not %d", entry.MaxBatchClaims, b.Count)
	}
	return checkID("spool", b.Spool)
}

func (b LogBatch) matches(claims *entry.Batch) error {
	if claims.Len() != b.Count || claims.Hash() != b.Hash {
		return refusef(CodeBadBatch, "the claims are not the %d whose hash the statement signs", b.Count)
	}
	return nil
}

func (b LogBatch) apply(d *draft, by Caller) Code {
	if code := b.permitted(d.View, by); code != OK {
		return code
	}
	d.put(atBatch(by.Subject, b.Spool, b.Number), said{Index: d.index, Content: b.Hash})
	return OK
}

// permitted makes the checks that can be logged as a refusal. The log does not
// keep a refused batch's claims, so none of them may depend on the claims.
func (b LogBatch) permitted(v View, by Caller) Code {
	switch {
	case !by.Signs:
		return CodeNotSignKey
	case v.Get(atBatch(by.Subject, b.Spool, b.Number)) != nil:
		return CodeBatchConflict
	}
	return OK
}

func (tx *Tx) admitBatch(v View, b LogBatch, a admitted) (admitted, error) {
	if first, ok := load[said](v, atBatch(a.Subject, b.Spool, b.Number)); ok && first.Content == b.Hash {
		a.Logged, a.Index = true, first.Index
		return a, nil
	}
	if b.permitted(v, a.caller) != OK {
		return a, nil
	}
	claims, err := tx.claims()
	if err != nil {
		return admitted{}, err
	}
	if err := cmp.Or(checkScope(a.caller, claims), checkMetering(v, claims)); err != nil {
		return admitted{}, err
	}
	a.claims = claims
	return a, nil
}

func checkScope(by Caller, claims *entry.Batch) error {
	if len(by.Scope) == 0 {
		return nil
	}
	scope := scope{patterns: by.Scope}
	for c := range claims.All() {
		if c.Kind() == entry.KindMessage && !scope.holds(c.Topic()) {
			return refusef(CodeOutOfScope, "topic %q is outside the scope of %s; leave it out, or ask an admin of %s to widen the scope", c.Topic(), by.Subject, by.Member)
		}
	}
	return nil
}

// observe yields an entry for each claim, in a buffer that it reuses. It is the
// ledger's hot path: a claim costs no allocation and no read of the state.
func (r ruling) observe(yield func([]byte) bool) {
	signers := newSigners(r.draft.View, r.draft.now)
	buffer := make([]byte, 0, 1024)
	for c := range r.claims.All() {
		var standing entry.Standing
		if r.standings == nil {
			standing = signers.standingOf(c)
		} else {
			standing, r.standings = r.standings[0], r.standings[1:]
		}
		buffer = entry.AppendObserved(buffer[:0], r.draft.now, r.observer, standing, c)
		if !yield(buffer) {
			return
		}
	}
}

func (c *signers) standingOf(claim entry.Encoded) entry.Standing {
	if claim.Kind() == entry.KindMessage {
		if id, signed := claim.Key(); signed {
			return c.standing(id, claim.Topic())
		}
	}
	return entry.Unsigned
}
