package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func TestTheBasePolicy(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#", "factory/lines/+/state"),
		with(reads(2, "factory/orders/+"), func(a *api.AgreementFact) { a.Terms.Publish = true }),
		with(reads(3), func(a *api.AgreementFact) {
			a.Terms.Exchanges, a.Terms.Queues = []string{"factory/news"}, []string{"factory/jobs/+"}
		}))
	for request, code := range map[string]string{
		"factory read factory/#":               "own",
		"factory write factory.press.force":    "own",
		"factory configure queue factory/jobs": "own",
		"factory/press write factory/press/a":  "own",
		"factory/press read factory/#":         "out-of-scope",
		"factory/press read queue factory/x":   "out-of-scope",

		"recycler read factory/bins":                "agreement",
		"recycler/sorter read factory.bins.*.fill":  "agreement",
		"recycler read factory/lines/+/state":       "agreement",
		"recycler read service factory/bins/1":      "agreement",
		"recycler read factory/lines/1/#":           "no-grant",
		"recycler read factory/#":                   "no-grant",
		"recycler read factory/+/1":                 "no-grant",
		"recycler read factory/binsx":               "no-grant",
		"recycler write factory/bins/1":             "no-grant",
		"carrier read factory/bins/1":               "no-grant",
		"factory read recycler/bins":                "no-grant",
		"auditor read factory/bins/1":               "no-grant",
		"recycler/scale read factory/bins/1/weight": "agreement",
		"recycler/scale read factory/bins/#":        "out-of-scope",

		"recycler write factory/orders/7":          "agreement",
		"recycler read factory/orders/7":           "no-grant",
		"recycler read exchange factory.news":      "agreement",
		"recycler read queue factory/jobs/1":       "agreement",
		"recycler read queue factory/news":         "no-grant",
		"recycler read factory/news":               "no-grant",
		"recycler read exchange factory/bins":      "no-grant",
		"recycler write exchange factory/news":     "no-grant",
		"recycler configure exchange factory/news": "no-grant",

		"factory read #":              "no-owner",
		"factory read +/bins":         "no-owner",
		"factory read nobody/x":       "no-owner",
		"factory read Factory/x":      "no-owner",
		"factory/ghost read factory/": "unknown-subject",
		"nobody read nobody/x":        "unknown-subject",
		"nobody fly a/#/b":            "unknown-subject",
		"factory fly factory/x":       "bad-request",
		"factory read file factory/x": "bad-request",
		"factory read factory/#/x":    "bad-request",
	} {
		w.expect(request, code)
	}
	d := w.expect("recycler/sorter read factory/bins/#", "agreement", "agreement 1 lets recycler read factory/bins/#")
	if d.Agreement != 1 || !d.Until.Equal(noon.Add(time.Hour)) || d.Policy != baseVersion {
		t.Errorf("the permit is %+v", d)
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if d := w.Decide(gone, requestOf("factory read factory/x")); d.Permit || d.Code != api.DenyError {
		t.Errorf("a request that was given up got %+v", d)
	}
	if d := New(0).Decide(t.Context(), requestOf("factory read factory/x")); d.Permit {
		t.Errorf("an engine with no facts gave %+v", d)
	}
}

func TestEachWayThatARightEnds(t *testing.T) {
	for _, c := range []struct {
		why    string
		drain  bool
		change func(*api.AgreementFact)
	}{
		{"it starts at", false, func(a *api.AgreementFact) { a.Starts = noon.Add(time.Second) }},
		{"terminated at", false, func(a *api.AgreementFact) { a.Terminates = noon }},
		{"suspended by factory", false, func(a *api.AgreementFact) { a.SuspendedBy = []string{"factory"} }},
		{"certified attributes", false, func(a *api.AgreementFact) { a.Terms.Attributes = map[string]string{"country": "FR"} }},
		{"expired at", true, func(a *api.AgreementFact) { a.Expires = noon }},
		{"budget ran out", true, func(a *api.AgreementFact) { a.Meter.Exhausted = noon }},
		{"quota ran out", true, func(a *api.AgreementFact) { a.Terms.Quota, a.Meter = 5, contracts.Meter{Billed: 5, Exhausted: noon} }},
		{"expired at", false, func(a *api.AgreementFact) { a.Expires, a.SuspendedBy = noon, []string{"factory"} }},
	} {
		w := newWorld(t, reads(1, "factory/bins/#"))
		w.expect("recycler read queue foil:agreement:1", "agreement")
		changed := w.Changed()
		w.tell(api.Facts{Agreements: []api.AgreementFact{with(reads(1, "factory/bins/#"), c.change)}})
		<-changed
		if d := w.expect("recycler read factory/bins/1", "not-in-force", c.why); d.Agreement != 1 {
			t.Errorf("%s: the denial names agreement %d", c.why, d.Agreement)
		}
		w.expect("factory/relay write recycler/agreements/1/factory/bins/1", "not-in-force", c.why)
		w.expect("recycler read queue foil:agreement:1", map[bool]string{true: "drain", false: "not-in-force"}[c.drain])
		if g := w.Grants(); len(g) != 1 || g[0].InForce || g[0].Drain != c.drain || !strings.Contains(g[0].Why, c.why) {
			t.Errorf("%s: the grants are %+v", c.why, g)
		}
	}
}

