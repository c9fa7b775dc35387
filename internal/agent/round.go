package agent

import (
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A State says how far a round has come. The values are stable.
type State string

// The states, in their order. A round whose winner does not sign goes back to Choosing.
const (
	Bidding  State = "bidding"  // The deadline has not passed or, for a supplier, no answer has come.
	Choosing State = "choosing" // The bids are ranked.
	Signing  State = "signing"  // A winner is chosen.
	Running  State = "running"  // Both have signed the deal on the ledger.
	Settling State = "settling" // An agreement has ended, and credits are still in escrow.

	Concluded State = "concluded" // The deal has ended.
	NoDeal    State = "no-deal"
)

func (s State) signed() bool { return s == Running || s == Settling }
func (s State) over() bool   { return s == Concluded || s == NoDeal }

// A Round is one negotiation as one agent saw it.
type Round struct {
	// ID is the conversation's.
	ID string `json:"id"`
	// Item names the agent's own need or offer.
	Item      string `json:"item"`
	Requester string `json:"requester"`
	State     State  `json:"state"`
	// Reason is one line for people on how it came to its state, and Since is when.
	Reason   string    `json:"reason"`
	Since    time.Time `json:"since"`
	Deadline time.Time `json:"deadline"`
	Call     Call      `json:"call"`
	// Bids has one for each member, best first once they are ranked. A supplier
	// knows only its own.
	Bids []*Bid `json:"bids,omitempty"`
	// Winner is the supplier of the chosen bid, and Deal the contract or agreement.
	Winner string `json:"winner,omitzero"`
	Deal   uint64 `json:"deal,omitzero"`
	// Stars is the rating that the agent gave.
	Stars int `json:"stars,omitzero"`
	// Messages are those that counted, as they were signed. Each has a receipt.
	Messages []string `json:"messages,omitempty"`
}

// A Bid is a supplier's answer to a call.
type Bid struct {
	Supplier string `json:"supplier"`
	Proposal
	// Score is from 0 to 100, and Why says what makes it up.
	Score float64 `json:"score,omitzero"`
	Why   string  `json:"why,omitzero"`
	// Out says why the bid cannot win, or did not.
	Out string `json:"out,omitzero"`
	// Label is what its message asked answers to refer to.
	Label string `json:"label,omitzero"`
}

// bidOf returns the bid of a subject's member, or nil.
func (r *Round) bidOf(subject string) *Bid {
	if i := slices.IndexFunc(r.Bids, func(b *Bid) bool { return topic.Owner(b.Supplier) == topic.Owner(subject) }); i >= 0 {
		return r.Bids[i]
	}
	return nil
}

// A record is a round with what the agent needs to take it up again. Each change
// is saved together with the messages that it calls for, before any of them is sent.
type record struct {
	Format string `json:"format"`
	Round  `json:"round"`
	Outbox []letter `json:"outbox,omitempty"`
	// SignBy ends the winner's time to sign.
	SignBy time.Time `json:"sign_by,omitzero"`
	// Statement makes the deal, and later rates it. It is saved before it is sent, and
	// the ledger answers a repeat as it did the first, so no crash makes two deals.
	Statement string `json:"statement,omitzero"`
	// Failure is the winner's word that it will not sign.
	Failure string `json:"failure,omitzero"`
	// Informed lists the winners that have answered. Each is heard once.
	Informed []string `json:"informed,omitempty"`
	// Emptied is set once the bin that started the round has read as empty.
	Emptied bool `json:"emptied,omitzero"`

	busy bool // A step is under way.
	// retry ends the backoff after a refused attempt.
	retry   time.Time
	backoff time.Duration
	due     time.Time // When to look at it next.
	closes  time.Time // When bids stop being taken, if later than the deadline.
}

const recordFormat = "foil-round/1"

// patience is how long a round that had nothing to do is left alone. A deal may run
// for months, and each look at it costs a request.
func (r *record) patience() time.Duration {
	if !r.State.signed() && r.State != Signing {
		return pace
	}
	return min(max(time.Since(r.Since)/20, 2*pace), time.Minute)
}

// Rounds returns, newest first and without their messages, all the rounds that are
// not over and the latest that are.
func (a *Agent) Rounds() ([]Round, error) {
	ids, err := a.shelf.latest()
	all := []Round{}
	for _, id := range ids {
		r, err := a.shelf.load(id)
		if err != nil {
			return nil, err
		}
		if r != nil {
			r.Messages = nil
			all = append(all, r.Round)
		}
	}
	slices.SortFunc(all, func(a, b Round) int { return b.Since.Compare(a.Since) })
	return all, err
}

// Round returns one round, or an error that matches [api.ErrNotFound].
func (a *Agent) Round(id string) (*Round, error) {
	r, err := a.shelf.load(id)
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, fmt.Errorf("%w: the agent has no round %.140q", api.ErrNotFound, id)
	}
	return &r.Round, nil
}
