// Package jcs puts JSON into the canonical form of RFC 8785. It has no part in
// JSON-LD, so that offline verifiers can use it.
package jcs

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// MaxSize is the most bytes that a document may have.
const MaxSize = 4 << 20

// ErrRounded is matched by the error about a number that the canonical form changes.
var ErrRounded = errors.New("write it as a string")

// Transform returns the canonical form of JSON as people save it. It refuses a
// number that the form would round, since two documents that differ there would
// have one digest. With that error, [ErrRounded], it returns RFC 8785's result too.
func Transform(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the document is larger than %d MiB", MaxSize>>20)
	}
	text, err := textfile.Clean(data)
	if err != nil {
		return nil, err
	}
	var value strictjson.Raw
	if err := strictjson.Unmarshal(text, &value); err != nil {
		return nil, err
	}
	rounded := checkNumbers(value)
	if rounded != nil && !errors.Is(rounded, ErrRounded) {
		return nil, rounded
	}
	if err := value.Canonicalize(); err != nil {
		return nil, err
	}
	return value, rounded
}

// Digest returns the SHA-256 of a body's canonical form, or nil if it has none.
func Digest(body []byte) *[32]byte {
	canonical, err := Transform(body)
	if err != nil {
		return nil
	}
	return new(sha256.Sum256(canonical))
}

func checkNumbers(value []byte) (rounded error) {
	for d := jsontext.NewDecoder(bytes.NewBuffer(value)); ; {
		token, err := d.ReadToken()
		switch {
		case errors.Is(err, io.EOF):
			return rounded
		case err != nil:
			return err
		case token.Kind() != '0':
			continue
		}
		written := token.String()
		f, err := strconv.ParseFloat(written, 64)
		if err != nil {
			return fmt.Errorf("the number at %.120q is too large for canonical JSON", d.StackPointer())
		}
		if rounded == nil && !spells(written, f) {
			rounded = fmt.Errorf("canonical JSON rounds the number %.40s at %.120q; %w", written, d.StackPointer(), ErrRounded)
		}
	}
}

// spells reports whether written is the shortest decimal for f, or the 17 digits
// that C programs print. Beyond 2^53 those two would be different integers.
func spells(written string, f float64) bool {
	own := digits(written)
	return own == digits(strconv.FormatFloat(f, 'e', -1, 64)) ||
		math.Abs(f) < 1<<53 && own == digits(strconv.FormatFloat(f, 'e', 16, 64))
}

// digits returns a number's significant digits.
func digits(number string) string {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	return strings.Trim(strings.Replace(number, ".", "", 1), "-0")
}
