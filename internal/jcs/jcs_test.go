package jcs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

func TestPublishedVectors(t *testing.T) {
	dir := testneed.Vectors(t, "jcs")
	inputs, err := filepath.Glob(filepath.Join(dir, "input", "*.json"))
	if err != nil || len(inputs) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	for _, path := range inputs {
		input, inErr := os.ReadFile(path)
		want, outErr := os.ReadFile(filepath.Join(dir, "output", filepath.Base(path)))
		got, err := Transform(input)
		if errors.Join(inErr, outErr) != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %s, want %s: %v", path, got, want, errors.Join(inErr, outErr, err))
		}
	}
}

func TestTransform(t *testing.T) {
	for input, want := range map[string]string{
		"\ufeff{\"é\":4.50,\r\n\"a\":[1E3,-0.0]}\r\n": `{"a":[1000,0],"é":4.5}`,
		"\xff\xfe[\x00\xe9\x00]\x00":                  "invalid JSON",
		"\xff\xfe\"\x00\xe9\x00\"\x00":                `"é"`,
		`[0.10000000000000001,9007199254740992,1e21]`: `[0.1,9007199254740992,1e+21]`,
		`{"a":[9007199254740993]}`:                    `rounds the number 9007199254740993 at "/a/0"`,
		`[36028797018963968]`:                         "rounds",
		`[0.100000000000000001]`:                      "rounds",
		`[1e-999]`:                                    "rounds",
		`{"a":1e999}`:                                 `"/a" is too large`,
		`{"a":{"b":1,"\u0062":2}}`:                    `duplicate member "/a/b"`,
		`["\ud800"]`:                                  "invalid JSON",
		`{} {}`:                                       "invalid JSON",
		strings.Repeat("[", 33):                       "nested more than 32",
		"1" + strings.Repeat(" ", MaxSize):            "larger than 4 MiB",
	} {
		got, err := Transform([]byte(input))
		if err == nil && string(got) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %s, %v; want %s", input, got, err, want)
		}
		if (Digest([]byte(input)) == nil) != (err != nil) {
			t.Errorf("%.60q: the digest disagrees with %v", input, err)
		}
	}
}

func FuzzTransform(f *testing.F) {
	f.Add([]byte(`{"b":[1.50,null,"\u20ac"],"a":333333333.33333329}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		once, _ := Transform(data)
		if once == nil || len(once) > MaxSize {
			return
		}
		if twice, err := Transform(once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%s became %s: %v", once, twice, err)
		}
	})
}
