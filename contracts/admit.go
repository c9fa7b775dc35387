package contracts

import (
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// An Admission says who an input is from, and whether it is news.
type Admission struct {
	// Subject and Member are empty for a seal.
	Subject, Member string
	// Logged is set if the statement is a repeat of the one at Index.
	Logged bool
	Index  uint64
}

// Admit makes every check whose failure leaves no trace in the log, so that a
// node can keep such an input out of blocks. An error is a [*Refusal] or a
// [*VersionError]. [Rules.Apply] checks again, but does not redo the costly parts.
func (tx *Tx) Admit(s State, now time.Time) (Admission, error) {
	h, err := loadHead(s, now)
	if err != nil {
		return Admission{}, err
	}
	if tx.IsSeal() {
		return Admission{}, tx.admitSeal(h)
	}
	a, err := tx.admit(View{s}, h)
	return a.Admission, err
}

// loadHead returns the head as it stands for an input given now.
func loadHead(s State, now time.Time) (head, error) {
	h, founded := load[head](s, atHead)
	switch {
	case !founded:
		return h, errors.New("the ledger has no genesis")
	case h.Rules > Version:
		return h, &VersionError{Ledger: h.Rules}
	}
	h.Time = h.clock(now)
	if err := checkTime("the ledger's time", h.Time); err != nil {
		return h, refusef(CodeMalformed, "%v", err)
	}
	return h, nil
}

type admitted struct {
	Admission
	caller Caller
	// claims is set for a batch that the rules will accept.
	claims *entry.Batch
}

func (tx *Tx) admit(v View, h head) (admitted, error) {
	s := tx.statement
	key, public, err := tx.authenticate(v, h.Ledger)
	if err != nil {
		return admitted{}, err
	}
	a := admitted{Admission: Admission{Subject: key.Subject, Member: topic.Owner(key.Subject)}}

	// A repeat is answered before anything that time can change is checked: a
	// sender who missed the answer must learn it even if the statement has since
	// expired, or was the very one that revoked its key.
	if first, spent := load[said](v, atSaid(key.Subject, s.ID)); spent {
		if first.Content != s.content {
			return admitted{}, refuse(CodeIDReused)
		}
		a.Logged, a.Index = true, first.Index
		return a, nil
	}
	if err := checkExpiry(s.Expires, h.Time); err != nil {
		return admitted{}, err
	}
	if a.caller, err = v.caller(key, public, h.Time); err != nil {
		return admitted{}, err
	}
	if body, isBatch := s.Body.(LogBatch); isBatch {
		return tx.admitBatch(v, body, a)
	}
	return a, nil
}

func (tx *Tx) authenticate(v View, ledger string) (KeyTerms, *pki.PublicKey, error) {
	s := tx.statement
	if s.Ledger != ledger {
		return KeyTerms{}, nil, refusef(CodeWrongLedger, "the statement is made out to ledger %.150q, but this is %q; check the trust file and the node's URL", s.Ledger, ledger)
	}
	key, public, err := v.signer(s.Key)
	if err != nil {
		return KeyTerms{}, nil, err
	}
	return key, public, tx.verify(public)
}

func checkExpiry(expires, now time.Time) error {
	switch {
	case !now.Before(expires):
		return refusef(CodeExpired, "the statement expired at %s and the ledger's time is %s; check your clock and sign it again",
			expires.Format(time.RFC3339), now.Format(time.RFC3339))
	case expires.After(now.Add(MaxLifetime)):
		return refusef(CodeExpiryTooFar, "the statement expires at %s, more than an hour after the ledger's time, %s; check your clock and sign it with an earlier expiry",
			expires.Format(time.RFC3339), now.Format(time.RFC3339))
	}
	return nil
}
