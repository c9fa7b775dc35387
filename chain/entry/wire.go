package entry

import (
	"encoding/binary"
	"errors"
	"time"
)

var errTruncated = errors.New("it is cut short")

// A reader takes fields off the front of a byte string. Reading past the end
// gives zeros and sets short, so that a parser checks once, after its last read.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) fail() {
	r.rest, r.short = nil, true
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// fixed is bytes for a field of at most 64 bytes that the caller will index.
func (r *reader) fixed(n uint64) []byte {
	if b := r.bytes(n); !r.short {
		return b
	}
	return zeros[:n:n]
}

var zeros [64]byte

func (r *reader) byte() byte      { return r.fixed(1)[0] }
func (r *reader) uint16() uint16  { return binary.BigEndian.Uint16(r.fixed(2)) }
func (r *reader) uint64() uint64  { return binary.BigEndian.Uint64(r.fixed(8)) }
func (r *reader) time() time.Time { return readTime(r.fixed(8)) }
func (r *reader) text8() []byte   { return r.bytes(uint64(r.byte())) }
func (r *reader) text16() []byte  { return r.bytes(uint64(r.uint16())) }

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) varint() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func readTime(b []byte) time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(b))).UTC()
}

func appendTime(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(t.UnixMilli()))
}

func appendText8(dst []byte, s string) []byte {
	return append(append(dst, byte(len(s))), s...)
}

func appendText16[T string | []byte](dst []byte, s T) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}
