package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// unknownFor is how long a queue outlives the knowledge of its agreement. That
// ends some days after the agreement, but also if the guard is given the wrong key.
const unknownFor = 24 * time.Hour

func (k *keeper) planAgreements(ctx context.Context, in *inventory, p *plan) {
	for _, g := range in.grants {
		k.planAgreement(ctx, in, p, g)
	}
	unknown := map[uint64]time.Time{}
	for o := range in.objects {
		id, ours := topic.QueueAgreement(o.Name)
		if _, known := in.grants[id]; !ours || known || o.Kind != kindQueue {
			continue
		}
		const reason = "its agreement is not among the ledger's facts"
		if k.guard.facts.Stale() == nil {
			unknown[id] = cmp.Or(k.unknown[id], in.taken)
		}
		if in.taken.Sub(cmp.Or(unknown[id], in.taken)) > unknownFor {
			k.remove(p, o, reason)
			continue
		}
		for _, b := range in.feeds[o] {
			k.unbind(p, b, reason, false)
		}
	}
	k.unknown = unknown
}

// planAgreement deletes a queue only on termination. Every other end just stops the
// inflow, and the policy says whether what is left may be read.
func (k *keeper) planAgreement(ctx context.Context, in *inventory, p *plan, g policy.Grant) {
	queue := object{k.vhost.Name, kindQueue, topic.AgreementQueue(g.Agreement)}
	_, exists := in.objects[queue]
	if g.State == contracts.AgreementTerminated {
		if exists {
			k.remove(p, queue, g.Why)
		}
		return
	}
	want, reason, judged := k.wanted(ctx, in, g)
	if !judged {
		return
	}
	same := func(a management.Route) func(management.Route) bool {
		return func(b management.Route) bool { return a.Source == b.Source && a.Key == b.Key }
	}
	for _, b := range in.feeds[queue] {
		if !slices.ContainsFunc(want, same(b)) {
			k.unbind(p, b, reason, false)
		}
	}
	want = slices.DeleteFunc(want, func(b management.Route) bool { return slices.ContainsFunc(in.feeds[queue], same(b)) })
	if len(want) == 0 {
		return
	}
	p.additions = append(p.additions, step{"bound", []any{kindQueue, queue.Name, "consumer", g.Consumer}, func(ctx context.Context) (err error) {
		if !exists {
			err = k.vhost.api.DeclareQueue(ctx, queue.Name, k.queueArguments())
		}
		for _, b := range want {
			if err == nil {
				err = k.vhost.api.Bind(ctx, b)
			}
		}
		return err
	}})
}

// wanted returns the bindings that an agreement's queue is to have now, and why no others.
func (k *keeper) wanted(ctx context.Context, in *inventory, g policy.Grant) (feeds []management.Route, reason string, judged bool) {
	if !g.InForce {
		return nil, g.Why, true
	}
	if !g.Publish && !k.vhost.NoAgreementQueues {
		feeds = k.vhost.feeds(g)
	}
	if len(feeds) > 0 {
		r := in.onBehalf(claim{Owner: g.Consumer, Common: true}, func(subject string) ruling {
			return k.decide(ctx, subject, api.ActionRead, api.KindQueue, topic.AgreementQueue(g.Agreement))
		})
		if !r.Permit || r.Code == api.PermitDrain {
			return nil, r.Reason, r.Code != unjudged
		}
	}
	return feeds, "the terms do not name it", true
}

func (b Broker) queueArguments() map[string]any {
	kind := "classic"
	if b.Quorum {
		kind = "quorum"
	}
	return map[string]any{
		"x-queue-type":       kind,
		"x-max-length":       cmp.Or(b.QueueMessages, DefaultQueueMessages),
		"x-max-length-bytes": int64(cmp.Or(b.QueueMebibytes, DefaultQueueMebibytes)) << 20,
		// To refuse new messages would let a slow consumer fail the provider's publishers.
		"x-overflow": "drop-head",
	}
}
