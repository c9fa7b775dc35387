package textfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

func TestClean(t *testing.T) {
	for input, want := range map[string]string{
		"":                                  "",
		"\uFEFF\uFEFFa\r\nb\rc\n":           "a\nb\nc\n",
		"\xff\xfea\x00\r\x00\n\x00\xe9\x00": "a\né",
		"\xfe\xff\xd8\x3d\xde\x00":          "😀",
		"a\x00b\x00":                        "ab",
		"\x00a\x00b":                        "ab",
	} {
		if got, err := textfile.Clean([]byte(input)); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v", input, got, err)
		}
	}
	for input, want := range map[string]string{
		"ok\ncaf\xe9": "line 2", "ab\x00": "line 1", "\xff\xfea": "UTF-16", "\xff\xfe\x3d\xd8": "UTF-16", "\xff\xfe\x3d\xd8a\x00": "UTF-16",
	} {
		if _, err := textfile.Clean([]byte(input)); !errors.Is(err, textfile.ErrNotUTF8) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", input, err)
		}
	}
}

func TestRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := textfile.Read(path, 3); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("a\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := textfile.Read(path, 3); err != nil || string(got) != "a\n" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := textfile.Read(path, 2); err == nil || !strings.HasPrefix(err.Error(), path+": larger than") {
		t.Errorf("over the limit: %v", err)
	}
}

func TestParseTime(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2027-03-31T00:00:00Z": {
			"2027-03-31", " 2027/3/31 ", "20270331", "31.03.2027", "31. 3. 2027", "31/03/2027", "3/31/2027", "31-Mar-2027",
			"31 march 2027", "March 31, 2027", "1806451200", "1806451200000",
		},
		"2027-03-31T14:30:00Z": {
			"2027-03-31T14:30:00Z", "2027-03-31t14:30:00z", "2027-03-31 14:30", "2027-03-31T16:30:00+02:00", "2027-03-31 16:30:00 +0200",
			"2027-03-31 16:30+02", "2027-03-31 14:30 UTC", "3/31/2027 2:30 PM", "31.03.2027, 14:30", "Wed, 31 Mar 2027 14:30:00 GMT", "20270331T143000Z",
		},
		"2027-03-31T14:30:00.25Z": {"2027-03-31T14:30:00.250Z", "2027-03-31 14:30:00,25"},
		"2027-04-03T00:00:00Z":    {"03.04.2027"},
		"2027-04-04T00:00:00Z":    {"4/4/2027"},
	} {
		for _, s := range spellings {
			if got, err := textfile.ParseTime(s); err != nil || got.Format(time.RFC3339Nano) != want {
				t.Errorf("%q: got %v, %v", s, got, err)
			}
		}
	}
	for s, want := range map[string]string{
		"03/04/2027": "ambiguous", "3-4-2027 10:00": "ambiguous", "31/03/27": "not a time", "2027-02-30": "not a time",
		"2027-03-31 14:30 CST": "not a time", "46477": "not a time", "": "not a time",
	} {
		if got, err := textfile.ParseTime(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v", s, got, err)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for want, spellings := range map[time.Duration][]string{
		0:                      {"0", "0s"},
		500 * time.Millisecond: {"500ms", ".5s"},
		90 * time.Minute:       {"90m", "1h30m", "1H30M", "1.5h", "1 hour, 30 minutes", "PT1H30M", "PT90M"},
		14 * 24 * time.Hour:    {"14d", "2 Weeks", "P14D", "P1WT168H"},
	} {
		for _, s := range spellings {
			if got, err := textfile.ParseDuration(s); err != nil || got != want {
				t.Errorf("%q: got %v, %v", s, got, err)
			}
		}
	}
	for _, s := range []string{"", "30", "-1h", "1M", "P1M", "P", "3 months", "1,5h", "1h later", "300y", strings.Repeat("9", 400) + "s"} {
		if got, err := textfile.ParseDuration(s); err == nil {
			t.Errorf("%q: got %v", s, got)
		}
	}
}
