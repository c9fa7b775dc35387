package pki_test

import (
	"crypto/rsa"
	"math/big"
	"testing"

	"github.com/counterfoil/counterfoil/pki"
)

func TestTheLargestRSAKeySurvivesItsJWK(t *testing.T) {
	key, err := pki.NewPublicKey(&rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 8191, 1), E: 65537})
	if err != nil {
		t.Fatal(err)
	}
	jwk, err := key.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	var read pki.PublicKey
	if err := read.UnmarshalJSON(jwk); err != nil || read.ID() != key.ID() {
		t.Errorf("read %s back as %s: %v", key.ID(), read.ID(), err)
	}
}
