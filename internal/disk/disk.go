// Package disk writes small files so that they survive a power cut, and keeps
// two processes out of one directory.
//
// When a function here returns nil, both the file's bytes and its name are on
// stable storage.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// WriteNew creates path holding data. If anything is already there, even a
// dangling symbolic link, it is left alone and the error matches fs.ErrExist.
//
// A crash leaves either the whole file or none, except on file systems that
// have no hard links, where it may leave a short one.
func WriteNew(path string, data []byte, perm fs.FileMode) error {
	temp, err := writeTemp(path, data, perm)
	if err != nil {
		return err
	}
	// Unlike a rename, a link refuses to replace its target.
	err = os.Link(temp, path)
	if removeErr := os.Remove(temp); removeErr != nil && err == nil {
		return pathError(path, removeErr)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		err = writeInPlace(path, data, perm)
	}
	if err != nil {
		return pathError(path, err)
	}
	return SyncDir(filepath.Dir(path))
}

// Replace makes path hold data, whether or not it exists. Readers, and a
// restart after a crash, find the old contents or the new, never a mixture.
func Replace(path string, data []byte, perm fs.FileMode) error {
	temp, err := writeTemp(path, data, perm)
	if err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		_ = os.Remove(temp)
		return pathError(path, err)
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the creations, renames and removals in dir durable.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if runtime.GOOS == "windows" {
		return nil // NTFS journals names, and a directory cannot be flushed.
	}
	// Some network file systems have no such operation, and say so.
	if err := f.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// writeTemp writes a file beside path. It is private until it has perm.
func writeTemp(path string, data []byte, perm fs.FileMode) (string, error) {
	f, err := os.CreateTemp(filepath.Dir(path), ".foil-*.tmp")
	if err != nil {
		return "", pathError(path, err)
	}
	// File systems without permissions refuse this, and lose nothing by it.
	_ = f.Chmod(perm)
	if err := fill(f, data); err != nil {
		return "", pathError(path, err)
	}
	return f.Name(), nil
}

func writeInPlace(path string, data []byte, perm fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	return fill(f, data)
}

// fill writes, syncs and closes a new file, and removes it if that fails.
func fill(f *os.File, data []byte) error {
	_, err := f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// pathError names the file that the caller asked for, not the temporary one.
func pathError(path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return fmt.Errorf("writing %s: %w", path, err)
}
