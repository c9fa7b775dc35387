// Package rdf turns JSON-LD and N-Quads into canonical N-Quads, with json-gold.
// It adds what signatures need and the library lacks: nothing is fetched, nothing
// is dropped in silence, work is bounded, and a panic is an error.
package rdf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/piprate/json-gold/ld"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// ErrNoContext is matched by errors about a context that is not in hand.
var ErrNoContext = errors.New("contexts are never fetched")

// undefined is the vocabulary of last resort. A term that no context defines ends
// up in it, where it can be found and named.
const undefined = "urn:counterfoil:undefined:"

// A Processor does one task, within one allowance of work.
type Processor struct {
	files   map[string][]byte
	options *ld.JsonLdOptions
	spent   float64
	// failure is the loader's, which the library may wrap or swallow.
	failure error
	// rounded is about the first number that the present document's graph changes.
	rounded error

	loaded map[string]any
	parsed map[string]*ld.Context
	// keywords holds the keyword that a term stands for in any context seen so far.
	keywords map[string]string
}

// New returns a Processor that knows these context documents, by URL, and no others.
func New(contexts map[string][]byte) *Processor {
	p := &Processor{files: contexts, loaded: map[string]any{}, parsed: map[string]*ld.Context{}, keywords: map[string]string{}}
	p.options = &ld.JsonLdOptions{ProcessingMode: ld.JsonLd_1_1, DocumentLoader: p, SafeMode: true}
	return p
}

// LoadDocument implements [ld.DocumentLoader]. Each use is paid for, which also
// ends a context that includes itself.
func (p *Processor) LoadDocument(url string) (*ld.RemoteDocument, error) {
	context, err := p.load(url)
	if err != nil {
		p.failure = err
		return nil, err
	}
	return &ld.RemoteDocument{DocumentURL: url, Document: ld.CloneDocument(context)}, nil // @import writes to it.
}

func (p *Processor) load(url string) (any, error) {
	file, given := p.files[url]
	if !given {
		return nil, fmt.Errorf("the context %.200q was not given, and %w", url, ErrNoContext)
	}
	if _, done := p.loaded[url]; !done {
		context, err := ParseContext(file)
		if err != nil {
			return nil, fmt.Errorf("the context %.200q: %w", url, err)
		}
		p.loaded[url] = context
		p.learnKeywords(context)
	}
	return p.loaded[url], p.spend(float64(4096 + len(file)/4))
}

// ParseContext reads a context document.
func ParseContext(file []byte) (context map[string]any, _ error) {
	text, err := textfile.Clean(file)
	if err == nil {
		err = strictjson.Unmarshal(text, &context)
	}
	if err == nil && context["@context"] == nil {
		err = errors.New("it has no member @context, so it is not a JSON-LD context")
	}
	return context, err
}

// guard is deferred around each use of the library.
func (p *Processor) guard(err *error) {
	if recover() != nil {
		*err = errors.New("invalid JSON-LD: a context or a keyword has a value of the wrong kind")
	}
	if p.failure != nil {
		*err, p.failure = p.failure, nil
	}
}

// active returns a parsed context, with the vocabulary of last resort beneath it.
func (p *Processor) active(context []any) (*ld.Context, error) {
	text, err := strictjson.Marshal(context)
	if err != nil {
		return nil, err
	}
	key := string(text)
	if p.parsed[key] == nil {
		if err := p.spend(parsingWork(len(key))); err != nil {
			return nil, err
		}
		p.parsed[key], err = ld.NewContext(nil, p.options).Parse(append([]any{map[string]any{"@vocab": undefined}}, context...))
	}
	return p.parsed[key], errors.Join(invalid(err), p.spend(float64(len(key))))
}

// parsingWork is quadratic, since each prefix may be built on the last.
func parsingWork(size int) float64 { return float64(size) * (1 + float64(size)/1024) }

func invalid(err error) error {
	if fault, ok := errors.AsType[*ld.JsonLdError](err); ok && fault.Code == ld.InvalidProperty {
		return errors.New("a member has a name that the context does not define, so it would go unsigned")
	}
	if err != nil {
		return fmt.Errorf("invalid JSON-LD: %.200s", err)
	}
	return nil
}

