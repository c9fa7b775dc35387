// Package index maps 64-bit keys to places in the log. It holds nothing that
// the log does not, so whatever is lost or damaged is simply added again.
//
// New records go into a table in memory. A full table is sorted and written as
// an immutable run, and eight runs of one tier are merged into one of the next,
// both in the background. Each run covers a later stretch of the log than the
// one before it, so a lookup reads them in turn and never has to merge.
//
// Keys are short and may collide: the caller checks each entry that it is led to.
package index

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"
)

// The largest values that a Record can hold.
const (
	MaxTag   = 1<<tagBits - 1
	MaxIndex = 1<<(64-tagBits) - 1

	tagBits = 24
)

// Errors that callers act on. Test for them with errors.Is.
var (
	// ErrDamaged calls for a rebuild: Reset an open index, or remove the
	// directory of one that does not open.
	ErrDamaged = errors.New("the index is damaged")
	ErrClosed  = errors.New("the index is closed")
)

// Record says that an entry of the log has a key.
type Record struct {
	Key   uint64
	Tag   uint32 // the caller's own, to rule an entry out without reading it
	Index uint64
}

// shape holds the sizes that tests make small.
type shape struct {
	tableSize int // records in memory before they are flushed
	fanIn     int // runs in a merge
}

var standardShape = shape{tableSize: 1 << 17, fanIn: 8}

// cachedBlocks is enough for all the inner blocks of 60 million records.
const cachedBlocks = 1024

// Index is an open index. It is safe for concurrent use, and the caller keeps
// other processes out of its directory.
type Index struct {
	shape
	fs     vfs.FS
	dir    string
	secret secret
	blocks *lru.Cache[blockID, block]

	writeMu    sync.Mutex // serialises Add, Reset and Close
	manifestMu sync.Mutex // serialises changes to saved; taken before mu
	workers    sync.WaitGroup

	mu      sync.RWMutex
	changed *sync.Cond // a flush or merge has ended
	saved   manifest   // what is on disk
	frozen  *table     // being flushed, or nil
	active  *table
	merging map[int]bool // by tier
	ctx     context.Context
	cancel  context.CancelFunc
	err     error // the first failure in the background
	closed  bool
}

// Open opens the index in dir, or makes an empty one.
func Open(disk vfs.FS, dir string) (*Index, error) {
	return open(disk, dir, standardShape)
}

func open(disk vfs.FS, dir string, s shape) (*Index, error) {
	blocks, err := lru.New[blockID, block](cachedBlocks)
	if err != nil {
		return nil, err
	}
	x := &Index{shape: s, fs: disk, dir: dir, blocks: blocks, merging: make(map[int]bool)}
	x.changed = sync.NewCond(&x.mu)
	if err := x.load(); err != nil {
		return nil, err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.start()
	return x, nil
}

// start makes the index ready for records after those that are saved.
func (x *Index) start() {
	x.frozen, x.err = nil, nil
	x.active = newTable(x.tableSize, x.saved.covered)
	x.ctx, x.cancel = context.WithCancel(context.Background())
	x.startMerges()
}

// Covered returns the size of the log whose records are all present. A crash
// takes it back to what was flushed.
func (x *Index) Covered() uint64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.active.covered
}

// Add takes all the records of the entries from Covered up to, but not
// including, upTo, in any order. They are visible when it returns. It waits if
// the disk has fallen behind, and once a flush or merge has failed it returns
// that error until Reset.
func (x *Index) Add(records []Record, upTo uint64) error {
	x.writeMu.Lock()
	defer x.writeMu.Unlock()
	if err := check(records, x.Covered(), upTo); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return ErrClosed
	}
	if held := len(x.active.items); held > 0 && held+len(records) > x.tableSize {
		x.freeze()
	}
	if x.err != nil {
		return x.err
	}
	x.active.add(records, upTo)
	return nil
}

func check(records []Record, from, upTo uint64) error {
	if upTo < from || upTo > MaxIndex+1 {
		return fmt.Errorf("index: cannot go from %d entries to %d", from, upTo)
	}
	for _, r := range records {
		if r.Index < from || r.Index >= upTo {
			return fmt.Errorf("index: a record of entry %d is outside the new entries, %d up to %d", r.Index, from, upTo)
		}
		if r.Tag > MaxTag {
			return fmt.Errorf("index: tag %#x has more than %d bits", r.Tag, tagBits)
		}
	}
	return nil
}

// Lookup yields key's records from entry from onward, ordered by Index and then
// Tag, as they were when the loop began. An error is the last thing it yields.
func (x *Index) Lookup(key, from uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		runs, chains, err := x.sources(key)
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer release(runs)
		if from > MaxIndex {
			return
		}
		first := item{key, from << tagBits}
		for _, r := range runs {
			if r.covered > from && !r.lookup(first, yield) {
				return
			}
		}
		for _, c := range chains {
			for _, value := range c.values(first) {
				if !yield(item{key, value}.record(), nil) {
					return
				}
			}
		}
	}
}

// LookupBack is like Lookup for the records before an entry, in the reverse order.
func (x *Index) LookupBack(key, before uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		runs, chains, err := x.sources(key)
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer release(runs)
		if before == 0 {
			return
		}
		last := item{key, min(before-1, MaxIndex)<<tagBits | MaxTag}
		for _, c := range slices.Backward(chains[:]) {
			for _, value := range slices.Backward(c.values(item{key, 0})) {
				if value <= last.value && !yield(item{key, value}.record(), nil) {
					return
				}
			}
		}
		for i, r := range slices.Backward(runs) {
			if (i == 0 || runs[i-1].covered < before) && !r.lookupBack(last, yield) {
				return
			}
		}
	}
}

// sources returns what a lookup must read, oldest first. It needs no lock to
// read them, so a slow caller delays nobody.
func (x *Index) sources(key uint64) ([]*run, [2]chain, error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var chains [2]chain
	if x.closed {
		return nil, chains, ErrClosed
	}
	for _, r := range x.saved.runs {
		r.refs.Add(1)
	}
	if x.frozen != nil {
		chains[0] = x.frozen.chain(key)
	}
	chains[1] = x.active.chain(key)
	return x.saved.runs, chains, nil
}

// Reset empties the index and forgets any failure, so that Covered is 0.
// Lookups that have begun go on with the old records.
func (x *Index) Reset() error {
	x.writeMu.Lock()
	defer x.writeMu.Unlock()
	if x.closed { // Only holders of writeMu set it.
		return ErrClosed
	}
	x.stop()
	err := x.writeManifest(manifest{})

	x.mu.Lock()
	old := x.saved.runs
	x.saved = manifest{}
	x.start()
	x.err = err
	x.mu.Unlock()
	if err != nil {
		release(old) // The manifest on disk may still name them.
		return err
	}
	retire(old)
	return nil
}

// Close flushes what is in memory and abandons merges, which Open begins again.
func (x *Index) Close() error {
	x.writeMu.Lock()
	defer x.writeMu.Unlock()
	if x.closed {
		return nil
	}
	x.mu.Lock()
	x.closed = true
	for x.frozen != nil && x.err == nil {
		x.changed.Wait()
	}
	x.mu.Unlock()
	x.stop()

	err := x.err
	if err == nil && x.active.covered > x.saved.covered {
		err = x.flush(x.active)
	}
	release(x.saved.runs)
	return err
}

// stop ends the background work.
func (x *Index) stop() {
	x.mu.Lock()
	x.cancel()
	x.mu.Unlock()
	x.workers.Wait()
}

func damaged(path, problem string) error {
	return fmt.Errorf("%w: %s %s", ErrDamaged, path, problem)
}
