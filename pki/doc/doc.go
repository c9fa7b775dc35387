// Package doc signs JSON documents so that the signature outlasts reordering,
// merging and filtering, which all break a signature over bytes.
//
// [Sign] adds a W3C Data Integrity proof, with eddsa-jcs-2022 or eddsa-rdfc-2022,
// alone or in a set or chain. For NGSI-LD there are two layers: each producer seals
// its attributes to an entity with [SignAttributes], and an aggregator joins the
// fragments and signs the whole with [Verifier.Merge]. [Verifier.Verify] checks
// any of these, and reports who vouches for what.
//
// Nothing is fetched: the caller supplies JSON-LD contexts and the ledger's word
// on keys, for which see package api/docledger. Whatever a signature would not
// cover is an error. docs/documents.md has the formats and the numbered checks.
package doc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

// Limits of a document.
const (
	// MaxSize is the most bytes that a document may have.
	MaxSize = jcs.MaxSize
	// MaxProofs bounds a proof set or chain.
	MaxProofs = 16
	// MaxAttributes bounds the attribute instances of an entity.
	MaxAttributes = 512
)

var (
	// ErrNoContext is matched by errors about a JSON-LD context that was not given.
	ErrNoContext = rdf.ErrNoContext
	// ErrRounded is matched by errors about a number that a canonical form changes.
	ErrRounded = jcs.ErrRounded
)

// Contexts are JSON-LD context documents, by URL. They decide what terms mean, so
// they must come from a source that the caller trusts.
type Contexts map[string][]byte

// CheckContext says why a file is not a JSON-LD context document.
func CheckContext(file []byte) error {
	_, err := rdf.ParseContext(file)
	return err
}

// Canonical returns JSON in the form of RFC 8785. If that rounds a number, it
// returns both the result and an error that matches [ErrRounded].
func Canonical(document []byte) ([]byte, error) { return jcs.Transform(document) }

// CanonicalRDF returns the canonical N-Quads (RDFC-1.0) of JSON-LD or N-Quads. It
// treats a number that is rounded as [Canonical] does.
func CanonicalRDF(document []byte, contexts Contexts) ([]byte, error) {
	if len(document) > MaxSize {
		return nil, fmt.Errorf("the document is larger than %d MiB", MaxSize>>20)
	}
	text, err := textfile.Clean(document)
	if err != nil {
		return nil, err
	}
	if start := bytes.TrimSpace(text); len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return rdf.New(contexts).FromNQuads(text)
	}
	text, rounded := jcs.Transform(text)
	if rounded != nil && !errors.Is(rounded, ErrRounded) {
		return nil, rounded
	}
	var v any
	if err := strictjson.Unmarshal(text, &v); err != nil {
		return nil, err
	}
	quads, err := rdf.New(contexts).FromJSONLD(v)
	return quads, cmp.Or(err, rounded)
}

type object = map[string]any

// parse reads JSON that has one meaning, and whose numbers a float64 holds.
func parse(document []byte) (v any, _ error) {
	text, err := jcs.Transform(document)
	if err != nil {
		return v, err
	}
	err = strictjson.Unmarshal(text, &v)
	return v, err
}

func parseObject(document []byte) (object, error) {
	v, err := parse(document)
	o, ok := v.(object)
	if err == nil && !ok {
		err = errors.New("a document must be one JSON object")
	}
	return o, err
}

func canonical(v any) ([]byte, error) {
	text, err := strictjson.Marshal(v)
	if err != nil {
		return nil, err
	}
	return jcs.Transform(text)
}

// write lays a document out for people, unless a verifier could not read it.
func write(o object) ([]byte, error) {
	text, err := strictjson.MarshalIndent(o)
	if err == nil {
		_, err = jcs.Transform(text)
	}
	if err != nil {
		return nil, fmt.Errorf("with its proofs, %w", err)
	}
	return text, nil
}

// list reads a member that may be absent, one value or an array.
func list(v any) []any {
	if items, ok := v.([]any); ok || v == nil {
		return items
	}
	return []any{v}
}

// compact is the inverse of list, for at least one item.
func compact(items []any) any {
	if len(items) == 1 {
		return items[0]
	}
	return items
}

// with returns a copy of o in which a member has a value, or is absent for nil.
func with(o object, name string, value any) object {
	o = maps.Clone(o)
	if o[name] = value; value == nil {
		delete(o, name)
	}
	return o
}
