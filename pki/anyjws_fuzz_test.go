package pki_test

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/pki"
)

// FuzzVerifyJWS has one signed payload, so no other may ever verify.
func FuzzVerifyJWS(f *testing.F) {
	signer, err := pki.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		f.Fatal(err)
	}
	signed := []byte(`{"a":1}`)
	compact, err := signer.SignToken(pki.TypeStatement, signed)
	if err != nil {
		f.Fatal(err)
	}
	p := strings.Split(compact, ".")
	for _, jws := range []string{
		compact,
		fmt.Sprintf(`{"protected":%q,"payload":%q,"signature":%q}`, p[0], p[1], p[2]),
		fmt.Sprintf(`{"payload":%q,"signatures":[{"protected":%q,"header":{"x":1},"signature":%q}]}`, p[1], p[0], p[2]),
	} {
		if _, err := pki.VerifyJWS([]byte(jws), nil, signer.Public()); err != nil {
			f.Fatalf("the seed %s: %v", jws, err)
		}
		f.Add([]byte(jws))
	}
	f.Fuzz(func(t *testing.T, jws []byte) {
		if payload, err := pki.VerifyJWS(jws, nil, signer.Public()); err == nil && !bytes.Equal(payload, signed) {
			t.Errorf("%q verifies", payload)
		}
	})
}
