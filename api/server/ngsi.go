package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

const (
	registrationsPath = "/ngsi-ld/v1/csourceRegistrations"
	ldType            = "application/ld+json"
	// statementHeader carries the signed statement of a create.
	statementHeader     = "Foil-Statement"
	maxRegistrationBody = 64 << 10
	maxRegistrations    = 1000
)

func (a *API) addNGSIRoutes() {
	add(a, route{id: "ngsi-create", method: post, path: registrationsPath, access: callers, takes: jsonType, gives: jsonType, maxBody: maxRegistrationBody, ownQuery: true,
		summary: "NGSI-LD: register a source, by the signed statement in the header " + statementHeader}, inNGSI(a.createRegistration))
	add(a, route{id: "ngsi-query", method: get, path: registrationsPath, access: callers, gives: jsonType, scans: true, ownQuery: true,
		summary: "NGSI-LD: find sources by " + strings.Join(registrationFilters, ", ")}, inNGSI(a.queryRegistrations))
	add(a, route{id: "ngsi-retrieve", method: get, path: registrationsPath + "/{id}", access: callers, gives: jsonType, scans: true, ownQuery: true,
		summary: "NGSI-LD: one source"}, inNGSI(a.retrieveRegistration))
	describeRegistrations(a.huma.OpenAPI().Paths[registrationsPath])
}

// describeRegistrations adds to the schema what the handlers read and answer by themselves.
func describeRegistrations(path *huma.PathItem) {
	text := &huma.Schema{Type: huma.TypeString}
	for _, name := range registrationFilters {
		path.Get.Parameters = append(path.Get.Parameters, &huma.Param{Name: name, In: "query", Schema: text})
	}
	path.Post.Parameters = append(path.Post.Parameters, &huma.Param{Name: statementHeader, In: "header", Schema: text})
	delete(path.Post.Responses, "200")
	path.Post.Responses["201"] = &huma.Response{Description: "The statement is logged, and Location names the registration"}
	path.Post.Responses["428"] = &huma.Response{Description: "The header is missing, and statement says what to sign", Content: opaque(problemType)}
}

// An ngsiReply is a response in NGSI-LD's form. Empty headers are not sent.
type ngsiReply struct {
	Status    int
	MediaType string `header:"Content-Type" hidden:"true"`
	Link      string `header:"Link"`
	Location  string `header:"Location"`
	Count     string `header:"NGSILD-Results-Count"`
	Body      []byte
}

// inNGSI gives a handler's refusals the types that NGSI-LD's clients know.
func inNGSI[In any](handler func(context.Context, *call, *In) (*ngsiReply, error)) func(context.Context, *call, *In) (*ngsiReply, error) {
	return func(ctx context.Context, c *call, in *In) (*ngsiReply, error) {
		out, err := handler(ctx, c, in)
		if p, ok := errors.AsType[*problemError](err); ok {
			types := map[int]string{http.StatusBadRequest: "BadRequestData", http.StatusNotFound: "ResourceNotFound", http.StatusConflict: "AlreadyExists"}
			if name, known := types[p.Status]; known {
				p.Type = "https://uri.etsi.org/ngsi-ld/errors/" + name
			}
		}
		return out, err
	}
}

func conflict(format string, args ...any) *problemError {
	return problem(http.StatusConflict, "already-exists", format, args...)
}

var linkTarget = regexp.MustCompile(`<([^>]*)>`)

// ngsiParameters returns a request's, and refuses by name whatever would change the
// answer in a way that this node does not follow.
func ngsiParameters(req *http.Request, allowed ...string) (url.Values, error) {
	if req.Header.Get("NGSILD-Tenant") != "" {
		return nil, badRequest("the header NGSILD-Tenant is not supported")
	}
	for _, link := range linkTarget.FindAllStringSubmatch(strings.Join(req.Header.Values("Link"), ","), -1) {
		if !catalogue.IsCoreContext(link[1]) {
			return nil, badRequest("the header Link may name only the core context; write other names as full IRIs")
		}
	}
	// NGSI-LD's clients leave the semicolon of georel bare, and net/url would drop that parameter.
	query, err := url.ParseQuery(strings.ReplaceAll(req.URL.RawQuery, ";", "%3B"))
	if err != nil {
		return nil, badRequest("the query is unreadable: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case !slices.Contains(allowed, name):
			return nil, badRequest("the parameter %.40q is not supported; this route takes %v", name, allowed)
		case len(query[name]) > 1 || query.Get(name) == "":
			return nil, badRequest("the parameter %q must be given once, with a value", name)
		}
	}
	return query, nil
}

