package store

import (
	"bytes"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// scanPage is how many values Scan reads at a time. It holds nothing open
// between pages, so a slow caller cannot delay Close.
const scanPage = 128

var errReleased = errors.New("store: the snapshot is closed")

// Snapshot is the state as of one commit. Goroutines may share it, but not
// while it is being closed.
//
// The first error is remembered, and from then on everything seems absent.
// Check Err before acting on what was read.
type Snapshot struct {
	store   *Store
	version *version
	err     atomic.Pointer[error]
	closed  atomic.Bool
}

type pair struct {
	key   string
	value []byte
}

// Snapshot returns the state as of the newest commit. The caller must close it.
func (s *Store) Snapshot() *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.refs++
	return &Snapshot{store: s, version: s.current}
}

// Head returns the commit that the snapshot shows.
func (s *Snapshot) Head() Head { return s.version.head }

// Err returns the first error that the snapshot met.
func (s *Snapshot) Err() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Close releases the snapshot.
func (s *Snapshot) Close() {
	if !s.closed.Swap(true) {
		s.store.release(s.version)
	}
}

// Get returns key's value, or nil if it has none.
func (s *Snapshot) Get(key string) []byte {
	if !s.usable() {
		return nil
	}
	value, err := s.store.get(s.version.snap, namedKey(spaceState, key))
	s.fail(err)
	return value
}

// Scan yields the keys that begin with prefix, in byte order, and their values.
func (s *Snapshot) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		lower := namedKey(spaceState, prefix)
		upper := successor(lower)
		for s.usable() {
			page, err := s.page(lower, upper)
			if err != nil {
				s.fail(err)
				return
			}
			for _, p := range page {
				if !yield(p.key, p.value) {
					return
				}
			}
			if len(page) < scanPage {
				return
			}
			lower = namedKey(spaceState, page[scanPage-1].key+"\x00")
		}
	}
}

func (s *Snapshot) page(lower, upper []byte) (page []pair, err error) {
	err = s.store.use(func() error {
		it, err := s.version.snap.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
		if err != nil {
			return s.store.readError(err)
		}
		for it.First(); it.Valid() && len(page) < scanPage; it.Next() {
			value, err := it.ValueAndErr()
			if err != nil {
				return s.store.readError(errors.Join(err, it.Close()))
			}
			page = append(page, pair{string(it.Key()[1:]), append([]byte{}, value...)})
		}
		if err := it.Close(); err != nil {
			return s.store.readError(err)
		}
		return nil
	})
	return page, err
}

// successor returns the first key after all those that begin with prefix,
// whose first byte is never 0xff.
func successor(prefix []byte) []byte {
	last := len(prefix) - 1
	for prefix[last] == 0xff {
		last--
	}
	next := bytes.Clone(prefix[:last+1])
	next[last]++
	return next
}

func (s *Snapshot) usable() bool {
	if s.closed.Load() {
		s.fail(errReleased)
	}
	return s.Err() == nil
}

func (s *Snapshot) fail(err error) {
	if err != nil {
		first := err // Only a failure pays for the allocation.
		s.err.CompareAndSwap(nil, &first)
	}
}
