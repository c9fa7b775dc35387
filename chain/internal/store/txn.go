package store

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

const (
	maxCachedReads = 4096    // values that one transaction remembers
	writeSize      = 1 << 19 // frames are written as they reach this, while they are in cache
	maxKeptBuffer  = 4 << 20 // a larger write buffer is not kept between commits
)

var (
	errSecondWriter = errors.New("store: another transaction is open")
	errFinished     = errors.New("store: the transaction has ended")
)

// Txn is a set of changes that becomes visible and durable as a whole. Its
// reads see its own writes. It is for one goroutine at a time.
//
// The first error is remembered: from then on results mean nothing, and Err
// and Commit return it.
type Txn struct {
	state  Snapshot // not counted: the store holds this version until Commit
	open   bool
	sync   bool
	tree   tree
	hasher leafHasher
	filled []filledBundle
	writes map[string][]byte // nil removes the key
	reads  map[string][]byte // a batch asks for the same few keys over and over
}

type filledBundle struct {
	bundle
	record *record
}

// Begin starts a transaction, which must end in Commit or Discard. There is one
// writer: a transaction begun while another is open has failed from the start.
func (s *Store) Begin() *Txn {
	t := &Txn{
		open:   s.writing.CompareAndSwap(false, true),
		writes: make(map[string][]byte),
		reads:  make(map[string][]byte),
	}
	t.state = Snapshot{store: s, version: s.latest()}
	t.tree = t.state.version.tree
	if !t.open {
		t.state.fail(errSecondWriter)
	}
	return t
}

// Err returns the first error that the transaction met.
func (t *Txn) Err() error { return t.state.Err() }

// Get returns key's value, or nil if it has none.
func (t *Txn) Get(key string) []byte {
	if !t.usable() {
		return nil
	}
	if value, ok := t.writes[key]; ok {
		return value
	}
	value, ok := t.reads[key]
	if !ok {
		if len(t.reads) == maxCachedReads {
			clear(t.reads)
		}
		value = slices.Clip(t.state.Get(key))
		t.reads[key] = value
	}
	return value
}

// Set gives key a copy of value; nil removes the key.
func (t *Txn) Set(key string, value []byte) {
	if t.usable() {
		t.writes[key] = slices.Clip(bytes.Clone(value))
	}
}

// Scan yields the keys that begin with prefix, in byte order, with the values
// that they had when the loop began.
func (t *Txn) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if !t.usable() {
			return
		}
		own := t.written(prefix)
		yieldOwn := func() bool {
			p := own[0]
			own = own[1:]
			return p.value == nil || yield(p.key, p.value)
		}
		for key, value := range t.state.Scan(prefix) {
			replaced := false
			for len(own) > 0 && own[0].key <= key {
				replaced = own[0].key == key
				if !yieldOwn() {
					return
				}
			}
			if !replaced && !yield(key, value) {
				return
			}
		}
		for len(own) > 0 {
			if !yieldOwn() {
				return
			}
		}
	}
}

func (t *Txn) written(prefix string) []pair {
	var pairs []pair
	for key, value := range t.writes {
		if strings.HasPrefix(key, prefix) {
			pairs = append(pairs, pair{key, value})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return strings.Compare(a.key, b.key) })
	return pairs
}

// Append adds a copy of entry to the log, and returns its index.
func (t *Txn) Append(entry []byte) uint64 {
	index := t.tree.size
	if len(entry) > MaxEntrySize {
		t.state.fail(fmt.Errorf("store: an entry of %d bytes is over the limit of %d", len(entry), MaxEntrySize))
	}
	if !t.usable() {
		return index
	}
	t.tree.tail.append(entry, &t.hasher)
	t.tree.size++
	if t.tree.tail.len() == bundleWidth {
		full, hashes := t.tree.rotate()
		t.filled = append(t.filled, filledBundle{full, &record{hashes: hashes}})
	}
	return index
}

// Size returns the number of entries, the transaction's own included.
func (t *Txn) Size() uint64 { return t.tree.size }

// Root returns the tree hash of those entries.
func (t *Txn) Root() [32]byte { return t.tree.root() }

