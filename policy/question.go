package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy/internal/sandbox"
)

// The ways in which a request reaches a resource.
const (
	viaName     = "name"
	viaQueue    = "queue"    // an agreement's queue, which holds its topics
	viaDelivery = "delivery" // an agreement's delivery prefix, before one of its topics
	viaMarket   = "market"   // a market's calls or direct messages
)

// maxOffers bounds the grants that one request is tried under.
const maxOffers = 4

// A question is a request with every fact that bears on it, as of one moment.
type question struct {
	api.AccessRequest
	context *ast.Term
	via     string
	// resources must all be permitted. There are several for an agreement's queue.
	resources []string

	subject       *subject
	member, owner *member
	// consumer is set for a delivery.
	consumer *member
	// offers are the best grounds for a permit, or else the one that explains a denial.
	offers   []offer
	policies *library
	now      time.Time
	stale    error

	consortiumBudget, ownerBudget sandbox.Budget
}

// newQuestion reads a request. If it is malformed, the question says who asked.
func newQuestion(r api.AccessRequest) (q *question, err error) {
	r.Kind = cmp.Or(r.Kind, api.KindTopic)
	q = &question{AccessRequest: r, via: viaName}
	switch {
	case !slices.Contains([]string{api.ActionRead, api.ActionWrite, api.ActionConfigure}, r.Action):
		return q, fmt.Errorf("the action %.40q is not read, write or configure", r.Action)
	case !slices.Contains([]string{api.KindTopic, api.KindExchange, api.KindQueue, api.KindService}, r.Kind):
		return q, fmt.Errorf("the kind %.40q is not topic, exchange, queue or service", r.Kind)
	}
	if q.context, err = contextTerm(r.Context); err == nil {
		q.Resource, err = topic.ParsePattern(r.Resource)
	}
	return q, err
}

// gather looks up what the question needs. Nothing after it reads the facts.
func (q *question) gather(f *facts) {
	q.policies, q.subject, q.member = f.policies, unknownSubject, unknownMember
	if s := f.subjects[q.Subject]; s != nil {
		q.subject, q.member = s, f.member(topic.Owner(q.Subject))
	}
	q.resources = []string{q.Resource}
	if id, ok := topic.QueueAgreement(q.Resource); ok && q.Kind == api.KindQueue {
		g := q.reserve(f, viaQueue, f.agreements[id])
		if len(g.Terms.Topics) > 0 {
			q.Kind, q.resources = api.KindTopic, g.Terms.Topics
		} else {
			q.reserve(f, viaQueue, nil)
		}
		return
	}
	if consumer, id, source, ok := q.delivery(); ok {
		g := f.agreements[id]
		if g != nil && g.Consumer != consumer {
			g = nil
		}
		q.reserve(f, viaDelivery, g)
		q.consumer, q.resources[0] = f.member(consumer), source
		return
	}
	if q.market(f) {
		return
	}
	if q.owner = f.member(topic.Owner(q.Resource)); q.owner == q.member {
		q.offers = []offer{{grant: ownGrant}}
	} else {
		q.offers = f.offers(holding{q.member.Name, q.Action, shelfOf(q.Kind)}, q.Resource, q.now)
	}
}

// delivery takes apart a write under a delivery prefix, or to the bare prefix,
// which the binding of the agreement's queue also selects.
func (q *question) delivery() (consumer string, agreement uint64, source string, ok bool) {
	if q.Kind != api.KindTopic || q.Action != api.ActionWrite {
		return "", 0, "", false
	}
	if consumer, agreement, source, ok = topic.SplitDelivery(q.Resource); ok {
		return consumer, agreement, source, true
	}
	return topic.SplitDelivery(q.Resource + "/")
}

// reserve makes it a question about one agreement, which may be unknown.
func (q *question) reserve(f *facts, via string, g *grant) *grant {
	q.via, q.owner, q.offers = via, unknownMember, []offer{{grant: noGrant}}
	if g != nil && !g.Forgotten(q.now) {
		q.owner, q.offers[0] = f.member(g.Provider), f.offerOf(g, q.now)
	}
	return q.offers[0].grant
}

// offers returns the longest lasting grants in force that cover a resource or,
// if there are none, the one that comes nearest.
func (f *facts) offers(h holding, resource string, now time.Time) (inForce []offer) {
	nearest := offer{grant: noGrant}
	consider := func(g *grant) {
		if g.Forgotten(now) {
			return
		}
		if o := f.offerOf(g, now); nearest.grant == noGrant || !nearest.inForce() && (o.inForce() || nearest.endedBy(now) && !g.endedBy(nearest.ends)) {
			nearest = o
		}
	}
	f.index.covering(h, resource, func(grants []*grant) {
		found := 0
		for _, g := range grants {
			if g.halted || g.endedBy(now) || found == maxOffers {
				break
			}
			if now.Before(g.Starts) {
				continue
			}
			if o := f.offerOf(g, now); o.inForce() {
				inForce, found = append(inForce, o), found+1
			}
		}
		if len(inForce) > 0 || len(grants) == 0 {
			return
		}
		consider(grants[0])
		if i, _ := slices.BinarySearchFunc(grants, haltedFirst, compareGrants); i < len(grants) {
			consider(grants[i])
		}
	})
	if len(inForce) == 0 {
		return []offer{nearest}
	}
	slices.SortFunc(inForce, func(a, b offer) int { return compareGrants(a.grant, b.grant) })
	inForce = slices.Compact(inForce)
	return inForce[:min(len(inForce), maxOffers)]
}

// haltedFirst sorts before every other halted grant.
var haltedFirst = &grant{halted: true}
