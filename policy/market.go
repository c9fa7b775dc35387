package policy

import (
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Market returns a market that has not ended. It must not be changed.
func (e *Engine) Market(id string) (contracts.Market, bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.facts.market(id, e.facts.now(e.clock()))
}

func (f *facts) market(id string, now time.Time) (contracts.Market, bool) {
	m, known := f.markets[id]
	if !known || f.member(m.Host()).Status != contracts.Active || !m.Expires.IsZero() && !now.Before(m.Expires) {
		return contracts.Market{}, false
	}
	return m, true
}

// market makes it a question about a market, if it is one.
//
// One binding with + for the writer hears the whole market. That is sound only
// because nobody outside may write on those topics, even in its own namespace.
// Such a pattern has no one owner, so the host's policies bear on it.
func (q *question) market(f *facts) bool {
	id, to, ok := topic.SplitMarket(q.Resource)
	if !ok || q.Kind != api.KindTopic || q.Action == api.ActionConfigure {
		return false
	}
	m, _ := f.market(id, q.now)
	writer, me := topic.Owner(q.Resource), q.member.Name
	// What a member has written is its own, to read or to grant like anything else.
	if q.Action == api.ActionRead && writer != "+" && (writer == me || !m.Has(me) || to != "" && to != me) {
		return false
	}
	q.via, q.owner, q.offers = viaMarket, unknownMember, []offer{{grant: noGrant}}
	if !m.Has(me) {
		return true
	}
	terms := contracts.Terms{Topics: []string{m.AllCalls(), m.Inbox(me) + "/#"}}
	if q.Action == api.ActionWrite {
		terms = contracts.Terms{Publish: true, Topics: []string{m.Calls(me) + "/#", m.Direct(me, "#")}}
	}
	g := newGrant(api.PermitMarket, m.Opened, api.AgreementFact{Agreement: contracts.Agreement{Consumer: me, Version: 1, Expires: m.Expires, Terms: terms}})
	g.title = "market " + id
	if q.owner, q.offers[0].grant = f.member(writer), g; writer == "+" {
		q.owner = f.member(m.Host())
	}
	return true
}
