package pki_test

import (
	"crypto/rand"
	"crypto/rsa"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/pki"
)

func decrypter(t testing.TB, alg string) *pki.Signer {
	t.Helper()
	key, err := pki.GenerateKey(alg)
	if err != nil {
		t.Fatal(err)
	}
	s, err := pki.NewSigner(key)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEncrypt(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	withRSA, err := pki.NewSigner(key)
	if err == nil {
		withRSA, err = withRSA.WithAlgorithm("RS256")
	}
	if err != nil {
		t.Fatal(err)
	}
	stranger := decrypter(t, "ES256")
	for _, s := range []*pki.Signer{decrypter(t, "ES256"), decrypter(t, "ES384"), decrypter(t, "ES512"), withRSA} {
		jwe, err := s.Public().Encrypt("a", []byte("secret"))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := s.Decrypt("a", jwe); err != nil || string(got) != "secret" {
			t.Errorf("%s: %q, %v", s, got, err)
		}
		_, wrongType := s.Decrypt("b", jwe)
		_, wrongKey := stranger.Decrypt("a", jwe)
		_, wrongTag := s.Decrypt("a", jwe[:len(jwe)-22]+strings.Repeat("A", 22))
		if wrongType == nil || wrongKey == nil || wrongTag == nil {
			t.Errorf("%s: %v; %v; %v", s, wrongType, wrongKey, wrongTag)
		}
	}
}

func TestEd25519CannotDecrypt(t *testing.T) {
	s := decrypter(t, "Ed25519")
	_, encrypting := s.Public().Encrypt("a", nil)
	_, decrypting := s.Decrypt("a", "")
	for _, err := range []error{s.Public().CheckEncrypt(), encrypting, decrypting} {
		if err == nil || !strings.Contains(err.Error(), "signs but cannot decrypt") {
			t.Error(err)
		}
	}
}
