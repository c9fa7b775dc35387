package policy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

// Decide answers a request. Whatever goes wrong is a denial with its reason.
func (e *Engine) Decide(ctx context.Context, r api.AccessRequest) api.Decision {
	q, malformed := newQuestion(r)
	q.consortiumBudget.Time, q.ownerBudget.Time = e.policyTime, e.policyTime
	clock := e.clock()
	e.mu.RLock()
	q.now, q.stale = e.facts.now(clock), e.stale(clock)
	q.gather(e.facts)
	e.mu.RUnlock()

	var d api.Decision
	switch {
	case q.subject == unknownSubject:
		d = q.under(ctx, offer{grant: noGrant})
	case malformed != nil:
		d = api.Decision{Code: api.DenyBadRequest, Reason: malformed.Error()}
	case ctx.Err() != nil:
		d = api.Decision{Code: api.DenyError, Reason: "the request was given up: " + ctx.Err().Error()}
	default:
		d = q.decide(ctx)
	}
	// Somebody with no part in an agreement learns nothing of it, not even its provider.
	if q.via != viaName && q.via != viaMarket && d.Agreement == 0 {
		q.owner = unknownMember
	}
	d.Policy = q.policies.version(q.owner.Name)
	return d
}

// decide returns the first permit under any offer, or else the first denial.
func (q *question) decide(ctx context.Context) api.Decision {
	first := q.under(ctx, q.offers[0])
	if first.Permit {
		return first
	}
	for _, o := range q.offers[1:] {
		if d := q.under(ctx, o); d.Permit {
			return d
		}
	}
	if q.via == viaName && slices.Contains([]string{api.DenyNoGrant, api.DenyNotInForce, api.DenyRelayed}, first.Code) {
		if o, permitted := q.consortiumOffer(ctx); permitted {
			return q.under(ctx, o)
		}
	}
	return first
}

// under decides on the strength of one offer.
func (q *question) under(ctx context.Context, o offer) (d api.Decision) {
	var demands obligations
	for _, resource := range q.resources {
		var err error
		if d, err = q.base(ctx, resource, o); err != nil {
			return api.Decision{Code: api.DenyError, Reason: fmt.Sprintf("the base policy failed: %v", err)}
		}
		if !d.Permit {
			break
		}
		if denial := q.narrow(ctx, resource, o, &demands); denial != nil {
			d = *denial
			break
		}
	}
	if d.Code != api.DenyReserved && d.Code != api.DenyInactive {
		d.Agreement, d.Contract = o.ID, o.contract
	}
	if !d.Permit {
		return d
	}
	d.Until, d.Obligations = o.ends, demands.joined()
	switch {
	case d.Code == api.PermitDrain:
		d.Until = time.Time{}
	case o.contract != 0:
		d.Code = api.PermitContract
	}
	return d
}
