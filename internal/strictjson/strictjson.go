// Package strictjson reads JSON so that a document has one meaning.
//
// encoding/json ignores the case of names and lets the last duplicate win, so
// two programs can read different values from the same signed bytes. Here names
// are case-sensitive, and duplicates, invalid UTF-8, trailing data and deep
// nesting are errors. The text of an error depends only on the input.
package strictjson

import (
	"encoding"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply objects and arrays may nest.
const MaxDepth = 32

// Raw is a JSON value kept as it was received.
type Raw = jsontext.Value

// Unmarshal decodes data into v, and refuses members that v has no field for.
func Unmarshal(data []byte, v any) error {
	return unmarshal(data, v, json.RejectUnknownMembers(true))
}

// UnmarshalOpen is Unmarshal for formats that others may extend, such as JOSE
// headers: unknown members must be well formed, and are then ignored.
func UnmarshalOpen(data []byte, v any) error {
	return unmarshal(data, v)
}

// Marshal encodes v with no spaces and with the keys of maps in order.
func Marshal(v any) ([]byte, error) {
	return json.Marshal(v, json.Deterministic(true))
}

// MarshalIndent is Marshal laid out for people, with a final newline.
func MarshalIndent(v any) ([]byte, error) {
	data, err := json.Marshal(v, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return nil, err
	}
	return append(data, '\n'), nil
}

func unmarshal(data []byte, v any, options ...json.Options) error {
	if tooDeep(data) {
		return fmt.Errorf("JSON is nested more than %d levels deep", MaxDepth)
	}
	if err := json.Unmarshal(data, v, options...); err != nil {
		return explain(err)
	}
	return nil
}

// tooDeep counts brackets outside strings. It may be wrong about malformed
// input, which the decoder refuses anyway.
func tooDeep(data []byte) bool {
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++
			}
		case c == '{' || c == '[':
			if depth++; depth > MaxDepth {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

// explain restates the decoder's error, which names Go types and whose wording
// varies from one process to the next on purpose.
func explain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return fmt.Errorf("duplicate member %s", quote(syntax.JSONPointer))
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("JSON is empty or cut short")
		}
		return fmt.Errorf("invalid JSON at byte %d%s: %w", syntax.ByteOffset, within(syntax.JSONPointer), syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	place := "the JSON value"
	if semantic.JSONPointer != "" {
		place = "member " + quote(semantic.JSONPointer)
	}
	switch {
	case errors.Is(semantic.Err, json.ErrUnknownName):
		return fmt.Errorf("unknown %s", place)
	case errors.Is(semantic.Err, strconv.ErrRange):
		return fmt.Errorf("%s is out of range", place)
	case semantic.Err == nil || errors.Is(semantic.Err, strconv.ErrSyntax):
		return fmt.Errorf("%s must be %s", place, expected(semantic.GoType))
	}
	return fmt.Errorf("%s: %w", place, semantic.Err)
}

func within(p jsontext.Pointer) string {
	if p == "" {
		return ""
	}
	return ", in " + quote(p)
}

// quote makes a path safe to print: the names in it are the sender's.
func quote(p jsontext.Pointer) string { return fmt.Sprintf("%.120q", string(p)) }

// expected says in JSON's terms what a Go type is read from.
func expected(t reflect.Type) string {
	if t == nil {
		return "of another type"
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return "a string"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return expected(t.Elem())
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Slice, reflect.Array:
		if t.Elem().Kind() == reflect.Uint8 {
			return "a base64 string"
		}
		return "an array"
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return "a whole number"
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return "a whole number, not negative"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "of another type"
}
