package sdk

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// An Identity is a Fabric client's certificate and private key.
type Identity struct {
	// mspID is empty if the source does not say.
	mspID            string
	certificate, key []byte
}

// Format keeps the key out of logs and errors, whatever the verb.
func (Identity) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "a Fabric identity") }

// ReadIdentity reads an MSP folder, a wallet's LABEL.id file, or a wallet that holds
// only one such file.
func ReadIdentity(path string) (Identity, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return readWalletFile(path)
	}
	if certificates := filesIn(filepath.Join(path, "signcerts"), ""); len(certificates) > 0 {
		return readMSP(path, certificates)
	}
	switch labels := filesIn(path, ".id"); len(labels) {
	case 0:
		return Identity{}, fmt.Errorf("%s is neither an MSP folder, with signcerts and keystore, nor a wallet, with LABEL.id files", path)
	case 1:
		return readWalletFile(labels[0])
	default:
		return Identity{}, fmt.Errorf("the wallet %s has %d identities; name one, such as %s", path, len(labels), labels[0])
	}
}

// filesIn leaves out hidden files, which desktops and mounted secrets add.
func filesIn(dir, extension string) (paths []string) {
	entries, _ := os.ReadDir(dir) // the caller says what was expected there
	for _, e := range entries {
		if e.Name()[0] != '.' && !e.IsDir() && (extension == "" || filepath.Ext(e.Name()) == extension) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

// readMSP looks for the certificate's key, since each enrolment leaves another.
func readMSP(dir string, certificates []string) (id Identity, err error) {
	if len(certificates) > 1 {
		return id, fmt.Errorf("%s has %d files in signcerts; keep one", dir, len(certificates))
	}
	if id.certificate, err = textfile.Read(certificates[0], keyfile.MaxSize); err != nil {
		return id, err
	}
	cause := errors.New("there are no files")
	for _, path := range filesIn(filepath.Join(dir, "keystore"), "") {
		if id.key, cause = textfile.Read(path, keyfile.MaxSize); cause == nil {
			if cause = id.check(); cause == nil {
				return id, nil
			}
		}
	}
	return Identity{}, fmt.Errorf("%s has no key for its certificate in keystore: %w", dir, cause)
}

func readWalletFile(path string) (Identity, error) {
	text, err := textfile.Read(path, keyfile.MaxSize)
	if err != nil {
		return Identity{}, err
	}
	id, err := parseWalletFile(text)
	if err != nil {
		return Identity{}, fmt.Errorf("%s: %w", path, err)
	}
	return id, nil
}

func parseWalletFile(text []byte) (Identity, error) {
	var file struct {
		MSPID       string `json:"mspId"`
		Type        string `json:"type"`
		Credentials struct {
			Certificate string `json:"certificate"`
			PrivateKey  string `json:"privateKey"`
		} `json:"credentials"`
	}
	// The parser's own message might quote the key.
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && !json.Valid(text) {
		return Identity{}, errors.New("it is not valid JSON; look for a comment, a stray comma or a missing end")
	}
	if strictjson.UnmarshalOpen(text, &file) != nil || file.Type != "X.509" || file.MSPID == "" {
		return Identity{}, errors.New(`it is not a wallet's identity, which is JSON with "type": "X.509", "mspId" and "credentials"`)
	}
	id := Identity{file.MSPID, []byte(file.Credentials.Certificate), []byte(file.Credentials.PrivateKey)}
	err := id.check()
	return id, err
}

// check leaves the key as the one PEM block that the SDK can read. OpenSSL, for one,
// writes the curve's name before it.
func (id *Identity) check() error {
	pair, err := tls.X509KeyPair(id.certificate, id.key)
	if err != nil {
		return fmt.Errorf("the certificate and the key are not a pair: %w", err)
	}
	if _, ok := pair.PrivateKey.(*ecdsa.PrivateKey); !ok {
		return errors.New("the key is not an ECDSA key, as Fabric 2.5 needs")
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	id.key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return err
}
