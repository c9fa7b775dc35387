package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/bits"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// Memory that one store may hold, apart from an open transaction.
const (
	memTableBytes    = 4 << 20
	blockCacheBytes  = 16 << 20 // Pebble counts its memtables against this.
	bundleCacheBytes = 8 << 20
	recordCacheSize  = 4096
)

func create(disk vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	if _, err := disk.Stat(disk.PathJoin(dir, formatFile)); err == nil {
		return nil, fmt.Errorf("creating the ledger's data in %s: %w", dir, fs.ErrExist)
	}
	if err := disk.MkdirAll(disk.PathJoin(dir, stateDir), 0o700); err != nil {
		return nil, err
	}
	s, err := openFiles(disk, dir, logger, true)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.initialise(), s.Close()); err != nil {
		return nil, err
	}
	// A new database's first write-ahead log is of an older format, in which
	// damage passes for a torn end. Opening it again starts another.
	return open(disk, dir, logger)
}

// initialise writes FORMAT last, so a crash leaves a directory that Open
// reports as empty and Create accepts.
func (s *Store) initialise() error {
	fresh := encodeHead(Head{Root: new(tree).root()}, 0)
	old, err := s.get(s.db, headKey)
	if err != nil {
		return err
	}
	info, err := s.entries.Stat()
	if err != nil {
		return err
	}
	if info.Size() > 0 || old != nil && string(old) != string(fresh) {
		return s.damaged("there is a log but no %s file", formatFile)
	}
	if err := s.db.Set(headKey, fresh, pebble.Sync); err != nil {
		return err
	}
	if err := s.entries.Sync(); err != nil {
		return err
	}
	return errors.Join(writeFormat(s.fuse, s.dir), s.fuse.Err())
}

func writeFormat(disk vfs.FS, dir string) error {
	path := disk.PathJoin(dir, formatFile)
	f, err := disk.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, formatLine, formatVersion)
	if err := errors.Join(err, f.Sync(), f.Close(), fuse.SyncDir(disk, dir)); err != nil {
		return err
	}
	if err := disk.Rename(path+".new", path); err != nil {
		return err
	}
	return errors.Join(fuse.SyncDir(disk, dir), fuse.SyncDir(disk, disk.PathDir(dir)))
}

func open(disk vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	if err := checkFiles(disk, dir); err != nil {
		return nil, err
	}
	s, err := openFiles(disk, dir, logger, false)
	if err != nil {
		return nil, err
	}
	if err := s.load(); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// checkFiles runs before anything is written, so that a directory of another
// format, or a mistyped one, is left as it was.
func checkFiles(disk vfs.FS, dir string) error {
	s := &Store{dir: dir}
	f, err := disk.Open(disk.PathJoin(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in %s: check the path, and that its disk is mounted", ErrMissing, dir)
	} else if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 256))
	if err != nil {
		return s.readError(err)
	}
	var version int
	if _, err := fmt.Sscanf(string(text), formatLine, &version); err != nil || version < 1 {
		return s.damaged("%s names no format", formatFile)
	}
	if version > formatVersion {
		return fmt.Errorf("the ledger's data in %s has format %d, and this program reads up to %d: upgrade foil",
			dir, version, formatVersion)
	}
	for _, name := range []string{entriesFile, stateDir} {
		if _, err := disk.Stat(disk.PathJoin(dir, name)); errors.Is(err, fs.ErrNotExist) {
			return s.damaged("%q is missing", name)
		}
	}
	return nil
}

func newStore(disk vfs.FS, dir string) *Store {
	records, _ := lru.New[uint64, *record](recordCacheSize) // it fails only for a size below one
	return &Store{
		dir: dir, fs: disk, fuse: fuse.New(disk, "the ledger's data in "+dir),
		bundles: newBundleCache(bundleCacheBytes), records: records,
		versions: make(map[*version]struct{}),
	}
}

func openFiles(disk vfs.FS, dir string, logger *slog.Logger, creating bool) (*Store, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := newStore(disk, dir)
	options := databaseOptions(s.fuse, logger)
	options.ErrorIfNotExists = !creating
	if err := s.openDatabase(options); err != nil {
		return nil, err
	}
	// The database's lock is held from here on. A backup that a crash cut
	// short would otherwise keep dead tables on disk for ever.
	err := disk.RemoveAll(disk.PathJoin(dir, backupDir))
	if err == nil {
		s.entries, err = s.fuse.OpenReadWrite(disk.PathJoin(dir, entriesFile), vfs.WriteCategoryUnspecified)
	}
	if err != nil {
		return nil, errors.Join(err, s.db.Close(), s.lock.Close())
	}
	return s, nil
}

