package pki_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

var exampleHeader = pki.MessageHeader{
	Topic: "factory/press-7/temperature",
	Time:  time.Date(2027, 3, 31, 14, 30, 0, 0, time.UTC),
	Run:   pki.RunID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
	Seq:   1,
}

// exampleKey is that of RFC 8037, appendix A.
func exampleKey() ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(must(base64.RawURLEncoding.DecodeString("nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A")))
}

func exampleSigner() *pki.Signer { return must(pki.NewSigner(exampleKey())) }

const exampleJSON = `{"alg":"EdDSA","kid":"` + exampleID + `","typ":"foil-message+jws",` +
	`"topic":"factory/press-7/temperature","time":"2027-03-31T14:30:00.000Z","run":"AAECAwQFBgcICQoLDA0ODw","seq":1}`

func TestMessageBytesAreFrozen(t *testing.T) {
	got := must(exampleSigner().SignMessage(exampleHeader, []byte("21.5")))
	if want := rawJWS(exampleKey(), exampleJSON, "21.5"); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestMessageAttachedAndDetached(t *testing.T) {
	header := exampleHeader
	header.Seq, header.Source = pki.MaxSeq, "factory/old"
	for _, alg := range allAlgorithms {
		_, s := newKey(alg)
		for _, payload := range [][]byte{{}, {0}, []byte("a.b"), bytes.Repeat([]byte{0xfb}, 10_000)} {
			body := must(s.SignMessage(header, payload))
			parts := strings.Split(string(body), ".")
			for _, m := range []*pki.Message{must(pki.ParseMessage(body, "")), must(pki.ParseMessage(payload, parts[0]+".."+parts[2]))} {
				if err := m.Verify(s.Public()); err != nil || m.MessageHeader != header || m.Key != s.ID() || !bytes.Equal(m.Payload, payload) {
					t.Errorf("%s, %d bytes: got %+v, %v", alg, len(payload), m.MessageHeader, err)
				}
				if m.SignatureHash() != sha256.Sum256(body) {
					t.Errorf("%s, %d bytes: the signature's hash is not that of the attached form", alg, len(payload))
				}
			}
			detached := must(s.SignDetached(header, payload))
			if err := must(pki.ParseMessage(payload, detached)).Verify(s.Public()); err != nil {
				t.Errorf("%s: %v", alg, err)
			}
			if err := must(pki.ParseMessage(append(payload, '\n'), detached)).Verify(s.Public()); !errors.Is(err, pki.ErrBadSignature) {
				t.Errorf("%s: another payload gave %v", alg, err)
			}
		}
	}
}

func TestNoChangedByteVerifies(t *testing.T) {
	for _, alg := range []string{"EdDSA", "ES256", "RS256"} {
		_, s := newKey(alg)
		body := must(s.SignMessage(exampleHeader, []byte("21.5")))
		for i := range body {
			for _, bit := range []byte{1, 32} {
				body[i] ^= bit
				if m, err := pki.ParseMessage(body, ""); err == nil && m.Verify(s.Public()) == nil {
					t.Errorf("%s: verified with byte %d changed", alg, i)
				}
				body[i] ^= bit
			}
		}
	}
}

func TestHighSHasTheSameHash(t *testing.T) {
	for _, alg := range []string{"ES256", "ES384", "ES512"} {
		key, s := newKey(alg)
		body := string(must(s.SignMessage(exampleHeader, []byte("x"))))
		dot := strings.LastIndexByte(body, '.') + 1
		signature := must(base64.RawURLEncoding.DecodeString(body[dot:]))
		half := signature[len(signature)/2:]
		new(big.Int).Sub(key.(*ecdsa.PrivateKey).Params().N, new(big.Int).SetBytes(half)).FillBytes(half)
		twin := must(pki.ParseMessage([]byte(body[:dot]+b64(signature)), ""))
		if err := twin.Verify(s.Public()); err != nil || twin.SignatureHash() != sha256.Sum256([]byte(body)) {
			t.Errorf("%s: the twin signature has another hash, or fails: %v", alg, err)
		}
	}
}

func TestUnsignedBodies(t *testing.T) {
	for _, body := range []string{
		"", "e", "21.5.3", "eyes.and.ears", exampleJSON, "\x00\xff", strings.Repeat("e", 1<<20),
		must(exampleSigner().SignToken(pki.TypeStatement, []byte(pki.TypeMessage))),
		rawJWS(exampleKey(), `{"alg":"EdDSA","typ":"JWT","cty":"foil-message+jws"}`, ""),
		rawJWS(exampleKey(), `{"alg":"EdDSA","typ":"JWT","inner":{"typ":"foil-message+jws"}}`, ""),
	} {
		if _, err := pki.ParseMessage([]byte(body), ""); !errors.Is(err, pki.ErrUnsigned) {
			t.Errorf("%.80q: got %v", body, err)
		}
	}
}

func changedMessage(from, to string) string {
	return rawJWS(exampleKey(), strings.Replace(exampleJSON, from, to, 1), "21.5")
}

func TestOtherLibrariesHeaders(t *testing.T) {
	for _, change := range [][2]string{
		{`"typ":"`, `"typ" : "`}, {"+jws", `\u002Bjws`}, {"/press", `\/press`}, {"{", `{"cty":"json",`}, {"{", "{\n  "},
		{"14:30:00.000Z", "16:30:00+02:00"}, {".000Z", ".000400Z"},
	} {
		m, err := pki.ParseMessage([]byte(changedMessage(change[0], change[1])), "")
		if err != nil || m.MessageHeader != exampleHeader || m.Verify(exampleSigner().Public()) != nil {
			t.Errorf("with %s: %+v, %v", change[1], m, err)
		}
	}
}

func TestMalformedMessages(t *testing.T) {
	good := rawJWS(exampleKey(), exampleJSON, "21.5")
	for name, c := range map[string]struct{ body, detached, want string }{
		"none":             {changedMessage("EdDSA", "none"), "", `"none" is refused`},
		"HMAC":             {changedMessage("EdDSA", "HS256"), "", "HMAC"},
		"two topics":       {changedMessage("{", `{"topic":"a/b",`), "", "duplicate"},
		"two types":        {changedMessage("{", `{"typ":"JWT",`), "", "duplicate"},
		"no topic":         {changedMessage(`"topic"`, `"Topic"`), "", "topic"},
		"wildcard":         {changedMessage("press-7", "+"), "", "wildcard"},
		"bad source":       {changedMessage("{", `{"source":"a/#",`), "", "source"},
		"no time":          {changedMessage(`"time"`, `"when"`), "", "time"},
		"ancient":          {changedMessage("2027", "0001"), "", "1970"},
		"short run":        {changedMessage("AAECAwQF", ""), "", "run"},
		"seq 0":            {changedMessage(`"seq":1`, `"seq":0`), "", "seq"},
		"seq 2^53+1":       {changedMessage(`"seq":1`, `"seq":9007199254740993`), "", "seq"},
		"seq as text":      {changedMessage(`"seq":1`, `"seq":"1"`), "", "seq"},
		"final newline":    {good + "\n", "", "line ends"},
		"wrapped payload":  {strings.Replace(good, ".MjEu", ".MjEu\r\n", 1), "", "payload"},
		"cut short":        {good[:200], "", "three parts"},
		"detached junk":    {"21.5", "junk", "three parts"},
		"detached payload": {"21.5", good, "nothing between"},
		"detached token":   {"", must(exampleSigner().SignToken(pki.TypeAccess, nil)), "typ"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, parse := range []func([]byte, string) (*pki.Message, error){pki.ParseMessage, pki.PeekMessage} {
				_, err := parse([]byte(c.body), c.detached)
				wantError(t, err, c.want)
			}
		})
	}
	for _, h := range []pki.MessageHeader{{Topic: "a/b"}, {Topic: "a.b", Seq: 1}, {Topic: "a/b", Seq: pki.MaxSeq + 1}} {
		if _, err := exampleSigner().SignMessage(h, nil); err == nil {
			t.Errorf("signed %+v", h)
		}
	}
}

