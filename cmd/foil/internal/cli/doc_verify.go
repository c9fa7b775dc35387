package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api/docledger"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki/doc"
)

// verifierFlags say whose proofs count.
type verifierFlags struct {
	Offline  bool         `help:"Ask no ledger whose the keys are, even if one is set."`
	SignedBy []string     `sep:"none" placeholder:"NAME" help:"Accept only this subject, member, did:key or key id. May be repeated."`
	Contexts contextFlags `embed:""`
}

func (f *verifierFlags) verifier(a *app) (_ *doc.Verifier, err error) {
	v, online := &doc.Verifier{SignedBy: f.SignedBy}, !f.Offline && len(a.urls()) > 0
	if online {
		client, err := a.client()
		if err != nil {
			return nil, err
		}
		v.Keys = docledger.Keys(client)
	}
	v.Contexts, err = f.Contexts.read(a, online)
	return v, err
}

type docVerifyCmd struct {
	RequireWhole bool          `help:"Answer no unless one signer vouches for the whole, with nothing taken out."`
	WhenLogged   bool          `help:"Judge keys and proofs as of when the ledger first logged this document, not as of now."`
	Signers      verifierFlags `embed:""`
	For          purposeFlags  `embed:""`
	File         string        `arg:"" help:"The document, or - for the standard input."`
}

func (*docVerifyCmd) Help() string {
	return `The status is 0 if all that is in the document is signed and nothing speaks against a signer, and 1 if not. With a ledger, each key must be registered and in good standing. Without one, only signatures are checked, and anyone may have made them.

Example:

	foil doc verify street.json
	foil doc verify --require-whole --signed-by factory --signed-by carrier street.json`
}

func (c *docVerifyCmd) Run(a *app) error {
	document, err := a.read(c.File, doc.MaxSize)
	if err != nil {
		return err
	}
	v, err := c.Signers.verifier(a)
	if err != nil {
		return err
	}
	v.Purpose, v.Domain, v.Challenge = c.For.Purpose, c.For.Domain, c.For.Challenge
	if c.WhenLogged {
		if v.At, err = c.logged(a, document); err != nil {
			return err
		}
	}
	report, err := v.Verify(a.context(), document)
	if err != nil {
		return docError(c.File, err)
	}
	if c.WhenLogged {
		report.Notes = append(report.Notes, "keys and proofs are judged as of "+stamp(v.At)+", when the document was logged")
	}
	switch err := a.printReport(report); {
	case err != nil:
		return err
	case !report.OK():
		return errNo
	case c.RequireWhole && !report.Whole:
		return withStatus(statusNo, errors.New("nobody vouches for the whole as it stands, and --require-whole asks for that"))
	}
	return nil
}

// logged returns a time at which the document is proved to have existed.
func (c *docVerifyCmd) logged(a *app, document []byte) (time.Time, error) {
	if c.Signers.Offline {
		return time.Time{}, errors.New("--when-logged needs the ledger; leave out --offline")
	}
	client, err := a.client()
	if err != nil {
		return time.Time{}, err
	}
	sighting, err := client.Verify(a.context(), receipt.Message{Body: document})
	if err == nil && !sighting.OK() {
		err = withStatus(statusNo, inFile(c.File, fmt.Errorf("--when-logged: %s", sighting.Reason)))
	}
	return sighting.Logged, err
}

func (a *app) printReport(r *doc.Report) error {
	if a.JSON {
		return a.printJSON(r)
	}
	a.printf("%s", r.Reason)
	var rows [][]string
	for _, f := range r.Findings() {
		rows = append(rows, []string{"  " + f.Name(), string(f.Code), f.Reason})
	}
	err := a.table(nil, rows)
	for _, note := range r.Notes {
		a.printf("note: %s", note)
	}
	return err
}
