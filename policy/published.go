package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/internal/sandbox"
)

// maxPolicyTime is how long one owner's policies may run for one decision.
const maxPolicyTime = 500 * time.Millisecond

// consortium is the owner of the policies that were voted for.
const consortium = ""

// A published policy is compiled by the first decision that needs it, so only
// those who ask for its owner's resources wait for that.
type published struct {
	contracts.Policy
	label    string
	compiled func() (*sandbox.Policy, error)
}

// Label returns a policy's name and version as decisions give them: "factory/night@3"
// or, for one of the consortium's, "hours@2".
func Label(p contracts.Policy) string {
	return strings.TrimPrefix(fmt.Sprintf("%s/%s@%d", p.Owner, p.Name, p.Version), "/")
}

// A library holds the policies in force. It never changes.
type library struct {
	byOwner  map[string][]*published
	versions map[string]string
	withheld []string
}

// newLibrary keeps what the one before it has compiled.
func newLibrary(all api.PolicyFacts, before *library) *library {
	l := &library{byOwner: map[string][]*published{}, versions: map[string]string{}, withheld: all.Withheld}
	for _, p := range all.InForce {
		next := &published{
			Policy: p, label: Label(p),
			compiled: sync.OnceValues(func() (*sandbox.Policy, error) { return compile(p.Source, p.Owner == consortium) }),
		}
		if before != nil {
			if i := slices.IndexFunc(before.byOwner[p.Owner], func(old *published) bool { return old.Source == p.Source }); i >= 0 {
				next.compiled = before.byOwner[p.Owner][i].compiled
			}
		}
		l.byOwner[p.Owner] = append(l.byOwner[p.Owner], next)
	}
	l.versions[consortium] = versionOf(l.byOwner[consortium])
	for owner, policies := range l.byOwner {
		if owner != consortium {
			l.versions[owner] = versionOf(slices.Concat(l.byOwner[consortium], policies))
		}
	}
	return l
}

func versionOf(policies []*published) string {
	version := baseVersion
	for _, p := range policies {
		version += " " + p.label
	}
	if len(version) > entry.MaxField {
		return fmt.Sprintf("%s %d-policies@%s", baseVersion, len(policies), shortHash(version))
	}
	return version
}

// version names the policies that bear on an owner's resources.
func (l *library) version(owner string) string {
	if version, own := l.versions[owner]; own {
		return version
	}
	return l.versions[consortium]
}

// Check reports why source cannot serve as a member's policy or, if ofConsortium
// is set, as the consortium's. The error names the line where there is one.
func Check(source string, ofConsortium bool) error {
	_, err := compile(source, ofConsortium)
	return err
}

// compile also tries the policy on a plain request, to tell one that can never
// work from one that fails on some requests.
func compile(source string, ofConsortium bool) (*sandbox.Policy, error) {
	p, err := sandbox.Compile(source, inputFields, ofConsortium)
	if err != nil {
		return nil, err
	}
	someone := newMember(contracts.Member{Name: "example", Status: contracts.Active})
	q := question{
		AccessRequest: api.AccessRequest{Action: api.ActionRead, Kind: api.KindTopic}, context: noContext, via: viaName,
		subject: newSubject(someone.asSubject()), member: someone, owner: someone, now: time.Unix(0, 0),
	}
	// The result is kept, so it must not depend on how busy the machine is now.
	t := trial{p, q.publishedInput(offer{grant: ownGrant}), "example/topic", &sandbox.Budget{Time: 20 * maxPolicyTime}}
	ctx := context.Background()
	if _, err = t.denies(ctx); err == nil {
		_, err = t.permits(ctx)
	}
	if err == nil {
		err = t.demands(ctx, new(obligations))
	}
	if err != nil {
		return nil, fmt.Errorf("%w (on a trial request)", err)
	}
	return p, nil
}

