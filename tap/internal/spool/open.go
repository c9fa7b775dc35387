package spool

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/internal/volume"
)

const (
	format = 1

	labelName     = "spool.json"
	cursorName    = "cursor"
	segmentSuffix = ".claims"

	startAfresh = "keep the directory as evidence, and give the tap a new one"
)

// A label says whose spool a directory is. It never changes.
type label struct {
	Format int    `json:"format"`
	Ledger string `json:"ledger"`
	Name   string `json:"name"`
}

// Open opens the spool for a ledger in dir, making it if there is none. It is
// Full while limit bytes or more are not yet on the ledger.
func Open(dir, ledger string, limit int64) (*Spool, error) {
	return OpenOn(volume.OS, dir, ledger, limit)
}

// Annex opens a second spool like s, in a folder of its directory.
func (s *Spool) Annex(name string) (*Spool, error) {
	return OpenOn(s.disk, filepath.Join(s.dir, name), s.label.Ledger, s.limit)
}

// OpenOn is like Open on any file system.
func OpenOn(disk volume.FS, dir, ledger string, limit int64) (*Spool, error) {
	if err := disk.MkdirAll(dir); err != nil {
		return nil, err
	}
	unlock, err := disk.Lock(dir)
	if err != nil {
		return nil, err
	}
	s := &Spool{disk: disk, dir: dir, limit: limit, unlock: unlock, changed: make(chan struct{})}
	if err := s.load(ledger); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

func (s *Spool) load(ledger string) (err error) {
	if err := s.listSegments(); err != nil {
		return err
	}
	if err := s.readLabel(ledger); err != nil {
		return err
	}
	if s.cursorFile, err = s.disk.Open(filepath.Join(s.dir, cursorName)); err != nil {
		return fmt.Errorf("%w: %s", err, startAfresh)
	}
	var intact bool
	if s.cursor, intact = readCursor(s.cursorFile); !intact {
		return fmt.Errorf("%s is damaged: %s", filepath.Join(s.dir, cursorName), startAfresh)
	}
	s.unclean, s.logged = s.cursor.Running, s.cursor.From
	if err := s.recoverTail(); err != nil {
		return s.failed(err)
	}
	if err := s.syncNames(); err != nil {
		return s.failed(err)
	}
	running := s.cursor
	running.Running = true
	return s.save(running)
}

// syncNames makes the spool's files and each folder on the way to them durable. This
// run may have made any of them, or one that was killed before it got here.
func (s *Spool) syncNames() error {
	dir := filepath.Clean(s.dir)
	err := s.disk.SyncDir(dir)
	for ; err == nil && filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
		// A folder that the tap may not read is not one that it made.
		if err = s.disk.SyncDir(filepath.Dir(dir)); errors.Is(err, fs.ErrPermission) {
			return nil
		}
	}
	return err
}

func (s *Spool) listSegments() error {
	names, err := s.disk.List(s.dir) // Sorted, and of one width.
	for _, name := range names {
		digits, _ := strings.CutSuffix(name, segmentSuffix)
		if at, err := strconv.ParseInt(digits, 10, 64); err == nil && name == filepath.Base(s.segmentPath(at)) {
			s.segments = append(s.segments, at)
		}
	}
	return err
}

func (s *Spool) segmentPath(at int64) string {
	return filepath.Join(s.dir, fmt.Sprintf("%019d%s", at, segmentSuffix))
}

func (s *Spool) readLabel(ledger string) error {
	path := filepath.Join(s.dir, labelName)
	data, err := volume.ReadFile(s.disk, path)
	if errors.Is(err, fs.ErrNotExist) && len(s.segments) == 0 {
		return s.failed(s.create(ledger))
	}
	if err == nil {
		err = json.Unmarshal(data, &s.label) // Leniently: a newer format must get as far as its number.
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s is unreadable (%v): %s", path, err, startAfresh)
	case s.label.Format > format:
		return fmt.Errorf("%s is a spool of format %d, and this program knows format %d: upgrade it", s.dir, s.label.Format, format)
	case s.label.Format != format || s.label.Name == "":
		return fmt.Errorf("%s does not describe a spool: %s", path, startAfresh)
	case s.label.Ledger != ledger:
		return fmt.Errorf("%s is a spool for another ledger, %q, not %q: use that ledger's trust file, or another directory", s.dir, s.label.Ledger, ledger)
	}
	return nil
}

// create writes the label last, so a crash leaves a directory that counts as new.
func (s *Spool) create(ledger string) error {
	s.label = label{Format: format, Ledger: ledger, Name: strings.ToLower(rand.Text()[:12])}
	data, err := json.Marshal(s.label)
	if err != nil {
		return err
	}
	if err := s.put(cursorName, newCursorFile()); err != nil {
		return err
	}
	return s.put(labelName, append(data, '\n'))
}

// put makes a file appear whole, and durably.
func (s *Spool) put(name string, data []byte) error {
	path := filepath.Join(s.dir, name)
	f, err := s.disk.Create(path + ".new")
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := s.disk.Rename(path+".new", path); err != nil {
		return err
	}
	return s.disk.SyncDir(s.dir)
}

// recoverTail drops whatever follows the last intact record. That is a write
// that never returned, so the broker still has its messages.
func (s *Spool) recoverTail() (err error) {
	// What was once cut, or there at a stop, was once whole. If it is not now, Next
	// reports the damage.
	if s.end = max(s.cursor.To, s.cursor.End); len(s.segments) == 0 {
		return nil
	}
	base := s.segments[len(s.segments)-1]
	data, err := volume.ReadFile(s.disk, s.segmentPath(base))
	if err != nil {
		return err
	}
	size := max(s.end-base, 0)
	for f, ok := find(data, base, 0); ok; f, ok = find(data, base, f.to) {
		size = max(size, int64(f.to))
	}
	if s.tail, err = s.disk.Open(s.segmentPath(base)); err != nil {
		return err
	}
	if err := s.tail.Truncate(size); err != nil {
		return err
	}
	s.tailAt, s.end, s.torn = base, base+size, max(int64(len(data))-size, 0)
	// A killed process may have left records that are intact but only in memory.
	return s.tail.Sync()
}

// Close records a clean stop. Nothing else may be using the spool.
func (s *Spool) Close() error {
	if s.broken != nil {
		return s.release()
	}
	stopped := s.cursor
	stopped.Running, stopped.End = false, s.end
	return errors.Join(s.save(stopped), s.release())
}

// release lets go of the directory and records nothing, as a crash does.
func (s *Spool) release() error {
	for _, f := range []volume.File{s.tail, s.cursorFile} {
		if f != nil {
			_ = f.Close() // Every write has been synced.
		}
	}
	return s.unlock()
}
