package policy

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy/internal/sandbox"
)

//go:embed base.rego
var baseSource string

// Base returns the text of the base policy, and its version as decisions name it.
func Base() (source, version string) { return baseSource, baseVersion }

var baseVersion = "base@" + shortHash(baseSource)

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}

// covers(patterns, resource) holds if one of the patterns selects all that the resource does.
var covers = &topdown.Builtin{
	Decl: &ast.Builtin{Name: "covers", Decl: types.NewFunction(types.Args(types.A, types.S), types.B), CanSkipBctx: true},
	Func: func(_ topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
		resource := textOf(operands[1])
		return yield(ast.InternedTerm(operands[0].Value.(*ast.Array).Until(func(pattern *ast.Term) bool {
			return topic.Covers(textOf(pattern), resource)
		})))
	},
}

var baseRule = sync.OnceValues(func() (*sandbox.Rule, error) {
	module, err := ast.ParseModule("base.rego", baseSource)
	if err != nil {
		return nil, err
	}
	capabilities := ast.CapabilitiesForThisVersion()
	capabilities.Builtins = append(capabilities.Builtins, covers.Decl)
	compiler := ast.NewCompiler().WithCapabilities(capabilities)
	if compiler.Compile(map[string]*ast.Module{"base.rego": module}); compiler.Failed() {
		return nil, compiler.Errors
	}
	return sandbox.NewRule(compiler, ast.MustParseRef("data.base.verdict"), map[string]*topdown.Builtin{covers.Decl.Name: covers}), nil
})

// base returns the base policy's decision on one resource under one grant.
func (q *question) base(ctx context.Context, resource string, under offer) (api.Decision, error) {
	rule, err := baseRule()
	if err != nil {
		return api.Decision{}, err
	}
	verdict, err := rule.Value(ctx, q.baseInput(resource, under), nil)
	if err != nil {
		return api.Decision{}, err
	}
	if verdict == nil {
		return api.Decision{}, errors.New("it has no verdict")
	}
	return api.Decision{
		Permit: verdict.Get(word("permit")).Value == ast.Boolean(true),
		Code:   textOf(verdict.Get(word("code"))),
		Reason: q.fill(textOf(verdict.Get(word("reason"))), resource, under),
	}, nil
}

// fill puts the question's words in place of the {names} in a reason.
func (q *question) fill(reason, resource string, under offer) string {
	var out strings.Builder
	out.Grow(2 * len(reason))
	for {
		before, rest, found := strings.Cut(reason, "{")
		if out.WriteString(before); !found {
			return out.String()
		}
		var name string
		name, reason, _ = strings.Cut(rest, "}")
		out.WriteString(q.wordFor(name, resource, under))
	}
}

func (q *question) wordFor(name, resource string, under offer) string {
	switch name {
	case "subject":
		if topic.CheckSubject(q.Subject) != nil {
			return fmt.Sprintf("%.80q", q.Subject)
		}
		return q.Subject
	case "member":
		return q.member.Name
	case "member-status":
		return string(q.member.Status)
	case "owner":
		return q.owner.Name
	case "owner-status":
		return string(q.owner.Status)
	case "action":
		return q.Action
	case "resource":
		if q.Kind != api.KindTopic {
			return q.Kind + " " + resource
		}
		return resource
	case "grant":
		return under.title
	case "queue":
		return topic.AgreementQueue(under.ID)
	case "why":
		return under.why(q.now)
	case "stale":
		return q.stale.Error()
	}
	return name
}
