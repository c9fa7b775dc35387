package federation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A VirtualTopic is the data sources that have one set of terms, up to order and equivalence.
type VirtualTopic struct {
	// Terms are as the first of the sources spells them.
	Terms   []string           `json:"terms"`
	Sources []contracts.Listed `json:"sources"`
}

// VirtualTopics returns those that the catalogue's member has a source in, by that
// member's vocabulary. Its own source comes first in each.
func VirtualTopics(c *catalogue.Catalogue) (all []VirtualTopic) {
	placed := map[string]bool{}
	for _, own := range c.Listings {
		if !isSource(own) || own.Member() != c.Member || placed[own.ID] {
			continue
		}
		v := VirtualTopic{own.Terms, []contracts.Listed{own}}
		for _, s := range sourcesWanted(c, own.Listing) {
			if placed[s.ID] = true; s.ID != own.ID {
				v.Sources = append(v.Sources, s)
			}
		}
		all = append(all, v)
	}
	return all
}

func isSource(l contracts.Listed) bool {
	return l.Kind == contracts.ListSource && len(l.Terms) > 0 && len(l.Topics) > 0
}

// sourcesWanted returns the sources that a listing asks for: those that meet an interest,
// or share a virtual topic with a source. It goes by the vocabulary and the markets of
// the listing's member, so that both ends of a link find the same.
func sourcesWanted(c *catalogue.Catalogue, by contracts.Listing) (sources []contracts.Listed) {
	switch {
	case by.Kind == contracts.ListInterest:
		for _, found := range c.SourcesFor(by) {
			sources = append(sources, found.Listed)
		}
	case isSource(contracts.Listed{Listing: by}):
		vocabulary := c.Vocabulary(by.Member(), by.Market)
		key := vocabulary.Key(by.Terms)
		for _, s := range c.Listings {
			if isSource(s) && vocabulary.Key(s.Terms) == key {
				sources = append(sources, s)
			}
		}
	}
	return slices.DeleteFunc(sources, func(s contracts.Listed) bool {
		market, _ := c.Market(s.Market)
		return s.Market != "" && !market.Has(by.Member())
	})
}

// A Route is a peer's wish for some of the member's topics. Each message takes it only
// if the policy then allows.
type Route struct {
	// Topic is a pattern from one of the member's data sources.
	Topic string   `json:"topic"`
	To    string   `json:"to"`
	Via   []string `json:"via,omitempty"`
	// Listing is the peer's source or interest, and For is whose right counts: the
	// peer's, or the interested subject's.
	Listing string    `json:"listing"`
	For     string    `json:"for"`
	Expires time.Time `json:"expires,omitzero"`
	// Refused says why not all that Topic selects may take it now.
	Refused string `json:"refused,omitzero"`
}

func (r Route) String() string { return fmt.Sprintf("%s to %s, for %s", r.Topic, r.To, r.Listing) }

func (l *Link) plan(c *catalogue.Catalogue) (routes []Route) {
	for _, theirs := range c.Listings {
		i := slices.IndexFunc(l.config.Peers, func(p Peer) bool { return p.Member == theirs.Member() })
		reader := cmp.Or(theirs.Subject, theirs.Member())
		if i < 0 || topic.Owner(reader) != theirs.Member() { // Nobody reads on another member's right.
			continue
		}
		peer := l.config.Peers[i]
		for _, own := range sourcesWanted(c, theirs.Listing) {
			if own.Member() != l.self.Member {
				continue
			}
			for _, pattern := range own.Topics {
				routes = append(routes, Route{
					Topic: pattern, To: peer.Member, Via: peer.Via, Listing: theirs.ID,
					For: reader, Expires: sooner(own.Expires, theirs.Expires),
				})
			}
		}
	}
	return routes
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// followCatalogue returns once there are routes, and keeps them current.
func (l *Link) followCatalogue() error {
	planned, announced := make(chan struct{}), map[string]bool{}
	l.tasks.Go(func() {
		l.fail(l.config.Ledger.WatchCatalogue(l.reading, func(c *catalogue.Catalogue) error {
			routes, present := l.plan(c), map[string]bool{}
			if l.routes.Swap(&routes) == nil {
				defer close(planned)
			}
			for _, r := range routes {
				if present[r.String()] = true; !announced[r.String()] {
					l.log.Info("route added", "route", r.String())
				}
			}
			for r := range announced {
				if !present[r] {
					l.log.Info("route removed", "route", r)
				}
			}
			announced = present
			return nil
		}))
	})
	select {
	case <-planned:
		return nil
	case <-l.life.Done():
		return context.Cause(l.life)
	}
}

// Routes returns the present ones, each with what the policy says of it now.
func (l *Link) Routes(ctx context.Context) []Route {
	routes := slices.Clone(*l.routes.Load())
	for i, r := range routes {
		if err := l.allows(ctx, r, r.Topic); err != nil {
			routes[i].Refused = err.Error()
		}
	}
	return routes
}
