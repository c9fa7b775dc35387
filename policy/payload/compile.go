package payload

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
)

const sealRule, narrowRule = "seal", "narrow"

// A kind is one sort of rule.
type kind struct {
	name    string
	compile func(*compiler, *value) (step, error)
}

// kinds are in the order in which the rules of one mapping run: signed terms keep
// no order of names. A new kind needs only a row here.
var kinds = []kind{
	{"schema", (*compiler).schema},
	{"example", (*compiler).example},
	{translateRule, (*compiler).translate},
	{"when", (*compiler).when},
	{"data_type", (*compiler).dataType},
	{"rego", (*compiler).rego},
	{"keep", (*compiler).keep},
	{"drop", (*compiler).drop},
	{"replace", (*compiler).replace},
	{"round", (*compiler).round},
	{"add", (*compiler).add},
	{sealRule, (*compiler).seal},
	{narrowRule, (*compiler).narrow},
}

// An Error is the fault of one rule, in itself or on some payload.
type Error struct {
	// Place leads from the top of the rules to the fault. An item of a list is
	// named by its number, from 0.
	Place []string
	Err   error
}

// Error names the place and the fault.
func (e *Error) Error() string { return describe(e.Place) + ": " + e.Err.Error() }

// Unwrap returns the fault.
func (e *Error) Unwrap() error { return e.Err }

func describe(place []string) string {
	text := fmt.Sprintf("%.200s", strings.Join(place, ": "))
	if n, err := strconv.Atoi(place[0]); err == nil {
		return fmt.Sprintf("rule %d%s", n+1, strings.TrimPrefix(text, place[0]))
	}
	return text
}

// at puts a name before an error's place.
func at(name string, err error) error {
	if inner, ok := errors.AsType[*Error](err); ok {
		return &Error{append([]string{name}, inner.Place...), inner.Err}
	}
	return &Error{[]string{name}, err}
}

// Compile compiles the rules of some terms, and checks their encryption policy.
// It reads no other field. The error is a [*contracts.TermsError], which wraps an
// [*Error] if one rule is at fault.
func Compile(terms contracts.Terms) (*Rules, error) {
	c := &compiler{encrypted: terms.Encryption != "", hidden: func(route) bool { return false }}
	if err := authority.CheckPolicy(terms.Encryption); err != nil {
		return nil, &contracts.TermsError{Field: "encryption", Err: err}
	}
	if err := c.compile(terms.Rules); err != nil {
		return nil, &contracts.TermsError{Field: "rules", Err: err}
	}
	c.warnOfReadings()
	return &c.Rules, nil
}

func (c *compiler) warnOfReadings() {
	for _, r := range c.read {
		if c.hidden(r.route) || slices.ContainsFunc(c.blurred, r.route.within) {
			c.warnings = append(c.warnings, fmt.Sprintf("%s reads %.60s, which is dropped, changed or sealed; the consumer learns of it from the messages that arrive", r.rule, r.typed))
		}
	}
}

// A compiler gathers rules, and what they do to which fields.
type compiler struct {
	Rules
	encrypted bool
	// hidden reports whether the rules so far leave a field out of the clear view.
	hidden  func(route) bool
	blurred []route
	sealed  []path
	read    []reading
}

// A reading is a field that bears on which messages are delivered, or how.
type reading struct {
	rule string
	path
}

func (c *compiler) compile(rules []byte) error {
	if len(rules) == 0 {
		return nil
	}
	if len(rules) > contracts.MaxTerms {
		return fmt.Errorf("they have %d bytes as JSON; the limit is %d", len(rules), contracts.MaxTerms)
	}
	// Rules must mean the same in any spelling that has the hash which was signed.
	if canonical, err := entry.CanonicalTerms(rules); err == nil {
		rules = canonical
	}
	root, err := parse(rules) // It has the better words for JSON that is malformed.
	if err != nil {
		return err
	}
	if root.kind != kindList || len(root.children) == 0 {
		return c.mapping(nil, root)
	}
	for i, item := range root.children {
		if err := c.mapping([]string{strconv.Itoa(i)}, item.value); err != nil {
			return at(strconv.Itoa(i), err)
		}
	}
	return nil
}

func (c *compiler) mapping(place []string, v *value) error {
	if v.kind != kindObject || len(v.children) == 0 {
		return errors.New("expected one or more rules, each written like `keep: [city, temperature]`")
	}
	found := make([]*child, len(kinds))
	for _, given := range v.children {
		name := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(given.name))
		i := slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })
		if i < 0 {
			return at(given.name, fmt.Errorf("there is no such rule; the rules are %s", kindNames()))
		}
		if found[i] != nil {
			return at(given.name, errors.New("it is given twice; make the rules a list"))
		}
		found[i] = &given
	}
	for _, one := range inOrder(found) {
		if err := c.rule(one.kind, append(slices.Clip(place), one.given.name), one.given.value); err != nil {
			return at(one.given.name, err)
		}
	}
	return nil
}

type listed struct {
	kind  kind
	given *child
}

// inOrder lists a mapping's rules, with a translation's halves around those that read fields.
func inOrder(found []*child) (all []listed) {
	for i, given := range found {
		if given != nil {
			all = append(all, listed{kinds[i], given})
		}
	}
	first := slices.IndexFunc(all, func(one listed) bool { return one.kind.name == translateRule })
	end := len(all)
	for end > 0 && (all[end-1].kind.name == sealRule || all[end-1].kind.name == narrowRule) {
		end--
	}
	if first < 0 || first == end-1 {
		return all
	}
	all[first].kind = toMiddle
	return slices.Insert(all, end, listed{fromMiddle, all[first].given})
}

func kindNames() string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = k.name
	}
	return strings.Join(names, ", ")
}

// rule holds the list to one order at its end: seal, then narrow. No rule but the
// consumer's own then meets a sealed field, and that one meets nothing that is
// yet to be hidden.
func (c *compiler) rule(k kind, place []string, arg *value) error {
	if n := len(c.rules); n > 0 && k.name != narrowRule {
		if last := c.rules[n-1].name; last == narrowRule || last == sealRule && k.name != sealRule {
			return fmt.Errorf("it must come before %s", last)
		}
	}
	s, err := k.compile(c, arg)
	c.rules = append(c.rules, rule{k.name, arg, place, s})
	return err
}

func (c *compiler) hide(hides func(route) bool) {
	before := c.hidden
	c.hidden = func(r route) bool { return hides(r) || before(r) }
}

func (c *compiler) show(added route) {
	before := c.hidden
	c.hidden = func(r route) bool { return !r.within(added) && !added.within(r) && before(r) }
}

func (c *compiler) reads(rule string, fields ...path) {
	for _, p := range fields {
		c.read = append(c.read, reading{rule, p})
	}
}

// opaque notes a rule that sees the whole payload, and may make any other of it.
func (c *compiler) opaque(rewrites bool) {
	if rewrites {
		c.hidden = func(route) bool { return false }
	}
	const warning = "rego can pass on, under any name, whatever the rules before it have not dropped; read it before you sign"
	if !slices.Contains(c.warnings, warning) {
		c.warnings = append(c.warnings, warning)
	}
}
