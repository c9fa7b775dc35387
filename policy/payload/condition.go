package payload

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// A truth has three values, as in SQL. What is missing is unknown, and stays so
// under "not": no spelling of a condition passes a message for lack of a field.
type truth int

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

type condition func(*message) (truth, error)

func (c *compiler) when(arg *value) (step, error) {
	holds, fields, err := parseCondition(arg)
	c.reads("when", fields...)
	return func(m *message) error {
		t, err := holds(m)
		if err == nil && t != yes {
			return errWithheld
		}
		return err
	}, err
}

// narrow is the consumer's condition. It runs last, on the consumer's own view,
// where a sealed field is opaque. So whether a message arrives says nothing that
// the message would not have said. The check of its fields only explains that.
func (c *compiler) narrow(arg *value) (step, error) {
	holds, fields, err := parseCondition(arg)
	if err != nil {
		return nil, err
	}
	if c.encrypted {
		return nil, errors.New("the whole payload is sealed, and a condition would give away what is in it; agree on a `when` rule instead")
	}
	for _, p := range fields {
		if c.hidden(p.route) {
			return nil, fmt.Errorf("%.60s is dropped or sealed, and a consumer's condition reads only what it gets in the clear", p.typed)
		}
	}
	return func(m *message) error {
		// A fault is the consumer's own, and must not fill the provider's dead letters.
		if t, err := holds(m); err != nil || t != yes {
			return errWithheld
		}
		return nil
	}, nil
}

const (
	maxCondition = 2048
	maxBrackets  = 16
)

var conditionToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|` + "`[^`]*`" +
	`|[=!<>]=|&&|\|\||(?:[^\s\pZ"'=!<>&|(),\[\]` + "`" + `])(?:[^\s\pZ"'=!<>&|(),\[\]]|\[(?:\d+|\*)?\])*|[^\s\pZ]`)

// A conditionParser reads this grammar, whose words may be in any case:
//
//	or    = and {"or" and}
//	and   = unary {"and" unary}
//	unary = "not" unary | "(" or ")" | field test
//	test  = ("==" | "!=" | "<" | "<=" | ">" | ">=") literal
//	      | ["not"] "in" "[" literal {"," literal} "]" | "matches" text | "exists"
type conditionParser struct {
	text   string
	tokens [][]int
	depth  int
	fields []path
}

func parseCondition(arg *value) (condition, []path, error) {
	if arg.kind != kindText {
		return nil, nil, errors.New(`it takes a condition as text, like: temperature > 20 and city == "Istanbul"`)
	}
	p := &conditionParser{text: arg.text()}
	if len(p.text) > maxCondition {
		return nil, nil, fmt.Errorf("the condition has more than %d bytes", maxCondition)
	}
	p.tokens = conditionToken.FindAllStringIndex(p.text, -1)
	c, err := p.or()
	if err == nil && len(p.tokens) > 0 {
		err = p.expected(`"and", "or" or the end`)
	}
	return c, p.fields, err
}

func (p *conditionParser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.text[p.tokens[0][0]:p.tokens[0][1]]
}

func (p *conditionParser) take(spellings ...string) bool {
	found := slices.Contains(spellings, strings.ToLower(p.peek()))
	if found {
		p.tokens = p.tokens[1:]
	}
	return found
}

func (p *conditionParser) expected(what string) error {
	if len(p.tokens) == 0 {
		return fmt.Errorf("the condition ends where %s should follow", what)
	}
	return fmt.Errorf("at character %d, %.40s: expected %s", utf8.RuneCountInString(p.text[:p.tokens[0][0]])+1, p.peek(), what)
}

func (p *conditionParser) or() (condition, error)  { return p.chain(p.and, yes, "or", "||") }
func (p *conditionParser) and() (condition, error) { return p.chain(p.unary, no, "and", "&&") }

// chain reads operands, of which the first that is decisive ends the matter.
func (p *conditionParser) chain(operand func() (condition, error), decisive truth, words ...string) (condition, error) {
	var all []condition
	for len(all) == 0 || p.take(words...) {
		c, err := operand()
		if err != nil {
			return nil, err
		}
		all = append(all, c)
	}
	return func(m *message) (truth, error) {
		result := -decisive
		for _, c := range all {
			switch t, err := c(m); {
			case err != nil || t == decisive:
				return t, err
			case t == unknown:
				result = unknown
			}
		}
		return result, nil
	}, nil
}

func negate(c condition) condition {
	return func(m *message) (truth, error) {
		t, err := c(m)
		return -t, err
	}
}

func (p *conditionParser) unary() (condition, error) {
	if p.depth++; p.depth > maxBrackets {
		return nil, fmt.Errorf("the condition is nested more than %d deep", maxBrackets)
	}
	defer func() { p.depth-- }()
	switch {
	case p.take("not", "!"):
		c, err := p.unary()
		return negate(c), err
	case p.take("("):
		c, err := p.or()
		if err == nil && !p.take(")") {
			err = p.expected(`")"`)
		}
		return c, err
	}
	name := p.peek()
	if len(name) > 1 && name[0] == '`' {
		name = strings.Trim(name, "`")
	} else if name == "" || strings.ContainsAny(name[:1], "\"'=!<>&|),[]`") {
		return nil, p.expected("a field")
	}
	field, err := parsePath(name)
	if err != nil {
		return nil, err
	}
	p.tokens, p.fields = p.tokens[1:], append(p.fields, field)
	return p.test(field)
}

