package contracts

import (
	"cmp"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A CatalogueBody is a statement about listings, markets or the vocabulary.
type CatalogueBody interface {
	Body
	// About returns the id of the listing or market, or "" for the vocabulary.
	About() string
}

// Listed is a listing as the ledger holds it.
type Listed struct {
	Listing
	// Index, Time and By are those of the statement that published it.
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
	By    string    `json:"by"`
}

func atListings(member string) string         { return "listings " + member }         // a shelf of Listed
func atCatalogueChanged(member string) string { return "catalogue-change " + member } // an entry's index

// CatalogueChanged returns the index of the newest statement that changed a
// member's listings or vocabulary, or zero.
func (v View) CatalogueChanged(member string) uint64 {
	index, _ := load[uint64](v, atCatalogueChanged(member))
	return index
}

// Listings returns, by id, those of a member's listings that have not ended and
// that the caller may see. The markets must be all that [View.Markets] returns now.
func (v View) Listings(member string, markets []Market, by Caller, now time.Time) []Listed {
	var shown []Listed
	s := v.shelf(atListings(member))
	for i, p := range s.places {
		if !p.lasts(now) {
			continue
		}
		if p.Market != "" {
			at, exists := slices.BinarySearchFunc(markets, p.Market, func(m Market, id string) int { return cmp.Compare(m.ID, id) })
			// A member that has left still sees its own, so that it can withdraw them.
			if !exists || markets[at].Opened > p.Index || member != by.Member && (!markets[at].Has(member) || !markets[at].showsAllTo(by)) {
				continue
			}
		}
		l, _ := load[Listed](v, s.at(i))
		shown = append(shown, l)
	}
	slices.SortFunc(shown, func(a, b Listed) int { return cmp.Compare(a.ID, b.ID) })
	return shown
}

// listingLasts returns a test of whether a listing has neither ended nor outlived
// its market. A later market of the same name is another one.
func (d *draft) listingLasts() func(place) bool {
	hosts := map[string]shelf{}
	return func(p place) bool {
		if p.Market == "" || !p.lasts(d.now) {
			return p.lasts(d.now)
		}
		host := topic.Owner(p.Market)
		if _, known := hosts[host]; !known {
			hosts[host] = d.hosted(host)
		}
		i := hosts[host].find(p.Market)
		return i >= 0 && hosts[host].places[i].lasts(d.now) && hosts[host].places[i].Index < p.Index
	}
}

// PublishListing adds a listing, or replaces the one that has its id. It needs an
// admin or a subject with [RoleCatalogue], but any subject may keep its own interests.
type PublishListing struct{ Listing }

// Type implements [Body].
func (PublishListing) Type() string { return "publish-listing" }

// About implements [CatalogueBody].
func (p PublishListing) About() string { return p.ID }

func (p PublishListing) check() error { return p.Check() }

func (p PublishListing) apply(d *draft, by Caller) Code {
	if p.Member() != by.Member {
		return CodeOtherCatalogue
	}
	s, lasts := d.shelf(atListings(by.Member)), d.listingLasts()
	next := place{Name: p.ID, Ends: p.Expires.UTC(), Index: d.index, Market: p.Market}
	if p.Kind == ListInterest {
		next.Subject = p.Subject
	}
	i := s.find(p.ID)
	replaces := i >= 0 && lasts(s.places[i])
	if !d.delegated(by, RoleCatalogue) {
		others := slices.DeleteFunc(slices.Clone(s.places), func(o place) bool { return o.Subject != by.Subject || o.Name == p.ID || !lasts(o) })
		switch {
		case next.Subject != by.Subject || replaces && s.places[i].Subject != by.Subject:
			return CodeNotLister
		case len(others) >= MaxInterests:
			return CodeTooManyListings
		}
	}
	if code := p.possible(d); code != OK {
		return code
	}
	if replaces {
		if was, _ := load[Listed](d, s.at(i)); was.Same(p.Listing) {
			return CodeNoChange
		}
	}
	p.Expires = next.Ends
	if !d.shelve(s, next, Listed{Listing: p.Listing, Index: d.index, Time: d.now, By: by.Subject}, MaxListings, lasts) {
		return CodeTooManyListings
	}
	d.put(atCatalogueChanged(by.Member), d.index)
	return OK
}

// possible checks what the listing refers to.
func (p PublishListing) possible(d *draft) Code {
	if !p.Expires.IsZero() && !p.Expires.After(d.now) {
		return CodeBadCatalogueEnd
	}
	if _, exists := d.Subject(p.Subject); p.Subject != "" && !exists {
		return CodeUnknownSubject
	}
	if p.Market != "" {
		if m, _ := d.Market(p.Market, d.now); !m.Has(p.Member()) {
			return CodeNotInMarket
		}
	}
	for _, id := range p.Offers {
		// Another member's offer gets the same answer as none, and so stays unknown.
		if a, _ := load[Agreement](d, atAgreement(id)); a.Provider != p.Member() {
			return CodeUnknownAgreement
		}
	}
	return OK
}

// WithdrawListing ends a listing. It needs what publishing it would.
type WithdrawListing struct {
	ID string `json:"id"`
}

// Type implements [Body].
func (WithdrawListing) Type() string { return "withdraw-listing" }

// About implements [CatalogueBody].
func (w WithdrawListing) About() string { return w.ID }

func (w WithdrawListing) check() error { return checkListingID(w.ID) }

func (w WithdrawListing) apply(d *draft, by Caller) Code {
	if topic.Owner(w.ID) != by.Member {
		return CodeOtherCatalogue
	}
	s := d.shelf(atListings(by.Member))
	i := s.find(w.ID)
	switch {
	case i < 0 || !d.listingLasts()(s.places[i]):
		return CodeUnknownListing
	case s.places[i].Subject != by.Subject && !d.delegated(by, RoleCatalogue):
		return CodeNotLister
	}
	d.unshelve(s, i)
	d.put(atCatalogueChanged(by.Member), d.index)
	return OK
}

// ShowsCatalogue reports whether a caller of another member may read a statement
// that took effect at an index.
func (v View) ShowsCatalogue(body CatalogueBody, index uint64, by Caller, now time.Time) bool {
	inside := func(id string) bool {
		m, exists := v.Market(id, now)
		return exists && m.Opened <= index && m.showsAllTo(by)
	}
	switch body := body.(type) {
	case PublishListing:
		return body.Market == "" || inside(body.Market)
	case SetMarket:
		return inside(body.Market)
	case SetParticipant:
		return body.Member == by.Member || inside(body.Market)
	case RelateTerms:
		return true
	}
	// A withdrawal does not say whether the id that it names was a secret.
	return false
}
