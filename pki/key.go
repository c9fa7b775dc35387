package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"errors"
	"fmt"

	"filippo.io/edwards25519"
	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const (
	minRSABits = 2048
	maxRSABits = 8192 // Bounds the time that a signature can cost a validator.
	maxJWK     = 16 << 10
)

// go-jose would refuse to read a JWK of more than 4,096 bits.
func init() { jose.MaxRSAModulusBits = maxRSABits }

var errNoKey = errors.New("no public key was given")

// A KeyID is a key's RFC 7638 thumbprint, written as 43 characters of base64url.
type KeyID [32]byte

// ParseKeyID reads the form that String writes.
func ParseKeyID(s string) (KeyID, error) {
	var id KeyID
	err := id.UnmarshalText([]byte(s))
	return id, err
}

func (id KeyID) String() string { return b64.EncodeToString(id[:]) }

// MarshalText returns the id in base64url.
func (id KeyID) MarshalText() ([]byte, error) { return b64.AppendEncode(nil, id[:]), nil }

// UnmarshalText accepts only what MarshalText writes.
func (id *KeyID) UnmarshalText(text []byte) error {
	if !decodeFixed(id[:], text) {
		return fmt.Errorf("%.60q is not a key id, which is an RFC 7638 thumbprint in 43 characters of base64url", text)
	}
	return nil
}

// A PublicKey is a key of a supported kind and strength. It is immutable, and
// its JSON form is a JWK.
type PublicKey struct {
	key crypto.PublicKey
	id  KeyID
	jwk jwkMembers
}

// jwkMembers are the members that RFC 7638 hashes, in its order.
type jwkMembers struct {
	Curve string `json:"crv,omitempty"`
	E     string `json:"e,omitempty"`
	Type  string `json:"kty"`
	N     string `json:"n,omitempty"`
	X     string `json:"x,omitempty"`
	Y     string `json:"y,omitempty"`
}

// NewPublicKey checks an ed25519.PublicKey, *ecdsa.PublicKey or *rsa.PublicKey,
// which the caller must not change afterwards.
func NewPublicKey(key crypto.PublicKey) (*PublicKey, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	jwk := jose.JSONWebKey{Key: key}
	thumbprint, err := jwk.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	data, err := jwk.MarshalJSON()
	if err != nil {
		return nil, err
	}
	k := &PublicKey{key: key, id: KeyID(thumbprint)}
	if err := strictjson.Unmarshal(data, &k.jwk); err != nil {
		return nil, err
	}
	return k, nil
}

func checkKey(key crypto.PublicKey) error {
	switch key := key.(type) {
	case nil:
		return errNoKey
	case ed25519.PublicKey:
		return checkEd25519(key)
	case *ecdsa.PublicKey:
		if key == nil || defaultAlgorithm(key) == nil {
			return errors.New("an ECDSA key must be on P-256, P-384 or P-521")
		}
		if _, err := key.Bytes(); err != nil {
			return errors.New("the ECDSA key is not a point on its curve")
		}
		return nil
	case *rsa.PublicKey:
		return checkRSA(key)
	}
	return fmt.Errorf("a key of type %T cannot be used; use Ed25519, ECDSA or RSA", key)
}

func checkEd25519(key ed25519.PublicKey) error {
	// A second encoding of a point would give one key two ids.
	point, err := new(edwards25519.Point).SetBytes(key)
	if err != nil || !bytes.Equal(point.Bytes(), key) {
		return errors.New("the Ed25519 key is not a point on the curve in its standard encoding")
	}
	if point.MultByCofactor(point).Equal(edwards25519.NewIdentityPoint()) == 1 {
		return errors.New("the Ed25519 key is a point of small order, for which anyone can sign")
	}
	return nil
}

