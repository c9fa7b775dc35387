package receipt

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// fullReceipt returns a receipt in which every part is present and needed.
func fullReceipt() (*ledger, Message, *Receipt) {
	l := newLedger("example", founders[:1])
	m := sign(l.register("factory/press-7", signerOf("press")), pressTopic, reading)
	l.handOver(successors[:1])
	r := l.logged(m, pressTopic, entry.Good)
	l.pad(2)
	l.handOver(successors[1:2])
	return l, m, l.anchored(r)
}

// Flipping the lowest bit also finds base64 whose last digit has spare bits.
func eachFlip(data []byte, try func(at int, damaged []byte)) {
	for at := range data {
		damaged := bytes.Clone(data)
		damaged[at] ^= 1
		try(at, damaged)
	}
}

func TestEveryByteOfAReceiptMatters(t *testing.T) {
	l, m, r := fullReceipt()
	for name, c := range map[string]struct {
		file  []byte
		trust *Trust
	}{"genesis trust": {r.Marshal(), l.genesis}, "extended trust": {r.Marshal(), l.extended()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The verifier has seen the true receipt, so its memory is tested too.
			v := NewVerifier(c.trust)
			if got := v.Verify(m, must(Parse(c.file))); got.Code != Verified {
				t.Fatal(got)
			}
			eachFlip(c.file, func(at int, damaged []byte) {
				if r, err := Parse(damaged); err == nil {
					if got := v.Verify(m, r); got.OK() {
						t.Errorf("byte %d, after %q: %s", at, damaged[max(at-30, 0):at], got)
					} else {
						expectNoFacts(t, got)
					}
				}
			})
		})
	}
}

func TestEveryByteOfATlogProofMatters(t *testing.T) {
	l, _ := newPress()
	m := Message{Body: []byte(reading)}
	file := l.logged(m, pressTopic, entry.Unsigned).TlogProof()
	expect(t, LoggedUnsigned, m, must(Parse(file)), l.genesis)
	eachFlip(file, func(at int, damaged []byte) {
		if r, err := Parse(damaged); err == nil && Verify(m, r, l.genesis).OK() {
			t.Errorf("byte %d, after %q", at, damaged[max(at-30, 0):at])
		}
	})
}

func TestEveryByteOfATrustFileMatters(t *testing.T) {
	t.Parallel()
	l := newLedger("example", founders[:1])
	l.handOver(successors[:1])
	eachFlip(l.extended().Marshal(), func(at int, damaged []byte) {
		if _, err := ParseTrust(damaged); err == nil {
			t.Errorf("byte %d, after %q", at, damaged[max(at-30, 0):at])
		}
	})
}

func TestEveryByteOfAMessageMatters(t *testing.T) {
	l, press := newPress()
	m := signDetached(press, pressTopic, reading)
	r, v := l.logged(m, pressTopic, entry.Good), NewVerifier(l.genesis)
	eachFlip([]byte(m.Signature), func(at int, damaged []byte) {
		if got := v.Verify(Message{Body: m.Body, Signature: string(damaged)}, r); got.OK() {
			t.Errorf("byte %d of the signature: %s", at, got)
		}
	})
	// Here the tap has logged what the tamperer sent.
	eachFlip(m.Body, func(_ int, damaged []byte) {
		tampered := Message{Body: damaged, Signature: m.Signature}
		expect(t, OtherBytes, tampered, r, l.genesis)
		expectNoSigner(t, expect(t, BadSignature, tampered, l.logged(tampered, pressTopic, entry.Good), l.genesis))
	})
}

