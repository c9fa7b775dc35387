// Package catalogue searches what members have listed on the ledger, and ranks
// offers. docs/catalogue.md is the reference.
//
// It fetches nothing: the client in package api returns a [Catalogue]. Nothing here
// is part of consensus, so it is free to use floats and geometry.
package catalogue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Catalogue is all that one member may see at one time. It must not be changed.
type Catalogue struct {
	// Member is the one whose view it is, and whose vocabulary searches go by.
	Member string    `json:"member"`
	Time   time.Time `json:"time"`
	// Listings and Markets are in the order of their ids.
	Listings     []contracts.Listed     `json:"listings"`
	Markets      []contracts.Market     `json:"markets"`
	Vocabularies []contracts.Vocabulary `json:"vocabularies"`
}

// Listing returns a listing by its id.
func (c *Catalogue) Listing(id string) (contracts.Listed, bool) {
	return first(c.Listings, func(l contracts.Listed) bool { return l.ID == id })
}

// Market returns a market by its id.
func (c *Catalogue) Market(id string) (contracts.Market, bool) {
	return first(c.Markets, func(m contracts.Market) bool { return m.ID == id })
}

func first[T any](items []T, is func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, is); i >= 0 {
		return items[i], true
	}
	return item, false
}

// Vocabulary returns what a member's searches go by: its own relations and those
// of the members that it uses. If a market is named, its host's count likewise.
func (c *Catalogue) Vocabulary(member, market string) *Vocabulary {
	chosen := []string{member, topic.Owner(market)}
	for _, v := range c.Vocabularies {
		if slices.Contains(chosen[:2], v.Member) {
			chosen = append(chosen, v.Uses...)
		}
	}
	var relations []contracts.Relation
	for _, v := range c.Vocabularies {
		if slices.Contains(chosen, v.Member) {
			relations = append(relations, v.Relations...)
		}
	}
	return NewVocabulary(relations...)
}

// A Search selects listings. Every field that is set must hold.
type Search struct {
	Kind                          contracts.ListingKind
	Member, Market, Subject, Side string
	// Terms must each be met by one of the listing's that is the same, equivalent or
	// narrower, or with Broader also by a broader one.
	Terms   []string
	Broader bool
	// EntityTypes and Attributes each hold if the listing has any of them.
	EntityTypes, Attributes []string
	Asset, Origin, Unit     string
	// Topic is a topic or a pattern, which covers one of the listing's or is covered by it.
	Topic string
	// Near leaves out listings with no area. Within, unless it is zero, is the most
	// metres from the point to the area.
	Near   *contracts.Point
	Within float64
	// A listing that states no price or time is not held to these.
	MaxPrice           *contracts.Credits
	MaxDeliverySeconds *int64
}

// SearchFor returns the search for the offers that could meet a want. Whoever
// deals in a broader thing may well have the one that is wanted.
func SearchFor(want contracts.Listing) Search {
	return Search{
		Kind: contracts.ListOffer, Market: want.Market, Terms: want.Terms, Broader: true,
		Unit: want.Unit, MaxPrice: want.Price, MaxDeliverySeconds: want.DeliverySeconds,
	}
}

// Check reports why a search could match nothing, whatever is listed.
func (s Search) Check() error {
	kinds := []contracts.ListingKind{"", contracts.ListAgent, contracts.ListOffer, contracts.ListWant, contracts.ListSource, contracts.ListInterest}
	switch {
	case !slices.Contains(kinds, s.Kind):
		return fmt.Errorf("the kind %.40q is not agent, offer, want, source or interest", s.Kind)
	case s.Side != "" && s.Side != contracts.Requester && s.Side != contracts.Supplier:
		return fmt.Errorf("the side %.40q is not requester or supplier", s.Side)
	case max(len(s.Terms), len(s.EntityTypes), len(s.Attributes)) > contracts.MaxListItems:
		return fmt.Errorf("a search takes at most %d terms, and as many entity types and attributes", contracts.MaxListItems)
	case s.Within < 0 || math.IsNaN(s.Within) || s.Within > 0 && s.Near == nil:
		return errors.New("a distance must not be negative, and needs a point to be near")
	}
	var faults []error
	for _, term := range slices.Concat(s.Terms, s.EntityTypes, s.Attributes) {
		faults = append(faults, contracts.CheckTerm(term))
	}
	if s.Market != "" {
		faults = append(faults, contracts.CheckMarket(s.Market))
	}
	if s.Topic != "" {
		_, err := topic.ParsePattern(s.Topic)
		faults = append(faults, err)
	}
	return cmp.Or(faults...)
}