// narrow puts a permit to the consortium's policies and the owner's. It returns
// their denial if they have one, and adds to what they demand.
func (q *question) narrow(ctx context.Context, resource string, under offer, demands *obligations) *api.Decision {
	// A consumer's own broker holds only what the provider has chosen to send there.
	if (q.via == viaName || q.via == viaMarket) && slices.Contains(q.policies.withheld, q.owner.Name) {
		return &api.Decision{Code: api.DenyError, Reason: q.owner.Name + " has policies that only it, brokers and auditors may read, and so they cannot be applied here"}
	}
	policies := slices.Concat(q.policies.byOwner[consortium], q.policies.byOwner[q.owner.Name])
	if len(policies) == 0 {
		return nil
	}
	input := q.publishedInput(under)
	for _, p := range policies {
		compiled, err := p.compiled()
		// No vote should stop every plant by mistake. Only a policy that works for
		// nobody is passed over, since an asker might bring about any other failure.
		if err != nil && p.Owner == consortium && under.grant == ownGrant {
			continue
		}
		t := trial{compiled, input, resource, &q.ownerBudget}
		if p.Owner == consortium {
			t.budget = &q.consortiumBudget
		}
		var reason string
		if err == nil {
			reason, err = t.denies(ctx)
		}
		if reason != "" {
			return &api.Decision{Code: api.DenyPolicy, Reason: "policy " + p.label + ": " + reason}
		}
		if err == nil {
			err = t.demands(ctx, demands)
		}
		if err != nil {
			return &api.Decision{Code: api.DenyError, Reason: "policy " + p.label + " is broken: " + plain(err.Error())}
		}
	}
	return nil
}

// consortiumOffer returns grounds for a permit if one of the consortium's policies
// permits all of the resource. One that fails permits nothing.
func (q *question) consortiumOffer(ctx context.Context) (_ offer, permitted bool) {
	for _, p := range q.policies.byOwner[consortium] {
		compiled, err := p.compiled()
		if err != nil {
			continue
		}
		t := trial{compiled, q.publishedInput(offer{grant: noGrant}), q.Resource, &q.consortiumBudget}
		if reason, err := t.permits(ctx); err == nil && reason != "" {
			g := *consortiumGrant
			g.title = "policy " + p.label + ": " + reason
			return offer{grant: &g}, true
		}
	}
	return offer{}, false
}

// A trial puts one request to one published policy.
type trial struct {
	policy   *sandbox.Policy
	input    *ast.Term
	resource string
	budget   *sandbox.Budget
}

// reasons returns what deny or permit says of each part of the resource, with ""
// where it says nothing.
func (t trial) reasons(ctx context.Context, rule string) ([]string, error) {
	values, err := t.policy.Values(ctx, rule, t.input, t.resource, t.budget)
	if err != nil {
		return nil, err
	}
	reasons := make([]string, len(values))
	for i, value := range values {
		items := membersOf(value)
		if len(items) == 0 || value.Value == ast.Boolean(false) {
			continue
		}
		text, isText := items[0].Value.(ast.String)
		if !isText && value.Value != ast.Boolean(true) {
			return nil, errors.New(rule + " must be true, false, or hold reasons in strings")
		}
		if reasons[i] = plain(string(text)); reasons[i] == "" {
			reasons[i] = "it gives no reason"
		}
	}
	return reasons, nil
}

// denies returns a reason if the policy denies any part of the resource.
func (t trial) denies(ctx context.Context) (string, error) {
	reasons, err := t.reasons(ctx, sandbox.Deny)
	if i := slices.IndexFunc(reasons, func(reason string) bool { return reason != "" }); i >= 0 {
		return reasons[i], nil
	}
	return "", err
}

// permits returns a reason if the policy permits every part of the resource.
func (t trial) permits(ctx context.Context) (string, error) {
	reasons, err := t.reasons(ctx, sandbox.Permit)
	if err != nil || slices.Contains(reasons, "") {
		return "", err
	}
	return reasons[0], nil
}

// membersOf returns the items of a set in order, or else the one value, if any.
func membersOf(value *ast.Term) []*ast.Term {
	if value == nil {
		return nil
	}
	if set, ok := value.Value.(ast.Set); ok {
		return set.Slice()
	}
	return []*ast.Term{value}
}

// plain makes a member's text safe for another's terminal and log.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, clip(text, contracts.MaxText))
}

// clip returns at most limit bytes of text, as UTF-8.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
