package doc

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

func thing(members string) []byte {
	return []byte(`{"@context": "https://example.org/terms", "id": "urn:x:1", "type": "Thing", ` + members + `}`)
}

func TestCanonicalRDF(t *testing.T) {
	const typed = "<urn:x:1> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <https://example.org/Thing> .\n"
	for input, want := range map[string]string{
		"\ufeff# Saved on Windows\r\n_:c14n7 <urn:p> \"é\"@fr .\r\n_:c14n7 <urn:p> \"é\"@fr .\r\n": "_:c14n0 <urn:p> \"é\"@fr .\n",
		`<urn:s> <urn:p> "\u0008\u0001\u007f\"" <urn:g> .`:                                         `<urn:s> <urn:p> "\b\u0001\u007F\"" <urn:g> .` + "\n",
		string(thing(`"raw": [2, {"b": 1.0, "a": "x"}]`)): typed +
			`<urn:x:1> <https://example.org/raw> "[2,{\"a\":\"x\",\"b\":1}]"^^<http://www.w3.org/1999/02/22-rdf-syntax-ns#JSON> .` + "\n",
		string(thing(`"name": [1.5, 1.50]`)): typed + `<urn:x:1> <https://example.org/name> "1.5E0"^^<http://www.w3.org/2001/XMLSchema#double> .` + "\n",
	} {
		if got, err := CanonicalRDF([]byte(input), contexts); string(got) != want {
			t.Errorf("%s: %v\ngot  %s\nwant %s", input, err, got, want)
		}
	}
}

func TestNothingGoesUnsigned(t *testing.T) {
	for members, want := range map[string]string{
		`"link": {"colour": "red"}`:                               `"/link/colour" would go unsigned as RDF: "colour" is a term that the context does not define`,
		`"steps": {"@list": [{"colour": "red"}]}`:                 `"/steps/@list/0/colour"`,
		`"link": {"type": "Gadget"}`:                              `"/link/type"`,
		`"link": {"@context": null, "name": "x"}`:                 "the context does not define",
		`"name": {"@list": [{"@context": null, "a": "x"}]}`:       "part of no statement",
		`"link": "../elsewhere"`:                                  `"/link" would go unsigned as RDF: "../elsewhere" is not a valid, absolute IRI`,
		`"link": "http://.bad/"`:                                  "not a valid, absolute IRI",
		`"link": "urn:a> <urn:b"`:                                 "not a valid, absolute IRI",
		`"link": "@future"`:                                       "not a valid, absolute IRI",
		`"_:blank": 1`:                                            "not a valid, absolute IRI",
		`"name": null`:                                            `"/name" would go unsigned as RDF: it is null`,
		`"name": [1, []]`:                                         `"/name/1"`,
		`"gone": 1`:                                               "maps it to null",
		`"@future": 1`:                                            "not carried",
		`"@vocab": "x"`:                                           "not carried",
		`"urn:` + strings.Repeat("x", rdf.MaxIRI) + `": 1`:        "its name has more than",
		`"@index": "x"`:                                           "not carried",
		`"byKey": {"unsigned": "x"}`:                              "not carried",
		`"name": {"bag": [{"gone": 1}]}`:                          "not carried",
		`"name": {"@value": "x", "@direction": "rtl"}`:            "not carried",
		`"name": {"@value": "x", "@language": "not one"}`:         "not a language tag",
		`"name": {"@language": "en"}`:                             "no value",
		`"@type": ["ex:Other"]`:                                   "another member also means @type",
		`"@graph": [{"name": "x"}, "loose"]`:                      `"/@graph/1"`,
		`"@included": [{"name": "x"}, {"id": "urn:x:2"}]`:         `"/@included/1"`,
		`"box": {"id": "urn:x:2"}`:                                "part of no statement",
		`"name": 0.30000000000000004`:                             `rounds the number 0.30000000000000004 at "/name"`,
		`"name": 1e20`:                                            "may be rounded",
		`"name": 9007199254740993`:                                "rounds the number",
		`"name": 1, "name": 2`:                                    "duplicate member",
		`"link": {"name": "\u0001"}`:                              "control character",
		`"link": {"@context": {"@protected": 1}}`:                 "invalid JSON-LD",
		`"link": {"@context": "https://example.org/absent"}`:      "never fetched",
		`"link": "urn:` + strings.Repeat("x", rdf.MaxIRI-3) + `"`: "not a valid, absolute IRI",
	} {
		_, err := CanonicalRDF(thing(members), contexts)
		expectError(t, members, err, want)
	}
	_, err := CanonicalRDF([]byte("<urn:s> <urn:p> <urn:o> .\n<urn:s> <urn:p> .\n"), nil)
	expectError(t, "a short statement", err, "line 2")
}

