package pki_test

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/pki"
)

// rawJWS signs any header at all with an Ed25519 key.
func rawJWS(key crypto.Signer, header, payload string) string {
	input := b64([]byte(header)) + "." + b64([]byte(payload))
	return input + "." + b64(ed25519.Sign(key.(ed25519.PrivateKey), []byte(input)))
}

// hsm hides a key behind crypto.Signer's two methods.
type hsm struct {
	crypto.Signer
	err error
}

func (h hsm) Sign(r io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if h.err != nil {
		return nil, h.err
	}
	return h.Signer.Sign(r, digest, opts)
}

func TestTokensAgreeWithGoJOSE(t *testing.T) {
	for _, alg := range allAlgorithms {
		t.Run(alg, func(t *testing.T) {
			key, _ := newKey(alg)
			s := must(must(pki.NewSigner(hsm{Signer: key})).WithAlgorithm(alg))
			ours := must(s.SignToken(pki.TypeAccess, []byte("ours")))
			if got, err := must(jose.ParseSignedCompact(ours, []jose.SignatureAlgorithm{jose.SignatureAlgorithm(alg)})).Verify(key.Public()); string(got) != "ours" {
				t.Errorf("go-jose read %q, %v", got, err)
			}

			options := (&jose.SignerOptions{EmbedJWK: true}).WithType(pki.TypeAccess).WithHeader("kid", s.ID().String()).WithHeader("note", []int{1})
			signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(alg), Key: key}, options))
			token := must(pki.ParseToken(must(must(signer.Sign([]byte("theirs"))).CompactSerialize()), pki.TypeAccess))
			if err := token.Verify(s.Public()); err != nil || string(token.Payload) != "theirs" || token.Key != s.ID() {
				t.Errorf("read %q by %s, %v", token.Payload, token.Key, err)
			}
		})
	}
}

func TestFailingSigner(t *testing.T) {
	key, _ := newKey("ES256")
	unplugged := errors.New("unplugged")
	if _, err := must(pki.NewSigner(hsm{key, unplugged})).SignToken(pki.TypeAccess, nil); !errors.Is(err, unplugged) {
		t.Errorf("got %v", err)
	}
}

func TestPSSSaltIsStandard(t *testing.T) {
	key, s := newKey("PS256")
	token := must(s.SignToken(pki.TypeAccess, nil))
	dot := strings.LastIndexByte(token, '.')
	digest := sha256.Sum256([]byte(token[:dot]))
	signature := must(base64.RawURLEncoding.DecodeString(token[dot+1:]))
	if err := rsa.VerifyPSS(key.Public().(*rsa.PublicKey), crypto.SHA256, digest[:], signature, &rsa.PSSOptions{SaltLength: 32}); err != nil {
		t.Error(err)
	}
}

func TestRefusedTokens(t *testing.T) {
	key, s := newKey("EdDSA")
	rest := `"kid":"` + s.ID().String() + `","typ":"foil-access+jwt"`
	with := func(members string) string { return rawJWS(key, "{"+members+"}", "x") }
	good := with(`"alg":"EdDSA",` + rest)
	for _, compact := range []string{good, with(`"alg":"Ed25519",` + rest)} {
		if err := must(pki.ParseToken(compact, pki.TypeAccess)).Verify(s.Public()); err != nil {
			t.Fatal(err)
		}
	}
	for name, c := range map[string]struct{ compact, want string }{
		"empty":        {"", "three parts"},
		"four parts":   {good + ".", "three parts"},
		"none":         {b64([]byte(`{"alg":"none",`+rest+`}`)) + ".eA.", `"none" is refused`},
		"nOnE":         {with(`"alg":"nOnE",` + rest), "no signature at all"},
		"HMAC":         {with(`"alg":"HS256",` + rest), `"HS256" is refused`},
		"lower case":   {with(`"alg":"eddsa",` + rest), "not supported"},
		"no alg":       {with(`"ALG":"EdDSA",` + rest), "no algorithm"},
		"two algs":     {with(`"alg":"none","alg":"EdDSA",` + rest), "duplicate"},
		"another type": {must(s.SignToken(pki.TypeStatement, nil)), "typ"},
		"no kid":       {with(`"alg":"EdDSA","typ":"foil-access+jwt"`), "kid"},
		"crit":         {with(`"alg":"EdDSA","crit":["x"],"x":1,` + rest), "crit"},
		"null crit":    {with(`"alg":"EdDSA","crit":null,` + rest), "crit"},
		"b64":          {with(`"alg":"EdDSA","b64":false,` + rest), "b64"},
		"bad UTF-8":    {with("\"alg\":\"EdDSA\",\"x\":\"\xff\"," + rest), "UTF-8"},
		"deep":         {with(`"alg":"EdDSA","x":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + "," + rest), "nested"},
		"long header":  {with(`"alg":"EdDSA","x":"` + strings.Repeat("x", pki.MaxHeader) + `",` + rest), "larger"},
		"long token":   {strings.Repeat("x", pki.MaxToken+1), "limit"},
		"newline":      {good + "\n", "signature is not base64url"},
		"padding":      {strings.Replace(good, ".eA.", ".eA==.", 1), "payload is not base64url"},
		"stray bits":   {strings.Replace(good, ".eA.", ".eB.", 1), "payload is not base64url"},
		"wrong length": {with(`"alg":"ES384",` + rest), "64 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := pki.ParseToken(c.compact, pki.TypeAccess)
			wantError(t, err, c.want)
		})
	}
}

func TestTokenNeedsItsOwnKey(t *testing.T) {
	key, s := newKey("EdDSA")
	_, other := newKey("EdDSA")
	header := func(alg string, id pki.KeyID) string {
		return `{"alg":"` + alg + `","kid":"` + id.String() + `","typ":"t"}`
	}
	for name, c := range map[string]struct {
		header string
		key    *pki.PublicKey
	}{
		"names another key":      {header("EdDSA", other.ID()), s.Public()},
		"signed by another key":  {header("EdDSA", other.ID()), other.Public()},
		"another key's alg name": {header("ES256", s.ID()), s.Public()},
	} {
		if err := must(pki.ParseToken(rawJWS(key, c.header, ""), "t")).Verify(c.key); !errors.Is(err, pki.ErrBadSignature) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	token := must(pki.ParseToken(must(s.SignToken("t", nil)), "t"))
	if token.Verify(nil) == nil || token.Verify(new(pki.PublicKey)) == nil || new(pki.Token).Verify(s.Public()) == nil {
		t.Error("a zero value verified")
	}
}

func FuzzParseToken(f *testing.F) {
	s := exampleSigner()
	good := must(s.SignToken(pki.TypeAccess, []byte("{}")))
	f.Add(good)
	f.Add(good + "\n")
	f.Fuzz(func(t *testing.T, compact string) {
		if token, err := pki.ParseToken(compact, pki.TypeAccess); err == nil && token.Verify(s.Public()) == nil && compact != good {
			t.Errorf("a second spelling verified: %q", compact)
		}
	})
}
