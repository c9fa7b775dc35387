package contracts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// Limits of [Data].
const (
	MaxDataBytes  = 4 << 10
	MaxDataValues = 256
	MaxDataDepth  = 8
)

// Data is a small JSON object that only a template understands: a contract's
// terms, its state, or what comes with an event. Its numbers are 64-bit integers.
// It is kept in one spelling, so equal data compare equal. The zero value is {}.
type Data struct{ text string }

// ParseData reads a JSON object that is within the limits.
func ParseData(text []byte) (Data, error) {
	// The strict reader refuses duplicates; the other keeps numbers as they are spelt.
	var members map[string]strictjson.Raw
	if err := strictjson.Unmarshal(text, &members); err != nil {
		return Data{}, err
	}
	if members == nil {
		return Data{}, errors.New("it must be a JSON object")
	}
	if len(members) == 0 {
		return Data{}, nil
	}
	var document any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&document); err != nil {
		return Data{}, err
	}
	room := MaxDataValues
	document, err := withIntegers(document, 1, &room)
	if err != nil {
		return Data{}, err
	}
	canonical, err := strictjson.Marshal(document)
	if err != nil {
		return Data{}, err
	}
	if len(canonical) > MaxDataBytes {
		return Data{}, fmt.Errorf("it has %d bytes as JSON; the limit is %d", len(canonical), MaxDataBytes)
	}
	return Data{string(canonical)}, nil
}

// withIntegers turns each number into an int64, and takes each value from room.
func withIntegers(value any, depth int, room *int) (_ any, err error) {
	if *room--; *room < 0 || depth > MaxDataDepth {
		return nil, fmt.Errorf("it has more than %d values, or more than %d levels", MaxDataValues, MaxDataDepth)
	}
	switch v := value.(type) {
	case json.Number:
		n, err := v.Int64()
		if err != nil || strconv.FormatInt(n, 10) != string(v) {
			return nil, fmt.Errorf("%.40s is not a 64-bit integer in plain digits; use a smaller unit in place of a fraction", string(v))
		}
		return n, nil
	case []any:
		for i := range v {
			if v[i], err = withIntegers(v[i], depth+1, room); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if v[name], err = withIntegers(v[name], depth+1, room); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}

// String returns the JSON.
func (d Data) String() string { return cmp.Or(d.text, "{}") }

// MarshalJSON implements [json.Marshaler].
func (d Data) MarshalJSON() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Data) UnmarshalJSON(text []byte) (err error) {
	*d, err = ParseData(text)
	return err
}
