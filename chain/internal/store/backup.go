package store

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// Backup writes the store as of the newest commit, local values included, as
// regular files under prefix. Unpacked, they are a directory that Open accepts.
// Commits wait only while the database's files are linked, not while they are
// copied. Each bundle is checked on its way out.
func (s *Store) Backup(w *tar.Writer, prefix string) (err error) {
	frozen := s.fs.PathJoin(s.dir, backupDir, rand.Text())
	defer func() { err = errors.Join(err, s.fs.RemoveAll(frozen)) }()
	v, err := s.freeze(frozen)
	if err != nil {
		return err
	}
	if err := s.backUpEntries(w, path.Join(prefix, entriesFile), v); err != nil {
		return err
	}
	names, err := s.fs.List(frozen)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := s.backUpFile(w, path.Join(prefix, stateDir, name), s.fs.PathJoin(frozen, name)); err != nil {
			return err
		}
	}
	// Last, so that an archive which was cut short does not unpack to a store.
	return s.backUpFile(w, path.Join(prefix, formatFile), s.fs.PathJoin(s.dir, formatFile))
}

// freeze makes a copy of the database in dir, and returns the version it holds.
func (s *Store) freeze(dir string) (*version, error) {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	return s.latest(), s.use(func() error {
		return errors.Join(s.db.Checkpoint(dir, pebble.WithFlushedWAL()), s.fuse.Err())
	})
}

func (s *Store) backUpEntries(w *tar.Writer, name string, v *version) error {
	if err := writeHeader(w, name, v.end); err != nil {
		return err
	}
	for number := range v.size / bundleWidth {
		frame, err := s.readFrame(number, false)
		if err != nil {
			return err
		}
		if _, err := w.Write(frame); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) backUpFile(w *tar.Writer, name, source string) error {
	f, err := s.fs.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := writeHeader(w, name, info.Size()); err != nil {
		return err
	}
	if _, err := io.CopyN(w, f, info.Size()); err != nil {
		return fmt.Errorf("backing up %s: %w", name, err)
	}
	return nil
}

func writeHeader(w *tar.Writer, name string, size int64) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
}
