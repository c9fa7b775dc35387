package abe

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// FieldPrefix begins the JSON string that stands in for a sealed value.
const FieldPrefix = "foil-sealed:"

// These bound the work and memory that a document can cost its reader.
const (
	maxLayers = 4 // of values sealed within sealed values
	maxClosed = 1 << 16
	maxPath   = 1024
)

var fieldEncoding = base64.RawURLEncoding.Strict()

// SealField appends to dst the JSON string that takes a JSON value's place. It
// opens only on that topic and at that path, an RFC 6901 pointer such as
// /site/city into the document as its reader will get it.
func (d *DataKey) SealField(dst []byte, topic, path string, value []byte) ([]byte, error) {
	if len(path) > maxPath || !jsontext.Pointer(path).IsValid() {
		return nil, fmt.Errorf("%.80q is not a JSON pointer of at most %d bytes, such as /site/city", path, maxPath)
	}
	if !jsontext.Value(value).IsValid() {
		return nil, fmt.Errorf("the value at %.80q is not JSON", path)
	}
	sealed, err := d.seal(nil, kindField, topic, path, value)
	if err != nil {
		return nil, err
	}
	return append(fieldEncoding.AppendEncode(append(dst, `"`+FieldPrefix...), sealed), '"'), nil
}

// A ClosedField is a sealed field that was left as it was.
type ClosedField struct {
	// Path is its RFC 6901 pointer.
	Path string
	Err  error
}

// OpenFields returns a JSON document with each sealed field's value back in its
// place, and every other byte as it was. It asks keys for the key of each field.
//
// A field that does not open stays sealed and is listed, since one document may
// serve readers with different rights, and any text may imitate a sealed field.
// The error is for a document that is not JSON.
func OpenFields(topic string, document []byte, keys func(ID) (*OpeningKey, error)) ([]byte, []ClosedField, error) {
	f := fieldOpener{topic: topic, keys: keys}
	opened, err := f.walk(document, "", 1)
	if err != nil {
		return nil, nil, fmt.Errorf("sealed fields need a JSON document: %w", err)
	}
	return opened, f.closed, nil
}

type fieldOpener struct {
	topic  string
	keys   func(ID) (*OpeningKey, error)
	closed []ClosedField
}

// walk opens the fields of the JSON value that stands at a path.
func (f *fieldOpener) walk(value []byte, at string, layer int) ([]byte, error) {
	out, copied := make([]byte, 0, len(value)), 0
	d := jsontext.NewDecoder(bytes.NewBuffer(value))
	for first := true; first || d.StackDepth() > 0; first = false {
		within, items := d.StackIndex(d.StackDepth())
		if isName := within == '{' && items%2 == 0; isName || d.PeekKind() != '"' {
			if _, err := d.ReadToken(); err != nil {
				return nil, err
			}
			continue
		}
		text, err := d.ReadValue()
		if err != nil {
			return nil, err
		}
		encoded, sealed := strings.CutPrefix(string(text[1:len(text)-1]), FieldPrefix)
		if !sealed {
			continue
		}
		path := at + string(d.StackPointer())
		if len(path) > maxPath || len(f.closed) >= maxClosed {
			return nil, fmt.Errorf("it has a sealed field whose path is over %d bytes, or over %d that do not open", maxPath, maxClosed)
		}
		opened, err := f.open(encoded, path, layer)
		if err != nil {
			f.closed = append(f.closed, ClosedField{path, err})
			continue
		}
		end := int(d.InputOffset())
		out, copied = append(append(out, value[copied:end-len(text)]...), opened...), end
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first value")
	}
	return append(out, value[copied:]...), nil
}

func (f *fieldOpener) open(encoded, path string, layer int) ([]byte, error) {
	if layer > maxLayers {
		return nil, fmt.Errorf("it is sealed more than %d layers deep", maxLayers)
	}
	sealed, err := fieldEncoding.DecodeString(encoded)
	if err != nil {
		return nil, kindField.damaged()
	}
	id, err := keyOf(kindField, sealed)
	if err != nil {
		return nil, err
	}
	key, err := f.keys(id)
	if err != nil {
		return nil, err
	}
	value, err := key.open(nil, kindField, f.topic, path, sealed)
	if err != nil {
		return nil, err
	}
	// This also refuses all but one whole value, which could rewrite its neighbours.
	return f.walk(value, path, layer+1)
}
