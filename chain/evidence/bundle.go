package evidence

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const bundleFormat = "foil-bundle/1"

// A bundle is a directory of these files, and no others.
const (
	ManifestFile = "bundle.json"
	EntriesFile  = "entries.jsonl"
	ContextFile  = "context.jsonl"
	ReportFile   = "report.html"
	// RangeFile holds the entries of a [Range], each after a two-byte length.
	RangeFile = "range.bin"
)

// Limits on the entries, and again on the context. The range is read as a stream,
// and has none.
const (
	MaxEntries  = 100_000
	MaxFileSize = 256 << 20
)

// A Bundle is the answer to a question about the log, with the proof of it.
type Bundle struct {
	// Head is the one checkpoint that everything is proved in.
	Head
	Selection Selection `json:"selection"`
	// Range is set if the bundle proves that it leaves nothing out.
	Range *Range `json:"range,omitempty"`
	// Entries are those selected. Context is the genesis, and the keys and agreements
	// behind them. Each is in the order of the log.
	Entries []receipt.Proved `json:"-"`
	Context []receipt.Proved `json:"-"`
}

// A Range is an unbroken stretch of the log, wide enough to hold all that the
// selection could select.
type Range struct {
	// From is its first entry, and To the one after its last.
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
	// Before has the roots of the complete subtrees that make up the log before
	// From, largest first. Proof is the consistency proof from To to the head.
	Before [][]byte `json:"before"`
	Proof  [][]byte `json:"proof"`
}

type manifest struct {
	Format string `json:"format"`
	*Bundle
}

// Write puts the bundle into a directory that is empty but for its [RangeFile].
// It checks the bundle first, so that the report holds only what is proved.
func (b *Bundle) Write(dir string, trust *receipt.Trust) (*Summary, error) {
	c, err := b.check(os.DirFS(dir), trust)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{ReportFile: c.report()}
	var errs [3]error
	files[ManifestFile], errs[0] = strictjson.MarshalIndent(manifest{bundleFormat, b})
	files[EntriesFile], errs[1] = marshalLines(b.Entries)
	files[ContextFile], errs[2] = marshalLines(b.Context)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	for name, data := range files {
		if len(data) > MaxFileSize {
			return nil, fmt.Errorf("%s would be over %d MiB; select fewer entries", name, MaxFileSize>>20)
		}
		if err := disk.WriteNew(filepath.Join(dir, name), data, 0o644); err != nil {
			return nil, err
		}
	}
	return &c.Summary, nil
}

func marshalLines(all []receipt.Proved) (lines []byte, _ error) {
	for _, p := range all {
		line, err := strictjson.Marshal(p)
		if err != nil {
			return nil, err
		}
		lines = append(append(lines, line...), '\n')
	}
	return lines, nil
}

// Verify checks every file of a bundle. The report is made again from the proved
// entries, and must be the same. A [*receipt.Error] says why the bundle proves
// nothing; any other error means that it could not be read.
func Verify(dir fs.FS, trust *receipt.Trust) (*Summary, error) {
	b := new(Bundle)
	data, err := readFile(dir, ManifestFile, receipt.MaxFileSize)
	if err == nil {
		err = parse(data, bundleFormat, &manifest{Bundle: b})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ManifestFile, err)
	}
	if err := b.checkNames(dir); err != nil {
		return nil, err
	}
	if b.Entries, err = readLines(dir, EntriesFile); err != nil {
		return nil, err
	}
	if b.Context, err = readLines(dir, ContextFile); err != nil {
		return nil, err
	}
	c, err := b.check(dir, trust)
	if err != nil {
		return nil, err
	}
	report, err := readText(dir, ReportFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ReportFile, err)
	}
	if line, same := sameLines(report, c.report()); !same {
		return nil, fail(Doctored, "%s is not the report of these entries; it departs from it at line %d", ReportFile, line)
	}
	return &c.Summary, nil
}

func sameLines(a, b []byte) (firstOther int, same bool) {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return 1 + bytes.Count(a[:n], []byte("\n")), n == max(len(a), len(b))
}

// litter is what the Finder and Explorer leave, hidden, in a folder that was only looked at.
var litter = []string{".DS_Store", "Thumbs.db"}

// checkNames keeps anything else from travelling under the bundle's good name.
func (b *Bundle) checkNames(dir fs.FS) error {
	wanted := []string{ManifestFile, EntriesFile, ContextFile, ReportFile}
	if b.Range != nil {
		wanted = append(wanted, RangeFile)
	}
	found, err := fs.ReadDir(dir, ".")
	if err != nil {
		return err
	}
	for _, f := range found {
		if slices.Contains(litter, f.Name()) && f.Type().IsRegular() {
			continue
		}
		i := slices.Index(wanted, f.Name())
		if i < 0 || !f.Type().IsRegular() {
			return fail(Doctored, "%.100q is no part of the bundle, and nothing vouches for it; move it out and verify again", f.Name())
		}
		wanted = slices.Delete(wanted, i, i+1)
	}
	if len(wanted) > 0 {
		return fail(Doctored, "%s is missing", wanted[0])
	}
	return nil
}

func readFile(dir fs.FS, name string, limit int64) ([]byte, error) {
	// Opening a named pipe would wait for ever.
	if info, err := fs.Stat(dir, name); err != nil {
		return nil, errors.Unwrap(err)
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a plain file")
	}
	f, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return textfile.ReadAll(f, limit)
}

// readText undoes what an editor, a mail program or Git may do to a file without
// changing how it reads.
func readText(dir fs.FS, name string) ([]byte, error) {
	data, err := readFile(dir, name, MaxFileSize)
	if err != nil {
		return nil, err
	}
	return textfile.Clean(data)
}

func readLines(dir fs.FS, name string) (all []receipt.Proved, _ error) {
	data, err := readText(dir, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	lines := bufio.NewScanner(bytes.NewReader(data))
	lines.Buffer(nil, 128<<10)
	for number := 1; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		var p receipt.Proved
		if err := strictjson.Unmarshal(lines.Bytes(), &p); err != nil {
			return nil, fail(Doctored, "line %d of %s: %v", number, name, err)
		}
		if all = append(all, p); len(all) > MaxEntries {
			return nil, fail(Doctored, "%s has more than %d entries", name, MaxEntries)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fail(Doctored, "%s has a line that is too long for an entry", name)
	}
	return all, nil
}
