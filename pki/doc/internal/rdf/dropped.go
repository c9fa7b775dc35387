package rdf

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/piprate/json-gold/ld"

	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// JSON-LD drops whatever it cannot turn into a statement. Under a signature, each
// such place is one where anybody can write, so this file refuses them all: some
// show before expansion, and the rest after.

// carried are the keywords whose values reach the graph. @set and @nest do too, but
// the library hides errors within the one, and loses track of keywords in the other.
var carried = []string{"@id", "@type", "@value", "@language", "@list", "@graph", "@included", "@reverse"}

// learnKeywords notes a context's aliases of keywords, and the terms whose values
// are dropped in whole or in part. It ignores scope, and so may refuse too much.
func (p *Processor) learnKeywords(context any) {
	for _, item := range ld.Arrayify(context) {
		terms, _ := item.(map[string]any)
		for term, definition := range terms {
			if term == "@context" {
				p.learnKeywords(definition)
			}
			if strings.HasPrefix(term, "@") {
				continue
			}
			id, hasID := definition, true
			if long, ok := definition.(map[string]any); ok {
				p.learnKeywords(long["@context"])
				id, hasID = long["@id"]
				if containers := ld.Arrayify(long["@container"]); slices.Contains(containers, "@index") || slices.Contains(containers, "@id") {
					id, hasID = "@index", true
				}
			}
			if name, _ := id.(string); strings.HasPrefix(name, "@") {
				p.keywords[term] = name
			} else if hasID && id == nil {
				p.keywords[term] = "@null"
			}
		}
	}
}

func unsigned(at jsontext.Pointer, format string, args ...any) error {
	place := "the document"
	if at != "" {
		place = fmt.Sprintf("%.120q", at)
	}
	return fmt.Errorf("%s would go unsigned as RDF: %s", place, fmt.Sprintf(format, args...))
}

// checkCompact checks a value as it was written. One that is free stands directly
// in a graph, and is kept only if it is a node with something said of it.
func (p *Processor) checkCompact(v any, at jsontext.Pointer, free bool) error {
	switch v := v.(type) {
	case nil:
		return unsigned(at, "it is null")
	case map[string]any:
		return p.checkObject(v, at, free)
	case []any:
		if len(v) == 0 && at.LastToken() != "@list" {
			return unsigned(at, "it is an empty array")
		}
		for i, item := range v {
			if err := p.checkCompact(item, at.AppendToken(strconv.Itoa(i)), free); err != nil {
				return err
			}
		}
		return nil
	case float64:
		// RDF keeps 16 digits, and processors differ on where integers end.
		if math.Abs(v) > 1<<53 && math.Abs(v) < 1e21 {
			return unsigned(at, "the number %v may be rounded; write it as a string", v)
		}
		if kept, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 15, 64), 64); kept != v && p.rounded == nil {
			p.rounded = fmt.Errorf("RDF rounds the number %v at %.120q; %w", v, at, jcs.ErrRounded)
		}
	}
	if free {
		return unsigned(at, "it is a value that belongs to no node")
	}
	return nil
}

func (p *Processor) checkObject(object map[string]any, at jsontext.Pointer, free bool) error {
	p.learnKeywords(object["@context"])
	has, states := map[string]bool{}, false
	for _, name := range slices.Sorted(maps.Keys(object)) {
		keyword, here := p.keywords[name], at.AppendToken(name)
		if strings.HasPrefix(name, "@") {
			keyword = name
		}
		switch {
		case name == "@context":
			continue
		case len(name) > MaxIRI:
			return unsigned(here, "its name has more than %d bytes", MaxIRI)
		case keyword == "@null":
			return unsigned(here, "the context maps it to null")
		case keyword != "" && !slices.Contains(carried, keyword):
			return unsigned(here, "%.40q is not carried into the graph", keyword)
		case keyword != "" && has[keyword]:
			return unsigned(here, "another member also means %s", keyword)
		}
		has[keyword], states = true, states || keyword != "@id"
		if err := p.checkCompact(object[name], here, keyword == "@graph" || keyword == "@included"); err != nil {
			return err
		}
	}
	switch {
	case has["@language"] && !has["@value"]:
		return unsigned(at, "it has a language and no value")
	case free && (!states || has["@value"] || has["@list"]):
		return unsigned(at, "it makes no statement")
	}
	return nil
}

