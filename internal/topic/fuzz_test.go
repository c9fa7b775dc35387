package topic

import (
	"strings"
	"testing"
)

// selects is MQTT's definition of a match, level by level.
func selects(pattern, levels []string) bool {
	for i, level := range pattern {
		if level == "#" {
			return true
		}
		if i == len(levels) || level != "+" && level != levels[i] {
			return false
		}
	}
	return len(pattern) == len(levels)
}

func FuzzPatterns(f *testing.F) {
	f.Add("factory.#", "factory/*/temp", "factory.press-7.temp")
	f.Add("+/#", "#", "")
	f.Add("a//+", "a//b", "a..b")
	f.Add("a/#/b", "a+", "\xff*\u202e")
	f.Add("+/agreements/#", "recycler/agreements/42/#", "recycler/agreements/42/factory/bins")
	f.Add("#", "+", strings.Repeat("é#", 600))
	f.Fuzz(func(t *testing.T, typedOuter, typedInner, wire string) {
		name := FromWire(wire)
		if err := Check(name); err != nil || FromWire(name) != name {
			t.Fatalf("%q is spelt %q: %v", wire, name, err)
		}
		if consumer, id, source, ok := SplitDelivery(name); ok && DeliveryPrefix(consumer, id)+"/"+source != name {
			t.Errorf("%q is a second spelling of a delivery", name)
		}
		outer, err := ParsePattern(typedOuter)
		if err != nil {
			return
		}
		if again, err := ParsePattern(outer); again != outer {
			t.Errorf("%q reads back as %q: %v", outer, again, err)
		}
		if got := Match(outer, name); got != selects(strings.Split(outer, "/"), strings.Split(name, "/")) {
			t.Errorf("Match(%q, %q) = %t", outer, name, got)
		}
		if inner, err := ParsePattern(typedInner); err == nil && Covers(outer, inner) && Match(inner, name) && !Match(outer, name) {
			t.Errorf("%q is said to cover %q, which alone selects %q", outer, inner, name)
		}
	})
}
