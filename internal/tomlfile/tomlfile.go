// Package tomlfile reads settings strictly from TOML, and remembers where each
// one stood, so that every complaint can name its line.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 1 << 20

// A File knows the line of each setting that was decoded from it.
//
// A setting's key is its dotted path in lower case, with the position from 0 in
// an array of tables: "api.listen", "node.2.name".
type File struct {
	name  string
	lines map[string]int
}

// Read decodes the file at path into the struct that v points to. Fields that
// the file does not set keep their values.
func Read(path string, v any) (*File, error) {
	data, err := textfile.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return Decode(path, data, v)
}

// Decode is Read for clean text in hand. Errors begin with name.
func Decode(name string, data []byte, v any) (*File, error) {
	f := &File{name: name, lines: map[string]int{}}
	if err := decode(data, v); err != nil {
		return nil, f.explain(err, data, reflect.TypeOf(v))
	}
	return f, f.index(data)
}

func decode(data []byte, v any) error {
	return toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(v)
}

// Errorf returns a complaint about a setting. If the file leaves the setting
// out, it names the line of the table where it belongs. A nil File stands for
// settings that came from no file.
func (f *File) Errorf(key, format string, args ...any) error {
	err := fmt.Errorf("%s: %w", withoutPositions(key), fmt.Errorf(format, args...))
	if f == nil {
		return err
	}
	for key = strings.ToLower(key); key != ""; key = key[:max(0, strings.LastIndex(key, "."))] {
		if line, ok := f.lines[key]; ok {
			return fmt.Errorf("%s:%d: %w", f.name, line, err)
		}
	}
	return fmt.Errorf("%s: %w", f.name, err)
}

var position = regexp.MustCompile(`\.[0-9]+(\.|$)`)

func withoutPositions(key string) string { return position.ReplaceAllString(key, "$1") }

func (f *File) explain(err error, data []byte, root reflect.Type) error {
	var unknown *toml.StrictMissingError
	if errors.As(err, &unknown) {
		first := unknown.Errors[0]
		line, _ := first.Position()
		_, known := follow(root, first.Key())
		return fmt.Errorf("%s:%d: unknown setting %.80q; the settings here are %s", f.name, line, strings.Join(first.Key(), "."), strings.Join(known, ", "))
	}
	var bad *toml.DecodeError
	if !errors.As(err, &bad) {
		return fmt.Errorf("%s:%d: %w", f.name, locate(err, data, root), err)
	}
	line, column := bad.Position()
	reason := strings.TrimPrefix(bad.Error(), "toml: ")
	// The library would name the first byte of a curly quote or a no-break space.
	if r := runeAt(data, line, column); r >= utf8.RuneSelf {
		reason = fmt.Sprintf("%#U cannot stand here: type the line again with plain spaces and straight quotes", r)
	}
	// The library's own words for a wrong type are about Go's types.
	if want, _ := follow(root, bad.Key()); want != nil && strings.HasPrefix(reason, "cannot ") {
		reason = fmt.Sprintf("%.80q must be %s", strings.Join(bad.Key(), "."), describe(want))
	}
	return fmt.Errorf("%s:%d: %s", f.name, line, reason)
}

// runeAt counts lines and bytes from 1, and returns 0 if nothing is there.
func runeAt(data []byte, line, column int) rune {
	lines := bytes.Split(data, []byte("\n"))
	if line < 1 || line > len(lines) || column < 1 || column > len(lines[line-1]) {
		return 0
	}
	r, _ := utf8.DecodeRune(lines[line-1][column-1:])
	return r
}

// locate finds the line of an error that the decoder passed on with no position,
// as it does when a setting's own type refuses a number: the first line by which
// the file fails in the same way.
func locate(err error, data []byte, root reflect.Type) int {
	lines := slices.Collect(bytes.Lines(data))
	return sort.Search(len(lines), func(n int) bool {
		again := decode(slices.Concat(lines[:n]...), reflect.New(root.Elem()).Interface())
		return again != nil && again.Error() == err.Error()
	})
}

// follow returns the type of the setting at key, or nil if there is none, and
// the names in the last table that it reached.
func follow(t reflect.Type, key []string) (reflect.Type, []string) {
	var names []string
	for _, part := range key {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() == reflect.Map {
			t = t.Elem()
			continue
		}
		if t.Kind() != reflect.Struct {
			return nil, names
		}
		var types []reflect.Type
		names = nil
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("toml"), ","); name != "" && name != "-" {
				names, types = append(names, name), append(types, field.Type)
			}
		}
		i := slices.Index(names, strings.ToLower(part))
		if i < 0 {
			return nil, names
		}
		t = types[i]
	}
	return t, names
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text in quotes"
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.Float32, reflect.Float64:
		return "a number, without quotes"
	case reflect.Struct, reflect.Map:
		return "a table, under a [heading]"
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Struct {
			return "tables, each under a [[heading]]"
		}
		return "a list in [brackets]"
	}
	return "a whole number, without quotes"
}

// index records the lines. It also refuses two keys that differ only in case,
// which the decoder reads as one, keeping the later value without a word.
func (f *File) index(data []byte) error {
	var p unstable.Parser
	p.Reset(data)
	table, counts := "", map[string]int{}
	for p.NextExpression() {
		e := p.Expression()
		if e.Kind == unstable.KeyValue {
			if err := f.record(&p, table, e); err != nil {
				return err
			}
			continue
		}
		key, line := keyOf(&p, e)
		if e.Kind == unstable.ArrayTable {
			if counts[key]++; counts[key] == 1 {
				f.lines[key] = line
			}
			key += "." + strconv.Itoa(counts[key]-1)
		}
		f.lines[key], table = line, key+"."
	}
	return p.Error()
}

func (f *File) record(p *unstable.Parser, table string, keyValue *unstable.Node) error {
	key, line := keyOf(p, keyValue)
	key = table + key
	if earlier, ok := f.lines[key]; ok {
		return fmt.Errorf("%s:%d: %.80q is already set on line %d", f.name, line, withoutPositions(key), earlier)
	}
	f.lines[key] = line
	if value := keyValue.Value(); value.Kind == unstable.InlineTable {
		for members := value.Children(); members.Next(); {
			if err := f.record(p, key+".", members.Node()); err != nil {
				return err
			}
		}
	}
	return nil
}

func keyOf(p *unstable.Parser, e *unstable.Node) (key string, line int) {
	var parts []string
	for it := e.Key(); it.Next(); {
		parts = append(parts, strings.ToLower(string(it.Node().Data)))
		line = p.Shape(it.Node().Raw).Start.Line
	}
	return strings.Join(parts, "."), line
}

// Quote returns s as a TOML string.
func Quote(s string) string {
	var out strings.Builder
	out.WriteByte('"')
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case r < ' ' || r == 0x7f:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String() + `"`
}
