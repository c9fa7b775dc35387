package spool

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A record is what one Append wrote:
//
//	record = length(4) count(2) headsum(4) bodysum(4) (length(2) claim)*
//
// The sums are CRC-32C. Headsum covers the record's position in the spool too, so
// that nothing stale or inside a claim can pass for a record.
const (
	headSize = 14

	maxRecordClaims = 2048
	maxRecordBytes  = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Group gathers claims to be made durable together. The zero value is empty.
type Group struct {
	record []byte
	count  int
}

// Add appends a claim. The group must not be Full.
func (g *Group) Add(c entry.Claim) error { return g.add(c.AppendClaim) }

// AddEncoded is like Add for a claim of a batch.
func (g *Group) AddEncoded(c entry.Encoded) error {
	return g.add(func(record []byte) ([]byte, error) { return append(record, c...), nil })
}

func (g *Group) add(appendClaim func([]byte) ([]byte, error)) error {
	if g.Full() {
		return errors.New("the group is full")
	}
	if g.count == 0 {
		g.record = append(g.record[:0], make([]byte, headSize)...)
	}
	grown, err := appendClaim(append(g.record, 0, 0))
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint16(grown[len(g.record):], uint16(len(grown)-len(g.record)-2))
	g.record = grown
	g.count++
	return nil
}

// Len returns the number of claims.
func (g *Group) Len() int { return g.count }

// Full reports whether the group must be appended before it takes more.
func (g *Group) Full() bool {
	return g.count == maxRecordClaims || g.count > 0 && len(g.record) > maxRecordBytes-entry.MaxSize
}

// seal returns the group as the record at a position.
func (g *Group) seal(at int64) []byte {
	r := g.record
	binary.BigEndian.PutUint32(r, uint32(len(r)-headSize))
	binary.BigEndian.PutUint16(r[4:], uint16(g.count))
	binary.BigEndian.PutUint32(r[6:], headSum(r, at))
	binary.BigEndian.PutUint32(r[10:], crc32.Checksum(r[headSize:], castagnoli))
	return r
}

func headSum(record []byte, at int64) uint32 {
	var covered [14]byte
	binary.BigEndian.PutUint64(covered[:], uint64(at))
	copy(covered[8:], record[:6])
	return crc32.Checksum(covered[:], castagnoli)
}

// A found is an intact record, from and to being offsets in what was searched.
type found struct {
	from, to, count int
	claims          []byte
}

// find returns the first intact record at or after offset from in data, which
// lies at position base.
func find(data []byte, base int64, from int) (f found, ok bool) {
	for ; from+headSize < len(data); from++ {
		r := data[from:]
		length := binary.BigEndian.Uint32(r)
		if length == 0 || uint64(length) > uint64(len(r)-headSize) || binary.BigEndian.Uint32(r[6:]) != headSum(r, base+int64(from)) {
			continue
		}
		if claims := r[headSize : headSize+length]; binary.BigEndian.Uint32(r[10:]) == crc32.Checksum(claims, castagnoli) {
			return found{from, from + headSize + len(claims), int(binary.BigEndian.Uint16(r[4:])), claims}, true
		}
	}
	return found{}, false
}

func (f found) addTo(b *entry.Batch) error {
	for rest := f.claims; len(rest) > 0; {
		if len(rest) < 2 || len(rest) < 2+int(binary.BigEndian.Uint16(rest)) {
			return errors.New("a claim overruns its record")
		}
		end := 2 + int(binary.BigEndian.Uint16(rest))
		if err := b.AddEncoded(rest[2:end]); err != nil {
			return err
		}
		rest = rest[end:]
	}
	return nil
}
