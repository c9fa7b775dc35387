package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A value is a piece of JSON. It never changes, so rules share their constants
// between messages, and whatever no rule has touched still has its own bytes.
type value struct {
	kind jsontext.Kind
	// raw is nil for an object or list that a rule has built.
	raw      []byte
	children []child
	mark     *mark // Only for kindSealed.
}

// A mark stands for a field until the result is written, and the field sealed.
type mark struct {
	policy string
	plain  *value
}

// A child is a member of an object or, with no name, an item of a list.
type child struct {
	name    string
	rawName []byte
	*value
}

const (
	kindObject, kindList, kindText, kindNumber jsontext.Kind = '{', '[', '"', '0'
	kindTrue, kindFalse, kindNull, kindSealed  jsontext.Kind = 't', 'f', 'n', 's'
)

func (v *value) container() bool { return v.kind == kindObject || v.kind == kindList }

// what names the value's type, and nothing of its content.
func (v *value) what() string {
	switch v.kind {
	case kindObject:
		return "an object"
	case kindList:
		return "a list"
	case kindText:
		return "text"
	case kindNumber:
		return "a number"
	case kindTrue, kindFalse:
		return "true or false"
	case kindSealed:
		return "sealed"
	}
	return "null"
}

// text returns a string's content, or any other scalar as it is written.
func (v *value) text() string {
	if v.kind != kindText {
		return string(v.raw)
	}
	return unquote(v.raw)
}

