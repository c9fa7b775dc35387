package doc

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func keyOf(subject string) *pki.Signer {
	seed := sha256.Sum256([]byte(subject))
	return must(pki.NewSigner(ed25519.NewKeyFromSeed(seed[:])))
}

var counter, sensor, platform, stranger = keyOf("city/counter"), keyOf("lab/sensor"), keyOf("city/platform"), keyOf("nobody")

// ledger knows all the keys above but the stranger's, each as changed.
func ledger(change func(*Registration)) Keys {
	return func(_ context.Context, id pki.KeyID) (*Registration, error) {
		for _, subject := range []string{"city/counter", "lab/sensor", "city/platform"} {
			if key := keyOf(subject); key.ID() == id {
				r := &Registration{Key: key.Public(), Subject: subject, Signs: true}
				if change != nil {
					change(r)
				}
				return r, nil
			}
		}
		return nil, nil
	}
}

// contexts are made up for these tests, so that they run without the published ones.
var contexts = Contexts{
	"https://example.org/traffic": []byte(`{"@context": {"intensity": "https://example.org/traffic#intensity"}}`),
	"https://example.org/air":     []byte(`{"@context": {"pm25": "https://example.org/air#pm25"}}`),
	"https://example.org/rival":   []byte(`{"@context": {"pm25": "https://example.org/air#pm10"}}`),
	"https://example.org/loop":    []byte(`{"@context": "https://example.org/loop"}`),
	"https://example.org/terms": []byte(`{"@context": {"ex": "https://example.org/", "id": "@id", "type": "@type", "name": "ex:name", "Thing": "ex:Thing",
		"link": {"@id": "ex:link", "@type": "@id"}, "steps": {"@id": "ex:steps", "@container": "@list"}, "raw": {"@id": "ex:raw", "@type": "@json"},
		"byKey": {"@id": "ex:byKey", "@container": "@index"}, "bag": "@set", "gone": null, "box": {"@id": "ex:box", "@container": "@graph"}}}`),
	integrityContext: []byte(`{"@context": {"id": "@id", "type": "@type", "proof": {"@id": "urn:test:proof", "@container": "@graph"},
		"DataIntegrityProof": {"@id": "urn:test:Proof", "@context": {"@vocab": "urn:test:"}}}}`),
}

// edit returns a document with members set to JSON values, or removed for "".
// A path has slashes, and passes through the first item of an array.
func edit(document []byte, pathsAndValues ...string) []byte {
	top := must(parseObject(document))
	for i := 0; i < len(pathsAndValues); i += 2 {
		o, names := top, strings.Split(pathsAndValues[i], "/")
		for _, name := range names[:len(names)-1] {
			o = list(o[name])[0].(object)
		}
		last := names[len(names)-1]
		if delete(o, last); pathsAndValues[i+1] != "" {
			o[last] = strictjson.Raw(pathsAndValues[i+1])
		}
	}
	return must(strictjson.Marshal(top))
}

func member(document []byte, name string) string {
	return string(must(canonical(must(parseObject(document))[name])))
}

func expect(t *testing.T, name string, v Verifier, document []byte, want Code, reason string) *Report {
	t.Helper()
	r, err := v.Verify(t.Context(), document)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	if r.Code != want || !strings.Contains(r.Reason, reason) || r.Whole && !r.OK() {
		t.Errorf("%s: got %+v, want %s with %q", name, r, want, reason)
	}
	return r
}

func expectError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s: got %v, want an error with %q", name, err, want)
	}
}
