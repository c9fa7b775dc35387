package template

import (
	"errors"
	"fmt"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Costs are in visits to one JSON value. They assume that OPA remembers nothing,
// so a rule is paid for wherever it is named.
const (
	budget = 100_000
	// stepCost is charged for each term, on top of the size of its value.
	stepCost = 32
	// searchCost is charged for each value that a function searches, as it may parse each.
	searchCost = 2
	// inputSize stands for the whole input, and partSize for any part of it.
	inputSize, partSize = 1024, 256
)

// OPA's compiler takes more than linear time in the branches of a module, and in
// the steps of one: its lines, its calls, and its uses of rules and of indexed values.
const maxBranches, maxSteps = 64, 64

// A bound is the most that a term can cost to evaluate, and the largest that its
// value can be. Budget checks keep both far from overflow.
type bound struct{ cost, size int64 }

// A checker walks a module and refuses whatever it does not know. On the way it
// puts checked functions in place of OPA's arithmetic.
type checker struct {
	rules  map[ast.Var]*definition
	locals map[ast.Var]int64 // the size of each variable in scope
	steps  *int              // counts those of the branch
}

type definition struct {
	rule, fallback *ast.Rule
	begun          bool
	bound          *bound
}

func admit(module *ast.Module) error {
	if module.Package.Path.String() != "data."+packageName {
		return errorAt(module.Package.Location, "a template begins with \"package %s\"", packageName)
	}
	for _, imported := range module.Imports {
		if imported.Path.String() != "rego.v1" || imported.Alias != "" {
			return errorAt(imported.Location, "imports are not allowed")
		}
	}
	c := checker{rules: map[ast.Var]*definition{}}
	branches := 0
	for _, rule := range module.Rules {
		for branch := rule; branch != nil; branch = branch.Else {
			if branches++; branches > maxBranches {
				return errorAt(branch.Location, "the template has more than %d rules and else branches", maxBranches)
			}
		}
		if err := c.declare(rule); err != nil {
			return err
		}
	}
	if c.rules[entryRule] == nil {
		return fmt.Errorf("the template has no rule %q", entryRule)
	}
	for _, rule := range module.Rules {
		if _, err := c.rule(nameOf(rule), rule.Location); err != nil {
			return err
		}
	}
	return nil
}

func nameOf(rule *ast.Rule) ast.Var {
	name, _ := rule.Head.Ref()[0].Value.(ast.Var)
	return name
}

func (c checker) declare(rule *ast.Rule) error {
	name := nameOf(rule)
	switch head := rule.Head; {
	case len(head.Args) > 0:
		return errorAt(rule.Location, "functions cannot be defined; use a rule with no arguments")
	case len(head.Ref()) != 1 || head.Key != nil || head.Value == nil:
		return errorAt(rule.Location, "a rule has a plain name and one value; it cannot build a set or an object")
	case reserved(name):
		return errorAt(rule.Location, "the name %s is reserved", name)
	}
	if c.rules[name] == nil {
		c.rules[name] = &definition{}
	}
	slot := &c.rules[name].rule
	if rule.Default {
		slot = &c.rules[name].fallback
	}
	if *slot != nil {
		return errorAt(rule.Location, "%s is defined twice; join the cases with else", name)
	}
	*slot = rule
	return nil
}

// reserved names would hide, or be mistaken for, something of OPA's or ours.
func reserved(name ast.Var) bool {
	_, isFunction := functions[string(name)]
	switch name {
	case "", "input", "data", "object", "internal", "assign", "eq", "div", "floor", "ceil", checkedPrefix:
		return true
	}
	return isFunction || name.IsWildcard() || strings.HasPrefix(string(name), "_")
}

func (c checker) rule(name ast.Var, at *ast.Location) (bound, error) {
	d := c.rules[name]
	if d.bound != nil {
		return *d.bound, nil
	}
	if d.begun {
		return bound{}, errorAt(at, "%s depends on itself", name)
	}
	d.begun = true
	var total bound
	for _, first := range []*ast.Rule{d.rule, d.fallback} {
		for branch := first; branch != nil; branch = branch.Else {
			b, err := checker{rules: c.rules, locals: map[ast.Var]int64{}, steps: new(len(branch.Body))}.branch(branch)
			if err != nil {
				return bound{}, err
			}
			if total = (bound{total.cost + b.cost, max(total.size, b.size)}); total.cost > budget {
				return bound{}, overBudget(branch.Location)
			}
		}
	}
	d.bound = &total
	return total, nil
}

func overBudget(at *ast.Location) error {
	return errorAt(at, "written out in full, with each rule and variable in place of its name, this is too large; name large values and costly rules less often")
}

func (c checker) branch(rule *ast.Rule) (bound, error) {
	var cost int64
	for _, expr := range rule.Body {
		b, err := c.expr(expr)
		if err != nil {
			return bound{}, err
		}
		cost += b.cost
	}
	b, err := c.term(rule.Head.Value)
	if err == nil && *c.steps > maxSteps {
		err = errorAt(rule.Location, "this has more than %d lines, calls and references; move some into another rule", maxSteps)
	}
	return bound{cost + b.cost, b.size}, err
}

func (c checker) expr(expr *ast.Expr) (bound, error) {
	if len(expr.With) > 0 {
		return bound{}, errorAt(expr.Location, "\"with\" is not allowed")
	}
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		return c.term(terms)
	case []*ast.Term:
		if expr.IsAssignment() && len(terms) == 3 && !expr.Negated {
			return c.assign(terms[1], terms[2])
		}
		call := ast.CallTerm(terms...).SetLocation(expr.Location)
		b, err := c.term(call)
		expr.Terms = []*ast.Term(call.Value.(ast.Call))
		return b, err
	}
	return bound{}, errorAt(expr.Location, "a body holds only conditions and assignments; \"some\" and \"every\" are not allowed")
}

