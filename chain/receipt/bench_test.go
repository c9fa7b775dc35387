package receipt

import (
	"bytes"
	"crypto/ed25519"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// The first two are a pair: with the checkpoint known, a signed message and its
// proofs should cost at most 2.5 times the signature alone.

var benchPayload = strings.Repeat("x", 200)

func BenchmarkBareEd25519(b *testing.B) {
	body := sign(signerOf("press"), pressTopic, benchPayload).Body
	input, key := body[:bytes.LastIndexByte(body, '.')], keyOf("press")
	public, signature := ed25519.PublicKey(key[32:]), ed25519.Sign(key, input)
	for b.Loop() {
		if !ed25519.Verify(public, input, signature) {
			b.Fatal("bad signature")
		}
	}
}

func BenchmarkVerifyKnownCheckpoint(b *testing.B) {
	trust, m, r := benchReceipt()
	v := NewVerifier(trust)
	b.ReportAllocs()
	for b.Loop() {
		if got := v.Verify(m, r); got.Code != Verified {
			b.Fatal(got)
		}
	}
}

func BenchmarkVerifyFromFile(b *testing.B) {
	trust, m, r := benchReceipt()
	file := r.Marshal()
	for b.Loop() {
		if got := Verify(m, must(Parse(file)), trust); got.Code != Verified {
			b.Fatal(got)
		}
	}
}

// benchReceipt is from a log of 2^20 entries, so both its proofs have 20 hashes.
func benchReceipt() (*Trust, Message, *Receipt) {
	l, press := newPress()
	m := sign(press, pressTopic, benchPayload)
	index := l.log(m, pressTopic, entry.Good)
	for filler := make([]byte, 32); l.size() < 1<<20; {
		l.tree.Append(filler)
	}
	return l.genesis, m, l.receipt(index)
}
