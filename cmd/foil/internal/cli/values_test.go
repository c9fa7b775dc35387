package cli

import "testing"

func TestSizes(t *testing.T) {
	for text, want := range map[string]byteSize{"0": 0, "65536": 65536, "100 bytes": 100, "500 kB": 500_000, "4MiB": 4 << 20, " 1.5 gib ": 3 << 29, "2.3M": 2_300_000} {
		if got, err := parseSize(text); got != want || err != nil {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1.5", "1,000", "4 PB", "MiB", "9999999 TB"} {
		if got, err := parseSize(text); err == nil {
			t.Errorf("%q is read as %d", text, got)
		}
	}
}
