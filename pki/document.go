package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
)

// SignDocument returns the signature of a W3C Data Integrity EdDSA proof, given the
// canonical forms of its options and its document. It is for package doc. It does
// the hashing itself, so that no caller can have it sign a JWS of another type.
func (s *Signer) SignDocument(options, document []byte) ([]byte, error) {
	if s.alg.family != familyEd25519 {
		return nil, fmt.Errorf("a document proof needs an Ed25519 key, and this one is %s", s.public.Kind())
	}
	first, second := sha256.Sum256(options), sha256.Sum256(document)
	return s.key.Sign(rand.Reader, append(first[:], second[:]...), crypto.Hash(0))
}
