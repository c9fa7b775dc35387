package store

import (
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// fuse is a file system that blows at the first failed write. From then on it
// changes nothing on disk and reports success, and Err reports the failure.
//
// It serves two ends. After a failed write or sync nobody knows what the disk
// holds, and a second sync may succeed without saving anything; freezing the
// files makes that a crash, which Open recovers from. And Pebble, told of such
// a failure, panics or retries for ever, often in a goroutine of its own.
//
// So no write through a fuse counts until Err has returned nil after it.
type fuse struct {
	vfs.FS
	dir string
	err atomic.Pointer[error]
}

// Err returns the failure that blew the fuse.
func (f *fuse) Err() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// attempt runs a write, unless the fuse has blown, and blows it on failure.
func (f *fuse) attempt(write func() error) error {
	if err := f.unlessBlown(write); err != nil {
		err := fmt.Errorf("writing the ledger's data in %s: %w; free some space or repair the disk, then start the node again", f.dir, err)
		f.err.CompareAndSwap(nil, &err)
	}
	return nil
}

// unlessBlown is for changes whose failure is harmless, and Pebble handles.
func (f *fuse) unlessBlown(change func() error) error {
	if f.Err() != nil {
		return nil
	}
	return change()
}

func (f *fuse) openForWrite(open func() (vfs.File, error)) (vfs.File, error) {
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
func (f *fuse) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.openForWrite(func() (vfs.File, error) { return f.FS.Create(name, category) })
	if err != nil {
		return nil, err
	}
	return file, f.attempt(func() error { return syncDir(f.FS, f.PathDir(name)) })
}

func (f *fuse) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return f.openForWrite(func() (vfs.File, error) { return f.FS.OpenReadWrite(name, category, options...) })
}

func (f *fuse) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.openForWrite(func() (vfs.File, error) { return f.FS.ReuseForWrite(oldName, newName, category) })
}

func (f *fuse) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &fusedFile{dir, f}, nil
}

func (f *fuse) Rename(oldName, newName string) error {
	return f.attempt(func() error { return f.FS.Rename(oldName, newName) })
}

func (f *fuse) Link(oldName, newName string) error {
	return f.unlessBlown(func() error { return f.FS.Link(oldName, newName) })
}

func (f *fuse) MkdirAll(dir string, perm fs.FileMode) error {
	return f.unlessBlown(func() error { return f.FS.MkdirAll(dir, perm) })
}

func (f *fuse) Remove(name string) error {
	return f.unlessBlown(func() error { return f.FS.Remove(name) })
}

func (f *fuse) RemoveAll(name string) error {
	return f.unlessBlown(func() error { return f.FS.RemoveAll(name) })
}

type fusedFile struct {
	vfs.File
	fuse *fuse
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
