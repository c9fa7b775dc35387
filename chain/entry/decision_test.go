package entry

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"
)

func someDecision() *Decision {
	first := time.UnixMilli(0x0102030405).UTC()
	return &Decision{First: first, Last: first.Add(time.Millisecond), Count: 3, Subject: "b/c", Action: "read", Kind: "topic",
		Resource: "a/#", Permit: true, Code: "ok", Reason: "why", Agreement: 7, Contract: 8, Policy: "v1"}
}

const frozenDecision = "09" + "0000000102030405" + "0000000102030406" + "0000000000000003" + "01" + "0000000000000007" + "0000000000000008" +
	"03622f63" + "0003612f23" + "0472656164" + "05746f706963" + "026f6b" + "027631" + "0003776879"

func TestDecisionThroughABatchIntoTheLog(t *testing.T) {
	d := someDecision()
	var b Batch
	if err := b.Add(d); err != nil {
		t.Fatal(err)
	}
	unpacked, err := Unpack(b.Pack())
	if err != nil || unpacked.Len() != 1 || unpacked.NamesAgreements() {
		t.Fatalf("got %+v, %v", unpacked, err)
	}
	for claim := range unpacked.All() {
		if got := hex.EncodeToString(claim); got != frozenDecision {
			t.Errorf("the claim is %s", got)
		}
		logged := AppendObserved(nil, d.Last, "a/guard", Unsigned, claim)
		if e, err := Parse(logged); err != nil || e.Kind != KindDecision || !reflect.DeepEqual(e.Decision, d) {
			t.Errorf("got %+v, %v", e, err)
		}
		_, _, inPlace := Observed(logged)
		want := Decided{Subject: []byte("b/c"), Resource: []byte("a/#"), Permit: true, Agreement: 7, Contract: 8}
		if got := inPlace.Decided(); !reflect.DeepEqual(got, want) || !inPlace.Seen().Equal(d.First) {
			t.Errorf("in place it reads %+v at %s", got, inPlace.Seen())
		}
		for end := range claim {
			if new(Batch).AddEncoded(claim[:end]) == nil {
				t.Errorf("its first %d bytes pass", end)
			}
		}
	}
}

func TestFaultyDecisions(t *testing.T) {
	for says, alter := range map[string]func(*Decision){
		"counts":    func(d *Decision) { d.Count = 0 },
		"before":    func(d *Decision) { d.Last = d.First.Add(-time.Second) },
		"1970":      func(d *Decision) { d.First = time.Time{} },
		"action":    func(d *Decision) { d.Action = "Read" },
		"code":      func(d *Decision) { d.Code = "" },
		"Not A Sub": func(d *Decision) { d.Subject = "Not A Subject" },
		"resource":  func(d *Decision) { d.Resource = strings.Repeat("a", MaxResource+1) },
		"UTF-8":     func(d *Decision) { d.Reason = "\xff" },
		"policy":    func(d *Decision) { d.Policy = strings.Repeat("a", MaxField+1) },
	} {
		d := someDecision()
		alter(d)
		if _, err := d.AppendClaim(nil); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

func TestDigestFieldsAreReadInPlaceAndConcealed(t *testing.T) {
	m := Sighting("a/b", nil, "", time.Now())
	m.DerivedFrom, m.Canonical = &[32]byte{1}, &[32]byte{2}
	secret := NewSecret()
	if err := secret.Conceal(m, true, 0); err != nil {
		t.Fatal(err)
	}
	claim, err := m.AppendClaim(nil)
	if err != nil {
		t.Fatal(err)
	}
	if [32]byte(Encoded(claim).DerivedFrom()) != secret.Digest([32]byte{1}) || [32]byte(Encoded(claim).Canonical()) != secret.Digest([32]byte{2}) {
		t.Errorf("the claim is %x", claim)
	}
	if read, err := parseMessage(claim, true); err != nil || !reflect.DeepEqual(read.Fields, m.Fields) {
		t.Errorf("got %+v, %v", read, err)
	}
}

func FuzzDecision(f *testing.F) {
	seed, _ := hex.DecodeString(frozenDecision)
	f.Add(seed[1:])
	f.Fuzz(func(t *testing.T, rest []byte) {
		claim := append([]byte{byte(KindDecision)}, rest...)
		d, err := parseDecision(claim)
		if err != nil {
			return
		}
		if again, err := d.AppendClaim(nil); err != nil || !bytes.Equal(again, claim) || string(Encoded(claim).Decided().Resource) != d.Resource {
			t.Errorf("%x is written back as %x: %v", claim, again, err)
		}
	})
}
