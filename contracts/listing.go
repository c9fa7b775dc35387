package contracts

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// RoleCatalogue lets a subject keep its member's listings, vocabulary and groups.
const RoleCatalogue = "catalogue"

// Limits of listings.
const (
	// MaxListings bounds a member's listings that have not ended.
	MaxListings = 512
	// MaxInterests bounds those of them that a subject without [RoleCatalogue] can
	// make for itself, so that one device cannot use up its member's room.
	MaxInterests = 16
	// MaxListing bounds a listing's JSON, in bytes.
	MaxListing = 8 << 10
	// MaxListItems bounds each list in a listing.
	MaxListItems = 32
)

// A ListingKind says what a listing describes.
type ListingKind string

// The kinds of listing.
const (
	// ListAgent is an entry in the white pages.
	ListAgent ListingKind = "agent"
	ListOffer ListingKind = "offer"
	ListWant  ListingKind = "want"
	// ListSource describes data that a member publishes.
	ListSource ListingKind = "source"
	// ListInterest describes data that a subject would like. It gives no right to any.
	ListInterest ListingKind = "interest"
)

// The sides that an agent can take.
const (
	Requester = "requester"
	Supplier  = "supplier"
)

// A Listing is a member's word in the catalogue. It binds nobody and grants nothing.
type Listing struct {
	// ID is spelt like a subject of the member, such as "recycler/steel".
	ID   string      `json:"id"`
	Kind ListingKind `json:"kind"`
	// Market, if it is set and not open, keeps the listing from those outside it.
	Market string `json:"market,omitzero"`
	// Subject is the agent, the one that deals in an offer or want, or the one that is interested.
	Subject string `json:"subject,omitzero"`
	// Sides holds an agent's: [Requester], [Supplier] or both.
	Sides       []string `json:"sides,omitempty"`
	Description string   `json:"description,omitzero"`
	// Terms say what it is about, in any ontology. See [RelateTerms].
	Terms []string `json:"terms,omitempty"`
	Area  *Area    `json:"area,omitzero"`

	// These describe a source. Asset is the thing that its data is about, Origin is
	// where the data comes from, and Endpoint is a URI at which it can be had.
	EntityTypes []string `json:"entity_types,omitempty"`
	Attributes  []string `json:"attributes,omitempty"`
	Asset       string   `json:"asset,omitzero"`
	Origin      string   `json:"origin,omitzero"`
	Endpoint    string   `json:"endpoint,omitzero"`
	// Topics are a source's topics or patterns, in its member's namespace.
	Topics []string `json:"topics,omitempty"`
	// Offers are the member's offers of agreements for a source or an offer.
	Offers []uint64 `json:"offers,omitempty"`

	// Price, for one Unit, and DeliverySeconds are what an offer asks, or the most
	// that a want accepts.
	Price           *Credits `json:"price,omitzero"`
	Unit            string   `json:"unit,omitzero"`
	DeliverySeconds *int64   `json:"delivery_seconds,omitzero"`

	// Expires is zero for a listing that lasts until it is withdrawn.
	Expires time.Time `json:"expires,omitzero"`
}

// Member returns the member whose listing it is.
func (l Listing) Member() string { return topic.Owner(l.ID) }

// Check reports why no ledger would take the listing.
func (l Listing) Check() error {
	if err := cmp.Or(checkListingID(l.ID), l.checkFields(), l.checkValues()); err != nil {
		return err
	}
	encoded, err := strictjson.Marshal(l)
	return cmp.Or(err, faultIf(len(encoded) > MaxListing, "the listing has %d bytes as JSON; the limit is %d", len(encoded), MaxListing))
}

func checkListingID(id string) error {
	return faultIf(topic.CheckSubject(id) != nil || id == topic.Owner(id),
		"listing %.80q must be spelt like a subject of the member that lists it, such as recycler/steel", id)
}

