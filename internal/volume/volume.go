// Package volume is the part of a file system that a journal needs, so that a test
// can put one that fails in its place.
package volume

import (
	"io"
	"os"

	"github.com/counterfoil/counterfoil/internal/disk"
)

// FS holds private files. A name is durable only once its directory has been synced.
type FS interface {
	MkdirAll(dir string) error
	// Lock is as [disk.Lock].
	Lock(dir string) (unlock func() error, err error)
	// List returns the names in dir, in order.
	List(dir string) ([]string, error)
	// Open opens a file that exists, and Create an empty one, to read and write.
	Open(path string) (File, error)
	Create(path string) (File, error)
	Rename(from, to string) error
	Remove(path string) error
	SyncDir(dir string) error
}

// A File's changes are durable only once Sync has returned nil.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
}

// ReadFile returns a file's contents.
func ReadFile(v FS, path string) ([]byte, error) {
	f, err := v.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.NewSectionReader(f, 0, 1<<62))
}

// OS is the real file system.
var OS FS = system{}

type system struct{}

func (system) MkdirAll(dir string) error             { return os.MkdirAll(dir, 0o700) }
func (system) Lock(dir string) (func() error, error) { return disk.Lock(dir) }
func (system) Open(path string) (File, error)        { return open(path, 0) }
func (system) Create(path string) (File, error)      { return open(path, os.O_CREATE|os.O_TRUNC) }
func (system) Rename(from, to string) error          { return os.Rename(from, to) }
func (system) Remove(path string) error              { return os.Remove(path) }
func (system) SyncDir(dir string) error              { return disk.SyncDir(dir) }

func (system) List(dir string) (names []string, err error) {
	files, err := os.ReadDir(dir)
	for _, f := range files {
		names = append(names, f.Name())
	}
	return names, err
}

func open(path string, flag int) (File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|flag, 0o600)
	if err != nil {
		return nil, err
	}
	return f, nil
}