func unquote(raw []byte) string {
	if bytes.IndexByte(raw, '\\') < 0 {
		return string(raw[1 : len(raw)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, raw) // The decoder has checked it.
	return string(text)
}

func quote(text string) []byte {
	raw, _ := jsontext.AppendQuote(nil, text) // Invalid UTF-8 becomes U+FFFD.
	return raw
}

func member(name string, v *value) child { return child{name, quote(name), v} }

// parse reads JSON that has one meaning: no repeated name, and only UTF-8.
func parse(data []byte) (*value, error) {
	p := newParser(data)
	defer p.release()
	v, err := p.value(0)
	switch syntax, _ := errors.AsType[*jsontext.SyntacticError](err); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the JSON is empty or cut short")
	case syntax != nil && errors.Is(err, jsontext.ErrDuplicateName):
		return nil, fmt.Errorf("the name %.120q is repeated", syntax.JSONPointer)
	case syntax != nil:
		return nil, fmt.Errorf("not JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	case err != nil:
		return nil, err
	}
	if end := p.decoder.InputOffset(); len(bytes.TrimLeft(data[end:], " \t\r\n")) > 0 {
		return nil, fmt.Errorf("more follows the JSON value, after byte %d", end)
	}
	return v, nil
}

// A parser allocates little: values come in slabs, and names are parts of one string.
type parser struct {
	data    []byte
	text    string // The same as data.
	slab    []value
	open    []child // The children so far of each object and list that is being read.
	input   bytes.Buffer
	decoder jsontext.Decoder
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

func newParser(data []byte) *parser {
	p := parsers.Get().(*parser)
	p.data, p.text, p.input = data, string(data), *bytes.NewBuffer(data)
	p.decoder.Reset(&p.input)
	return p
}

func (p *parser) release() {
	p.data, p.text, p.slab, p.open, p.input = nil, "", nil, p.open[:0], bytes.Buffer{}
	parsers.Put(p)
}

// scalar returns where the next name or plain value lies.
func (p *parser) scalar() (start, end int, _ error) {
	read, err := p.decoder.ReadValue()
	end = int(p.decoder.InputOffset())
	return end - len(read), end, err
}

func (p *parser) value(depth int) (*value, error) {
	if len(p.slab) == 0 {
		p.slab = make([]value, 16)
	}
	v := &p.slab[0]
	p.slab, v.kind = p.slab[1:], p.decoder.PeekKind()
	if !v.container() {
		start, end, err := p.scalar()
		v.raw = p.data[start:end]
		return v, err
	}
	if depth == strictjson.MaxDepth {
		return nil, errDepth
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return nil, err
	}
	start, first := p.decoder.InputOffset()-1, len(p.open)
	for next := p.decoder.PeekKind(); next != '}' && next != ']'; next = p.decoder.PeekKind() {
		c, err := p.child(v.kind, depth+1)
		if err != nil {
			return nil, err
		}
		p.open = append(p.open, c)
	}
	_, err := p.decoder.ReadToken()
	v.raw, v.children, p.open = p.data[start:p.decoder.InputOffset()], slices.Clone(p.open[first:]), p.open[:first]
	return v, err
}

func (p *parser) child(of jsontext.Kind, depth int) (c child, err error) {
	if of == kindObject {
		start, end, err := p.scalar()
		if err != nil {
			return c, err
		}
		if c.rawName, c.name = p.data[start:end], p.text[start+1:end-1]; strings.Contains(c.name, `\`) {
			c.name = unquote(c.rawName)
		}
	}
	c.value, err = p.value(depth)
	return c, err
}

var (
	errDepth   = fmt.Errorf("the JSON is nested more than %d levels deep", strictjson.MaxDepth)
	errTooLong = fmt.Errorf("the result would have more than %d bytes", MaxResult)
)

// A writer turns values into JSON, and seals those that are marked.
type writer struct {
	out    []byte
	seal   SealFunc
	sealed int
	place  []string
}

func (w *writer) write(v *value) error {
	switch {
	case v.kind == kindSealed:
		if err := w.writeSealed(v); err != nil {
			return err
		}
	case v.raw != nil:
		w.out = append(w.out, v.raw...)
	default:
		w.out = append(w.out, byte(v.kind))
		for i, c := range v.children {
			if i > 0 {
				w.out = append(w.out, ',')
			}
			if v.kind == kindObject {
				w.out = append(append(w.out, c.rawName...), ':')
			} else {
				c.name = strconv.Itoa(i)
			}
			w.place = append(w.place, c.name)
			if err := w.write(c.value); err != nil {
				return err
			}
			w.place = w.place[:len(w.place)-1]
		}
		w.out = append(w.out, byte(v.kind)+2) // Each closing bracket is two after its opening one.
	}
	if len(w.out) > MaxResult {
		return errTooLong
	}
	return nil
}

func (w *writer) writeSealed(v *value) error {
	if w.seal == nil {
		return errors.New("the rules seal a field, and there is nothing to seal with")
	}
	plain := writer{seal: func(string, string, []byte) ([]byte, error) {
		return nil, errors.New("a sealed field holds another")
	}}
	if err := plain.write(v.mark.plain); err != nil {
		return err
	}
	var pointer jsontext.Pointer
	for _, name := range w.place {
		pointer = pointer.AppendToken(name)
	}
	sealed, err := w.seal(v.mark.policy, string(pointer), plain.out)
	if err != nil {
		return fmt.Errorf("sealing %.120q: %w", pointer, err)
	}
	w.out, w.sealed = append(w.out, sealed...), w.sealed+1
	return nil
}

// maxDigits bounds a number's length and its exponent. Exact arithmetic on
// 1e999999999 would take all memory.
const maxDigits = 400

var errNumber = fmt.Errorf("a number has more than %d digits, or an exponent beyond that", maxDigits)

func checkNumber(text string) error {
	exponent := 0
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		exponent, _ = strconv.Atoi(text[at+1:]) // Out of range gives the largest.
	}
	if len(text) > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		return errNumber
	}
	return nil
}

// number returns a number's exact value.
func (v *value) number() (*big.Rat, error) {
	if v.kind != kindNumber {
		return nil, fmt.Errorf("it is %s, not a number", v.what())
	}
	if err := checkNumber(string(v.raw)); err != nil {
		return nil, err
	}
	n, _ := new(big.Rat).SetString(string(v.raw)) // It reads all that JSON allows.
	return n, nil
}

// generic returns the value as the libraries take it, and spends work on it.
func (v *value) generic(work *meter) (_ any, err error) {
	cost := 1
	if !v.container() {
		cost += len(v.raw) / bytesPerVisit
	}
	if err := work.spend(cost); err != nil {
		return nil, err
	}
	switch v.kind {
	case kindObject:
		members := make(map[string]any, len(v.children))
		for _, c := range v.children {
			if members[c.name], err = c.generic(work); err != nil {
				return nil, err
			}
		}
		return members, nil
	case kindList:
		items := make([]any, len(v.children))
		for i, c := range v.children {
			if items[i], err = c.generic(work); err != nil {
				return nil, err
			}
		}
		return items, nil
	case kindText:
		return v.text(), nil
	case kindNumber:
		return json.Number(v.raw), checkNumber(string(v.raw))
	case kindTrue, kindFalse:
		return v.kind == kindTrue, nil
	}
	return nil, nil //nolint:nilnil // nil is JSON's null
}

// A meter counts the work on one message, in visits to a value.
type meter struct{ spent int }

const (
	maxVisits     = 2_000_000
	bytesPerVisit = 64
	// visitsPerNumber is the price of exact arithmetic on one number.
	visitsPerNumber = 8
)

var errWork = errors.New("the rules need more work on this message than the limit allows")

func (m *meter) spend(visits int) error {
	if m.spent += visits; m.spent > maxVisits {
		return errWork
	}
	return nil
}
