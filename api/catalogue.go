package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

// maxCatalogueBytes bounds what a node can make the client hold.
const maxCatalogueBytes = 256 << 20

// Catalogue returns the listings, markets and vocabularies that the caller may see
// now. They are a node's word: see [Client.ProveListing].
func (c *Client) Catalogue(ctx context.Context) (*catalogue.Catalogue, error) {
	var copied catalogueCopy
	if err := copied.update(ctx, c); err != nil {
		return nil, err
	}
	return copied.catalogue(), nil
}

// WatchCatalogue calls report, from the calling goroutine, with the catalogue as it
// is, and again whenever it changes or something in it expires. It sits out outages,
// and returns when ctx ends, report fails or the caller's key is refused.
func (c *Client) WatchCatalogue(ctx context.Context, report func(*catalogue.Catalogue) error) error {
	var copied catalogueCopy
	for {
		pause, err := 10*time.Millisecond, copied.update(ctx, c)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrUnavailable):
			pause, err = wire.Heartbeat, nil
		case err == nil && copied.changed:
			copied.changed, err = false, report(copied.catalogue())
		}
		if err != nil {
			return err
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// WatchMatches reports each listing that a search selects, and then each that
// comes to match or is published anew. It returns as [Client.WatchCatalogue] does.
func (c *Client) WatchMatches(ctx context.Context, s catalogue.Search, report func(catalogue.Found) error) error {
	if err := s.Check(); err != nil {
		return err
	}
	var told map[uint64]bool
	return c.WatchCatalogue(ctx, func(now *catalogue.Catalogue) error {
		matching := map[uint64]bool{}
		for _, found := range now.Find(s) {
			if matching[found.Index] = true; told[found.Index] {
				continue
			}
			if err := report(found); err != nil {
				return err
			}
		}
		told = matching
		return nil
	})
}

// Suppliers ranks the other members' offers that a search selects.
func (c *Client) Suppliers(ctx context.Context, s catalogue.Search, w catalogue.Weights) ([]catalogue.Supplier, error) {
	if err := errors.Join(s.Check(), w.Check()); err != nil {
		return nil, err
	}
	now, err := c.Catalogue(ctx)
	if err != nil {
		return nil, err
	}
	reputations, err := c.Reputations(ctx)
	if err != nil {
		return nil, err
	}
	return now.Suppliers(s, w, reputations)
}

// ProveListing checks by its receipt that a listing was published as it is shown.
// That it has not been replaced or withdrawn since is the node's word.
func (c *Client) ProveListing(ctx context.Context, l contracts.Listed) error {
	said, e, err := provedBody[contracts.PublishListing](ctx, c, l.Index)
	if err == nil && (!said.Same(l.Listing) || e.Statement.Subject != l.By || !e.Time.Equal(l.Time)) {
		err = misreported("entry %d is not that listing", l.Index)
	}
	return err
}

// A catalogueCopy is kept level with a node's catalogue, a member's section at a time.
type catalogueCopy struct {
	last     wire.CatalogueUpdate
	markets  []contracts.Market
	sections map[string]wire.CatalogueSection
	changed  bool
}

func (k *catalogueCopy) update(ctx context.Context, c *Client) error {
	r := request{path: "/v1/catalogue", query: url.Values{"since": {decimal(k.last.Size)}, "viewpoint": {k.last.Viewpoint}}}
	p, fresh := pace{stagger: wire.Heartbeat + reading.stagger, limit: scanning.limit}, k.sections == nil
	u, err := ask(ctx, c, p, func(ctx context.Context, n *node) (u wire.CatalogueUpdate, err error) {
		body, err := c.open(ctx, n, r)
		if err != nil {
			return u, err
		}
		defer body.Close()
		if err := json.NewDecoder(io.LimitReader(body, maxCatalogueBytes)).Decode(&u); err != nil {
			return u, fmt.Errorf("the catalogue is unreadable, or more than %d bytes: %w", maxCatalogueBytes, err)
		}
		if fresh && !u.Whole {
			return u, errors.New("the node sent changes to a catalogue that is not in hand")
		}
		return u, nil
	})
	if err != nil {
		return err
	}
	if u.Whole {
		k.markets, k.sections, k.changed = u.Markets, map[string]wire.CatalogueSection{}, true
	}
	for _, s := range u.Sections {
		if !reflect.DeepEqual(k.sections[s.Vocabulary.Member], s) {
			k.sections[s.Vocabulary.Member], k.changed = s, true
		}
	}
	for member, s := range k.sections {
		listed := len(s.Listings)
		s.Listings = slices.DeleteFunc(s.Listings, func(l contracts.Listed) bool { return !l.Expires.IsZero() && !u.Time.Before(l.Expires) })
		k.sections[member], k.changed = s, k.changed || len(s.Listings) < listed
	}
	u.Markets, u.Sections = nil, nil
	k.last = u
	return nil
}

func (k *catalogueCopy) catalogue() *catalogue.Catalogue {
	c := &catalogue.Catalogue{Member: k.last.Member, Time: k.last.Time, Markets: k.markets}
	for _, member := range slices.Sorted(maps.Keys(k.sections)) {
		c.Listings = append(c.Listings, k.sections[member].Listings...)
		c.Vocabularies = append(c.Vocabularies, k.sections[member].Vocabulary)
	}
	slices.SortFunc(c.Listings, func(a, b contracts.Listed) int { return strings.Compare(a.ID, b.ID) })
	return c
}