func TestTimeIsTheLaterOfTheLedgersAndTheClocks(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	w.wait(time.Hour - time.Millisecond)
	w.expect("recycler read factory/bins/1", "agreement")
	w.wait(time.Millisecond)
	w.expect("recycler read factory/bins/1", "not-in-force", "expired")
	w.wait(api.EndedKept + time.Second)
	w.expect("recycler read factory/bins/1", "no-grant")
	w.expect("recycler read queue foil:agreement:1", "reserved")
	if g := w.Grants(); len(g) != 0 {
		t.Errorf("long after its end there is still %+v", g)
	}

	w = newWorld(t, reads(1, "factory/bins/#"))
	w.tell(api.Facts{Time: noon.Add(time.Hour)})
	w.expect("recycler read factory/bins/1", "not-in-force", "expired")
}

func TestMembersThatAreNotActive(t *testing.T) {
	for _, status := range []contracts.Status{contracts.Suspended, contracts.Removed} {
		w := newWorld(t, reads(1, "factory/bins/#"))
		w.tell(api.Facts{Members: []contracts.Member{{Name: "factory", Status: status}}})
		w.expect("factory/press write factory/press/a", "member-inactive", string(status))
		w.expect("recycler read factory/bins/1", "owner-inactive", string(status))
		w.expect("recycler read queue foil:agreement:1", "owner-inactive")
		w.expect("recycler read recycler/#", "own")
		if s, _ := w.Subject("factory/press"); s.Unusable == nil || w.Grants()[0].InForce {
			t.Errorf("with factory %s, its press is %+v and the grants %+v", status, s, w.Grants())
		}
	}
}

func TestStaleFactsKeepOnlyWhatIsOwn(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	w.publish(`:permit if "auditor" in input.member.roles`, `factory:deny if matches("factory/secret")`)
	w.now = noon.Add(DefaultStaleAfter)
	w.expect("recycler read factory/bins/1", "agreement")
	w.now = w.now.Add(time.Millisecond)
	// A node that repeats an old checkpoint renews nothing.
	w.Apply(&api.Facts{AsOf: noon})
	for _, request := range []string{
		"recycler read factory/bins/1", "recycler read queue foil:agreement:1", "auditor read factory/bins/1",
		"factory write recycler/agreements/1/factory/bins/1",
	} {
		w.expect(request, "stale", "2031-03-04T12:00:00Z")
	}
	w.expect("factory/press write factory/press/a", "own")
	w.expect("factory read factory/secret", "policy")
	changed := w.Changed()
	w.wait(0)
	<-changed
	w.expect("recycler read factory/bins/1", "agreement")

	// With the local clock an hour behind, silence still shows.
	w.Apply(&api.Facts{AsOf: w.now.Add(time.Hour)})
	if w.now = w.now.Add(DefaultStaleAfter + time.Second); w.Stale() == nil {
		t.Error("facts from the future never grow stale")
	}
}

func TestQueuesAndDeliveriesOfAgreements(t *testing.T) {
	w := newWorld(t, with(reads(1, "factory/bins/#"), func(a *api.AgreementFact) { a.Relayed, a.Terms.Observer = true, "carrier/relay" }),
		with(reads(2, "factory/orders"), func(a *api.AgreementFact) { a.Terms.Publish = true }),
		with(reads(3, "recycler/#"), func(a *api.AgreementFact) { a.Provider, a.Consumer, a.Terms.Publish = "recycler", "auditor", true }))
	w.publish(`factory:deny if false`)
	w.expect("recycler read factory/bins/1", "relayed", "foil:agreement:1")
	w.expect("recycler/sorter read queue foil:agreement:1", "agreement")
	w.expect("recycler/scale read queue foil:agreement:1", "out-of-scope")
	w.expect("factory/relay write recycler/agreements/1/factory/bins/1", "delivery")
	w.expect("carrier/relay write recycler.agreements.1.factory.bins.1", "delivery")
	w.expect("factory/press write recycler/agreements/1/factory/bins/1", "out-of-scope")
	w.expect("recycler read recycler/agreements/1/#", "own")
	w.expect("auditor write recycler/other", "agreement")

	for _, format := range []string{
		"carrier read queue foil:agreement:%d", "factory read queue foil:agreement:%d",
		"recycler write queue foil:agreement:%d", "recycler configure queue foil:agreement:%d",
		"carrier write recycler/agreements/%d/factory/bins/1", "recycler write recycler/agreements/%d/factory/bins/1",
		"auditor write recycler/agreements/%d/factory/bins/1", "auditor write recycler/agreements/%d",
		"factory write carrier/agreements/%d/factory/bins/1", "factory write recycler/agreements/%d/factory/other",
	} {
		if real, none := w.expect(fmt.Sprintf(format, 1), "reserved"), w.expect(fmt.Sprintf(format, 9), "reserved"); real != none {
			t.Errorf("%s tells an agreement from none: %+v and %+v", format, real, none)
		}
	}
	w.expect("recycler read queue foil:agreement:2", "reserved")
	// One who publishes under an agreement can be answered under it, and only on its topics.
	w.expect("factory write recycler/agreements/2/factory/orders", "delivery")
	w.expect("factory write recycler/agreements/2/factory/bins/1", "reserved")
}