// orders gives the results of a comparison for which each sign holds.
var orders = map[string][]int{"<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}

func (p *conditionParser) test(field path) (condition, error) {
	switch sign := p.peek(); {
	case p.take("exists"):
		return func(m *message) (truth, error) {
			found, err := m.find(m.root, field)
			return truthOf(len(found) > 0), err
		}, nil
	case p.take("==", "="):
		literal, err := p.literal()
		return oneOf(field, literal), err
	case p.take("!="):
		literal, err := p.literal()
		return negate(oneOf(field, literal)), err
	case p.take("<", "<=", ">", ">="):
		literal, err := p.literal()
		if err == nil && literal.kind != kindNumber && literal.kind != kindText {
			err = fmt.Errorf("%s compares numbers or text, not %s", sign, literal.what())
		}
		return onValues(field, func(m *message, v *value) (truth, error) {
			if v.kind == kindNull {
				return unknown, nil
			}
			order, err := m.compare(v, literal)
			return truthOf(slices.Contains(orders[sign], order)), err
		}), err
	case p.take("in"):
		return p.list(field)
	case p.take("not"):
		if !p.take("in") {
			return nil, p.expected(`"in"`)
		}
		c, err := p.list(field)
		return negate(c), err
	case p.take("matches"):
		return p.matches(field)
	}
	return nil, p.expected("==, !=, <, <=, >, >=, in, matches or exists")
}

func (p *conditionParser) literal() (*value, error) {
	token := p.peek()
	if len(token) > 1 && token[0] == '\'' {
		token = string(quote(token[1 : len(token)-1]))
	} else if !strings.HasPrefix(token, `"`) {
		token = strings.ToLower(token)
	}
	v, err := parse([]byte(token))
	if err != nil || v.container() {
		return nil, p.expected("a number, text in quotes, true, false or null")
	}
	p.tokens = p.tokens[1:]
	if v.kind == kindNumber {
		err = checkNumber(token)
	}
	return v, err
}

func (p *conditionParser) list(field path) (condition, error) {
	if !p.take("[", "(") {
		return nil, p.expected("a list, like [1, 2]")
	}
	var literals []*value
	for len(literals) == 0 || p.take(",") {
		literal, err := p.literal()
		if err != nil {
			return nil, err
		}
		if literals = append(literals, literal); literal.kind != kindNull && literals[0].what() != literal.what() {
			return nil, errors.New("the values in a list must be of one type, with any null after the first")
		}
	}
	if !p.take("]", ")") {
		return nil, p.expected(`"," or the end of the list`)
	}
	return oneOf(field, literals...), nil
}

func (p *conditionParser) matches(field path) (condition, error) {
	literal, err := p.literal()
	if err != nil {
		return nil, err
	}
	pattern, size, err := compileRegexp(literal.text())
	return onValues(field, func(m *message, v *value) (truth, error) {
		if v.kind == kindNull {
			return unknown, nil
		}
		if v.kind != kindText {
			return unknown, fmt.Errorf("it is %s, not text", v.what())
		}
		if err := m.work.spend(1 + size*len(v.raw)/bytesPerVisit); err != nil {
			return unknown, err
		}
		return truthOf(pattern.MatchString(v.text())), nil
	}), err
}

// compileRegexp also returns the size of the program. Matching takes time in
// proportion to that times the length of the text, and never more.
func compileRegexp(pattern string) (_ *regexp.Regexp, size int, _ error) {
	const maxPattern, maxProgram = 512, 2000
	if len(pattern) > maxPattern {
		return nil, 0, fmt.Errorf("a regular expression has at most %d bytes", maxPattern)
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, 0, err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || len(program.Inst) > maxProgram {
		return nil, 0, cmp.Or(err, fmt.Errorf("the regular expression %.40q is too large once its repeats are written out", pattern))
	}
	compiled, err := regexp.Compile(pattern)
	return compiled, len(program.Inst), err
}

func oneOf(field path, literals ...*value) condition {
	return onValues(field, func(m *message, v *value) (truth, error) {
		for _, literal := range literals {
			if v.kind == kindNull || literal.kind == kindNull {
				if v.kind == literal.kind {
					return yes, nil
				}
			} else if order, err := m.compare(v, literal); err != nil || order == 0 {
				return yes, err
			}
		}
		if v.kind == kindNull {
			return unknown, nil
		}
		return no, nil
	})
}

// compare refuses values of two types: "5" is neither above nor below 100.
func (m *message) compare(v, literal *value) (int, error) {
	if v.what() != literal.what() {
		return 0, fmt.Errorf("it is %s, and is compared with %s", v.what(), literal.what())
	}
	if err := m.work.spend(visitsPerNumber + len(v.raw)/bytesPerVisit); err != nil || v.kind != kindNumber {
		return strings.Compare(v.text(), literal.text()), err
	}
	a, err := v.number()
	if err != nil {
		return 0, err
	}
	b, _ := literal.number() // The parser has checked it.
	return a.Cmp(b), nil
}

// onValues is a test of each value that a field has. Unless they agree, it is unknown.
func onValues(field path, test func(*message, *value) (truth, error)) condition {
	return func(m *message) (truth, error) {
		result, first := unknown, true
		_, err := m.rewrite(m.root, field.route, m.eachItem(func(v *value) (_ *value, err error) {
			t := unknown
			if v.kind != kindSealed {
				t, err = test(m, v)
			}
			if !first && t != result {
				t = unknown
			}
			result, first = t, false
			return v, err
		}))
		if err != nil {
			return unknown, fmt.Errorf("%.80s: %w", field.typed, err)
		}
		if first {
			m.missed = append(m.missed, field.typed)
		}
		return result, nil
	}
}
