package probe

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A writeBack file system, once it is holding, passes a file's writes on only when
// the file is synced, read or closed. The kernel outlives a process, so without this
// kill -9 would keep all that was written, and a missing sync would go unseen.
type writeBack struct {
	vfs.FS
	holding atomic.Bool
}

func (w *writeBack) wrap(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return &heldFile{File: file, holding: &w.holding}, nil
}

func (w *writeBack) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return w.wrap(w.FS.Create(name, category))
}

func (w *writeBack) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return w.wrap(w.FS.OpenReadWrite(name, category, options...))
}

func (w *writeBack) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return w.wrap(w.FS.ReuseForWrite(oldName, newName, category))
}

type heldFile struct {
	vfs.File
	holding *atomic.Bool

	mu   sync.Mutex
	held []func() (int, error)
}

func (f *heldFile) write(p []byte, to func([]byte) (int, error)) (int, error) {
	if !f.holding.Load() {
		return to(p)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p = bytes.Clone(p)
	f.held = append(f.held, func() (int, error) { return to(p) })
	return len(p), nil
}

func (f *heldFile) flush() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; len(f.held) > 0; f.held = f.held[1:] {
		if _, err := f.held[0](); err != nil {
			return err
		}
	}
	return nil
}

func (f *heldFile) Write(p []byte) (int, error) { return f.write(p, f.File.Write) }

func (f *heldFile) WriteAt(p []byte, offset int64) (int, error) {
	return f.write(p, func(p []byte) (int, error) { return f.File.WriteAt(p, offset) })
}

func (f *heldFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

func (f *heldFile) Stat() (vfs.FileInfo, error) {
	if err := f.flush(); err != nil {
		return nil, err
	}
	return f.File.Stat()
}

func (f *heldFile) Sync() error     { return errors.Join(f.flush(), f.File.Sync()) }
func (f *heldFile) SyncData() error { return errors.Join(f.flush(), f.File.SyncData()) }
func (f *heldFile) Close() error    { return errors.Join(f.flush(), f.File.Close()) }

// SyncTo promises nothing, and so does nothing.
func (*heldFile) SyncTo(int64) (full bool, err error) { return false, nil }
