// Package surface holds the project to its promise that a program written against
// one release works with every later one.
//
// A listing is a committed file with one fact about the public surface on each line.
// A fact may be added and never taken away. The exception is a demand on the caller,
// written "SUBJECT requires WHAT" where SUBJECT is itself a line: that may be taken
// away, and may be added only together with its subject.
package surface

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "record compatible changes in the listings of the public surface")

// Check compares the facts of today with the listing in file. A change that breaks
// callers always fails. Any other fails until -update has recorded it.
func Check(t *testing.T, file string, lines []string) {
	t.Helper()
	if len(lines) == 0 {
		t.Fatalf("found nothing to compare with %s", file)
	}
	data, err := os.ReadFile(file)
	if first := *update && errors.Is(err, fs.ErrNotExist); err != nil && !first {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))

	switch breaks, changes := compare(listed, lines); {
	case len(breaks) > 0:
		t.Errorf("these changes to %s would break users' programs:\n%s", file, strings.Join(breaks, "\n"))
	case len(changes) > 0 && !*update:
		t.Errorf("%s is out of date. If these are to be kept for ever, run make listings:\n%s", file, strings.Join(changes, "\n"))
	case len(changes) > 0:
		if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// compare sorts the differences, each marked + or -, into those that break callers and the rest.
func compare(before, after []string) (breaks, changes []string) {
	was, is := set(before), set(after)
	for _, line := range before {
		switch subject, _, demand := strings.Cut(line, " requires "); {
		case is[line]:
		case demand && is[subject]:
			changes = append(changes, "- "+line)
		default:
			breaks = append(breaks, "- "+line)
		}
	}
	for _, line := range after {
		switch subject, _, demand := strings.Cut(line, " requires "); {
		case was[line]:
		case demand && was[subject]:
			breaks = append(breaks, "+ "+line)
		default:
			changes = append(changes, "+ "+line)
		}
	}
	return breaks, changes
}

func set(lines []string) map[string]bool {
	has := make(map[string]bool, len(lines))
	for _, line := range lines {
		has[line] = true
	}
	return has
}
