package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

// An offError says that a deal does not bind and never will. Any other error leaves
// that open, and the step is taken again.
type offError string

func (e offError) Error() string { return string(e) }

const errLapsed offError = "the statement lapsed before it reached the ledger"

// submitOnce sends the round's one statement, which body makes if there is none yet.
func (a *Agent) submitOnce(ctx context.Context, r *record, body func() (contracts.Body, error)) (index uint64, err error) {
	if r.Statement == "" {
		b, err := body()
		if err != nil {
			return 0, err
		}
		// It lapses with the award, so that one which was held up binds nobody late.
		expires := time.Now().Add(min(max(time.Until(r.SignBy), 0), 10*time.Minute) + leeway)
		if r.Statement, err = contracts.Sign(a.config.Signer, a.config.Ledger.Ledger(), b, expires); err != nil {
			return 0, offError(err.Error())
		}
		if err := a.save(r); err != nil {
			return 0, err
		}
	}
	statement := r.Statement
	ack, err := unlocked(a, func() (*api.Ack, error) { return a.config.Ledger.SubmitSigned(ctx, statement) })
	switch refusal, ok := errors.AsType[*contracts.Refusal](err); {
	case ok && refusal.Code == contracts.CodeExpired && hasExpired(statement):
		return 0, errLapsed
	case ok && ack != nil:
		return 0, offError("the ledger refused it: " + err.Error())
	case err != nil:
		return 0, err
	}
	return ack.Index, nil
}

// hasExpired goes by the agent's own clock. A refusal that was not logged is one node's
// word, and the statement could still be logged after the agent had made another deal.
func hasExpired(statement string) bool {
	s, err := contracts.ReadStatement(statement)
	return err != nil || time.Now().After(s.Expires)
}

// attempt sends a statement that does no harm when it is repeated or refused. The
// caller reads the outcome from the ledger. A refusal is logged there too, so a round
// whose statement is refused time after time makes few attempts.
func (a *Agent) attempt(ctx context.Context, r *record, body contracts.Body) error {
	if time.Now().Before(r.retry) {
		return nil
	}
	_, err := unlocked(a, func() (*api.Ack, error) { return a.config.Ledger.Submit(ctx, body) })
	if _, refused := errors.AsType[*contracts.Refusal](err); refused {
		r.backoff = min(max(2*r.backoff, time.Second), 6*time.Hour)
		r.retry = time.Now().Add(r.backoff)
	} else if err == nil {
		r.backoff, r.due = 0, time.Time{}
	}
	return err
}

func (a *Agent) contract(ctx context.Context, id uint64) (*contracts.Contract, error) {
	return unlocked(a, func() (*contracts.Contract, error) { return a.config.Ledger.Contract(ctx, id) })
}

func (a *Agent) agreement(ctx context.Context, id uint64) (*contracts.Agreement, error) {
	return unlocked(a, func() (*contracts.Agreement, error) { return a.config.Ledger.Agreement(ctx, id) })
}

// expected returns the one contract that the round's winner and requester may sign.
func (a *Agent) expected(ctx context.Context, r *record, b *Bid) (contracts.OpenContract, error) {
	t, err := unlocked(a, func() (*contracts.Template, error) { return a.config.Ledger.Template(ctx, template) })
	if errors.Is(err, api.ErrNotFound) {
		err = offError("the ledger has no template " + template)
	}
	if err != nil {
		return contracts.OpenContract{}, err
	}
	return r.contract(b, t.Hash, r.SignBy)
}

// openContract is the requester's side of a contract. It signs first, and takes its
// deposit back before it turns to another bid.
func (a *Agent) openContract(ctx context.Context, r *record, b *Bid, gaveUp string) (signed bool, err error) {
	if r.Statement == "" && gaveUp != "" {
		return false, offError("the award was held up for too long")
	}
	if r.Deal == 0 {
		if r.Deal, err = a.submitOnce(ctx, r, func() (contracts.Body, error) { return a.expected(ctx, r, b) }); err != nil {
			return false, err
		}
		return false, errors.Join(a.accept(r), a.save(r))
	}
	c, err := a.contract(ctx, r.Deal)
	switch {
	case err != nil:
		return false, err
	case !c.Started.IsZero():
		return true, nil
	case c.Status == contracts.ContractCancelled && gaveUp == "":
		return false, offError("the contract was cancelled")
	case c.Status == contracts.ContractCancelled:
		return false, offError(gaveUp)
	case gaveUp != "":
		return false, a.attempt(ctx, r, contracts.CloseContract{Contract: r.Deal})
	}
	return false, nil
}

// joinContract is the supplier's side.
func (a *Agent) joinContract(ctx context.Context, r *record, b *Bid) (signed bool, err error) {
	_, err = a.submitOnce(ctx, r, func() (contracts.Body, error) {
		if time.Now().After(r.SignBy) {
			return nil, offError("the time to sign has passed")
		}
		// The ledger refuses this unless the contract is exactly the one expected.
		offer, err := a.expected(ctx, r, b)
		return contracts.JoinContract{Contract: r.Deal, Hash: offer.Hash()}, err
	})
	if err != nil {
		return false, err
	}
	return true, a.report(r, cxl.Inform, note{Deal: r.Deal})
}

// offerAgreement is the supplier's side of an agreement. It signs first, and
// withdraws an offer that is not taken up.
func (a *Agent) offerAgreement(ctx context.Context, r *record, b *Bid) (signed bool, err error) {
	if r.Statement == "" && time.Now().After(r.SignBy) {
		return false, offError("the time to sign has passed")
	}
	if r.Deal == 0 {
		if r.Deal, err = a.submitOnce(ctx, r, func() (contracts.Body, error) { return contracts.Offer{Terms: r.agreement(b.Proposal)}, nil }); err != nil {
			return false, err
		}
		return false, errors.Join(a.report(r, cxl.Inform, note{Deal: r.Deal}), a.save(r))
	}
	deal, err := a.agreement(ctx, r.Deal)
	switch {
	case err != nil:
		return false, err
	case deal.Version > 0:
		return true, nil
	case deal.Over(time.Now()):
		return false, offError("the offer was not accepted")
	case time.Since(r.SignBy) > leeway && deal.Awaits() == a.member: // It was countered.
		return false, a.attempt(ctx, r, contracts.Reject{Agreement: r.Deal})
	case time.Since(r.SignBy) > leeway:
		return false, a.attempt(ctx, r, contracts.Withdraw{Agreement: r.Deal})
	}
	return false, nil
}

// acceptAgreement is the requester's side.
func (a *Agent) acceptAgreement(ctx context.Context, r *record, b *Bid, gaveUp string) (signed bool, err error) {
	switch {
	case r.Statement == "" && gaveUp != "":
		return false, offError(gaveUp)
	case r.Deal == 0:
		return false, nil
	}
	_, err = a.submitOnce(ctx, r, func() (contracts.Body, error) {
		// The same statement would accept an amendment, and so replace an older agreement.
		offer, err := a.agreement(ctx, r.Deal)
		if errors.Is(err, api.ErrNotFound) || errors.Is(err, api.ErrDenied) || err == nil && offer.Version > 0 {
			return nil, offError(fmt.Sprintf("%d, which it named, is no new offer", r.Deal))
		}
		// The ledger refuses this unless exactly these terms await this member's answer.
		return contracts.Accept{Agreement: r.Deal, Hash: r.agreement(b.Proposal).Hash()}, err
	})
	return err == nil, err
}
