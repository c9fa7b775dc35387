package textfile_test

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"\ufeffa\r\nb\r", "\xff\xfea\x00=\xd8\x00\xde", "\x00a\x00b", "1h30m", "2 weeks", "P1DT15M", "293y", "0.5d"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if text, err := textfile.Clean(data); err == nil {
			if again, err := textfile.Clean(text); err != nil || !bytes.Equal(again, text) || !utf8.Valid(text) || bytes.ContainsAny(text, "\r\x00") {
				t.Errorf("%q is not clean: %v", text, err)
			}
		}
		if d, err := textfile.ParseDuration(string(data)); err == nil && d < 0 {
			t.Errorf("%q lasts %v", data, d)
		}
	})
}
