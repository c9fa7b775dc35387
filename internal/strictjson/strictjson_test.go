package strictjson_test

import (
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

type order struct {
	Name  string `json:"name"`
	Items []struct {
		Count uint8 `json:"count"`
	} `json:"items"`
	Extra any `json:"extra"`
}

func nested(depth int) string {
	return `{"extra":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
}

func TestRefusals(t *testing.T) {
	for input, want := range map[string]string{
		``:                              "JSON is empty or cut short",
		`{"name":"a"`:                   "JSON is empty or cut short",
		`{"Name":"a"}`:                  `unknown member "/Name"`,
		`{"\u001b[2J":1}`:               `unknown member "/\x1b[2J"`,
		`{"name":"a","n\u0061me":"b"}`:  `duplicate member "/name"`,
		`{"extra":{"a":1,"a":2}}`:       `duplicate member "/extra/a"`,
		`{"name":1}`:                    `member "/name" must be a string`,
		`{"items":[{},{"count":"1"}]}`:  `member "/items/1/count" must be a whole number`,
		`{"items":[{"count":1.5}]}`:     `member "/items/0/count" must be a whole number`,
		`{"items":[{"count":256}]}`:     `member "/items/0/count" is out of range`,
		`[]`:                            "the JSON value must be an object",
		`{} {}`:                         "invalid JSON at byte 3",
		"{\"name\":\"\xff\"}":           "invalid UTF-8",
		`{"name":"\ud800"}`:             "surrogate",
		nested(strictjson.MaxDepth + 1): "nested more than 32",
	} {
		if err := strictjson.Unmarshal([]byte(input), new(order)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", input, err, want)
		}
	}
}

func TestDepthIgnoresStrings(t *testing.T) {
	for _, input := range []string{nested(strictjson.MaxDepth), `{"name":"\"` + strings.Repeat("[", 99) + `"}`} {
		if err := strictjson.Unmarshal([]byte(input), new(order)); err != nil {
			t.Errorf("%s: %v", input, err)
		}
	}
}

func TestUnmarshalOpen(t *testing.T) {
	var o order
	if err := strictjson.UnmarshalOpen([]byte(`{"name":"a","NAME":"b"}`), &o); err != nil || o.Name != "a" {
		t.Errorf("got %q, %v", o.Name, err)
	}
	if strictjson.UnmarshalOpen([]byte(`{"x":1,"x":2}`), &o) == nil {
		t.Error("accepted a duplicate of an unknown member")
	}
}

func TestMarshalIsDeterministic(t *testing.T) {
	for range 20 {
		if got, err := strictjson.Marshal(map[string]int{"c": 3, "a": 1, "b": 2}); string(got) != `{"a":1,"b":2,"c":3}` {
			t.Fatalf("got %s, %v", got, err)
		}
	}
}
