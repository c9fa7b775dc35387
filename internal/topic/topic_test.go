package topic

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOneSpellingOnBothProtocols(t *testing.T) {
	for wire, want := range map[string]string{
		"factory.bins.7": "factory/bins/7", "factory/bins/7": "factory/bins/7", "a.b/c": "a/b/c", "a..b": "a//b",
		"": "%", "a.#": "a/%23", "a/+/*": "a/%2B/%2A", "a\n\xffb": "a%0A%FFb", "a\u202eb": "a%E2%80%AEb", "café/\ufffd": "café/\ufffd",
	} {
		if got := FromWire(wire); got != want {
			t.Errorf("FromWire(%q) = %q, want %q", wire, got, want)
		}
	}
	long := strings.Repeat("é", MaxLength)
	if a, b := FromWire(long+"a"), FromWire(long+"b"); a == b || Check(a) != nil {
		t.Errorf("overlong names became %q and %q", a, b)
	}
}

func TestEveryWireNameHasATopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got := FromWire(string(rapid.SliceOfN(rapid.Byte(), 0, 2*MaxLength).Draw(t, "name")))
		if err := Check(got); err != nil || FromWire(got) != got {
			t.Fatalf("%q: %v", got, err)
		}
	})
}

func TestRefusalsNameTheCause(t *testing.T) {
	canonical := func(s string) error { _, err := Canonical(s); return err }
	pattern := func(s string) error { _, err := ParsePattern(s); return err }
	for _, test := range []struct {
		err  error
		want string
	}{
		{Check("a.b"), "dot"}, {canonical(""), "empty"}, {canonical("a/#"), "wildcard"}, {canonical("a\x00"), "U+0000"},
		{canonical("\xff"), "UTF-8"}, {canonical(strings.Repeat("a", MaxLength+1)), "limit is 1024"},
		{pattern("a/#/b"), "before its last"}, {pattern("a/b+"), "whole level"}, {pattern("a/\n"), "control"},
		{CheckMember("Factory"), "lower-case"}, {CheckMember("factory\n"), "lower-case"}, {CheckMember(strings.Repeat("a", 64)), "limit"},
		{CheckSubject("factory/"), "member/name"}, {CheckSubject("factory/../x"), "member/name"}, {CheckSubject("/x"), "its member"},
	} {
		if test.err == nil || !strings.Contains(test.err.Error(), test.want) {
			t.Errorf("got %v, want an error with %q", test.err, test.want)
		}
	}
	if got, err := ParsePattern("factory.*.level.#"); got != "factory/+/level/#" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// Covers is checked against its meaning, over every pattern of up to three levels.
func TestCovers(t *testing.T) {
	spell := func(depth int, levels ...string) []string {
		all := levels
		for last := levels; depth > 1; depth-- {
			var longer []string
			for _, prefix := range last {
				for _, level := range levels {
					if !strings.HasSuffix(prefix, "#") {
						longer = append(longer, prefix+"/"+level)
					}
				}
			}
			all, last = append(all, longer...), longer
		}
		return all
	}
	selects := func(pattern, topic string) bool {
		p, levels := strings.Split(pattern, "/"), strings.Split(topic, "/")
		for i, want := range p {
			if want == "#" {
				return true
			}
			if i >= len(levels) || want != "+" && want != levels[i] {
				return false
			}
		}
		return len(p) == len(levels)
	}
	patterns, topics := spell(3, "a", "ab", "+", "#"), spell(4, "a", "ab", "c")
	for _, outer := range patterns {
		for _, topic := range topics {
			if Match(outer, topic) != selects(outer, topic) {
				t.Fatalf("Match(%q, %q) is wrong", outer, topic)
			}
		}
		for _, inner := range patterns {
			want := true
			for _, topic := range topics {
				want = want && (!selects(inner, topic) || selects(outer, topic))
			}
			if Covers(outer, inner) != want {
				t.Errorf("Covers(%q, %q) = %t", outer, inner, !want)
			}
		}
	}
}