func TestTheBestOfManyGrants(t *testing.T) {
	var all []api.AgreementFact
	for i := range uint64(300) {
		all = append(all, with(reads(i+1, "factory/bins/#"), func(a *api.AgreementFact) {
			a.Expires = noon.Add(100 * time.Hour)
			switch i % 5 {
			case 0:
				a.Terminates = noon.Add(-time.Hour)
			case 1:
				a.Starts = noon.Add(50 * time.Hour)
			case 2:
				a.SuspendedBy = []string{"factory"}
			case 3:
				a.Relayed = true
			case 4:
				a.Terms.Attributes = map[string]string{"country": "FR"}
			}
		}))
	}
	longer := with(reads(402, "factory/+/1"), func(a *api.AgreementFact) { a.Expires, a.Terms.Purpose = noon.Add(2*time.Hour), "marketing" })
	w := newWorld(t, append(all, reads(401, "factory/bins/#"), longer)...)
	if d := w.expect("recycler read factory/bins/1", "agreement"); d.Agreement != 402 {
		t.Errorf("agreement %d is not the longest lasting", d.Agreement)
	}
	w.publish(`factory:deny if input.grant.purpose == "marketing"`)
	if d := w.expect("recycler read factory/bins/1", "agreement"); d.Agreement != 401 {
		t.Errorf("agreement %d was chosen against the policy", d.Agreement)
	}
	w.expect("recycler read factory/lines/1", "policy")
	w.wait(3 * time.Hour)
	w.expect("recycler read factory/bins/2", "not-in-force")
}

func TestContractGrants(t *testing.T) {
	w := newWorld(t)
	granted := contracts.ContractGrant{Contract: 7, Member: "carrier", Action: "write", Topic: "factory/gate/+", Until: noon.Add(time.Minute)}
	for range 2 {
		w.tell(api.Facts{Contracts: &api.ContractFacts{Grants: []contracts.ContractGrant{granted, granted}}})
	}
	if d := w.expect("carrier write factory/gate/1", "contract", "contract 7"); d.Contract != 7 || d.Agreement != 0 || !d.Until.Equal(granted.Until) {
		t.Errorf("the permit is %+v", d)
	}
	w.expect("carrier read factory/gate/1", "no-grant")
	if g := w.Grants(); len(g) != 1 || g[0].Contract != 7 || !g[0].InForce || !g[0].Publish {
		t.Errorf("the grants are %+v", g)
	}
	w.wait(time.Minute)
	w.expect("carrier write factory/gate/1", "not-in-force", "expired")
	w.tell(api.Facts{Contracts: new(api.ContractFacts)})
	w.expect("carrier write factory/gate/1", "no-grant")
}

func patternIn(owner string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		levels := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "+"}), 0, 3).Draw(t, "levels")
		return strings.Join(append([]string{owner}, levels...), "/") + rapid.SampledFrom([]string{"", "/#"}).Draw(t, "rest")
	})
}

func TestTheIndexAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w, topics := newWorld(t), map[uint64][]string{}
		for range 8 {
			id := rapid.Uint64Range(1, 4).Draw(rt, "id")
			topics[id] = rapid.SliceOfNDistinct(patternIn("factory"), 1, 2, rapid.ID).Draw(rt, "topics")
			w.tell(api.Facts{Agreements: []api.AgreementFact{reads(id, topics[id]...)}})
			asked := patternIn("factory").Draw(rt, "asked")
			covered := false
			for _, patterns := range topics {
				covered = covered || slices.ContainsFunc(patterns, func(p string) bool { return topic.Covers(p, asked) })
			}
			if d := w.Decide(t.Context(), requestOf("recycler read "+asked)); d.Permit != covered {
				rt.Fatalf("with %v, %s got %+v", topics, asked, d)
			}
		}
	})
}

// The index only saves time. Offered the wrong grant, the Rego still says no.
func TestTheRegoDoesNotTrustTheIndex(t *testing.T) {
	w := newWorld(t, reads(1, "factory/bins/#"))
	for request, want := range map[string]bool{
		"recycler read factory/bins/1": true, "recycler read factory/other": false,
		"recycler write factory/bins/1": false, "carrier read factory/bins/1": false,
	} {
		q, _ := newQuestion(requestOf(request))
		q.now = noon
		q.gather(w.facts)
		if d := q.under(t.Context(), w.facts.offerOf(w.facts.agreements[1], noon)); d.Permit != want {
			t.Errorf("%s under agreement 1: %+v", request, d)
		}
		if d := q.under(t.Context(), offer{grant: ownGrant}); d.Permit {
			t.Errorf("%s as its own: %+v", request, d)
		}
	}
}
