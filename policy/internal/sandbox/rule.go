package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// A Rule is a prepared query for one rule's value. It is safe for concurrent use.
type Rule struct {
	compiler  *ast.Compiler
	query     ast.Body
	functions map[string]*topdown.Builtin
}

const result = ast.Var("result")

// NewRule prepares a query, which may call the functions besides OPA's own. They
// are never registered with OPA, whose registry the whole process shares.
func NewRule(compiler *ast.Compiler, path ast.Ref, functions map[string]*topdown.Builtin) *Rule {
	return &Rule{compiler, ast.NewBody(ast.Equality.Expr(ast.NewTerm(path), ast.NewTerm(result))), functions}
}

// There is no data, and nothing writes any, so one reader serves every query.
var (
	noData  = inmem.New()
	reading = storage.NewTransactionOrDie(context.Background(), noData)
)

// Value returns the rule's value, or nil if it is undefined. Only a rule that is
// known to be cheap may be given no budget.
func (r *Rule) Value(ctx context.Context, input *ast.Term, budget *Budget) (value *ast.Term, err error) {
	defer contain(&err)
	query := topdown.NewQuery(r.query).WithCompiler(r.compiler).WithStore(noData).WithTransaction(reading).
		WithInput(input).WithBuiltins(r.functions).WithStrictBuiltinErrors(true).WithMetrics(metrics.NoOp())
	if budget != nil {
		// Only its own runs count, and not what is compiled or run between them.
		budget.began = time.Now()
		defer func() { budget.used += time.Since(budget.began) }()
		// The index passes over rules that would fail, and a failure must deny.
		query = query.WithCancel(meter{ctx, budget}).WithIndexing(false)
	}
	err = query.Iter(ctx, func(answer topdown.QueryResult) error {
		value = answer[result]
		return nil
	})
	if budget != nil && budget.spent != nil {
		return nil, budget.spent
	}
	if failure, ok := errors.AsType[*topdown.Error](err); ok {
		return nil, errorAt(failure.Location, "%.200s", failure.Message)
	}
	return value, err
}

const (
	// MaxSteps is how many expressions one [Budget] pays for.
	MaxSteps = 20_000
	// clockEvery is how many steps pass between looks at the clock.
	clockEvery = 64
)

// A Budget is what one owner's policies may spend on one decision. Steps are the
// real limit, since they count the same on a busy machine. Time catches a policy
// whose every step is as dear as a step can be.
type Budget struct {
	Time time.Duration

	steps int
	used  time.Duration
	began time.Time // of the present run
	spent error
}

// A meter charges a budget. OPA asks it before each expression.
type meter struct {
	ctx context.Context
	*Budget
}

func (m meter) Cancel() { m.spent = context.Canceled }

func (m meter) Cancelled() bool {
	m.steps++
	switch {
	case m.spent != nil:
	case m.steps > MaxSteps:
		m.spent = fmt.Errorf("it takes more than %d steps", MaxSteps)
	case m.steps%clockEvery != 0:
	case m.used+time.Since(m.began) > m.Time:
		m.spent = fmt.Errorf("it takes more than %v", m.Time)
	default:
		m.spent = m.ctx.Err()
	}
	return m.spent != nil
}
