package cli

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

type keyCmd struct {
	New      keyNewCmd      `cmd:"" help:"Make a private key."`
	Public   keyPublicCmd   `cmd:"" help:"Print the public part or the id of a key file."`
	Prove    keyProveCmd    `cmd:"" help:"Make a request to register a key, without giving the key away."`
	Register keyRegisterCmd `cmd:"" help:"Register a key to a subject."`
	Import   keyImportCmd   `cmd:"" help:"Register a fleet's keys from a CSV file."`
	Rotate   keyRotateCmd   `cmd:"" help:"Replace a key, with an overlap."`
	Revoke   keyRevokeCmd   `cmd:"" help:"End a key for good."`
	Show     keyShowCmd     `cmd:"" help:"Show whose a key is and whether it is good."`
	History  keyHistoryCmd  `cmd:"" help:"Show what has happened to a key."`
	List     keyListCmd     `cmd:"" help:"List the keys of a subject or member."`
	JWKS     keyJWKSCmd     `cmd:"" name:"jwks" help:"Print a subject's keys for stock JOSE libraries."`
}

func (*keyCmd) Help() string {
	return `Key files may be JWK, JWK sets, PEM, DER or OpenSSH.

Example:

	foil key new --out press-7.key
	foil key register --subject factory/press-7 press-7.key`
}

type keyNewCmd struct {
	Out     string `short:"o" required:"" placeholder:"FILE" help:"Where to write it: PKCS#8 PEM, or a JWK if the name ends in .jwk or .json."`
	Alg     string `default:"Ed25519" placeholder:"ALG" complete:"Ed25519,ES256,ES384,ES512,PS256" help:"Ed25519, ES256, ES384, ES512, or PS256 for RSA."`
	Protect *bool  `negatable:"" help:"Protect it with a passphrase. The default is to do so if --passphrase-file is set."`
}

func (*keyNewCmd) Help() string {
	return `Prints the key's id. The file is readable only by you, and is never written over another.

Example:

	foil key new --out press-7.key
	foil key new --out admin.key --protect`
}

func (c *keyNewCmd) Run(a *app) error {
	if c.Out == "-" {
		return errors.New("--out must name a file: a private key is never printed")
	}
	key, err := pki.GenerateKey(c.Alg)
	if err != nil {
		return fmt.Errorf("--alg: %w", err)
	}
	public, err := pki.NewPublicKey(key.Public())
	if err != nil {
		return err
	}
	protect := a.PassphraseFile != ""
	if c.Protect != nil {
		protect = *c.Protect
	}
	var passphrase []byte
	if protect {
		if passphrase, err = a.newPassphrase(); err != nil {
			return err
		}
	}
	if err := keyfile.Write(c.Out, key, passphrase); err != nil {
		return err
	}
	if protect {
		a.sayf("%s is protected by the passphrase, and cannot be recovered without it", c.Out)
	}
	return a.result(map[string]any{"id": public.ID(), "kind": public.Kind(), "public": public, "file": c.Out, "protected": protect}, "%s", public.ID())
}

type keyPublicCmd struct {
	Format string `enum:"jwk,jwks,pem,id" default:"jwk" help:"One of: ${enum}."`
	File   string `arg:"" help:"A key file, private or public."`
}

func (*keyPublicCmd) Help() string {
	return `Needs no ledger.

Example:

	foil key public press-7.key > press-7.jwk
	foil key public --format id press-7.key`
}

func (c *keyPublicCmd) Run(a *app) error {
	keys, err := a.readPublicKeys(c.File)
	if err != nil {
		return err
	}
	if c.Format == "jwks" || c.Format == "jwk" && len(keys) > 1 {
		return printJWKS(a, keys)
	}
	if c.Format == "jwk" {
		return a.printJSONLine(keys[0])
	}
	var text []byte
	for _, key := range keys {
		if c.Format == "id" {
			text = fmt.Appendln(text, key.ID())
			continue
		}
		der, err := x509.MarshalPKIXPublicKey(key.Crypto())
		if err != nil {
			return err
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})...)
	}
	return a.printDocument(c.Format, text)
}

func printJWKS(a *app, keys []*pki.PublicKey) error {
	set, err := pki.MarshalJWKS(keys...)
	if err != nil {
		return err
	}
	return a.printDocument("jwks", set)
}

// readPublicKeys reads the keys in a key file, or in a request to register one.
func (a *app) readPublicKeys(path string) ([]*pki.PublicKey, error) {
	data, err := a.readKeyFile(path)
	if err != nil {
		return nil, err
	}
	if request, ok, err := parseKeyRequest(data); ok {
		return []*pki.PublicKey{request.Key}, inFile(path, err)
	}
	keys, err := keyfile.ParsePublic(data, a.passphrase(path))
	return keys, inFile(path, err)
}

// namedKey reads an argument that is a key's id or a file holding one key. The
// key is nil for an id.
func (a *app) namedKey(arg string) (pki.KeyID, *pki.PublicKey, error) {
	// An id wins over a file of the same name, which could hold any key.
	id, err := pki.ParseKeyID(strings.TrimSpace(arg))
	if err == nil {
		return id, nil, nil
	}
	keys, err := a.readPublicKeys(arg)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return id, nil, fmt.Errorf("%.80q is neither a file nor a key id, which has 43 characters; `foil key list` shows ids", arg)
	case err != nil:
		return id, nil, err
	case len(keys) > 1:
		return id, nil, fmt.Errorf("%s holds %d keys; give the id of the one you mean", arg, len(keys))
	}
	return keys[0].ID(), keys[0], nil
}

// hasMember reports whether data is a JSON object with a member of that name.
func hasMember(data []byte, name string) bool {
	var members map[string]strictjson.Raw
	return bytes.Contains(data, []byte(name)) && strictjson.Unmarshal(data, &members) == nil && members[name] != nil
}
