package doc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

// Options describe a proof. The zero value makes an assertion with [JCS], dated now.
type Options struct {
	Suite            Suite
	Created, Expires time.Time
	// Purpose is the proofPurpose. With Domain and Challenge, it keeps a proof from
	// being used elsewhere.
	Purpose, Domain, Challenge string
	// ByKeyID names the key by its id, so that only the ledger can say what it is.
	// Otherwise it is named by its did:key, which any verifier reads.
	ByKeyID bool
	// ID is a URI for the proof. Without one, no later proof can be chained to it.
	ID string
	// Chain makes the proof cover all those that the document has already.
	// Otherwise it stands beside them, in a set.
	Chain bool
	// Contexts are needed for RDFC.
	Contexts Contexts
}

// Sign returns a JSON object with a proof added. The key must be Ed25519.
//
// For RDFC, the Data Integrity context is added to a document whose own context
// does not define proofs, and must then be among the Contexts.
func Sign(document []byte, key *pki.Signer, o Options) ([]byte, error) {
	secured, err := parseObject(document)
	if err != nil {
		return nil, err
	}
	options, err := o.members(key)
	if err != nil {
		return nil, err
	}
	earlier, ids, err := proofsOf(secured)
	switch {
	case err != nil:
		return nil, err
	case len(earlier) == MaxProofs:
		return nil, fmt.Errorf("the document has %d proofs already, which is the most that it may", MaxProofs)
	case o.ID != "" && slices.Contains(ids, any(o.ID)):
		return nil, fmt.Errorf("the document has a proof %.80q already", o.ID)
	case o.Chain && (len(earlier) == 0 || slices.Contains(ids, nil)):
		return nil, errors.New("a chain needs earlier proofs, each with an id")
	}
	unsecured, ld := with(secured, "proof", nil), rdf.New(o.Contexts)
	if o.Chain {
		unsecured["proof"], options["previousProof"] = earlier, compact(ids)
	}
	switch context := unsecured["@context"]; {
	case o.Suite == RDFC && context == nil && len(earlier) > 0:
		err = fmt.Errorf("%s needs a @context, and adding one would break the proofs that the document has", RDFC)
	case o.Suite == RDFC:
		err = prepareRDF(ld, options, unsecured)
	case context != nil:
		options["@context"] = context
	}
	if err == nil {
		err = addSignature(ld, key, options, unsecured)
	}
	if err != nil {
		return nil, err
	}
	return write(with(unsecured, "proof", compact(append(slices.Clone(earlier), options))))
}

// proofsOf returns a document's proofs and their ids, which may be nil.
func proofsOf(secured object) (proofs, ids []any, _ error) {
	member, present := secured["proof"]
	if proofs = list(member); len(proofs) > MaxProofs {
		return nil, nil, fmt.Errorf(`"/proof" has %d proofs, and may have %d`, len(proofs), MaxProofs)
	}
	if present && len(proofs) == 0 {
		return nil, nil, errors.New(`"/proof" is empty`)
	}
	for _, item := range proofs {
		p, ok := item.(object)
		id, named := p["id"].(string)
		switch {
		case !ok || p["proofValue"] == nil && p["jws"] == nil:
			return nil, nil, errors.New(`"/proof" holds something that is not a proof`)
		case !named:
			ids = append(ids, nil)
		case slices.Contains(ids, any(id)):
			return nil, nil, fmt.Errorf(`"/proof" has two proofs with the id %.80q`, id)
		default:
			ids = append(ids, id)
		}
	}
	return proofs, ids, nil
}

func prepareRDF(ld *rdf.Processor, options, unsecured object) error {
	// A fault in the document is of more use to hear of than a context that is missing.
	if _, err := ld.FromJSONLD(with(unsecured, "proof", nil)); err != nil {
		return err
	}
	context := list(unsecured["@context"])
	defined, err := ld.Defines(context, proofType)
	if err != nil {
		return err
	}
	if !defined {
		unsecured["@context"] = append(slices.Clone(context), integrityContext)
	}
	seal, err := contextSeal(unsecured)
	if seal != "" {
		options[sealedContext] = seal
	}
	return err
}

// members returns the proof's options.
func (o Options) members(key *pki.Signer) (object, error) {
	created := cmp.Or(o.Created, time.Now())
	switch {
	case o.Suite != "" && o.Suite != JCS && o.Suite != RDFC:
		return nil, fmt.Errorf("the suite must be %s or %s, not %.40q", JCS, RDFC, o.Suite)
	case o.ID != "" && !rdf.IsIRI(o.ID):
		return nil, fmt.Errorf("a proof's id must be a URI, not %.80q", o.ID)
	case !o.Expires.IsZero() && o.Expires.Unix() <= created.Unix():
		return nil, errors.New("the proof would expire before it is made")
	}
	name := did(key.Public())
	options := object{
		"type": proofType, "cryptosuite": string(cmp.Or(o.Suite, JCS)), "created": stamp(created),
		"proofPurpose": cmp.Or(o.Purpose, assertion), "verificationMethod": name + "#" + strings.TrimPrefix(name, didKey),
	}
	if o.ByKeyID {
		options["verificationMethod"] = thumbprintURI + key.ID().String()
	}
	if !o.Expires.IsZero() {
		options["expires"] = stamp(o.Expires)
	}
	for name, value := range map[string]string{"id": o.ID, "domain": o.Domain, "challenge": o.Challenge} {
		if value != "" {
			options[name] = value
		}
	}
	return options, nil
}

// addSignature turns options into a proof of the document.
func addSignature(ld *rdf.Processor, key *pki.Signer, options, document object) error {
	suite, _ := options["cryptosuite"].(string)
	ofOptions, ofDocument, err := forms(ld, Suite(suite), options, document)
	if err != nil {
		return err
	}
	signature, err := key.SignDocument(ofOptions, ofDocument)
	options["proofValue"] = multibase(signature)
	return err
}
