package catalogue

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/contracts"
)

const registration = `{
	"@context": ["https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.8.jsonld"],
	"id": "urn:ngsi-ld:ContextSourceRegistration:bins", "type": "ContextSourceRegistration",
	"information": [{"entities": [{"id": "urn:ngsi-ld:Bin:7", "type": "Bin"}], "propertyNames": ["fill"]}],
	"location": {"type": "Point", "coordinates": [13.405, 52.52]},
	"expiresAt": "2040-01-01T01:00:00+01:00", "endpoint": "https://bins.example", "terms": ["waste"]
}`

func TestParseRegistration(t *testing.T) {
	want := contracts.Listing{
		ID: "factory/urn:ngsi-ld:ContextSourceRegistration:bins", Kind: contracts.ListSource, Terms: []string{"waste"},
		EntityTypes: []string{"Bin"}, Attributes: []string{"fill"}, Asset: "urn:ngsi-ld:Bin:7", Endpoint: "https://bins.example",
		Area: &contracts.Area{Point: &contracts.Point{13_405_000, 52_520_000}},
	}
	must(0, want.Expires.UnmarshalText([]byte("2040-01-01T00:00:00Z")))
	if got := must(ParseRegistration([]byte(registration), "factory")); !got.Same(want) {
		t.Errorf("got %+v", got)
	}
	for _, c := range [][3]string{
		{`"terms"`, `"observationInterval"`, "observationInterval"},
		{`"propertyNames"`, `"relationshipNames"`, "relationshipNames"},
		{`"id": "urn:ngsi-ld:Bin:7"`, `"idPattern": ".*"`, "idPattern"},
		{`uri.etsi.org`, `example.org`, "@context"},
		{`"type": "Bin"}`, `"type": "Bin"}, {"type": "Van"}`, "entities"},
		{`["fill"]}`, `["fill"]}, {}`, "exactly one"},
		{`"Point"`, `"LineString"`, "location"},
		{`"https://bins.example"`, `""`, "endpoint"},
		{`"terms": ["waste"]`, `"member": "recycler"`, "only its own"},
		{`"terms": ["waste"]`, `"topics": ["recycler/bins"]`, "does not begin with factory"},
	} {
		if _, err := ParseRegistration([]byte(strings.Replace(registration, c[0], c[1], 1)), "factory"); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want a word on %q", c[1], err, c[2])
		}
	}
}

func FuzzParseRegistration(f *testing.F) {
	f.Add(registration)
	f.Add(`{"type":"ContextSourceRegistration","information":[{"propertyNames":["a"]}],"endpoint":"urn:counterfoil:topics","topics":["factory/#"],"asset":"urn:x"}`)
	f.Fuzz(func(t *testing.T, text string) {
		l, err := ParseRegistration([]byte(text), "factory")
		if err != nil {
			return
		}
		r, ok := RegistrationOf(l)
		if again, err := ParseRegistration(must(json.Marshal(r)), "factory"); !ok || err != nil || !again.Same(l) {
			t.Errorf("%+v came back as %+v: %v", l, again, err)
		}
	})
}
