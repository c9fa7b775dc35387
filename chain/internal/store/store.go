// Package store keeps a node's RFC 6962 log and the key-value state that
// follows from it, and commits the two as one.
//
// A store is a directory:
//
//	FORMAT    the version of this layout
//	entries   full bundles of 256 entries, compressed, end to end
//	reach     the size that the log is known to have reached
//	state/    a Pebble database with everything else
//
// The database alone says what is committed: bytes of the entries file that it
// does not refer to mean nothing. docs/storage.md has the details.
//
// One writer and any number of readers may work at once. Readers see only what
// is committed. Slices that they are given are shared, and must not be changed.
package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// MaxEntrySize is the most that a bundle's two-byte length can express.
const MaxEntrySize = 1<<16 - 1

// Errors that callers act on. Test for them with errors.Is.
var (
	ErrMissing = errors.New("no ledger data")
	ErrDamaged = errors.New("the ledger's data is damaged")
	ErrRange   = errors.New("not in the log")
	ErrClosed  = errors.New("the store is closed")
)

// Head describes one commit.
type Head struct {
	Size uint64   // number of entries
	Root [32]byte // their RFC 6962 tree hash
	Meta []byte   // what the writer passed to Commit
}

// Store is an open store.
type Store struct {
	dir     string
	fs      vfs.FS
	fuse    *fuse.FS
	lock    *pebble.Lock
	db      *pebble.DB
	entries vfs.File
	reach   vfs.File // nil if the store is only inspected

	bundles *bundleCache
	records *lru.Cache[uint64, *record]

	writing  atomic.Bool // a Txn is open
	commitMu sync.Mutex  // keeps Backup from seeing half a commit
	frames   []byte      // the writer's buffer, guarded by commitMu

	// life is held for reading during each use of db or entries, and never
	// while the caller's code runs, so Close waits only for the disk.
	life   sync.RWMutex
	closed bool

	mu       sync.Mutex // guards the two below, and each version's refs
	current  *version
	versions map[*version]struct{}
}

// version is the store as one commit left it. Pebble shows a batch to readers
// before it is synced, so they read a snapshot that was taken afterwards.
type version struct {
	tree
	head Head
	snap *pebble.Snapshot
	refs int
}

// Create makes an empty store in dir and opens it. If dir holds one already,
// the error matches fs.ErrExist. A Create that was cut short can be repeated.
func Create(dir string, logger *slog.Logger) (*Store, error) {
	return create(vfs.Default, dir, logger)
}

// Open opens the store in dir. It never makes one: the error for a directory
// without a store matches ErrMissing.
func Open(dir string, logger *slog.Logger) (*Store, error) {
	return open(vfs.Default, dir, logger)
}

// OpenOn is like Open on any file system.
func OpenOn(disk vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	return open(disk, dir, logger)
}

// Close releases the store's files. Whatever still uses it gets ErrClosed.
func (s *Store) Close() error {
	s.life.Lock()
	defer s.life.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	var errs []error
	s.mu.Lock()
	for v := range s.versions {
		errs = append(errs, v.snap.Close())
	}
	clear(s.versions)
	s.mu.Unlock()
	if s.reach != nil {
		errs = append(errs, s.reach.Close())
	}
	return errors.Join(append(errs, s.entries.Close(), s.db.Close(), s.lock.Close(), s.fuse.Err())...)
}

// Head returns the newest commit.
func (s *Store) Head() Head {
	head := s.latest().head
	head.Meta = bytes.Clone(head.Meta)
	return head
}

// SetLocal keeps a small value that is this node's own and no part of the
// state; nil removes it. It is durable only after the next durable commit, or SyncLocal.
func (s *Store) SetLocal(key string, value []byte) error {
	return s.use(func() error {
		var err error
		if value == nil {
			err = s.db.Delete(namedKey(spaceLocal, key), pebble.NoSync)
		} else {
			err = s.db.Set(namedKey(spaceLocal, key), value, pebble.NoSync)
		}
		return errors.Join(err, s.fuse.Err())
	})
}

// SyncLocal makes all that SetLocal has been given durable.
func (s *Store) SyncLocal() error {
	return s.use(func() error { return errors.Join(s.db.LogData(nil, pebble.Sync), s.fuse.Err()) })
}

// Local returns a value kept by SetLocal, or nil if there is none.
func (s *Store) Local(key string) ([]byte, error) {
	return s.get(s.db, namedKey(spaceLocal, key))
}

// use runs f unless the store is closed or a write has failed.
// Calls must not nest.
func (s *Store) use(f func() error) error {
	s.life.RLock()
	defer s.life.RUnlock()
	if s.closed {
		return ErrClosed
	}
	if err := s.fuse.Err(); err != nil {
		return err
	}
	return f()
}

// get returns a copy of key's value, or nil if it has none.
func (s *Store) get(from pebble.Reader, key []byte) (value []byte, err error) {
	err = s.use(func() error {
		found, closer, err := from.Get(key)
		if errors.Is(err, pebble.ErrNotFound) {
			return nil
		} else if err != nil {
			return s.readError(err)
		}
		value = append([]byte{}, found...)
		return closer.Close()
	})
	return value, err
}

func (s *Store) latest() *version {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// publish makes what the database now holds visible to readers.
func (s *Store) publish(t tree, head Head) {
	v := &version{tree: t, head: head, snap: s.db.NewSnapshot(), refs: 1}
	s.mu.Lock()
	old := s.current
	s.current = v
	s.versions[v] = struct{}{}
	s.mu.Unlock()
	if old != nil {
		s.release(old)
	}
}

func (s *Store) release(v *version) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.refs--
	if _, live := s.versions[v]; live && v.refs == 0 {
		delete(s.versions, v)
		_ = v.snap.Close() // It only unlinks the snapshot from a list.
	}
}

func (s *Store) damaged(format string, args ...any) error {
	return fmt.Errorf("%w in %s: %s; restore a backup, or start this node afresh to copy the log from its peers",
		ErrDamaged, s.dir, fmt.Sprintf(format, args...))
}

func (s *Store) readError(err error) error {
	if pebble.IsCorruptionError(err) {
		return s.damaged("%v", err)
	}
	return fmt.Errorf("reading the ledger's data in %s: %w", s.dir, err)
}
