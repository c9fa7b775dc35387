package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/rego"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// A crowd is an engine with many agreements, and a request that each permits.
type crowd struct {
	engine   *Engine
	requests []api.AccessRequest
}

// newCrowd spreads n agreements over some consumers, and over some patterns.
func newCrowd(n, consumers, patterns int, policies ...contracts.Policy) crowd {
	c, now := crowd{engine: New(time.Hour)}, time.Now()
	facts := &api.Facts{
		Whole: true, AsOf: now, Policies: &api.PolicyFacts{InForce: policies},
		Members: []contracts.Member{{Name: "factory", Status: contracts.Active}},
	}
	for i := range consumers {
		facts.Members = append(facts.Members, contracts.Member{Name: fmt.Sprint("m", i), Status: contracts.Active})
		facts.Subjects = append(facts.Subjects, contracts.Subject{Name: fmt.Sprint("m", i, "/agent")})
	}
	for i := range n {
		consumer, line := fmt.Sprint("m", i%consumers), fmt.Sprint("factory/lines/", i%patterns)
		facts.Agreements = append(facts.Agreements, with(reads(uint64(i+1), line+"/#"), func(a *api.AgreementFact) {
			a.Consumer, a.Starts, a.Expires = consumer, now, now.Add(time.Hour+time.Duration(i)*time.Second)
		}))
		// A stride keeps the processor's caches from following along.
		at := i * 7919 % n
		c.requests = append(c.requests, api.AccessRequest{
			Subject: fmt.Sprint("m", at%consumers, "/agent"), Action: api.ActionRead, Resource: fmt.Sprint("factory/lines/", at%patterns, "/force"),
		})
	}
	c.engine.Apply(facts)
	return c
}

// BenchmarkDecide sets permits under agreements against the least that OPA can be
// asked. The engine has no cache of decisions, and every agreement is used in
// turn. The subjects take short turns, so that a busy machine slows all alike.
func BenchmarkDecide(b *testing.B) {
	ctx := b.Context()
	minimal, err := rego.New(rego.Query("data.minimal.allow"), rego.Module("minimal.rego", "package minimal\nallow if input.action == \"read\"")).PrepareForEval(ctx)
	if err != nil {
		b.Fatal(err)
	}
	input := map[string]any{"action": "read"}
	permit := func(c crowd) func(int) bool {
		return func(i int) bool { return c.engine.Decide(ctx, c.requests[i%len(c.requests)]).Permit }
	}
	narrowing := contracts.Policy{Owner: "factory", Name: "secret", Source: `package p
		deny if { input.grant.by != "own"; matches("factory/secret/#") }`}
	subjects := []struct {
		name  string
		run   func(int) bool
		spent time.Duration
	}{
		{name: "minimal", run: func(int) bool {
			results, err := minimal.Eval(ctx, rego.EvalInput(input))
			return err == nil && results.Allowed()
		}},
		{name: "100", run: permit(newCrowd(100, 100, 100))},
		{name: "10000", run: permit(newCrowd(10_000, 100, 10_000))},
		{name: "10000-one-consumer", run: permit(newCrowd(10_000, 1, 10_000))},
		{name: "10000-one-pattern", run: permit(newCrowd(10_000, 1, 1))},
		{name: "10000-with-a-policy", run: permit(newCrowd(10_000, 100, 10_000, narrowing))},
	}
	const turn = 500
	done := 0
	for ; b.Loop(); done += turn {
		for s := range subjects {
			began := time.Now()
			for i := range turn {
				if !subjects[s].run(done + i) {
					b.Fatalf("%s denied request %d", subjects[s].name, done+i)
				}
			}
			subjects[s].spent += time.Since(began)
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, s := range subjects {
		b.ReportMetric(float64(s.spent.Nanoseconds())/float64(done), "ns/"+s.name)
	}
	for _, s := range subjects[2:] {
		b.ReportMetric(float64(s.spent)/float64(subjects[0].spent), s.name+"/minimal")
	}
	b.ReportMetric(float64(subjects[2].spent)/float64(subjects[1].spent), "10000/100")
}
