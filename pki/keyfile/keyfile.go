// Package keyfile reads keys in the forms that people have them, and writes
// private keys safely.
//
// It goes by a file's contents, not its name, and reads:
//
//   - a JWK or a JWK set;
//   - PEM or DER: PKCS#8, PKCS#1, SEC1, SPKI and X.509 certificates;
//   - OpenSSH private keys, and public keys as in authorized_keys or RFC 4716.
//
// PKCS#8 and OpenSSH keys may be protected by a passphrase. Text may have a
// byte order mark, be in UTF-16, and have CRLF, indentation and blank lines.
// No error quotes any part of a private key.
package keyfile

import (
	"crypto"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
)

// MaxSize is the size limit of a key file in bytes.
const MaxSize = 1 << 20

var (
	// ErrPassphraseNeeded means that the key is protected and there was no way
	// to ask for its passphrase.
	ErrPassphraseNeeded = errors.New("the key is protected by a passphrase")
	// ErrWrongPassphrase means that the passphrase did not open the key.
	ErrWrongPassphrase = errors.New("the passphrase is wrong, or the key is damaged")
	// ErrNoPrivateKey means that a file holds public keys only.
	ErrNoPrivateKey = errors.New("this is a public key, and signing needs the private one")
)

// A key is one found in a file, not yet checked.
type key struct {
	public  crypto.PublicKey // Nil if only opening it can tell.
	private *private         // Nil for a public key.
	alg     string           // What a JWK says that it is for.
}

// private is a private key that may take a passphrase to open.
type private struct {
	open func(passphrase func() ([]byte, error)) (any, error)
}

func plain(k any) key {
	return key{private: &private{func(func() ([]byte, error)) (any, error) { return k, nil }}}
}

// locked is a key that decrypt opens.
func locked(public crypto.PublicKey, decrypt func(passphrase []byte) (any, error)) key {
	return key{public: public, private: &private{func(ask func() ([]byte, error)) (any, error) {
		if ask == nil {
			return nil, ErrPassphraseNeeded
		}
		passphrase, err := ask()
		if err != nil {
			return nil, err
		}
		if len(passphrase) == 0 {
			return nil, ErrWrongPassphrase
		}
		return decrypt(passphrase)
	}}}
}

// ReadSigner reads the one private key in a file. It calls passphrase, which
// may be nil, only if the key is protected.
func ReadSigner(path string, passphrase func() ([]byte, error)) (*pki.Signer, error) {
	return read(path, passphrase, ParseSigner)
}

// ReadPublic reads the distinct keys in a file, of which there is at least one.
// Of a private key it returns the public half, and of a chain of certificates
// the key of the first.
func ReadPublic(path string, passphrase func() ([]byte, error)) ([]*pki.PublicKey, error) {
	return read(path, passphrase, ParsePublic)
}

func read[T any](path string, passphrase func() ([]byte, error), parse func([]byte, func() ([]byte, error)) (T, error)) (result T, err error) {
	data, err := textfile.ReadRaw(path, MaxSize)
	if err != nil {
		return result, err
	}
	if result, err = parse(data, passphrase); err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

// ParseSigner is ReadSigner for a file's contents.
func ParseSigner(data []byte, passphrase func() ([]byte, error)) (*pki.Signer, error) {
	keys, err := findKeys(data)
	if err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(k key) bool { return k.private == nil })
	if len(keys) == 0 {
		return nil, ErrNoPrivateKey
	}
	if len(keys) > 1 {
		return nil, fmt.Errorf("there are %d private keys here; put the one to sign with in a file of its own", len(keys))
	}
	return keys[0].signer(passphrase)
}

// ParsePublic is ReadPublic for a file's contents.
func ParsePublic(data []byte, passphrase func() ([]byte, error)) ([]*pki.PublicKey, error) {
	keys, err := findKeys(data)
	if err != nil {
		return nil, err
	}
	var public []*pki.PublicKey
	seen := map[pki.KeyID]bool{}
	for _, k := range keys {
		p, err := k.publicKey(passphrase)
		if err != nil {
			return nil, err
		}
		if !seen[p.ID()] {
			seen[p.ID()] = true
			public = append(public, p)
		}
	}
	return public, nil
}

func (k key) signer(passphrase func() ([]byte, error)) (*pki.Signer, error) {
	opened, err := k.private.open(passphrase)
	if err != nil {
		return nil, err
	}
	private, ok := opened.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot sign; use Ed25519, ECDSA or RSA", opened)
	}
	s, err := pki.NewSigner(private)
	if err == nil && k.alg != "" {
		s, err = s.WithAlgorithm(k.alg)
	}
	if err != nil {
		return nil, err
	}
	return s, checkPair(s)
}

// checkPair catches a file whose two halves do not belong together, which
// would otherwise make signatures that nobody can verify.
func checkPair(s *pki.Signer) error {
	const typ = "foil-self-test"
	compact, err := s.SignToken(typ, nil)
	if err != nil {
		return err
	}
	token, err := pki.ParseToken(compact, typ)
	if err != nil || token.Verify(s.Public()) != nil {
		return errors.New("the key is damaged: its private and public parts do not match")
	}
	return nil
}

func (k key) publicKey(passphrase func() ([]byte, error)) (*pki.PublicKey, error) {
	if k.public != nil {
		return pki.NewPublicKey(k.public)
	}
	s, err := k.signer(passphrase)
	if err != nil {
		return nil, err
	}
	return s.Public(), nil
}
