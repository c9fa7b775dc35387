package doc

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

const coreURL = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.8.jsonld"

var (
	traffic = []byte(`{"@context": ["https://example.org/traffic", "` + coreURL + `"], "id": "urn:ngsi-ld:Street:7", "type": "Street",
		"intensity": {"type": "Property", "value": 197, "accuracy": {"type": "Property", "value": [1, 2]}}}`)
	air = []byte(`{"@context": "https://example.org/air", "id": "urn:ngsi-ld:Street:7", "type": "Street", "pm25": [
		{"type": "Property", "value": 12.5, "unitCode": "GQ", "datasetId": "urn:kerb"},
		{"type": "Property", "value": 9, "unitCode": "GQ", "datasetId": "urn:roof"}]}`)

	city = Verifier{Keys: ledger(nil), Contexts: contexts}
)

func sealed(entity []byte, key *pki.Signer) []byte {
	return must(SignAttributes(entity, key, Options{Created: time.Unix(1.7e9, 0)}))
}

func merge(tb testing.TB, parts ...[]byte) ([]byte, error) {
	var fragments []Fragment
	for i, part := range parts {
		fragments = append(fragments, Fragment{fmt.Sprint("part ", i), part})
	}
	return city.Merge(tb.Context(), fragments, platform, Options{})
}

func street(tb testing.TB) []byte {
	return must(merge(tb, sealed(traffic, counter), sealed(air, sensor)))
}

func vouchers(r *Report) (text string) {
	for _, f := range r.Attributes {
		text += fmt.Sprintf("%s %s %s; ", f.Name(), f.Code, f.Signer)
	}
	return text
}

func TestWhoVouchesForEachAttribute(t *testing.T) {
	merged := street(t)
	const want = "intensity verified city/counter; pm25 (urn:kerb) verified lab/sensor; pm25 (urn:roof) verified lab/sensor; "
	pm25 := list(must(parseObject(merged))["pm25"])
	const at = `"2027-03-31T14:30:00.123Z"`
	for name, document := range map[string][]byte{
		"as merged":           merged,
		"merged again":        must(merge(t, merged)),
		"instances reordered": edit(merged, "pm25", string(must(canonical([]any{pm25[1], pm25[0]})))),
		"wrapped in arrays":   edit(merged, "intensity", "["+member(merged, "intensity")+"]", "type", `["Street"]`),
		"another core":        edit(merged, "@context", `["https://example.org/air", "https://example.org/traffic"]`),
		"a broker's times": edit(merged, "createdAt", at, "pm25/modifiedAt", at, "intensity/accuracy/createdAt", at,
			"intensity/ngsildproof/createdAt", at, "entityProof/modifiedAt", at),
	} {
		if r := expect(t, name, city, document, Verified, "the whole as city/platform merged it"); vouchers(r) != want || !r.Whole {
			t.Errorf("%s: %s", name, vouchers(r))
		}
	}
	if err := checkEntity(must(parseObject(merged))); err != nil || bytes.Count(merged, []byte(`"@context"`)) != 1 {
		t.Errorf("the result is not NGSI-LD: %v", err)
	}

	r := expect(t, "filtered", city, edit(merged, "pm25", ""), Verified, "no longer as city/platform merged it: 2 of 3 removed")
	if vouchers(r) != "intensity verified city/counter; " || r.Whole || r.Missing != 2 {
		t.Errorf("filtered: %+v", r)
	}
	r = expect(t, "bare", Verifier{Keys: ledger(nil)}, edit(merged, "pm25", "", "entityProof", "", "@context", ""), Verified, "nobody vouches for the whole")
	if r.Whole || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "https://example.org/traffic") {
		t.Errorf("bare: %+v", r)
	}
}

