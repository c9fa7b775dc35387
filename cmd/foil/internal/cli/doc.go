package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/pki/doc"
)

type docCmd struct {
	Sign   docSignCmd   `cmd:"" help:"Add a proof to a JSON document, or to each attribute of an NGSI-LD entity."`
	Merge  docMergeCmd  `cmd:"" help:"Join signed fragments of an NGSI-LD entity, and sign the whole."`
	Verify docVerifyCmd `cmd:"" help:"Say who vouches for a document, and for each of its attributes."`
	Canon  docCanonCmd  `cmd:"" help:"Print canonical JSON or canonical N-Quads."`
	Pin    docPinCmd    `cmd:"" help:"Pin a JSON-LD context on the ledger, by its hash."`
	Pins   docPinsCmd   `cmd:"" help:"List a member's pinned contexts."`
}

// docError names the file, and the flag that would help.
func docError(path string, err error) error {
	switch {
	case errors.Is(err, doc.ErrNoContext):
		err = fmt.Errorf("%w\ngive it as --context URL=FILE", err)
	case errors.Is(err, doc.ErrNotVerified):
		err = withStatus(statusNo, err)
	}
	if path == "" {
		return err
	}
	return inFile(path, err)
}

// proofFlags describe a new proof.
type proofFlags struct {
	Expires  time.Time     `xor:"end" placeholder:"TIME" help:"When the proof stops counting. The default is never."`
	ValidFor time.Duration `xor:"end" placeholder:"DURATION" help:"The same, as a length of time such as 1h."`
	ByKeyID  bool          `name:"by-key-id" help:"Name the key by its id on the ledger, not by its did:key."`
}

func (f proofFlags) options(created time.Time) doc.Options {
	if created.IsZero() {
		created = time.Now()
	}
	if f.ValidFor != 0 {
		f.Expires = created.Add(f.ValidFor)
	}
	return doc.Options{Created: created, Expires: f.Expires, ByKeyID: f.ByKeyID}
}

// purposeFlags say what a proof is for.
type purposeFlags struct {
	Purpose   string `type:"nonempty" placeholder:"PURPOSE" help:"What the proof is for. The default is assertionMethod."`
	Domain    string `type:"nonempty" placeholder:"TEXT" help:"Where the proof is to be used."`
	Challenge string `type:"nonempty" placeholder:"TEXT" help:"The verifier's one-time challenge."`
}

type docSignCmd struct {
	Attributes bool         `xor:"suite,chain" help:"Sign each attribute of an NGSI-LD entity on its own."`
	RDF        bool         `name:"rdf" xor:"suite" help:"Sign the graph (eddsa-rdfc-2022), not the JSON (eddsa-jcs-2022)."`
	Chain      bool         `xor:"chain" help:"Also cover the proofs that the document has already."`
	Created    time.Time    `placeholder:"TIME" help:"The proof's date. The default is now."`
	Proof      proofFlags   `embed:""`
	For        purposeFlags `embed:""`
	Contexts   contextFlags `embed:""`
	File       string       `arg:"" help:"The document, or - for the standard input."`
}

func (*docSignCmd) Help() string {
	return `Prints the document with a W3C Data Integrity proof, which holds however the JSON is reordered. The key must be Ed25519. A document that has proofs gets one more. No ledger is needed.

Example:

	foil doc sign report.json > report.signed.json
	foil doc sign --attributes --key sensor.key street.json > traffic.json`
}

func (c *docSignCmd) Run(a *app) error {
	document, err := a.read(c.File, doc.MaxSize)
	if err != nil {
		return err
	}
	key, err := a.signer()
	if err != nil {
		return err
	}
	o, sign := c.Proof.options(c.Created), doc.SignAttributes
	o.Purpose, o.Domain, o.Challenge, o.Chain = c.For.Purpose, c.For.Domain, c.For.Challenge, c.Chain
	if o.Contexts, err = c.Contexts.read(a, false); err != nil {
		return err
	}
	if !c.Attributes {
		o.ID, sign = newProofID(), doc.Sign
	}
	if c.RDF {
		o.Suite = doc.RDFC
	}
	signed, err := sign(document, key, o)
	if err != nil {
		return docError(c.File, err)
	}
	return a.printDocument("json", signed)
}

// newProofID returns a random UUID, so that a later proof can be chained to this one.
func newProofID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("urn:uuid:%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

type docMergeCmd struct {
	Proof   proofFlags    `embed:""`
	Signers verifierFlags `embed:""`
	Files   []string      `arg:"" name:"file" help:"Fragments from \"foil doc sign --attributes\"."`
}

func (*docMergeCmd) Help() string {
	return `Each fragment is verified first, as by "foil doc verify", and all must be of one entity. The result is an NGSI-LD entity that keeps each producer's proofs and adds yours, as the attribute entityProof.

Example:

	foil doc merge --key platform.key traffic.json air.json > street.json`
}

func (c *docMergeCmd) Run(a *app) error {
	var fragments []doc.Fragment
	for _, path := range c.Files {
		data, err := a.read(path, doc.MaxSize)
		if err != nil {
			return err
		}
		if path == "-" {
			path = "standard input"
		}
		fragments = append(fragments, doc.Fragment{Name: path, JSON: data})
	}
	key, err := a.signer()
	if err != nil {
		return err
	}
	v, err := c.Signers.verifier(a)
	if err != nil {
		return err
	}
	merged, err := v.Merge(a.context(), fragments, key, c.Proof.options(time.Time{}))
	if err != nil {
		return docError("", err)
	}
	if v.Keys == nil && len(v.SignedBy) == 0 {
		a.sayf("warning: no ledger was asked whose the producers' keys are")
	}
	return a.printDocument("json", merged)
}

type docCanonCmd struct {
	RDF      bool         `name:"rdf" help:"Print the canonical N-Quads (RDFC-1.0) of JSON-LD or N-Quads."`
	Contexts contextFlags `embed:""`
	File     string       `arg:"" help:"The document, or - for the standard input."`
}

func (*docCanonCmd) Help() string {
	return `Prints JSON in the form of RFC 8785, with no final newline unless on a terminal, so its SHA-256 is the canonical digest. No key or ledger is needed.

Example:

	foil doc canon reading.json | sha256sum
	foil doc canon --rdf --context https://example.org/v1=v1.jsonld reading.jsonld`
}

func (c *docCanonCmd) Run(a *app) error {
	document, err := a.read(c.File, doc.MaxSize)
	if err != nil {
		return err
	}
	format, form := "json", doc.Canonical
	if c.RDF {
		contexts, err := c.Contexts.read(a, false)
		if err != nil {
			return err
		}
		format, form = "n-quads", func(document []byte) ([]byte, error) { return doc.CanonicalRDF(document, contexts) }
	}
	canonical, err := form(document)
	if errors.Is(err, doc.ErrRounded) {
		a.sayf("warning: %v", inFile(c.File, err))
	} else if err != nil {
		return docError(c.File, err)
	}
	if !c.RDF && a.stdout.isTerminal() {
		canonical = append(canonical, '\n')
	}
	return a.printDocument(format, canonical)
}
