package engine

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cometbft/cometbft/consensus"

	"github.com/counterfoil/counterfoil/internal/disk"
)

const (
	walDir   = "wal"
	walName  = "wal"
	walWords = "the consensus write-ahead log"
)

// An extent is a length of the write-ahead log: how many files have been filled, and
// the bytes in the head file.
type extent struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

func (e extent) reaches(other extent) bool {
	return e.Files > other.Files || e.Files == other.Files && e.Bytes >= other.Bytes
}

// extentOf counts the files first, so that a rotation meanwhile makes it err low.
func extentOf(head string) (e extent, err error) {
	numbers, err := filledFiles(filepath.Dir(head))
	if err != nil {
		return e, err
	}
	if len(numbers) > 0 {
		e.Files = int64(numbers[len(numbers)-1]) + 1
	}
	info, err := os.Stat(head)
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	} else if err != nil {
		return e, err
	}
	e.Bytes = info.Size()
	return e, nil
}

// prepareWAL makes sure that the write-ahead log can be replayed from the end of the
// last height, up to the signer's last vote. CometBFT carries on with less, and a
// validator would forget the block that it was locked on. The mark of that end is
// missing after catching up, or a crash just after a block was saved; the rest only
// after damage. The log then starts afresh.
func prepareWAL(file string, height int64, signer *Signer) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if err := dropTornEnd(file); err != nil {
		return err
	}
	intact, err := extentOf(file)
	if err != nil {
		return err
	}
	usable := false
	if signer.last.Height <= height || intact.reaches(signer.last.WAL) {
		err = withWAL(file, func(wal *consensus.BaseWAL) (err error) {
			usable, err = replays(wal, height)
			return err
		})
	}
	dir := filepath.Dir(file)
	if err != nil || usable {
		return errors.Join(err, disk.SyncDir(dir), disk.SyncDir(filepath.Dir(dir)))
	}
	if err := signer.lostLocks(height); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	err = withWAL(file, func(wal *consensus.BaseWAL) error {
		return wal.WriteSync(consensus.EndHeightMessage{Height: height})
	})
	return errors.Join(err, disk.SyncDir(dir), disk.SyncDir(filepath.Dir(dir)))
}

// dropTornEnd cuts the head file at its first unreadable record. CometBFT would
// rewrite the whole file to do so, and lose it to a crash meanwhile.
func dropTornEnd(file string) error {
	f, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	// What the limit has lost is how much the decoder has taken.
	r := &io.LimitedReader{R: bufio.NewReader(f), N: math.MaxInt64}
	for records := consensus.NewWALDecoder(r); ; {
		intact := math.MaxInt64 - r.N
		if _, err := records.Decode(); err != nil {
			return errors.Join(f.Truncate(intact), f.Sync())
		}
	}
}

// replays reports whether the log is whole from the end of a height, and has no later
// one's end, which would be that of a block that has been lost.
func replays(wal *consensus.BaseWAL, height int64) (bool, error) {
	r, found, err := wal.SearchForEndHeight(height, &consensus.WALSearchOptions{IgnoreDataCorruptionErrors: true})
	if !found {
		return false, err
	}
	defer r.Close()
	for records := consensus.NewWALDecoder(r); ; {
		record, err := records.Decode()
		if err != nil {
			return errors.Is(err, io.EOF), nil
		}
		if end, ok := record.Msg.(consensus.EndHeightMessage); ok && end.Height > height {
			return false, nil
		}
	}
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
	numbers, err := filledFiles(filepath.Join(dir, walDir))
	if err != nil {
		return err
	}
	for _, n := range numbers[:max(len(numbers)-1, 0)] {
		if err := os.Remove(filepath.Join(dir, walDir, fmt.Sprintf("%s.%03d", walName, n))); err != nil {
			return err
		}
	}
	return nil
}

// filledFiles returns the numbers of the files before the head, in order.
func filledFiles(dir string) (numbers []int, err error) {
	files, err := os.ReadDir(dir)
	for _, f := range files {
		if n, err := strconv.Atoi(strings.TrimPrefix(f.Name(), walName+".")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
