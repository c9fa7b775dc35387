// Package fleet reads a table of devices as a spreadsheet saves it: with any
// usual separator and encoding, titles above the header, and empty rows.
package fleet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Limits on a table.
const (
	MaxSize = 64 << 20
	MaxRows = 100_000
)

// A Table is the rows under a header.
type Table struct {
	Rows []Row
	// Ignored names the columns that mean nothing here.
	Ignored []string
}

// A Row is one key of one subject. An empty cell leaves its field zero.
type Row struct {
	// Line is where the row begins in the file, from 1.
	Line    int
	Subject string
	// Key and Proof are as they were written.
	Key, Proof          string
	Purposes            []string
	NotBefore, NotAfter time.Time
	// Roles and Scope are sorted, and Scope's patterns are canonical.
	Roles, Scope []string
	// Err says why the row cannot be used. It spoils no other row.
	Err error
}

// Parse reads a table. An error means that its rows cannot be told apart or its
// columns are in doubt.
func Parse(data []byte) (*Table, error) {
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	h, rest, err := findHeader(text)
	if err != nil {
		return nil, err
	}
	t, err := readRows(h, rest, false)
	if errors.Is(err, csv.ErrBareQuote) {
		// A quote in the middle of a cell, as in 7" screen, is only a character.
		t, err = readRows(h, rest, true)
	}
	if err == nil && len(t.Rows) == 0 {
		err = fmt.Errorf("there are no rows under the header on line %d", h.line)
	}
	return t, err
}

func decode(data []byte) (string, error) {
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")) {
		return "", errors.New("this is a workbook; save the sheet as CSV")
	}
	text, err := textfile.Clean(data)
	if err != nil {
		// Which code page this is cannot be known, and matters only if a cell
		// that is used needs it. Such a row is refused.
		if cleaned, again := textfile.Clean(bytes.ToValidUTF8(data, []byte("\uFFFD"))); again == nil {
			return string(cleaned), nil
		}
	}
	return string(text), err
}

func newReader(text string, separator rune, lazy bool) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = separator, -1, lazy, separator != '\t'
	return r
}

func readRows(h *header, text string, lazy bool) (*Table, error) {
	t := &Table{Ignored: h.ignored}
	r := newReader(text, h.separator, lazy)
	for {
		cells, err := r.Read()
		if err == io.EOF {
			return t, nil
		}
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("line %d: %w", h.line+syntax.StartLine, syntax.Err)
		} else if err != nil {
			return nil, err
		}
		line, _ := r.FieldPos(0)
		if lazy && slices.ContainsFunc(cells, func(cell string) bool { return h.holdsRows(cell) }) {
			return nil, fmt.Errorf("line %d: a quote is not closed", h.line+line)
		}
		for i := range cells {
			cells[i] = trim(cells[i])
		}
		if h.skips(cells) {
			continue
		}
		if len(t.Rows) == MaxRows {
			return nil, fmt.Errorf("there are more than %d rows; split the file", MaxRows)
		}
		row := Row{Line: h.line + line}
		row.Err = row.fill(h, cells)
		t.Rows = append(t.Rows, row)
	}
}

// trim also removes the invisible characters that come with pasted text.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

func (r *Row) fill(h *header, cells []string) error {
	r.Subject = h.cell(cells, subject)
	for i, cell := range cells {
		switch {
		case i >= h.width && cell != "":
			return fmt.Errorf("the row has more cells than the header; put a cell that holds %q in quotes", h.separator)
		case i < h.width && h.columns[i] != "" && strings.ContainsRune(cell, unicode.ReplacementChar):
			return fmt.Errorf("%s: the cell is not UTF-8; save the file as CSV UTF-8", h.columns[i])
		}
	}
	if r.Subject == "" {
		return errors.New("the subject is empty")
	}
	if err := topic.CheckSubject(r.Subject); err != nil {
		return err
	}
	r.Key, r.Proof = h.cell(cells, key), h.cell(cells, proof)
	r.Purposes, r.Roles = words(h.cell(cells, purposes)), words(h.cell(cells, roles))
	var err error
	if r.NotBefore, err = date(h.cell(cells, notBefore)); err != nil {
		return fmt.Errorf("%s: %w", notBefore, err)
	}
	if r.NotAfter, err = date(h.cell(cells, notAfter)); err != nil {
		return fmt.Errorf("%s: %w", notAfter, err)
	}
	if r.Scope, err = patterns(h.cell(cells, scope)); err != nil {
		return fmt.Errorf("%s: %w", scope, err)
	}
	return nil
}

func isListSeparator(r rune) bool { return r == ',' || r == ';' || r == '|' || r == '\n' }

func words(cell string) []string {
	return set(strings.FieldsFunc(cell, func(r rune) bool { return isListSeparator(r) || unicode.IsSpace(r) }))
}

func set(list []string) []string {
	if len(list) == 0 {
		return nil
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// patterns reads a list of topic patterns. A topic may hold a space, so spaces
// separate only words that begin with the same member.
func patterns(cell string) ([]string, error) {
	var list []string
	for _, piece := range strings.FieldsFunc(cell, isListSeparator) {
		typed := strings.Fields(strings.ReplaceAll(piece, ".", "/"))
		if slices.ContainsFunc(typed, func(w string) bool { return topic.Owner(w) != topic.Owner(typed[0]) }) {
			typed = []string{trim(piece)}
		}
		for _, t := range typed {
			pattern, err := topic.ParsePattern(t)
			if err != nil {
				return nil, err
			}
			list = append(list, pattern)
		}
	}
	return set(list), nil
}

func date(cell string) (time.Time, error) {
	if cell == "" {
		return time.Time{}, nil
	}
	return textfile.ParseTime(cell)
}
