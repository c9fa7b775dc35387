package payload

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A program is a Rego rule. Its input is the payload. If it defines allow, that
// must be true for the message to pass; if it defines output, that is the new payload.
type program struct {
	compiler      *ast.Compiler
	allow, output ast.Ref // Nil if it is not defined.
	costs         *regoCosts
}

var (
	packageLine = regexp.MustCompile(`(?m)^\s*package\s`)
	// regoToken matches a comment, a string, a word or number, or one other character.
	regoToken = regexp.MustCompile(`#[^\n]*|"(?:[^"\\\n]|\\[^\n])*"|` + "`[^`]*`" + `|\.?[0-9][0-9.]*(?:[eE][+-]?[0-9]+)?|\w+|\S`)
)

func (c *compiler) rego(arg *value) (_ step, err error) {
	defer contain(&err)
	if arg.kind != kindText {
		return nil, errors.New(`it takes Rego as text, like: output := {"hot": input.temperature > 30}`)
	}
	source := arg.text()
	if err := screen(source); err != nil {
		return nil, err
	}
	if !packageLine.MatchString(source) {
		source = "package payload " + source // On the same line, so that lines keep their numbers.
	}
	module, err := ast.ParseModuleWithOpts("rego", source, ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: capabilities()})
	if err != nil {
		return nil, regoFault(err)
	}
	// The type checker is left out: nested types can take it exponential time.
	p := &program{compiler: ast.NewCompiler().WithCapabilities(capabilities()).WithSkipStages(ast.StageCheckTypes)}
	if p.compiler.Compile(map[string]*ast.Module{"rego": module}); p.compiler.Failed() {
		return nil, regoFault(p.compiler.Errors)
	}
	if p.costs, err = priceModule(p.compiler.Modules["rego"]); err != nil {
		return nil, err
	}
	defined := func(name string) ast.Ref {
		if ref := module.Package.Path.Append(ast.StringTerm(name)); len(p.compiler.GetRules(ref)) > 0 {
			return ref
		}
		return nil
	}
	if p.allow, p.output = defined("allow"), defined("output"); p.allow == nil && p.output == nil {
		return nil, errors.New("it must define output, the new payload, or allow, whether the message passes")
	}
	c.opaque(p.output != nil)
	return p.run, nil
}

