package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// GenerateKey makes a private key for an algorithm, named in any case. The
// empty name gives Ed25519, and RSA keys have 3072 bits.
func GenerateKey(alg string) (crypto.Signer, error) {
	if alg == "" {
		alg = "Ed25519"
	}
	a, err := typedAlgorithm(alg)
	if err != nil {
		return nil, err
	}
	switch a.family {
	case familyECDSA:
		return ecdsa.GenerateKey(a.curve, rand.Reader)
	case familyRSA:
		return rsa.GenerateKey(rand.Reader, 3072)
	}
	_, key, err := ed25519.GenerateKey(rand.Reader)
	return key, err
}

// A Signer signs tokens and messages with one key. It is safe for concurrent
// use if that key is.
type Signer struct {
	key     crypto.Signer // For Decrypt alone.
	private jose.OpaqueSigner
	public  *PublicKey
	alg     *algorithm
}

// NewSigner returns a Signer that uses only key's two methods, so the private
// half may be in an HSM. An RSA key signs with PS256.
func NewSigner(key crypto.Signer) (*Signer, error) {
	if key == nil {
		return nil, errors.New("no private key was given")
	}
	public, err := NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	return &Signer{
		key:     key,
		private: cryptosigner.Opaque(standardSalt{key, public.key}),
		public:  public,
		alg:     defaultAlgorithm(public.key),
	}, nil
}

// WithAlgorithm returns a Signer for the same key that uses alg.
func (s *Signer) WithAlgorithm(alg string) (*Signer, error) {
	a, err := typedAlgorithm(alg)
	if err != nil {
		return nil, err
	}
	if !a.fits(s.public.key) {
		return nil, fmt.Errorf("the key is %s, and cannot sign with %s", s.public.Kind(), a.name)
	}
	return &Signer{key: s.key, private: s.private, public: s.public, alg: a}, nil
}

// Public returns the key that verifies what s signs.
func (s *Signer) Public() *PublicKey { return s.public }

// ID returns the key's id.
func (s *Signer) ID() KeyID { return s.public.id }

// Algorithm returns the alg that s writes in headers.
func (s *Signer) Algorithm() string { return s.alg.name }

// String names the key, so that printing a Signer gives nothing away.
func (s *Signer) String() string { return s.public.Kind() + " key " + s.ID().String() }

// sign returns a compact JWS, built in one buffer because payloads can be large.
func (s *Signer) sign(header any, payload []byte) ([]byte, error) {
	protected, err := strictjson.Marshal(header)
	if err != nil {
		return nil, err
	}
	if len(protected) > MaxHeader {
		return nil, fmt.Errorf("the header is larger than %d bytes", MaxHeader)
	}
	alg, room := jose.SignatureAlgorithm(s.alg.name), 132 // ES512's length.
	switch s.alg.family {
	case familyEd25519:
		alg = jose.EdDSA
	case familyRSA:
		room = maxRSABits / 8
	}
	jws := make([]byte, 0, b64.EncodedLen(len(protected))+b64.EncodedLen(len(payload))+b64.EncodedLen(room)+2)
	jws = append(b64.AppendEncode(jws, protected), '.')
	jws = b64.AppendEncode(jws, payload)
	signature, err := s.private.SignPayload(jws, alg)
	if err != nil {
		return nil, fmt.Errorf("signing with %s: %w", s, err)
	}
	return b64.AppendEncode(append(jws, '.'), s.alg.lowS(signature)), nil
}

// standardSalt makes PSS salts as long as the hash, as RFC 7518 requires.
// go-jose's adapter asks for the longest salt that fits, which libraries in
// other languages refuse.
type standardSalt struct {
	signer crypto.Signer
	public crypto.PublicKey
}

func (s standardSalt) Public() crypto.PublicKey { return s.public }

func (s standardSalt) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if pss, ok := opts.(*rsa.PSSOptions); ok {
		opts = &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash, Hash: pss.Hash}
	}
	return s.signer.Sign(random, digest, opts)
}
