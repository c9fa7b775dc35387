package policy

import (
	"cmp"
	"strconv"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Grant is the right that an agreement or a contract gives, as it stands.
// Policies may narrow it: only [Engine.Decide] says what is permitted.
type Grant struct {
	// One of Agreement and Contract is set.
	Agreement, Contract          uint64
	Provider, Consumer, Observer string
	Purpose                      string
	// Publish is set for a right to write, and Relayed for a right to a relay's
	// deliveries in place of the topics.
	Publish, Relayed bool
	// The patterns are shared, and must not be changed.
	Topics, Exchanges, Queues []string

	State   contracts.AgreementState
	InForce bool
	// Why says why it is not in force.
	Why string
	// Drain is set if it has run out, and the consumer may still empty its queue.
	Drain bool
	// Until is when time alone ends or ended it, or zero.
	Until time.Time
}

// Grants are kept on one shelf for each kind of pattern.
const (
	topicShelf = iota
	exchangeShelf
	queueShelf
	shelves
)

func shelfOf(kind string) int {
	switch kind {
	case api.KindExchange:
		return exchangeShelf
	case api.KindQueue:
		return queueShelf
	}
	return topicShelf
}

// A grant is an agreement or, in the same form, one grant of a contract. It never changes.
type grant struct {
	api.AgreementFact
	contract uint64
	// title is its name in a reason.
	title    string
	term     *ast.Term
	patterns [shelves]*ast.Term
	ends     time.Time
	// halted is set if it cannot give direct access, whatever the time.
	halted bool
}

// The grounds that are not on the ledger as grants.
var (
	noGrant         = groundsOf("none")
	ownGrant        = groundsOf(api.PermitOwn)
	consortiumGrant = groundsOf(api.PermitConsortium)
)

var noPatterns = ast.ArrayTerm()

func groundsOf(by string) *grant { return newGrant(by, 0, api.AgreementFact{}) }

func newGrant(by string, id uint64, a api.AgreementFact) *grant {
	g := &grant{
		AgreementFact: a, title: by + " " + strconv.FormatUint(id, 10), ends: a.Ends(),
		halted: a.Relayed || len(a.SuspendedBy) > 0 || !a.Meter.Exhausted.IsZero() || !a.Closed.IsZero(),
	}
	// Every field is always there, since a test of a missing one would not deny.
	g.term = ast.ObjectTerm(
		field("by", word(by)), field("id", ast.UIntNumberTerm(id)), field("action", word(g.action())),
		field("consumer", word(a.Consumer)), field("observer", word(a.Terms.Observer)),
		field("purpose", word(a.Terms.Purpose)), field("relayed", ast.InternedTerm(a.Relayed)),
	)
	for shelf, patterns := range g.shelved() {
		if g.patterns[shelf] = noPatterns; len(patterns) > 0 {
			g.patterns[shelf] = listOf(patterns)
		}
	}
	return g
}

func agreementGrant(a api.AgreementFact) *grant { return newGrant(api.PermitAgreement, a.ID, a) }

func contractGrant(c contracts.ContractGrant) *grant {
	g := newGrant(api.PermitContract, c.Contract, api.AgreementFact{Agreement: contracts.Agreement{
		Provider: topic.Owner(c.Topic), Consumer: c.Member, Version: 1, Expires: c.Until,
		Terms: contracts.Terms{Topics: []string{c.Topic}, Publish: c.Action == contracts.GrantWrite},
	}})
	g.contract = c.Contract
	return g
}

func (g *grant) shelved() [shelves][]string {
	return [shelves][]string{g.Terms.Topics, g.Terms.Exchanges, g.Terms.Queues}
}

func (g *grant) action() string {
	switch {
	case g.Consumer == "":
		return ""
	case g.Terms.Publish:
		return api.ActionWrite
	}
	return api.ActionRead
}

func (g *grant) endedBy(t time.Time) bool { return !g.ends.IsZero() && !t.Before(g.ends) }

// compareGrants puts first those that can give direct access, and among them the longest lasting.
func compareGrants(a, b *grant) int {
	last := func(is bool) int {
		if is {
			return 1
		}
		return 0
	}
	return cmp.Or(
		last(a.halted)-last(b.halted), last(!a.ends.IsZero())-last(!b.ends.IsZero()), b.ends.Compare(a.ends),
		cmp.Compare(a.ID, b.ID), cmp.Compare(a.contract, b.contract),
	)
}

// stateBarred is that of an agreement whose parties cannot use it. See [contracts.Agreement].Barred.
const stateBarred contracts.AgreementState = "barred"

// An offer is a grant as it stands at the moment of a decision.
type offer struct {
	*grant
	// state is empty for grounds that are not on the ledger as grants.
	state  contracts.AgreementState
	barred string
}

// offerOf judges a grant by the members as they are now, so that a vote on one
// member does not have all its agreements fetched again.
func (f *facts) offerOf(g *grant, now time.Time) offer {
	o := offer{grant: g, state: g.StateAt(now)}
	provider, consumer := f.member(g.Provider), f.member(g.Consumer)
	switch {
	case provider.Status != contracts.Active:
		o.barred = "member " + g.Provider + " is " + string(provider.Status)
	case consumer.Status != contracts.Active:
		o.barred = "member " + g.Consumer + " is " + string(consumer.Status)
	case len(g.Terms.Attributes) > 0 && !g.Terms.Admits(consumer.Member):
		o.barred = g.Consumer + " no longer has the certified attributes that the terms ask for"
	}
	// Running out must not give back the queue that a suspension took away.
	switch {
	case o.barred != "":
		o.state = stateBarred
	case len(g.SuspendedBy) > 0:
		o.state = contracts.AgreementSuspended
	}
	return o
}

func (o offer) inForce() bool { return o.state == contracts.AgreementActive }

func (o offer) why(now time.Time) string {
	a := o.Agreement
	a.Barred = o.barred
	_, why := a.InForce(now)
	return why
}

func (o offer) describe(now time.Time) Grant {
	return Grant{
		Agreement: o.ID, Contract: o.contract, Provider: o.Provider, Consumer: o.Consumer, Observer: o.Terms.Observer,
		Purpose: o.Terms.Purpose, Publish: o.Terms.Publish, Relayed: o.Relayed,
		Topics: o.Terms.Topics, Exchanges: o.Terms.Exchanges, Queues: o.Terms.Queues,
		State: o.StateAt(now), InForce: o.inForce(), Why: o.why(now), Until: o.ends,
		Drain: o.ID != 0 && !o.Terms.Publish && (o.state == contracts.AgreementExpired || o.state == contracts.AgreementExhausted),
	}
}
