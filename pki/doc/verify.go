package doc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

// clockLeeway is how far ahead a signer's clock may be.
const clockLeeway = 5 * time.Minute

// A Verifier judges documents. It is safe for concurrent use if Keys is.
type Verifier struct {
	// Keys is the ledger. With it, a key that is not registered is a no. Without
	// it, the best verdict is SignatureVerified.
	Keys Keys
	// Contexts are needed for RDFC, and where a document's @context is no longer
	// the one that it was signed with.
	Contexts Contexts
	// SignedBy, if set, names all who may sign: subjects, members, did:keys or key
	// ids. A key that is named here need not be registered.
	SignedBy []string
	// Purpose is required of each proof, and is assertionMethod if empty. Domain
	// and Challenge are required if they are set.
	Purpose, Domain, Challenge string
	// At, if set, is a time at which the document is proved to have existed, as by
	// its receipt. Keys and proofs are then judged as of that time, and not as of
	// now. Never take it from the document.
	At time.Time
}

// A check is one run of a Verifier.
type check struct {
	*Verifier
	ctx    context.Context
	ld     *rdf.Processor
	at     time.Time
	keys   map[pki.KeyID]*Registration
	report Report
	// err is the first thing that left a finding undecided.
	err error
}

// Verify checks each proof of a document and, if it is an NGSI-LD entity with a
// signed attribute, every attribute. An error means that there is no verdict: the
// document is unreadable, a context is missing, or the ledger did not answer.
func (v *Verifier) Verify(ctx context.Context, document []byte) (*Report, error) {
	secured, err := parseObject(document)
	if err != nil {
		return nil, err
	}
	return v.verify(ctx, secured)
}

func (v *Verifier) verify(ctx context.Context, secured object) (*Report, error) {
	c := &check{Verifier: v, ctx: ctx, ld: rdf.New(v.Contexts), at: cmp.Or(v.At, time.Now()), keys: map[pki.KeyID]*Registration{}}
	proofs, ids, err := proofsOf(secured)
	if err != nil {
		c.report.Proofs = []Finding{Finding{}.because(Malformed, "%v", err)}
	}
	for _, p := range proofs {
		c.report.Proofs = append(c.report.Proofs, c.wholeProof(p, secured, proofs, ids))
	}
	c.entity(secured)
	if c.err != nil {
		return nil, c.err
	}
	c.report.conclude()
	if c.report.Code == Unsigned && slices.ContainsFunc(list(secured["data"]), hasSeals) {
		c.report.note(`the entities in "data" have proofs; verify each on its own`)
	}
	return &c.report, nil
}

func (c *check) wholeProof(item any, secured object, proofs, ids []any) (f Finding) {
	p, err := parseProof(item)
	if err != nil {
		return f.because(Malformed, "%v", err)
	}
	// What an attribute's proof signs is itself an entity, with that attribute alone.
	if p.suite == JCS && p.sealed != "" {
		return f.because(Malformed, "it is the proof of one attribute, and not of a document")
	}
	unsecured := with(secured, "proof", nil)
	for i, id := range p.previous {
		at := slices.Index(ids, any(id))
		if at < 0 || slices.Contains(p.previous[:i], id) {
			return f.because(Malformed, "it covers the proof %.80q, which is missing or named twice", id)
		}
		unsecured["proof"] = append(list(unsecured["proof"]), proofs[at])
	}
	now := list(secured["@context"])
	own, hasOwn := p.options["@context"]
	then := list(own)
	if p.suite == RDFC {
		c.report.note(string(RDFC) + " signs a graph: the spelling of names, ids that begin with _:, and the order and repeats in an array that is not a @list, are not signed")
		switch seal, err := contextSeal(unsecured); {
		case err != nil:
			return f.because(ContextChanged, "%v", err)
		case seal != p.sealed || hasOwn && !same(then, now):
			return f.because(ContextChanged, "the proof does not cover the context that the document has")
		}
	} else if hasOwn {
		if len(now) < len(then) || len(then) > 0 && !same(now[:len(then)], then) {
			return f.because(ContextChanged, "the document's @context does not begin with the one that was signed")
		}
		unsecured = with(unsecured, "@context", own)
	}
	f, registration := c.signature(f, p, unsecured)
	if f.Code == "" && hasOwn {
		// The standard lets anyone append a context, and so redefine a signed term.
		f = c.meaning(f, unsecured, then, now)
	}
	return c.authority(f, p, registration)
}

