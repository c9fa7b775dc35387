package replay

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/pki"
)

// The file is a snapshot followed by the marks recorded since:
//
//	file = magic length(4) snapshot crc(4) (mark crc(4))*
//
// Each mark is written at once, so a killed process loses none. A power cut can
// lose those not yet flushed, and the messages then count as new once more.
const (
	fileName = "handled"
	magic    = "foil-replay/1\n"
	crcSize  = 4

	maxMarks   = 4 * MaxStreams // Then the snapshot is written afresh.
	flushEvery = time.Second
)

var markSize = binary.Size(Mark{})

type snapshot struct {
	Streams []*stream // The least recently used first.
	Floors  map[pki.KeyID]int64
}

type journal struct {
	path    string
	file    *os.File // Nil after a failed write, which may have left half a mark.
	marks   int
	flushed time.Time
	unlock  func() error
}

// Open returns a Guard that keeps its memory in dir, which it creates and locks.
func Open(dir string) (*Guard, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := disk.Lock(dir)
	if err != nil {
		return nil, err
	}
	g := NewGuard()
	g.journal = &journal{path: filepath.Join(dir, fileName), unlock: unlock}
	data, err := os.ReadFile(g.journal.path)
	if err == nil && !g.load(data) {
		err = fmt.Errorf("%s is damaged, or from a newer version; deleting it makes old messages count as new", g.journal.path)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = g.rewrite()
	}
	if err != nil {
		return nil, errors.Join(err, unlock())
	}
	return g, nil
}

// Durable reports whether the memory outlasts the process.
func (g *Guard) Durable() bool { return g.journal != nil }

func seal(data []byte) []byte { return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)) }

func intact(sealed []byte) bool {
	end := len(sealed) - crcSize
	return end >= 0 && crc32.ChecksumIEEE(sealed[:end]) == binary.BigEndian.Uint32(sealed[end:])
}

func (g *Guard) load(data []byte) bool {
	data, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok || len(data) < 4 {
		return false
	}
	length, data := binary.BigEndian.Uint32(data), data[4:]
	var saved snapshot
	if uint64(length) > uint64(len(data)) || !intact(data[:length]) || gob.NewDecoder(bytes.NewReader(data[:length])).Decode(&saved) != nil {
		return false
	}
	if slices.ContainsFunc(saved.Streams, func(s *stream) bool { return !s.sound() }) {
		return false
	}
	if saved.Floors != nil {
		g.floors = saved.Floors
	}
	for _, s := range saved.Streams {
		g.streams.Add(s.ID, s)
	}
	// A mark that is not intact was never flushed. Those around it are still true.
	for sealed := range slices.Chunk(data[length:], markSize+crcSize) {
		var m Mark
		if _, err := binary.Decode(sealed, binary.BigEndian, &m); err == nil && intact(sealed) {
			g.apply(m)
		}
	}
	return true
}

// rewrite replaces the file by a snapshot. A crash leaves the old file or the new.
func (g *Guard) rewrite() error {
	j := g.journal
	j.drop()
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(snapshot{g.streams.Values(), g.floors}); err != nil {
		return err
	}
	sealed := seal(encoded.Bytes())
	head := binary.BigEndian.AppendUint32([]byte(magic), uint32(len(sealed)))
	err := disk.Replace(j.path, append(head, sealed...), 0o600)
	if err == nil {
		j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	j.marks, j.flushed = 0, time.Now()
	return err
}

func (g *Guard) save(m Mark) error {
	j := g.journal
	if j == nil {
		return nil
	}
	if j.file == nil || j.marks == maxMarks {
		return g.rewrite()
	}
	encoded, err := binary.Append(nil, binary.BigEndian, m)
	if err == nil {
		_, err = j.file.Write(seal(encoded))
	}
	if j.marks++; err == nil && time.Since(j.flushed) > flushEvery {
		j.flushed, err = time.Now(), j.file.Sync()
	}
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

// Close flushes the memory and frees its directory.
func (g *Guard) Close() error {
	j := g.journal
	if j == nil {
		return nil
	}
	err := g.rewrite()
	j.drop()
	g.journal = nil
	return errors.Join(err, j.unlock())
}
