package policy

import (
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// facts are the ledger's state in the form that decisions need. Records are
// replaced and never changed, so a decision may keep them once it has let go of
// the engine's lock.
type facts struct {
	members    map[string]*member
	subjects   map[string]*subject
	keys       map[pki.KeyID]contracts.Key
	agreements map[uint64]*grant
	contracts  map[contracts.ContractGrant]*grant
	markets    map[string]contracts.Market
	index      index
	policies   *library
	ledgerTime time.Time
	only       string
}

func newFacts(policies *library) *facts {
	return &facts{
		members: map[string]*member{}, subjects: map[string]*subject{}, keys: map[pki.KeyID]contracts.Key{},
		agreements: map[uint64]*grant{}, index: index{}, policies: policies,
	}
}

func (f *facts) apply(change *api.Facts) {
	f.ledgerTime, f.only = change.Time, change.Only
	for _, m := range change.Members {
		f.members[m.Name] = newMember(m)
	}
	for _, s := range change.Subjects {
		f.subjects[s.Name] = newSubject(s)
	}
	for _, k := range change.Keys {
		if k.Public != nil {
			f.keys[k.Public.ID()] = k
		}
	}
	for _, a := range change.Agreements {
		if old := f.agreements[a.ID]; old != nil {
			f.index.remove(old)
		}
		f.agreements[a.ID] = agreementGrant(a)
		f.index.add(f.agreements[a.ID])
	}
	if change.Contracts != nil {
		f.replaceContracts(change.Contracts.Grants)
	}
	if change.Markets != nil {
		f.markets = map[string]contracts.Market{}
		for _, m := range change.Markets.Markets {
			f.markets[m.ID] = m
		}
	}
	if change.Policies != nil {
		f.policies = newLibrary(*change.Policies, f.policies)
	} else if change.Whole {
		f.policies = newLibrary(api.PolicyFacts{}, nil)
	}
}

func (f *facts) replaceContracts(all []contracts.ContractGrant) {
	next := make(map[contracts.ContractGrant]*grant, len(all))
	for _, c := range all {
		c.Until = c.Until.UTC() // so that equal times are equal keys
		if next[c] == nil {
			next[c] = f.contracts[c]
		}
		if next[c] == nil {
			next[c] = contractGrant(c)
			f.index.add(next[c])
		}
	}
	for c, g := range f.contracts {
		if next[c] == nil {
			f.index.remove(g)
		}
	}
	f.contracts = next
}

type member struct {
	contracts.Member
	term *ast.Term
}

var (
	unknownMember  = newMember(contracts.Member{Status: "unknown"})
	unknownSubject = newSubject(contracts.Subject{})
)

func (f *facts) member(name string) *member {
	if m := f.members[name]; m != nil {
		return m
	}
	return unknownMember
}

func newMember(m contracts.Member) *member {
	attributes := ast.NewObject()
	for name, value := range m.Attributes {
		attributes.Insert(ast.StringTerm(name), ast.StringTerm(value))
	}
	return &member{m, ast.ObjectTerm(
		field("name", ast.StringTerm(m.Name)), field("status", word(string(m.Status))),
		field("active", ast.InternedTerm(m.Status == contracts.Active)),
		field("roles", listOf(m.Roles)), field("attributes", ast.NewTerm(attributes)),
	)}
}

func (m *member) asSubject() contracts.Subject { return contracts.Subject{Name: m.Name} }

type subject struct {
	contracts.Subject
	term *ast.Term
}

func newSubject(s contracts.Subject) *subject {
	return &subject{s, ast.ObjectTerm(
		field("name", ast.StringTerm(s.Name)), field("roles", listOf(s.Roles)),
		field("scope", listOf(s.Scope)), field("scoped", ast.InternedTerm(len(s.Scope) > 0)),
	)}
}
