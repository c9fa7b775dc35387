package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// Limits of a member's vocabulary.
const (
	MaxRelations = 1024
	// MaxUses bounds the members whose relations it adopts.
	MaxUses = 16
)

// How one term can stand to another.
const (
	Narrower   = "narrower"
	Broader    = "broader"
	Equivalent = "equivalent"
)

// A Relation says that Term is narrower than, broader than or equivalent to To.
type Relation struct {
	Term string `json:"term"`
	Is   string `json:"is"`
	To   string `json:"to"`
}

// CheckTerm reports why a word or an IRI cannot be a term.
func CheckTerm(term string) error {
	return cmp.Or(checkText("a term", term),
		faultIf(term == "" || strings.ContainsAny(term, " ,"), "the term %.80q must be one word or IRI, with no space or comma", term))
}

func (r Relation) check() error {
	if r.Is != Narrower && r.Is != Broader && r.Is != Equivalent {
		return fmt.Errorf("the relation %.40q is not narrower, broader or equivalent", r.Is)
	}
	return cmp.Or(CheckTerm(r.Term), CheckTerm(r.To), faultIf(r.Term == r.To, "the term %.80q is related to itself", r.Term))
}

// plain returns the one spelling in which a relation is kept.
func (r Relation) plain() Relation {
	if r.Is == Broader {
		return Relation{r.To, Narrower, r.Term}
	}
	if r.Is == Equivalent && r.To < r.Term {
		return Relation{r.To, Equivalent, r.Term}
	}
	return r
}

func compareRelations(a, b Relation) int {
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Is, b.Is), cmp.Compare(a.To, b.To))
}

// A Vocabulary is how one member relates terms. It bears only on the searches of
// those who choose it, so no member can make its offers match everybody's wants.
type Vocabulary struct {
	Member string `json:"member"`
	// Relations are sorted, and none is [Broader]: that is kept the other way round.
	Relations []Relation `json:"relations,omitempty"`
	// Uses names the members whose own relations it adopts.
	Uses []string `json:"uses,omitempty"`
}

func atVocabulary(member string) string { return "vocabulary " + member } // Vocabulary

// Vocabulary returns a member's, which may be empty.
func (v View) Vocabulary(member string) Vocabulary {
	vocabulary, _ := load[Vocabulary](v, atVocabulary(member))
	vocabulary.Member = member
	return vocabulary
}

// RelateTerms changes the vocabulary of the signer's member. It needs an admin, or
// a subject with [RoleCatalogue].
type RelateTerms struct {
	// Remove is done before Add.
	Add    []Relation `json:"add,omitempty"`
	Remove []Relation `json:"remove,omitempty"`
	// Uses is kept as it is if it is nil, and cleared if it is empty.
	Uses []string `json:"uses,omitzero"`
}

// Type implements [Body].
func (RelateTerms) Type() string { return "relate-terms" }

// About implements [CatalogueBody].
func (RelateTerms) About() string { return "" }

func (r RelateTerms) check() error {
	if len(r.Add)+len(r.Remove) == 0 && r.Uses == nil {
		return errors.New("there is nothing to add, remove or use")
	}
	for _, relation := range slices.Concat(r.Add, r.Remove) {
		if err := relation.check(); err != nil {
			return err
		}
	}
	return checkSet("vocabularies used", r.Uses, MaxUses, topic.CheckMember)
}

func (r RelateTerms) apply(d *draft, by Caller) Code {
	if !d.delegated(by, RoleCatalogue) {
		return CodeNotLister
	}
	for _, name := range r.Uses {
		if _, exists := d.Member(name); !exists {
			return CodeUnknownMember
		}
	}
	was, removed := d.Vocabulary(by.Member), map[Relation]bool{}
	for _, relation := range r.Remove {
		removed[relation.plain()] = true
	}
	relations := slices.DeleteFunc(slices.Clone(was.Relations), func(relation Relation) bool { return removed[relation] })
	for _, relation := range r.Add {
		relations = append(relations, relation.plain())
	}
	slices.SortFunc(relations, compareRelations)
	next := Vocabulary{Member: by.Member, Relations: slices.Compact(relations), Uses: replaced(was.Uses, r.Uses)}
	switch {
	case len(next.Relations) > MaxRelations:
		return CodeTooManyRelations
	case slices.Equal(next.Relations, was.Relations) && slices.Equal(next.Uses, was.Uses):
		return CodeNoChange
	}
	d.put(atVocabulary(by.Member), next)
	d.put(atCatalogueChanged(by.Member), d.index)
	return OK
}
