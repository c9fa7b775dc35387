package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"

	"github.com/counterfoil/counterfoil/cmd/internal/offline"
)

// An output is stdout or stderr. It is safe for concurrent use, and remembers a
// failed write, so that a result lost to a full disk does not end in status 0.
type output struct {
	mu      sync.Mutex
	w       io.Writer
	written time.Time
	err     error
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.w.Write(p)
	if o.written = time.Now(); err != nil {
		o.err = err
	}
	return n, err
}

func (o *output) used() bool { return !o.lastUsed().IsZero() }

func (o *output) lastUsed() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.written
}

func (o *output) failure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

func (o *output) isTerminal() bool { return isTerminal(o.w) }

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// printable escapes what a terminal would obey rather than show.
func printable(s string) string { return offline.Printable(s) }

// printf prints one line of the result. It adds the newline, and escapes any other.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
}

// sayf is printf for talk and progress, which go to stderr.
func (a *app) sayf(format string, args ...any) {
	fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

// result prints v if --json was given, and otherwise one line as printf does.
func (a *app) result(v any, format string, args ...any) error {
	if a.JSON {
		return a.printJSON(v)
	}
	a.printf(format, args...)
	return nil
}

// ready announces a service with one line: "ready: " and the text, or with --json
// the fields and "status". A line that cannot be printed is no reason to stop
// serving; the exit status tells of it.
func (a *app) ready(fields map[string]any, format string, args ...any) {
	if !a.JSON {
		a.printf("ready: "+format, args...)
		return
	}
	line := map[string]any{"status": "ready"}
	maps.Copy(line, fields)
	_ = a.printJSONLine(line)
}

// printJSON prints a command's one result.
func (a *app) printJSON(v any) error { return a.encode(v, jsontext.WithIndent("  ")) }

// printJSONLine prints one of a stream of results.
func (a *app) printJSONLine(v any) error { return a.encode(v) }

// encode lets invalid UTF-8 through as U+FFFD, since a file's name may hold it.
func (a *app) encode(v any, options ...json.Options) error {
	data, err := json.Marshal(v, append(options, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))...)
	if err == nil {
		_, err = a.stdout.Write(append(data, '\n'))
	}
	return err
}

// table prints rows in columns, under a heading unless that is nil. An empty
// cell shows as "-", so that tools which split on spaces keep count.
func (a *app) table(heading []string, rows [][]string) error {
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	if heading != nil {
		fmt.Fprintln(w, strings.Join(heading, "\t"))
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = printable(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// stamp writes a time in UTC, to the second, and the zero time as nothing.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// printDocument prints a file of some format as it is. With --json, one that is
// not JSON already is wrapped.
func (a *app) printDocument(format string, document []byte) error {
	if a.JSON && !jsontext.Value(document).IsValid() {
		return a.printJSON(map[string]string{"format": format, "text": string(document)})
	}
	_, err := a.stdout.Write(document)
	return err
}

// counted writes a number with a noun whose plural ends in s.
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// facts returns a printer of the named lines under a verdict.
func (a *app) facts() func(name, format string, args ...any) {
	return func(name, format string, args ...any) { a.printf("  %-10s %s", name, fmt.Sprintf(format, args...)) }
}