// expand expands a document under a context, which its own may add to.
func (p *Processor) expand(document any, context []any) (any, error) {
	if p.spent > MaxWork { // Even counting is work.
		return nil, ErrTooMuchWork
	}
	var own, outer census
	own.count(document, false)
	outer.count(context, true)
	values, inline := float64(own.values), own.inline+outer.inline
	// Each value may copy the context, and may have a prefix as long as the context.
	work := values*(256+float64(inline)/16) + parsingWork(own.inline)
	if own.scoped || outer.scoped {
		work += values * parsingWork(inline)
	}
	if err := p.spend(work); err != nil {
		return nil, err
	}
	active, err := p.active(context)
	if err != nil {
		return nil, err
	}
	expanded, err := ld.NewJsonLdApi().Expand(active, "", ld.CloneDocument(document), p.options, false, nil)
	return expanded, invalid(err)
}

// A census measures what expansion's cost depends on.
type census struct {
	values int
	// inline is about how many bytes of contexts are written out.
	inline int
	// scoped is set if one of them may be parsed again for each value.
	scoped bool
}

func (c *census) count(v any, inContext bool) {
	if text, _ := v.(string); inContext {
		c.inline += len(text) + 4
	} else {
		c.values++
	}
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			c.count(item, inContext)
		}
	case map[string]any:
		for name, member := range v {
			if inContext {
				c.inline, c.scoped = c.inline+len(name), c.scoped || name == "@context"
			}
			c.count(member, inContext || name == "@context")
		}
	}
}

// FromJSONLD returns the canonical N-Quads of a parsed document, or says which
// part of it they would leave out. If that is only a number's last digit, it returns
// them too, and the error matches jcs.ErrRounded.
func (p *Processor) FromJSONLD(document any) (_ []byte, err error) {
	defer p.guard(&err)
	// The library compares each value of a property with all the others. Paying for
	// that first also bounds the checks below, which carry a path to each value.
	var size census
	size.count(document, false)
	if err := p.spend(float64(size.values) * float64(size.values)); err != nil {
		return nil, err
	}
	expanded, expandErr := p.expand(document, nil) // This loads the contexts that name the keywords.
	if errors.Is(expandErr, ErrTooMuchWork) {
		return nil, expandErr
	}
	p.rounded = nil
	if err := p.checkCompact(document, "", true); err != nil {
		return nil, err
	}
	if expandErr != nil {
		return nil, expandErr
	}
	if top, ok := expanded.(map[string]any); ok && len(top) == 1 && top["@graph"] != nil {
		expanded = top["@graph"]
	}
	if fault := checkExpanded(ld.Arrayify(expanded), true); fault != nil {
		return nil, fault.in(document)
	}
	dataset, err := ld.NewJsonLdApi().ToRDF(expanded, p.options)
	if err != nil {
		return nil, invalid(err)
	}
	quads := slices.Concat(slices.Collect(maps.Values(dataset.Graphs))...)
	for _, q := range quads {
		if text, ok := q.Object.(ld.Literal); ok && text.Datatype == jsonStandIn {
			q.Object = ld.NewLiteral(text.Value, ld.RDFJSONLiteral, "")
		}
	}
	text, err := p.canonical(quads)
	return text, cmp.Or(err, p.rounded)
}

// SameMeaning reports whether a document says the same under two contexts.
func (p *Processor) SameMeaning(document map[string]any, one, other []any) (_ bool, err error) {
	defer p.guard(&err)
	document = maps.Clone(document)
	delete(document, "@context")
	first, err := p.expand(document, one)
	if err != nil {
		return false, err
	}
	second, err := p.expand(document, other)
	return err == nil && reflect.DeepEqual(first, second), err
}

// Defines reports whether a context defines a term.
func (p *Processor) Defines(context []any, term string) (_ bool, err error) {
	defer p.guard(&err)
	active, err := p.active(context)
	return err == nil && active.GetTermDefinition(term) != nil, err
}
