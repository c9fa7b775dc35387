package agent

import (
	"context"
	"encoding/json"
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

func refused(err error) bool {
	_, ok := errors.AsType[*contracts.Refusal](err)
	return ok
}

// submitOnce sends the round's one statement, which body makes if there is none yet.
func (a *Agent) submitOnce(ctx context.Context, r *record, body func() (contracts.Body, error)) (index uint64, err error) {
	if r.Statement == "" {
		b, err := body()
		if err != nil {
			return 0, err
		}
		// It lapses with the award, so that one which was held up binds nobody late.
		expires := time.Now().Add(min(max(time.Until(r.SignBy), 0), 10*time.Minute) + leeway)
		if r.Statement, err = contracts.Sign(a.config.AdminSigner, a.config.Admin.Ledger(), b, expires); err != nil {
			return 0, offError(err.Error())
		}
		if err := a.save(r); err != nil {
			return 0, err
		}
	}
	ack, err := a.config.Admin.SubmitSigned(ctx, r.Statement)
	switch refusal, ok := errors.AsType[*contracts.Refusal](err); {
	case ok && (ack != nil || refusal.Code == contracts.CodeExpired):
		return 0, offError("the ledger refused it: " + err.Error())
	case err != nil:
		return 0, err
	}
	return ack.Index, nil
}

// attempt sends a statement that does no harm when it is repeated or refused. The
// caller reads the outcome from the ledger.
func (a *Agent) attempt(ctx context.Context, body contracts.Body) error {
	if _, err := a.config.Admin.Submit(ctx, body); !refused(err) {
		return err
	}
	return nil
}

// expected returns the one contract that the round's winner and requester may sign.
func (a *Agent) expected(ctx context.Context, r *record, b *Bid) (contracts.OpenContract, error) {
	t, err := a.config.Ledger.Template(ctx, template)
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
	c, err := a.config.Admin.Contract(ctx, r.Deal)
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
		return false, a.attempt(ctx, contracts.CloseContract{Contract: r.Deal})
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
	deal, err := a.config.Admin.Agreement(ctx, r.Deal)
	switch {
	case err != nil:
		return false, err
	case deal.Version > 0:
		return true, nil
	case deal.Over(time.Now()):
		return false, offError("the offer was not accepted")
	case time.Since(r.SignBy) > leeway && deal.Awaits() == a.member: // It was countered.
		return false, a.attempt(ctx, contracts.Reject{Agreement: r.Deal})
	case time.Since(r.SignBy) > leeway:
		return false, a.attempt(ctx, contracts.Withdraw{Agreement: r.Deal})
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
	// The ledger refuses this unless exactly these terms await this member's answer.
	_, err = a.submitOnce(ctx, r, func() (contracts.Body, error) {
		return contracts.Accept{Agreement: r.Deal, Hash: r.agreement(b.Proposal).Hash()}, nil
	})
	return err == nil, err
}

// follow waits for a deal's end, at which the requester rates the supplier.
func (a *Agent) follow(ctx context.Context, r *record) error {
	judge := a.judgeContract
	if r.Call.forData() {
		judge = a.judgeAgreement
	}
	stars, how, err := judge(ctx, r)
	if err != nil || how == "" {
		return err
	}
	if r.Requester == a.subject && stars > 0 {
		_, err := a.submitOnce(ctx, r, func() (contracts.Body, error) { return contracts.Rate{Deal: r.Deal, Stars: stars, Note: how}, nil })
		if off, ok := errors.AsType[offError](err); ok {
			return a.enter(r, Concluded, how+"; no rating: "+off.Error())
		} else if err != nil {
			return err
		}
		r.Stars = stars
	}
	return a.enter(r, Concluded, how)
}

// judgeContract says how a contract ended, once it has. It closes one that has
// expired, and confirms a delivery that the bin bears out.
func (a *Agent) judgeContract(ctx context.Context, r *record) (stars int, how string, err error) {
	c, err := a.config.Admin.Contract(ctx, r.Deal)
	switch {
	case err != nil:
		return 0, "", err
	case c.StatusAt(time.Now()) == contracts.ContractExpired:
		return 0, "", a.attempt(ctx, contracts.CloseContract{Contract: r.Deal})
	case c.Ended.IsZero() && r.Emptied && stageOf(c) == "delivered":
		return 0, "", a.attempt(ctx, contracts.CallContract{Contract: r.Deal, Event: "confirm", After: c.Last})
	case c.Ended.IsZero():
		return 0, "", nil
	}
	paidBy := map[string]contracts.Credits{}
	for step, err := range a.config.Admin.ContractSteps(ctx, r.Deal, c.Last) {
		if err != nil {
			return 0, "", err
		}
		for _, p := range step.Payments {
			paidBy[p.From] += p.Amount
		}
	}
	switch paid, fined := paidBy["buyer"] > 0, paidBy["seller"] > 0; {
	case paid && !fined:
		return 5, "delivered in time", nil
	case paid:
		return 3, "delivered late", nil
	case fined:
		return 1, "not delivered", nil
	case stageOf(c) == "disputed":
		return 2, "the delivery was disputed", nil
	}
	return 0, "closed by both parties", nil
}

func stageOf(c *contracts.Contract) string {
	var state struct{ Stage string }
	_ = json.Unmarshal([]byte(c.State.String()), &state) // Any other state has no stage.
	return state.Stage
}

// judgeAgreement is the same for an agreement.
func (a *Agent) judgeAgreement(ctx context.Context, r *record) (stars int, how string, err error) {
	deal, err := a.config.Admin.Agreement(ctx, r.Deal)
	switch {
	case err != nil || !deal.Concluded(time.Now().Add(-clockSkew)):
		return 0, "", err
	case deal.Meter.Billed == 0:
		return 0, "nothing was delivered", nil // The ledger takes no rating for that.
	case len(deal.Disputes) > 0:
		return 2, "deliveries are disputed", nil
	}
	return 5, fmt.Sprintf("%d of %d messages were delivered", deal.Meter.Billed, r.Call.Messages), nil
}

// clockSkew is waited out, so that the ledger too finds an agreement ended.
const clockSkew = 5 * time.Second
