// Package fuse stands between a node's databases and the disk, and turns a failed
// write into a crash that they can recover from.
package fuse

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// FS is a file system that blows at the first failed write. From then on it
// changes nothing on disk and reports success, and Err reports the failure.
//
// It serves two ends. After a failed write or sync nobody knows what the disk
// holds, and a second sync may succeed without saving anything; freezing the
// files makes that a crash, which Open recovers from. And Pebble, told of such
// a failure, panics or retries for ever, often in a goroutine of its own.
//
// So no write through a fuse counts until Err has returned nil after it.
type FS struct {
	vfs.FS
	what string
	err  atomic.Pointer[error]
}

// New puts a fuse before a disk. What names the files for the operator.
func New(disk vfs.FS, what string) *FS { return &FS{FS: disk, what: what} }

// Failure words a failed write for the operator.
func Failure(what string, err error) error {
	return fmt.Errorf("writing %s: %w; free some space or repair the disk, then start the node again", what, err)
}

// Err returns the failure that blew the fuse.
func (f *FS) Err() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// attempt runs a write, unless the fuse has blown, and blows it on failure.
func (f *FS) attempt(write func() error) error {
	if err := f.unlessBlown(write); err != nil {
		f.err.CompareAndSwap(nil, new(Failure(f.what, err)))
	}
	return nil
}

// unlessBlown is for changes whose failure is harmless, and Pebble handles.
func (f *FS) unlessBlown(change func() error) error {
	if f.Err() != nil {
		return nil
	}
	return change()
}

func (f *FS) openForWrite(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	_ = f.attempt(func() error {
		opened, err := open()
		if err == nil {
			file = opened
		}
		return err
	})
	if file == nil {
		return vfs.NewMem().Create("nowhere", vfs.WriteCategoryUnspecified)
	}
	return &fusedFile{file, f}, nil
}

// Create makes the name durable at once. Pebble creates a manifest, then a
// marker that points to it, and only then syncs the directory, so a power cut
// could otherwise keep the marker alone.
func (f *FS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.openForWrite(func() (vfs.File, error) { return f.FS.Create(name, category) })
	if err != nil {
		return nil, err
	}
	return file, f.attempt(func() error { return SyncDir(f.FS, f.PathDir(name)) })
}

func (f *FS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return f.openForWrite(func() (vfs.File, error) { return f.FS.OpenReadWrite(name, category, options...) })
}

func (f *FS) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.openForWrite(func() (vfs.File, error) { return f.FS.ReuseForWrite(oldName, newName, category) })
}

func (f *FS) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &fusedFile{dir, f}, nil
}

func (f *FS) Rename(oldName, newName string) error {
	return f.attempt(func() error { return f.FS.Rename(oldName, newName) })
}

func (f *FS) Link(oldName, newName string) error {
	return f.unlessBlown(func() error { return f.FS.Link(oldName, newName) })
}

func (f *FS) MkdirAll(dir string, perm fs.FileMode) error {
	return f.unlessBlown(func() error { return f.FS.MkdirAll(dir, perm) })
}

func (f *FS) Remove(name string) error {
	return f.unlessBlown(func() error { return f.FS.Remove(name) })
}

func (f *FS) RemoveAll(name string) error {
	return f.unlessBlown(func() error { return f.FS.RemoveAll(name) })
}

type fusedFile struct {
	vfs.File
	fuse *FS
}

func (f *fusedFile) Write(p []byte) (int, error) {
	return len(p), f.fuse.attempt(func() error {
		_, err := f.File.Write(p)
		return err
	})
}

func (f *fusedFile) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), f.fuse.attempt(func() error {
		_, err := f.File.WriteAt(p, offset)
		return err
	})
}

func (f *fusedFile) Preallocate(offset, length int64) error {
	return f.fuse.unlessBlown(func() error { return f.File.Preallocate(offset, length) })
}

func (f *fusedFile) Sync() error     { return f.fuse.attempt(f.File.Sync) }
func (f *fusedFile) SyncData() error { return f.fuse.attempt(f.File.SyncData) }

func (f *fusedFile) SyncTo(length int64) (full bool, err error) {
	err = f.fuse.attempt(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

// Close always closes. A network file system may report a lost write only here.
func (f *fusedFile) Close() error {
	err := f.File.Close()
	return f.fuse.attempt(func() error { return err })
}

// SyncDir makes the creations, renames and removals in dir durable.
func SyncDir(disk vfs.FS, dir string) error {
	d, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
