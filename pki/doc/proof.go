package doc

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

// A Suite is a way to put a document into canonical form and sign it.
type Suite string

const (
	// JCS signs the JSON, whatever its order of members and its spacing.
	JCS Suite = "eddsa-jcs-2022"
	// RDFC signs the graph that JSON-LD describes, however that is written.
	RDFC Suite = "eddsa-rdfc-2022"
)

const (
	proofType        = "DataIntegrityProof"
	assertion        = "assertionMethod"
	integrityContext = "https://w3id.org/security/data-integrity/v2"
	// sealedContext is the member of a proof that holds the signer's @context, as
	// the canonical JSON of an array. It is text because NGSI-LD allows no @context
	// within an entity, and because RDF leaves contexts out of what is signed.
	sealedContext = "urn:counterfoil:context"
)

// A proof is one that has the right shape. Nothing about it is verified yet.
type proof struct {
	// options are the members that are signed: all but proofValue.
	options                        object
	id, method, purpose, challenge string
	suite                          Suite
	created, expires               time.Time
	domains, previous              []string
	sealed                         string
	signature                      []byte
}

func parseProof(v any) (*proof, error) {
	members, ok := v.(object)
	if !ok {
		return nil, errors.New("a proof must be an object")
	}
	p := &proof{options: with(members, "proofValue", nil)}
	var kind, value, created, expires, nonce string
	texts := map[string]*string{
		"type": &kind, "id": &p.id, "cryptosuite": (*string)(&p.suite), "verificationMethod": &p.method, "proofPurpose": &p.purpose,
		"created": &created, "expires": &expires, "challenge": &p.challenge, "nonce": &nonce, "proofValue": &value, sealedContext: &p.sealed,
	}
	sets := map[string]*[]string{"domain": &p.domains, "previousProof": &p.previous}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		switch {
		case texts[name] != nil:
			*texts[name], _ = members[name].(string)
			ok = *texts[name] != ""
		case sets[name] != nil:
			*sets[name], ok = stringSet(members[name])
		case members["cryptosuite"] == string(RDFC) && name != "@context":
			// In RDF, "expires" under its full IRI is the same proof, but would not be read.
			return nil, fmt.Errorf("the proof has the unknown member %.60q", name)
		}
		if !ok {
			return nil, fmt.Errorf("the proof's %s must be text", name)
		}
	}
	if kind != proofType || p.suite != JCS && p.suite != RDFC {
		return nil, fmt.Errorf("only a %s with %s or %s is supported, not %.40q with %.40q", proofType, JCS, RDFC, kind, p.suite)
	}
	// RDF would not sign the label of a blank node.
	if p.id != "" && !rdf.IsIRI(p.id) {
		return nil, fmt.Errorf("the proof's id, %.80q, is not a URI", p.id)
	}
	if p.signature = fromMultibase(value, ed25519.SignatureSize); p.signature == nil {
		return nil, errors.New("the proofValue is not an Ed25519 signature in base58btc")
	}
	var createdErr, expiresErr error
	p.created, createdErr = parseTime("created", created)
	p.expires, expiresErr = parseTime("expires", expires)
	return p, errors.Join(createdErr, expiresErr)
}

func parseTime(name, text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if text != "" && (err != nil || t.IsZero()) {
		return t, fmt.Errorf("the proof's %s, %.40q, is not a time with its zone", name, text)
	}
	return t, nil
}

func stringSet(v any) (set []string, ok bool) {
	for _, item := range list(v) {
		text, _ := item.(string)
		if text == "" {
			return nil, false
		}
		set = append(set, text)
	}
	return set, len(set) > 0
}

// forms returns the canonical forms of a proof's options and of its document.
func forms(ld *rdf.Processor, suite Suite, options, document object) (ofOptions, ofDocument []byte, err error) {
	form := canonical
	if suite == RDFC {
		form, options = ld.FromJSONLD, with(options, "@context", document["@context"])
	}
	if ofDocument, err = form(document); err != nil {
		return nil, nil, err
	}
	ofOptions, err = form(options)
	return ofOptions, ofDocument, err
}

// holds reports whether the key signed the document with this proof.
func (p *proof) holds(ld *rdf.Processor, key *pki.PublicKey, document object) (bool, error) {
	options, body, err := forms(ld, p.suite, p.options, document)
	if err != nil {
		return false, err
	}
	first, second := sha256.Sum256(options), sha256.Sum256(body)
	raw, ok := key.Crypto().(ed25519.PublicKey)
	return ok && ed25519.Verify(raw, append(first[:], second[:]...), p.signature), nil
}

// contextSeal returns what an RDFC proof must hold as its sealedContext. A context
// that is written out in the document could swap two terms' meanings along with
// their values, and leave the graph as it was. One that is named by URL cannot,
// since the verifier chooses what each URL stands for.
func contextSeal(document object) (string, error) {
	for name, member := range document {
		if name != "@context" && embedsContext(member) {
			return "", fmt.Errorf("%.60q has a context written out within it, which %s would leave unsigned", "/"+name, RDFC)
		}
	}
	if !writesContext(document) {
		return "", nil
	}
	text, err := canonical(list(document["@context"]))
	return string(text), err
}

func writesContext(o object) bool {
	context, present := o["@context"]
	_, urls := stringSet(context)
	return present && !urls
}

func embedsContext(v any) bool {
	if o, ok := v.(object); ok {
		return writesContext(o) || slices.ContainsFunc(slices.Collect(maps.Values(o)), embedsContext)
	}
	items, _ := v.([]any)
	return slices.ContainsFunc(items, embedsContext)
}

func same(a, b any) bool { return reflect.DeepEqual(a, b) }
