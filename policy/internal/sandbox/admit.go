package sandbox

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// OPA's compiler takes more than linear time in the branches of a module, and in
// the steps of one: its expressions, calls and references.
const maxBranches, maxBranchSteps = 128, 128

// idle reports whether an import is one that changes nothing in Rego 1.
func idle(path *ast.Term) bool {
	keywords := ast.Ref{ast.FutureRootDocument, ast.StringTerm("keywords")}
	return path.String() == "rego.v1" || slices.ContainsFunc([]string{"if", "in", "contains", "every"}, func(keyword string) bool {
		return keywords.Append(ast.StringTerm(keyword)).Equal(path.Value)
	})
}

// A checker walks a module and refuses whatever it does not know. On the way it
// puts bounded functions in place of some of OPA's. It keeps the first fault.
type checker struct {
	input Fields
	rules map[string]bool
	// used holds every name that is read or called.
	used  map[string]bool
	steps int
	fault error
}

func (c *checker) refuse(at *ast.Location, format string, args ...any) {
	if c.fault == nil {
		c.fault = errorAt(at, format, args...)
	}
}

// admit returns the outputs that an admissible module defines.
func admit(module *ast.Module, input Fields, mayPermit bool) (outputs []string, _ error) {
	c := &checker{input: input, rules: map[string]bool{}, used: map[string]bool{}}
	for _, imported := range module.Imports {
		if !idle(imported.Path) {
			c.refuse(imported.Location, "imports are not allowed")
		}
	}
	for _, rule := range module.Rules {
		name := c.declare(rule, mayPermit)
		if isOutput(name) && !slices.Contains(outputs, name) {
			outputs = append(outputs, name)
		}
	}
	branches := 0
	for _, rule := range module.Rules {
		for branch := rule; branch != nil; branch = branch.Else {
			if branches++; branches > maxBranches {
				c.refuse(branch.Location, "the policy has more than %d rules and else branches", maxBranches)
			}
			c.branch(branch)
		}
	}
	if c.fault == nil && len(outputs) == 0 {
		return nil, errors.New("the policy has no effect: it defines none of deny, token_seconds and conditions")
	}
	// A misspelt deny would otherwise deny nothing, and say nothing.
	for _, rule := range module.Rules {
		if name := rule.Head.Ref().String(); !isOutput(name) && !c.used[name] {
			c.refuse(rule.Location, "nothing uses the rule %.80s; the engine reads only deny, permit, token_seconds and conditions", name)
		}
	}
	return outputs, c.fault
}

func (c *checker) declare(rule *ast.Rule, mayPermit bool) (name string) {
	head := rule.Head
	name = head.Ref().String()
	switch {
	case len(head.Ref()) != 1:
		c.refuse(rule.Location, `a rule has a plain name; for a denial, write: deny contains "the reason" if { ... }`)
	case name == "allow" && mayPermit:
		c.refuse(rule.Location, "a rule named allow would have no effect; use permit or deny")
	case name == "allow" || name == Permit && !mayPermit:
		c.refuse(rule.Location, "a member's policy can only deny; an agreement gives access")
	case reserved(name):
		c.refuse(rule.Location, "the name %s is reserved", name)
	case isOutput(name) && len(head.Args) > 0:
		c.refuse(rule.Location, "%s takes no arguments", name)
	case head.Key != nil && !isOutput(name):
		c.refuse(rule.Location, "only deny, permit, token_seconds and conditions can collect values with contains")
	}
	c.rules[name] = true
	return name
}

func (c *checker) branch(rule *ast.Rule) {
	c.steps = 0
	c.terms(rule.Head.Args)
	for _, t := range []*ast.Term{rule.Head.Key, rule.Head.Value} {
		if t != nil {
			c.term(t)
		}
	}
	if c.body(rule.Body); c.steps > maxBranchSteps {
		c.refuse(rule.Location, "this rule has more than %d lines, calls and references; move some into another", maxBranchSteps)
	}
}

func (c *checker) body(body ast.Body) {
	for _, expr := range body {
		c.steps++
		if len(expr.With) > 0 {
			c.refuse(expr.Location, `"with" is not allowed`)
		}
		switch terms := expr.Terms.(type) {
		case *ast.Term:
			c.term(terms)
		case []*ast.Term:
			c.call(terms, expr.Location)
			// As in stock Rego, "not a == b" must hold where a is undefined. Under
			// "not" nothing iterates, so here unification is one step.
			if expr.Negated && len(terms) == 3 && terms[0].String() == ast.Equal.Name {
				terms[0] = ast.NewTerm(ast.Equality.Ref()).SetLocation(expr.Location)
			}
		case *ast.SomeDecl:
			c.terms(terms.Symbols)
		case *ast.Every:
			if terms.Key != nil {
				c.term(terms.Key)
			}
			c.term(terms.Value)
			c.list(terms.Domain)
			c.body(terms.Body)
		default:
			c.refuse(expr.Location, "this kind of expression is not allowed")
		}
	}
}

