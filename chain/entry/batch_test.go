package entry

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func mixed() *Batch {
	earlier, other := plain(), plain()
	earlier.Seen, other.Topic = noon.Add(-time.Hour), "factory/bins/8"
	other.Signature = &Signature{Seq: 1, Hash: other.Digest}
	b := new(Batch)
	for _, c := range []Claim{plain(), full(), &Notice{Seen: noon, Event: "start"}, earlier, other, full()} {
		must(0, b.Add(c))
	}
	return b
}

func TestPackedBatchComesBack(t *testing.T) {
	b := mixed()
	got := must(Unpack(b.Pack()))
	if got.Len() != 6 || got.Hash() != b.Hash() {
		t.Fatalf("got %d claims with another hash", got.Len())
	}
	c := slices.Collect(got.All())[5]
	if key, _ := c.Key(); key != full().Signature.Key || string(c.Conversation()) != "c-1" || string(c.Topic()) != "factory/bins/7" || c.Digest() != full().Digest {
		t.Errorf("the last claim reads wrongly in place: %x", c)
	}
}

func TestDamagedPackingIsRefusedOrChangesTheHash(t *testing.T) {
	b := mixed()
	packed := b.Pack()
	for i := range packed {
		if _, err := Unpack(packed[:i]); err == nil {
			t.Fatalf("the first %d bytes were accepted", i)
		}
		for bit := range 8 {
			damaged := slices.Clone(packed)
			damaged[i] ^= 1 << bit
			if got, err := Unpack(damaged); err == nil && got.Hash() == b.Hash() {
				t.Fatalf("bit %d of byte %d makes no difference", bit, i)
			}
		}
	}
}

func TestBatchLimits(t *testing.T) {
	long := plain()
	long.Topic = strings.Repeat("a", 1024)
	for claim, want := range map[*Message]int{plain(): MaxBatchClaims, long: MaxBatchBytes / (2 + 52 + 1024)} {
		var b Batch
		var err error
		for err == nil {
			err = b.Add(claim)
		}
		if !errors.Is(err, ErrBatchFull) || b.Len() != want || must(Unpack(b.Pack())).Hash() != b.Hash() {
			t.Errorf("the batch took %d claims, want %d: %v", b.Len(), want, err)
		}
	}
	var b Batch
	if err := b.Add(&Message{Topic: "a"}); err == nil || b.Size() != 0 {
		t.Errorf("a claim with no time: %v", err)
	}
	if _, err := Unpack([]byte{1, 0xff, 0xff, 0xff, 0x7f}); !errors.Is(err, ErrBatchFull) {
		t.Errorf("a batch that states a huge size: %v", err)
	}
}

// Whatever Unpack accepts is read in place without further checks.
func FuzzUnpack(f *testing.F) {
	f.Add(mixed().Pack())
	f.Fuzz(func(t *testing.T, packed []byte) {
		b, err := Unpack(packed)
		if err != nil {
			return
		}
		var again Batch
		for c := range b.All() {
			if err := again.AddEncoded(c); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(must(Unpack(again.Pack())).claims, b.claims) {
			t.Fatal("packing changed the claims")
		}
	})
}

func ExampleBatch() {
	var batch Batch
	for _, reading := range []string{"41", "42"} {
		if err := batch.Add(Sighting("factory/bins/7", []byte(reading), "", time.Now())); err != nil {
			panic(err)
		}
	}
	for claim := range batch.All() {
		fmt.Printf("%s %.4x\n", claim.Topic(), claim.Digest())
	}
	// Output:
	// factory/bins/7 3d914f93
	// factory/bins/7 73475cb4
}