// A fault is found in the expanded form, which no longer says where.
type fault struct{ text, reason string }

// in names the place in the document that has the fault's text as a name or a value.
func (f *fault) in(document any) error {
	at, _ := locate(document, "", f.text)
	return unsigned(at, "%.80q %s", f.text, f.reason)
}

func locate(v any, at jsontext.Pointer, text string) (jsontext.Pointer, bool) {
	switch v := v.(type) {
	case string:
		if v == text {
			return at, true
		}
	case []any:
		for i, item := range v {
			if found, ok := locate(item, at.AppendToken(strconv.Itoa(i)), text); ok {
				return found, true
			}
		}
	case map[string]any:
		if _, ok := v[text]; ok {
			return at.AppendToken(text), true
		}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if found, ok := locate(v[name], at.AppendToken(name), text); ok && name != "@context" {
				return found, true
			}
		}
	}
	return "", false
}

// checkExpanded checks a list of nodes, values and lists.
func checkExpanded(items []any, free bool) *fault {
	for _, item := range items {
		object, ok := item.(map[string]any)
		if _, named := object["@id"]; !ok || free && (len(object) == 0 || named && len(object) == 1 || ld.IsValue(object) || ld.IsList(object)) {
			id, _ := object["@id"].(string)
			return &fault{id, "is part of no statement"}
		}
		check := checkNode
		if ld.IsValue(object) {
			check = checkValue
		}
		if f := check(object); f != nil {
			return f
		}
	}
	return nil
}

func checkNode(node map[string]any) (f *fault) {
	for _, name := range slices.Sorted(maps.Keys(node)) {
		items := ld.Arrayify(node[name])
		switch {
		case len(items) == 0 && name != "@list":
			f = &fault{strings.TrimPrefix(name, undefined), "has no value"}
		case name == "@id" || name == "@type":
			for _, item := range items {
				if id, _ := item.(string); f == nil && !strings.HasPrefix(id, "_:") {
					f = checkIRI(id)
				}
			}
		case name == "@list" || name == "@reverse" || name == "@graph" || name == "@included":
			f = checkExpanded(items, name == "@graph" || name == "@included")
		default:
			if f = checkIRI(name); f == nil {
				f = checkExpanded(items, false)
			}
		}
		if f != nil {
			return f
		}
	}
	return nil
}

func checkIRI(iri string) *fault {
	if term, ok := strings.CutPrefix(iri, undefined); ok {
		return &fault{term, "is a term that the context does not define"}
	}
	if !IsIRI(iri) || !ld.IsAbsoluteIri(iri) || ld.InvalidNode(ld.NewIRI(iri)) {
		return &fault{iri, "is not a valid, absolute IRI"}
	}
	return nil
}

// jsonStandIn takes a JSON literal past the library, which writes an error's text
// in place of any that is not an object. No document can name it.
const jsonStandIn = undefined + "json"

func checkValue(value map[string]any) *fault {
	for _, keyword := range []string{"@index", "@direction"} {
		if _, ok := value[keyword]; ok {
			return &fault{keyword, "is not carried into the graph"}
		}
	}
	if language, ok := value["@language"].(string); ok && !languageSyntax.MatchString(language) {
		return &fault{language, "is not a language tag"}
	}
	switch datatype, _ := value["@type"].(string); {
	case value["@type"] == nil:
	case datatype == "@json":
		text, err := strictjson.Marshal(value["@value"])
		if err == nil {
			text, err = jcs.Transform(text)
		}
		if err != nil {
			return &fault{datatype, "has no canonical form"}
		}
		value["@value"], value["@type"] = string(text), jsonStandIn
	case datatype == ld.RDFJSONLiteral:
		value["@type"] = jsonStandIn
	default:
		return checkIRI(datatype)
	}
	return nil
}
