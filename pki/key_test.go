package pki_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/pki"
)

var (
	allAlgorithms = []string{"EdDSA", "ES256", "ES384", "ES512", "RS256", "PS256", "PS384", "PS512"}
	b64           = base64.RawURLEncoding.EncodeToString
	rsaKey        = sync.OnceValue(func() crypto.Signer { return must(rsa.GenerateKey(rand.Reader, 2048)) })
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey(alg string) (crypto.Signer, *pki.Signer) {
	var key crypto.Signer
	if strings.HasPrefix(alg, "E") {
		key = must(pki.GenerateKey(alg))
	} else {
		key = rsaKey()
	}
	return key, must(must(pki.NewSigner(key)).WithAlgorithm(alg))
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

// The key and its thumbprint are those of RFC 8037, appendix A.
const (
	exampleX  = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"
	exampleID = "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"
)

func TestThumbprint(t *testing.T) {
	var k pki.PublicKey
	if err := k.UnmarshalJSON([]byte(`{"x":"` + exampleX + `","kid":"other","use":"sig","x5c":["junk"],"kty":"OKP","crv":"Ed25519"}`)); err != nil {
		t.Fatal(err)
	}
	if k.ID().String() != exampleID {
		t.Errorf("id %s, want %s", k.ID(), exampleID)
	}
}

func TestPublicKeyJSON(t *testing.T) {
	for _, alg := range allAlgorithms {
		_, s := newKey(alg)
		data := must(json.Marshal(s.Public()))
		if sha256.Sum256(data) != s.ID() {
			t.Errorf("%s: the id is not the hash of %s", alg, data)
		}
		var back pki.PublicKey
		if err := json.Unmarshal(data, &back); err != nil || back.ID() != s.ID() {
			t.Errorf("%s: reading back gave %s, %v", alg, back.ID(), err)
		}
		var set jose.JSONWebKeySet
		if err := json.Unmarshal(must(pki.MarshalJWKS(s.Public())), &set); err != nil || len(set.Key(s.ID().String())) != 1 {
			t.Errorf("%s: go-jose does not find the key in its set: %v", alg, err)
		}
	}
}

func TestRefusedJWKs(t *testing.T) {
	okp := func(x string) string { return `{"kty":"OKP","crv":"Ed25519","x":"` + x + `"}` }
	modulus := func(size int) []byte { return bytes.Repeat([]byte{0xff}, size) }
	rsaJWK := func(n []byte, e ...byte) string { return fmt.Sprintf(`{"kty":"RSA","n":%q,"e":%q}`, b64(n), b64(e)) }
	for name, c := range map[string]struct{ jwk, want string }{
		"private":          {`{"kty":"OKP","crv":"Ed25519","x":"` + exampleX + `","d":"secret"}`, "private key"},
		"shared secret":    {`{"kty":"oct","k":"secret"}`, "HMAC"},
		"duplicate":        {`{"kty":"OKP","kty":"OKP"}`, "duplicate"},
		"other case":       {`{"KTY":"OKP"}`, "kty"},
		"null":             {`null`, "kty"},
		"X25519":           {`{"kty":"OKP","crv":"X25519","x":"` + exampleX + `"}`, "JWK"},
		"short":            {okp(exampleX[:40]), "JWK"},
		"long":             {okp(exampleX + "AAAA"), "JWK"},
		"stray bits":       {okp(exampleX[:42] + "p"), "JWK"},
		"mixed types":      {`{"kty":"OKP","crv":"Ed25519","x":"` + exampleX + `","e":"AQAB"}`, "standard form"},
		"off the curve":    {`{"kty":"EC","crv":"P-256","x":"` + exampleX + `","y":"` + exampleX + `"}`, "curve"},
		"small RSA":        {rsaJWK(modulus(255), 1, 0, 1), "2040 bits"},
		"large RSA":        {rsaJWK(modulus(1025), 1, 0, 1), "to 8192"},
		"even modulus":     {rsaJWK(append(modulus(255), 2), 1, 0, 1), "odd"},
		"exponent of 1":    {rsaJWK(modulus(256), 1), "RSA"},
		"leading zero":     {rsaJWK(append([]byte{0}, modulus(256)...), 1, 0, 1), "standard form"},
		"wrapped exponent": {rsaJWK(modulus(256), 1, 0, 0, 0, 0, 0, 1, 0, 1), "JWK"},
		"huge":             {okp(strings.Repeat("A", 1<<20)), "larger"},
	} {
		t.Run(name, func(t *testing.T) {
			err := new(pki.PublicKey).UnmarshalJSON([]byte(c.jwk))
			wantError(t, err, c.want)
			if err != nil && strings.Contains(err.Error(), `"secret"`) {
				t.Errorf("the error quotes the secret: %v", err)
			}
		})
	}
}

func TestWeakEd25519(t *testing.T) {
	for _, point := range []string{
		// All eight points of small order.
		"0100000000000000000000000000000000000000000000000000000000000000",
		"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"0000000000000000000000000000000000000000000000000000000000000000",
		"0000000000000000000000000000000000000000000000000000000000000080",
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85",
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa",
	} {
		_, err := pki.NewPublicKey(ed25519.PublicKey(must(hex.DecodeString(point))))
		wantError(t, err, "small order")
	}
	for _, point := range []string{
		"f0ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f", // y = p + 3
		"0200000000000000000000000000000000000000000000000000000000000000", // no such x
		"01",
	} {
		_, err := pki.NewPublicKey(ed25519.PublicKey(must(hex.DecodeString(point))))
		wantError(t, err, "standard encoding")
	}
}

func TestUnusableKeys(t *testing.T) {
	for _, key := range []crypto.PublicKey{
		nil, "key", (*rsa.PublicKey)(nil), (*ecdsa.PublicKey)(nil), &rsa.PublicKey{}, &rsa.PublicKey{N: big.NewInt(15), E: 3},
		must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)).Public(),
	} {
		if _, err := pki.NewPublicKey(key); err == nil {
			t.Errorf("accepted %#v", key)
		}
	}
}

func TestAlgorithmNames(t *testing.T) {
	for alg, want := range map[string]string{"none": "no signature", "HS256": "HMAC", "hs512": "HMAC", "ES256K": "not supported"} {
		_, err := pki.GenerateKey(alg)
		wantError(t, err, want)
	}
	s := must(pki.NewSigner(must(pki.GenerateKey("es384"))))
	if s.Algorithm() != "ES384" || s.Public().Kind() != "P-384" {
		t.Errorf("got %s on %s", s.Algorithm(), s.Public().Kind())
	}
	_, err := s.WithAlgorithm("ES256")
	wantError(t, err, "cannot sign with ES256")
}

func TestKeyIDHasOneSpelling(t *testing.T) {
	if id, err := pki.ParseKeyID(exampleID); err != nil || id.String() != exampleID {
		t.Errorf("got %s, %v", id, err)
	}
	for _, text := range []string{"", exampleID[1:], exampleID + "=", exampleID[:42] + "l", exampleID[:40] + "\n\n\n", strings.ReplaceAll(exampleID, "_", "/")} {
		if _, err := pki.ParseKeyID(text); err == nil {
			t.Errorf("accepted %q", text)
		}
	}
}
