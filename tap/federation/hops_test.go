package federation

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func newKey(t testing.TB) *pki.Signer {
	t.Helper()
	private, err := pki.GenerateKey("EdDSA")
	if err != nil {
		t.Fatal(err)
	}
	key, err := pki.NewSigner(private)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// sealed returns an envelope that has a hop by each signer, whatever its order says.
func sealed(t testing.TB, o order, body string, signers ...*pki.Signer) (data []byte) {
	t.Helper()
	e, first := &envelope{body: []byte(body)}, &o
	for _, signer := range signers {
		var err error
		if data, err = e.stamp(signer, first); err != nil {
			t.Fatal(err)
		}
		chain, _, _ := bytes.Cut(data, []byte("\n"))
		e.hops, first = strings.Split(string(chain), " "), nil
	}
	return data
}

func members(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("m", i))
	}
	return names
}

func TestEnvelopes(t *testing.T) {
	key := newKey(t)
	along := func(onTopic string, hops int, path ...string) []byte {
		return sealed(t, order{Topic: onTopic, Path: path, Seq: 1}, "a\nb", slices.Repeat([]*pki.Signer{key}, hops)...)
	}
	good := along("m0/t", 3, members(4)...)
	chain, rest, _ := strings.Cut(string(good), "\n")
	hops := strings.Split(chain, " ")
	message, err := key.SignMessage(pki.MessageHeader{Topic: "m0/t", Seq: 1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	sized := func(n int) []byte {
		return sealed(t, order{Topic: "m0/t", Path: members(2), Seq: 1}, strings.Repeat("x", n), key)
	}
	for i, c := range []struct {
		data []byte
		want string
	}{
		{good, ""},
		{along("m0/t", maxHops, members(maxHops+1)...), ""},
		{along("m0/t", maxHops+1, members(maxHops+2)...), "more than 8 hops"},
		{along("m0/t", 1, members(maxHops+2)...), "at most 8 hops"},
		{along("m0/t", 2, "m0", "m1"), "more hops than its path"},
		{along("m0/t", 2, "m0", "m1", "m0"), "through m0 twice"},
		{along("m1/t", 1, "m0", "m2"), "topic's owner"},
		{along("m0/agreements/7/m2/t", 1, "m0", "m1"), "not one that is forwarded"},
		{along("m0/#", 1, "m0", "m1"), "not one that is forwarded"},
		{append(slices.Clone(good), 'c'), "hop 1 was signed for something else"},
		{[]byte(chain + "\nx" + rest), "hop 1 was signed for something else"},
		{[]byte(hops[0] + " " + hops[2] + "\n" + rest), "hop 2 was signed for something else"},
		{[]byte(hops[1] + " " + hops[2] + "\n" + rest), "hop 1 was signed for something else"},
		{[]byte(string(message) + "\n" + rest), "typ"},
		{message, "not an envelope"},
		{sized(maxBody), ""},
		{sized(maxBody + 1), "its body is over"},
		{[]byte(chain + "\n" + strings.Repeat("x", maxSignature+1) + rest), "its signature"},
		{[]byte(strings.Repeat("x", maxChain+1) + "\n" + rest), "longer than"},
	} {
		if _, err := parseEnvelope(c.data); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}

// The file was written from docs/federation.md with OpenSSL, and its keys' seeds are all ones and all twos.
func TestVersion1IsRead(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.envelope")
	if err != nil {
		t.Fatal(err)
	}
	e, err := parseEnvelope(data)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %s %s %d %d %s", e.Topic, e.Path, e.Run, e.Seq, len(e.tokens), e.body)
	if got != `factory/bins/1 [factory carrier recycler] AAECAwQFBgcICQoLDA0ODw 7 2 {"value":87}` {
		t.Error(got)
	}
	for i, token := range e.tokens {
		key, err := pki.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{byte(i + 1)}, ed25519.SeedSize)))
		if err != nil || token.Verify(key.Public()) != nil {
			t.Errorf("hop %d does not verify: %v", i+1, err)
		}
	}
}

