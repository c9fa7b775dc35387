package entry

import (
	"bytes"
	"testing"
	"time"
)

func TestDeliveryNumbersPackAsSteps(t *testing.T) {
	pack := func(fields func(i uint64) Fields) (*Batch, []byte) {
		b := new(Batch)
		for i := range uint64(1000) {
			m := Sighting("factory/bins", nil, "", time.UnixMilli(1))
			m.Fields = fields(i)
			if err := b.Add(m); err != nil {
				t.Fatal(err)
			}
		}
		packed := b.Pack()
		again, err := Unpack(packed)
		if err != nil || !bytes.Equal(again.claims, b.claims) || again.NamesAgreements() != b.NamesAgreements() {
			t.Fatalf("it unpacks as another batch: %v", err)
		}
		return again, packed
	}
	plain, small := pack(func(uint64) Fields { return Fields{} })
	numbered, large := pack(func(i uint64) Fields { return Fields{Agreement: 7, DataType: "fill", Number: 1<<40 + i} })
	if plain.NamesAgreements() || !numbered.NamesAgreements() || len(large)-len(small) > 1100 {
		t.Errorf("1,000 numbers take %d bytes, or the batch's flag is wrong", len(large)-len(small))
	}
	mixed, _ := pack(func(i uint64) Fields {
		return Fields{Agreement: 1 + i%3, Number: i % 4 * (MaxNumber / 3), Queue: "q", Keyed: &Keyed{Secret: SecretID{1}, Digest: true}}
	})
	i := uint64(0)
	for c := range mixed.All() {
		if agreement, _, number := c.Delivery(); agreement != 1+i%3 || number != i%4*(MaxNumber/3) {
			t.Fatalf("claim %d has agreement %d and number %d", i, agreement, number)
		}
		i++
	}
}

func TestBadDeliveryFieldsAreRefused(t *testing.T) {
	m, b := Sighting("a", nil, "", time.UnixMilli(1)), new(Batch)
	for _, m.Fields = range []Fields{{Number: 1}, {DataType: "fill"}, {Agreement: 1, Number: MaxNumber + 1}} {
		if b.Add(m) == nil {
			t.Errorf("%+v was taken", m.Fields)
		}
	}
	m.Fields = Fields{Agreement: 1, Number: 1}
	if err := b.Add(m); err != nil {
		t.Fatal(err)
	}
	packed := b.Pack()
	for _, step := range []byte{0, 1} { // to zero, and to minus one
		packed[len(packed)-1] = step
		if _, err := Unpack(packed); err == nil {
			t.Errorf("step %d was taken", step)
		}
	}
}
