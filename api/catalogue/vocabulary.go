package catalogue

import (
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
)

// Same is how a term stands to itself.
const Same = "same"

// A Vocabulary relates terms. All three relations are transitive. It is safe for
// concurrent use.
type Vocabulary struct {
	// Each leads from a term to those that are so related to it.
	equivalent, narrower, broader map[string][]string
}

// NewVocabulary returns the vocabulary of some relations, which may hold cycles.
func NewVocabulary(relations ...contracts.Relation) *Vocabulary {
	v := &Vocabulary{map[string][]string{}, map[string][]string{}, map[string][]string{}}
	for _, r := range relations {
		var forth, back map[string][]string
		switch r.Is {
		case contracts.Equivalent:
			forth, back = v.equivalent, v.equivalent
		case contracts.Narrower:
			forth, back = v.narrower, v.broader
		case contracts.Broader:
			forth, back = v.broader, v.narrower
		default:
			continue
		}
		forth[r.To], back[r.Term] = append(forth[r.To], r.Term), append(back[r.Term], r.To)
	}
	return v
}

// A Match says how an offered term meets a wanted one.
type Match struct {
	Wanted  string `json:"wanted"`
	Offered string `json:"offered"`
	// Is says how Offered stands to Wanted: [Same], or one of the relations.
	Is string `json:"is"`
	// Via holds the terms between the two, from Offered's end.
	Via []string `json:"via,omitempty"`
}

// String explains the match, as in "rebar is narrower than metal, by way of steel".
func (m Match) String() string {
	text := m.Offered + " is " + m.Is + " than " + m.Wanted
	switch m.Is {
	case Same:
		return m.Offered + " is the term asked for"
	case contracts.Equivalent:
		text = m.Offered + " is equivalent to " + m.Wanted
	}
	if len(m.Via) > 0 {
		text += ", by way of " + strings.Join(m.Via, ", ")
	}
	return text
}

// remoteness orders matches: by the relation, and then by the steps it took.
func remoteness(matches ...Match) (sum int64) {
	for _, m := range matches {
		rank := slices.Index([]string{Same, contracts.Equivalent, contracts.Narrower, contracts.Broader}, m.Is)
		sum += int64(rank)<<32 + int64(len(m.Via))
	}
	return sum
}

// Match reports whether each wanted term is met by an offered one that is the
// same, equivalent or narrower or, if broader is set, broader. It gives the
// closest for each.
func (v *Vocabulary) Match(wanted, offered []string, broader bool) ([]Match, bool) {
	return meet(v.reaches(wanted, broader), offered)
}

// Key returns a name for a set of terms, which is the same for two sets that
// differ only in order, repeats and equivalent terms.
func (v *Vocabulary) Key(terms []string) string {
	names := make([]string, len(terms))
	for i, term := range terms {
		names[i] = slices.Min(v.spread(newReach(term), []string{term}, contracts.Equivalent, nil))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

// A reach holds the terms that meet one wanted term, each with the way back to it.
type reach struct {
	wanted string
	steps  map[string]step
}

type step struct{ is, from string }

func newReach(wanted string) reach { return reach{wanted, map[string]step{wanted: {is: Same}}} }

// maxVia bounds the terms that a match shows, however long a chain a member has made.
const maxVia = 16

func (r reach) match(offered string) (Match, bool) {
	s, meets := r.steps[offered]
	m := Match{Wanted: r.wanted, Offered: offered, Is: s.is}
	for ; s.from != "" && s.from != r.wanted && len(m.Via) < maxVia; s = r.steps[s.from] {
		m.Via = append(m.Via, s.from)
	}
	return m, meets
}

func (v *Vocabulary) reaches(wanted []string, broader bool) []reach {
	all := make([]reach, len(wanted))
	for i, term := range wanted {
		all[i] = newReach(term)
		equals := v.spread(all[i], []string{term}, contracts.Equivalent, nil)
		v.spread(all[i], equals, contracts.Narrower, v.narrower)
		if broader {
			// Only upwards: what else lies under a broader term is another thing.
			v.spread(all[i], equals, contracts.Broader, v.broader)
		}
	}
	return all
}

// spread adds to r, breadth first, what the links and equivalence lead to from
// some terms. It returns those terms and the new ones.
func (v *Vocabulary) spread(r reach, from []string, is string, links map[string][]string) []string {
	queue := slices.Clone(from)
	for i := 0; i < len(queue); i++ {
		for _, next := range slices.Concat(links[queue[i]], v.equivalent[queue[i]]) {
			if _, known := r.steps[next]; !known {
				r.steps[next], queue = step{is, queue[i]}, append(queue, next)
			}
		}
	}
	return queue
}

func meet(wanted []reach, offered []string) (matches []Match, met bool) {
	for _, r := range wanted {
		var best Match
		for _, term := range offered {
			if m, meets := r.match(term); meets && (best.Is == "" || remoteness(m) < remoteness(best)) {
				best = m
			}
		}
		if best.Is == "" {
			return nil, false
		}
		matches = append(matches, best)
	}
	return matches, true
}
