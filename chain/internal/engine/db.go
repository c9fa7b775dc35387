package engine

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	dbm "github.com/cometbft/cometbft-db"
)

// A db is CometBFT's database on Pebble, shared by its block and state stores,
// whose keys do not collide.
//
// CometBFT's gossip goroutines outlive its Stop and panic on a failed read, so a
// closed db is empty rather than broken.
type db struct {
	mu     sync.RWMutex
	pebble *pebble.DB // nil once closed
}

var (
	errClosed = errors.New("the consensus database is closed")
	errUnused = errors.New("the consensus database does not offer what its stores never ask for")
)

func openDB(dir string, logger *slog.Logger) (*db, error) {
	options := &pebble.Options{Logger: pebbleLogger{logger}, MemTableSize: 16 << 20, CacheSize: 4 << 20}
	// Blocks are mostly digests, and are soon pruned.
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	p, err := pebble.Open(dir, options)
	if err != nil {
		return nil, fmt.Errorf("opening the consensus database: %w", err)
	}
	return &db{pebble: p}, nil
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
	return p.Close()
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
	if errors.Is(err, pebble.ErrNotFound) || errors.Is(err, errClosed) {
		return nil, nil
	}
	return value, err
}

func (d *db) Has(key []byte) (bool, error) {
	value, err := d.Get(key)
	return value != nil, err
}

func (d *db) Set(key, value []byte) error {
	return d.use(func(p *pebble.DB) error { return p.Set(key, value, pebble.NoSync) })
}

func (d *db) SetSync(key, value []byte) error {
	return d.use(func(p *pebble.DB) error { return p.Set(key, value, pebble.Sync) })
}

func (d *db) Delete(key []byte) error {
	return d.use(func(p *pebble.DB) error { return p.Delete(key, pebble.NoSync) })
}

func (d *db) DeleteSync(key []byte) error {
	return d.use(func(p *pebble.DB) error { return p.Delete(key, pebble.Sync) })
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
	return b.db.use(func(p *pebble.DB) error { return p.Apply(&b.changes, options) })
}

type pebbleLogger struct{ to *slog.Logger }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.to.Error("consensus database", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when a write may be half done.
func (pebbleLogger) Fatalf(format string, args ...any) {
	panic("consensus database: " + fmt.Sprintf(format, args...))
}
