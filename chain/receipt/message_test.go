package receipt

import (
	"bytes"
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/base64"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

func expectReason(t *testing.T, v Verdict, want string) {
	t.Helper()
	if !strings.Contains(v.Reason, want) {
		t.Errorf("the reason is %q, and lacks %q", v.Reason, want)
	}
}

func expectNoSigner(t *testing.T, v Verdict) {
	t.Helper()
	if v.Subject != "" || v.Member != "" || v.Key != (pki.KeyID{}) || v.Seq != 0 || v.Source != "" || v.Payload != nil {
		t.Errorf("the verdict names a signer that was not proved: %#v", v)
	}
}

func expectNoFacts(t *testing.T, v Verdict) {
	t.Helper()
	if !reflect.DeepEqual(v, Verdict{Code: v.Code, Reason: v.Reason}) {
		t.Errorf("the verdict carries what was not proved: %#v", v)
	}
}

func TestVerifiedVerdict(t *testing.T) {
	for name, sign := range map[string]func(*pki.Signer, string, string) Message{"body": sign, "detached": signDetached} {
		t.Run(name, func(t *testing.T) {
			l, press := newPress()
			m := sign(press, pressTopic, reading)
			m.Topic = "factory.press-7.temperature"
			got := expect(t, Verified, m, l.logged(m, pressTopic, entry.Good), l.genesis)
			want := Verdict{
				Code: Verified, Reason: "verified: factory/press-7 signed it for " + pressTopic,
				Ledger: l.name, Index: 4, Logged: founded.Add(4 * time.Second), Observer: "carrier/tap", Topic: pressTopic,
				Subject: "factory/press-7", Member: "factory", Key: press.ID(),
				Signed: founded, Run: header("").Run, Seq: 7, Payload: []byte(reading),
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %#v\nwant %#v", got, want)
			}
		})
	}
}

func TestOnlyTwoCodesAreAYes(t *testing.T) {
	for code := range words {
		if got := code.Verdict("").OK(); got != (code == Verified || code == LoggedUnsigned) {
			t.Errorf("%s: OK is %t", code, got)
		}
	}
	if (Verdict{}).OK() {
		t.Error("the zero verdict is a yes")
	}
}

func TestACompromiseCountsFromItsTimeOn(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	v := expect(t, Verified, m, l.logged(m, pressTopic, entry.Good), l.genesis)
	for since, want := range map[time.Time]Code{{}: Verified, v.Logged.Add(time.Millisecond): Verified, v.Logged: KeyCompromised} {
		got := v.WithCompromise(since)
		if got.Code != want || !got.CompromisedSince.Equal(since) || (got.Payload != nil) != got.OK() {
			t.Errorf("since %v: %#v", since, got)
		}
	}
}

func TestOtherAlgorithms(t *testing.T) {
	for _, alg := range []string{"ES256", "ES384", "ES512", "PS256"} {
		l, _ := newPress()
		s := l.register("factory/"+alg, must(pki.NewSigner(must(pki.GenerateKey(alg)))))
		m := sign(s, pressTopic, reading)
		expect(t, Verified, m, l.logged(m, pressTopic, entry.Good), l.genesis)
	}
}

func TestBothFormsOfAnECDSASignatureAreOneSignature(t *testing.T) {
	l, _ := newPress()
	m := signDetached(l.register("factory/ec", must(pki.NewSigner(must(pki.GenerateKey("ES256"))))), pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	head, text, _ := strings.Cut(m.Signature, "..")
	raw := must(base64.RawURLEncoding.DecodeString(text))
	new(big.Int).Sub(elliptic.P256().Params().N, new(big.Int).SetBytes(raw[32:])).FillBytes(raw[32:])
	m.Signature = head + ".." + base64.RawURLEncoding.EncodeToString(raw)
	expect(t, Verified, m, r, l.genesis)
}

func TestTheEntryMustMatchTheSignatureInHand(t *testing.T) {
	l, press := newPress()
	other := l.register("recycler/scale", signerOf("scale"))
	m := sign(press, pressTopic, reading)
	for name, lie := range map[string]func(*entry.Message){
		"key":      func(c *entry.Message) { c.Signature.Key = other.ID() },
		"run":      func(c *entry.Message) { c.Signature.Run[0]++ },
		"sequence": func(c *entry.Message) { c.Signature.Seq++ },
		"hash":     func(c *entry.Message) { c.Signature.Hash[31]++ },
	} {
		t.Run(name, func(t *testing.T) {
			expectNoFacts(t, expect(t, OtherBytes, m, l.logged(m, pressTopic, entry.Good, lie), l.genesis))
		})
	}
	bare := l.logged(m, pressTopic, entry.Unsigned, func(c *entry.Message) { c.Signature = nil })
	expectNoFacts(t, expect(t, OtherBytes, m, bare, l.genesis))
}

// A lookup cannot tell these sightings from true ones, so they must do no harm.
func TestLiesThatALookupCannotSeeSpoilNothing(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	for _, lie := range []func(*entry.Message){
		func(c *entry.Message) { c.Size = 1 },
		func(c *entry.Message) { c.Keyed = &entry.Keyed{Secret: entry.SecretID{1}, Digest: true, Levels: 2} },
	} {
		expect(t, Verified, m, l.logged(m, pressTopic, entry.Good, lie), l.genesis)
	}
}

func TestASignatureThatIsNotInHandNamesNoSigner(t *testing.T) {
	l, press := newPress()
	detached, whole := signDetached(press, pressTopic, reading), sign(press, pressTopic, reading)
	expectNoSigner(t, expect(t, LoggedUnsigned, Message{Body: detached.Body}, l.logged(detached, pressTopic, entry.Good), l.genesis))

	r := l.logged(whole, pressTopic, entry.Good)
	digest := sha256.Sum256(whole.Body)
	expectNoSigner(t, expect(t, LoggedUnsigned, Message{Digest: &digest}, r, l.genesis))
	expect(t, Verified, Message{Body: whole.Body, Digest: &digest}, r, l.genesis)
	expect(t, OtherBytes, Message{Digest: &[32]byte{1}}, r, l.genesis)
}

func TestAMalformedSignedMessageIsNeverUnsigned(t *testing.T) {
	l, press := newPress()
	good := sign(press, pressTopic, reading).Body
	head, rest, _ := bytes.Cut(good, []byte("."))
	named := func(alg string) []byte {
		json := bytes.Replace(must(base64.RawURLEncoding.DecodeString(string(head))), []byte("EdDSA"), []byte(alg), 1)
		return []byte(base64.RawURLEncoding.EncodeToString(json) + "." + string(rest))
	}
	for name, m := range map[string]Message{
		"cut short":        {Body: good[:len(good)-9]},
		"only a header":    {Body: head},
		"final newline":    {Body: []byte(string(good) + "\n")},
		"none":             {Body: named("none")},
		"HMAC":             {Body: named("HS256")},
		"detached rubbish": {Body: []byte(reading), Signature: "rubbish"},
	} {
		t.Run(name, func(t *testing.T) {
			expectNoSigner(t, expect(t, BadSignature, m, l.logged(m, pressTopic, entry.Unsigned), l.genesis))
		})
	}
}

func TestUnsignedMessages(t *testing.T) {
	l, _ := newPress()
	for _, body := range [][]byte{nil, {0, 0xff}, []byte(reading)} {
		r := l.logged(Message{Body: body}, pressTopic, entry.Unsigned)
		expect(t, LoggedUnsigned, Message{Body: body}, r, l.genesis)
		expect(t, LoggedUnsigned, Message{Body: body, Topic: pressTopic}, r, l.genesis)
		expectNoFacts(t, expect(t, OtherBytes, Message{Body: body, Topic: "factory/elsewhere"}, r, l.genesis))
	}
	expect(t, NotLogged, Message{}, nil, l.genesis)
	expect(t, OtherBytes, Message{Body: l.entries[2]}, l.receipt(2), l.genesis)
}

func TestAGatewayVouchesInItsOwnName(t *testing.T) {
	l, _ := newPress()
	h := header("factory/signed/boiler")
	h.Source = "factory/boiler"
	m := Message{Body: must(l.register("factory/gateway", signerOf("gateway")).SignMessage(h, []byte(reading)))}
	v := expect(t, Verified, m, l.logged(m, h.Topic, entry.Good), l.genesis)
	expectReason(t, v, "the gateway factory/gateway, not the device, vouches")
	if v.Source != h.Source {
		t.Errorf("the source is %q", v.Source)
	}
}

func TestKeyedEntries(t *testing.T) {
	const on = "factory/badges/ada/door"
	secret, other := entry.Secret{1}, entry.Secret{2}
	l, press := newPress()
	signed, unsigned := sign(press, on, reading), Message{Body: []byte(reading), Topic: on}
	for _, c := range []struct {
		digest bool
		levels uint32
	}{{true, 0}, {false, 1 << 2}, {true, 1 << 2}} {
		conceal := func(m *entry.Message) { must(0, secret.Conceal(m, c.digest, c.levels)) }
		for want, m := range map[Code]Message{Verified: signed, LoggedUnsigned: unsigned} {
			standing := map[Code]entry.Standing{Verified: entry.Good}[want]
			r := l.logged(m, on, standing, conceal)

			m.Secrets = []entry.Secret{other}
			v := expect(t, SecretNeeded, m, r, l.genesis)
			expectReason(t, v, secret.ID().String())
			if v.Secret != secret.ID() {
				t.Errorf("the verdict asks for secret %s", v.Secret)
			}

			m.Secrets = []entry.Secret{other, secret}
			if v := expect(t, want, m, r, l.genesis); v.Topic != on {
				t.Errorf("the topic is %q", v.Topic)
			}
			moved := m
			moved.Topic = "factory/badges/bob/door"
			expect(t, map[Code]Code{Verified: WrongTopic, LoggedUnsigned: OtherBytes}[want], moved, r, l.genesis)
			m.Body = []byte(string(m.Body) + "\n")
			expectReason(t, expect(t, OtherBytes, m, r, l.genesis), "final newline")
		}
	}
}

func TestNearMisses(t *testing.T) {
	l, _ := newPress()
	for _, c := range []struct{ logged, inHand, want string }{
		{"a", "a\n", "an added final newline"},
		{"a", "a\r\n", "an added final newline"},
		{"", "\n", "an added final newline"},
		{"a\n", "a", "a missing final newline"},
		{"a\r\nb\r\n", "a\r\nb", "a missing final newline"},
		{"a\nb\n", "a\r\nb\r\n", "CRLF line ends in place of LF"},
		{"a\r\nb", "a\nb", "LF line ends in place of CRLF"},
		{"a", bom + "a", "an added byte order mark"},
		{bom + "a", "a", "a missing byte order mark"},
		{"a\nb", bom + "a\r\nb\r\n", "CRLF line ends in place of LF and an added final newline and an added byte order mark"},
		{"a", "\xff\xfea\x00\r\x00\n\x00", "being saved as UTF-16 and an added final newline"},
		{"a", "a ", ""},
		{"a", "b\n", ""},
	} {
		r := l.logged(Message{Body: []byte(c.logged)}, pressTopic, entry.Unsigned)
		v := expect(t, OtherBytes, Message{Body: []byte(c.inHand)}, r, l.genesis)
		expectReason(t, v, c.want)
		if v.Difference != c.want {
			t.Errorf("%q for %q: the difference is %q, want %q", c.inHand, c.logged, v.Difference, c.want)
		}
	}
}

func TestEntriesFromTheFuture(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	encoded := l.entries[l.log(m, pressTopic, entry.Good)]
	expect(t, Verified, m, l.receipt(l.appendEncoded(append(bytes.Clone(encoded), 0x7f, 0, 1, 'x'))), l.genesis)
	expect(t, NewerFormat, m, l.receipt(l.appendEncoded(append([]byte{2}, encoded[1:]...))), l.genesis)
}

func TestADeliveryIsWhatWasSignedWhateverWasLogged(t *testing.T) {
	for discrepancy, lie := range map[string]func(*entry.Message){
		"":                     func(c *entry.Message) { c.Number, c.DataType, c.DerivedFrom = 5, "fill", &[32]byte{1} },
		"logged under 43":      func(c *entry.Message) { c.Agreement = 43 },
		"logged as 6":          func(c *entry.Message) { c.Number = 6 },
		`logged as "weight"`:   func(c *entry.Message) { c.DataType = "weight" },
		"from another message": func(c *entry.Message) { c.DerivedFrom = &[32]byte{2} },
	} {
		l, press := newPress()
		h := header(pressTopic)
		h.Agreement, h.Number, h.DataType, h.DerivedFrom, h.Sealed = 42, 5, "fill", &[32]byte{1}, pki.SealedFields
		m := Message{Body: must(press.SignMessage(h, []byte(reading)))}
		v := expect(t, Verified, m, l.logged(m, pressTopic, entry.Good, lie), l.genesis)
		if v.Under != 42 || v.Number != 5 || v.DataType != "fill" || v.DerivedFrom != "01"+strings.Repeat("0", 62) || v.Sealed != pki.SealedFields {
			t.Errorf("got %#v", v)
		}
		if (v.Discrepancy == "") != (discrepancy == "") {
			t.Errorf("the discrepancy is %q, want %q", v.Discrepancy, discrepancy)
		}
		expectReason(t, v, discrepancy)
	}
}
