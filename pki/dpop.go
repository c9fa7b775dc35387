package pki

import (
	"errors"
	"fmt"
)

// typeProof is the typ of a DPoP proof (RFC 9449), whose header carries the key
// itself in place of its id.
const typeProof = "dpop+jwt"

type proofHeader struct {
	commonHeader
	JWK *PublicKey `json:"jwk"`
}

// SignProof returns a DPoP proof with the given claims.
func (s *Signer) SignProof(claims []byte) (string, error) {
	jws, err := s.sign(proofHeader{s.header(typeProof), s.public}, claims)
	return string(jws), err
}

// OpenProof checks a DPoP proof against the key in its own header, and returns
// that key's id. Anybody can make a good one: it is the id that matters.
func OpenProof(compact string) (key KeyID, claims []byte, err error) {
	if len(compact) > MaxToken {
		return key, nil, tokenTooLarge(len(compact))
	}
	p, err := split([]byte(compact))
	if err != nil {
		return key, nil, err
	}
	var header proofHeader
	if err := readHeader(p.header, &header); err != nil {
		return key, nil, err
	}
	if header.JWK == nil {
		return key, nil, errors.New("the header has no jwk")
	}
	header.Key = header.JWK.ID().String()
	s, err := newSigned(&header.commonHeader, typeProof, p)
	if err != nil {
		return key, nil, err
	}
	if err := s.verify(header.JWK); err != nil {
		return key, nil, fmt.Errorf("against its own jwk: %w", err)
	}
	claims, ok := decode(nil, p.payload)
	if !ok {
		return key, nil, notBase64("payload")
	}
	return s.key, claims, nil
}
