package contracts

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// A Digest is a SHA-256 hash. Its text form is hexadecimal.
type Digest [32]byte

// MarshalText implements [encoding.TextMarshaler].
func (d Digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Digest) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(d) {
		return errors.New("a hash is 64 hexadecimal digits")
	}
	*d = Digest(decoded)
	return nil
}

var (
	idSyntax    = regexp.MustCompile(`^[A-Za-z0-9._:=+/-]+$`)
	labelSyntax = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)
)

func checkID(what, id string) error {
	if len(id) > MaxID || !idSyntax.MatchString(id) {
		return fmt.Errorf("%s %.80q must be 1 to %d letters, digits and . _ : = + / -", what, id, MaxID)
	}
	return nil
}

func checkLabel(what, label string) error {
	if len(label) > MaxLabel || !labelSyntax.MatchString(label) {
		return fmt.Errorf("%s %.80q must be 1 to %d lower-case letters, digits, - and _, and begin with a letter", what, label, MaxLabel)
	}
	return nil
}

// checkText admits one line that is safe to show to other members.
func checkText(what, text string) error {
	switch {
	case len(text) > MaxText:
		return fmt.Errorf("%s has %d bytes; the limit is %d", what, len(text), MaxText)
	case !utf8.ValidString(text):
		return fmt.Errorf("%s is not UTF-8", what)
	case strings.ContainsFunc(text, isControl):
		return fmt.Errorf("%s holds a line break or another control character", what)
	}
	return nil
}

// isControl covers C0, C1, line separators and the marks that reorder text. The
// ranges are spelt out because Unicode's tables change between releases of Go.
func isControl(r rune) bool {
	return r < 0x20 || 0x7f <= r && r <= 0x9f || 0x2028 <= r && r <= 0x202e || 0x2066 <= r && r <= 0x2069
}

// checkTime admits an absent time, or one that RFC 3339 can write in any zone.
func checkTime(what string, t time.Time) error {
	if year := t.UTC().Year(); !t.IsZero() && (year < 1970 || year > 9999) {
		return fmt.Errorf("%s is outside the years 1970 to 9999", what)
	}
	return nil
}

// checkSet admits at most limit items, all different and each passing check.
func checkSet[T comparable](what string, items []T, limit int, check func(T) error) error {
	if len(items) > limit {
		return fmt.Errorf("there are %d %s; the limit is %d", len(items), what, limit)
	}
	for i, item := range items {
		if err := check(item); err != nil {
			return err
		}
		if slices.Contains(items[:i], item) {
			return fmt.Errorf("the %s list %v twice", what, item)
		}
	}
	return nil
}

// CheckRoles reports why a member or subject could not have these roles.
func CheckRoles(roles []string) error {
	return checkSet("roles", roles, MaxRoles, func(role string) error { return checkLabel("role", role) })
}

func checkAttributes(attributes map[string]string) error {
	return checkSet("attributes", slices.Sorted(maps.Keys(attributes)), MaxAttributes, func(name string) error {
		if err := checkLabel("attribute", name); err != nil {
			return err
		}
		if attributes[name] == "" {
			return fmt.Errorf("attribute %s has no value", name)
		}
		return checkText("attribute "+name, attributes[name])
	})
}

func sorted[T ~string](items []T) []T { return slices.Sorted(slices.Values(items)) }
