package server_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	registrations   = "/ngsi-ld/v1/csourceRegistrations"
	binRegistration = `{"id":"urn:ngsi-ld:ContextSourceRegistration:bins","type":"ContextSourceRegistration","endpoint":"https://bins.example",
		"information":[{"entities":[{"id":"urn:ngsi-ld:Bin:7","type":"Bin"}],"propertyNames":["fill"]}],
		"location":{"type":"Polygon","coordinates":[[[13,52],[14,52],[14,53],[13,52]]]}}`
)

// ngsi makes a request with headers, given as names and values: a POST if there is a body.
func (r *rig) ngsi(key *pki.Signer, path, body string, headers ...string) (status int, header http.Header, text string) {
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""]
	req := must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+r.token(key))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))
}

func TestNGSILD(t *testing.T) {
	r := newRig(t)
	admin, press, carrier := r.Admin("factory"), r.register("factory", "press"), r.Admin("carrier")
	var asked struct {
		Statement struct{ Body contracts.PublishListing }
	}
	status, _, text := r.ngsi(admin, registrations, binRegistration)
	if must(0, json.Unmarshal([]byte(text), &asked)); status != http.StatusPreconditionRequired {
		t.Fatalf("with a token alone: %d %s", status, text)
	}
	body, other := asked.Statement.Body, asked.Statement.Body
	other.Endpoint = "https://other.example"
	for says, statement := range map[string][]byte{
		"not-lister": r.statement(press, body), "forbidden": r.statement(carrier, body), "BadRequestData": r.statement(admin, other), "malformed": []byte(r.token(admin)),
	} {
		if status, _, text := r.ngsi(admin, registrations, binRegistration, "Foil-Statement", string(statement)); status < 400 || !strings.Contains(text, says) {
			t.Errorf("got %d %s, want %s", status, text, says)
		}
	}
	if listings := must(r.as("factory").Catalogue(t.Context())).Listings; len(listings) > 0 {
		t.Fatalf("these were listed: %+v", listings)
	}
	status, header, text := r.ngsi(admin, registrations, binRegistration, "Foil-Statement", string(r.statement(admin, body)))
	if status != http.StatusCreated {
		t.Fatalf("creating: %d %s", status, text)
	}
	if status, _, text := r.ngsi(admin, registrations, binRegistration); status != http.StatusConflict || !strings.Contains(text, "AlreadyExists") {
		t.Errorf("creating again: %d %s", status, text)
	}
	_, header, text = r.ngsi(carrier, header.Get("Location"), "", "Accept", "application/ld+json")
	if got, err := catalogue.ParseRegistration([]byte(text), "factory"); err != nil || !got.Same(body.Listing) || !strings.Contains(text, "@context") || header.Get("Link") != "" {
		t.Errorf("retrieving: %s: %v", text, err)
	}

	r.say("recycler", contracts.PublishListing{Listing: contracts.Listing{ID: "recycler/vans", Kind: contracts.ListSource, EntityTypes: []string{"Van"}, Topics: []string{"recycler/vans/#"}}})
	if status, _, text := r.ngsi(carrier, registrations+"/urn:ngsi-ld:ContextSourceRegistration:recycler%2Fvans", ""); status != http.StatusOK {
		t.Errorf("retrieving what was listed otherwise: %d %s", status, text)
	}
	const point = "&geometry=Point&coordinates=[13.5,51]"
	for query, want := range map[string]string{
		"type=Bin,Van":                                           "factory recycler",
		"type=Bin&attrs=fill,mass":                               "factory",
		"attrs=mass":                                             "recycler",
		"type=Bin&id=urn:ngsi-ld:Bin:7":                          "factory",
		"type=Bin&id=urn:ngsi-ld:Bin:8":                          "",
		"offset=1&limit=1":                                       "recycler",
		"georel=near;maxDistance==112000" + point:                "factory",
		"georel=near;maxDistance==111000" + point:                "",
		"georel=near%3BminDistance==1000" + point:                "factory",
		"georel=contains" + point:                                "",
		"georel=contains&geometry=Point&coordinates=[13.9,52.1]": "factory",
	} {
		status, header, text := r.ngsi(carrier, registrations+"?count=true&"+query, "")
		var found []catalogue.Registration
		var members []string
		err := json.Unmarshal([]byte(text), &found)
		for _, f := range found {
			members = append(members, f.Member)
		}
		if status != http.StatusOK || err != nil || found == nil || strings.Join(members, " ") != want || header.Get("NGSILD-Results-Count") == "" {
			t.Errorf("%s: got %d %s, want %q", query, status, text, want)
		}
	}
	for query, name := range map[string]string{
		"q=fill>3": `\"q\"`, "idPattern=.*": "idPattern", "csf=a;b": "csf", "timerel=after": "timerel", "type=(A;B)": "type", "type=A&type=B": "once",
		"georel=within" + point: "georel", "geometry=Point": "georel", "georel=contains&geometry=Polygon": "geometry", "limit=1001": "limit",
		"georel=contains&geometry=Point&coordinates=[1]": "coordinates",
	} {
		if status, _, text := r.ngsi(carrier, registrations+"?"+query, ""); status != http.StatusBadRequest || !strings.Contains(text, name) || !strings.Contains(text, "BadRequestData") {
			t.Errorf("%s: got %d %s, want a word on %s", query, status, text, name)
		}
	}
	for name, value := range map[string]string{"Link": "<https://example.org/context.jsonld>", "NGSILD-Tenant": "north"} {
		if status, _, text := r.ngsi(carrier, registrations, "", name, value); status != http.StatusBadRequest || !strings.Contains(text, name) {
			t.Errorf("%s: got %d %s", name, status, text)
		}
	}
	if status, _, _ := r.ngsi(admin, registrations, strings.Repeat(" ", 64<<10+1)); status != http.StatusRequestEntityTooLarge {
		t.Errorf("a body over the limit: %d", status)
	}
}