func (s *Store) openDatabase(options *pebble.Options) (err error) {
	path := s.fs.PathJoin(s.dir, stateDir)
	if s.lock, err = pebble.LockDirectory(path, s.fuse); err != nil {
		return fmt.Errorf("locking the ledger's data in %s, which another process may be using: %w", s.dir, err)
	}
	options.Lock = s.lock
	if s.db, err = pebble.Open(path, options); err == nil {
		return nil
	}
	_ = s.lock.Close()
	if s.fuse.Err() != nil {
		return s.fuse.Err()
	}
	// Pebble does not mark all the damage that it finds here. Whatever the
	// system did not cause, the files' contents did.
	if _, system := errors.AsType[syscall.Errno](err); system && !errors.Is(err, fs.ErrNotExist) {
		return s.readError(err)
	}
	return s.damaged("%v", err)
}

func databaseOptions(disk *fuse.FS, logger *slog.Logger) *pebble.Options {
	log := databaseLogger{logger, disk}
	options := &pebble.Options{
		FS:     disk,
		Logger: log,
		// This version tells damage inside the write-ahead log from a torn end.
		// It is named so that no upgrade of Pebble changes it unasked.
		FormatMajorVersion:    pebble.FormatTableFormatV6,
		CacheSize:             blockCacheBytes,
		MemTableSize:          memTableBytes,
		MaxOpenFiles:          256,
		L0StopWritesThreshold: 1000,
		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) { log.Errorf("%v", err) },
			// The default ends the process. The reader gets an error as well.
			DataCorruption: func(info pebble.DataCorruptionInfo) { log.Errorf("%s is damaged", info.Path) },
		},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	return options
}

// load reads the newest commit and checks it against its root. It reads one
// bundle and a hash for each level of the tree, however long the log is.
func (s *Store) load() error {
	head, end, err := s.loadHead()
	if err != nil {
		return err
	}
	if err := s.checkReach(head.Size); err != nil {
		return err
	}
	info, err := s.entries.Stat()
	if err != nil {
		return s.readError(err)
	}
	if info.Size() < end {
		return s.damaged("%q has %d bytes of the %d that were committed", entriesFile, info.Size(), end)
	}
	t := tree{size: head.Size, end: end}
	if err := s.loadTail(&t); err != nil {
		return err
	}
	full := t.size / bundleWidth
	for rest := full; rest != 0; rest &= rest - 1 {
		height := bits.TrailingZeros64(rest)
		if t.peaks[height], err = s.upperHash(height, full>>height-1); err != nil {
			return err
		}
	}
	if t.root() != head.Root {
		return s.damaged("the log does not have the root that was committed")
	}
	if full > 0 {
		if _, err := s.hashedBundle(full - 1); err != nil {
			return err
		}
	}
	s.publish(t, head)
	return nil
}

func (s *Store) loadHead() (head Head, end int64, err error) {
	value, err := s.get(s.db, headKey)
	if err != nil {
		return Head{}, 0, err
	}
	head, end, ok := decodeHead(value)
	if !ok {
		return Head{}, 0, s.damaged("the record of the last commit is missing")
	}
	return head, end, nil
}

func (s *Store) loadTail(t *tree) error {
	t.tail = newBundle(0)
	var hasher leafHasher
	for next := t.size - t.size%bundleWidth; next < t.size; {
		piece, err := s.get(s.db, numberedKey(spaceTail, next))
		if err != nil {
			return err
		}
		part, ok := parseBundle(piece)
		if !ok || part.len() == 0 || uint64(part.len()) > t.size-next {
			return s.damaged("entry %d is missing", next)
		}
		for i := range part.len() {
			t.tail.append(part.entry(i), &hasher)
		}
		t.pieces = append(t.pieces, next)
		next += uint64(part.len())
	}
	return nil
}

// databaseLogger passes on what Pebble has to say.
type databaseLogger struct {
	logger *slog.Logger
	fuse   *fuse.FS
}

func (l databaseLogger) Infof(format string, args ...any) {
	l.logger.Debug("database", "detail", fmt.Sprintf(format, args...))
}

func (l databaseLogger) Errorf(format string, args ...any) {
	if l.fuse.Err() == nil { // Later complaints would only bury the cause.
		l.logger.Error("database", "detail", fmt.Sprintf(format, args...))
	}
}

// Fatalf must not return. The fuse keeps disk failures from it, which leaves
// only Pebble's broken invariants.
func (l databaseLogger) Fatalf(format string, args ...any) {
	panic("store: " + fmt.Sprintf(format, args...))
}
