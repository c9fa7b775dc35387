// Package faultfs is a file system for tests. It lives in memory, fails at a
// chosen step, and can show what a power cut would have left.
package faultfs

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ErrInjected is the error of a step that was made to fail.
var ErrInjected = errors.New("injected fault")

// Fault is a way for a step to fail. Steps are the creation, writing, syncing,
// renaming and removal of files.
type Fault string

// The faults.
const (
	Lost  Fault = "lost"  // the step does nothing
	Saved Fault = "saved" // the step is done, but reported as failed
	Torn  Fault = "torn"  // a write stores only its first half
	Dead  Fault = "dead"  // this step and all later ones do nothing: a full disk, or no power
)

// Faults lists them all.
var Faults = []Fault{Lost, Saved, Torn, Dead}

// FS is the file system.
type FS struct {
	*vfs.MemFS
	// Hook, if set before use, runs before each step, and may block it.
	// If it returns false, the step silently does nothing.
	Hook func(op, name string) bool
	// Full, while set, lets no file be made or grow. All else works.
	Full atomic.Bool

	mu    sync.Mutex
	fault Fault
	at    int
	steps int
	hit   string
}

// New returns an empty file system that does not fail.
func New() *FS { return &FS{MemFS: vfs.NewCrashableMem()} }

// Fail makes the nth step from now fail, counting from 1.
func (f *FS) Fail(n int, fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.at, f.fault = f.steps+n, fault
}

// Steps returns how many steps there have been.
func (f *FS) Steps() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.steps
}

// Hit describes the step that failed, or is empty if none has.
func (f *FS) Hit() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hit
}

// Crash returns a copy that has all that was synced, and the given percentage
// of other blocks and names. A killed process leaves 100.
func (f *FS) Crash(percent int, seed uint64) *FS {
	return &FS{MemFS: f.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(seed, 0))})}
}

// Edit replaces a file's contents with what change makes of them.
func (f *FS) Edit(name string, change func([]byte) []byte) error {
	in, err := f.Open(name)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(in)
	if err := errors.Join(err, in.Close()); err != nil {
		return err
	}
	out, err := f.MemFS.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = out.Write(change(data))
	return errors.Join(err, out.Sync(), out.Close())
}

// step runs do as the fault directs. Only a write can be done by half.
func (f *FS) step(op, name string, do, doHalf func() error) error {
	if f.Hook != nil && !f.Hook(op, name) {
		return nil
	}
	f.mu.Lock()
	f.steps++
	fault, failing := f.fault, f.steps == f.at || f.fault == Dead && f.steps > f.at
	if f.steps == f.at {
		f.hit = fmt.Sprintf("%s %s (%s)", op, name, fault)
	}
	f.mu.Unlock()
	switch {
	case !failing:
		return do()
	case fault == Saved:
		return errors.Join(ErrInjected, do())
	case fault == Torn && doHalf != nil:
		return errors.Join(ErrInjected, doHalf())
	}
	return ErrInjected
}

func (f *FS) open(name string, open func() (vfs.File, error)) (vfs.File, error) {
	if _, err := f.Stat(name); err != nil && f.Full.Load() {
		return nil, syscall.ENOSPC
	}
	var opened vfs.File
	err := f.step("create", name, func() (err error) {
		opened, err = open()
		return err
	}, nil)
	if err != nil {
		if opened != nil {
			_ = opened.Close()
		}
		return nil, err
	}
	return &file{opened, f, name}, nil
}

// Create is a step.
func (f *FS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.open(name, func() (vfs.File, error) { return f.MemFS.Create(name, category) })
}

// OpenReadWrite is a step.
func (f *FS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return f.open(name, func() (vfs.File, error) { return f.MemFS.OpenReadWrite(name, category, options...) })
}

// ReuseForWrite is a step.
func (f *FS) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.open(newName, func() (vfs.File, error) { return f.MemFS.ReuseForWrite(oldName, newName, category) })
}

// OpenDir returns a directory whose Sync is a step.
func (f *FS) OpenDir(name string) (vfs.File, error) {
	dir, err := f.MemFS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &file{dir, f, name}, nil
}

// Rename is a step.
func (f *FS) Rename(oldName, newName string) error {
	return f.step("rename", newName, func() error { return f.MemFS.Rename(oldName, newName) }, nil)
}

// Remove is a step.
func (f *FS) Remove(name string) error {
	return f.step("remove", name, func() error { return f.MemFS.Remove(name) }, nil)
}

type file struct {
	vfs.File
	fs   *FS
	name string
}

func (f *file) write(p []byte, write func([]byte) (int, error)) (n int, err error) {
	part := func(p []byte) func() error {
		return func() (err error) {
			n, err = write(p)
			return err
		}
	}
	err = f.fs.step("write", f.name, part(p), part(p[:len(p)/2]))
	return n, err
}

func (f *file) Write(p []byte) (int, error) {
	if f.fs.Full.Load() {
		return 0, syscall.ENOSPC
	}
	return f.write(p, f.File.Write)
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	if info, err := f.Stat(); err == nil && f.fs.Full.Load() && offset+int64(len(p)) > info.Size() {
		return 0, syscall.ENOSPC
	}
	return f.write(p, func(p []byte) (int, error) { return f.File.WriteAt(p, offset) })
}

func (f *file) Sync() error     { return f.fs.step("sync", f.name, f.File.Sync, nil) }
func (f *file) SyncData() error { return f.fs.step("sync", f.name, f.File.SyncData, nil) }
