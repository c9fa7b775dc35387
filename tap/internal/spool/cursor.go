package spool

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"io"
)

// A cursor says which batch is next. All before From is on the ledger. If To is
// beyond From, the batch has been cut and may have been sent.
type cursor struct {
	Version  uint64 // Counts writes.
	ID       [26]byte
	Number   uint64
	From, To int64
	End      int64 // All before this was durable at the last clean stop.
	Running  bool
}

func newID() (id [26]byte) {
	copy(id[:], rand.Text())
	return id
}

// The cursor's file has two slots, a page apart, written in turn. A torn write
// leaves the other slot, and a full disk cannot stop the spool from draining.
const slotSize = 4096

func (c cursor) marshal() []byte {
	slot, _ := binary.Append(nil, binary.BigEndian, c) // It fails only for types of no fixed size.
	return binary.BigEndian.AppendUint32(slot, crc32.Checksum(slot, castagnoli))
}

func newCursorFile() []byte {
	file := make([]byte, 2*slotSize)
	copy(file, cursor{ID: newID(), Number: 1}.marshal())
	return file
}

func readCursor(f io.ReaderAt) (newest cursor, intact bool) {
	size := binary.Size(newest)
	for _, at := range []int64{0, slotSize} {
		var c cursor
		slot := make([]byte, size+4)
		if _, err := f.ReadAt(slot, at); err != nil || binary.BigEndian.Uint32(slot[size:]) != crc32.Checksum(slot[:size], castagnoli) {
			continue
		}
		if _, err := binary.Decode(slot, binary.BigEndian, &c); err == nil && (!intact || c.Version > newest.Version) {
			newest, intact = c, true
		}
	}
	return newest, intact
}

// save makes next the spool's cursor, durably.
func (s *Spool) save(next cursor) error {
	next.Version = s.cursor.Version + 1
	if _, err := s.cursorFile.WriteAt(next.marshal(), int64(next.Version%2)*slotSize); err != nil {
		return s.failed(err)
	}
	if err := s.cursorFile.Sync(); err != nil {
		return s.failed(err)
	}
	s.cursor = next
	return nil
}
