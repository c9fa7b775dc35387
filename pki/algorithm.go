package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	_ "crypto/sha256" // Registers crypto.SHA256.
	_ "crypto/sha512" // Registers crypto.SHA384 and crypto.SHA512.
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
)

// ErrBadSignature is matched by every error that means a well-formed JWS was
// not signed, as it stands, by the given key.
var ErrBadSignature = errors.New("bad signature")

type family int

const (
	familyEd25519 family = iota + 1
	familyECDSA
	familyRSA
)

// An algorithm is a JWS "alg" value.
type algorithm struct {
	name   string
	family family
	hash   crypto.Hash
	curve  elliptic.Curve
	pss    bool
}

// algorithms lists all that are accepted. A key signs by default with the
// first that fits it.
var algorithms = []*algorithm{
	{name: "EdDSA", family: familyEd25519},
	{name: "Ed25519", family: familyEd25519}, // RFC 9864's name for the same.
	{name: "ES256", family: familyECDSA, hash: crypto.SHA256, curve: elliptic.P256()},
	{name: "ES384", family: familyECDSA, hash: crypto.SHA384, curve: elliptic.P384()},
	{name: "ES512", family: familyECDSA, hash: crypto.SHA512, curve: elliptic.P521()},
	{name: "PS256", family: familyRSA, hash: crypto.SHA256, pss: true},
	{name: "PS384", family: familyRSA, hash: crypto.SHA384, pss: true},
	{name: "PS512", family: familyRSA, hash: crypto.SHA512, pss: true},
	{name: "RS256", family: familyRSA, hash: crypto.SHA256},
}

func findAlgorithm(name string) (*algorithm, error) {
	for _, a := range algorithms {
		if a.name == name {
			return a, nil
		}
	}
	switch strings.ToUpper(name) {
	case "":
		return nil, errors.New("no algorithm (alg) is named")
	case "NONE":
		return nil, fmt.Errorf("the algorithm %q is refused: it is no signature at all", name)
	case "HS256", "HS384", "HS512":
		return nil, fmt.Errorf("the algorithm %q is refused: with HMAC, whoever can verify can also forge; use a key pair", name)
	}
	return nil, fmt.Errorf("the algorithm %.40q is not supported; use Ed25519, ES256, ES384, ES512, RS256, PS256, PS384 or PS512", name)
}

// typedAlgorithm is findAlgorithm for names that a person wrote.
func typedAlgorithm(name string) (*algorithm, error) {
	for _, a := range algorithms {
		if strings.EqualFold(a.name, name) {
			return a, nil
		}
	}
	return findAlgorithm(name)
}

func (a *algorithm) fits(key crypto.PublicKey) bool {
	switch key := key.(type) {
	case ed25519.PublicKey:
		return a.family == familyEd25519
	case *ecdsa.PublicKey:
		return a.family == familyECDSA && key.Curve == a.curve
	case *rsa.PublicKey:
		return a.family == familyRSA
	}
	return false
}

// allowsLength reports whether some key makes signatures of n bytes.
func (a *algorithm) allowsLength(n int) bool {
	switch a.family {
	case familyEd25519:
		return n == ed25519.SignatureSize
	case familyECDSA:
		return n == 2*((a.curve.Params().BitSize+7)/8)
	}
	return minRSABits/8 <= n && n <= maxRSABits/8
}

// A signingInput is the bytes that a signature covers. Only Ed25519 needs them
// in one piece.
type signingInput interface {
	bytes() []byte
	writeTo(io.Writer)
}

// verify is the one place where a signature is checked.
func (a *algorithm) verify(key *PublicKey, input signingInput, signature []byte) error {
	if !a.fits(key.key) {
		return fmt.Errorf("%w: it claims %s, but the key is %s", ErrBadSignature, a.name, key.Kind())
	}
	if !a.allowsLength(len(signature)) || !a.valid(key.key, input, signature) {
		return ErrBadSignature
	}
	return nil
}

func (a *algorithm) valid(key crypto.PublicKey, input signingInput, signature []byte) bool {
	if key, ok := key.(ed25519.PublicKey); ok {
		return ed25519.Verify(key, input.bytes(), signature)
	}
	h := a.hash.New()
	input.writeTo(h)
	digest := h.Sum(nil)
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		half := len(signature) / 2
		return ecdsa.Verify(key, digest, new(big.Int).SetBytes(signature[:half]), new(big.Int).SetBytes(signature[half:]))
	case *rsa.PublicKey:
		if a.pss {
			return rsa.VerifyPSS(key, a.hash, digest, signature, nil) == nil
		}
		return rsa.VerifyPKCS1v15(key, a.hash, digest, signature) == nil
	}
	return false
}

// lowS returns the one form that stands for a signature. Anyone can turn an
// ECDSA signature (r, s) into (r, n-s), which is just as valid.
func (a *algorithm) lowS(signature []byte) []byte {
	if a.family != familyECDSA {
		return signature
	}
	half := len(signature) / 2
	s := new(big.Int).SetBytes(signature[half:])
	other := new(big.Int).Sub(a.curve.Params().N, s)
	if other.Sign() <= 0 || other.Cmp(s) >= 0 {
		return signature
	}
	low := append([]byte(nil), signature...)
	other.FillBytes(low[half:])
	return low
}
