package policy

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/policy/internal/sandbox"
)

// inputFields is what a published policy may read. docs/policy.md describes it.
var inputFields = sandbox.Fields{
	"subject": {"name", "roles", "scope", "scoped"},
	"member":  memberFields,
	"owner":   memberFields,
	"grant":   {"by", "id", "action", "consumer", "observer", "purpose", "relayed"},
	"time":    {"unix", "date", "weekday", "hour", "minute"},
	"action":  {},
	"kind":    {},
	"via":     {},
	"context": nil,
}

var memberFields = []string{"name", "status", "active", "roles", "attributes"}

// words are the strings that every decision needs, made once.
var words = func() map[string]*ast.Term {
	all := map[string]*ast.Term{}
	for _, w := range []string{
		"subject", "member", "owner", "grant", "action", "kind", "via", "resource", "patterns", "state", "in_force", "stale",
		"name", "roles", "scope", "scoped", "by", "id", "consumer", "observer", "purpose", "relayed",
		"permit", "code", "reason", "read", "write", "queue", "delivery", "agreement", "active", "",
	} {
		all[w] = ast.StringTerm(w)
	}
	return all
}()

func word(s string) *ast.Term {
	if t := words[s]; t != nil {
		return t
	}
	return ast.StringTerm(s)
}

func field(name string, value *ast.Term) [2]*ast.Term { return ast.Item(word(name), value) }

func listOf(texts []string) *ast.Term {
	items := make([]*ast.Term, len(texts))
	for i, text := range texts {
		items[i] = ast.StringTerm(text)
	}
	return ast.ArrayTerm(items...)
}

func textOf(t *ast.Term) string {
	text, _ := t.Value.(ast.String)
	return string(text)
}

func (q *question) baseInput(resource string, under offer) *ast.Term {
	inForce := ast.InternedNullTerm
	if under.state != "" {
		inForce = ast.InternedTerm(under.inForce())
	}
	return ast.ObjectTerm(
		field("subject", q.subject.term), field("member", q.member.term), field("owner", q.owner.term),
		field("action", word(q.Action)), field("resource", ast.StringTerm(resource)), field("via", word(q.via)),
		field("grant", under.term), field("patterns", under.patterns[shelfOf(q.Kind)]),
		field("state", word(string(under.state))), field("in_force", inForce), field("stale", ast.InternedTerm(q.stale != nil)),
	)
}

// publishedInput leaves out the resource: see the sandbox's matches.
func (q *question) publishedInput(under offer) *ast.Term {
	subject, member, action := q.subject, q.member, q.Action
	if q.via == viaDelivery {
		// What a policy keeps from the consumer, no relay may hand to it.
		subject, member, action = newSubject(q.consumer.asSubject()), q.consumer, under.action()
	}
	now := q.now.UTC()
	return ast.ObjectTerm(
		field("subject", subject.term), field("member", member.term), field("owner", q.owner.term),
		field("action", word(action)), field("kind", word(q.Kind)), field("via", word(q.via)),
		field("grant", under.term), field("context", q.context),
		field("time", ast.ObjectTerm(
			field("unix", ast.NewTerm(ast.Number(strconv.FormatInt(now.Unix(), 10)))),
			field("date", ast.StringTerm(now.Format(time.DateOnly))), field("weekday", ast.StringTerm(now.Weekday().String())),
			field("hour", ast.InternedTerm(now.Hour())), field("minute", ast.InternedTerm(now.Minute())),
		)),
	)
}

// maxContext bounds the members of a request's context, and the items of each.
const maxContext = 32

var noContext = ast.ObjectTerm()

func contextTerm(context map[string]any) (*ast.Term, error) {
	if len(context) == 0 {
		return noContext, nil
	}
	if len(context) > maxContext {
		return nil, fmt.Errorf("the context has more than %d members", maxContext)
	}
	object := ast.NewObject()
	for name, value := range context {
		t := contextValue(value)
		if t == nil || len(name) > sandbox.MaxString {
			return nil, fmt.Errorf("%.80q in the context must be a number, a boolean, a string of at most %d bytes, or a list of at most %d of those", name, sandbox.MaxString, maxContext)
		}
		object.Insert(ast.StringTerm(name), t)
	}
	return ast.NewTerm(object), nil
}

func contextValue(value any) *ast.Term {
	switch list := value.(type) {
	case []any:
		return contextList(list)
	case []string:
		return contextList(list)
	}
	return scalar(value)
}

func contextList[T any](list []T) *ast.Term {
	if len(list) > maxContext {
		return nil
	}
	items := make([]*ast.Term, len(list))
	for i, item := range list {
		if items[i] = scalar(item); items[i] == nil {
			return nil
		}
	}
	return ast.ArrayTerm(items...)
}

func scalar(value any) *ast.Term {
	switch v := value.(type) {
	case bool:
		return ast.InternedTerm(v)
	case string:
		if len(v) <= sandbox.MaxString {
			return ast.StringTerm(v)
		}
	case int:
		return scalar(float64(v))
	case int64:
		return scalar(float64(v))
	case json.Number:
		if f, err := v.Float64(); err == nil {
			return scalar(f)
		}
	case float64:
		if !math.IsNaN(v) && !math.IsInf(v, 0) {
			return ast.NewTerm(ast.Number(strconv.FormatFloat(v, 'f', -1, 64)))
		}
	}
	return nil
}
