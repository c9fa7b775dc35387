package abe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// The files of an authority's directory.
const (
	MasterFile = "master.key"
	PublicFile = "public.pem"
)

// Save writes the master key, for its owner's eyes only, and the public parameters
// into a directory, which it makes if need be. If either file exists, nothing is
// changed and the error matches fs.ErrExist.
func (m *Master) Save(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	masterPath, publicPath := filepath.Join(dir, MasterFile), filepath.Join(dir, PublicFile)
	for _, path := range []string{masterPath, publicPath} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s: %w, and is never written over", path, fs.ErrExist)
		}
	}
	// A crash between the two leaves a master key, which holds the parameters too.
	if err := disk.WriteNew(masterPath, m.PEM(), 0o600); err != nil {
		return err
	}
	return disk.WriteNew(publicPath, m.public.PEM(), 0o644)
}

// LoadMaster reads the master key in a directory.
func LoadMaster(dir string) (*Master, error) {
	return load(filepath.Join(dir, MasterFile), ParseMaster)
}

// LoadPublic reads the public parameters in a directory, which need hold nothing else.
func LoadPublic(dir string) (*Public, error) {
	public, err := load(filepath.Join(dir, PublicFile), ParsePublic)
	if errors.Is(err, fs.ErrNotExist) {
		if master, err := LoadMaster(dir); err == nil {
			return master.public, nil
		}
	}
	return public, err
}

func load[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	data, err := textfile.ReadRaw(path, MaxEncoded)
	if err != nil {
		return nil, err
	}
	parsed, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}
