package journal

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMapOutlastsItsProcessAndStaysSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "map")
	m, err := Open[int, string](path)
	must(t, err)
	for i := range 10_000 {
		must(t, m.Put(i, "line\nbreak"))
		must(t, m.Delete(i-2))
	}
	must(t, m.file.Close()) // As if the disk had failed.
	if err := m.Put(1, "lost"); err == nil {
		t.Error("a failed write went unreported")
	}
	must(t, m.Put(2, "kept"))
	must(t, m.Close())

	data, err := os.ReadFile(path)
	must(t, err)
	if lines := strings.Count(string(data), "\n"); lines > 10 {
		t.Errorf("three rows take %d lines", lines)
	}
	m, err = Open[int, string](path)
	must(t, err)
	if want := map[int]string{2: "kept", 9998: "line\nbreak", 9999: "line\nbreak"}; !maps.Equal(m.All(), want) {
		t.Errorf("got %v", m.All())
	}
	must(t, m.Close())
}

func TestOnlyAShortLastLineIsForgiven(t *testing.T) {
	const first, second = `{"key":1,"value":"a"}` + "\n", `{"key":1}` + "\n"
	for cut := range len(second) {
		if rows, err := parse[int, string]([]byte(header + first + second[:cut])); err != nil || rows[1] != "a" {
			t.Errorf("cut at %d: %v, %v", cut, rows, err)
		}
	}
	for text, want := range map[string]string{header + first[:5] + "\n" + second: "line 2", "foil-guard/2\n": "newer format"} {
		if _, err := parse[int, string]([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"key":1,"value":"a"}` + "\n" + `{"key":1}`)
	f.Fuzz(func(t *testing.T, text string) {
		if rows, err := parse[int, string]([]byte(header + text)); err == nil && len(rows) > strings.Count(text, "\n") {
			t.Errorf("%d rows in %q", len(rows), text)
		}
	})
}
