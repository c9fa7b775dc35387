package doc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

func TestBothSuites(t *testing.T) {
	v := Verifier{Keys: ledger(nil), Contexts: contexts}
	for _, suite := range []Suite{JCS, RDFC} {
		sign := func(document []byte, key *pki.Signer, id string, chain bool) []byte {
			return must(Sign(document, key, Options{Suite: suite, ID: id, Chain: chain, Contexts: contexts}))
		}
		one := sign(thing(`"name": "Ñandú"`), counter, "urn:proof:1", false)
		set := sign(one, sensor, "urn:proof:2", false)
		chain := sign(set, platform, "", true)
		saved := "\ufeff" + strings.ReplaceAll(string(chain), "\n", "\r\n")
		if r := expect(t, "a chain", v, []byte(saved), Verified, "city/counter and lab/sensor and city/platform"); !r.Whole || len(r.Proofs[2].Previous) != 2 {
			t.Errorf("%s: %+v", suite, r)
		}
		proofs := list(must(parseObject(chain))["proof"])
		only := func(items ...any) []byte { return edit(chain, "proof", string(must(canonical(items)))) }
		expect(t, "proofs in another order", v, only(proofs[2], proofs[1], proofs[0]), Verified, "")
		expect(t, "one of a set", v, only(proofs[1]), Verified, "lab/sensor")
		expect(t, "a link taken out", v, only(proofs[1], proofs[2]), Malformed, "urn:proof:1")
		other := must(parseObject(sign(thing(`"name": "Ñandú"`), platform, "urn:proof:1", false)))["proof"]
		expect(t, "a link replaced", v, only(other, proofs[1], proofs[2]), Altered, "")
		expect(t, "an id twice", v, only(other, proofs[0]), Malformed, "two proofs")
		for _, c := range [][3]string{
			{"name", `"Nandu"`, "altered"}, {"link", `"urn:x:2"`, "altered"}, {"id", "", "altered"},
			{"proof/created", `"2020-01-01T00:00:00Z"`, "altered"}, {"proof/id", "", "altered"}, {"proof/nonce", `"x"`, "altered"},
			{"proof/cryptosuite", `"ecdsa-jcs-2019"`, "malformed"}, {"proof/proofValue", `"z11"`, "malformed"}, {"proof/created", `"today"`, "malformed"},
			{"proof/verificationMethod", `"did:web:example.org#key"`, "unknown-key"},
			{"proof", "", "unsigned"}, {"proof", "[]", "malformed"}, {"@context", `"https://example.org/air"`, ""},
		} {
			if r := must(v.Verify(t.Context(), edit(one, c[0], c[1]))); r.OK() || c[2] != "" && r.Code != Code(c[2]) {
				t.Errorf("%s, with %s as %s: %+v", suite, c[0], c[1], r)
			}
		}
	}
}

func TestContextsCannotChangeMeanings(t *testing.T) {
	v := Verifier{Keys: ledger(nil), Contexts: contexts}
	json := must(Sign(thing(`"name": "x"`), sensor, Options{}))
	expect(t, "a harmless addition", v, edit(json, "@context", `["https://example.org/terms", "https://example.org/air"]`), Verified, "")
	expect(t, "a redefinition", v, edit(json, "@context", `["https://example.org/terms", {"name": "urn:other"}]`), ContextChanged, "another meaning")
	if _, err := v.Verify(t.Context(), edit(json, "@context", `["https://example.org/terms", "https://example.org/absent"]`)); !errors.Is(err, ErrNoContext) {
		t.Errorf("an unknown addition: %v", err)
	}

	// Each of these leaves the graph, and so the signature, as it was.
	o := Options{Suite: RDFC, Contexts: contexts, Expires: time.Now().Add(time.Hour)}
	inline := must(Sign([]byte(`{"@context": {"low": "urn:low", "high": "urn:high"}, "low": 1, "high": 9}`), sensor, o))
	expect(t, "a context written out", v, inline, Verified, "")
	swapped := edit(inline, "low", "9", "high", "1", "@context", `[{"low": "urn:high", "high": "urn:low"}, "`+integrityContext+`"]`)
	expect(t, "terms swapped", v, swapped, ContextChanged, "")
	graph := must(Sign(thing(`"link": {"name": "x"}`), sensor, o))
	expect(t, "a context within", v, edit(graph, "link", `{"@context": {"alias": "ex:name"}, "alias": "x"}`), ContextChanged, "/link")
	expires := `"` + stamp(o.Expires) + `"`
	expect(t, "expiry under its IRI", v, edit(graph, "proof/expires", "", "proof/urn:test:expires", expires), Malformed, "unknown member")
	expect(t, "a label on the proof", v, edit(graph, "proof/id", `"_:approved"`), Malformed, "not a URI")
	expect(t, "an undefined term", v, edit(graph, "colour", `"red"`), Malformed, `"/colour"`)
}

