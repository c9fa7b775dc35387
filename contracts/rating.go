package contracts

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Rating is one member's verdict on another, after an agreement or contract.
type Rating struct {
	// Index is that of the statement, so a receipt proves the rating.
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
	Deal  uint64    `json:"deal"`
	// Ended is when the deal ended. The rating ages from then, however late it is given.
	Ended time.Time `json:"ended"`
	By    string    `json:"by"`
	Of    string    `json:"of"`
	Stars int       `json:"stars"`
	Note  string    `json:"note,omitzero"`
}

func inRatings(of string) string { return "rating " + of + " " } // Rating, by index

func atRated(deal uint64, by, of string) string { // the rating's index
	return "rated " + padded(deal) + " " + by + " " + of
}

// Ratings returns all ratings of a member, oldest first.
func (v View) Ratings(member string) []Rating { return loadAll[Rating](v, inRatings(member)) }

// Rate rates another party to a concluded agreement or contract, once and for
// good. It needs an admin of a party, or its subject with [RoleDeals].
type Rate struct {
	// Deal is the id of the agreement or contract. Both are log indexes, so they
	// never coincide.
	Deal uint64 `json:"deal"`
	// Member may be left out if there is only one other party.
	Member string `json:"member,omitzero"`
	// Stars is from 1, the worst, to 5.
	Stars int `json:"stars"`
	// Note is one line, which every member can read for ever.
	Note string `json:"note,omitzero"`
}

// Type implements [Body].
func (Rate) Type() string { return "rate" }

func (r Rate) check() error {
	var member error
	switch {
	case r.Deal == 0:
		return errors.New("the number of the agreement or contract is missing")
	case r.Stars < 1 || r.Stars > 5:
		return errors.New("stars must be from 1 to 5")
	case r.Member != "":
		member = topic.CheckMember(r.Member)
	}
	return cmp.Or(member, checkText("the note", r.Note))
}

func (r Rate) apply(d *draft, by Caller) Code {
	if !d.dealer(by).Admin {
		return CodeNotAdmin
	}
	parties, ended := d.deal(r.Deal, d.now)
	others := slices.DeleteFunc(slices.Clone(parties), func(member string) bool { return member == by.Member })
	if r.Member == "" && len(others) == 1 {
		r.Member = others[0]
	}
	once := atRated(r.Deal, by.Member, r.Member)
	switch {
	case parties == nil:
		return CodeUnknownDeal
	case !slices.Contains(parties, by.Member):
		return CodeOutsider
	case r.Member == by.Member:
		return CodeSelfRating
	case ended.IsZero():
		return CodeNotConcluded
	case !slices.Contains(others, r.Member):
		return CodeRateWhom
	case d.Get(once) != nil:
		return CodeAlreadyRated
	}
	d.put(once, d.index)
	d.put(inRatings(r.Member)+padded(d.index), Rating{Index: d.index, Time: d.now, Deal: r.Deal, Ended: ended, By: by.Member, Of: r.Member, Stars: r.Stars, Note: r.Note})
	return OK
}

// deal returns the parties to an agreement or contract, and when it ended. That is
// zero unless it has ended for good, and there was something to rate.
func (v View) deal(id uint64, now time.Time) (parties []string, ended time.Time) {
	if c, exists := v.Contract(id); exists {
		if c.Status == ContractConcluded {
			ended = sooner(c.Ended, c.Offer.Until).UTC()
		}
		return slices.Sorted(maps.Values(c.Offer.Parties)), ended
	}
	a, exists := v.Agreement(id)
	if !exists {
		return nil, ended
	}
	if a.Concluded(now) && (a.Meter.Billed > 0 || !a.Terms.Metered() && a.end().After(a.Starts)) {
		ended = a.end()
	}
	return slices.DeleteFunc([]string{a.Provider, a.Consumer}, func(member string) bool { return member == "" }), ended
}

// The constants of the score. Weights are in thousandths of a fresh rating.
const (
	freshWeight  = 1000
	halfLifeDays = 180
	raterCap     = 2 * freshWeight
	priorWeight  = 2 * freshWeight
	priorPoints  = 500
	starPoints   = 250
)

// A Reputation sums up a member's ratings at one time.
type Reputation struct {
	Member string    `json:"member"`
	At     time.Time `json:"at"`
	// Score is from 0 to 1000, and 500 with no ratings.
	Score int64 `json:"score"`
	// Confidence is the share of the score, in per cent, that rests on ratings and
	// not on the prior.
	Confidence int64 `json:"confidence"`
	// Count and Raters are the numbers of ratings and of members who gave them.
	Count  int `json:"count"`
	Raters int `json:"raters"`
	// Ratings are what the rest follows from. A list of members leaves them out.
	Ratings []Rating `json:"ratings,omitempty"`
}

// NewReputation scores a member at a time, from those of the ratings that it had
// by then. docs/reputation.md gives the formula.
func NewReputation(member string, ratings []Rating, at time.Time) Reputation {
	r := Reputation{Member: member, At: at.UTC()}
	type sums struct{ weight, points int64 }
	byRater := map[string]sums{}
	for _, rating := range ratings {
		if rating.Of != member || rating.Time.After(at) {
			continue
		}
		s, weight := byRater[rating.By], rating.Weight(at)
		byRater[rating.By] = sums{s.weight + weight, s.points + weight*int64(rating.Stars-1)*starPoints}
		r.Ratings = append(r.Ratings, rating)
	}
	var total sums
	for _, s := range byRater { // Sums of integers do not depend on the order.
		if s.weight > raterCap {
			s = sums{raterCap, s.points * raterCap / s.weight}
		}
		total = sums{total.weight + s.weight, total.points + s.points}
	}
	r.Score = (priorWeight*priorPoints + total.points) / (priorWeight + total.weight)
	r.Confidence = 100 * total.weight / (priorWeight + total.weight)
	r.Count, r.Raters = len(r.Ratings), len(byRater)
	return r
}

// Weight returns the rating's weight at a time, before its rater's cap: 1000 when
// the deal ends, halved every 180 days, and falling in a straight line in between.
func (r Rating) Weight(at time.Time) int64 {
	days := max(at.Unix()-r.Ended.Unix(), 0) / (24 * 60 * 60)
	return (freshWeight * (2*halfLifeDays - days%halfLifeDays) / (2 * halfLifeDays)) >> (days / halfLifeDays)
}
