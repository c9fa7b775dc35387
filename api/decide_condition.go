package api

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxConditionParts bounds the comparisons and joins in one [Condition].
const MaxConditionParts = 64

// A Condition is a comparison on a reading that a device takes itself, or all or
// any of several conditions.
type Condition struct {
	All []Condition `json:"all,omitempty"`
	Any []Condition `json:"any,omitempty"`

	// Reading names what is measured, such as "temperature".
	Reading string  `json:"reading,omitzero"`
	Op      string  `json:"op,omitzero" doc:"One of < <= > >= == !="`
	Value   float64 `json:"value,omitzero"`
	// Unit is spelt as in SenML, such as "Cel". Nothing is converted.
	Unit string `json:"unit,omitzero"`
}

var comparisons = map[string]func(reading, value float64) bool{
	"<":  func(r, v float64) bool { return r < v },
	"<=": func(r, v float64) bool { return r <= v },
	">":  func(r, v float64) bool { return r > v },
	">=": func(r, v float64) bool { return r >= v },
	"==": func(r, v float64) bool { return r == v },
	"!=": func(r, v float64) bool { return r != v },
}

var (
	readingName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,63}$`)
	unitName    = regexp.MustCompile(`^[!-~]{0,16}$`)
)

// Check reports why c is not a condition.
func (c Condition) Check() error {
	room := MaxConditionParts
	return c.check(&room)
}

func (c Condition) check(room *int) error {
	if *room--; *room < 0 {
		return fmt.Errorf("a condition has at most %d parts", MaxConditionParts)
	}
	compares := c.Reading != "" || c.Op != "" || c.Value != 0 || c.Unit != ""
	joins := len(c.All)+len(c.Any) > 0
	switch {
	case compares == joins || c.All != nil && c.Any != nil:
		return errors.New(`a condition is one of three things: a "reading" with its "op", "value" and "unit"; "all" of a list; or "any" of a list`)
	case joins:
		for _, part := range slices.Concat(c.All, c.Any) {
			if err := part.check(room); err != nil {
				return err
			}
		}
	case !readingName.MatchString(c.Reading):
		return fmt.Errorf("the reading %.80q must be up to 64 letters, digits and _ . : / -", c.Reading)
	case comparisons[c.Op] == nil:
		return fmt.Errorf("the op %.20q is not one of < <= > >= == !=", c.Op)
	case !finite(c.Value):
		return errors.New("the value is not a finite number")
	case !unitName.MatchString(c.Unit):
		return fmt.Errorf("the unit %.40q must be up to 16 ASCII characters, such as Cel or %%RH", c.Unit)
	}
	return nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// Holds reports whether the readings satisfy c. Read returns a reading if it has
// one in exactly that unit. A comparison without its reading is false, and so is
// a malformed condition.
func (c Condition) Holds(read func(name, unit string) (float64, bool)) bool {
	return c.Check() == nil && c.holds(read)
}

func (c Condition) holds(read func(name, unit string) (float64, bool)) bool {
	switch {
	case len(c.All) > 0:
		return !slices.ContainsFunc(c.All, func(part Condition) bool { return !part.holds(read) })
	case len(c.Any) > 0:
		return slices.ContainsFunc(c.Any, func(part Condition) bool { return part.holds(read) })
	}
	reading, known := read(c.Reading, c.Unit)
	return known && finite(reading) && comparisons[c.Op](reading, c.Value)
}

// String spells c for people: "temperature >= 21 Cel and temperature <= 25 Cel".
func (c Condition) String() string {
	parts, join := c.All, " and "
	if len(c.Any) > 0 {
		parts, join = c.Any, " or "
	}
	if len(parts) == 0 {
		return strings.TrimSpace(c.Reading + " " + c.Op + " " + strconv.FormatFloat(c.Value, 'g', -1, 64) + " " + c.Unit)
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		if texts[i] = part.String(); len(part.All)+len(part.Any) > 1 {
			texts[i] = "(" + texts[i] + ")"
		}
	}
	return strings.Join(texts, join)
}