// The steps below leave a finding's code empty for as long as nothing speaks against it.

// signature checks that the proof's key signed the document, and finds whose it is.
func (c *check) signature(f Finding, p *proof, document object) (Finding, *Registration) {
	id, key, err := parseMethod(p.method)
	if err != nil {
		return f.because(UnknownKey, "%v", err), nil
	}
	if key == nil {
		r := c.registration(id)
		switch {
		case c.Keys == nil:
			return f.because(UnknownKey, "only a ledger knows key %s, and none was asked", id), nil
		case r == nil:
			return f.because(UnknownKey, "key %s is not on the ledger", id), nil
		}
		key = r.Key
	}
	switch holds, err := p.holds(c.ld, key, document); {
	case err != nil:
		return c.fault(f, Malformed, err), nil
	case !holds:
		return f.because(Altered, "it is not what key %s signed", id), nil
	}
	f.Signer, f.Key, f.Suite, f.Created, f.ID, f.Previous = did(key), id, p.suite, p.created, p.id, p.previous
	r := c.registration(id)
	if r != nil {
		f.Signer = r.Subject
	}
	return f, r
}

func (c *check) registration(id pki.KeyID) *Registration {
	if _, asked := c.keys[id]; !asked && c.Keys != nil && c.err == nil {
		c.keys[id], c.err = c.Keys(c.ctx, id)
	}
	return c.keys[id]
}

// fault is a verdict on the document, unless it is the verifier that lacks something.
func (c *check) fault(f Finding, code Code, err error) Finding {
	if errors.Is(err, ErrNoContext) {
		c.err = cmp.Or(c.err, err)
	}
	return f.because(code, "%v", err)
}

// meaning checks that what was signed under one context says the same under another.
func (c *check) meaning(f Finding, document object, then, now []any) Finding {
	if len(then)+len(now) == 0 || same(then, now) {
		return f
	}
	switch unchanged, err := c.ld.SameMeaning(document, then, now); {
	case err != nil:
		return c.fault(f, ContextChanged, err)
	case !unchanged:
		return f.because(ContextChanged, "the @context gives a term another meaning than it had when %s signed", f.Signer)
	}
	return f
}

// authority decides whether a sound signature counts.
func (c *check) authority(f Finding, p *proof, r *Registration) Finding {
	if f.Code != "" {
		return f
	}
	named := slices.ContainsFunc(c.SignedBy, func(name string) bool {
		return name == f.Signer || name == f.Key.String() || r != nil && (name == topic.Owner(r.Subject) || name == did(r.Key))
	})
	if r != nil {
		if code, key := r.standing(p.created, c.at, !c.At.IsZero()); code != Verified {
			return f.because(code, "%s signed it with %s", f.Signer, key)
		}
	}
	switch purpose := cmp.Or(c.Purpose, assertion); {
	case r == nil && c.Keys != nil && !named:
		return f.because(UnknownKey, "the signature is sound, but %s is nobody on the ledger", f.Signer)
	case len(c.SignedBy) > 0 && !named && c.Keys == nil:
		return f.because(UnexpectedSigner, "%s signed it, and is not among those who may; with no ledger, only a did:key or a key id can match", f.Signer)
	case len(c.SignedBy) > 0 && !named:
		return f.because(UnexpectedSigner, "%s signed it, and is not among those who may", f.Signer)
	case p.purpose != purpose:
		return f.because(WrongPurpose, "%s signed it for the purpose %.40q, not %.40q", f.Signer, p.purpose, purpose)
	case c.Domain != "" && !slices.Contains(p.domains, c.Domain), c.Challenge != "" && p.challenge != c.Challenge:
		return f.because(WrongPurpose, "%s did not sign it for this domain and challenge", f.Signer)
	case !p.expires.IsZero() && !c.at.Before(p.expires):
		return f.because(Expired, "the proof by %s expired at %s", f.Signer, stamp(p.expires))
	case p.created.After(c.at.Add(clockLeeway)):
		return f.because(Postdated, "the proof by %s is dated %s, which is still to come", f.Signer, stamp(p.created))
	case r != nil:
		return f.because(Verified, "%s signed it", f.Signer)
	case c.Keys != nil:
		return f.because(SignatureVerified, "%s signed it, and is nobody on the ledger", f.Signer)
	}
	return f.because(SignatureVerified, "%s signed it; no ledger was asked", f.Signer)
}
