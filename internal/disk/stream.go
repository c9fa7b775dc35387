package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// StreamNew is [WriteNew] for contents too large to hold, and returns their size.
// The name appears only once write has succeeded. On file systems that have no
// hard links, a crash may leave an empty file.
func StreamNew(path string, perm fs.FileMode, write func(io.Writer) error) (size int64, err error) {
	// This only spares the work. The link below is what refuses to overwrite.
	if _, err := os.Lstat(path); err == nil {
		return 0, pathError(path, fs.ErrExist)
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return 0, pathError(path, err)
	}
	defer os.Remove(f.Name())
	defer f.Close()
	_ = f.Chmod(perm) // as in writeTemp
	if err := write(f); err != nil {
		return 0, err
	}
	size, err = f.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return 0, err
	}
	if err = os.Link(f.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		// Claim the name first, so that the rename replaces nobody else's file.
		if err = writeInPlace(path, nil, perm); err == nil {
			err = os.Rename(f.Name(), path)
		}
	}
	if err != nil {
		return 0, pathError(path, err)
	}
	return size, SyncDir(filepath.Dir(path))
}
