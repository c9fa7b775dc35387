package keyfile

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/youmark/pkcs8"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// protection is what OpenSSL and most languages' libraries can open.
var protection = &pkcs8.Opts{
	Cipher:  pkcs8.AES256CBC,
	KDFOpts: pkcs8.PBKDF2Opts{SaltSize: 16, IterationCount: 600_000, HMACHash: crypto.SHA256},
}

// Write saves a private key, durably, in a new file that only its owner can
// read. If path exists it is left alone, and the error matches fs.ErrExist.
//
// The file is PKCS#8 in PEM, encrypted if passphrase is not empty. A path that
// ends in .jwk or .json gets a JWK instead, which cannot have a passphrase.
func Write(path string, key crypto.Signer, passphrase []byte) error {
	data, err := encode(strings.ToLower(filepath.Ext(path)), key, passphrase)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer clear(data)
	err = disk.WriteNew(path, data, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w, and a key is never written over one; choose another name", path, fs.ErrExist)
	}
	return err
}

func encode(extension string, key crypto.Signer, passphrase []byte) ([]byte, error) {
	s, err := pki.NewSigner(key)
	if err != nil {
		return nil, err
	}
	switch isJWK := extension == ".jwk" || extension == ".json"; {
	case isJWK && len(passphrase) > 0:
		return nil, errors.New("a JWK cannot have a passphrase; choose a name that ends in .pem or .key")
	case isJWK:
		return strictjson.MarshalIndent(jose.JSONWebKey{Key: key, KeyID: s.ID().String()})
	case len(passphrase) > 0:
		der, err := pkcs8.MarshalPrivateKey(key, passphrase, protection)
		return pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: der}), err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	defer clear(der)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
