package termsfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// scalar reads a value from its text, whatever type YAML would guess for it. So
// `country: NO` is not false, and `quota: 010` is not eight.
func scalar[T any](parse func(string) (T, error)) func(*yaml.Node) (T, error) {
	return func(n *yaml.Node) (value T, _ error) {
		if n.Kind != yaml.ScalarNode || n.ShortTag() == "!!null" {
			return value, errors.New("it takes a single value")
		}
		return parse(strings.TrimSpace(n.Value))
	}
}

// listOf reads a set: a list, or one value, or several with commas between them.
func listOf(parse func(string) (string, error)) func(*yaml.Node) ([]string, error) {
	return func(n *yaml.Node) (set []string, _ error) {
		items := n.Content
		switch n.Kind {
		case yaml.MappingNode:
			return nil, errors.New("it takes a list, like [a, b]")
		case yaml.ScalarNode:
			for part := range strings.SplitSeq(n.Value, ",") {
				items = append(items, &yaml.Node{Kind: yaml.ScalarNode, Value: part})
			}
		}
		for _, item := range items {
			value, err := scalar(parse)(item)
			if err != nil {
				return nil, err
			}
			set = append(set, value)
		}
		slices.Sort(set)
		return slices.Compact(set), nil
	}
}

func mapOf[T any](parse func(string) (T, error)) func(*yaml.Node) (map[string]T, error) {
	return func(n *yaml.Node) (map[string]T, error) { return mapWith(n, strings.ToLower, scalar(parse)) }
}

// parseText joins the lines that an editor, or YAML's > and |, broke text into.
func parseText(text string) (string, error) {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return strings.Join(lines, " "), nil
}

// parseProse evens out the spaces and accents that look alike and would hash apart.
func parseProse(text string) (string, error) {
	return norm.NFC.String(strings.Join(strings.Fields(text), " ")), nil
}

// parseName reads a member's name, which has no capitals.
func parseName(text string) (string, error) { return strings.ToLower(text), nil }

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.60q must be yes or no", text)
}

// wholeNumber takes 12.0, but not 1.000 or 1,000, which each have two readings.
var wholeNumber = regexp.MustCompile(`^(\d+|\d{1,3}([_ ]\d{3})+)(?:\.00?)?$`)

func parseWhole[T ~int64 | ~uint64](text string) (T, error) {
	m := wholeNumber.FindStringSubmatch(text)
	if m == nil {
		return 0, fmt.Errorf("%.60q must be a whole number with no sign, fraction, comma or unit (prices in a currency go in an annex)", text)
	}
	n, err := strconv.ParseInt(strings.NewReplacer("_", "", " ", "").Replace(m[1]), 10, 64)
	if err != nil || n > int64(contracts.MaxCredits) {
		return 0, fmt.Errorf("%.60s is more than the limit, %d", text, contracts.MaxCredits)
	}
	return T(n), nil
}

func parseQuota(text string) (uint64, error) {
	n, err := parseWhole[uint64](text)
	if err == nil && n == 0 {
		return 0, errors.New("zero could mean no messages or no limit; for no limit, leave it out")
	}
	return n, err
}

func parseTime(text string) (time.Time, error) {
	t, err := textfile.ParseTime(text)
	if err == nil && t.IsZero() {
		return t, fmt.Errorf("%.60q is before 1970", text)
	}
	return t.Truncate(time.Second), err
}

func parseSeconds(text string) (int64, error) {
	d, err := textfile.ParseDuration(text)
	if err == nil && d%time.Second != 0 {
		return 0, fmt.Errorf("%.60q must come to whole seconds", text)
	}
	return int64(d / time.Second), err
}
