package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

// A verdict says how a deal ended, and the stars that each side earned. Zero is no rating.
type verdict struct {
	how                 string
	supplier, requester int
}

// follow waits for a deal's end, at which each side rates the other.
func (a *Agent) follow(ctx context.Context, r *record) error {
	judge := a.judgeContract
	if r.Call.forData() {
		judge = a.judgeAgreement
	}
	v, err := judge(ctx, r)
	if err != nil || v.how == "" {
		return err
	}
	stars := v.requester
	if r.Requester == a.subject {
		stars = v.supplier
	}
	if stars > 0 {
		_, err := a.submitOnce(ctx, r, func() (contracts.Body, error) { return contracts.Rate{Deal: r.Deal, Stars: stars, Note: v.how}, nil })
		switch off, ok := errors.AsType[offError](err); {
		case errors.Is(err, errLapsed):
			r.Statement = "" // A rating is as good later.
			return nil
		case ok:
			return a.enter(r, Concluded, v.how+"; no rating: "+off.Error())
		case err != nil:
			return err
		}
		r.Stars = stars
	}
	return a.enter(r, Concluded, v.how)
}

// judgeContract says how a contract ended, once it has. It closes one that has
// expired, and confirms a delivery that the bin bears out.
func (a *Agent) judgeContract(ctx context.Context, r *record) (v verdict, err error) {
	c, err := a.contract(ctx, r.Deal)
	switch {
	case err != nil:
		return v, err
	case c.StatusAt(time.Now()) == contracts.ContractExpired:
		return v, a.attempt(ctx, r, contracts.CloseContract{Contract: c.ID})
	case c.Ended.IsZero() && r.Emptied && stageOf(c) == "delivered":
		return v, a.attempt(ctx, r, contracts.CallContract{Contract: c.ID, Event: "confirm", After: c.Last})
	case c.Ended.IsZero():
		return v, nil
	}
	paidBy, err := unlocked(a, func() (map[string]contracts.Credits, error) { return a.lastPayments(ctx, c) })
	switch paid, fined := paidBy["buyer"] > 0, paidBy["seller"] > 0; {
	case err != nil:
		return v, err
	case paid && !fined:
		return verdict{"delivered in time", 5, 5}, nil
	case paid:
		return verdict{"delivered late", 3, 5}, nil
	case fined:
		return verdict{"not delivered", 1, 0}, nil
	case stageOf(c) == "disputed":
		return verdict{"the delivery was disputed", 2, 2}, nil
	}
	return verdict{how: "closed by both parties"}, nil
}

// lastPayments sums, by the payer's role, those of a contract's last step.
func (a *Agent) lastPayments(ctx context.Context, c *contracts.Contract) (map[string]contracts.Credits, error) {
	paidBy := map[string]contracts.Credits{}
	for step, err := range a.config.Ledger.ContractSteps(ctx, c.ID, c.Last) {
		if err != nil {
			return nil, err
		}
		for _, p := range step.Payments {
			paidBy[p.From] += p.Amount
		}
	}
	return paidBy, nil
}

func stageOf(c *contracts.Contract) string {
	var state struct{ Stage string }
	_ = json.Unmarshal([]byte(c.State.String()), &state) // Any other state has no stage.
	return state.Stage
}

// judgeAgreement empties an agreement's escrow as time allows, and then says how it
// ended. The count is the supplier's own, so it earns nothing while it can be disputed.
func (a *Agent) judgeAgreement(ctx context.Context, r *record) (v verdict, err error) {
	deal, err := a.agreement(ctx, r.Deal)
	if err != nil {
		return v, err
	}
	if r.State == Running && deal.Concluded(time.Now()) {
		if err := a.enter(r, Settling, "the agreement is "+string(deal.StateAt(time.Now()))); err != nil {
			return v, err
		}
	}
	m := deal.Meter
	if deal.Closed.IsZero() || m.Held > 0 {
		if due := closeAt(deal, a.member); due.IsZero() || time.Now().Before(due) {
			return v, nil
		}
		return v, a.attempt(ctx, r, contracts.Close{Agreement: deal.ID})
	}
	switch price := deal.Terms.Price; {
	case m.Billed == 0:
		return verdict{how: "nothing was delivered"}, nil // The ledger takes no rating for that.
	case price > 0 && uint64(m.Paid/price) < m.Billed:
		return verdict{"deliveries were refunded after a dispute", 2, 0}, nil
	}
	return judgeCount(m.Billed, r.Call.Messages), nil
}

// judgeCount gives a supplier no stars for part of what was called for. The shortfall
// may be nobody's fault, and one cheap message must not buy a reputation.
func judgeCount(billed, wanted uint64) verdict {
	v := verdict{how: fmt.Sprintf("%d of %d messages were delivered", billed, wanted), requester: 5}
	if billed >= wanted {
		v.supplier = 5
	}
	return v
}

// closeAt returns when a member's close will have something to do, or zero if that is not known.
func closeAt(deal *contracts.Agreement, member string) time.Time {
	// The ledger too must find that the time has come.
	const clockSkew = 5 * time.Second
	end, exhausted := deal.Ends(), deal.Meter.Exhausted
	switch {
	case !deal.Closed.IsZero():
		return deal.Closed.Add(deal.Terms.DisputeWindow() + clockSkew)
	case !exhausted.IsZero() && member == deal.Consumer:
		return exhausted
	case !exhausted.IsZero() && (end.IsZero() || exhausted.Before(end)):
		end = exhausted
	case end.IsZero():
		return end
	}
	return end.Add(deal.Terms.Grace() + clockSkew)
}
