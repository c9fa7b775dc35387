package pki

import (
	"errors"
	"fmt"
)

// The values of typ. Each kind of signed object has its own.
const (
	TypeMessage    = "foil-message+jws"    // A publisher's message.
	TypeStatement  = "foil-statement+jwt"  // A request to change the ledger.
	TypePossession = "foil-possession+jwt" // A key's consent to be registered.
	TypeAccess     = "foil-access+jwt"     // A caller's credential for the API.
)

// MaxToken is the size limit of a token in bytes.
const MaxToken = 1<<16 - 1

// A Token is a well-formed JWS. Nothing in it can be believed until Verify has
// succeeded.
type Token struct {
	Key     KeyID // The key that it claims to be signed by.
	Payload []byte

	signed signed
}

// SignToken returns a compact JWS whose header holds alg, kid and typ.
func (s *Signer) SignToken(typ string, payload []byte) (string, error) {
	if typ == "" {
		return "", errors.New("a token needs a type")
	}
	jws, err := s.sign(s.header(typ), payload)
	if err != nil {
		return "", err
	}
	if len(jws) > MaxToken {
		return "", tokenTooLarge(len(jws))
	}
	return string(jws), nil
}

// ParseToken reads a compact JWS of the given type, by the rules in the
// package's description. It does not check the signature.
func ParseToken(compact, typ string) (*Token, error) {
	if typ == "" {
		return nil, errors.New("a token needs a type")
	}
	if len(compact) > MaxToken {
		return nil, tokenTooLarge(len(compact))
	}
	p, err := split([]byte(compact))
	if err != nil {
		return nil, err
	}
	var header commonHeader
	if err := readHeader(p.header, &header); err != nil {
		return nil, err
	}
	s, err := newSigned(&header, typ, p)
	if err != nil {
		return nil, err
	}
	payload, ok := decode(nil, p.payload)
	if !ok {
		return nil, notBase64("payload")
	}
	return &Token{Key: s.key, Payload: payload, signed: s}, nil
}

// Verify checks that key is the one that the token names, and that it signed.
func (t *Token) Verify(key *PublicKey) error { return t.signed.verify(key) }

func tokenTooLarge(size int) error {
	return fmt.Errorf("the token has %d bytes; the limit is %d", size, MaxToken)
}