func (c *checker) terms(terms []*ast.Term) {
	for _, t := range terms {
		c.term(t)
	}
}

func (c *checker) term(t *ast.Term) {
	switch v := t.Value.(type) {
	case ast.Null, ast.Boolean, ast.Number, ast.String:
	case ast.Var:
		c.name(v, t.Location)
	case ast.Ref:
		c.steps++
		c.terms(v)
		c.field(v, t.Location)
	case ast.Call:
		c.call(v, t.Location)
	case *ast.Array, ast.Set, ast.Object:
		if !constant(t) {
			c.refuse(t.Location, `a list, set or object holds only constants, except after "in" and as the list of concat or sprintf`)
		}
	default:
		c.refuse(t.Location, `comprehensions are not allowed; use "some" or "every"`)
	}
}

// list checks a term that is used up where it stands, and so may be a collection
// of computed values.
func (c *checker) list(t *ast.Term) {
	if items, collection := itemsOf(t); collection {
		c.terms(items)
	} else {
		c.term(t)
	}
}

func itemsOf(t *ast.Term) (items []*ast.Term, collection bool) {
	switch v := t.Value.(type) {
	case *ast.Array:
		v.Foreach(func(item *ast.Term) { items = append(items, item) })
	case ast.Set:
		items = v.Slice()
	case ast.Object:
		v.Foreach(func(key, value *ast.Term) { items = append(items, key, value) })
	default:
		return nil, false
	}
	return items, true
}

func constant(t *ast.Term) bool {
	items, collection := itemsOf(t)
	return ast.IsScalar(t.Value) || collection && !slices.ContainsFunc(items, func(item *ast.Term) bool { return !constant(item) })
}

func (c *checker) name(name ast.Var, at *ast.Location) {
	c.used[string(name)] = true
	switch {
	case name == "data":
		c.refuse(at, "there is no data; a policy reads its input and its own rules")
	case name == boundedPrefix:
		c.refuse(at, "the name %s is reserved", name)
	case isOutput(string(name)): // It may be a set of computed values.
		c.refuse(at, "%s is for the engine to read, not for the policy", name)
	}
}

func (c *checker) field(ref ast.Ref, at *ast.Location) {
	if len(ref) < 2 || !ref[0].Equal(ast.InputRootDocument) {
		return
	}
	first, fixed := ref[1].Value.(ast.String)
	inner, known := c.input[string(first)]
	switch {
	case !fixed:
	case first == "resource" || first == "topic":
		c.refuse(at, `a wider pattern would slip past a test of the resource's name; write matches("factory/bins/#")`)
	case !known:
		c.refuse(at, "the input has no %.40s; it has %s", string(first), strings.Join(slices.Sorted(maps.Keys(c.input)), ", "))
	case len(ref) > 2 && inner != nil:
		if second, fixed := ref[2].Value.(ast.String); fixed && !slices.Contains(inner, string(second)) {
			c.refuse(at, "input.%s has no %.40s; it has %s", string(first), string(second), strings.Join(inner, ", "))
		}
	}
}

func (c *checker) call(call []*ast.Term, at *ast.Location) {
	c.steps++
	name, operands := call[0].String(), call[1:]
	c.used[name] = true
	list := -1
	switch name {
	case ast.Member.Name, ast.Concat.Name, ast.Sprintf.Name:
		list = 1
	case ast.MemberWithKey.Name:
		list = 2
	}
	switch {
	case name == ast.Equality.Name:
		c.refuse(at, "unification with = is not allowed; assign with := or compare with ==")
	case bounded[name] != nil:
		call[0] = ast.RefTerm(ast.VarTerm(boundedPrefix), ast.StringTerm(name)).SetLocation(at)
	case name == matchesName && len(operands) > 0 && ast.IsScalar(operands[0].Value):
		if _, err := patternOf(operands[0]); err != nil {
			c.refuse(at, "%v", err)
		}
	case name != matchesName && !slices.Contains(allowed, name) && (!c.rules[name] || isOutput(name)):
		c.refuse(at, "the function %.80s is not allowed", name)
	}
	for i, operand := range operands {
		if i == list {
			c.list(operand)
		} else {
			c.term(operand)
		}
	}
}
