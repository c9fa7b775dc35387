package cli

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// parsePairs reads the NAME=VALUE pairs of a repeated flag.
func parsePairs(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !ok || name == "" {
			return nil, fmt.Errorf("%s %.80q must be NAME=VALUE", flag, pair)
		}
		if _, twice := values[name]; twice {
			return nil, fmt.Errorf("%s gives %.80q twice", flag, name)
		}
		values[name] = value
	}
	return values, nil
}

// A byteSize is a flag's number of bytes, which may be typed with a unit.
type byteSize int64

var sizeSpelling = regexp.MustCompile(`^(?:(\d+) *(?:b|bytes?)?|(\d+(?:\.\d+)?) *([kmgt])(i?)b?)$`)

func parseSize(text string) (byteSize, error) {
	if m := sizeSpelling.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); m != nil {
		size, _ := strconv.ParseFloat(m[1]+m[2], 64) // Too many digits give infinity.
		if m[3] != "" {
			base := 1000.0
			if m[4] == "i" {
				base = 1024
			}
			size *= math.Pow(base, float64(1+strings.Index("kmgt", m[3])))
		}
		if size < 1<<60 {
			return byteSize(math.Round(size)), nil
		}
	}
	return 0, fmt.Errorf(`%.40q is not a size, such as 65536, "500 kB" or "4 MiB"`, text)
}

// parseSpoolLimit reads the room for a queue on disk.
func parseSpoolLimit(text string) (int64, error) {
	size, err := parseSize(text)
	if err != nil || size < 1e6 {
		return 0, fmt.Errorf(`%q is not a size of at least 1 MB, such as "500 MB" or "4 GiB"`, text)
	}
	return int64(size), nil
}