// createRegistration logs nothing on the strength of a token. A node cannot sign for
// a member, so the request must bring the statement that the registration stands
// for, and the rules judge that like any other. Without one, the answer says what to sign.
func (a *API) createRegistration(ctx context.Context, c *call, _ *none) (*ngsiReply, error) {
	if _, err := ngsiParameters(c.request); err != nil {
		return nil, err
	}
	body, err := c.readBody(maxRegistrationBody)
	if err != nil {
		return nil, err
	}
	listing, err := catalogue.ParseRegistration(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")), c.Member)
	if err != nil {
		return nil, badRequest("%.400v", err)
	}
	r, _ := catalogue.RegistrationOf(listing)
	if err := c.allowance.scanning(ctx, func() error { return a.checkUnregistered(c, listing.ID, r.ID) }); err != nil {
		return nil, err
	}
	statement := strings.TrimSpace(c.request.Header.Get(statementHeader))
	if statement == "" {
		return askToSign(contracts.PublishListing{Listing: listing})
	}
	said, err := contracts.ReadStatement(statement)
	if err != nil {
		return nil, err
	}
	if signed, ok := said.Body.(contracts.PublishListing); !ok || !signed.Same(listing) {
		return nil, badRequest("the statement in %s is not that of this registration; send the request without it to learn what to sign", statementHeader)
	}
	if _, err := a.submit(ctx, c, statement, nil); err != nil {
		return nil, err
	}
	return &ngsiReply{Status: http.StatusCreated, Location: registrationsPath + "/" + url.PathEscape(r.ID)}, nil
}

func (a *API) checkUnregistered(c *call, listing, registration string) error {
	all, err := a.wholeCatalogue(c)
	if err != nil {
		return err
	}
	if _, exists := all.Listing(listing); exists {
		return conflict("%s has already listed %s", c.Member, registration)
	}
	return nil
}

func askToSign(body contracts.Body) (*ngsiReply, error) {
	p := problem(http.StatusPreconditionRequired, "signature-required", "sign a statement with this type and body, and send the request again with it in the header %s", statementHeader)
	encoded, err := json.Marshal(struct {
		wire.Problem
		Statement map[string]any `json:"statement"`
	}{p.Problem, map[string]any{"type": body.Type(), "body": body}})
	return &ngsiReply{Status: p.Status, MediaType: problemType, Body: encoded}, err
}

// registrations returns those of the sources that pass a test.
func (a *API) registrations(c *call, passes func(catalogue.Registration, contracts.Listing) bool) ([]catalogue.Registration, error) {
	all, err := a.wholeCatalogue(c)
	if err != nil {
		return nil, err
	}
	found := []catalogue.Registration{}
	for _, l := range all.Listings {
		if r, ok := catalogue.RegistrationOf(l.Listing); ok && passes(r, l.Listing) {
			if wantsLD(c) {
				r.Context = catalogue.CoreContext
			}
			found = append(found, r)
		}
	}
	return found, nil
}

func wantsLD(c *call) bool { return strings.Contains(c.request.Header.Get("Accept"), ldType) }

func ngsiDocument(c *call, document any) (*ngsiReply, error) {
	body, err := json.Marshal(document)
	out := &ngsiReply{Status: http.StatusOK, MediaType: ldType, Body: body}
	if !wantsLD(c) {
		out.MediaType, out.Link = jsonType, fmt.Sprintf(`<%s>; rel="http://www.w3.org/ns/json-ld#context"; type=%q`, catalogue.CoreContext, ldType)
	}
	return out, err
}

func (a *API) retrieveRegistration(_ context.Context, c *call, in *struct {
	ID string `path:"id"`
}) (*ngsiReply, error) {
	if _, err := ngsiParameters(c.request); err != nil {
		return nil, err
	}
	found, err := a.registrations(c, func(r catalogue.Registration, _ contracts.Listing) bool { return r.ID == in.ID })
	// Each member chooses its own ids, so two may have chosen the same.
	own := slices.IndexFunc(found, func(r catalogue.Registration) bool { return r.Member == c.Member })
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, a.absent("there is no registration %.255q", in.ID)
	case len(found) > 1 && own < 0:
		return nil, conflict("%d members have a registration %q; a query returns each with its member", len(found), in.ID)
	}
	return ngsiDocument(c, found[max(own, 0)])
}

