package entry

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// An Agreement entry gathers the signatures on one version of an agreement's
// terms. The rules write it when the last arrives, so that one receipt proves
// what both sides signed.
type Agreement struct {
	ID       uint64 `json:"id"`
	Version  int    `json:"version"`
	Provider string `json:"provider"`
	Consumer string `json:"consumer"`
	// Signatures begins with the statement that holds the terms. Each later one is
	// an acceptance that names their hash.
	Signatures []Signing `json:"signatures"`
}

// A Signing is a statement as it was received, with the key that signed it.
type Signing struct {
	Subject string         `json:"subject"`
	Key     *pki.PublicKey `json:"key"`
	JWS     string         `json:"jws"`
}

func (a *Agreement) check() error {
	if a.ID == 0 || a.Version < 1 || a.Provider == a.Consumer {
		return errors.New("it needs an id, a version and two parties")
	}
	if n := len(a.Signatures); n < 2 || n > 3 {
		return errors.New("it needs two signatures, or three with an approval")
	}
	if slices.ContainsFunc(a.Signatures, func(s Signing) bool { return s.Key == nil || topic.CheckSubject(s.Subject) != nil }) {
		return errors.New("a signature lacks its key or subject")
	}
	return cmp.Or(topic.CheckMember(a.Provider), topic.CheckMember(a.Consumer))
}

// CanonicalTerms returns the form in which an agreement's terms are hashed. It is
// RFC 8785, except that numbers stay as they are written, so none loses digits.
func CanonicalTerms(terms []byte) ([]byte, error) {
	canonical := jsontext.Value(slices.Clone(terms))
	err := canonical.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false))
	return canonical, err
}
