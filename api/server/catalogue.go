package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/contracts"
)

func (a *API) addCatalogueRoutes() {
	add(a, route{id: "catalogue", method: get, path: "/v1/catalogue", access: callers,
		summary: "All of the catalogue that the caller may see, or what has changed of it"}, a.catalogueUpdate)
	add(a, route{id: "listings", method: get, path: "/v1/listings", access: callers, scans: true,
		summary: "Search the catalogue"}, a.listings)
	add(a, route{id: "suppliers", method: get, path: "/v1/suppliers", access: callers, scans: true,
		summary: "Other members' offers, ranked, with the reasons"}, a.suppliers)
	add(a, route{id: "markets", method: get, path: "/v1/markets", access: callers, scans: true,
		summary: "The markets that the caller may know of"}, a.markets)
	add(a, route{id: "vocabulary", method: get, path: "/v1/vocabularies/{member}", access: callers,
		summary: "How a member relates terms"}, a.vocabulary)
}

// A catalogueReader shows one state to one caller. Every route that shows listings
// or markets reads through it.
type catalogueReader struct {
	contracts.View
	by  contracts.Caller
	now time.Time
	// active names the members whose listings count. Shown is what the caller sees of markets.
	active         []string
	markets, shown []contracts.Market
}

func (a *API) catalogueReader(v contracts.View, c *call) catalogueReader {
	r := catalogueReader{View: v, by: c.Caller, now: a.node.Now()}
	for _, m := range v.Members() {
		if m.Status == contracts.Active {
			r.active = append(r.active, m.Name)
		}
	}
	r.markets = v.Markets(r.now)
	for _, m := range r.markets {
		if m, known := m.ShownTo(r.by); known {
			r.shown = append(r.shown, m)
		}
	}
	return r
}

// sections returns those that have changed at or after an index.
func (r catalogueReader) sections(since uint64) (changed []wire.CatalogueSection) {
	for _, member := range r.active {
		if r.CatalogueChanged(member) >= max(since, 1) {
			changed = append(changed, wire.CatalogueSection{Vocabulary: r.Vocabulary(member), Listings: r.Listings(member, r.markets, r.by, r.now)})
		}
	}
	return changed
}

func (r catalogueReader) whole() *catalogue.Catalogue {
	c := &catalogue.Catalogue{Member: r.by.Member, Time: r.now, Markets: r.shown}
	for _, s := range r.sections(0) {
		c.Listings, c.Vocabularies = append(c.Listings, s.Listings...), append(c.Vocabularies, s.Vocabulary)
	}
	slices.SortFunc(c.Listings, func(a, b contracts.Listed) int { return strings.Compare(a.ID, b.ID) })
	return c
}

// viewpoint sums up all, but for the sections themselves, that decides what the caller sees.
func (r catalogueReader) viewpoint() (string, error) {
	encoded, err := json.Marshal([]any{r.by.Member, r.by.Auditor, r.active, r.shown})
	return fmt.Sprintf("%x", sha256.Sum256(encoded)), err
}

func (a *API) catalogueUpdate(ctx context.Context, c *call, in *struct {
	Since     uint64 `query:"since" doc:"The size of the catalogue in hand. The answer then waits up to a second for a change"`
	Viewpoint string `query:"viewpoint" maxLength:"64" doc:"As in the catalogue in hand"`
}) (*reply[wire.CatalogueUpdate], error) {
	if err := a.reach(ctx, in.Since); err != nil {
		return nil, err
	}
	poll, done := pollUntil(ctx, time.Now().Add(wire.Heartbeat))
	defer done()
	for since := in.Since; ; {
		// The state may be a little ahead of the checkpoint. Such a change is sent twice.
		head, err := a.node.Checkpoint()
		if err != nil {
			return nil, err
		}
		u := wire.CatalogueUpdate{Size: head.Size, Member: c.Member}
		err = c.allowance.scanning(ctx, func() error {
			return a.node.View(func(v contracts.View) (err error) {
				r := a.catalogueReader(v, c)
				if u.Viewpoint, err = r.viewpoint(); u.Viewpoint != in.Viewpoint {
					u.Whole, u.Markets, since = true, r.shown, 0
				}
				u.Time, u.Sections = r.now, r.sections(since)
				return err
			})
		})
		if err != nil || u.Whole || len(u.Sections) > 0 || poll.Err() != nil {
			return replyWith(u), err
		}
		since = head.Size
		if _, err := a.node.Await(poll, since+1); err != nil && poll.Err() == nil {
			return nil, err
		}
	}
}

