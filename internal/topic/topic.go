// Package topic defines the one spelling that a topic has on every protocol,
// the patterns that select topics, and the names of those who own them.
//
// A topic is levels separated by slashes, and its first level names the member
// that owns it. It never holds a dot: RabbitMQ turns MQTT's slashes into dots,
// so a dot that meant anything else would not survive the trip.
package topic

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is the most bytes that a topic or a pattern may have.
const MaxLength = 1024

// Check reports why t is not a topic in its canonical spelling.
func Check(t string) error {
	if err := checkLength(t); err != nil {
		return err
	}
	for _, r := range t {
		switch {
		case r == '.':
			return fmt.Errorf("topic %q holds a dot; levels are separated by /", t)
		case isWildcard(r):
			return fmt.Errorf("topic %q holds the wildcard %q; name a single topic", t, r)
		case isControl(r):
			return fmt.Errorf("topic %q holds the control character %U", t, r)
		}
	}
	return nil
}

func checkLength(t string) error {
	switch {
	case t == "":
		return errors.New("the topic is empty")
	case len(t) > MaxLength:
		return fmt.Errorf("the topic has %d bytes; the limit is %d", len(t), MaxLength)
	case !utf8.ValidString(t):
		return fmt.Errorf("topic %q is not UTF-8", t)
	}
	return nil
}

func isWildcard(r rune) bool { return r == '+' || r == '#' || r == '*' }

// isControl names its characters one by one, beyond the fixed C0 and C1 ranges.
// Validators must agree on what a topic is, and Unicode's tables change with Go.
func isControl(r rune) bool {
	const (
		lineSeparator, rightToLeftOverride = 0x2028, 0x202e
		firstIsolate, lastIsolate          = 0x2066, 0x2069
	)
	return unicode.IsControl(r) ||
		lineSeparator <= r && r <= rightToLeftOverride ||
		firstIsolate <= r && r <= lastIsolate
}

// Canonical reads a topic as a person would type it for either protocol.
func Canonical(typed string) (string, error) {
	t := strings.ReplaceAll(typed, ".", "/")
	if err := Check(t); err != nil {
		return "", err
	}
	return t, nil
}

// FromWire spells any routing key or MQTT topic name as a topic, because a tap
// must log a message whatever it was published under. Bytes that a topic cannot
// hold become %XX, the empty name becomes "%", and an overlong name is cut and
// ends in a hash of the whole. A topic is its own spelling.
func FromWire(name string) string {
	if name == "" {
		return "%"
	}
	t := strings.ReplaceAll(name, ".", "/")
	if Check(t) == nil {
		return t
	}
	var b strings.Builder
	for rest := t; rest != ""; {
		r, n := utf8.DecodeRuneInString(rest)
		if isWildcard(r) || isControl(r) || r == utf8.RuneError && n == 1 {
			for _, c := range []byte(rest[:n]) {
				fmt.Fprintf(&b, "%%%02X", c)
			}
		} else {
			b.WriteString(rest[:n])
		}
		rest = rest[n:]
	}
	return shorten(b.String())
}

func shorten(t string) string {
	if len(t) <= MaxLength {
		return t
	}
	sum := sha256.Sum256([]byte(t))
	suffix := fmt.Sprintf("%%~%x", sum[:16])
	return strings.ToValidUTF8(t[:MaxLength-len(suffix)], "") + suffix
}

// Owner returns the member whose namespace holds the topic, pattern or subject.
func Owner(t string) string {
	member, _, _ := strings.Cut(t, "/")
	return member
}
