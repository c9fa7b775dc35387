package index

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	bufferBlocks = 32 // read or written at a time
	// A large run is sent to the disk as it grows. Left for one sync at the
	// end, it would hold up the syncs of the ledger's commits.
	paceBlocks = 2048
)

// runWriter writes a run whose size is known, in constant memory.
type runWriter struct {
	id     uint64
	file   vfs.File
	levels []levelWriter
	err    error
}

type levelWriter struct {
	buf  []byte // whole blocks, then the one being filled
	next int64  // number of the first block in buf
}

// writeRun makes a run from the items that fill gives it, in order. A crash
// leaves a file that no manifest names.
func (x *Index) writeRun(info runInfo, fill func(*runWriter) error) (*run, error) {
	info.id = rand.Uint64()
	path := x.fs.PathJoin(x.dir, runName(info.id))
	file, err := x.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, writeError(err)
	}
	w := &runWriter{id: info.id, file: file}
	for _, l := range layOut(info.items) {
		w.levels = append(w.levels, levelWriter{make([]byte, 0, min(bufferBlocks, l.blocks())*blockSize), l.first})
	}
	if err = fill(w); err == nil {
		err = w.finish()
	}
	err = errors.Join(err, writeError(file.Close()))
	if err == nil {
		err = writeError(x.syncDir())
	}
	if err != nil {
		_ = x.fs.Remove(path)
		return nil, err
	}
	return x.openRun(info)
}

func (w *runWriter) add(height int, it item) {
	l := &w.levels[height]
	if len(l.buf)%blockSize == 0 && height+1 < len(w.levels) {
		w.add(height+1, it)
	}
	l.buf = binary.LittleEndian.AppendUint64(l.buf, it.key)
	l.buf = binary.LittleEndian.AppendUint64(l.buf, it.value)
	if len(l.buf)%blockSize == idOffset {
		w.endBlock(l)
		if len(l.buf) == cap(l.buf) {
			w.write(l)
		}
	}
}

func (w *runWriter) endBlock(l *levelWriter) {
	filled, n := len(l.buf), len(l.buf)/blockSize
	l.buf = l.buf[:(n+1)*blockSize]
	clear(l.buf[filled:])
	block(l.buf[n*blockSize:]).seal(blockID{w.id, l.next + int64(n)})
}

func (w *runWriter) write(l *levelWriter) {
	if w.err == nil && len(l.buf) > 0 {
		_, w.err = w.file.WriteAt(l.buf, l.next*blockSize)
	}
	l.next += int64(len(l.buf) / blockSize)
	l.buf = l.buf[:0]
	if w.err == nil && l == &w.levels[0] && l.next%paceBlocks == 0 {
		_, w.err = w.file.SyncTo(l.next * blockSize)
	}
}

func (w *runWriter) finish() error {
	for i := range w.levels {
		l := &w.levels[i]
		if len(l.buf)%blockSize != 0 {
			w.endBlock(l)
		}
		w.write(l)
	}
	if w.err == nil {
		w.err = w.file.Sync()
	}
	return writeError(w.err)
}

func writeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writing the index: %w; free some space or repair the disk, then start the node again", err)
}
