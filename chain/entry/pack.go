package entry

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A batch travels packed, because consensus hashes, sends and stores each of its
// bytes several times. Numbers are varints as in encoding/binary.
//
//	packed   = count bytes item*
//	item     = 0x00 length claim
//	         | 0x01 digest(32) size delta topic:ref fields:ref
//	         | 0x02 digest(32) size delta topic:ref fields:ref signer:ref seq hash(32)
//	         | 0x03 as 0x02 less the hash, which equals the digest
//	         | 0x05, 0x06 or 0x07: as 0x01, 0x02 or 0x03, then step
//	ref      = 0 shared length suffix | n
//
// Delta is the signed distance from the previous message's time. Topics, fields
// and signers (key and run) each have a table: a ref either adds a string, which
// shares a prefix with the table's last, or names the table's nth. Nothing signs
// the packed form, and the log does not keep it.
//
// A delivery number would make each message's fields new, so the table holds them
// with the number 1, and step gives the signed distance from the previous number.
const (
	itemPlain = iota
	itemUnsigned
	itemSigned
	itemAttached     // the body is the JWS
	itemNumbered = 4 // added to any kind of message
)

// Pack returns the batch in the form in which it is sent to the ledger.
func (b *Batch) Pack() []byte {
	out := make([]byte, 0, len(b.claims)/2+16)
	out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(b.count)), uint64(len(b.claims)))
	var topics, fields, signers packTable
	var lastSeen, lastNumber int64
	var scratch []byte
	for c := range b.All() {
		if c.Kind() != KindMessage {
			out = append(binary.AppendUvarint(append(out, itemPlain), uint64(len(c))), c...)
			continue
		}
		signature, item := c.Signature(), byte(itemUnsigned)
		var hash []byte
		if signature != nil {
			if item, hash = itemSigned, signature[signerSize+8:]; [32]byte(hash) == c.Digest() {
				item, hash = itemAttached, nil
			}
		}
		shared, number := c.fields(), int64(0)
		if b.agreements {
			scratch = append(scratch[:0], shared...)
			if value := findField(scratch, tagNumber); value != nil {
				item, shared, number = item|itemNumbered, scratch, int64(binary.BigEndian.Uint64(value))
				binary.BigEndian.PutUint64(value, 1)
			}
		}
		seen := int64(binary.BigEndian.Uint64(c[seenAt:]))
		out = append(append(out, item), c[digestAt:sizeAt]...)
		out = binary.AppendUvarint(out, binary.BigEndian.Uint64(c[sizeAt:]))
		out = binary.AppendVarint(out, seen-lastSeen)
		out = fields.appendRef(topics.appendRef(out, c.Topic()), shared)
		if signature != nil {
			out = signers.appendRef(out, signature[:signerSize])
			out = binary.AppendUvarint(out, binary.BigEndian.Uint64(signature[signerSize:]))
			out = append(out, hash...)
		}
		if number != 0 {
			out, lastNumber = binary.AppendVarint(out, number-lastNumber), number
		}
		lastSeen = seen
	}
	return out
}

type packTable struct {
	refs map[string]uint64
	last []byte
}

func (t *packTable) appendRef(out, s []byte) []byte {
	if ref, ok := t.refs[string(s)]; ok {
		return binary.AppendUvarint(out, ref)
	}
	if t.refs == nil {
		t.refs = map[string]uint64{}
	}
	t.refs[string(s)] = uint64(len(t.refs) + 1)
	shared := 0
	for shared < min(len(s), len(t.last)) && s[shared] == t.last[shared] {
		shared++
	}
	t.last = append(t.last[:0], s...)
	out = binary.AppendUvarint(append(out, 0), uint64(shared))
	return append(binary.AppendUvarint(out, uint64(len(s)-shared)), s[shared:]...)
}

