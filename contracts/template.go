package contracts

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits of templates.
const (
	// MaxSource bounds the text of a template or a policy, in bytes.
	MaxSource = 12 << 10
	// MaxOutcome bounds the JSON that a template returns, in bytes.
	MaxOutcome = 16 << 10
	// MaxOpenTemplates bounds one member's open proposals to admit a template.
	MaxOpenTemplates = 4
)

// An Evaluator runs contract templates. It is part of the rules: each method
// must be a pure function of its arguments, with a cost that they bound, and be
// safe for concurrent use. That an error occurred is logged, and never its text.
type Evaluator interface {
	// Check reports why source cannot be a template.
	Check(source string) error
	// Evaluate runs a template that passed Check on a JSON input. It returns the
	// outcome as JSON, or nil if the template has none for this input.
	Evaluate(source string, input []byte) (outcome []byte, err error)
}

// ErrNoEvaluator means that an input needs a template and the [Rules] have no
// evaluator. Other nodes will run it, so the only safe course is to stop.
var ErrNoEvaluator = errors.New("the ledger uses contract templates and this program has no evaluator for them; run it with one, as foil does")

// Rules are the rules together with the part that is supplied from outside.
type Rules struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Templates may be nil for as long as nobody proposes a template.
	Templates Evaluator
}

// An evaluation is one input's use of the evaluator, shared by all its drafts.
type evaluation struct {
	Rules
	// missed is set if the input needed the evaluator and there was none. Whatever
	// the rules then decided is void.
	missed bool
	// reason is why a template refused or failed, which only a dry run reports.
	reason string
}

// attempt calls f, which gets nothing of the state but bytes, so that a panic in
// it cannot be one of damaged storage.
func (e *evaluation) attempt(f func(Evaluator) error) (ok bool) {
	if e.Templates == nil {
		e.missed = true
		return false
	}
	defer func() {
		if cause := recover(); cause != nil {
			e.reason = fmt.Sprint("the evaluator failed: ", cause)
		}
	}()
	err := f(e.Templates)
	if err != nil {
		e.reason = err.Error()
	}
	return err == nil
}

// A Template is a Rego module that the consortium has admitted. A name stands
// for one text for ever.
type Template struct {
	Name   string `json:"name"`
	Hash   Digest `json:"hash"`
	Source string `json:"source,omitzero"`
	// Admitted and Retired are the indexes of the deciding votes.
	Admitted uint64 `json:"admitted"`
	Retired  uint64 `json:"retired,omitzero"`
}

const inTemplates = "template " // Template

// Template returns a template, also a retired one.
func (v View) Template(name string) (Template, bool) { return load[Template](v, inTemplates+name) }

// Templates returns all templates by name.
func (v View) Templates() []Template { return loadAll[Template](v, inTemplates) }

// CheckSource reports what is wrong with a template as text.
func CheckSource(source string) error {
	return cmp.Or(faultIf(source == "", "the template is empty"), checkListing("template", source))
}

// checkListing admits the text of a program. Voters must see what will run, so
// nothing in it may hide or reorder a line.
func checkListing(what, source string) error {
	if len(source) > MaxSource {
		return fmt.Errorf("the %s has %d bytes; the limit is %d", what, len(source), MaxSource)
	}
	for i, line := range strings.Split(source, "\n") {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && isControl(r) }) {
			return fmt.Errorf("line %d: it holds a control character, or is not UTF-8", i+1)
		}
	}
	return nil
}

// AdmitTemplate lets members open contracts on a template.
type AdmitTemplate struct {
	Name   string `json:"name"`
	Source string `json:"source"`
}

// Hash returns the SHA-256 of the source, by which contracts name it.
func (a *AdmitTemplate) Hash() Digest { return sha256.Sum256([]byte(a.Source)) }

func (a *AdmitTemplate) check() error {
	return cmp.Or(checkLabel("the template's name", a.Name), CheckSource(a.Source))
}

func (a *AdmitTemplate) enact(d *draft) Code {
	if _, exists := d.Template(a.Name); exists {
		return CodeTemplateExists
	}
	if !d.evaluation.attempt(func(e Evaluator) error { return e.Check(a.Source) }) {
		return CodeBadTemplate
	}
	d.put(inTemplates+a.Name, Template{Name: a.Name, Hash: a.Hash(), Source: a.Source, Admitted: d.index})
	return OK
}

func atOpenTemplates(member string) string { return "templates-proposed " + member } // ids

// roomForTemplate counts this statement among the member's open proposals of
// templates, unless they are too many. It comes before anything is compiled.
func (d *draft) roomForTemplate(member string) bool {
	open, _ := load[[]uint64](d, atOpenTemplates(member))
	open = slices.DeleteFunc(open, func(id uint64) bool {
		p, _ := load[Proposal](d, atProposal(id))
		return p.StateAt(d.now) != ProposalOpen
	})
	d.put(atOpenTemplates(member), append(open, d.index))
	return len(open) < MaxOpenTemplates
}

// retireTemplate stops new contracts. Those that have started run on: a vote of
// others must not change what the parties signed.
type retireTemplate string

func (name retireTemplate) check() error { return checkLabel("the template's name", string(name)) }

func (name retireTemplate) enact(d *draft) Code {
	t, code := d.usableTemplate(string(name))
	if code != OK {
		return code
	}
	t.Retired = d.index
	d.put(inTemplates+t.Name, t)
	return OK
}

func (v View) usableTemplate(name string) (Template, Code) {
	t, exists := v.Template(name)
	switch {
	case !exists:
		return t, CodeUnknownTemplate
	case t.Retired != 0:
		return t, CodeTemplateRetired
	}
	return t, OK
}