func TestTampering(t *testing.T) {
	merged := street(t)
	intensity := member(merged, "intensity")
	signedAs := func(key *pki.Signer, changes ...string) string {
		return member(sealed(edit(traffic, changes...), key), "intensity")
	}
	elsewhere := signedAs(counter, "id", `"urn:ngsi-ld:Street:8"`)
	for _, c := range []struct {
		path, value string
		want        Code
		reason      string
	}{
		{"intensity/value", "198", Altered, "intensity"},
		{"intensity/accuracy/value", "[2, 1]", Altered, "intensity"},
		{"intensity/unitCode", `"KMH"`, Altered, "intensity"},
		{"intensity/createdAt", `{"type": "Property", "value": "smuggled"}`, Altered, "intensity"},
		{"pm25/datasetId", `"urn:cellar"`, Altered, "pm25 (urn:cellar)"},
		{"speed", intensity, Altered, "speed"},
		{"intensity", strings.ReplaceAll(elsewhere, "Street:8", "Street:7"), Altered, "intensity"},
		{"intensity/ngsildproof/value/" + sealedContext, `"[]"`, Altered, "intensity"},
		{"entityProof/value", `""`, Altered, "entityProof"},
		{"intensity", elsewhere, Moved, "city/counter signed it for urn:ngsi-ld:Street:8"},
		{"intensity", signedAs(counter, "type", `"Bridge"`), Moved, "(Bridge)"},
		{"id", `"urn:ngsi-ld:Street:8"`, Moved, ""},
		{"id", `{}`, Moved, ""},
		{"type", "", Moved, "no type"},
		{"noise", `{"type": "Property", "value": 1}`, Injected, "noise: it has no proof"},
		{"scope", `"/Madrid"`, Injected, "scope"},
		{"alarm", `[]`, Injected, "alarm"},
		{"modifiedAt", `"smuggled"`, Injected, "modifiedAt"},
		{"intensity/ngsildproof", "", Injected, "intensity"},
		{"intensity", signedAs(counter, "intensity/value", "3"), Injected, "not among what city/platform merged"},
		{"intensity", signedAs(sensor), Injected, "lab/sensor signed it"},
		{"intensity", "[" + intensity + "," + intensity + "]", Injected, "two instances"},
		{"intensity", signedAs(stranger), UnknownKey, "nobody on the ledger"},
		{"intensity/ngsildproof/note", `"smuggled"`, Malformed, "nothing else"},
		{"proof", `{"type": "Property", "value": "smuggled"}`, Malformed, "not a proof"},
		{"@context", `["https://example.org/traffic", "https://example.org/rival"]`, ContextChanged, "pm25"},
		{"@context", `["https://example.org/traffic", "https://example.org/air", {"Street": "urn:Bridge"}]`, ContextChanged, "intensity"},
		{"@context", `null`, ContextChanged, ""},
	} {
		expect(t, c.path+" as "+c.value, city, edit(merged, c.path, c.value), c.want, c.reason)
	}
	// One bad attribute does not cost the others their signers.
	r := must(city.Verify(t.Context(), edit(merged, "pm25/value", "1")))
	if got := vouchers(r); got != "intensity verified city/counter; pm25 (urn:kerb) altered ; pm25 (urn:roof) verified lab/sensor; " {
		t.Error(got)
	}
	expect(t, "with no aggregator", city, edit(sealed(traffic, counter), "noise", "1"), Unsigned, "noise")
}

// An attribute's proof signs an entity with that attribute alone, which must not
// pass for a document that its signer vouches for as a whole.
func TestAnAttributesProofIsNotTheWholes(t *testing.T) {
	for _, in := range instances(must(parseObject(street(t)))) {
		alone := with(atom("urn:ngsi-ld:Street:7", "Street", in), "proof", in.members[sealName].(object)["value"])
		expect(t, in.name, city, must(canonical(alone)), Malformed, "the proof of one attribute")
	}
}

func TestNotesSayWhatIsNotCovered(t *testing.T) {
	merged := street(t)
	const at = `"2027-03-31T14:30:00Z"`
	for want, documents := range map[string][][]byte{
		"":              {merged, sealed(edit(traffic, "intensity/value", `{"type": "Property", "createdAt": `+at+`}`), counter)},
		"createdAt and": {edit(merged, "modifiedAt", at), edit(merged, "pm25/createdAt", at), edit(merged, "intensity/accuracy/createdAt", at)},
		"the entities":  {[]byte(`{"type": "Notification", "data": [` + string(merged) + `]}`)},
	} {
		for i, document := range documents {
			if notes := strings.Join(must(city.Verify(t.Context(), document)).Notes, "; "); !strings.HasPrefix(notes, want) || want == "" && notes != "" {
				t.Errorf("%q, %d: the notes are %q", want, i, notes)
			}
		}
	}
}

