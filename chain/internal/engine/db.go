package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	dbm "github.com/cometbft/cometbft-db"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// A db is CometBFT's database on Pebble, shared by its block and state stores,
// whose keys do not collide.
//
// CometBFT's gossip goroutines outlive its Stop and panic on a failed read, so a
// closed db is empty rather than broken. So is what cannot be read; the db then
// takes no more writes, and Err says why.
type db struct {
	fuse       *fuse.FS
	unreadable atomic.Pointer[error]

	mu     sync.RWMutex
	pebble *pebble.DB // nil once closed
}

var (
	errClosed = errors.New("the consensus database is closed")
	errUnused = errors.New("the consensus database does not offer what its stores never ask for")
)

func openDB(disk vfs.FS, dir string, logger *slog.Logger) (*db, error) {
	d := &db{fuse: fuse.New(disk, "the consensus database in "+dir)}
	options := &pebble.Options{
		FS: d.fuse, Logger: pebbleLogger{logger, d}, MemTableSize: 16 << 20, CacheSize: 4 << 20,
		// The default ends the process.
		EventListener: &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) { d.failRead(info.Details) }},
	}
	// Blocks are mostly digests, and are soon pruned.
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	var err error
	if d.pebble, err = pebble.Open(dir, options); err != nil {
		d.failRead(err)
	}
	if err := d.Err(); err != nil {
		return nil, cmp.Or(err, d.Close())
	}
	return d, nil
}

// Err returns the first failure of the disk or of the files.
func (d *db) Err() error {
	if err := d.unreadable.Load(); err != nil && d.fuse.Err() == nil {
		return *err
	}
	return d.fuse.Err()
}

func (d *db) failRead(err error) {
	d.unreadable.CompareAndSwap(nil, new(fmt.Errorf("%w: %v", ErrDamaged, err)))
}

// change runs f unless the database has failed, and reports any failure since.
func (d *db) change(f func(*pebble.DB) error) error {
	if err := d.Err(); err != nil {
		return err
	}
	err := d.use(f)
	return cmp.Or(d.Err(), err)
}

// use runs f unless the database is closed.
func (d *db) use(f func(*pebble.DB) error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.pebble == nil {
		return errClosed
	}
	return f(d.pebble)
}

func (d *db) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.pebble
	if p == nil {
		return nil
	}
	d.pebble = nil
	err := p.Close()
	return cmp.Or(d.fuse.Err(), err)
}

func (d *db) Get(key []byte) (value []byte, err error) {
	err = d.use(func(p *pebble.DB) error {
		found, closer, err := p.Get(key)
		if err != nil {
			return err
		}
		value = bytes.Clone(found)
		return closer.Close()
	})
	if err != nil && !errors.Is(err, pebble.ErrNotFound) && !errors.Is(err, errClosed) {
		d.failRead(err)
	}
	return value, nil
}

func (d *db) Has(key []byte) (bool, error) {
	value, err := d.Get(key)
	return value != nil, err
}

func (d *db) Set(key, value []byte) error {
	return d.change(func(p *pebble.DB) error { return p.Set(key, value, pebble.NoSync) })
}

func (d *db) SetSync(key, value []byte) error {
	return d.change(func(p *pebble.DB) error { return p.Set(key, value, pebble.Sync) })
}

func (d *db) Delete(key []byte) error {
	return d.change(func(p *pebble.DB) error { return p.Delete(key, pebble.NoSync) })
}

func (d *db) DeleteSync(key []byte) error {
	return d.change(func(p *pebble.DB) error { return p.Delete(key, pebble.Sync) })
}

func (d *db) NewBatch() dbm.Batch { return &batch{db: d} }

func (*db) Iterator(_, _ []byte) (dbm.Iterator, error)        { return nil, errUnused }
func (*db) ReverseIterator(_, _ []byte) (dbm.Iterator, error) { return nil, errUnused }
func (*db) Compact(_, _ []byte) error                         { return errUnused }
func (*db) Print() error                                      { return errUnused }
func (*db) Stats() map[string]string                          { return nil }

type batch struct {
	db      *db
	changes pebble.Batch
}

func (b *batch) Set(key, value []byte) error { return b.changes.Set(key, value, nil) }
func (b *batch) Delete(key []byte) error     { return b.changes.Delete(key, nil) }
func (b *batch) Write() error                { return b.write(pebble.NoSync) }
func (b *batch) WriteSync() error            { return b.write(pebble.Sync) }
func (b *batch) Close() error                { return nil }

func (b *batch) write(options *pebble.WriteOptions) error {
	return b.db.change(func(p *pebble.DB) error { return p.Apply(&b.changes, options) })
}

type pebbleLogger struct {
	to *slog.Logger
	db *db
}

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	if l.db.Err() == nil { // Later complaints would only bury the cause.
		l.to.Error("consensus database", "error", fmt.Sprintf(format, args...))
	}
}

// Fatalf must not return. The fuse keeps disk failures from it, which leaves only
// Pebble's broken invariants.
func (pebbleLogger) Fatalf(format string, args ...any) {
	panic("consensus database: " + fmt.Sprintf(format, args...))
}
