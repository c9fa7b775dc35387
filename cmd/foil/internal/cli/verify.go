package cli

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
)

type verifyCmd struct {
	Receipt       string        `type:"nonempty" xor:"how" placeholder:"FILE" help:"Verify offline, with this receipt and the trust file."`
	RequireSigned bool          `help:"Answer no for a message that is logged but unsigned."`
	Sighting      sightingFlags `embed:""`
	Signer        string        `type:"nonempty" xor:"how" placeholder:"FILE" help:"Check only that a key in this file signed the JWS, with no ledger."`
	Payload       string        `type:"nonempty" placeholder:"FILE" help:"With --signer: the payload of a detached JWS."`
	File          string        `arg:"" help:"The message's file, - for the standard input, or sha256:HEX."`
}

func (*verifyCmd) Help() string {
	return `The status is 0 if the message is verified, or is logged but unsigned, and 1 if not; the verdict names the cause. With --receipt no node, key or clock is used. Without it the ledger is asked, and also reports keys since found to be compromised.

Example:

	foil verify reading.jws
	foil verify --receipt reading.receipt --trust trust.json reading.jws
	foil verify --signer partner.jwk any.jws`
}

func (c *verifyCmd) Run(a *app) error {
	if c.Signer != "" {
		return c.checkSignature(a)
	}
	if c.Payload != "" {
		return errors.New("--payload goes with --signer; for a message with a detached signature, give the message as FILE and add --signature")
	}
	judge := c.online
	if c.Receipt != "" {
		judge = c.offline
	}
	v, err := judge(a)
	if err != nil {
		return err
	}
	if err := offline.Print(a.stdout, v, a.JSON); err != nil {
		return err
	}
	switch {
	case !v.OK():
		return errNo
	case c.RequireSigned && v.Code != receipt.Verified:
		return withStatus(statusNo, errors.New("no signature was verified, and --require-signed asks for one"))
	}
	return nil
}

func (c *verifyCmd) offline(a *app) (receipt.Verdict, error) {
	if len(c.Sighting.options()) > 0 {
		return receipt.Verdict{}, errors.New("--at, --observer and --wait choose a sighting on the ledger, and a receipt is of one already")
	}
	in, err := c.Sighting.inputs(a, c.File)
	if err != nil {
		return receipt.Verdict{}, err
	}
	in.Receipt, in.Trust = c.Receipt, a.Trust
	v, err := in.Verify()
	if err != nil || v.Code != receipt.OtherBytes || c.File == "-" || c.Receipt == "-" {
		return v, err
	}
	// The receipt of an agreement also answers to the file that its terms were read from.
	if terms, err := a.readTerms(c.File); err == nil {
		in.Message = digestText(terms.Hash())
		if again, err := in.Verify(); err == nil && again.Agreement != nil {
			return again, nil
		}
	}
	return v, nil
}

func (c *verifyCmd) online(a *app) (receipt.Verdict, error) {
	m, err := c.Sighting.message(a, c.File)
	if err != nil {
		return receipt.Verdict{}, err
	}
	if len(a.urls()) == 0 {
		return receipt.Verdict{}, errors.New("nothing to verify against: give --receipt FILE, or a ledger in --url or FOIL_URL, or --signer KEYFILE")
	}
	client, err := a.client()
	if err != nil {
		return receipt.Verdict{}, err
	}
	return client.Verify(a.context(), m, c.Sighting.options()...)
}

// A signatureVerdict is the answer of --signer. It is not a receipt.Verdict,
// since it says nothing of whose the key is or whether it was good.
type signatureVerdict struct {
	Code   string    `json:"code"`
	Reason string    `json:"reason"`
	Key    pki.KeyID `json:"key,omitzero"`
}

func (c *verifyCmd) checkSignature(a *app) error {
	if c.Sighting.Topic != "" || len(c.Sighting.options()) > 0 {
		return errors.New("--signer checks only a signature; --topic, --at, --observer and --wait need the ledger")
	}
	keys, err := a.readPublicKeys(c.Signer)
	if err != nil {
		return err
	}
	jws, payload, err := c.readJWS(a)
	if err != nil {
		return err
	}
	payload, key, err := pki.FindSigner(jws, payload, keys...)
	switch {
	case errors.Is(err, pki.ErrBadSignature):
		return sayNo(a, signatureVerdict{Code: string(receipt.BadSignature), Reason: err.Error()})
	case errors.Is(err, pki.ErrRefusedAlgorithm):
		return sayNo(a, signatureVerdict{Code: "refused-algorithm", Reason: err.Error()})
	case err != nil:
		return err
	}
	reason := fmt.Sprintf("signature verified: %s key %s signed %s; no ledger was asked", key.Kind(), key.ID(), counted(len(payload), "byte"))
	return a.result(signatureVerdict{Code: "signature-verified", Reason: reason, Key: key.ID()}, "%s", reason)
}

func sayNo(a *app, v signatureVerdict) error {
	if err := a.result(v, "%s", v.Reason); err != nil {
		return err
	}
	return errNo
}

// readJWS returns the JWS, cleaned of what an editor adds, and the exact bytes
// of its payload if that is detached.
func (c *verifyCmd) readJWS(a *app) (jws, payload []byte, err error) {
	jwsPath, payloadPath := c.File, c.Payload
	if c.Sighting.Signature != "" {
		if c.Payload != "" {
			return nil, nil, errors.New("with --signature, FILE is the payload; leave out --payload")
		}
		jwsPath, payloadPath = c.Sighting.Signature, c.File
	}
	if jws, err = a.read(jwsPath, offline.MaxMessage); err != nil {
		return nil, nil, err
	}
	if jws, err = textfile.Clean(jws); err != nil {
		return nil, nil, inFile(jwsPath, errors.New("not a JWS, which is text"))
	}
	if payloadPath != "" {
		payload, err = a.read(payloadPath, maxPayload)
	}
	return jws, payload, err
}
