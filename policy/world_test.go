package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// noon is a Tuesday.
var noon = time.Date(2031, 3, 4, 12, 0, 0, 0, time.UTC)

// A world is an engine whose clock and facts a test sets.
type world struct {
	*Engine
	t   testing.TB
	now time.Time
}

func newWorld(t testing.TB, agreements ...api.AgreementFact) *world {
	w := &world{Engine: New(0), t: t, now: noon}
	w.policyTime = time.Minute // so that a busy machine changes no answer
	w.clock = func() time.Time { return w.now }
	facts := api.Facts{Whole: true, Agreements: agreements, Subjects: []contracts.Subject{
		{Name: "factory/press", Scope: []string{"factory/press/#"}},
		{Name: "factory/relay"},
		{Name: "recycler/sorter", Roles: []string{"sorter"}},
		{Name: "recycler/scale", Scope: []string{"factory/bins/+/weight"}},
		{Name: "carrier/relay"},
	}}
	for _, name := range []string{"factory", "recycler", "carrier", "auditor"} {
		facts.Members = append(facts.Members, contracts.Member{Name: name, Status: contracts.Active})
		facts.Subjects = append(facts.Subjects, contracts.Subject{Name: name})
	}
	facts.Members[1].Attributes = map[string]string{"country": "DE"}
	facts.Members[3].Roles = []string{"auditor"}
	w.tell(facts)
	return w
}

// tell applies facts that a quorum has just signed.
func (w *world) tell(facts api.Facts) {
	facts.AsOf = w.now
	w.Apply(&facts)
}

func (w *world) wait(d time.Duration) {
	w.now = w.now.Add(d)
	w.tell(api.Facts{})
}

// publish replaces the policies. Each is its owner, a colon and its rules.
func (w *world) publish(policies ...string) {
	all := new(api.PolicyFacts)
	for i, text := range policies {
		owner, rules, _ := strings.Cut(text, ":")
		all.InForce = append(all.InForce, contracts.Policy{Owner: owner, Name: string(rune('a' + i)), Version: 1, Source: "package p\n" + rules})
	}
	w.tell(api.Facts{Policies: all})
}

// requestOf reads "subject action [kind] resource".
func requestOf(text string) api.AccessRequest {
	words := strings.Fields(text)
	r := api.AccessRequest{Subject: words[0], Action: words[1], Resource: words[len(words)-1]}
	if len(words) == 4 {
		r.Kind = words[2]
	}
	return r
}

func permits(code string) bool {
	return strings.Contains(" own agreement contract consortium delivery drain market ", " "+code+" ")
}

// expect requires a decision's code, and parts of its reason.
func (w *world) expect(request, code string, parts ...string) api.Decision {
	w.t.Helper()
	d := w.Decide(w.t.Context(), requestOf(request))
	ok := d.Code == code && d.Permit == permits(code) && d.Reason != "" && strings.HasPrefix(d.Policy, baseVersion)
	for _, part := range parts {
		ok = ok && strings.Contains(d.Reason, part)
	}
	if !ok {
		w.t.Errorf("%s: got %+v, want %s %q", request, d, code, parts)
	}
	return d
}

// reads is an agreement by which recycler reads factory's topics for an hour from noon.
func reads(id uint64, topics ...string) api.AgreementFact {
	return api.AgreementFact{Agreement: contracts.Agreement{
		ID: id, Provider: "factory", Consumer: "recycler", Version: 1, Starts: noon, Expires: noon.Add(time.Hour),
		Terms: contracts.Terms{Topics: topics, Purpose: "planning"},
	}}
}

func with(a api.AgreementFact, change func(*api.AgreementFact)) api.AgreementFact {
	change(&a)
	return a
}
