package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

// ErrNotNow is matched by the refusal of a call or a choice that does not fit the
// state of the agent's rounds.
var ErrNotNow = errors.New("not now")

// catchUp is how long after a start or an outage the bids that waited in the queue have to come in.
const catchUp = 10 * time.Second

func (a *Agent) need(name string) (Need, bool) {
	i := slices.IndexFunc(a.config.Needs, func(n Need) bool { return n.Name == name })
	if i < 0 {
		return Need{}, false
	}
	return a.config.Needs[i], true
}

// awaitBacklog keeps rounds open for the bids that came while the agent could hear none.
func (a *Agent) awaitBacklog() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.live {
		a.keepOpen(r)
	}
}

func (a *Agent) keepOpen(r *record) {
	n, _ := a.need(r.Item)
	r.closes = time.Now().Add(min(catchUp, n.Deadline.Duration))
}

// Call starts a round for one of the agent's needs.
func (a *Agent) Call(need string) (*Round, error) {
	n, known := a.need(need)
	if !known {
		return nil, fmt.Errorf("%w: the agent has no need %.80q", api.ErrNotFound, need)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	r, err := a.call(n, "", "started by hand")
	if err != nil {
		return nil, err
	}
	return a.Round(r.ID)
}

func (a *Agent) call(n Need, source, reason string) (*record, error) {
	if out := a.outOfMarket(); out != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotNow, out)
	}
	if a.count(func(r *record) bool { return r.Item == n.Name && r.State != Settling }) >= n.Limit {
		return nil, fmt.Errorf("%w: %s has %d rounds under way or running, which is its limit", ErrNotNow, n.Name, n.Limit)
	}
	deadline := time.Now().Add(n.Deadline.Duration).UTC()
	r := &record{Round: Round{
		ID: a.member + "." + strings.ToLower(rand.Text()[:16]), Item: n.Name, Requester: a.subject,
		Deadline: deadline, Call: n.call(source, deadline),
	}}
	if err := a.queue(r, "", cxl.Message{Act: cxl.CallForProposal, ReplyBy: deadline}, r.Call); err != nil {
		return nil, err
	}
	return r, a.enter(r, Bidding, reason)
}

// Choose awards a round that is in the state Choosing to a supplier, which may be
// given by its member's name.
func (a *Agent) Choose(round, supplier string) (*Round, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	shown, err := a.Round(round)
	if err != nil {
		return nil, err
	}
	switch b := shown.bidOf(supplier); {
	case shown.State != Choosing:
		return nil, fmt.Errorf("%w: the round is in the state %s, not %s", ErrNotNow, shown.State, Choosing)
	case b == nil:
		return nil, fmt.Errorf("%w: the round has no bid by %.80q", api.ErrNotFound, supplier)
	case b.Out != "":
		return nil, fmt.Errorf("%w: that bid is out: %s", ErrNotNow, b.Out)
	}
	r := a.live[round]
	if err := a.award(r, r.bidOf(supplier), "chosen by hand"); err != nil {
		return nil, err
	}
	return a.Round(round)
}

func (a *Agent) hearSupplier(r *record, h heard) error {
	var said note
	switch h.Act {
	case cxl.Propose:
		return a.takeBid(r, h)
	case cxl.Refuse:
		a.config.Logger.Info("a supplier will not bid", "round", r.ID, "supplier", h.from, "reason", printable(string(h.Content)))
		return nil
	case cxl.Inform, cxl.Failure:
		if err := h.content(&said); err != nil {
			return err
		}
	default:
		return puzzled("a requester takes propose, refuse, inform and failure, not %s", h.Act)
	}
	informed := slices.Contains(r.Informed, h.from)
	if h.from != r.Winner || informed {
		return nil // It is a repeat, or too late to matter.
	}
	r.Informed = append(r.Informed, h.from)
	switch r.note(h); {
	case r.State != Signing:
	case h.Act == cxl.Failure:
		r.Failure = "it would not sign: " + printable(said.Reason)
	case r.Call.forData():
		r.Deal = said.Deal
	}
	return a.save(r)
}

// takeBid lets a member's first bid stand.
func (a *Agent) takeBid(r *record, h heard) error {
	b := &Bid{Supplier: h.from, Label: printable(h.ReplyWith)}
	if err := h.content(&b.Proposal); err != nil {
		return err
	}
	if err := r.checkBid(topic.Owner(h.from), b.Proposal); err != nil {
		return puzzleError{err}
	}
	if first := r.bidOf(h.from); first != nil && first.Supplier != h.from {
		return puzzled("%s has bid for your member already", first.Supplier)
	} else if first != nil {
		return nil
	}
	r.note(h)
	r.Bids = append(r.Bids, b)
	if r.State != Bidding || h.signed.After(r.Deadline) {
		if err := a.reject(r, b, "it came after the deadline"); err != nil {
			return err
		}
	}
	return a.save(r)
}

// reject puts a bid out. The bidder is told why, so the reason must give away
// neither another's bid nor the requester's limits.
func (a *Agent) reject(r *record, b *Bid, why string) error {
	b.Out = why
	return a.queue(r, b.Supplier, cxl.Message{Act: cxl.RejectProposal, InReplyTo: b.Label}, note{Reason: why})
}

// settle enters a state in which the bids that are left have lost.
func (a *Agent) settle(r *record, s State, reason, toLosers string) error {
	for _, b := range r.Bids {
		if b.Out == "" && b.Supplier != r.Winner {
			if err := a.reject(r, b, toLosers); err != nil {
				return err
			}
		}
	}
	return a.enter(r, s, reason)
}