func (c checker) assign(to, value *ast.Term) (bound, error) {
	name, plain := to.Value.(ast.Var)
	_, taken := c.locals[name]
	switch {
	case !plain:
		return bound{}, errorAt(to.Location, "only a plain name can be assigned to")
	case reserved(name) || taken || c.rules[name] != nil:
		return bound{}, errorAt(to.Location, "the name %s is reserved or in use", name)
	}
	b, err := c.term(value)
	c.locals[name] = b.size
	return b, err
}

func (c checker) term(t *ast.Term) (bound, error) {
	b, err := c.value(t)
	if b.cost += stepCost + b.size; err == nil && b.cost > budget {
		err = overBudget(t.Location)
	}
	return b, err
}

func (c checker) value(t *ast.Term) (bound, error) {
	switch v := t.Value.(type) {
	case ast.Null, ast.Boolean:
		return bound{size: 1}, nil
	case ast.String:
		return bound{size: 1 + int64(len(v))/16}, nil
	case ast.Number:
		if _, err := integer(v); err != nil {
			return bound{}, errorAt(t.Location, "%v", err)
		}
		return bound{size: 1}, nil
	case ast.Var:
		return c.name(v, t.Location)
	case ast.Ref:
		return c.ref(v)
	case ast.Call:
		return c.call(t, v)
	case *ast.Array:
		b, err := c.terms(elements(v))
		return bound{b.cost, b.size + 1}, err // An array is dearer to copy than a constant.
	case ast.Set:
		for _, item := range v.Slice() {
			if !ast.IsScalar(item.Value) {
				return bound{}, errorAt(t.Location, "a set holds only constants; use an array")
			}
		}
		return c.terms(v.Slice())
	case ast.Object:
		return c.object(v)
	}
	return bound{}, errorAt(t.Location, "comprehensions and other forms that build a value are not allowed")
}

// terms returns the bound of a collection of the terms.
func (c checker) terms(terms []*ast.Term) (bound, error) {
	total := bound{size: 1}
	for _, t := range terms {
		b, err := c.term(t)
		if err != nil {
			return bound{}, err
		}
		total = bound{total.cost + b.cost, total.size + b.size}
	}
	return total, nil
}

func (c checker) object(o ast.Object) (bound, error) {
	var parts []*ast.Term
	for _, key := range o.Keys() {
		if _, constant := key.Value.(ast.String); !constant {
			return bound{}, errorAt(key.Location, "an object's keys are strings in quotes")
		}
		parts = append(parts, key, o.Get(key))
	}
	return c.terms(parts)
}

// name admits only what already has its one value. In Rego, any other name would
// range over a collection.
func (c checker) name(name ast.Var, at *ast.Location) (bound, error) {
	if size, assigned := c.locals[name]; assigned {
		return bound{size: size}, nil
	}
	switch {
	case name == "input":
		return bound{size: inputSize}, nil
	case name == "data":
		return bound{}, errorAt(at, "there is no data; a template reads its input and its own rules")
	case c.rules[name] != nil:
		*c.steps++
		return c.rule(name, at)
	}
	return bound{}, errorAt(at, "%s has no value here; assign it with := first, as iteration is not allowed", name)
}

func (c checker) ref(ref ast.Ref) (bound, error) {
	root, named := ref[0].Value.(ast.Var)
	if !named {
		return bound{}, errorAt(ref[0].Location, "only a named value can be indexed; assign it with := first")
	}
	b, err := c.name(root, ref[0].Location)
	if err != nil {
		return bound{}, err
	}
	if c.rules[root] == nil {
		*c.steps++
	}
	if root == "input" && len(ref) > 1 {
		b.size = partSize
	}
	path, err := c.terms(ref[1:])
	return bound{b.cost + path.cost, b.size}, err
}

func (c checker) call(t *ast.Term, call ast.Call) (bound, error) {
	*c.steps++
	name, operands := call[0].String(), call[1:]
	if strings.HasSuffix(name, "_div") {
		return bound{}, errorAt(t.Location, "the function %.80s is not allowed", name)
	}
	if (name == "floor" || name == "ceil") && len(operands) == 1 {
		if quotient, ok := operands[0].Value.(ast.Call); ok && quotient[0].String() == "div" {
			name, operands = name+"_div", quotient[1:]
		}
	}
	f, err := lookUp(name, len(operands))
	if err != nil {
		return bound{}, errorAt(t.Location, "%v", err)
	}
	b, err := c.terms(operands)
	if name == "min" || name == "max" || name == ast.Member.Name {
		b.cost += searchCost * b.size
	}
	if !f.selects {
		b.size = 1
	}
	if f.checked != nil {
		operator := ast.RefTerm(ast.VarTerm(checkedPrefix), ast.StringTerm(name)).SetLocation(t.Location)
		t.Value = append(ast.Call{operator}, operands...)
	}
	return b, err
}

func lookUp(name string, operands int) (function, error) {
	f, allowed := functions[name]
	switch {
	case name == "eq":
		return f, errors.New("unification with = is not allowed; assign with := or compare with ==")
	case name == "div" || name == "floor" || name == "ceil":
		return f, errors.New("a division must say how it rounds: write floor(a / b) or ceil(a / b)")
	case !allowed:
		return f, fmt.Errorf("the function %.80s is not allowed", name)
	case operands != f.operands:
		return f, fmt.Errorf("%s takes %d arguments, not %d", name, f.operands, operands)
	}
	return f, nil
}
