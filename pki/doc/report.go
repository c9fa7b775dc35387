package doc

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

// A Code names the cause of a verdict. Codes are stable, so scripts may test them.
type Code string

// The causes. Only the first two are a yes.
const (
	// Verified is a sound proof by a key in good standing on the ledger.
	Verified Code = "verified"
	// SignatureVerified is a sound proof by a key that no ledger has put a name to.
	SignatureVerified Code = "signature-verified"

	Unsigned         Code = "unsigned"
	Malformed        Code = "malformed"
	Altered          Code = "altered"
	Moved            Code = "moved"
	Injected         Code = "injected"
	ContextChanged   Code = "context-changed"
	WrongPurpose     Code = "wrong-purpose"
	Expired          Code = "expired"
	Postdated        Code = "postdated"
	UnexpectedSigner Code = "unexpected-signer"
	UnknownKey       Code = "unknown-key"
	KeyRevoked       Code = "key-revoked"
	KeyExpired       Code = "key-expired"
	KeyNotYetValid   Code = "key-not-yet-valid"
	KeyWrongPurpose  Code = "key-wrong-purpose"
	MemberSuspended  Code = "member-suspended"
)

// OK reports whether the code is a yes.
func (c Code) OK() bool { return c == Verified || c == SignatureVerified }

// A Finding is the verdict on one proof, or on an attribute that has none.
type Finding struct {
	// Attribute and Dataset name an instance of an NGSI-LD attribute.
	Attribute string `json:"attribute,omitzero"`
	Dataset   string `json:"dataset,omitzero"`
	Code      Code   `json:"code"`
	Reason    string `json:"reason"`

	// The rest is set once the signature holds, even if the verdict is no. Signer is
	// a subject on the ledger, or else a did:key.
	Signer string    `json:"signer,omitzero"`
	Key    pki.KeyID `json:"key,omitzero"`
	Suite  Suite     `json:"suite,omitzero"`
	// Created is by the signer's own clock.
	Created time.Time `json:"created,omitzero"`
	// ID is the proof's, and Previous are those of the proofs that it covers.
	ID       string   `json:"id,omitzero"`
	Previous []string `json:"previous,omitzero"`
}

func (f Finding) because(code Code, format string, args ...any) Finding {
	f.Code, f.Reason = code, fmt.Sprintf(format, args...)
	return f
}

// Name says what the finding is about.
func (f Finding) Name() string {
	switch {
	case f.Dataset != "":
		return fmt.Sprintf("%.120s (%.120s)", f.Attribute, f.Dataset)
	case f.Attribute != "":
		return fmt.Sprintf("%.120s", f.Attribute)
	}
	return "proof"
}

// A Report says whether a document can be relied on, and on whose word.
type Report struct {
	// Code is that of the first finding that is a no, or else the weakest yes.
	Code   Code   `json:"code"`
	Reason string `json:"reason"`
	// Proofs are those over the whole document, in its order.
	Proofs []Finding `json:"proofs,omitzero"`
	// Attributes has a finding for each attribute instance of an entity, by name.
	Attributes []Finding `json:"attributes,omitzero"`
	// Aggregator is the finding on the aggregator's proof, if the entity has one.
	Aggregator *Finding `json:"aggregator,omitzero"`
	// Missing counts the instances that the aggregator signed for and that are gone
	// or changed. That alone is not a no, since a relay may drop attributes.
	Missing int `json:"missing,omitzero"`
	// Whole is set if the verdict is yes and one signer vouches for all of the
	// document, with nothing taken out.
	Whole bool `json:"whole"`
	// Notes say what the signatures leave open.
	Notes []string `json:"notes,omitzero"`
}

// OK reports whether all that is in the document is signed, and nothing speaks
// against a signer. Without [Verifier.Keys], that may be anyone.
func (r *Report) OK() bool { return r.Code.OK() }

// Findings returns the findings on attributes, the aggregator and proofs.
func (r *Report) Findings() []Finding {
	all := slices.Clone(r.Attributes)
	if r.Aggregator != nil {
		all = append(all, *r.Aggregator)
	}
	return append(all, r.Proofs...)
}

func (r *Report) note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Report) conclude() {
	findings := r.Findings()
	if len(findings) == 0 {
		r.Code, r.Reason = Unsigned, "unsigned: the document has no proof"
		return
	}
	r.Code = Verified
	for _, f := range findings {
		if !f.Code.OK() {
			r.Code, r.Reason = f.Code, fmt.Sprintf("%s: %s: %s", f.Code, f.Name(), f.Reason)
			return
		}
		if f.Code == SignatureVerified {
			r.Code = f.Code
		}
	}
	r.Whole = len(r.Proofs) > 0 || r.Aggregator != nil && r.Missing == 0
	var detail string
	switch {
	case len(r.Proofs) > 0:
		detail = "signed by " + signers(r.Proofs)
	case r.Aggregator == nil:
		detail = "each attribute is as its producer signed it, and nobody vouches for the whole"
	case r.Whole:
		detail = "each attribute is as its producer signed it, and the whole as " + r.Aggregator.Signer + " merged it"
	default:
		detail = fmt.Sprintf("each remaining attribute is as its producer signed it, but the whole is no longer as %s merged it: %d of %d removed",
			r.Aggregator.Signer, r.Missing, r.Missing+len(r.Attributes))
	}
	if r.Code == SignatureVerified {
		detail += "; no ledger has said whose each key is"
	}
	r.Reason = string(r.Code) + ": " + detail
}

func signers(findings []Finding) string {
	var names []string
	for _, f := range findings {
		if !slices.Contains(names, f.Signer) {
			names = append(names, f.Signer)
		}
	}
	return strings.Join(names, " and ")
}
