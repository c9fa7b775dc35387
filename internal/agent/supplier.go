package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

const (
	// leeway allows for the other agent's clock and for a message's way. The
	// requester is the judge of its own deadline.
	leeway = time.Minute
	// maxOpenBids bounds the bids that await one member's answer.
	maxOpenBids = 64
	// maxHold bounds how long an offer of data awaits its acceptance. An award costs the
	// requester nothing, and would otherwise keep one of the supplier's deals for a month.
	maxHold = time.Hour
)

// answerCall bids with the first offer that suits. It says nothing to a call for
// something that the agent does not sell.
func (a *Agent) answerCall(h heard) error {
	r := &record{Round: Round{ID: h.ConversationID, Requester: h.from, Deadline: h.ReplyBy.UTC()}}
	if h.Act != cxl.CallForProposal {
		return puzzled("only cfp goes to the whole market, not %s", h.Act)
	}
	if err := h.content(&r.Call); err != nil {
		return err
	}
	switch err := r.Call.check(); {
	case err != nil:
		return puzzleError{err}
	case !strings.HasPrefix(r.ID, topic.Owner(h.from)+"."):
		return puzzled("the conversation-id must begin with %s and a dot", topic.Owner(h.from))
	case r.Deadline.IsZero() || r.Call.Until.Before(r.Deadline) || time.Until(r.Call.Until) > maxWait+leeway:
		return puzzled("a call needs reply-by, and an until from then to %d days ahead", maxWait/day)
	}
	if earlier, err := a.find(r.ID); err != nil || earlier != nil || time.Since(r.Deadline) > leeway {
		return err
	}
	var refusal error
	for _, o := range a.config.Offers {
		if (len(o.Topics) > 0) != r.Call.forData() || !a.meets(r.Call.Terms, o.Terms) {
			continue
		}
		b := &Bid{Supplier: a.subject, Proposal: o.proposal()}
		if refusal = a.unwilling(o, r, b); refusal != nil {
			continue
		}
		r.Item, r.Bids = o.Name, []*Bid{b}
		r.note(h)
		if err := a.queue(r, h.from, cxl.Message{Act: cxl.Propose, InReplyTo: printable(h.ReplyWith)}, b.Proposal); err != nil {
			return err
		}
		return a.enter(r, Bidding, "called by "+h.from)
	}
	if refusal != nil {
		a.say(h, cxl.Refuse, refusal.Error())
	}
	return nil
}

// unwilling reports why the offer is not for this round. It is asked again at the
// award, since other deals may have been won, or the settings changed, meanwhile.
func (a *Agent) unwilling(o Offer, r *record, b *Bid) error {
	buyer := topic.Owner(r.Requester)
	switch {
	case !slices.Contains(o.Buyers, "*") && !slices.Contains(o.Buyers, buyer):
		return fmt.Errorf("this is not for sale to %s", buyer)
	case r.Call.Bond > o.MaxBond:
		return errors.New("the bond is too high")
	case a.count(func(x *record) bool { return x.Item == o.Name && (x.State == Signing || x.State == Running) }) >= o.Limit:
		return errors.New("the supplier has all the deals that it can serve")
	case a.count(func(x *record) bool { return x != r && x.State == Bidding && topic.Owner(x.Requester) == buyer }) >= maxOpenBids:
		return fmt.Errorf("%d bids await an answer from %s already", maxOpenBids, buyer)
	}
	return r.checkBid(a.member, b.Proposal)
}

func (a *Agent) hearRequester(r *record, h heard) error {
	if h.Act != cxl.AcceptProposal && h.Act != cxl.RejectProposal {
		return puzzled("a supplier takes accept-proposal and reject-proposal, not %s", h.Act)
	}
	var said note
	if err := h.content(&said); err != nil {
		return err
	}
	b := r.Bids[0]
	switch {
	case r.State != Bidding:
		return nil // From the award on, only the ledger says what became of the deal.
	case h.Act == cxl.RejectProposal:
		r.note(h)
		b.Out = printable(said.Reason)
		return a.enter(r, NoDeal, "rejected: "+b.Out)
	case (said.Deal == 0) != r.Call.forData() || h.ReplyBy.IsZero() || h.ReplyBy.After(r.Call.Until):
		return puzzled("an award needs a reply-by within the time for which the bid holds and, unless it is for data, a deal")
	}
	r.note(h)
	b.Label = printable(h.ReplyWith)
	i := slices.IndexFunc(a.config.Offers, func(o Offer) bool { return o.Name == r.Item })
	if i < 0 || !a.config.Offers[i].proposal().discloses(b.Proposal) {
		return a.fail(r, errors.New("the offer is withdrawn"))
	}
	if err := a.unwilling(a.config.Offers[i], r, b); err != nil {
		return a.fail(r, err)
	}
	r.Winner, r.Deal, r.SignBy = a.subject, said.Deal, h.ReplyBy.UTC()
	if latest := time.Now().Add(maxHold).UTC(); r.Call.forData() && r.SignBy.After(latest) {
		r.SignBy = latest
	}
	return a.enter(r, Signing, "the bid is accepted")
}

func (a *Agent) report(r *record, act cxl.Act, n note) error {
	return a.queue(r, r.Requester, cxl.Message{Act: act, InReplyTo: r.Bids[0].Label}, n)
}

func (a *Agent) fail(r *record, why error) error {
	if err := a.report(r, cxl.Failure, note{Reason: printable(why.Error())}); err != nil {
		return err
	}
	return a.enter(r, NoDeal, why.Error())
}

// supply takes the next step of a round in which this agent bid.
func (a *Agent) supply(ctx context.Context, r *record) error {
	if r.State == Bidding {
		if time.Since(r.Call.Until) > leeway {
			return a.enter(r, NoDeal, "no answer came while the bid held")
		}
		return nil
	}
	conclude := a.joinContract
	if r.Call.forData() {
		conclude = a.offerAgreement
	}
	signed, err := conclude(ctx, r, r.Bids[0])
	if off, ok := errors.AsType[offError](err); ok {
		return a.fail(r, off)
	}
	if err != nil || !signed {
		return err
	}
	r.Statement = ""
	return a.enter(r, Running, fmt.Sprintf("deal %d is signed", r.Deal))
}
