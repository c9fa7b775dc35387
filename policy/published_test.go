package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func TestAMembersPolicyOnlyNarrowsItsOwn(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	w.publish(`carrier:deny contains "nobody"`, `factory:
		deny contains sprintf("%s is no sorter", [input.subject.name]) if {
			input.grant.by != "own"
			not "sorter" in input.subject.roles
		}
		deny contains "not at night" if input.time.hour >= 22`, `auditor:permit := true`)
	if d := w.expect("recycler/sorter read factory/bins/1", "agreement"); d.Policy != baseVersion+" factory/b@1" {
		t.Errorf("the version is %q", d.Policy)
	}
	if d := w.expect("recycler read factory/bins/1", "policy", "policy factory/b@1: recycler is no sorter"); d.Agreement != 1 {
		t.Errorf("the denial is %+v", d)
	}
	w.expect("factory read factory/#", "own")
	w.expect("carrier read carrier/x", "policy", "nobody")
	w.expect("recycler read recycler/x", "own")
	w.expect("auditor read factory/bins/1", "no-grant")
	w.expect("recycler read auditor/x", "no-grant")
	w.wait(10 * time.Hour)
	w.expect("factory read factory/#", "policy", "not at night")
	w.publish()
	w.expect("factory read factory/#", "own")
}

func TestADenyIsNotDodged(t *testing.T) {
	w := newWorld(t, reads(1, "factory/open/#", "factory/bins/#"), reads(2, "factory/open/#"))
	w.publish(`factory:deny if { input.member.name == "recycler"; input.action == "read"; matches("factory/bins/secret/#") }`)
	for _, request := range []string{
		"recycler read factory/bins/secret", "recycler read factory/bins/#", "recycler read factory.bins.*.fill",
		"recycler read queue foil:agreement:1", "factory/relay write recycler/agreements/1/factory/bins/secret/1",
	} {
		w.expect(request, "policy")
	}
	w.expect("recycler read factory/bins/1/#", "agreement")
	w.expect("recycler read queue foil:agreement:2", "agreement")
	w.expect("factory/relay write recycler/agreements/1/factory/bins/1", "delivery")
}

// However a policy is phrased, a pattern is permitted only if each topic in it is.
func TestAPatternIsNoMorePermittedThanItsTopics(t *testing.T) {
	topics := []string{"factory"}
	for i := 0; strings.Count(topics[i], "/") < 4; i++ {
		topics = append(topics, topics[i]+"/a", topics[i]+"/b", topics[i]+"/c")
	}
	test := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("%smatches(%q)", rapid.SampledFrom([]string{"", "not "}).Draw(t, "not"), patternIn("factory").Draw(t, "pattern"))
	})
	rule := rapid.Map(rapid.SliceOfN(test, 1, 2), func(tests []string) string { return " if { " + strings.Join(tests, "; ") + " }\n" })
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorld(t)
		policies := []string{":permit" + rule.Draw(rt, "permit") + "permit" + rule.Draw(rt, "permit"), "factory:deny" + rule.Draw(rt, "deny")}
		w.publish(policies...)
		for _, subject := range []string{"factory", "carrier"} {
			asked := patternIn("factory").Draw(rt, "asked")
			d := w.Decide(t.Context(), requestOf(subject+" read "+asked))
			if d.Code == api.DenyError {
				rt.Fatal(d.Reason)
			}
			for _, one := range topics {
				if d.Permit && topic.Match(asked, one) && !w.Decide(t.Context(), requestOf(subject+" read "+one)).Permit {
					rt.Fatalf("under %q, %s may read %s but not %s", policies, subject, asked, one)
				}
			}
		}
	})
}

func TestManySeparatePatternsDoNotMultiply(t *testing.T) {
	var separate, crossing strings.Builder
	for i := range 20 {
		fmt.Fprintf(&separate, "deny if { matches(\"factory/%d/#\"); input.member.name == \"carrier\" }\n", i)
		fmt.Fprintf(&crossing, "deny if { matches(\"factory/%sa/#\"); input.member.name == \"carrier\" }\n", strings.Repeat("+/", i))
	}
	w := newWorld(t)
	w.publish("factory:" + separate.String())
	w.expect("factory read factory/#", "own")
	w.publish("factory:" + crossing.String())
	w.expect("factory read factory/#", "error", "narrower")
	w.expect("factory read factory/a/b", "own")
}

func TestTheConsortiumMayPermitAndDeny(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	w.publish(`:permit contains "auditors see emissions" if { "auditor" in input.member.roles; matches("+/emissions/#") }`,
		`:deny contains "embargo" if { input.member.attributes.country == "DE"; input.grant.by != "own" }`,
		`carrier:deny if input.grant.by == "consortium"`)
	if d := w.expect("auditor read factory/emissions/#", "consortium", "a@1: auditors see emissions"); d.Policy != baseVersion+" a@1 b@1" {
		t.Errorf("the version is %q", d.Policy)
	}
	w.expect("auditor read factory/#", "no-grant")
	w.expect("auditor read +/emissions", "no-owner")
	w.expect("auditor configure queue factory/emissions", "no-grant")
	w.expect("auditor read carrier/emissions", "policy", "carrier/c@1")
	w.expect("recycler read factory/bins/1", "policy", "embargo")
	w.expect("recycler read recycler/x", "own")
	w.publish(":permit := true")
	w.expect("auditor read queue foil:agreement:1", "reserved")
	w.expect("auditor write recycler/agreements/1/factory/bins/1", "reserved")
}

const endless = `n := [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
	deny if { %s; some a in n; some b in n; some c in n; some d in n; some e in n; some f in n; some g in n; a == 10 }`

