package cli

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/tap/relay"
)

var byteOrderMark = []byte("\uFEFF")

// A heldMessage is one that the user has, and then what the ledger says of it.
type heldMessage struct {
	receipt.Message
	where     string
	firstLine bool
	// agreement is set for one from a relay's archive.
	agreement uint64

	verdict receipt.Verdict
	receipt *receipt.Receipt
}

func (r *reconciler) read(path string, each func(*heldMessage) error) error {
	if path == "-" {
		if err := r.app.takeStdin(path); err != nil {
			return err
		}
		return r.readLines(r.app.stdin, "standard input", each)
	}
	f, err := os.Open(path)
	if err != nil {
		return inFile(path, errors.Unwrap(err))
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.IsDir() {
		return r.readLines(f, path, each)
	}
	if dir, ok := relayDir(path); ok {
		return readRelayed(dir, each)
	}
	return r.readFolder(path, each)
}

// relayDir recognises a relay's directory, or the archive in it, by its first record.
// Only a relay's directory yields neither a record nor an error.
func relayDir(path string) (string, bool) {
	if filepath.Base(path) == "archive" {
		path = filepath.Dir(filepath.Clean(path))
	}
	for d, err := range relay.ReadArchive(path) {
		return path, err == nil && d.Agreement != 0 && d.Body != ""
	}
	return path, true
}

func readRelayed(dir string, each func(*heldMessage) error) error {
	for d, err := range relay.ReadArchive(dir) {
		if err != nil {
			return err
		}
		where := fmt.Sprintf("agreement %d, delivery %d", d.Agreement, d.Number)
		if d.Number == 0 {
			where = fmt.Sprintf("agreement %d, delivery at %s", d.Agreement, stamp(d.Time))
		}
		if err := each(&heldMessage{Message: receipt.Message{Body: []byte(d.Body)}, where: where, agreement: d.Agreement}); err != nil {
			return err
		}
	}
	return nil
}

// readFolder takes each file for a message, and FILE.sig for its detached signature.
func (r *reconciler) readFolder(root string, each func(*heldMessage) error) error {
	// Unlike filepath.WalkDir, this follows a root that is a link.
	return fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
		path, hidden := filepath.Join(root, name), name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch extension := filepath.Ext(path); {
		case err != nil:
			return inFile(path, errors.Unwrap(err))
		case d.IsDir() && !hidden, (extension == ".sig" || extension == ".receipt") && isPlainFile(strings.TrimSuffix(path, extension)):
			return nil
		case hidden || !isPlainFile(path):
			if r.app.sayf("passing over %s, which is hidden or is no plain file", path); d.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		// The prefix keeps a file named "-" or "sha256:..." from meaning more.
		in := offline.Inputs{Message: path}
		if !filepath.IsAbs(path) {
			in.Message = "." + string(filepath.Separator) + path
		}
		if isPlainFile(path + ".sig") {
			in.Signature = path + ".sig"
		}
		m, err := in.ReadMessage()
		if err != nil {
			return err
		}
		return each(&heldMessage{Message: m, where: path})
	})
}

func isPlainFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// readLines splits as `foil log --lines` does.
func (r *reconciler) readLines(in io.Reader, name string, each func(*heldMessage) error) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), maxLogLine)
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		if number == 1 && (bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff})) {
			return fmt.Errorf("%s is UTF-16, whose lines cannot be split without changing their bytes; save it as UTF-8", name)
		}
		if len(bytes.TrimSpace(line)) == 0 {
			r.held[sha256.Sum256(line)] = struct{}{} // no message, but not absent if it was logged as one
			continue
		}
		m := &heldMessage{where: fmt.Sprintf("%s:%d", name, number), firstLine: number == 1 && r.Field == ""}
		var err error
		if m.Body, err = r.bodyIn(line); err != nil {
			return fmt.Errorf("%s: %w", m.where, err)
		}
		if err := each(m); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s has a line of more than %d MiB; keep such a message as a file in a folder", name, maxLogLine>>20)
	}
	return inFile(name, lines.Err())
}

func (r *reconciler) bodyIn(line []byte) ([]byte, error) {
	if r.Field == "" {
		return bytes.Clone(line), nil
	}
	var record map[string]strictjson.Raw
	if err := strictjson.Unmarshal(bytes.TrimPrefix(line, byteOrderMark), &record); err != nil {
		return nil, fmt.Errorf("--field needs a JSON object on each line: %w", err)
	}
	switch value := record[r.Field]; {
	case len(value) == 0:
		return nil, fmt.Errorf("it has no member %q", r.Field)
	case value[0] == '"':
		var text string
		err := json.Unmarshal(value, &text)
		return []byte(text), err
	default:
		return bytes.Clone(value), nil // a message that is JSON, as it is written there
	}
}