func TestARoundedNumberIsShownButNotSigned(t *testing.T) {
	document := thing(`"name": 40.423852777777775`)
	if quads, err := CanonicalRDF(document, contexts); !errors.Is(err, ErrRounded) || !bytes.Contains(quads, []byte(`"4.042385277777777E1"`)) {
		t.Errorf("%s, %v", quads, err)
	}
	o := Options{Suite: RDFC, Contexts: contexts}
	if _, err := Sign(document, sensor, o); !errors.Is(err, ErrRounded) {
		t.Errorf("signing: %v", err)
	}
	signed := must(Sign(thing(`"name": 0.3`), sensor, o))
	expect(t, "a 17th digit", Verifier{Contexts: contexts}, edit(signed, "name", "0.30000000000000004"), Malformed, "rounds the number")
}

func TestWorkIsLimited(t *testing.T) {
	var clique, stars, repeats strings.Builder
	for i := range 8500 {
		fmt.Fprintf(&repeats, "_:a <urn:p> _:b <urn:%d> .\n_:c <urn:p> _:d <urn:%[1]d> .\n", i)
	}
	for i := range 10 {
		for j := range 10 {
			fmt.Fprintf(&clique, "_:n%d <urn:p> _:n%d .\n", i, j)
		}
		fmt.Fprintf(&stars, "_:a <urn:p> _:a%d .\n_:b <urn:p> _:b%[1]d .\n", i)
	}
	for name, document := range map[string][]byte{
		"a clique":               []byte(clique.String()),
		"one neighbour, often":   []byte(repeats.String()),
		"two stars":              []byte(stars.String()),
		"a list of equal values": thing(`"steps": [` + strings.Repeat("0,", 205) + `0]`),
		"many values":            thing(`"name": [` + strings.Repeat("0,", 5700) + `0]`),
		"a context in itself":    []byte(`{"@context": "https://example.org/loop", "urn:p": 1}`),
		"a vast context":         []byte(`{"@context": {"a": "urn:` + strings.Repeat("x", 200<<10) + `"}, "urn:p": 1}`),
	} {
		if _, err := CanonicalRDF(document, contexts); !errors.Is(err, rdf.ErrTooMuchWork) {
			t.Errorf("%s: %.200v", name, err)
		}
	}
	if _, err := CanonicalRDF(thing(`"steps": [`+strings.Repeat("0,", 40)+`0]`), contexts); err != nil {
		t.Errorf("a modest list: %v", err)
	}
}

func FuzzCanonicalRDF(f *testing.F) {
	f.Add(thing(`"steps": [1, {"name": "é"}], "box": {"link": "urn:x:2"}, "raw": {"a": [true]}`))
	f.Add([]byte("_:a <urn:p> _:b <urn:g> .\n_:b <urn:p> \"x\\n\"@en .\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		once, err := CanonicalRDF(data, contexts)
		if err != nil {
			return
		}
		// Labels may differ where RDFC-1.0 leaves a tie, but no statement may come or go.
		twice, err := CanonicalRDF(once, nil)
		if !errors.Is(err, rdf.ErrTooMuchWork) && bytes.Count(once, []byte("\n")) != bytes.Count(twice, []byte("\n")) {
			t.Fatalf("%s\nbecame\n%s\n%v", once, twice, err)
		}
	})
}