func checkRSA(key *rsa.PublicKey) error {
	if key == nil || key.N == nil {
		return errNoKey
	}
	if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
		return fmt.Errorf("the RSA key has %d bits; it must have %d to %d", bits, minRSABits, maxRSABits)
	}
	if key.N.Sign() < 0 || key.N.Bit(0) == 0 || key.E < 3 || key.E > 1<<31-1 || key.E%2 == 0 {
		return errors.New("the RSA key's modulus and exponent must be odd, and the exponent between 3 and 2^31")
	}
	return nil
}

func defaultAlgorithm(key crypto.PublicKey) *algorithm {
	for _, a := range algorithms {
		if a.fits(key) {
			return a
		}
	}
	return nil
}

// ID returns the key's thumbprint.
func (k *PublicKey) ID() KeyID { return k.id }

// Crypto returns the standard library's form of the key. Do not change it.
func (k *PublicKey) Crypto() crypto.PublicKey { return k.key }

// Kind describes the key to a person: "Ed25519", "P-256" or "RSA-3072".
func (k *PublicKey) Kind() string {
	if key, ok := k.key.(*rsa.PublicKey); ok {
		return fmt.Sprintf("RSA-%d", key.N.BitLen())
	}
	return k.jwk.Curve
}

// MarshalJSON returns the JWK whose SHA-256 is the key's id.
func (k PublicKey) MarshalJSON() ([]byte, error) {
	if k.key == nil {
		return nil, errNoKey
	}
	return strictjson.Marshal(k.jwk)
}

// UnmarshalJSON reads a public JWK. It ignores members such as kid, use and
// x5c, and refuses private ones, so that a secret is never logged by mistake.
func (k *PublicKey) UnmarshalJSON(data []byte) error {
	members, err := publicMembers(data)
	if err != nil {
		return err
	}
	// Only the members that make up the key go further: whether a certificate
	// in x5c parses depends on the version of Go, and validators must agree.
	minimal, err := strictjson.Marshal(members)
	if err != nil {
		return err
	}
	var jwk jose.JSONWebKey
	if err := jwk.UnmarshalJSON(minimal); err != nil {
		return fmt.Errorf("the JWK is not Ed25519, P-256, P-384, P-521 or RSA of %d to %d bits: %s", minRSABits, maxRSABits, joseReason(err))
	}
	parsed, err := NewPublicKey(jwk.Key)
	if err != nil {
		return err
	}
	if parsed.jwk != members {
		return errors.New("the JWK is not in standard form: look for padding, leading zeros or members of another key type")
	}
	*k = *parsed
	return nil
}

func publicMembers(data []byte) (jwkMembers, error) {
	if len(data) > maxJWK {
		return jwkMembers{}, fmt.Errorf("the JWK is larger than %d bytes", maxJWK)
	}
	var all map[string]strictjson.Raw
	var members jwkMembers
	for _, v := range []any{&all, &members} {
		if err := strictjson.UnmarshalOpen(data, v); err != nil {
			return jwkMembers{}, fmt.Errorf("not a JWK: %w", err)
		}
	}
	if members.Type == "oct" {
		return jwkMembers{}, errors.New("the JWK is a shared secret (kty oct); HMAC is refused, so use a key pair")
	}
	for _, name := range []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k", "priv"} {
		if _, ok := all[name]; ok {
			return jwkMembers{}, fmt.Errorf("the JWK holds a private key (member %q); give only the public part", name)
		}
	}
	if members.Type != "OKP" && members.Type != "EC" && members.Type != "RSA" {
		return jwkMembers{}, fmt.Errorf("the JWK's kty is %.20q; it must be OKP, EC or RSA", members.Type)
	}
	return members, nil
}

// MarshalJWKS returns the keys as a JWK set in which stock JOSE libraries find
// each by its id.
func MarshalJWKS(keys ...*PublicKey) ([]byte, error) {
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, k := range keys {
		if k == nil || k.key == nil {
			return nil, errNoKey
		}
		set.Keys = append(set.Keys, jose.JSONWebKey{Key: k.key, KeyID: k.id.String(), Use: "sig"})
	}
	return strictjson.MarshalIndent(set)
}
