package cli

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

type keyProveCmd struct {
	Subject string `required:"" placeholder:"SUBJECT" help:"The subject that the key is to speak for, as MEMBER/NAME."`
	Ledger  string `placeholder:"NAME" help:"The ledger's full name, if there is no trust file at hand."`
	File    string `arg:"" help:"The private key."`
}

func (*keyProveCmd) Help() string {
	return `Run this where the key lives; it asks no node. The request holds the public key and a proof of possession, good for one subject on one ledger. An admin gives it to "foil key register", "rotate" or "import" in place of the key.

Example:

	foil key prove --subject factory/press-7 --trust trust.json press-7.key > press-7.request`
}

func (c *keyProveCmd) Run(a *app) error {
	if err := topic.CheckSubject(c.Subject); err != nil {
		return fmt.Errorf("--subject: %w", err)
	}
	ledger := c.Ledger
	if ledger == "" {
		trust, err := a.trust()
		if err != nil {
			return err
		}
		ledger = trust.Ledger()
	}
	holder, err := a.readSigner(c.File)
	if err != nil {
		return err
	}
	proof, err := contracts.ProvePossession(holder, ledger, c.Subject)
	if err != nil {
		return err
	}
	return a.printJSONLine(contracts.ProvenKey{Key: holder.Public(), Proof: proof})
}

// parseKeyRequest reads what `foil key prove` prints. It reports false if data
// is some other kind of file.
func parseKeyRequest(data []byte) (request contracts.ProvenKey, ok bool, err error) {
	text, err := textfile.Clean(data)
	if err != nil || !hasMember(text, "proof") {
		return request, false, nil
	}
	if err := strictjson.Unmarshal(text, &request); err != nil {
		return request, true, err
	}
	if request.Key == nil {
		return request, true, errors.New("the request has a proof but no key")
	}
	return request, true, nil
}

// provenKey turns a private key or a request into what the ledger registers.
func provenKey(data []byte, passphrase func() ([]byte, error), ledger, subject string) (contracts.ProvenKey, error) {
	request, ok, err := parseKeyRequest(data)
	if err != nil {
		return request, err
	}
	if ok {
		return request, checkKeyRequest(request, ledger, subject)
	}
	holder, err := keyfile.ParseSigner(data, passphrase)
	if errors.Is(err, keyfile.ErrNoPrivateKey) {
		return request, fmt.Errorf("a public key alone cannot be registered; have its holder run `foil key prove --subject %s KEY`, and use what that prints", subject)
	}
	if err != nil {
		return request, err
	}
	proof, err := contracts.ProvePossession(holder, ledger, subject)
	return contracts.ProvenKey{Key: holder.Public(), Proof: proof}, err
}

// checkKeyRequest finds what the ledger would refuse, and can say more about it.
func checkKeyRequest(request contracts.ProvenKey, ledger, subject string) error {
	token, err := pki.ParseToken(request.Proof, pki.TypePossession)
	if err == nil {
		err = token.Verify(request.Key)
	}
	if err != nil {
		return &contracts.Refusal{Code: contracts.CodeBadProof, Reason: "the proof of possession: " + err.Error()}
	}
	var claims struct {
		Ledger  string `json:"aud"`
		Subject string `json:"sub"`
	}
	// Other spellings of the claims are for the ledger to judge.
	if strictjson.UnmarshalOpen(token.Payload, &claims) != nil || claims.Ledger == ledger && claims.Subject == subject {
		return nil
	}
	reason := fmt.Sprintf("the request is for the subject %.200q, not %q", claims.Subject, subject)
	if claims.Ledger != ledger {
		reason = fmt.Sprintf("the request is for the ledger %.200q, not %q", claims.Ledger, ledger)
	}
	return &contracts.Refusal{Code: contracts.CodeProofMismatch, Reason: reason}
}

func (a *app) readProvenKey(path, ledger, subject string) (contracts.ProvenKey, error) {
	data, err := a.readKeyFile(path)
	if err != nil {
		return contracts.ProvenKey{}, err
	}
	key, err := provenKey(data, a.passphrase(path), ledger, subject)
	return key, inFile(path, err)
}