// screen bounds what OPA's parser and compiler are given. The first backtracks at
// each bracket, and some stages of the second are quadratic.
func screen(source string) error {
	const maxTokens, maxNesting = 1500, 8
	tokens, depth := regoToken.FindAllString(source, -1), 0
	if len(tokens) > maxTokens {
		return fmt.Errorf("the Rego has more than %d tokens", maxTokens)
	}
	for _, t := range tokens {
		switch {
		case t == "(" || t == "[" || t == "{":
			if depth++; depth > maxNesting {
				return fmt.Errorf("brackets are nested more than %d deep; name the inner value", maxNesting)
			}
		case t == ")" || t == "]" || t == "}":
			depth = max(depth-1, 0)
		case t == "$":
			return errors.New("template strings are not available; use concat or sprintf")
		case t == `"` || t == "`":
			return errors.New("a string does not end")
		case strings.ContainsAny(t[:1], ".0123456789"):
			if err := checkNumber(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func regoFault(err error) error {
	if all, ok := errors.AsType[ast.Errors](err); ok && len(all) > 0 {
		return regoFaultAt(all[0].Location, all[0].Message)
	}
	if failure, ok := errors.AsType[*topdown.Error](err); ok {
		return regoFaultAt(failure.Location, failure.Message)
	}
	return err
}

func regoFaultAt(at *ast.Location, message string) error {
	if at == nil {
		return fmt.Errorf("%.300s", message)
	}
	return fmt.Errorf("line %d of the Rego: %.300s", at.Row, message)
}

// contain turns a panic, OPA's or a regoMeter's, into the failure of one rule.
func contain(err *error) {
	switch cause := recover().(type) {
	case nil:
	case stop:
		*err = cause.reason
	default:
		*err = fmt.Errorf("the evaluator failed: %v", cause)
	}
}

func (p *program) run(m *message) (err error) {
	defer contain(&err)
	document, err := m.root.generic(&m.work)
	if err != nil {
		return err
	}
	input, err := ast.InterfaceToValue(document)
	if err != nil {
		return err
	}
	meter := &regoMeter{regoCosts: p.costs, work: &m.work}
	meter.weigh(input)
	if p.allow != nil {
		allow, err := p.evaluate(p.allow, input, meter)
		if err != nil {
			return err
		}
		if allow != ast.Boolean(true) {
			return errWithheld
		}
	}
	if p.output == nil {
		return nil
	}
	output, err := p.evaluate(p.output, input, meter)
	if err != nil {
		return err
	}
	if output == nil {
		return errors.New("output is undefined for this payload; a field may be missing")
	}
	meter.weigh(output)
	m.root, err = restore(output, m.root, 0)
	return err
}

// evaluate returns nil if the rule is undefined.
func (p *program) evaluate(rule ast.Ref, input ast.Value, meter *regoMeter) (ast.Value, error) {
	const result = ast.Var("result")
	ctx, store := context.Background(), inmem.New()
	var answers topdown.QueryResultSet
	err := storage.Txn(ctx, store, storage.TransactionParams{}, func(txn storage.Transaction) (err error) {
		answers, err = topdown.NewQuery(ast.NewBody(ast.Equality.Expr(ast.NewTerm(rule), ast.NewTerm(result)))).
			WithCompiler(p.compiler).WithStore(store).WithTransaction(txn).WithInput(ast.NewTerm(input)).
			WithStrictBuiltinErrors(true).WithQueryTracer(meter).Run(ctx)
		return err
	})
	if err != nil || len(answers) == 0 {
		return nil, regoFault(err)
	}
	return answers[0][result].Value, nil
}

// restore converts a result. Whatever equals the original in the same place gets
// its bytes and order back; was may be nil. Numbers keep their digits anywhere.
func restore(result ast.Value, was *value, depth int) (*value, error) {
	if depth > strictjson.MaxDepth {
		return nil, errDepth
	}
	var v *value
	switch r := result.(type) {
	case ast.Object:
		return restoreObject(r, was, depth)
	case ast.Set:
		return restore(r.Sorted(), was, depth)
	case *ast.Array:
		v = &value{kind: kindList, children: make([]child, r.Len())}
		for i := range v.children {
			var old *value
			if was != nil && was.kind == kindList && i < len(was.children) {
				old = was.children[i].value
			}
			item, err := restore(r.Elem(i).Value, old, depth+1)
			if err != nil {
				return nil, err
			}
			v.children[i].value = item
		}
		return unlessSame(v, was), nil
	case ast.String:
		v = &value{kind: kindText, raw: quote(string(r))}
	default:
		var err error
		if v, err = parse([]byte(r.String())); err != nil { // Rego reads .5, and JSON does not.
			return nil, fmt.Errorf("the output holds %.40s: %w", r, err)
		}
	}
	if was != nil && was.kind == v.kind && was.text() == v.text() {
		return was, nil
	}
	return v, nil
}

func restoreObject(result ast.Object, was *value, depth int) (*value, error) {
	places := map[string]int{}
	if was != nil && was.kind == kindObject {
		for i, c := range was.children {
			places[c.name] = i
		}
	}
	kept, added := make([]child, len(places)), []child(nil)
	err := result.Iter(func(key, item *ast.Term) (err error) {
		name, ok := key.Value.(ast.String)
		if !ok {
			return fmt.Errorf("the output has a name of type %s, where JSON needs text", ast.ValueName(key.Value))
		}
		if i, known := places[string(name)]; known {
			kept[i] = was.children[i]
			kept[i].value, err = restore(item.Value, kept[i].value, depth+1)
			return err
		}
		v, err := restore(item.Value, nil, depth+1)
		added = append(added, member(string(name), v))
		return err
	})
	kept = slices.DeleteFunc(kept, func(c child) bool { return c.value == nil })
	return unlessSame(&value{kind: kindObject, children: slices.Concat(kept, added)}, was), err
}

func unlessSame(v, was *value) *value {
	if was != nil && was.kind == v.kind && slices.EqualFunc(v.children, was.children, func(a, b child) bool { return a.value == b.value }) {
		return was
	}
	return v
}
