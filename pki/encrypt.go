package pki

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
)

// maxJWE bounds what Decrypt reads, in bytes.
const maxJWE = 1 << 20

func (k *PublicKey) keyAlgorithm() (jose.KeyAlgorithm, error) {
	switch k.key.(type) {
	case *ecdsa.PublicKey:
		return jose.ECDH_ES_A256KW, nil
	case *rsa.PublicKey:
		return jose.RSA_OAEP_256, nil
	}
	return "", fmt.Errorf("key %s is %s, which signs but cannot decrypt; make one that can with `foil key new --alg ES256`", k.id, k.Kind())
}

// CheckEncrypt says why nothing can be encrypted to the key, if that is so.
func (k *PublicKey) CheckEncrypt() error {
	_, err := k.keyAlgorithm()
	return err
}

// Encrypt returns a compact JWE of the given typ that only the key's holder can
// read. It uses A256GCM, with ECDH-ES+A256KW or RSA-OAEP-256. A JWE does not say
// who made it, so send it inside something signed.
func (k *PublicKey) Encrypt(typ string, plaintext []byte) (string, error) {
	alg, err := k.keyAlgorithm()
	if err != nil {
		return "", err
	}
	to := jose.Recipient{Algorithm: alg, Key: k.key, KeyID: k.id.String()}
	encrypter, err := jose.NewEncrypter(jose.A256GCM, to, new(jose.EncrypterOptions).WithType(jose.ContentType(typ)))
	if err != nil {
		return "", err
	}
	jwe, err := encrypter.Encrypt(plaintext)
	if err != nil {
		return "", err
	}
	return jwe.CompactSerialize()
}

// Decrypt opens what [PublicKey.Encrypt] made for this key with the same typ. Unlike
// signing, it needs the private key in memory.
func (s *Signer) Decrypt(typ, compact string) ([]byte, error) {
	alg, err := s.public.keyAlgorithm()
	if err != nil {
		return nil, err
	}
	if len(compact) > maxJWE {
		return nil, fmt.Errorf("the JWE is larger than %d bytes", maxJWE)
	}
	jwe, err := jose.ParseEncryptedCompact(compact, []jose.KeyAlgorithm{alg}, []jose.ContentEncryption{jose.A256GCM})
	if err != nil {
		return nil, fmt.Errorf("not a JWE for a %s key: %s", s.public.Kind(), joseReason(err))
	}
	switch extra := jwe.Header.ExtraHeaders; {
	case jwe.Header.KeyID != s.ID().String():
		return nil, fmt.Errorf("the JWE is for key %.60q, not for %s", jwe.Header.KeyID, s.ID())
	case extra[jose.HeaderType] != typ:
		return nil, fmt.Errorf("the JWE's typ is not %q", typ)
	case extra["zip"] != nil:
		return nil, errors.New("the JWE is compressed, which is refused")
	}
	plaintext, err := jwe.Decrypt(s.key)
	if err != nil {
		return nil, fmt.Errorf("%s does not open the JWE: %s", s, joseReason(err))
	}
	return plaintext, nil
}
