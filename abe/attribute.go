package abe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Limits of attributes. Sizes are in bytes.
const (
	MaxName  = 64
	MaxValue = 256
	// MaxAttributes bounds those of one key, and the multi-valued names of a set-up.
	MaxAttributes = 64
)

// An Attribute is something that an authority vouches for about a key's holder.
// Names are compared in lower case and values exactly, both in Unicode's form NFC.
type Attribute struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ParseAttribute reads NAME=VALUE. The value is all that follows the first equals
// sign, less spaces and one pair of quotes around it.
func ParseAttribute(text string) (Attribute, error) {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return Attribute{}, fmt.Errorf("%.80q is not NAME=VALUE, such as role=admin", text)
	}
	value = strings.TrimSpace(value)
	if p := (parser{text: value}); closingQuote(p.peek()) != 0 {
		if unquoted, err := p.quoted(); err == nil && p.at == len(value) {
			value = unquoted
		}
	}
	return Attribute{strings.TrimSpace(name), value}.Normal()
}

// String returns NAME=VALUE, with nothing quoted.
func (a Attribute) String() string { return a.Name + "=" + a.Value }

// Normal returns the attribute as keys and policies hold it, or why they cannot.
func (a Attribute) Normal() (Attribute, error) {
	name, err := normalName(a.Name)
	if err != nil {
		return Attribute{}, err
	}
	value := norm.NFC.String(a.Value)
	switch {
	case value == "":
		return Attribute{}, fmt.Errorf("the value of %s is empty", name)
	case len(value) > MaxValue:
		return Attribute{}, fmt.Errorf("the value of %s has %d bytes; the limit is %d", name, len(value), MaxValue)
	case !utf8.ValidString(value):
		return Attribute{}, fmt.Errorf("the value of %s is not UTF-8", name)
	case strings.ContainsFunc(value, isControl):
		return Attribute{}, fmt.Errorf("the value of %s holds a line break or another control character", name)
	}
	return Attribute{name, value}, nil
}

func isControl(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

func isWordPart(r rune) bool {
	return unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) || r == '-' || r == '_' || r == '.'
}

func normalName(name string) (string, error) {
	normal := norm.NFC.String(strings.ToLower(norm.NFC.String(name)))
	if normal == "" || len(normal) > MaxName || strings.ContainsFunc(normal, func(r rune) bool { return !isWordPart(r) }) {
		return "", fmt.Errorf("the name %.80q must be 1 to %d bytes of letters, digits, dots, - and _", name, MaxName)
	}
	return normal, nil
}

// A Schema lists the names of the multi-valued attributes, in lower case. All
// others are single-valued.
type Schema []string

func newSchema(names []string) (Schema, error) {
	var schema Schema
	for _, name := range names {
		name, err := normalName(name)
		if err != nil {
			return nil, err
		}
		schema = append(schema, name)
	}
	slices.Sort(schema)
	if schema = slices.Compact(schema); len(schema) > MaxAttributes {
		return nil, fmt.Errorf("%d attributes are multi-valued; the limit is %d", len(schema), MaxAttributes)
	}
	return schema, nil
}

func (s Schema) multi(name string) bool { return slices.Contains(s, name) }

// set returns attributes that one key can hold: normal, in order and distinct.
func (s Schema) set(attributes []Attribute) ([]Attribute, error) {
	set := make([]Attribute, len(attributes))
	for i, a := range attributes {
		var err error
		if set[i], err = a.Normal(); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(set, func(a, b Attribute) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Value, b.Value)) })
	set = slices.Compact(set)
	if len(set) == 0 {
		return nil, errors.New("a key needs at least one attribute")
	}
	if len(set) > MaxAttributes {
		return nil, fmt.Errorf("there are %d attributes; a key holds at most %d", len(set), MaxAttributes)
	}
	for i, a := range set[1:] {
		if a.Name == set[i].Name && !s.multi(a.Name) {
			return nil, fmt.Errorf("%s cannot be both %q and %q: it was not declared multi-valued at set-up", a.Name, set[i].Value, a.Value)
		}
	}
	return set, nil
}
