package catalogue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

// Weights say how much each criterion counts beside the others. All zero means equally.
type Weights struct {
	Price      float64 `json:"price"`
	Delivery   float64 `json:"delivery"`
	Reputation float64 `json:"reputation"`
}

// Check reports why the weights cannot be used.
func (w Weights) Check() error {
	if sum := w.Price + w.Delivery + w.Reputation; min(w.Price, w.Delivery, w.Reputation) < 0 || math.IsNaN(sum) || math.IsInf(sum, 0) {
		return errors.New("a weight must be a finite number, and not negative")
	}
	return nil
}

// A Bid is what is ranked: a listed offer, or an agent's proposal.
type Bid struct {
	ID     string `json:"id"`
	Member string `json:"member"`
	// A price or time that is not stated earns no points.
	Price           *contracts.Credits `json:"price,omitzero"`
	DeliverySeconds *int64             `json:"delivery_seconds,omitzero"`
	// Reputation is the member's score on the ledger, from 0 to 1000.
	Reputation int64 `json:"reputation"`
}

const topReputation = 1000

// A Reason gives the points that one criterion earned, of those that its weight allows.
type Reason struct {
	// Criterion is price, delivery or reputation.
	Criterion string  `json:"criterion"`
	Points    float64 `json:"points"`
	Of        float64 `json:"of"`
	Text      string  `json:"text"`
}

// String gives the reason as in "price 40.0 of 50.0 (100 credits, against the best at 80 credits)".
func (r Reason) String() string {
	return fmt.Sprintf("%s %.1f of %.1f (%s)", r.Criterion, r.Points, r.Of, r.Text)
}

// Ranked is a bid with its score out of 100, which is the sum of its reasons' points.
type Ranked struct {
	Bid
	Score   float64  `json:"score"`
	Reasons []Reason `json:"reasons"`
}

// Why gives the reasons on one line.
func (r Ranked) Why() string {
	var parts []string
	for _, reason := range r.Reasons {
		parts = append(parts, reason.String())
	}
	return strings.Join(parts, "; ")
}

// Rank returns the bids best first, and equal ones by id. The 100 points are shared
// out by weight. A price or a time earns its share times the best over its own, so
// that a small difference counts for little, and a bid that is best at nothing
// cannot change the order of the others. A reputation earns its share times score/1000.
func Rank(bids []Bid, w Weights) ([]Ranked, error) {
	if err := w.Check(); err != nil {
		return nil, err
	}
	if w == (Weights{}) {
		w = Weights{1, 1, 1}
	}
	share := func(weight float64) float64 { return weight / (w.Price + w.Delivery + w.Reputation) * 100 }
	cheapest, soonest := contracts.Credits(math.MaxInt64), int64(math.MaxInt64)
	for _, b := range bids {
		cheapest, soonest = least(cheapest, b.Price), least(soonest, b.DeliverySeconds)
		if cheapest < 0 || soonest < 0 || b.Reputation < 0 || b.Reputation > topReputation {
			return nil, fmt.Errorf("bid %.80q has a negative price or time, or a reputation outside 0 to %d", b.ID, topReputation)
		}
	}
	ranked := make([]Ranked, len(bids))
	for i, b := range bids {
		ranked[i] = Ranked{Bid: b, Reasons: []Reason{
			against("price", share(w.Price), b.Price, cheapest, func(c contracts.Credits) string { return fmt.Sprint(int64(c), " credits") }),
			against("delivery", share(w.Delivery), b.DeliverySeconds, soonest, Span),
			{"reputation", share(w.Reputation) * float64(b.Reputation) / topReputation, share(w.Reputation), fmt.Sprintf("%s scores %d of %d", b.Member, b.Reputation, topReputation)},
		}}
		for _, r := range ranked[i].Reasons {
			ranked[i].Score += r.Points
		}
		// So that the last bits of a float break no tie.
		ranked[i].Score = math.Round(ranked[i].Score*1e6) / 1e6
	}
	slices.SortStableFunc(ranked, func(a, b Ranked) int { return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.ID, b.ID)) })
	return ranked, nil
}

func least[T ~int64](known T, value *T) T {
	if value == nil {
		return known
	}
	return min(known, *value)
}

// against scores a value of which less is better.
func against[T ~int64](criterion string, share float64, value *T, best T, spell func(T) string) Reason {
	switch {
	case value == nil:
		return Reason{criterion, 0, share, "not stated"}
	case *value == best:
		return Reason{criterion, share, share, spell(best) + ", the best"}
	}
	return Reason{criterion, share * float64(best) / float64(*value), share, spell(*value) + ", against the best at " + spell(best)}
}

// Span spells a delivery time in the largest unit that divides it, as in "3d" or "90m".
func Span(seconds int64) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if n := int64(unit.length.Seconds()); seconds != 0 && seconds%n == 0 {
			return fmt.Sprint(seconds/n, unit.name)
		}
	}
	return fmt.Sprint(seconds, "s")
}

// A Supplier is another member's offer with its score. See [Rank].
type Supplier struct {
	Offer   Found    `json:"offer"`
	Score   float64  `json:"score"`
	Reasons []Reason `json:"reasons"`
}

// Suppliers ranks the other members' offers that a search selects, whatever its
// Kind. Prices are compared in the search's unit or else in the one that most
// members quote, and a price in any other earns nothing.
func (c *Catalogue) Suppliers(s Search, w Weights, reputations []contracts.Reputation) ([]Supplier, error) {
	s.Kind = contracts.ListOffer
	found := slices.DeleteFunc(c.Find(s), func(f Found) bool { return f.Member() == c.Member })
	unit, offers, scores := cmp.Or(s.Unit, usualUnit(found)), map[string]Found{}, map[string]int64{}
	for _, r := range reputations {
		scores[r.Member] = r.Score
	}
	var bids []Bid
	for _, f := range found {
		b := Bid{ID: f.ID, Member: f.Member(), DeliverySeconds: f.DeliverySeconds, Reputation: scores[f.Member()]}
		if f.Unit == unit {
			b.Price = f.Price
		}
		bids, offers[f.ID] = append(bids, b), f
	}
	ranked, err := Rank(bids, w)
	suppliers := make([]Supplier, len(ranked))
	for i, r := range ranked {
		offer := offers[r.ID]
		if offer.Price != nil && r.Price == nil {
			r.Reasons[0].Text = fmt.Sprintf("its unit is %q, and prices are compared in %q", offer.Unit, unit)
		}
		suppliers[i] = Supplier{offer, r.Score, r.Reasons}
	}
	return suppliers, err
}

// usualUnit counts members and not offers, so that nobody chooses it by listing many.
func usualUnit(offers []Found) (usual string) {
	quoted, members := map[[2]string]bool{}, map[string]int{}
	for _, o := range offers {
		if quote := [2]string{o.Unit, o.Member()}; o.Price != nil && !quoted[quote] {
			quoted[quote] = true
			if members[o.Unit]++; members[o.Unit] > members[usual] {
				usual = o.Unit
			}
		}
	}
	return usual
}