func TestObservingCopiesNoBody(t *testing.T) {
	payload := make([]byte, 8<<20)
	body, detached := must(exampleSigner().SignMessage(exampleHeader, payload)), must(exampleSigner().SignDetached(exampleHeader, payload))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	attachedHash, detachedHash := must(pki.PeekMessage(body, "")).SignatureHash(), must(pki.ParseMessage(payload, detached)).SignatureHash()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20 || attachedHash != detachedHash {
		t.Errorf("allocated %d bytes; hashes %x and %x", used, attachedHash, detachedHash)
	}
}

func FuzzParseMessage(f *testing.F) {
	f.Add(must(exampleSigner().SignMessage(exampleHeader, make([]byte, 4000))), "")
	f.Add([]byte("x"), must(exampleSigner().SignDetached(exampleHeader, []byte("x"))))
	f.Fuzz(func(t *testing.T, body []byte, detached string) {
		parsed, err := pki.ParseMessage(body, detached)
		peeked, peekErr := pki.PeekMessage(body, detached)
		if (err == nil) != (peekErr == nil) || err == nil && parsed.SignatureHash() != peeked.SignatureHash() {
			t.Errorf("ParseMessage and PeekMessage disagree: %v, %v", err, peekErr)
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	s := exampleSigner()
	body := must(s.SignMessage(exampleHeader, make([]byte, 200)))
	b.Run("message", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			m := must(pki.ParseMessage(body, ""))
			if m.Verify(s.Public()) != nil || m.SignatureHash() == [32]byte{} {
				b.Fatal("not verified")
			}
		}
	})
	b.Run("bare Ed25519", func(b *testing.B) {
		public, signature := s.Public().Crypto().(ed25519.PublicKey), ed25519.Sign(exampleKey(), body)
		for b.Loop() {
			if !ed25519.Verify(public, body, signature) {
				b.Fatal("not verified")
			}
		}
	})
}
