package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/golang/snappy"
	"golang.org/x/mod/sumdb/tlog"
)

const (
	formatVersion = 1
	formatLine    = "counterfoil store %d\n"

	formatFile  = "FORMAT"
	entriesFile = "entries"
	reachFile   = "reach"
	stateDir    = "state"
	backupDir   = "backup.tmp"
)

// The first byte of a database key says what it holds. Integers are big-endian.
const (
	spaceBundle = 'b' // bundle number: its record
	spaceHead   = 'h' // size, root, length of the entries file, meta
	spaceLocal  = 'l' // name: a node-local value
	spaceState  = 's' // name: a value of the state
	spaceTail   = 't' // index: the entries from there that one commit left in the partial bundle
)

var headKey = []byte{spaceHead}

func namedKey(space byte, name string) []byte {
	return append(append(make([]byte, 0, 1+len(name)), space), name...)
}

func numberedKey(space byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 9), space), n)
}

func encodeHead(head Head, end int64) []byte {
	b := binary.BigEndian.AppendUint64(nil, head.Size)
	b = append(b, head.Root[:]...)
	b = binary.BigEndian.AppendUint64(b, uint64(end))
	return append(b, head.Meta...)
}

func decodeHead(b []byte) (head Head, end int64, ok bool) {
	if len(b) < 48 {
		return Head{}, 0, false
	}
	head = Head{Size: binary.BigEndian.Uint64(b), Root: [32]byte(b[8:40])}
	if len(b) > 48 {
		head.Meta = b[48:]
	}
	return head, int64(binary.BigEndian.Uint64(b[40:])), true
}

// record is what the database knows of a full bundle. The checksum is kept
// here and not in the file, so that an intact frame in the wrong place, or from
// a commit that never finished, fails it too.
type record struct {
	offset   int64
	length   uint32
	checksum uint32
	// hashes[h] is the root of the 2^h bundles that end with this one. Every
	// node of the tree above the bundles is in exactly one record.
	hashes []tlog.Hash
}

func (r *record) encode() []byte {
	b := make([]byte, 0, 16+len(r.hashes)*tlog.HashSize)
	b = binary.BigEndian.AppendUint64(b, uint64(r.offset))
	b = binary.BigEndian.AppendUint32(b, r.length)
	b = binary.BigEndian.AppendUint32(b, r.checksum)
	for _, hash := range r.hashes {
		b = append(b, hash[:]...)
	}
	return b
}

func decodeRecord(number uint64, b []byte) (*record, bool) {
	count := 1 + bits.TrailingZeros64(number+1)
	if len(b) != 16+count*tlog.HashSize {
		return nil, false
	}
	r := &record{
		offset:   int64(binary.BigEndian.Uint64(b)),
		length:   binary.BigEndian.Uint32(b[8:]),
		checksum: binary.BigEndian.Uint32(b[12:]),
		hashes:   make([]tlog.Hash, count),
	}
	for i := range r.hashes {
		r.hashes[i] = tlog.Hash(b[16+i*tlog.HashSize:])
	}
	return r, r.offset >= 0 && r.length >= frameHeader && r.length <= maxFrame
}

// A frame of the entries file is a codec byte, the payload's length in four
// bytes, and the payload: a compressed bundle. The length lets the file be
// read without the database. Snappy takes about a quarter of the time of zstd
// at its fastest, for a fifth more bytes.
const (
	frameHeader = 5
	maxFrame    = 2 * bundleWidth * MaxEntrySize
	codecSnappy = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(frame []byte) uint32 { return crc32.Checksum(frame, castagnoli) }

func appendFrame(dst, data []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, frameHeader+snappy.MaxEncodedLen(len(data)))
	payload := snappy.Encode(dst[start+frameHeader:cap(dst)], data)
	dst = binary.BigEndian.AppendUint32(append(dst, codecSnappy), uint32(len(payload)))
	return dst[:len(dst)+len(payload)]
}

func decodeFrame(frame []byte) ([]byte, error) {
	if frame[0] != codecSnappy {
		return nil, errors.New("unknown codec")
	}
	// The checksum is no defence in another member's backup, and ten bytes can claim 4 GiB.
	if size, err := snappy.DecodedLen(frame[frameHeader:]); err != nil || size > bundleWidth*(2+MaxEntrySize) {
		return nil, errors.New("no bundle has that size")
	}
	return snappy.Decode(nil, frame[frameHeader:])
}
