package tally

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// The file lists changes in order, and is rewritten as the fewest now and then:
//
//	file = magic (kind(1) first(8) last(8) crc(4))*
const (
	magic      = "foil-deliveries/1\n"
	crcAt      = 1 + 8 + 8
	recordSize = crcAt + 4

	maxAppended = 4 * MaxRanges
)

// The kinds of record.
const (
	received   = iota + 1 // Handled, and owed.
	remembered            // Handled.
	settled               // No longer owed.
)

type record struct {
	kind byte
	contracts.Range
}

func (r record) appendTo(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(dst, r.kind), r.First), r.Last)
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[len(dst)-crcAt:]))
}

func parseRecord(b []byte) (r record, intact bool) {
	if len(b) != recordSize || crc32.ChecksumIEEE(b[:crcAt]) != binary.BigEndian.Uint32(b[crcAt:]) {
		return r, false
	}
	r = record{b[0], contracts.Range{First: binary.BigEndian.Uint64(b[1:]), Last: binary.BigEndian.Uint64(b[9:])}}
	return r, 1 <= r.First && r.First <= r.Last && r.Last <= contracts.MaxCount
}

type journal struct {
	path     string
	file     *os.File // Nil after a failed write, which may have left half a record.
	appended int
}

// Open returns a Tally that keeps its memory in dir, which the caller has locked.
// Ids repeat between ledgers, so the file is named after both.
func Open(dir, ledger string, agreement uint64) (*Tally, error) {
	sum := sha256.Sum256([]byte(ledger))
	path := filepath.Join(dir, fmt.Sprintf("deliveries-%d-%x", agreement, sum[:8]))
	t := &Tally{journal: &journal{path: path}}
	data, err := os.ReadFile(path)
	switch {
	case err == nil && !t.load(data):
		return nil, fmt.Errorf("%s is damaged, or from a newer version; deleting it makes old deliveries count as new", path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	if err := t.rewrite(); err != nil {
		return nil, err
	}
	return t, nil
}

// load passes over a record that is not intact. That was never flushed, so its
// message is still with the broker, and the records around it are still true.
func (t *Tally) load(data []byte) bool {
	records, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok {
		return false
	}
	for encoded := range slices.Chunk(records, recordSize) {
		if r, intact := parseRecord(encoded); intact {
			t.apply(r)
		}
	}
	return true
}

// rewrite replaces the file. A crash leaves the old one or the new.
func (t *Tally) rewrite() error {
	j := t.journal
	j.drop()
	data := []byte(magic)
	for _, r := range t.handled {
		data = record{remembered, r}.appendTo(data)
	}
	for _, r := range t.owed {
		data = record{received, r}.appendTo(data)
	}
	err := disk.Replace(j.path, data, 0o600)
	if err == nil {
		j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	j.appended = 0
	return err
}

func (t *Tally) save(records []record) error {
	j := t.journal
	if j == nil {
		return nil
	}
	if j.appended += len(records); j.file == nil || j.appended > maxAppended {
		return t.rewrite()
	}
	var data []byte
	for _, r := range records {
		data = r.appendTo(data)
	}
	_, err := j.file.Write(data)
	if err != nil {
		j.drop()
	}
	return err
}

func (j *journal) drop() {
	if j.file != nil {
		_ = j.file.Close()
		j.file = nil
	}
}

// Flush returns once all that was recorded would outlast a power cut.
func (t *Tally) Flush() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if j := t.journal; j == nil || j.file != nil && j.file.Sync() == nil {
		return nil
	}
	return t.rewrite() // After a failed sync, nothing is known of the file.
}

// Close flushes the memory.
func (t *Tally) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.journal == nil {
		return nil
	}
	err := t.rewrite()
	t.journal.drop()
	t.journal = nil
	return err
}