// Whatever is read can be passed on, and has somewhere to go that it has not been.
func FuzzEnvelope(f *testing.F) {
	key := newKey(f)
	f.Add(sealed(f, order{Topic: "m0/t", Path: members(2), Seq: 1}, "", key))
	f.Add(sealed(f, order{Topic: "m0/t", Path: members(4), Seq: 9}, "\n\x00", key, key))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := parseEnvelope(data)
		if err != nil {
			return
		}
		if slices.Contains(e.Path[:len(e.hops)], e.holder()) {
			t.Fatalf("it goes round: %v", e.Path)
		}
		stamped, err := e.stamp(key, nil)
		if err != nil {
			t.Fatal(err)
		}
		next, err := parseEnvelope(stamped)
		if (err != nil) != (e.holder() == e.destination()) || err == nil && (next.mark() != e.mark() || next.digest() != e.digest()) {
			t.Fatalf("after hop %d of %v: %v", len(e.hops)+1, e.Path, err)
		}
	})
}

func TestIntersect(t *testing.T) {
	patterns, topics, stems := []string{"#"}, []string(nil), []string{""}
	for depth := range 4 {
		var longer []string
		for _, stem := range stems {
			longer = append(longer, stem+"a/", stem+"b/", stem+"+/")
		}
		for _, stem := range longer {
			if depth < 3 {
				patterns = append(patterns, stem+"#", strings.TrimSuffix(stem, "/"))
			}
			topics = append(topics, strings.ReplaceAll(strings.TrimSuffix(stem, "/"), "+", "c"))
		}
		stems = longer
	}
	for _, a := range patterns {
		for _, b := range patterns {
			both, ok := intersect(a, b)
			for _, name := range topics {
				if (ok && topic.Match(both, name)) != (topic.Match(a, name) && topic.Match(b, name)) {
					t.Fatalf("%s and %s give %q, %t, which is wrong for %s", a, b, both, ok, name)
				}
			}
		}
	}
}

func TestValidate(t *testing.T) {
	home, theirs := tap.Broker{URL: "amqp://localhost/home"}, tap.Broker{URL: "amqp://localhost/theirs"}
	var crowd []Peer
	for _, name := range members(maxPeers + 1) {
		crowd = append(crowd, Peer{Member: name})
	}
	for want, peers := range map[string][]Peer{
		"":                   append(crowd[:maxPeers-1:maxPeers-1], Peer{Member: "far", Via: members(maxHops - 1), Broker: theirs}),
		"1 to 256 peers":     crowd,
		"at most 8 hops":     {{Member: "m0"}, {Member: "far", Via: members(maxHops)}},
		"listed twice":       {{Member: "m0"}, {Member: "m0"}},
		"through m1 twice":   {{Member: "m0"}, {Member: "m1", Via: members(2)}},
		"no via of its own":  {{Member: "m0", Via: []string{"m1"}}, {Member: "m1", Via: []string{"m0"}}},
		"push needs":         {{Member: "m0", Push: true}},
		"is the home broker": {{Member: "m0", Broker: home}},
		"needs no exchange":  {{Member: "m0", Broker: tap.Broker{URL: theirs.URL, Exchange: "events"}}},
		"must be AMQP":       {{Member: "m0", Broker: tap.Broker{URL: "mqtt://localhost"}}},
	} {
		if err := (Config{Dir: "d", Home: home, Peers: peers}).Validate(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	looping := Config{Dir: "d", Home: home, Source: tap.Broker{URL: home.URL, Prefix: "factory"}, Peers: crowd[:1]}
	if err := looping.Validate(); err == nil || !strings.Contains(err.Error(), "would count as your own") {
		t.Errorf("home as a source with a prefix: %v", err)
	}
}
