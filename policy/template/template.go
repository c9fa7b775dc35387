// Package template evaluates contract templates, which are Rego modules, inside
// consensus. It implements the rules' evaluator on OPA.
//
// OPA has no step budget, falls back to floating point, and lets a few lines
// exhaust memory. A timeout would make nodes disagree. So a template is admitted
// only if it keeps to a subset whose cost can be read off its text:
//
//   - Each rule has one definition, with an optional default and else chain, and
//     none refers to itself.
//   - Each variable is given one value with := before it is used, so nothing
//     iterates and no expression has two answers.
//   - Numbers are 64-bit integers. Overflow is a failure, as is arithmetic on, or
//     ordering of, anything else.
//   - No function makes a string or a collection.
//   - With every rule and variable written out in full, the text is within a
//     budget, so neither work nor values can double their way out of it.
//
// Everything here is part of the ledger's rules: a change that admits another
// template, or gives another outcome, splits the nodes. docs/contracts.md is the
// reference for authors.
package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/counterfoil/counterfoil/contracts"
)

const (
	packageName = "contract"
	entryRule   = "outcome"

	cached = 128
)

// An Evaluator admits and runs templates. It is safe for concurrent use.
type Evaluator struct {
	// compiled holds only successes, and evaluation writes nothing to them, so a
	// hit and a miss give the same result.
	compiled *lru.Cache[[32]byte, *ast.Compiler]
}

var _ contracts.Evaluator = (*Evaluator)(nil)

// New returns an evaluator with an empty cache.
func New() *Evaluator {
	compiled, _ := lru.New[[32]byte, *ast.Compiler](cached) // It fails only for a size below 1.
	return &Evaluator{compiled}
}

// Check reports why source is not an admissible template, with the line.
func (e *Evaluator) Check(source string) (err error) {
	defer contain(&err)
	_, err = e.compile(source)
	return err
}

// Evaluate returns the value of the template's rule "outcome" as JSON, or nil if
// it is undefined. Input is JSON whose numbers are all 64-bit integers.
func (e *Evaluator) Evaluate(source string, input []byte) (outcome []byte, err error) {
	defer contain(&err)
	compiler, err := e.compile(source)
	if err != nil {
		return nil, err
	}
	term, err := decode(input)
	if err != nil {
		return nil, fmt.Errorf("the input: %w", err)
	}
	value, err := run(compiler, term)
	if value == nil {
		return nil, err
	}
	return encode(value)
}

// contain turns a panic in OPA into the failure of one template.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the evaluator failed: %v", cause)
	}
}

func (e *Evaluator) compile(source string) (*ast.Compiler, error) {
	hash := sha256.Sum256([]byte(source))
	if compiler, known := e.compiled.Get(hash); known {
		return compiler, nil
	}
	module, err := parse(source)
	if err != nil {
		return nil, err
	}
	if err := admit(module); err != nil {
		return nil, err
	}
	// OPA's type checker is left out because it grows stricter from release to
	// release, and what was admitted once must compile for ever.
	compiler := ast.NewCompiler().WithCapabilities(capabilities()).WithSkipStages(ast.StageCheckTypes)
	if compiler.Compile(map[string]*ast.Module{packageName: module}); compiler.Failed() {
		return nil, firstError(compiler.Errors)
	}
	e.compiled.Add(hash, compiler)
	return compiler, nil
}

func run(compiler *ast.Compiler, input *ast.Term) (*ast.Term, error) {
	const result = ast.Var("result")
	entry := ast.RefTerm(ast.VarTerm("data"), ast.StringTerm(packageName), ast.StringTerm(entryRule))
	ctx, store := context.Background(), inmem.New()
	var answers topdown.QueryResultSet
	err := storage.Txn(ctx, store, storage.TransactionParams{}, func(txn storage.Transaction) (err error) {
		// Optimisations are off: one that skips an expression would also skip its
		// overflow, and which are skipped is OPA's to change.
		answers, err = topdown.NewQuery(ast.NewBody(ast.Equality.Expr(entry, ast.NewTerm(result)))).
			WithCompiler(compiler).WithStore(store).WithTransaction(txn).WithInput(input).
			WithBuiltins(checkedBuiltins).WithStrictBuiltinErrors(true).
			WithIndexing(false).WithEarlyExit(false).
			Run(ctx)
		return err
	})
	if failure, ok := errors.AsType[*topdown.Error](err); ok && failure.Location != nil {
		return nil, errorAt(failure.Location, "%s", failure.Message)
	}
	if err != nil || len(answers) == 0 {
		return nil, err
	}
	if len(answers) > 1 {
		return nil, errors.New("the template has more than one outcome")
	}
	return answers[0][result], nil
}

func errorAt(at *ast.Location, format string, args ...any) error {
	if at == nil {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("line %d: %s", at.Row, fmt.Sprintf(format, args...))
}

// firstError restates OPA's list of errors as one line.
func firstError(err error) error {
	if all, ok := errors.AsType[ast.Errors](err); ok && len(all) > 0 {
		return errorAt(all[0].Location, "%s", all[0].Message)
	}
	return err
}