// The id, type and context are read once, and not once for each attribute.
func TestALargeFrameCostsNoMoreForManyAttributes(t *testing.T) {
	allocated := func(attributes int, name string) uint64 {
		var many []string
		for i := range attributes {
			many = append(many, fmt.Sprintf(`{"type": "Property", "value": 1, "datasetId": "urn:%d"}`, i))
		}
		document := edit(sealed(edit(air, "pm25", "["+strings.Join(many, ",")+"]"), sensor), name, "["+strings.Repeat(`"x",`, 50_000)+`"x"]`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if r, err := city.Verify(t.Context(), document); err == nil && r.OK() {
			t.Errorf("with another %s: %+v", name, r)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for _, name := range []string{"id", "type", "@context"} {
		if one, many := allocated(1, name), allocated(32, name); many > 2*one {
			t.Errorf("a large %s takes %d bytes with one attribute, and %d with 32", name, one, many)
		}
	}
}

func TestMergeRefuses(t *testing.T) {
	first := sealed(air, sensor)
	for want, second := range map[string][]byte{
		"part 1: not merged: its attributes are not signed":  traffic,
		"part 1: not merged: altered: intensity":             edit(sealed(traffic, counter), "intensity/value", "1"),
		"part 1: not merged: unknown-key":                    sealed(traffic, stranger),
		"part 1: not merged: it is of urn:ngsi-ld:Street:8":  sealed(edit(traffic, "id", `"urn:ngsi-ld:Street:8"`), counter),
		`part 1: "/pm25" is in an earlier fragment too`:      sealed(air, counter),
		"together: not merged: context-changed: pm25 (urn:k": sealed(edit(traffic, "@context", `"https://example.org/rival"`), counter),
	} {
		_, err := merge(t, first, second)
		expectError(t, want, err, want)
	}
	// Fragments with one context need no files. Those with several cannot do without.
	var bare Verifier
	alike := sealed(edit(traffic, "@context", member(air, "@context")), counter)
	if _, err := bare.Merge(t.Context(), []Fragment{{"a", first}, {"b", alike}}, platform, Options{}); err != nil {
		t.Error(err)
	}
	if _, err := bare.Verify(t.Context(), street(t)); !errors.Is(err, ErrNoContext) {
		t.Error(err)
	}
}

func TestSignAttributesRefuses(t *testing.T) {
	var many []string
	for i := range MaxAttributes + 1 {
		many = append(many, fmt.Sprintf(`{"type": "Property", "value": 1, "datasetId": "urn:%d"}`, i))
	}
	crowd := "[" + strings.Join(many, ",") + "]"
	for _, c := range [][3]string{
		{"id", `"Street 7"`, `"/id" must be`}, {"type", "", `"/type" must be`}, {"pm25", "", "has 0"}, {"pm25", crowd, "has 513"},
		{"pm25", "12.5", `"/pm25" is not an attribute in normalised form`},
		{"pm25/value", "null", `"/pm25/value" is missing`},
		{"pm25/@context", `{"value": "urn:other"}`, `"/pm25/@context"`},
		{"pm25/datasetId", `"urn:roof"`, "no datasetId tells apart"},
		{"pm25", member(sealed(air, counter), "pm25"), "signed already"},
		{"entityProof", `{"type": "Property", "value": ""}`, "kept for proofs"},
	} {
		_, err := SignAttributes(edit(air, c[0], c[1]), sensor, Options{})
		expectError(t, c[0]+" as "+c[1], err, c[2])
	}
	_, err := SignAttributes(air, sensor, Options{Suite: RDFC})
	expectError(t, "RDF", err, "uses eddsa-jcs-2022")
	_, err = city.Verify(t.Context(), edit(sealed(traffic, counter), "pm25", crowd))
	expectError(t, "verifying too many", err, "may have 512")
}

// Whatever is done to an entity, an attribute that verifies is one that was signed.
func FuzzVerify(f *testing.F) {
	merged := street(f)
	f.Add(merged)
	f.Add(must(Sign(thing(`"name": "x"`), sensor, Options{Suite: RDFC, Contexts: contexts})))
	genuine := instances(must(parseObject(merged)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := city.Verify(t.Context(), data)
		if err != nil || !r.OK() || len(r.Attributes) == 0 {
			return
		}
		entity := must(parseObject(data))
		for _, in := range instances(entity) {
			found := false
			for _, g := range genuine {
				found = found || same(atom(entity["id"], typeOf(entity["type"]), in), atom("urn:ngsi-ld:Street:7", "Street", g))
			}
			if !found {
				t.Fatalf("%s verified in %s", in.name, data)
			}
		}
	})
}