// Unpack reverses Pack and checks every claim. Its memory is bounded by
// MaxBatchBytes, whatever it is given.
func Unpack(packed []byte) (*Batch, error) {
	u := unpacker{reader: reader{rest: packed}}
	count, size := u.uvarint(), u.uvarint()
	switch {
	case u.short || count == 0:
		return nil, errors.New("the batch is empty")
	case count > MaxBatchClaims || size > MaxBatchBytes || len(packed) > MaxPackedBytes:
		return nil, ErrBatchFull
	}
	u.batch = &Batch{claims: make([]byte, 0, size)}
	for i := range count {
		if err := u.item(); err != nil {
			return nil, fmt.Errorf("claim %d of the batch: %w", i, err)
		}
	}
	if len(u.rest) > 0 || uint64(u.batch.Size()) != size {
		return nil, errors.New("the batch is not of the size that it states")
	}
	return u.batch, nil
}

type unpacker struct {
	reader
	batch                   *Batch
	topics, fields, signers [][]byte
	seen, number            int64
	err                     error
}

func (u *unpacker) item() error {
	item := u.byte()
	if item == itemPlain {
		return u.batch.AddEncoded(u.bytes(u.uvarint()))
	}
	kind := item &^ itemNumbered
	if kind < itemUnsigned || kind > itemAttached {
		return fmt.Errorf("item type %d: %w", item, ErrNewer)
	}
	hash := u.fixed(32)
	c := append(append(u.batch.claims, 0, 0, byte(KindMessage)), hash...)
	c = binary.BigEndian.AppendUint64(c, u.uvarint())
	u.seen += u.varint()
	c = binary.BigEndian.AppendUint64(c, uint64(u.seen))
	c = appendText16(c, u.ref(&u.topics, checkTopic))
	fields := u.ref(&u.fields, u.checkFields)
	if kind == itemUnsigned {
		c = append(c, 0)
	} else {
		c = append(append(c, 1), u.ref(&u.signers, checkSigner)...)
		c = binary.BigEndian.AppendUint64(c, u.uvarint())
		if kind == itemSigned {
			hash = u.fixed(32)
		}
		c = append(c, hash...)
	}
	c = append(c, fields...)
	if item != kind {
		u.renumber(c[len(c)-len(fields):])
	}
	if u.short {
		return errTruncated
	}
	if u.err != nil {
		return u.err
	}
	if err := checkSeen(u.seen); err != nil {
		return err
	}
	return u.batch.accept(c)
}

// renumber reads a step and writes the number that it leads to into fields.
func (u *unpacker) renumber(fields []byte) {
	u.number += u.varint()
	value := findField(fields, tagNumber)
	if value == nil || u.number < 1 || u.number > MaxNumber {
		u.err = cmp.Or(u.err, errNumber)
		return
	}
	binary.BigEndian.PutUint64(value, uint64(u.number))
}

// ref reads a reference into table. A string is checked once, as it is added.
func (u *unpacker) ref(table *[][]byte, check func([]byte) error) []byte {
	n := u.uvarint()
	if n > uint64(len(*table)) {
		u.err = errors.New("it refers to a string that the batch has not given")
		return nil
	}
	if n > 0 {
		return (*table)[n-1]
	}
	var last []byte
	if len(*table) > 0 {
		last = (*table)[len(*table)-1]
	}
	shared, suffix := u.uvarint(), u.bytes(u.uvarint())
	if shared > uint64(len(last)) {
		u.err = errors.New("it shares more than the previous string has")
		return nil
	}
	s := append(last[:shared:shared], suffix...)
	if err := check(s); err != nil {
		u.err = err
		return nil
	}
	*table = append(*table, s)
	return s
}

func checkTopic(s []byte) error { return topic.Check(string(s)) }

func (u *unpacker) checkFields(s []byte) error {
	var f Fields
	err := f.parse(s, true)
	u.batch.agreements = u.batch.agreements || f.Agreement != 0
	return err
}

func checkSigner(s []byte) error {
	if len(s) != signerSize {
		return fmt.Errorf("a key and run have %d bytes, not %d", signerSize, len(s))
	}
	return nil
}
