package abe

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits of a policy.
const (
	// MaxPolicy bounds its text, in bytes.
	MaxPolicy = 4096
	// MaxConditions bounds its name:value pairs.
	MaxConditions = 64
	// MaxDepth bounds how deeply parentheses and "not" nest.
	MaxDepth = 16
)

// A Policy says which attributes open something. It is immutable.
type Policy struct {
	text       string
	root       node
	conditions []*condition
}

// A node is a *condition or a gate. Parsing moves every "not" down to the
// conditions, which is the only place where the scheme has it.
type node interface {
	holds(attributes []Attribute) bool
}

type condition struct {
	Attribute
	negated bool
	at      int // in the text, in bytes
}

func (c *condition) holds(attributes []Attribute) bool {
	return slices.ContainsFunc(attributes, func(a Attribute) bool { return a.Name == c.Name && (a.Value == c.Value) != c.negated })
}

type gate struct {
	all    bool
	inputs []node
}

func (g gate) holds(attributes []Attribute) bool {
	for _, input := range g.inputs {
		if input.holds(attributes) != g.all {
			return !g.all
		}
	}
	return g.all
}

// A PolicyError says where a policy is at fault.
type PolicyError struct {
	Policy string
	// Offset is the place in Policy, in bytes.
	Offset int
	Reason string
}

// Error gives the place in characters from 1, and the text that begins there.
func (e *PolicyError) Error() string {
	rest := e.Policy[e.Offset:]
	if rest == "" {
		return "at the end of the policy: " + e.Reason
	}
	return fmt.Sprintf("at character %d of the policy (%.20q): %s", utf8.RuneCountInString(e.Policy[:e.Offset])+1, rest, e.Reason)
}

// ParsePolicy reads a policy. Its error is a [*PolicyError].
func ParsePolicy(text string) (*Policy, error) {
	p := &parser{text: text}
	if len(text) > MaxPolicy {
		return nil, p.errorf(0, "it has %d bytes; the limit is %d", len(text), MaxPolicy)
	}
	root, err := p.list(false, false, 0)
	if err != nil {
		return nil, err
	}
	if p.skipSpace(); p.at < len(text) {
		return nil, p.unexpected()
	}
	return &Policy{text: text, root: root, conditions: p.conditions}, nil
}

// String returns the policy as it was written.
func (p *Policy) String() string { return p.text }

// Allows reports whether a key with these attributes, which must be
// [Attribute.Normal], opens what is sealed under the policy.
func (p *Policy) Allows(attributes []Attribute) bool { return p.root.holds(attributes) }

// Attributes returns those that the policy mentions, in its order.
func (p *Policy) Attributes() []Attribute {
	mentioned := make([]Attribute, len(p.conditions))
	for i, c := range p.conditions {
		mentioned[i] = c.Attribute
	}
	return mentioned
}

// Check returns a [*PolicyError] if the policy negates a multi-valued attribute.
// The scheme can prove that a key holds another value, but not that it lacks one.
func (p *Policy) Check(schema Schema) error {
	for _, c := range p.conditions {
		if c.negated && schema.multi(c.Name) {
			return &PolicyError{p.text, c.at, fmt.Sprintf(`"not" cannot apply to %s, which is multi-valued; list the values that may open it`, c.Name)}
		}
	}
	return nil
}

type parser struct {
	text       string
	at         int
	conditions []*condition
}

const endOfText = -1

func (p *parser) errorf(at int, format string, args ...any) error {
	return &PolicyError{p.text, at, fmt.Sprintf(format, args...)}
}

func (p *parser) peek() rune {
	if p.at == len(p.text) {
		return endOfText
	}
	r, _ := utf8.DecodeRuneInString(p.text[p.at:])
	return r
}

func (p *parser) takeWhile(f func(rune) bool) string {
	rest := p.text[p.at:]
	taken := rest[:len(rest)-len(strings.TrimLeftFunc(rest, f))]
	p.at += len(taken)
	return taken
}

