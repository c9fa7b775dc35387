package topic

import (
	"fmt"
	"strings"
)

// ParsePattern reads a pattern in MQTT's or AMQP's spelling and returns MQTT's:
// + stands for one level, and a final # for any number of them, none included.
func ParsePattern(typed string) (string, error) {
	if err := checkLength(typed); err != nil {
		return "", err
	}
	levels := strings.Split(strings.ReplaceAll(typed, ".", "/"), "/")
	for i, level := range levels {
		switch {
		case level == "*" || level == "+":
			levels[i] = "+"
		case level == "#":
			if i != len(levels)-1 {
				return "", fmt.Errorf("pattern %q has # before its last level", typed)
			}
		case strings.ContainsFunc(level, isWildcard):
			return "", fmt.Errorf("pattern %q has a wildcard inside the level %q; a wildcard stands for a whole level", typed, level)
		case strings.ContainsFunc(level, isControl):
			return "", fmt.Errorf("pattern %q holds a control character", typed)
		}
	}
	return strings.Join(levels, "/"), nil
}

// Match reports whether a parsed pattern selects the topic t.
func Match(pattern, t string) bool { return Covers(pattern, t) }

// Covers reports whether outer selects every topic that inner does.
func Covers(outer, inner string) bool {
	if inner == "#" {
		inner = "+/#" // every topic has a first level
	}
	for outer != "#" {
		o, outerRest, outerGoesOn := strings.Cut(outer, "/")
		i, innerRest, innerGoesOn := strings.Cut(inner, "/")
		if i == "#" || o != "+" && o != i {
			return false
		}
		if !innerGoesOn {
			return !outerGoesOn || outerRest == "#"
		}
		if !outerGoesOn {
			return false
		}
		outer, inner = outerRest, innerRest
	}
	return true
}
