package sandbox

import (
	"strings"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// maxCases bounds how often a rule is evaluated for one pattern.
const maxCases = 64

// cases lets a policy be written about one topic, and judge a whole pattern.
//
// A policy never sees the resource. It can only ask whether the resource matches
// some pattern, and where that holds for some of the topics that were asked for
// and not for others, the rule is evaluated once with each answer. So however a
// policy is phrased, what it denies for one topic it denies for every pattern
// that takes in that topic.
type cases struct {
	resource string
	// assumed are the answers that make up the present case, in the order given.
	assumed []assumption
}

type assumption struct {
	pattern string
	matches bool
}

type casesKey struct{}

func (c *cases) matches(pattern string) bool {
	if topic.Covers(pattern, c.resource) {
		return true
	}
	if !overlap(pattern, c.resource) {
		return false
	}
	for _, a := range c.assumed {
		switch {
		case a.matches && topic.Covers(pattern, a.pattern):
			return true
		case a.matches && !overlap(pattern, a.pattern), !a.matches && topic.Covers(a.pattern, pattern):
			return false
		}
	}
	c.assumed = append(c.assumed, assumption{pattern, true})
	return true
}

// next moves to another case, and reports whether there is one.
func (c *cases) next() bool {
	for last := len(c.assumed) - 1; last >= 0; last-- {
		if c.assumed[last].matches {
			c.assumed[last].matches = false
			c.assumed = c.assumed[:last+1]
			return true
		}
	}
	return false
}

// overlap reports whether some topic is selected by both patterns.
func overlap(a, b string) bool {
	for a != "#" && b != "#" {
		first, restA, moreA := strings.Cut(a, "/")
		second, restB, moreB := strings.Cut(b, "/")
		if first != second && first != "+" && second != "+" {
			return false
		}
		if !moreA || !moreB {
			return moreA == moreB || restA == "#" || restB == "#"
		}
		a, b = restA, restB
	}
	return true
}
