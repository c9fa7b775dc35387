package policy

import (
	"slices"
	"strings"
)

// An index finds the grants that cover a resource, in time that depends on the
// resource's levels and not on how many grants there are.
type index map[holding]*level

// A holding is what one member may do with one kind of resource.
type holding struct {
	member, action string
	shelf          int
}

// A level is a node in a tree of patterns. Wildcards are children like any other.
type level struct {
	children map[string]*level
	// grants have the pattern that ends here. They are in the order of compareGrants.
	grants []*grant
}

// places calls f with the level of each of a grant's patterns.
func (x index) places(g *grant, f func(*level)) {
	for shelf, patterns := range g.shelved() {
		for _, pattern := range patterns {
			h := holding{g.Consumer, g.action(), shelf}
			if x[h] == nil {
				x[h] = new(level)
			}
			at := x[h]
			for name := range strings.SplitSeq(pattern, "/") {
				if at.children == nil {
					at.children = map[string]*level{}
				}
				if at.children[name] == nil {
					at.children[name] = new(level)
				}
				at = at.children[name]
			}
			f(at)
		}
	}
}

func (x index) add(g *grant) {
	x.places(g, func(at *level) {
		i, _ := slices.BinarySearchFunc(at.grants, g, compareGrants)
		at.grants = slices.Insert(at.grants, i, g)
	})
}

func (x index) remove(g *grant) {
	x.places(g, func(at *level) {
		if i := slices.Index(at.grants, g); i >= 0 {
			at.grants = slices.Delete(at.grants, i, i+1)
		}
	})
}

// covering calls f with the grants of each pattern that covers the resource.
func (x index) covering(h holding, resource string, f func([]*grant)) {
	x[h].covering(resource, true, f)
}

func (at *level) covering(rest string, more bool, f func([]*grant)) {
	if at == nil {
		return
	}
	if all := at.children["#"]; all != nil {
		f(all.grants)
	}
	if !more {
		f(at.grants)
		return
	}
	name, rest, more := strings.Cut(rest, "/")
	if name == "#" {
		return
	}
	if name != "+" {
		at.children[name].covering(rest, more, f)
	}
	at.children["+"].covering(rest, more, f)
}
