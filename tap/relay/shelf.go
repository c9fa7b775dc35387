package relay

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A shelf is a directory of files with a JSON object on each line, which other
// programs can read while it grows. Each run begins a new file, so only a file's
// last line can be torn. Files go when they are too old or too many.
type shelf struct {
	dir   string
	keep  time.Duration // Zero for no limit.
	limit int64         // The same.

	mu     sync.Mutex
	file   *os.File
	opened time.Time
	size   int64
}

const (
	shelfSuffix  = ".jsonl"
	maxShelfFile = 16 << 20
)

// append makes the records durable.
func (s *shelf) append(records []any) error {
	var lines []byte
	for _, record := range records {
		line, err := strictjson.Marshal(record)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	if len(lines) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A file goes as a whole, so its span is how much longer a record may stay.
	span := time.Hour
	if s.keep > 0 {
		span = min(span, s.keep/4)
	}
	if s.file == nil || !exists(s.file.Name()) || s.size >= maxShelfFile || time.Since(s.opened) >= span {
		if err := s.begin(); err != nil {
			return err
		}
	}
	s.size += int64(len(lines))
	_, err := s.file.Write(lines)
	if err = errors.Join(err, s.file.Sync()); err != nil {
		_ = s.closeFile()
	}
	return err
}

// exists lets a shelf's owner clear it while it is in use.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *shelf) begin() (err error) {
	if err := errors.Join(s.closeFile(), os.MkdirAll(s.dir, 0o700)); err != nil {
		return err
	}
	s.opened, s.size = time.Now(), 0
	name := s.opened.UTC().Format("20060102T150405.000000000Z") + shelfSuffix
	if s.file, err = os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	return errors.Join(disk.SyncDir(s.dir), disk.SyncDir(filepath.Dir(s.dir)))
}

func (s *shelf) closeFile() (err error) {
	if s.file != nil {
		err = s.file.Close()
		s.file = nil
	}
	return err
}

func (s *shelf) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closeFile()
}

// sweep returns how many files it removed.
func (s *shelf) sweep() (removed int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	paths, err := shelved(s.dir)
	if err != nil {
		return 0, err
	}
	var total int64
	for _, path := range slices.Backward(paths) {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if total += info.Size(); (s.limit == 0 || total <= s.limit) && (s.keep == 0 || time.Since(info.ModTime()) <= s.keep) {
			continue
		}
		if s.file != nil && s.file.Name() == path {
			_ = s.closeFile() // It has been synced.
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return removed, err
		}
		removed++
	}
	return removed, nil
}

// shelved returns a shelf's files, oldest first.
func shelved(dir string) (paths []string, _ error) {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, f := range files {
		if strings.HasSuffix(f.Name(), shelfSuffix) {
			paths = append(paths, filepath.Join(dir, f.Name()))
		}
	}
	return paths, err
}

// readShelf yields the records on one of a relay's shelves, and stops at an error.
func readShelf[T any](relayDir, name string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		paths, err := shelved(filepath.Join(relayDir, name))
		if err == nil && len(paths) == 0 && !exists(filepath.Join(relayDir, storeName)) {
			err = fmt.Errorf("%s is not a relay's directory", relayDir)
		}
		for more := true; more && err == nil && len(paths) > 0; paths = paths[1:] {
			more, err = readFile(paths[0], yield)
		}
		if err != nil {
			yield(*new(T), err)
		}
	}
}

func readFile[T any](path string, yield func(T, error) bool) (more bool, _ error) {
	const maxLine = 64 << 20
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil // It has just been swept.
	}
	if err != nil {
		return false, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		return bufio.ScanLines(data, false) // A line with no end is torn, or being written.
	})
	for number := 1; lines.Scan(); number++ {
		var record T
		if err := strictjson.UnmarshalOpen(lines.Bytes(), &record); err != nil {
			return false, fmt.Errorf("%s, line %d: %w", path, number, err)
		}
		if !yield(record, nil) {
			return false, nil
		}
	}
	if err := lines.Err(); err != nil {
		return false, fmt.Errorf("%s: %w", path, err)
	}
	return true, nil
}
