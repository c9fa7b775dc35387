package chain

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/internal/disk"
)

// endOfBackup is the last file of a backup. A tar that stops between two files
// looks whole without it.
const endOfBackup = "END"

// Backup writes the node's ledger as a tar archive while the node runs. It holds
// no private key, and no record of what the node has signed.
func (n *Node) Backup(w io.Writer) (err error) {
	n.backups.Add(1)
	defer n.backups.Add(-1)
	running := n.engine.Load()
	if running == nil {
		return &NoQuorumError{CatchingUp: true}
	}
	archive := tar.NewWriter(w)
	if err := n.log.Backup(archive, logDir); err != nil {
		return readError(err)
	}
	// Taken second, the blocks reach at least as far as the log, and consensus
	// replays the difference as it would after a crash.
	if err := os.MkdirAll(n.at.scratch(), 0o700); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(n.at.scratch(), "backup")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := running.Copy(filepath.Join(scratch, consensusDir)); err != nil {
		return err
	}
	if err := archive.AddFS(os.DirFS(scratch)); err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: endOfBackup, Mode: 0o600}); err != nil {
		return err
	}
	return archive.Close()
}

// Restore unpacks a backup into a node's directory that holds no ledger. The node
// will not vote until the chain has passed the height at which it finds it.
func Restore(dir string, r io.Reader) error {
	at := layout(dir)
	return at.locked(func() error {
		if _, err := os.Stat(at.log()); !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(err, fmt.Errorf("%s holds a ledger already; move %s away first", dir, at.data()))
		}
		// A crash or a bad archive leaves only this directory, which is never read.
		staged := layout(filepath.Join(dir, "restoring"))
		if err := os.RemoveAll(string(staged)); err != nil {
			return err
		}
		err := stage(staged, r)
		if err == nil {
			err = os.RemoveAll(at.data())
		}
		if err == nil {
			err = os.Rename(staged.data(), at.data())
		}
		return errors.Join(err, os.RemoveAll(string(staged)), disk.SyncDir(dir))
	})
}

// stage unpacks a backup and reads its whole log, which checks it.
func stage(at layout, r io.Reader) error {
	if err := unpack(at.data(), tar.NewReader(r)); err != nil {
		return fmt.Errorf("reading the backup: %w", err)
	}
	if err := Reindex(string(at)); err != nil {
		return fmt.Errorf("checking the backup: %w", err)
	}
	return filepath.WalkDir(at.data(), func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return err
		}
		return disk.SyncDir(path)
	})
}

func unpack(dir string, archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return errors.New("it is cut short")
		}
		if err != nil {
			return err
		}
		if header.Name == endOfBackup {
			return nil
		}
		if header.Typeflag == tar.TypeDir {
			continue
		}
		top, _, _ := strings.Cut(header.Name, "/")
		name, err := filepath.Localize(header.Name) // which refuses .. and absolute paths
		if err != nil || header.Typeflag != tar.TypeReg || top != logDir && top != consensusDir {
			return fmt.Errorf("%.100q is no part of a node's backup", header.Name)
		}
		// A few bytes of such an archive could fill any disk.
		for record := range header.PAXRecords {
			if strings.HasPrefix(record, "GNU.sparse.") {
				return fmt.Errorf("%.100q is stored as a sparse file, which no node's backup has; pack it again without --sparse", header.Name)
			}
		}
		if err := unpackFile(filepath.Join(dir, name), archive); err != nil {
			return err
		}
	}
}

func unpackFile(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Sync(), f.Close())
}
