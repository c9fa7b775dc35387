package index

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A run's file is a search tree of blocks, one level after another: the sorted
// items, then the first item of each of those blocks, and so on up to a single
// block. Only a level's last block is not full, so the count of items gives
// every position.
//
// A block is 255 items, then its run's id (8 bytes), its own number (4) and a
// CRC-32C of all that (4). Integers are little-endian.
const (
	blockSize  = 4096
	itemSize   = 16
	blockItems = blockSize/itemSize - 1

	idOffset       = blockItems * itemSize
	numberOffset   = idOffset + 8
	checksumOffset = numberOffset + 4

	runSuffix = ".run"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type block []byte

type blockID struct {
	run    uint64
	number int64
}

var leafPool = sync.Pool{New: func() any { return new([blockSize]byte) }}

func (b block) item(i int) item {
	b = b[i*itemSize : (i+1)*itemSize]
	return item{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

// search returns how many of the block's count items come before target.
func (b block) search(count int, target item) int {
	return sort.Search(count, func(i int) bool { return !b.item(i).less(target) })
}

func (b block) seal(id blockID) {
	binary.LittleEndian.PutUint64(b[idOffset:], id.run)
	binary.LittleEndian.PutUint32(b[numberOffset:], uint32(id.number))
	binary.LittleEndian.PutUint32(b[checksumOffset:], crc32.Checksum(b[:checksumOffset], castagnoli))
}

func (b block) intact(id blockID) bool {
	return binary.LittleEndian.Uint64(b[idOffset:]) == id.run &&
		binary.LittleEndian.Uint32(b[numberOffset:]) == uint32(id.number) &&
		binary.LittleEndian.Uint32(b[checksumOffset:]) == crc32.Checksum(b[:checksumOffset], castagnoli)
}

// level is one level of a run's tree.
type level struct {
	first int64 // number of its first block
	items int64
}

func (l level) blocks() int64 { return (l.items + blockItems - 1) / blockItems }

// count returns the number of items in the level's nth block.
func (l level) count(n int64) int { return int(min(blockItems, l.items-n*blockItems)) }

// layOut returns the levels of a run, leaves first.
func layOut(items int64) []level {
	levels := []level{{0, items}}
	for l := levels[0]; l.blocks() > 1; {
		l = level{l.first + l.blocks(), l.blocks()}
		levels = append(levels, l)
	}
	return levels
}

// runInfo is what the manifest says of a run.
type runInfo struct {
	id      uint64 // random, so no other file ever has this name or these blocks
	items   int64
	covered uint64 // all its records are of entries before this
	tier    int    // how many merges its records have been through
}

// run is an open run. The index holds one reference, and each lookup another.
type run struct {
	runInfo
	index   *Index
	path    string
	file    vfs.File
	levels  []level
	refs    atomic.Int64
	retired atomic.Bool
}

func runName(id uint64) string { return fmt.Sprintf("%016x%s", id, runSuffix) }

func (x *Index) openRun(info runInfo) (*run, error) {
	r := &run{runInfo: info, index: x, path: x.fs.PathJoin(x.dir, runName(info.id)), levels: layOut(info.items)}
	var err error
	if r.file, err = x.fs.Open(r.path); errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(r.path, "is missing")
	} else if err != nil {
		return nil, err
	}
	// The root is the last block, so this also finds a file that was cut short.
	if _, err := r.inner(r.levels[len(r.levels)-1].first); err != nil {
		_ = r.file.Close()
		return nil, err
	}
	r.refs.Store(1)
	return r, nil
}

// release drops a reference to each run. A file that cannot be removed now is
// removed by the next Open.
func release(runs []*run) {
	for _, r := range runs {
		if r.refs.Add(-1) == 0 {
			_ = r.file.Close()
			if r.retired.Load() {
				_ = r.index.fs.Remove(r.path)
			}
		}
	}
}

// retire releases runs that the manifest on disk no longer names.
func retire(runs []*run) {
	for _, r := range runs {
		r.retired.Store(true)
	}
	release(runs)
}

// read fills buf with consecutive blocks, and checks each.
func (r *run) read(buf []byte, first int64) error {
	n, err := r.file.ReadAt(buf, first*blockSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("reading the index: %w", err)
	}
	if n < len(buf) {
		return damaged(r.path, "is cut off")
	}
	for number := first; len(buf) > 0; number, buf = number+1, buf[blockSize:] {
		if !block(buf).intact(blockID{r.id, number}) {
			return damaged(r.path, fmt.Sprintf("fails its checksum in block %d", number))
		}
	}
	return nil
}

func (r *run) inner(number int64) (block, error) {
	id := blockID{r.id, number}
	if b, ok := r.index.blocks.Get(id); ok {
		return b, nil
	}
	b := make(block, blockSize)
	if err := r.read(b, number); err != nil {
		return nil, err
	}
	r.index.blocks.Add(id, b)
	return b, nil
}

// seek returns the last leaf that begins before target, or else the first.
func (r *run) seek(target item) (int64, error) {
	var n int64
	for i := len(r.levels) - 1; i > 0; i-- {
		b, err := r.inner(r.levels[i].first + n)
		if err != nil {
			return 0, err
		}
		n = n*blockItems + int64(max(b.search(r.levels[i].count(n), target)-1, 0))
	}
	return n, nil
}

// lookup yields the records of first's key from first onward, and reports
// whether the caller should go on to the next run.
func (r *run) lookup(first item, yield func(Record, error) bool) bool {
	n, err := r.seek(first)
	if err != nil {
		yield(Record{}, err)
		return false
	}
	buf := leafPool.Get().(*[blockSize]byte)
	defer leafPool.Put(buf)
	for leaves, b := r.levels[0], block(buf[:]); n < leaves.blocks(); n++ {
		if err := r.read(b, n); err != nil {
			yield(Record{}, err)
			return false
		}
		count := leaves.count(n)
		for i := b.search(count, first); i < count; i++ {
			it := b.item(i)
			if it.key != first.key {
				return true
			}
			if !yield(it.record(), nil) {
				return false
			}
		}
	}
	return true
}

// lookupBack is like lookup for the records from last backward.
func (r *run) lookupBack(last item, yield func(Record, error) bool) bool {
	n, err := r.seek(last)
	if err != nil {
		yield(Record{}, err)
		return false
	}
	buf := leafPool.Get().(*[blockSize]byte)
	defer leafPool.Put(buf)
	leaves, b := r.levels[0], block(buf[:])
	// The next leaf may begin with last itself.
	for n = min(n+1, leaves.blocks()-1); n >= 0; n-- {
		if err := r.read(b, n); err != nil {
			yield(Record{}, err)
			return false
		}
		after := sort.Search(leaves.count(n), func(i int) bool { return last.less(b.item(i)) })
		for i := after - 1; i >= 0; i-- {
			it := b.item(i)
			if it.key != last.key {
				return true
			}
			if !yield(it.record(), nil) {
				return false
			}
		}
	}
	return true
}