func TestABrokenPolicyHarmsOnlyItsOwner(t *testing.T) {
	for rules, why := range map[string]string{
		"deny if {":                  "line 2",
		fmt.Sprintf(endless, "true"): "steps",
		fmt.Sprintf(endless, `input.owner.name == "factory"`):   "steps",
		`deny if startswith(input.time.hour, input.owner.name)`: "startswith",
		"deny := 1": "must be true",
		"token_seconds := 1\ntoken_seconds := 2 if input.time.hour": "conflicting",
	} {
		w := newWorld(t, reads(1, "factory/bins/#"), with(reads(2, "carrier/#"), func(a *api.AgreementFact) { a.Provider = "carrier" }))
		w.publish("factory:"+rules, ":deny if false")
		w.expect("recycler read factory/bins/1", "error", "factory/a@1 is broken", why)
		w.expect("factory read factory/x", "error")
		w.expect("factory read carrier/x", "no-grant")
		w.expect("recycler read carrier/x", "agreement")
		w.expect("recycler read recycler/x", "own")
	}
}

func TestAPolicyThatRunsOutOfTimeDenies(t *testing.T) {
	w := newWorld(t)
	w.publish("factory:n := [" + strings.Repeat("1,", 200) + "]\ndeny if n[_] == 2")
	w.expect("factory read factory/x", "own")
	w.policyTime = time.Nanosecond
	w.expect("factory read factory/x", "error", "more than 1ns")
}

func TestABrokenPolicyOfTheConsortiumStopsNoPlant(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	for _, rules := range []string{"permit if {", fmt.Sprintf(endless, "true")} {
		w.publish(":" + rules)
		w.expect("recycler read factory/bins/1", "error", "a@1 is broken")
		w.expect("carrier read factory/bins/1", "no-grant")
		w.expect("factory read factory/x", "own")
	}
	// Nobody gets round one that works by making it fail.
	w.publish(`:deny if startswith(input.context.site, "closed")`)
	r := requestOf("factory read factory/x")
	r.Context = map[string]any{"site": 7}
	if d := w.Decide(t.Context(), r); d.Code != api.DenyError {
		t.Errorf("got %+v", d)
	}
}

func TestPoliciesThatCannotBeReadDeny(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	w.tell(api.Facts{Policies: &api.PolicyFacts{Withheld: []string{"factory"}}})
	w.expect("recycler read factory/bins/1", "error", "factory has policies")
	w.expect("recycler read queue foil:agreement:1", "agreement")
	w.expect("recycler read recycler/x", "own")
}

func TestObligations(t *testing.T) {
	w := newWorld(t, reads(1, "factory/#"))
	w.publish(":token_seconds := 10 * 60", `factory:
		token_seconds := 60 if matches("factory/oven/#")
		conditions contains {"any": [
			{"all": [{"reading": "temperature", "op": ">=", "value": 21.5, "unit": "Cel"}, {"reading": "temperature", "op": "<=", "value": 25, "unit": "Cel"}]},
			{"reading": "door", "op": "==", "value": 0},
		]} if matches("factory/oven/#")`, `factory:conditions contains {"reading": "load", "op": "<", "value": -1} if input.kind == "service"`)
	if o := w.expect("recycler read factory/gate", "agreement").Obligations; o != (api.Obligations{TokenSeconds: 600}) {
		t.Errorf("the gate has %+v", o)
	}
	const want = "((temperature >= 21.5 Cel and temperature <= 25 Cel) or door == 0) and load < -1"
	for _, resource := range []string{"factory/oven/1", "factory/#"} {
		if o := w.expect("recycler read service "+resource, "agreement").Obligations; o.TokenSeconds != 60 || fmt.Sprint(o.Condition) != want {
			t.Errorf("%s has %d s and %v", resource, o.TokenSeconds, o.Condition)
		}
	}
	for rules, why := range map[string]string{
		`token_seconds := 0`:                                                   "from 1 to",
		`token_seconds := "5m"`:                                                "from 1 to",
		`conditions contains {"reading": "t", "op": "<"}`:                      "value",
		`conditions contains {"reading": "t", "op": "=", "value": 1}`:          "op",
		`conditions contains {"reading": "t", "op": "<", "value": 1, "u": ""}`: "unknown member",
		`conditions contains {"any": []}`:                                      "one of three",
	} {
		if err := Check("package p\n"+rules, false); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want %s", rules, err, why)
		}
	}
}

func TestContextIsBounded(t *testing.T) {
	w := newWorld(t)
	w.publish(`factory:deny contains concat("\n", ["from", input.context.ip]) if not net.cidr_contains("10.0.0.0/8", input.context.ip)`)
	for _, c := range []struct {
		ip   any
		code string
	}{
		{"10.1.2.3", "own"}, {"192.0.2.1", "policy"}, {"nonsense", "error"},
		{strings.Repeat("1", 1025), "bad-request"}, {map[string]any{}, "bad-request"}, {[]any{[]any{}}, "bad-request"}, {make([]string, 33), "bad-request"},
	} {
		r := requestOf("factory read factory/x")
		r.Context = map[string]any{"ip": c.ip}
		if d := w.Decide(t.Context(), r); d.Code != c.code || strings.Contains(d.Reason, "\n") {
			t.Errorf("%.40v: got %+v, want %s", c.ip, d, c.code)
		}
	}
}

func TestTheVersionFitsAnEntry(t *testing.T) {
	w := newWorld(t)
	var policies []string
	for range 26 {
		policies = append(policies, "factory:deny if false")
	}
	w.publish(policies...)
	if d := w.expect("factory read factory/x", "own"); len(d.Policy) > entry.MaxField || !strings.Contains(d.Policy, "26-policies@") {
		t.Errorf("the version is %q", d.Policy)
	}
}
