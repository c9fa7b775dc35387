// Package sandbox compiles and runs access policies, whose text anyone may have written.
//
// OPA has no step budget, and lets a few lines exhaust memory inside one call
// that nothing can interrupt. Three things bound a policy here:
//
//   - Its text is small and shallow, which bounds the parser and the compiler.
//   - It cannot build a collection out of values that it has computed, and each
//     function's result is small. So no value doubles, and each step is cheap.
//   - A [Budget] counts the steps.
//
// Each policy has a compiler of its own and no data, so it can read nothing but
// its input.
package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/open-policy-agent/opa/v1/ast"
)

// The rules that a policy may define for the engine to read.
const (
	Deny         = "deny"
	Permit       = "permit"
	TokenSeconds = "token_seconds"
	Conditions   = "conditions"
)

func isOutput(name string) bool {
	return name == Deny || name == Permit || name == TokenSeconds || name == Conditions
}

// Fields lists the members of an input, and those of each member that is an
// object of fixed shape. A misspelt one would make a deny silently not apply.
type Fields map[string][]string

// A Policy is a compiled module. It is safe for concurrent use.
type Policy struct {
	outputs map[string]*Rule
}

// Compile returns the policy, or the first fault in it with its line.
func Compile(source string, input Fields, mayPermit bool) (_ *Policy, err error) {
	defer contain(&err)
	module, err := parse(source)
	if err != nil {
		return nil, err
	}
	defined, err := admit(module, input, mayPermit)
	if err != nil {
		return nil, err
	}
	// The type checker's time has no bound. Were == rewritten as unification, one
	// step could range over two collections at once.
	compiler := ast.NewCompiler().WithCapabilities(capabilities()).WithSkipStages(ast.StageCheckTypes, ast.StageRewriteEquals)
	if compiler.Compile(map[string]*ast.Module{"policy": module}); compiler.Failed() {
		return nil, firstError(compiler.Errors)
	}
	p := &Policy{outputs: map[string]*Rule{}}
	for _, name := range defined {
		p.outputs[name] = NewRule(compiler, module.Package.Path.Append(ast.StringTerm(name)), functions)
	}
	return p, nil
}

// Values returns each value that an output takes for some topic that the resource
// selects, with nil for a topic where it is undefined. It may return values that
// no topic gives, but it never leaves one out.
func (p *Policy) Values(ctx context.Context, output string, input *ast.Term, resource string, budget *Budget) ([]*ast.Term, error) {
	rule := p.outputs[output]
	if rule == nil {
		return []*ast.Term{nil}, nil
	}
	topics := &cases{resource: resource}
	ctx = context.WithValue(ctx, casesKey{}, topics)
	var values []*ast.Term
	for more := true; more; more = topics.next() {
		if len(values) == maxCases {
			return nil, errors.New("it treats too many parts of this pattern differently; ask for a narrower one")
		}
		value, err := rule.Value(ctx, input, budget)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// contain turns a panic in OPA into the failure of one policy.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the evaluator failed: %v", cause)
	}
}

func errorAt(at *ast.Location, format string, args ...any) error {
	if at == nil {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("line %d: %s", at.Row, fmt.Sprintf(format, args...))
}

func firstError(err error) error {
	if all, ok := errors.AsType[ast.Errors](err); ok && len(all) > 0 {
		return errorAt(all[0].Location, "%.200s", all[0].Message)
	}
	return err
}