// This goes by reflection, so a field that is added and not checked fails it.
func TestEveryFieldOfAReceiptMatters(t *testing.T) {
	l, m, original := fullReceipt()
	r, v := clone(original), NewVerifier(l.extended())
	tried := 0
	var walk func(path string, field reflect.Value)
	try := func(path string, field, damaged reflect.Value) {
		sound := reflect.ValueOf(field.Interface())
		field.Set(damaged)
		if got := v.Verify(m, r); got.OK() {
			t.Errorf("%s: %s", path, got)
		}
		field.Set(sound)
		tried++
	}
	walk = func(path string, field reflect.Value) {
		switch value := field.Interface().(type) {
		case uint64:
			for _, n := range []uint64{value - 1, value + 1, 0, value + 1<<32, 1<<64 - 1} {
				try(path, field, reflect.ValueOf(n))
			}
		case string:
			for _, s := range []string{"", value + "\n", value[:len(value)-1]} {
				try(path, field, reflect.ValueOf(s))
			}
		case []byte:
			for _, b := range [][]byte{nil, value[1:], append(bytes.Clone(value), 0)} {
				try(path, field, reflect.ValueOf(b))
			}
		case [][]byte:
			for _, p := range [][][]byte{nil, value[1:], append(slices.Clone(value), value[0])} {
				try(path, field, reflect.ValueOf(p))
			}
			for i := range value {
				walk(path+"[]", field.Index(i))
			}
		case []Handover:
			try(path, field, reflect.ValueOf(value[1:]))
			try(path, field, reflect.ValueOf([]Handover{value[1], value[0]}))
			for i := range value {
				walk(path+"[]", field.Index(i))
			}
		case *Proved:
			try(path, field, reflect.Zero(field.Type()))
			walk(path, field.Elem())
		default:
			for i := range field.NumField() {
				walk(path+"."+field.Type().Field(i).Name, field.Field(i))
			}
		}
	}
	walk("receipt", reflect.ValueOf(r).Elem())
	if got := v.Verify(m, r); got.Code != Verified || tried < 50 {
		t.Errorf("after %d trials and their repair: %s", tried, got)
	}
}

// C2SP has verifiers pass over signatures of unknown keys, such as a witness's.
func TestSurplusSignatures(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	want := expect(t, Verified, m, r, l.genesis)
	r.Checkpoint = l.signedBy(slices.Concat(founders, successors))
	if got := Verify(m, r, l.genesis); !reflect.DeepEqual(got, want) {
		t.Errorf("strangers' signatures changed the verdict to %#v", got)
	}

	// A false signature under a listed key is refused, even beside a quorum.
	earlier := l.head()
	earlier.Size--
	quorum := cosignatures(l.head(), founders[:3])
	r.Checkpoint = string(l.head().Note(append(quorum, cosignatures(earlier, founders[3:])...)...))
	expect(t, Damaged, m, r, l.genesis)
	r.Checkpoint = string(l.head().Note(append(quorum, logSignature(earlier, founders[3]))...))
	expect(t, Damaged, m, r, l.genesis)
}

func TestMerkleVectors(t *testing.T) {
	vectors := os.DirFS(testneed.Vectors(t, "merkle"))
	count := 0
	must(0, fs.WalkDir(vectors, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".json") {
			return err
		}
		var c struct {
			LeafIdx, TreeSize, Size1, Size2 uint64
			LeafHash, Root, Root1, Root2    []byte
			Proof                           [][]byte
			WantErr                         bool
		}
		must(0, json.Unmarshal(must(fs.ReadFile(vectors, path)), &c))
		// Our roots and leaf hashes have 32 bytes by their type, so a case about
		// a leaf hash of another length cannot be put to us. Where short roots are
		// placeholders, hashing them keeps equal ones equal and others apart.
		if strings.HasPrefix(path, "inclusion") && len(c.LeafHash) != 32 {
			return nil
		}
		fit := func(hash []byte) [32]byte {
			if len(hash) != 32 {
				return entry.LeafHash(hash)
			}
			return [32]byte(hash)
		}
		accepted := Checkpoint{Size: c.TreeSize, Root: fit(c.Root)}.includes(c.LeafIdx, fit(c.LeafHash), c.Proof)
		if strings.HasPrefix(path, "consistency") {
			accepted = Checkpoint{Size: c.Size2, Root: fit(c.Root2)}.extends(Checkpoint{Size: c.Size1, Root: fit(c.Root1)}, c.Proof)
		}
		if accepted == c.WantErr {
			t.Errorf("%s: accepted is %t", path, accepted)
		}
		count++
		return nil
	}))
	if t.Log(count, "vectors"); count < 100 {
		t.Errorf("found only %d vectors", count)
	}
}