func TestKeysAndPurposes(t *testing.T) {
	now := time.Now()
	days := func(n int) time.Time { return now.AddDate(0, 0, n) }
	revoked := ledger(func(r *Registration) { r.Revoked = days(-5) })
	expired := ledger(func(r *Registration) { r.NotAfter = days(-5) })
	old, good := Options{Created: days(-9)}, ledger(nil)
	for name, c := range map[string]struct {
		key  *pki.Signer
		o    Options
		v    Verifier
		want Code
	}{
		"no ledger":                    {stranger, Options{}, Verifier{}, SignatureVerified},
		"nobody on the ledger":         {stranger, Options{}, Verifier{Keys: good}, UnknownKey},
		"nobody, but expected":         {stranger, Options{}, Verifier{Keys: good, SignedBy: []string{did(stranger.Public())}}, SignatureVerified},
		"by id":                        {sensor, Options{ByKeyID: true}, Verifier{Keys: good}, Verified},
		"by id, with no ledger":        {sensor, Options{ByKeyID: true}, Verifier{}, UnknownKey},
		"the member expected":          {sensor, Options{}, Verifier{Keys: good, SignedBy: []string{"lab"}}, Verified},
		"another expected":             {sensor, Options{}, Verifier{Keys: good, SignedBy: []string{"city", "lab/other"}}, UnexpectedSigner},
		"revoked, and backdated":       {sensor, old, Verifier{Keys: revoked}, KeyRevoked},
		"revoked by a faster clock":    {sensor, old, Verifier{Keys: ledger(func(r *Registration) { r.Revoked = days(1) })}, KeyRevoked},
		"revoked after it was logged":  {sensor, old, Verifier{Keys: revoked, At: days(-6)}, Verified},
		"revoked before it was logged": {sensor, old, Verifier{Keys: revoked, At: days(-4)}, KeyRevoked},
		"expired, and backdated":       {sensor, old, Verifier{Keys: expired}, KeyExpired},
		"dated before the key":         {sensor, old, Verifier{Keys: ledger(func(r *Registration) { r.NotBefore = days(-5) })}, KeyNotYetValid},
		"not for signing":              {sensor, old, Verifier{Keys: ledger(func(r *Registration) { r.Signs = false })}, KeyWrongPurpose},
		"suspended":                    {sensor, old, Verifier{Keys: ledger(func(r *Registration) { r.Suspended = true })}, MemberSuspended},
		"another purpose":              {sensor, Options{Purpose: "authentication"}, Verifier{}, WrongPurpose},
		"another domain":               {sensor, Options{Domain: "a"}, Verifier{Domain: "b"}, WrongPurpose},
		"no challenge":                 {sensor, Options{}, Verifier{Challenge: "b"}, WrongPurpose},
		"as asked":                     {sensor, Options{Domain: "a", Challenge: "b"}, Verifier{Domain: "a", Challenge: "b"}, SignatureVerified},
		"the proof expired":            {sensor, Options{Created: days(-2), Expires: days(-1)}, Verifier{}, Expired},
		"postdated":                    {sensor, Options{Created: days(1)}, Verifier{}, Postdated},
	} {
		expect(t, name, c.v, must(Sign(traffic, c.key, c.o)), c.want, "")
		expect(t, name+", for an attribute", c.v, must(SignAttributes(traffic, c.key, c.o)), c.want, "")
	}

	silent := Verifier{Keys: func(context.Context, pki.KeyID) (*Registration, error) { return nil, context.DeadlineExceeded }}
	if r, err := silent.Verify(t.Context(), must(Sign(traffic, sensor, Options{}))); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with no answer from the ledger: %+v, %v", r, err)
	}
}

func TestSignRefuses(t *testing.T) {
	for document, want := range map[string]string{
		`[1]`:                          "one JSON object",
		`{"proof": "of purchase"}`:     "not a proof",
		`{"n": [1234567890123456789]}`: `at "/n/0"`,
	} {
		_, err := Sign([]byte(document), sensor, Options{})
		expectError(t, document, err, want)
	}
	_, err := Sign(traffic, must(pki.NewSigner(must(pki.GenerateKey("ES256")))), Options{})
	expectError(t, "an ECDSA key", err, "needs an Ed25519 key")
	_, err = Sign(must(Sign(traffic, sensor, Options{})), sensor, Options{Chain: true})
	expectError(t, "a chain to a proof with no id", err, "each with an id")
	_, err = Sign(must(Sign([]byte(`{"urn:p": 1}`), sensor, Options{})), counter, Options{Suite: RDFC, Contexts: contexts})
	expectError(t, "a context that would break a proof", err, "would break")

	full := traffic
	for i := range MaxProofs {
		full = must(Sign(full, sensor, Options{ID: fmt.Sprint("urn:proof:", i)}))
	}
	_, err = Sign(full, sensor, Options{})
	expectError(t, "one proof too many", err, "16 proofs")
	expect(t, "one proof too many", Verifier{}, edit(full, "proof", `[{},`+member(full, "proof")[1:]), Malformed, "17 proofs")
}
