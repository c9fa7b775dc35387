package entry

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

var noon = time.Date(2031, 3, 4, 12, 0, 0, 0, time.UTC)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func plain() *Message { return Sighting("factory/bins/7", []byte("42"), "", noon) }

func full() *Message {
	m := plain()
	m.Signature = &Signature{Key: pki.KeyID{1}, Run: pki.RunID{2}, Seq: 3, Hash: [32]byte{4}}
	m.Fields = Fields{
		BrokerUser: "press", Vhost: "/", Queue: "q", Delivery: true, Redelivered: true, Conversation: "c-1",
		DerivedFrom: &[32]byte{5}, Checked: CheckedFalse, Keyed: &Keyed{Secret: SecretID{6}, Digest: true, Levels: 4},
	}
	return m
}

func node(name string) Node {
	key := func() NodeKey { return NodeKey(must(pki.GenerateKey("EdDSA")).Public().(ed25519.PublicKey)) }
	return Node{Name: name, Member: name, Validator: true, PeerKey: key(), ConsensusKey: key(), CheckpointKey: key(), LogKey: key()}
}

func samples() []*Entry {
	key := must(pki.NewSigner(must(pki.GenerateKey("ES256")))).Public()
	return []*Entry{
		{Kind: KindGenesis, Genesis: &Genesis{Name: "dev", Rules: 1, Members: []Member{{Name: "a", Admins: []*pki.PublicKey{key}}}, Roster: Roster{node("a")}}},
		{Kind: KindHandover, Handover: &Handover{Number: 1, Roster: Roster{node("a"), node("b")}}},
		{Kind: KindSeal, Seal: []byte("note")},
		{Kind: KindKey, Key: &Key{Subject: "a/press", Key: key}},
		{Kind: KindStatement, Statement: &Statement{Outcome: 7, Subject: "a", JWS: "x.y.z"}},
		{Kind: KindMessage, Observer: "a/tap", Message: plain()},
		{Kind: KindMessage, Observer: "a/tap", Message: full(), Standing: Revoked},
		{Kind: KindNotice, Observer: "a/tap", Notice: &Notice{Seen: noon, Event: "queue-vanished", Detail: "é"}},
	}
}

func TestEveryKindComesBack(t *testing.T) {
	for _, e := range samples() {
		e.Time = noon
		encoded := must(e.Marshal())
		got := must(Parse(encoded))
		if !bytes.Equal(must(got.Marshal()), encoded) || e.Kind >= KindStatement && !reflect.DeepEqual(got, e) {
			t.Errorf("%s: got %+v, want %+v", e.Kind, got, e)
		}
	}
}

