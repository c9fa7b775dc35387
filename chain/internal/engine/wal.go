package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cometbft/cometbft/consensus"

	"github.com/counterfoil/counterfoil/internal/disk"
)

const (
	walDir  = "wal"
	walName = "wal"
)

// prepareWAL makes sure that the write-ahead log marks the end of the last
// height. CometBFT replays only from that mark, and carries on without one: a
// validator that then crashed would forget the block that it was locked on. The
// mark is missing after catching up, or a crash just after a block was saved,
// and the log then starts afresh.
func prepareWAL(file string, height int64, signer *Signer) error {
	marked := false
	err := withWAL(file, func(wal *consensus.BaseWAL) error {
		r, found, err := wal.SearchForEndHeight(height, &consensus.WALSearchOptions{IgnoreDataCorruptionErrors: true})
		if marked = found; found {
			return r.Close()
		}
		return err
	})
	if err != nil || marked {
		return err
	}
	if err := signer.lostLocks(height); err != nil {
		return err
	}
	dir := filepath.Dir(file)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	err = withWAL(file, func(wal *consensus.BaseWAL) error {
		return wal.WriteSync(consensus.EndHeightMessage{Height: height})
	})
	return errors.Join(err, disk.SyncDir(dir), disk.SyncDir(filepath.Dir(dir)))
}

func withWAL(file string, f func(*consensus.BaseWAL) error) error {
	wal, err := consensus.NewWAL(file)
	if err != nil {
		return err
	}
	if err := wal.Start(); err != nil {
		return err
	}
	defer wal.Wait()
	return errors.Join(f(wal), wal.Stop())
}

// TrimWAL deletes the parts of the write-ahead log in an engine's directory that
// CometBFT would keep until they reached a gigabyte. Call it only while a block
// is being committed: the mark that replay starts from has just been written, so
// it is in the head file or the newest numbered one.
func TrimWAL(dir string) error {
	files, err := os.ReadDir(filepath.Join(dir, walDir))
	if err != nil {
		return err
	}
	names := map[int]string{}
	var numbers []int
	for _, f := range files {
		if n, err := strconv.Atoi(strings.TrimPrefix(f.Name(), walName+".")); err == nil {
			names[n], numbers = f.Name(), append(numbers, n)
		}
	}
	slices.Sort(numbers)
	for _, n := range numbers[:max(len(numbers)-1, 0)] {
		if err := os.Remove(filepath.Join(dir, walDir, names[n])); err != nil {
			return err
		}
	}
	return nil
}