// catalogueSearch adds the parameters to s.
func catalogueSearch(q params.CatalogueQuery, s catalogue.Search) (catalogue.Search, error) {
	s.Member, s.Market, s.Terms, s.Broader, s.Unit, s.Within = q.Member, q.Market, q.Terms, q.Broader, q.Unit, q.Within
	if q.MaxPrice >= 0 {
		s.MaxPrice = new(contracts.Credits(q.MaxPrice))
	}
	if q.MaxDelivery >= 0 {
		s.MaxDeliverySeconds = &q.MaxDelivery
	}
	if q.Near != "" {
		point, err := catalogue.ParsePoint(q.Near)
		if err != nil {
			return s, badRequest("near: %v", err)
		}
		s.Near = &point
	}
	if err := s.Check(); err != nil {
		return s, badRequest("%v", err)
	}
	return s, nil
}

func window[T any](items []T, offset, limit int) []T {
	items = items[min(offset, len(items)):]
	return items[:min(limit, len(items))]
}

func (a *API) wholeCatalogue(c *call) (*catalogue.Catalogue, error) {
	return view(a, func(v contracts.View) (*catalogue.Catalogue, error) { return a.catalogueReader(v, c).whole(), nil })
}

func (a *API) listings(_ context.Context, c *call, in *struct {
	params.CatalogueQuery
	Kind        string   `query:"kind" doc:"agent, offer, want, source or interest"`
	Subject     string   `query:"subject" maxLength:"255"`
	Side        string   `query:"side" doc:"requester or supplier"`
	EntityTypes []string `query:"entity_type" doc:"Any of these"`
	Attributes  []string `query:"attribute" doc:"Any of these"`
	Asset       string   `query:"asset" maxLength:"256"`
	Origin      string   `query:"origin" maxLength:"256"`
	Topic       string   `query:"topic" maxLength:"1024" doc:"A topic or a pattern"`
	After       uint64   `query:"after" doc:"Only those published after this entry: the new matches"`
}) (*reply[wire.List[catalogue.Found]], error) {
	s, err := catalogueSearch(in.CatalogueQuery, catalogue.Search{
		Kind: contracts.ListingKind(in.Kind), Subject: in.Subject, Side: in.Side, EntityTypes: in.EntityTypes,
		Attributes: in.Attributes, Asset: in.Asset, Origin: in.Origin, Topic: in.Topic,
	})
	if err != nil {
		return nil, err
	}
	all, err := a.wholeCatalogue(c)
	if err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(all.Find(s), func(f catalogue.Found) bool { return f.Index <= in.After })
	return listOf(window(found, in.Offset, in.Limit)), nil
}

func (a *API) suppliers(ctx context.Context, c *call, in *struct {
	params.CatalogueQuery
	Price      float64 `query:"price" doc:"The weight of the price. With no weights, all three count equally"`
	Delivery   float64 `query:"delivery" doc:"The weight of the delivery time"`
	Reputation float64 `query:"reputation" doc:"The weight of the reputation"`
}) (*reply[wire.List[catalogue.Supplier]], error) {
	s, err := catalogueSearch(in.CatalogueQuery, catalogue.Search{})
	if err != nil {
		return nil, err
	}
	all, err := a.wholeCatalogue(c)
	if err != nil {
		return nil, err
	}
	reputations, err := a.listReputations(ctx, c, nil)
	if err != nil {
		return nil, err
	}
	ranked, err := all.Suppliers(s, catalogue.Weights{Price: in.Price, Delivery: in.Delivery, Reputation: in.Reputation}, reputations.Body.Items)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return listOf(window(ranked, in.Offset, in.Limit)), nil
}

func (a *API) markets(_ context.Context, c *call, _ *none) (*reply[wire.List[contracts.Market]], error) {
	shown, err := view(a, func(v contracts.View) ([]contracts.Market, error) { return a.catalogueReader(v, c).shown, nil })
	return listOf(shown), err
}

func (a *API) vocabulary(_ context.Context, _ *call, in *struct {
	Member string `path:"member" maxLength:"255"`
}) (*reply[contracts.Vocabulary], error) {
	return view(a, func(v contracts.View) (*reply[contracts.Vocabulary], error) {
		if _, ok := v.Member(in.Member); !ok {
			return nil, a.absent("there is no member %q", in.Member)
		}
		return replyWith(v.Vocabulary(in.Member)), nil
	})
}