func TestMessageBytesAreFrozen(t *testing.T) {
	want := "01" + "06" + "000001c174545600" + "05" + hex.EncodeToString([]byte("a/tap")) + "00" +
		"06" + "73475cb40a568e8da8a045ced110137e159f890ac4da883b6b17dc651b3a8049" + "0000000000000002" + "000001c174545600" +
		"000e" + hex.EncodeToString([]byte("factory/bins/7")) + "00"
	if got := hex.EncodeToString(must((&Entry{Kind: KindMessage, Time: noon, Observer: "a/tap", Message: plain()}).Marshal())); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestUnknownFields(t *testing.T) {
	claim := must(plain().AppendClaim(nil))
	for tag, readable := range map[byte]bool{0x7f: true, 0xff: false} {
		extended := append(slices.Clone(claim), tag, 0, 1, 'x')
		if _, err := Parse(AppendObserved(nil, noon, "a", Unsigned, extended)); (err == nil) != readable || !readable && !errors.Is(err, ErrNewer) {
			t.Errorf("reading tag %#x: %v", tag, err)
		}
		if err := new(Batch).AddEncoded(extended); !errors.Is(err, ErrNewer) {
			t.Errorf("logging tag %#x: %v", tag, err)
		}
	}
}

func TestMalformedEntriesAreRefused(t *testing.T) {
	unsigned, signed := must(plain().AppendClaim(nil)), must(full().AppendClaim(nil))
	with := func(fields ...byte) []byte {
		return AppendObserved(nil, noon, "a", Unsigned, append(slices.Clone(unsigned), fields...))
	}
	for want, encoded := range map[string][]byte{
		"10 to 65535":           {Version},
		"newer version":         append([]byte{2}, with()[1:]...),
		"unsigned does not fit": AppendObserved(nil, noon, "a", Unsigned, signed),
		"good does not fit":     AppendObserved(nil, noon, "a", Good, unsigned),
		"its member":            AppendObserved(nil, noon, "A B", Unsigned, unsigned),
		"cut short":             AppendObserved(nil, noon, "a", Unsigned, unsigned[:40]),
		"out of order":          with(tagDelivery, 0, 0, tagDelivery, 0, 0),
		"malformed":             with(tagQueue, 0, 0),
		"not UTF-8":             with(tagQueue, 0, 1, 0xff),
		"missing":               append(appendHeader(nil, KindKey, noon), `{"subject":"a"}`...),
	} {
		if _, err := Parse(encoded); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestNobodyCountsTwiceOnARoster(t *testing.T) {
	a := node("a")
	for want, change := range map[string]func(*Node){
		"two nodes are named": func(n *Node) { n.Name = "a" },
		"two validators":      func(n *Node) { n.Member = "a" },
		"lists twice":         func(n *Node) { n.CheckpointKey = a.LogKey },
		"missing or unusable": func(n *Node) { n.PeerKey = NodeKey{} },
		"not host:port":       func(n *Node) { n.Address = "host" },
	} {
		b := node("b")
		change(&b)
		if err := (Roster{a, b}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for validators, want := range []int{1: 1, 2, 3, 3, 4, 5, 5} {
		if got := append(slices.Repeat(Roster{a}, validators), Node{}).Quorum(); validators > 0 && got != want {
			t.Errorf("the quorum of %d is %d, want %d", validators, got, want)
		}
	}
}

func TestConcealedClaimShowsNeitherBodyNorPerson(t *testing.T) {
	secret, m := Secret{1}, Sighting("city/doors/ada/state", []byte(`{"open":true}`), "", noon)
	digest := m.Digest
	must(0, secret.Conceal(m, true, 1<<2))
	claim := must(m.AppendClaim(nil))
	if bytes.Contains(claim, digest[:]) || bytes.Contains(claim, []byte("ada")) || m.Size != 0 {
		t.Errorf("the claim gives something away: %+v", m)
	}
	if m.Digest != secret.Digest(digest) || m.Digest == (Secret{2}).Digest(digest) || m.Topic != secret.Topic("city/doors/ada/state", 1<<2) {
		t.Error("the secret's holder, and only its holder, must find the claim")
	}
	if secret.Conceal(plain(), false, 1) == nil || secret.Conceal(m, true, 0) == nil {
		t.Error("the owner's level was keyed, or a claim was keyed twice")
	}
	if printed := fmt.Sprintf("%x %v", secret, secret); strings.Count(printed, "secret "+secret.ID().String()) != 2 {
		t.Errorf("printing a secret gives %s", printed)
	}
}

func FuzzParse(f *testing.F) {
	for _, e := range samples() {
		f.Add(must(e.Marshal()))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if e, err := Parse(encoded); err == nil {
			if again, err := e.Marshal(); err != nil && len(again) <= MaxSize {
				t.Fatalf("what was read cannot be written: %v", err)
			}
		}
	})
}

func TestOnlyASignatureIsChecked(t *testing.T) {
	signed := plain()
	signed.Signature = full().Signature
	for _, c := range []struct {
		m     *Message
		value []byte
		valid bool
	}{{signed, []byte{1}, true}, {signed, []byte{2}, true}, {signed, []byte{0}, false}, {signed, []byte{3}, false}, {signed, []byte{1, 1}, false}, {plain(), []byte{1}, false}} {
		claim := append(append(must(c.m.AppendClaim(nil)), 11, 0, byte(len(c.value))), c.value...)
		if err := new(Batch).AddEncoded(claim); (err == nil) != c.valid {
			t.Errorf("%v, signed %t: %v", c.value, c.m == signed, err)
		}
	}
}
