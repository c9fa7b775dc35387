package catalogue

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const (
	registrationType = "ContextSourceRegistration"
	// topicsURN stands for the endpoint, which NGSI-LD requires, of a source that has only topics.
	topicsURN = "urn:counterfoil:topics"
	// CoreContext is the one JSON-LD context that a [Registration] is written in.
	CoreContext = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context.jsonld"
)

// A Registration is a source as an NGSI-LD context source registration.
type Registration struct {
	Context     any           `json:"@context,omitzero"`
	ID          string        `json:"id"`
	Type        string        `json:"type"`
	Description string        `json:"description,omitzero"`
	Information []Information `json:"information"`
	// Location is GeoJSON.
	Location  any       `json:"location,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Endpoint  string    `json:"endpoint"`

	// The rest are the catalogue's own, as what NGSI-LD calls context source properties.
	Member string   `json:"member,omitzero"`
	Market string   `json:"market,omitzero"`
	Terms  []string `json:"terms,omitempty"`
	Asset  string   `json:"asset,omitzero"`
	Origin string   `json:"origin,omitzero"`
	Topics []string `json:"topics,omitempty"`
	Offers []uint64 `json:"offers,omitempty"`
}

// Information says what a [Registration] has data on.
type Information struct {
	Entities      []Entity `json:"entities,omitempty"`
	PropertyNames []string `json:"propertyNames,omitempty"`
}

// An Entity is one thing, or with no id all things, of a type.
type Entity struct {
	ID   string `json:"id,omitzero"`
	Type string `json:"type"`
}

// IsCoreContext reports whether a URL names some version of NGSI-LD's core context.
func IsCoreContext(address string) bool {
	return strings.HasPrefix(address, strings.TrimSuffix(CoreContext, ".jsonld")) && strings.HasSuffix(address, ".jsonld")
}

// RegistrationOf returns a source as a registration, if it has entity types or
// attributes. It reverses [ParseRegistration].
func RegistrationOf(l contracts.Listing) (Registration, bool) {
	r := Registration{
		ID: strings.TrimPrefix(l.ID, l.Member()+"/"), Type: registrationType, Description: l.Description,
		Information: []Information{{PropertyNames: l.Attributes}}, ExpiresAt: l.Expires, Endpoint: cmp.Or(l.Endpoint, topicsURN),
		Member: l.Member(), Market: l.Market, Terms: l.Terms, Asset: l.Asset, Origin: l.Origin, Topics: l.Topics, Offers: l.Offers,
	}
	if !strings.HasPrefix(r.ID, "urn:") {
		r.ID = registrationURN + l.ID
	}
	var entity string
	if isURI(l.Asset) && len(l.EntityTypes) > 0 {
		entity, r.Asset = l.Asset, ""
	}
	for _, name := range l.EntityTypes {
		r.Information[0].Entities = append(r.Information[0].Entities, Entity{entity, name})
	}
	if l.Area != nil {
		r.Location = GeoJSON(*l.Area)
	}
	return r, l.Kind == contracts.ListSource && len(l.EntityTypes)+len(l.Attributes) > 0
}

const registrationURN = "urn:ngsi-ld:" + registrationType + ":"

func isURI(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.IsAbs()
}

// ParseRegistration reads an NGSI-LD registration as a source of a member's. What
// a listing cannot say is refused by name, and never dropped. The same text always
// gives the same listing, also when it has no id.
func ParseRegistration(text []byte, member string) (contracts.Listing, error) {
	var r Registration
	if err := strictjson.Unmarshal(text, &r); err != nil {
		return contracts.Listing{}, fmt.Errorf("not a registration of the supported subset: %w", err)
	}
	if err := r.check(member); err != nil {
		return contracts.Listing{}, err
	}
	l := contracts.Listing{
		ID: member + "/" + r.ID, Kind: contracts.ListSource, Market: r.Market, Description: r.Description, Terms: r.Terms,
		Attributes: r.Information[0].PropertyNames, Asset: r.Asset, Origin: r.Origin, Topics: r.Topics, Offers: r.Offers, Expires: r.ExpiresAt.UTC(),
	}
	if own, ok := strings.CutPrefix(r.ID, registrationURN+member+"/"); ok {
		l.ID = member + "/" + own
	} else if r.ID == "" {
		l.ID = fmt.Sprintf("%s/source-%.8x", member, sha256.Sum256(text))
	}
	if r.Endpoint != topicsURN {
		l.Endpoint = r.Endpoint
	}
	types := map[string]bool{}
	for _, e := range r.Information[0].Entities {
		if e.ID != r.Information[0].Entities[0].ID || e.ID != "" && (!isURI(e.ID) || r.Asset != "") {
			return l, errors.New("entities: a source is about one asset, so all must have the same URI as their id, or none an id")
		}
		l.Asset, types[e.Type] = cmp.Or(e.ID, l.Asset), true
	}
	l.EntityTypes = slices.Sorted(maps.Keys(types))
	if r.Location != nil {
		location, err := json.Marshal(r.Location)
		if err == nil {
			l.Area, err = ParseArea(location)
		}
		if err != nil {
			return l, fmt.Errorf("location: %w", err)
		}
	}
	return l, l.Check()
}

func (r Registration) check(member string) error {
	contexts, isList := r.Context.([]any)
	if !isList && r.Context != nil {
		contexts = []any{r.Context}
	}
	for _, context := range contexts {
		if address, _ := context.(string); !IsCoreContext(address) {
			return errors.New("@context: only the core context is supported; write other names as full IRIs")
		}
	}
	switch {
	case r.Type != registrationType:
		return errors.New("type must be " + registrationType)
	case r.ID != "" && !strings.HasPrefix(r.ID, "urn:"):
		return errors.New("id must be a URN, such as " + registrationURN + "bins")
	case r.Member != "" && r.Member != member:
		return fmt.Errorf("member: %s can register only its own sources", member)
	case len(r.Information) != 1:
		return errors.New("information must have exactly one element; make a registration for each")
	case len(r.Information[0].Entities)+len(r.Information[0].PropertyNames) == 0:
		return errors.New("information needs entities or propertyNames")
	case r.Endpoint == "":
		return errors.New("endpoint is missing; for a source that has only topics, it is " + topicsURN)
	}
	return nil
}
