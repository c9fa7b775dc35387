package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/disk"
)

const (
	journalName = "facts.log"
	// journalSlack is how far the changes may outgrow the whole before it is fetched again.
	journalSlack = 1 << 20
	// journalRetry is how soon a journal that failed is begun again.
	journalRetry = 30 * time.Second
)

// A journal keeps facts on disk: a line with the whole of them, and then a line
// for each change. A line is a CRC-32 in hex, a space and JSON. A crash leaves at
// worst a torn last line, whose change is fetched again. A nil journal keeps nothing.
type journal struct {
	path, ledger string
	unlock       func() error
	// whole and changes are the bytes in the first line and in the others. Whole
	// is zero while the file cannot be added to.
	whole, changes int
	failed         time.Time
}

type journalLine struct {
	Ledger string     `json:"ledger"`
	Facts  *api.Facts `json:"facts"`
}

func openJournal(dir, ledger string) (*journal, error) {
	// The directory may be one that the caller has locked for other files.
	dir = filepath.Join(dir, "facts")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := disk.Lock(dir)
	if err != nil {
		return nil, err
	}
	return &journal{path: filepath.Join(dir, journalName), ledger: ledger, unlock: unlock}, nil
}

func (j *journal) close() error {
	if j == nil {
		return nil
	}
	return j.unlock()
}

// replay calls apply with each saved line. Damage before the last line could hide
// a revocation, so then nothing is applied.
func (j *journal) replay(apply func(*api.Facts)) error {
	data, err := os.ReadFile(j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved []*api.Facts
	var torn error
	for line := range bytes.Lines(data) {
		if torn != nil {
			return torn
		}
		facts, err := j.decode(line, len(saved) == 0)
		if err != nil {
			torn = fmt.Errorf("%s: line %d: %w", j.path, len(saved)+1, err)
			continue
		}
		saved = append(saved, facts)
	}
	for _, facts := range saved {
		apply(facts)
	}
	if torn == nil {
		j.whole = bytes.IndexByte(data, '\n') + 1
		j.changes = len(data) - j.whole
	}
	return torn
}

func frame(text []byte) []byte { return fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE(text), text) }

func (j *journal) decode(line []byte, first bool) (*api.Facts, error) {
	_, text, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
	var saved journalLine
	if !bytes.Equal(frame(text), line) || json.Unmarshal(text, &saved) != nil || saved.Facts == nil || saved.Facts.Whole != first {
		return nil, errors.New("it is damaged")
	}
	if saved.Ledger != j.ledger {
		return nil, fmt.Errorf("it is of the ledger %.100q", saved.Ledger)
	}
	return saved.Facts, nil
}

// wantsWhole reports whether the journal should be begun again.
func (j *journal) wantsWhole() bool {
	return j != nil && (j.whole == 0 && time.Since(j.failed) > journalRetry || j.whole > 0 && j.changes > j.whole+journalSlack)
}

// save returns once the facts are durable. After a failure it saves no change
// until it has been given the whole again, so the file never has a gap.
func (j *journal) save(facts *api.Facts) error {
	if j == nil || facts.Empty() || !facts.Whole && j.whole == 0 {
		return nil
	}
	text, err := json.Marshal(journalLine{j.ledger, facts})
	line := frame(text)
	switch {
	case err != nil:
	case facts.Whole:
		j.whole, j.changes, err = len(line), 0, disk.Replace(j.path, line, 0o600)
	default:
		j.changes, err = j.changes+len(line), j.append(line)
	}
	if err != nil {
		j.whole, j.failed = 0, time.Now()
	}
	return err
}

func (j *journal) append(line []byte) error {
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return cmp.Or(err, file.Sync(), file.Close())
}
