package pki_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/pki"
)

func TestVerifyAnyJWS(t *testing.T) {
	_, stranger := newKey("ES256")
	payload := []byte("a payload")
	secret := jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}
	for _, alg := range allAlgorithms {
		key, s := newKey(alg)
		signing := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(alg), Key: key}
		one := must(must(jose.NewSigner(signing, nil)).Sign(payload))
		unencoded := must(must(jose.NewSigner(signing, new(jose.SignerOptions).WithBase64(false))).Sign(payload))
		for name, c := range map[string]struct {
			jws      string
			detached []byte
		}{
			"compact":            {must(one.CompactSerialize()) + "\n", nil},
			"flattened":          {one.FullSerialize(), nil},
			"beside HMAC":        {must(must(jose.NewMultiSigner([]jose.SigningKey{secret, signing}, nil)).Sign(payload)).FullSerialize(), nil},
			"detached":           {must(one.DetachedCompactSerialize()), payload},
			"detached JSON":      {strings.Replace(one.FullSerialize(), `"payload":"`+b64(payload)+`",`, "", 1), payload},
			"RFC 7797":           {strings.Replace(must(unencoded.DetachedCompactSerialize()), "..", ".a payload.", 1), nil},
			"RFC 7797 JSON":      {strings.Replace(unencoded.FullSerialize(), b64(payload), "a payload", 1), nil},
			"wrapped":            {strings.ReplaceAll(must(one.CompactSerialize()), ".YSBw", "\n .YSBw\n "), nil},
			"detached, RFC 7797": {must(unencoded.DetachedCompactSerialize()), payload},
		} {
			got, signer, err := pki.FindSigner([]byte(c.jws), c.detached, stranger.Public(), s.Public())
			if err != nil || string(got) != string(payload) || signer != s.Public() {
				t.Errorf("%s, %s: got %q, %v", alg, name, got, err)
			}
			if _, err := pki.VerifyJWS([]byte(c.jws), c.detached, stranger.Public()); !errors.Is(err, pki.ErrBadSignature) {
				t.Errorf("%s, %s: a stranger's key gave %v", alg, name, err)
			}
			if _, err := pki.VerifyJWS([]byte(c.jws), []byte("another"), s.Public()); err == nil {
				t.Errorf("%s, %s: verified another payload", alg, name)
			}
		}
	}
}

func TestVerifyAnyJWSRefusals(t *testing.T) {
	key, s := newKey("EdDSA")
	for jws, want := range map[string]string{
		b64([]byte(`{"alg":"none"}`)) + ".eA.":                 `"none" is refused`,
		rawJWS(key, `{"alg":"HS256"}`, "x"):                    "HMAC",
		rawJWS(key, `{"alg":"NONE"}`, "x"):                     `"NONE" is refused`,
		rawJWS(key, `{"alg":"EdDSA","crit":["x"],"x":1}`, "x"): "crit",
		`{"payload":"eA","payload":"eQ","signature":""}`:       "duplicate",
		`{}`:    "not a JWS",
		"hello": "not a JWS",
		"":      "not a JWS",
	} {
		_, err := pki.VerifyJWS([]byte(jws), nil, s.Public())
		wantError(t, err, want)
	}
}