// checkFields holds each kind to the fields that mean something for it.
func (l Listing) checkFields() error {
	type kinds = []ListingKind
	all, source, priced := kinds{ListAgent, ListOffer, ListWant, ListSource, ListInterest}, kinds{ListSource}, kinds{ListOffer, ListWant}
	if !slices.Contains(all, l.Kind) {
		return fmt.Errorf("the kind %.40q is not agent, offer, want, source or interest", l.Kind)
	}
	for _, field := range []struct {
		name            string
		set             bool
		allowed, needed kinds
	}{
		{"subject", l.Subject != "", kinds{ListAgent, ListOffer, ListWant, ListInterest}, kinds{ListAgent, ListInterest}},
		{"sides", len(l.Sides) > 0, kinds{ListAgent}, kinds{ListAgent}},
		{"terms", len(l.Terms) > 0, all, kinds{ListOffer, ListWant, ListInterest}},
		{"expiry", !l.Expires.IsZero(), all, kinds{ListInterest}},
		{"entity types", len(l.EntityTypes) > 0, source, nil},
		{"attributes", len(l.Attributes) > 0, source, nil},
		{"asset", l.Asset != "", source, nil},
		{"origin", l.Origin != "", source, nil},
		{"endpoint", l.Endpoint != "", source, nil},
		{"topics", len(l.Topics) > 0, source, nil},
		{"offers", len(l.Offers) > 0, kinds{ListSource, ListOffer}, nil},
		{"price", l.Price != nil, priced, nil},
		{"unit", l.Unit != "", priced, nil},
		{"delivery time", l.DeliverySeconds != nil, priced, nil},
	} {
		switch {
		case field.set && !slices.Contains(field.allowed, l.Kind):
			return fmt.Errorf("a listing of the kind %s has no %s", l.Kind, field.name)
		case !field.set && slices.Contains(field.needed, l.Kind):
			return fmt.Errorf("a listing of the kind %s needs its %s", l.Kind, field.name)
		}
	}
	return cmp.Or(
		faultIf(l.Kind == ListSource && len(l.Terms)+len(l.EntityTypes)+len(l.Attributes) == 0, "a source needs terms, entity types or attributes"),
		faultIf(l.Kind == ListSource && len(l.Topics) == 0 && l.Endpoint == "", "a source needs topics or an endpoint"),
	)
}

func (l Listing) checkValues() error {
	own := func(what, name string) error {
		return faultIf(topic.Owner(name) != l.Member(), "the %s %.80q does not begin with %s, whose listing this is", what, name, l.Member())
	}
	faults := []error{
		checkText("the description", l.Description), checkText("the asset", l.Asset), checkText("the origin", l.Origin),
		checkText("the unit", l.Unit), checkTime("expires", l.Expires),
		checkSet("sides", l.Sides, MaxListItems, func(side string) error {
			return faultIf(side != Requester && side != Supplier, "the side %.40q is not requester or supplier", side)
		}),
		checkSet("terms", l.Terms, MaxListItems, CheckTerm),
		checkSet("entity types", l.EntityTypes, MaxListItems, CheckTerm),
		checkSet("attributes", l.Attributes, MaxListItems, CheckTerm),
		checkSet("topics", l.Topics, MaxListItems, func(t string) error { return cmp.Or(checkPattern(t), own("topic", t)) }),
		checkSet("offers", l.Offers, MaxListItems, func(uint64) error { return nil }),
		faultIf(l.Endpoint != "" && (len(l.Endpoint) > MaxURL || !urlSyntax.MatchString(l.Endpoint) || credentials.MatchString(l.Endpoint)),
			"the endpoint must be an absolute URI of at most %d bytes of ASCII, with no space, user or password", MaxURL),
		faultIf(l.DeliverySeconds != nil && (*l.DeliverySeconds < 0 || *l.DeliverySeconds > int64(MaxDuration/time.Second)),
			"the delivery time must be 0 to %d seconds", int64(MaxDuration/time.Second)),
	}
	if l.Market != "" {
		faults = append(faults, CheckMarket(l.Market))
	}
	if l.Subject != "" {
		faults = append(faults, topic.CheckSubject(l.Subject), own("subject", l.Subject))
	}
	if l.Area != nil {
		faults = append(faults, l.Area.Check())
	}
	if l.Price != nil {
		faults = append(faults, checkCredits("the price", *l.Price))
	}
	return cmp.Or(faults...)
}

// Same reports whether two listings say the same.
func (l Listing) Same(other Listing) bool {
	l.Expires, other.Expires = l.Expires.UTC(), other.Expires.UTC()
	a, errA := strictjson.Marshal(l)
	b, errB := strictjson.Marshal(other)
	return errA == nil && errB == nil && string(a) == string(b)
}