var registrationFilters = []string{"type", "id", "attrs", "georel", "geometry", "coordinates", "geoproperty", "limit", "offset", "count"}

func (a *API) queryRegistrations(_ context.Context, c *call, _ *none) (*ngsiReply, error) {
	query, err := ngsiParameters(c.request, registrationFilters...)
	if err != nil {
		return nil, err
	}
	offset, limit, err := ngsiWindow(query)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(query.Get("type"), ";()*") {
		return nil, badRequest("the parameter \"type\" takes only a list of names, with no ; ( ) or *")
	}
	lies, err := ngsiGeoQuery(query)
	if err != nil {
		return nil, err
	}
	// A registration that names no type, entity or attribute stands for all of them.
	offers := func(parameter string, has []string) bool {
		wanted := strings.FieldsFunc(query.Get(parameter), func(r rune) bool { return r == ',' || r == '|' })
		return len(wanted) == 0 || len(has) == 0 || slices.ContainsFunc(wanted, func(w string) bool { return slices.Contains(has, w) })
	}
	found, err := a.registrations(c, func(r catalogue.Registration, l contracts.Listing) bool {
		var entity []string
		if l.Asset != r.Asset {
			entity = []string{l.Asset}
		}
		return offers("type", l.EntityTypes) && offers("attrs", l.Attributes) && offers("id", entity) && lies(l.Area)
	})
	if err != nil {
		return nil, err
	}
	out, err := ngsiDocument(c, window(found, offset, limit))
	if query.Get("count") == "true" {
		out.Count = strconv.Itoa(len(found))
	}
	return out, err
}

func ngsiWindow(query url.Values) (offset, limit int, err error) {
	limit = maxRegistrations
	if query.Has("limit") {
		if limit, err = strconv.Atoi(query.Get("limit")); err != nil || limit < 0 || limit > maxRegistrations {
			return 0, 0, badRequest("limit must be from 0 to %d", maxRegistrations)
		}
	}
	if query.Has("offset") {
		if offset, err = strconv.Atoi(query.Get("offset")); err != nil || offset < 0 {
			return 0, 0, badRequest("offset must be a whole number")
		}
	}
	if count := query.Get("count"); count != "" && count != "true" && count != "false" {
		return 0, 0, badRequest("count must be true or false")
	}
	return offset, limit, nil
}

var nearRelation = regexp.MustCompile(`^near;(max|min)Distance==(\d{1,12}(?:\.\d+)?)$`)

// ngsiGeoQuery returns the test of an area that a query asks for.
func ngsiGeoQuery(query url.Values) (func(*contracts.Area) bool, error) {
	if !slices.ContainsFunc([]string{"georel", "geometry", "coordinates", "geoproperty"}, query.Has) {
		return func(*contracts.Area) bool { return true }, nil
	}
	relation := query.Get("georel")
	if relation == "contains" || relation == "intersects" {
		relation = "near;maxDistance==0"
	}
	near := nearRelation.FindStringSubmatch(relation)
	switch {
	case near == nil:
		return nil, badRequest("georel %.40q is not supported; give near;maxDistance==METRES, near;minDistance==METRES, contains or intersects", relation)
	case query.Get("geometry") != "Point":
		return nil, badRequest("geometry %.40q is not supported; give Point", query.Get("geometry"))
	case query.Has("geoproperty") && query.Get("geoproperty") != "location":
		return nil, badRequest("geoproperty %.40q is not supported; give location", query.Get("geoproperty"))
	}
	var position []any
	if json.Unmarshal([]byte(query.Get("coordinates")), &position) != nil {
		return nil, badRequest("coordinates must be [LONGITUDE,LATITUDE]")
	}
	from, err := catalogue.ParseArea(fmt.Appendf(nil, `{"type":"Point","coordinates":%s}`, query.Get("coordinates")))
	if err != nil {
		return nil, badRequest("coordinates: %v", err)
	}
	metres, err := strconv.ParseFloat(near[2], 64)
	return func(area *contracts.Area) bool {
		if area == nil {
			return false
		}
		distance := catalogue.Distance(*from.Point, *area)
		return distance == metres || (distance < metres) == (near[1] == "max")
	}, err
}