func (p *parser) skipSpace() {
	p.takeWhile(func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

func (p *parser) take(mark rune) bool {
	if p.skipSpace(); p.peek() != mark {
		return false
	}
	p.at += utf8.RuneLen(mark)
	return true
}

// keyword takes the word if it comes next, and is not an attribute's name.
func (p *parser) keyword(word string) bool {
	p.skipSpace()
	start := p.at
	if strings.EqualFold(p.takeWhile(isWordPart), word) && !p.take(':') {
		return true
	}
	p.at = start
	return false
}

// list reads terms joined by "and" if all is set, and else such lists joined by "or".
func (p *parser) list(all, negated bool, depth int) (node, error) {
	joiner, item := "or", func() (node, error) { return p.list(true, negated, depth) }
	if all {
		joiner, item = "and", func() (node, error) { return p.term(negated, depth) }
	}
	var inputs []node
	for more := true; more; more = p.keyword(joiner) {
		input, err := item()
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, input)
	}
	if len(inputs) == 1 {
		return inputs[0], nil
	}
	return gate{all: all != negated, inputs: inputs}, nil
}

func (p *parser) term(negated bool, depth int) (node, error) {
	p.skipSpace()
	start := p.at
	switch {
	case depth > MaxDepth:
		return nil, p.errorf(start, `parentheses and "not" nest more than %d deep`, MaxDepth)
	case p.keyword("not"):
		return p.term(!negated, depth+1)
	case !p.take('('):
		return p.condition(negated)
	}
	inner, err := p.list(false, negated, depth+1)
	switch {
	case err != nil || p.take(')'):
		return inner, err
	case p.peek() == endOfText:
		return nil, p.errorf(start, "this parenthesis is never closed")
	}
	return nil, p.unexpected()
}

func (p *parser) condition(negated bool) (node, error) {
	start := p.at
	if len(p.conditions) == MaxConditions {
		return nil, p.errorf(start, "there are more than %d conditions", MaxConditions)
	}
	name := p.takeWhile(isWordPart)
	switch {
	case name != "" && p.take(':'):
	case name != "" && p.peek() == '=':
		return nil, p.errorf(p.at, "a policy has a colon between name and value, as in role:admin")
	default:
		return nil, p.errorf(start, "expected a condition such as role:admin")
	}
	value, err := p.value()
	if err != nil {
		return nil, err
	}
	attribute, err := Attribute{name, value}.Normal()
	if err != nil {
		return nil, p.errorf(start, "%v", err)
	}
	c := &condition{attribute, negated, start}
	p.conditions = append(p.conditions, c)
	return c, nil
}

func (p *parser) value() (string, error) {
	if p.skipSpace(); closingQuote(p.peek()) != 0 {
		return p.quoted()
	}
	value := p.takeWhile(func(r rune) bool { return isWordPart(r) || strings.ContainsRune("/@+#", r) })
	if value == "" {
		return "", p.errorf(p.at, "expected a value; put it in quotes if it holds spaces or punctuation")
	}
	return value, nil
}

// closingQuote also knows the quotes that word processors put in.
func closingQuote(opening rune) rune {
	switch opening {
	case '"', '\'':
		return opening
	case '“':
		return '”'
	case '‘':
		return '’'
	}
	return 0
}

func (p *parser) quoted() (string, error) {
	opening := p.peek()
	from := p.at + utf8.RuneLen(opening)
	var value strings.Builder
	escaped := false
	for i, r := range p.text[from:] {
		special := r == closingQuote(opening) || r == '\\'
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(p.text[from+i:], "\ufffd"):
			return "", p.errorf(from+i, "this is not UTF-8")
		case escaped && !special:
			return "", p.errorf(from+i-1, "a backslash goes only before the closing quote or another backslash")
		case escaped || !special:
			value.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped = true
		default:
			p.at = from + i + utf8.RuneLen(r)
			return value.String(), nil
		}
	}
	return "", p.errorf(p.at, "this quote is never closed")
}

// unexpected explains what stands where only an operator can.
func (p *parser) unexpected() error {
	if p.peek() == ')' {
		return p.errorf(p.at, "this parenthesis was never opened")
	}
	return p.errorf(p.at, `expected "and" or "or"; a value with spaces or punctuation needs quotes`)
}