// Found is a listing, and how it meets a search.
type Found struct {
	contracts.Listed
	// Matches has one for each term of the search.
	Matches []Match `json:"matches,omitempty"`
	// Metres is the distance from the search's point, and zero inside the area.
	Metres *float64 `json:"metres,omitzero"`
}

// Find returns what a search selects: the closest in meaning first, then the
// nearest, and then by id.
func (c *Catalogue) Find(s Search) []Found { return c.find(s, c.Vocabulary(c.Member, s.Market)) }

// SourcesFor returns the sources that an interest takes in, by the vocabulary of
// the interested member, so that all who ask get the same answer. An interest in
// a market takes in only that market's sources.
func (c *Catalogue) SourcesFor(interest contracts.Listing) []Found {
	s := Search{Kind: contracts.ListSource, Market: interest.Market, Terms: interest.Terms}
	return c.find(s, c.Vocabulary(interest.Member(), interest.Market))
}

func (c *Catalogue) find(s Search, v *Vocabulary) []Found {
	if pattern, err := topic.ParsePattern(s.Topic); err == nil {
		s.Topic = pattern
	}
	wanted := v.reaches(s.Terms, s.Broader)
	var all []Found
	for _, l := range c.Listings {
		if !s.admits(l.Listing) {
			continue
		}
		matches, met := meet(wanted, l.Terms)
		f := Found{Listed: l, Matches: matches}
		if met && s.Near != nil {
			f.Metres = new(Distance(*s.Near, *l.Area))
			met = s.Within == 0 || *f.Metres <= s.Within
		}
		if met {
			all = append(all, f)
		}
	}
	slices.SortStableFunc(all, func(a, b Found) int {
		if order := cmp.Compare(remoteness(a.Matches...), remoteness(b.Matches...)); order != 0 || s.Near == nil {
			return order
		}
		return cmp.Compare(*a.Metres, *b.Metres)
	})
	return all
}

// admits tests all that needs neither the vocabulary nor geometry.
func (s Search) admits(l contracts.Listing) bool {
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	anyOf := func(wanted, values []string) bool {
		return len(wanted) == 0 || slices.ContainsFunc(wanted, func(w string) bool { return slices.Contains(values, w) })
	}
	carries := func(t string) bool { return topic.Covers(s.Topic, t) || topic.Covers(t, s.Topic) }
	return is(string(s.Kind), string(l.Kind)) && is(s.Member, l.Member()) && is(s.Market, l.Market) && is(s.Subject, l.Subject) &&
		is(s.Asset, l.Asset) && is(s.Origin, l.Origin) && (is(s.Unit, l.Unit) || l.Price == nil && l.Unit == "") &&
		(s.Side == "" || slices.Contains(l.Sides, s.Side)) &&
		anyOf(s.EntityTypes, l.EntityTypes) && anyOf(s.Attributes, l.Attributes) &&
		(s.Topic == "" || slices.ContainsFunc(l.Topics, carries)) && (s.Near == nil || l.Area != nil) &&
		atMost(l.Price, s.MaxPrice) && atMost(l.DeliverySeconds, s.MaxDeliverySeconds)
}

func atMost[T ~int64](value, limit *T) bool { return value == nil || limit == nil || *value <= *limit }
