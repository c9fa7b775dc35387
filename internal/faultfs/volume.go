package faultfs

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/internal/volume"
)

// Volume returns the file system for code that must not know of Pebble.
func (f *FS) Volume() volume.FS { return asVolume{f} }

type asVolume struct{ *FS }

func (v asVolume) MkdirAll(dir string) error { return v.FS.MkdirAll(dir, 0o700) }

func (asVolume) Lock(string) (func() error, error) { return func() error { return nil }, nil }

func (v asVolume) List(dir string) ([]string, error) {
	names, err := v.FS.List(dir)
	slices.Sort(names)
	return names, err
}

func (v asVolume) Open(path string) (volume.File, error) {
	if _, err := v.Stat(path); err != nil {
		return nil, err
	}
	opened, err := v.MemFS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return &file{opened, v.FS, path}, nil
}

func (v asVolume) Create(path string) (volume.File, error) {
	created, err := v.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return created.(*file), nil
}

func (v asVolume) SyncDir(dir string) error { return syncDir(v.FS, dir) }

func syncDir(disk vfs.FS, dir string) error {
	d, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Truncate is a step. Files in memory cannot shrink, so one whose size changes is
// replaced, and is then durable at once.
func (f *file) Truncate(size int64) error {
	return f.fs.step("truncate", f.name, func() error {
		info, err := f.Stat()
		if err != nil || info.Size() == size {
			return err
		}
		if err := f.fs.Edit(f.name, func(b []byte) []byte { return append(b, make([]byte, size)...)[:size] }); err != nil {
			return err
		}
		replaced := f.File
		f.File, err = f.fs.MemFS.OpenReadWrite(f.name, vfs.WriteCategoryUnspecified)
		return errors.Join(err, replaced.Close(), syncDir(f.fs.MemFS, f.fs.PathDir(f.name)))
	}, nil)
}
