package store

import (
	"errors"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Inspect opens the store in dir for reading, and changes nothing there. It takes
// no lock, so the caller must know that nobody is writing.
//
// Unlike Open, it does not hold the log to the committed root, and ends the log
// early if its last entries are missing: an audit must get far enough to say where
// the damage is.
func Inspect(dir string) (*Store, error) {
	disk := unlocked{vfs.Default}
	if err := checkFiles(disk, dir); err != nil {
		return nil, err
	}
	s := newStore(disk, dir)
	options := databaseOptions(s.fuse, slog.New(slog.DiscardHandler))
	options.ReadOnly, options.ErrorIfNotExists = true, true
	if err := s.openDatabase(options); err != nil {
		return nil, err
	}
	var err error
	if s.entries, err = disk.Open(disk.PathJoin(dir, entriesFile)); err != nil {
		return nil, errors.Join(err, s.db.Close(), s.lock.Close())
	}
	head, end, err := s.loadHead()
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	t := tree{size: head.Size, end: end}
	if err := s.loadTail(&t); err != nil && !errors.Is(err, ErrDamaged) {
		return nil, errors.Join(err, s.Close())
	}
	t.size = t.size - t.size%bundleWidth + uint64(t.tail.len())
	head.Size = t.size
	s.publish(t, head)
	return s, nil
}

// unlocked keeps Pebble from writing its lock file, which it does even to read.
type unlocked struct{ vfs.FS }

func (unlocked) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