// Sync makes Commit durable even if it changes nothing but meta.
func (t *Txn) Sync() { t.sync = true }

// Discard ends the transaction and leaves no trace. After Commit it does nothing.
func (t *Txn) Discard() {
	if t.open {
		t.open = false
		t.state.store.writing.Store(false)
	}
}

func (t *Txn) usable() bool {
	if !t.open {
		t.state.fail(errFinished)
	}
	return t.Err() == nil
}

// Commit ends the transaction, and records meta with it. When it returns nil,
// the changes are durable and readers see them. A commit that changes nothing
// but meta is not synced unless Sync was called, and a crash may undo it.
//
// After a failed write the store refuses all further use. The commit is then
// found whole or not at all when the store is opened again.
func (t *Txn) Commit(meta []byte) error {
	defer t.Discard()
	if !t.usable() {
		return t.Err()
	}
	s := t.state.store
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	err := s.use(func() error {
		head := Head{Size: t.tree.size, Root: t.tree.root(), Meta: bytes.Clone(meta)}
		// A crash from here leaves bytes that nothing refers to, and that the
		// next commit overwrites.
		if err := t.writeBundles(); err != nil {
			return err
		}
		// This is the commit: a crash leaves all of the batch, or none.
		if err := t.writeBatch(head); err != nil {
			return err
		}
		// A crash before this leaves a commit that nobody has heard of.
		if head.Size > t.state.version.size {
			if err := s.saveReach(head.Size); err != nil {
				return err
			}
		}
		first := t.state.version.size / bundleWidth
		for i, b := range t.filled {
			s.records.Add(first+uint64(i), b.record)
			s.bundles.add(first+uint64(i), b.bundle)
		}
		s.publish(t.tree, head)
		return nil
	})
	t.state.fail(err)
	return err
}

func (t *Txn) writeBundles() error {
	if len(t.filled) == 0 {
		return nil
	}
	s := t.state.store
	frames := s.frames[:0]
	for i, b := range t.filled {
		start := len(frames)
		frames = appendFrame(frames, b.data)
		b.record.offset = t.tree.end + int64(start)
		b.record.length = uint32(len(frames) - start)
		b.record.checksum = checksum(frames[start:])
		if len(frames) < writeSize && i < len(t.filled)-1 {
			continue
		}
		if _, err := s.entries.WriteAt(frames, t.tree.end); err != nil {
			return err
		}
		t.tree.end += int64(len(frames))
		frames = frames[:0]
	}
	if cap(frames) <= maxKeptBuffer {
		s.frames = frames
	}
	return errors.Join(s.entries.SyncData(), s.fuse.Err())
}

func (t *Txn) writeBatch(head Head) error {
	s, base := t.state.store, t.state.version
	batch := s.db.NewBatch()
	defer batch.Close()
	var err error
	put := func(key, value []byte) {
		if value == nil {
			err = errors.Join(err, batch.Delete(key, nil))
		} else {
			err = errors.Join(err, batch.Set(key, value, nil))
		}
	}
	for i, b := range t.filled {
		put(numberedKey(spaceBundle, base.size/bundleWidth+uint64(i)), b.record.encode())
	}
	t.putTail(put)
	for key, value := range t.writes {
		put(namedKey(spaceState, key), value)
	}
	put(headKey, encodeHead(head, t.tree.end))
	if err != nil {
		return err
	}
	sync := t.sync || head.Size > base.size || len(t.writes) > 0
	return errors.Join(batch.Commit(&pebble.WriteOptions{Sync: sync}), s.fuse.Err())
}

// putTail stores only what is new in the partial bundle, which may be 16 MiB.
func (t *Txn) putTail(put func(key, value []byte)) {
	tail := &t.tree.tail
	stored := t.state.version.tail.len()
	if len(t.filled) > 0 {
		for _, index := range t.tree.pieces {
			put(numberedKey(spaceTail, index), nil)
		}
		t.tree.pieces, stored = nil, 0
	}
	if added := tail.len() - stored; added > 0 {
		index := t.tree.size - uint64(added)
		put(numberedKey(spaceTail, index), tail.data[len(tail.prefix(stored)):])
		t.tree.pieces = append(t.tree.pieces, index)
	}
}
