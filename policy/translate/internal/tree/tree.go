// Package tree holds JSON with its members in order and its numbers as they were
// written. A value that was parsed knows where it stood.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Kind is a type of JSON value.
type Kind string

// The kinds, in the words of an error message.
const (
	Absent Kind = "missing"
	Null   Kind = "null"
	Bool   Kind = "true or false"
	Number Kind = "a number"
	Text   Kind = "text"
	List   Kind = "a list"
	Object Kind = "an object"
)

// A Value is a piece of JSON. Nil stands for one that is absent, and can be read.
type Value struct {
	kind    Kind
	text    string
	members []Member
	size    int

	parent *Value
	key    string
}

// A Member belongs to an object or, with no name, to a list.
type Member struct {
	Name  string
	Value *Value
}

// New returns an empty object or list, or null.
func New(kind Kind) *Value { return &Value{kind: kind} }

// Scalar returns text, or a number or truth value that is spelt as JSON has it.
func Scalar(kind Kind, text string) *Value { return &Value{kind: kind, text: text, size: len(text)} }

// String returns text.
func String(text string) *Value { return Scalar(Text, text) }

// ListOf returns a list.
func ListOf(items ...*Value) *Value {
	list := New(List)
	for _, item := range items {
		list.Add("", item)
	}
	return list
}

// Add appends a member, unless that is absent, and returns v. The caller keeps names apart.
func (v *Value) Add(name string, member *Value) *Value {
	if member != nil {
		v.members, v.size = append(v.members, Member{name, member}), v.size+len(name)+member.size+1
	}
	return v
}

// Kind returns the value's type.
func (v *Value) Kind() Kind {
	if v == nil {
		return Absent
	}
	return v.kind
}

// Size estimates the value's length as JSON.
func (v *Value) Size() int {
	if v == nil {
		return 0
	}
	return v.size
}

// Text returns a string's content, and nothing for any other value.
func (v *Value) Text() string {
	if v.Kind() != Text {
		return ""
	}
	return v.text
}

// Literal returns a string's content, or a number or truth value as it is written.
func (v *Value) Literal() string {
	if v == nil {
		return ""
	}
	return v.text
}

// Members returns those of an object.
func (v *Value) Members() []Member {
	if v.Kind() != Object {
		return nil
	}
	return v.members
}

// Items returns the items of a list, or else the value itself, if there is one.
func (v *Value) Items() []*Value {
	if v == nil {
		return nil
	}
	if v.kind != List {
		return []*Value{v}
	}
	items := make([]*Value, len(v.members))
	for i, m := range v.members {
		items[i] = m.Value
	}
	return items
}

// Get returns the first member that has one of the names.
func (v *Value) Get(names ...string) *Value {
	for _, m := range v.Members() {
		if slices.Contains(names, m.Name) {
			return m.Value
		}
	}
	return nil
}

// Path returns the JSON Pointer of a parsed value, with long names cut short.
func (v *Value) Path() string {
	if v == nil || v.parent == nil {
		return ""
	}
	if v.key == embedded {
		return v.parent.Path()
	}
	return v.parent.Path() + string(jsontext.Pointer("").AppendToken(fmt.Sprintf("%.120s", v.key)))
}

// embedded is the key of a document within a string. No name is invalid UTF-8.
const embedded = "\xff"

// Parse reads one document, and takes each of its values from a budget. If it was
// wrapped in a string of another, within is that string.
func Parse(data []byte, within *Value, budget *int) (*Value, error) {
	p := parser{jsontext.NewDecoder(bytes.NewBuffer(data)), budget}
	v, err := p.value(within, embedded, 0)
	end := p.InputOffset()
	switch syntax, _ := errors.AsType[*jsontext.SyntacticError](err); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("it is empty")
	case syntax != nil && errors.Is(err, jsontext.ErrDuplicateName):
		return nil, fmt.Errorf("%.200s: the name is repeated", syntax.JSONPointer)
	case syntax != nil && errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%sthe JSON is cut short", place(data, syntax.ByteOffset, syntax.JSONPointer))
	case syntax != nil:
		return nil, fmt.Errorf("%snot JSON: %w", place(data, syntax.ByteOffset, syntax.JSONPointer), syntax.Err)
	case err != nil:
		return nil, fmt.Errorf("%s%w", place(data, end, p.StackPointer()), err)
	}
	if rest := bytes.TrimLeft(data[end:], " \t\r\n"); len(rest) > 0 {
		return nil, fmt.Errorf("%s%w", place(data, int64(len(data)-len(rest)), ""), ErrMore)
	}
	return v, nil
}

// ErrMore is matched by the error for a second document.
var ErrMore = errors.New("more follows the JSON value")

func place(data []byte, offset int64, path jsontext.Pointer) (text string) {
	if path != "" {
		text = fmt.Sprintf("%.200s: ", path)
	}
	if bytes.Contains(bytes.TrimSpace(data), []byte("\n")) {
		text = fmt.Sprintf("line %d: %s", 1+bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n")), text)
	}
	if text == "" {
		text = fmt.Sprintf("byte %d: ", offset+1)
	}
	return text
}

type parser struct {
	*jsontext.Decoder
	budget *int
}

var kinds = map[jsontext.Kind]Kind{'n': Null, 't': Bool, 'f': Bool, '0': Number, '"': Text, '[': List, '{': Object}

func (p parser) value(parent *Value, key string, depth int) (*Value, error) {
	token, err := p.ReadToken()
	if err != nil {
		return nil, err
	}
	if *p.budget--; *p.budget < 0 {
		return nil, errors.New("there are more values than the limit allows")
	}
	v := &Value{kind: kinds[token.Kind()], parent: parent, key: key}
	if v.kind != List && v.kind != Object {
		if v.kind != Null {
			v.text = token.String()
		}
		v.size = len(v.text)
		return v, nil
	}
	if depth == strictjson.MaxDepth {
		return nil, fmt.Errorf("the JSON is nested more than %d levels deep", strictjson.MaxDepth)
	}
	for next := p.PeekKind(); next != '}' && next != ']'; next = p.PeekKind() {
		name, key := "", strconv.Itoa(len(v.members))
		if v.kind == Object {
			if token, err = p.ReadToken(); err != nil {
				return nil, err
			}
			name = token.String()
			key = name
		}
		member, err := p.value(v, key, depth+1)
		if err != nil {
			return nil, err
		}
		v.Add(name, member)
	}
	_, err = p.ReadToken()
	return v, err
}

// JSON writes the value with no spaces. It reports false if that takes more than limit bytes.
func (v *Value) JSON(limit int) ([]byte, bool) {
	out := v.append(nil, limit)
	return out, len(out) <= limit
}

func (v *Value) append(out []byte, limit int) []byte {
	brackets := "[]"
	switch v.kind {
	case Null:
		return append(out, "null"...)
	case Bool, Number:
		return append(out, v.text...)
	case Text:
		return quote(out, v.text)
	case Object:
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, m := range v.members {
		if len(out) > limit {
			break
		}
		if i > 0 {
			out = append(out, ',')
		}
		if v.kind == Object {
			out = append(quote(out, m.Name), ':')
		}
		out = m.Value.append(out, limit)
	}
	return append(out, brackets[1])
}

func quote(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // Invalid UTF-8 becomes U+FFFD.
	return out
}
