package fleet

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// The columns.
const (
	subject   = "subject"
	key       = "key"
	proof     = "proof"
	purposes  = "purposes"
	notBefore = "not_before"
	notAfter  = "not_after"
	roles     = "roles"
	scope     = "scope"
)

// headings maps what people write, less case, spaces and punctuation, to columns.
var headings = map[string]string{
	"subject": subject, "device": subject,
	"key": key, "keyfile": key, "file": key, "publickey": key, "jwk": key, "request": key,
	"proof":   proof,
	"purpose": purposes, "purposes": purposes,
	"notbefore": notBefore, "validfrom": notBefore,
	"notafter": notAfter, "validuntil": notAfter, "validto": notAfter, "expires": notAfter, "expiry": notAfter,
	"role": roles, "roles": roles,
	"scope": scope, "scopes": scope, "topics": scope, "topicscope": scope,
}

// maxTitleLines is how far down the header may be.
const maxTitleLines = 100

type header struct {
	line      int
	separator rune
	width     int
	columns   []string // By position; empty for one that is ignored.
	ignored   []string
}

// findHeader returns the first line that names the subject and another column,
// or failing that the subject alone, and the text after it.
func findHeader(text string) (*header, string, error) {
	for _, needed := range []int{2, 1} {
		rest := text
		for number := 1; number <= maxTitleLines && rest != ""; number++ {
			var line string
			line, rest, _ = strings.Cut(rest, "\n")
			if cells, separator := splitHeader(line, needed); cells != nil {
				h := &header{line: number, separator: separator, width: len(cells)}
				if err := h.name(cells); err != nil {
					return nil, "", fmt.Errorf("line %d: %w", number, err)
				}
				return h, rest, nil
			}
		}
	}
	return nil, "", errors.New("no header found: one line must name the columns, like subject,key,not_after,roles,scope")
}

// splitHeader tries each separator, and keeps the one that gives most cells.
func splitHeader(line string, needed int) (best []string, separator rune) {
	for _, candidate := range ",;\t|" {
		cells, _ := newReader(line, candidate, true).Read() // A line that cannot be read is no header.
		var known []string
		for _, cell := range cells {
			if column := headings[fold(cell)]; column != "" {
				known = append(known, column)
			}
		}
		if len(known) >= needed && slices.Contains(known, subject) && len(cells) > len(best) {
			best, separator = cells, candidate
		}
	}
	return best, separator
}

func (h *header) name(cells []string) error {
	for _, cell := range cells {
		column := headings[fold(cell)]
		switch cell = trim(cell); {
		case column != "" && slices.Contains(h.columns, column):
			return fmt.Errorf("two columns give the %s; rename or remove one", column)
		case column == "" && cell != "":
			if meant := resembled(fold(cell)); meant != "" {
				return fmt.Errorf("the column %.60q looks like %q; name it so, or name it something else to have it ignored", cell, meant)
			}
			h.ignored = append(h.ignored, cell)
		}
		h.columns = append(h.columns, column)
	}
	return nil
}

// fold drops what does not matter in a heading, including a note in brackets.
func fold(heading string) string {
	heading, _, _ = strings.Cut(heading, "(")
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

// resembled returns the limiting column that an unknown heading was probably
// meant to be. Ignoring it would give keys more rights than was intended.
func resembled(folded string) string {
	for _, heading := range slices.Sorted(maps.Keys(headings)) {
		column := headings[heading]
		if column == subject || column == key || column == proof || len(heading) < 5 {
			continue
		}
		if strings.Contains(folded, heading) || oneSlipApart(folded, heading) {
			return column
		}
	}
	if strings.HasPrefix(folded, "expir") {
		return notAfter
	}
	return ""
}

// oneSlipApart reports whether a letter added, lost, changed or swapped with the
// next turns a into b.
func oneSlipApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}

// cell returns a row's value in a column, or nothing for the usual marks of a
// cell left empty.
func (h *header) cell(cells []string, column string) string {
	i := slices.Index(h.columns, column)
	if i < 0 || i >= len(cells) {
		return ""
	}
	switch strings.ToLower(cells[i]) {
	case "-", "n/a", "null":
		return ""
	}
	return cells[i]
}

// skips reports whether a row is empty, a comment, or the header over again.
func (h *header) skips(cells []string) bool {
	first := slices.IndexFunc(cells, func(cell string) bool { return cell != "" })
	if first < 0 || first == 0 && strings.HasPrefix(cells[0], "#") && h.columns[0] == subject {
		return true
	}
	repeats := len(cells) >= h.width && h.width > 1
	for i, column := range h.columns {
		repeats = repeats && headings[fold(cells[i])] == column
	}
	return repeats
}

// holdsRows reports whether a cell seems to have swallowed the rows after it.
func (h *header) holdsRows(cell string) bool {
	_, rest, _ := strings.Cut(cell, "\n")
	return rest != "" && strings.Count(rest, string(h.separator)) >= h.width-1
}