// request takes the next step of a round that this agent called.
func (a *Agent) request(ctx context.Context, r *record) error {
	n, known := a.need(r.Item)
	now := time.Now()
	switch {
	case r.State == Signing:
		return a.sign(ctx, r)
	case !known:
		return a.settle(r, NoDeal, "the agent no longer has this need", "the call is withdrawn")
	case r.State == Bidding && (now.Before(r.Deadline) || now.Before(r.closes)):
		return nil
	case r.State == Bidding && a.line.Load() == nil && now.Before(r.Call.Until) && a.inMarket(a.member):
		return nil // Bids may be waiting at the broker.
	case r.State == Bidding:
		return a.rank(ctx, r, n)
	}
	best := slices.IndexFunc(r.Bids, func(b *Bid) bool { return b.Out == "" })
	switch {
	case len(r.Bids) == 0:
		return a.enter(r, NoDeal, "nobody bid in time")
	case best < 0:
		return a.enter(r, NoDeal, "no bid is left")
	case !now.Before(r.Call.Until):
		return a.settle(r, NoDeal, "nothing was chosen while the bids held", "no bid was chosen")
	case !a.inMarket(a.member):
		return a.settle(r, NoDeal, a.member+" is out of the market", "the call is withdrawn")
	case n.Manual:
		return nil
	}
	return a.award(r, r.Bids[best], "its bid ranks first")
}

// rank puts out the bids that the need rules out, and orders the rest.
func (a *Agent) rank(ctx context.Context, r *record, n Need) error {
	reputations, err := unlocked(a, func() ([]contracts.Reputation, error) { return a.config.Ledger.Reputations(ctx) })
	if err != nil {
		a.keepOpen(r) // With the ledger down, no bid could be verified either.
		return err
	}
	scores := map[string]int64{}
	for _, one := range reputations {
		scores[one.Member] = one.Score
	}
	var fit []catalogue.Bid
	for _, b := range r.Bids {
		member, cost := topic.Owner(b.Supplier), b.cost(r.Call)
		if why := a.unfit(n, b, cost, scores[member]); b.Out == "" && why != "" {
			if err := a.reject(r, b, why); err != nil {
				return err
			}
		}
		if b.Out == "" {
			fit = append(fit, catalogue.Bid{ID: b.Supplier, Member: member, Price: &cost, DeliverySeconds: &b.DeliverySeconds, Reputation: scores[member]})
		}
	}
	ranked, err := catalogue.Rank(fit, n.Weights)
	if err != nil {
		return err
	}
	place := map[string]int{} // From the bottom, so that those which are out come last.
	for i, one := range ranked {
		b := r.bidOf(one.ID)
		b.Score, b.Why, place[one.ID] = one.Score, one.Why(), len(ranked)-i
	}
	slices.SortStableFunc(r.Bids, func(x, y *Bid) int { return cmp.Compare(place[y.Supplier], place[x.Supplier]) })
	return a.enter(r, Choosing, fmt.Sprintf("%d of %d bids qualify", len(ranked), len(r.Bids)))
}

func (a *Agent) unfit(n Need, b *Bid, cost contracts.Credits, reputation int64) string {
	switch {
	case !a.inMarket(topic.Owner(b.Supplier)):
		return "the supplier has left the market"
	case !a.meets(n.Terms, b.Terms):
		return "its terms do not meet those of the call"
	case reputation < n.MinReputation:
		return "the supplier's reputation is too low"
	case cost > n.MaxPrice:
		return "the price is too high"
	case n.MaxDelivery.Duration > 0 && b.DeliverySeconds > n.MaxDelivery.seconds():
		return "the delivery takes too long"
	}
	return ""
}

// award chooses a bid. The others stay in until the winner has signed.
func (a *Agent) award(r *record, b *Bid, why string) error {
	n, _ := a.need(r.Item)
	r.Winner, r.SignBy = b.Supplier, time.Now().Add(n.Sign.Duration).UTC()
	if r.SignBy.After(r.Call.Until) {
		r.SignBy = r.Call.Until
	}
	if r.Call.forData() { // The provider signs first.
		if err := a.accept(r); err != nil {
			return err
		}
	}
	return a.enter(r, Signing, b.Supplier+": "+why)
}

func (a *Agent) accept(r *record) error {
	m := cxl.Message{Act: cxl.AcceptProposal, InReplyTo: r.bidOf(r.Winner).Label, ReplyBy: r.SignBy}
	return a.queue(r, r.Winner, m, note{Deal: r.Deal})
}

// sign sees the winner's deal onto the ledger, or goes back to the other bids once
// it is certain that the deal will never bind.
func (a *Agent) sign(ctx context.Context, r *record) error {
	conclude := a.openContract
	if r.Call.forData() {
		conclude = a.acceptAgreement
	}
	b, gaveUp := r.bidOf(r.Winner), r.Failure
	if gaveUp == "" && time.Now().After(r.SignBy) {
		gaveUp = "it did not sign in time"
	}
	signed, err := conclude(ctx, r, b, gaveUp)
	if off, ok := errors.AsType[offError](err); ok {
		if err := a.reject(r, b, "the deal was not made"); err != nil {
			return err
		}
		b.Out, r.Winner, r.Deal, r.Statement, r.Failure = off.Error(), "", 0, "", ""
		return a.enter(r, Choosing, b.Supplier+": "+b.Out)
	}
	if err != nil || !signed {
		return err
	}
	r.Statement = ""
	return a.settle(r, Running, fmt.Sprintf("%s signed deal %d", r.Winner, r.Deal), "another bid was chosen")
}
