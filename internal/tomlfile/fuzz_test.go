package tomlfile

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzDecode(f *testing.F) {
	f.Add("name = 'a'\n[api]\nlisten = [\"x\"]\n[[node]]\nport = 1\n[[node]]\nlabels = {a = 'b'}\n")
	f.Add("name = \u201ca\u201d\n")
	f.Add("node = [{port = 'x'}]\napi.unknown = 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		var settings struct {
			Name string                    `toml:"name"`
			API  struct{ Listen []string } `toml:"api"`
			Node []struct {
				Port   uint16            `toml:"port"`
				Labels map[string]string `toml:"labels"`
			} `toml:"node"`
		}
		if _, err := Decode("f.toml", []byte(text), &settings); err != nil && !strings.HasPrefix(err.Error(), "f.toml:") {
			t.Errorf("the error does not name the file: %v", err)
		}
		if !utf8.ValidString(text) {
			return
		}
		if _, err := Decode("f.toml", []byte("name = "+Quote(text)), &settings); err != nil || settings.Name != text {
			t.Errorf("%q, quoted, reads back as %q: %v", text, settings.Name, err)
		}
	})
}
