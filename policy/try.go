package policy

import (
	"cmp"
	"context"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Scenario is a request, and as much of a ledger as it takes to decide it.
type Scenario struct {
	api.AccessRequest
	// Roles and Scope are the subject's.
	Roles, Scope []string
	// MemberRoles and Attributes are what the consortium has certified of its member.
	MemberRoles []string
	Attributes  map[string]string
	// Unless NoAgreement is set, agreement 1 grants the request, for the Purpose.
	NoAgreement bool
	Purpose     string
	// Time is the present if it is zero.
	Time time.Time
}

// Try decides a scenario under one policy, with no ledger. The policy is the
// consortium's if ofConsortium is set, and otherwise that of the resource's owner.
func Try(ctx context.Context, name, source string, ofConsortium bool, s Scenario) api.Decision {
	if s.Time.IsZero() {
		s.Time = time.Now()
	}
	member, owner := topic.Owner(s.Subject), topic.Owner(topic.FromWire(s.Resource))
	tried := contracts.Policy{Owner: owner, Name: name, Version: 1, Source: source}
	if ofConsortium {
		tried.Owner = consortium
	}
	facts := &api.Facts{Whole: true, AsOf: s.Time, Policies: &api.PolicyFacts{InForce: []contracts.Policy{tried}}}
	if topic.CheckMember(owner) == nil {
		facts.Members = []contracts.Member{{Name: owner, Status: contracts.Active}}
	}
	if topic.CheckSubject(s.Subject) == nil {
		facts.Members = append(facts.Members, contracts.Member{Name: member, Status: contracts.Active, Roles: s.MemberRoles, Attributes: s.Attributes})
		facts.Subjects = []contracts.Subject{{Name: s.Subject, Roles: s.Roles, Scope: s.Scope}}
	}
	if all := []string{owner + "/#"}; !s.NoAgreement {
		facts.Agreements = []api.AgreementFact{{Agreement: contracts.Agreement{
			ID: 1, Provider: owner, Consumer: member, Version: 1,
			Terms: contracts.Terms{Topics: all, Exchanges: all, Queues: all, Publish: s.Action == api.ActionWrite, Purpose: cmp.Or(s.Purpose, "testing")},
		}}}
	}
	e := New(0)
	e.clock = func() time.Time { return s.Time }
	e.Apply(facts)
	return e.Decide(ctx, s.AccessRequest)
}
