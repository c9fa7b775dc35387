package rdf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/piprate/json-gold/ld"
)

// MaxIRI is the most bytes that an IRI may have.
const MaxIRI = 2048

// An IRI with a bracket or a line end in it could spell further statements.
var (
	iriSyntax      = regexp.MustCompile("^[a-zA-Z][a-zA-Z0-9+.-]*:[^\\x00-\\x20<>\"{}|^`\\\\]*$")
	languageSyntax = regexp.MustCompile(`^[a-zA-Z]+(-[a-zA-Z0-9]+)*$`)
)

// IsIRI reports whether s is an absolute IRI that N-Quads can hold.
func IsIRI(s string) bool { return len(s) <= MaxIRI && iriSyntax.MatchString(s) }

// FromNQuads returns the canonical form of N-Quads.
func (p *Processor) FromNQuads(text []byte) (_ []byte, err error) {
	defer p.guard(&err)
	var quads []*ld.Quad
	for i, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		parsed, err := ld.ParseNQuads(line)
		if err != nil {
			return nil, fmt.Errorf("line %d is not a statement in N-Quads: %.80q", i+1, line)
		}
		for _, graph := range parsed.Graphs {
			for _, q := range graph {
				if err := checkQuad(q); err != nil {
					return nil, fmt.Errorf("line %d: %w", i+1, err)
				}
				quads = append(quads, q)
			}
		}
	}
	return p.canonical(quads)
}

func checkQuad(q *ld.Quad) error {
	for _, n := range []ld.Node{q.Subject, q.Predicate, q.Object, q.Graph} {
		var iri string
		switch n := n.(type) {
		case ld.IRI:
			iri = n.Value
		case ld.Literal:
			iri = n.Datatype
		default:
			continue
		}
		if !IsIRI(iri) {
			return fmt.Errorf("%.80q is not an absolute IRI of at most %d bytes", iri, MaxIRI)
		}
	}
	return nil
}

// canonical runs RDFC-1.0. json-gold implements its forerunner, URDNA2015, which
// differs only in how it writes control characters. So the library labels the blank
// nodes, and the lines are written here.
func (p *Processor) canonical(quads []*ld.Quad) ([]byte, error) {
	dataset, seen := ld.NewRDFDataset(), map[ld.Quad]bool{}
	var distinct []*ld.Quad
	for _, q := range quads {
		if seen[*q] {
			continue
		}
		seen[*q] = true
		for _, n := range ends(q) {
			if !ld.IsBlankNode(*n) {
				continue
			}
			if text, ok := q.Object.(ld.Literal); ok && strings.ContainsFunc(text.Value, escapedDifferently) {
				return nil, fmt.Errorf("the text %.40q has a control character, which is not supported on a blank node", text.Value)
			}
			// The library would take a label such as _:c14n0 for one of its own.
			*n = ld.NewBlankNode("_:in" + (*n).GetValue()[2:])
		}
		distinct = append(distinct, q)
	}
	if err := p.spend(labellingWork(distinct)); err != nil {
		return nil, errors.Join(err, errors.New("too many of its blank nodes look alike"))
	}
	dataset.Graphs["@default"] = distinct // Each quad names its own graph.
	algorithm := ld.NewNormalisationAlgorithm(ld.AlgorithmURDNA2015)
	algorithm.Normalize(dataset)

	var lines []string
	for _, q := range algorithm.Quads() {
		lines = append(lines, line(q, func(label string) string { return label }))
	}
	slices.Sort(lines)
	return []byte(strings.Join(lines, "")), nil
}

// ends returns the places of a quad where a blank node may stand.
func ends(q *ld.Quad) [3]*ld.Node { return [3]*ld.Node{&q.Subject, &q.Object, &q.Graph} }

func escapedDifferently(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0x7f
}

var escaper = func() *strings.Replacer {
	pairs := []string{`"`, `\"`, `\`, `\\`, "\b", `\b`, "\t", `\t`, "\n", `\n`, "\f", `\f`, "\r", `\r`, "\x7f", `\u007F`}
	for r := range ' ' {
		pairs = append(pairs, string(r), fmt.Sprintf(`\u%04X`, r)) // The first pair for a character wins.
	}
	return strings.NewReplacer(pairs...)
}()

// line writes a quad as canonical N-Quads.
func line(q *ld.Quad, blank func(label string) string) string {
	var b strings.Builder
	for _, n := range []ld.Node{q.Subject, q.Predicate, q.Object, q.Graph} {
		switch n := n.(type) {
		case ld.IRI:
			b.WriteString("<" + n.Value + "> ")
		case ld.BlankNode:
			b.WriteString(blank(n.Attribute) + " ")
		case ld.Literal:
			b.WriteString(`"` + escaper.Replace(n.Value) + `"`)
			if n.Language != "" {
				b.WriteString("@" + n.Language)
			} else if n.Datatype != ld.XSDString {
				b.WriteString("^^<" + n.Datatype + ">")
			}
			b.WriteString(" ")
		}
	}
	return b.String() + ".\n"
}
