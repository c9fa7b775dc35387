package guard

import (
	"cmp"
	"context"
	"errors"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// planOwned puts to the policy all that flows into and out of a subject's or a
// member's queue or exchange.
func (k *keeper) planOwned(ctx context.Context, in *inventory, p *plan, o object, c claim) {
	if reason := cmp.Or(k.revoked(o, c), k.leaks(ctx, in, o, c)); reason != "" {
		k.remove(p, o, reason)
		return
	}
	type lapse struct {
		management.Route
		ruling
	}
	var lapses []lapse
	var ended string // Why another member's messages must not be read any more.
	fed := false
	for _, b := range in.feeds[o] {
		r := k.mayFeed(ctx, in, c, b)
		if fed = fed || !in.final(r); !r.Permit && r.Code != unjudged {
			lapses = append(lapses, lapse{b, r})
		}
		if in.final(r) {
			ended = r.Reason
		}
	}
	for _, b := range c.Parked {
		switch r := k.mayFeed(ctx, in, c, b); {
		case r.Permit:
			fed = true
			k.restore(p, o, b)
		case !in.final(r):
			fed = true
		default:
			// Without a grant, it has merely been long since the agreement ran out.
			if r.Code != api.DenyNoGrant {
				ended = r.Reason
			}
			p.additions = append(p.additions, step{"gave up a binding", []any{o.Kind, o.Name, "key", b.Key}, func(context.Context) error {
				return k.park(o, b, false)
			}})
		}
	}
	// A queue with other sources holds its owner's own messages too, and is spared. A
	// session is not: only its loss tells the client that a subscription is gone.
	if ended != "" && o.Kind == kindQueue && !c.Common && (!fed || isSession(o.Name)) {
		k.remove(p, o, ended)
		return
	}
	for _, l := range lapses {
		k.unbind(p, l.Route, l.Reason, !in.final(l.ruling))
	}
}

// final tells a right that was taken away from one that has paused or run out,
// after which what was received may be kept.
func (in *inventory) final(r ruling) bool {
	return !r.Permit && r.foreign() && !r.passing() && !in.grants[r.Agreement].Drain
}

// mayFeed rules on a binding into an owned object.
func (k *keeper) mayFeed(ctx context.Context, in *inventory, c claim, b management.Route) ruling {
	v := k.vhost
	r := in.onBehalf(c, func(subject string) ruling { return k.mayReceive(ctx, v, subject, b.Source, b.Key) })
	source, claimed := in.claims[object{v.Name, kindExchange, b.Source}]
	if r.Permit || r.Code == unjudged || !claimed || !source.Common {
		return r
	}
	// Under terms to publish, the source's member is the one with the right.
	pushed := in.onBehalf(source, func(subject string) ruling {
		return k.decide(ctx, subject, api.ActionWrite, b.Kind, v.names.Topic(b.Destination))
	})
	if pushed.Permit && pushed.foreign() || pushed.Code == unjudged {
		return pushed
	}
	if pushed.Agreement+pushed.Contract != 0 && r.Agreement+r.Contract == 0 {
		// What arrived that way is the owner's to keep, so this end is never final.
		r.request.Resource, r.Reason = c.Owner, pushed.Reason
	}
	return r
}

func (k *keeper) restore(p *plan, o object, b management.Route) {
	p.additions = append(p.additions, step{"bound again", []any{o.Kind, o.Name, "from", b.Source, "key", b.Key}, func(ctx context.Context) error {
		again := b
		if isSession(o.Name) {
			again.Arguments = nil // MQTT 5's options have types that JSON loses.
		}
		err := k.vhost.api.Bind(ctx, again)
		if _, refused := errors.AsType[*management.StatusError](err); err != nil && !refused {
			return err
		}
		// If the broker refuses, as when the exchange is gone, it always will.
		return errors.Join(err, k.park(o, b, false))
	}})
}

// revoked says why a session must go: whoever had its key chose its subscriptions.
func (k *keeper) revoked(o object, c claim) (reason string) {
	if c.Key == (pki.KeyID{}) || o.Kind != kindQueue || !isSession(o.Name) {
		return ""
	}
	if key, _ := k.guard.facts.Key(c.Key); key.Revoked {
		return "it was last used with a key that is now revoked"
	}
	return ""
}

// leaks says why an object's dead letters, or its unrouted messages, go where its
// owner may not write. RabbitMQ asks about the exchange, and about no topic.
func (k *keeper) leaks(ctx context.Context, in *inventory, o object, c claim) (reason string) {
	arguments := in.objects[o]
	name := map[string]string{kindQueue: "x-dead-letter-exchange", kindExchange: "alternate-exchange"}[o.Kind]
	exchange, set := arguments[name].(string)
	if !set {
		return ""
	}
	topics := k.vhost.pattern("#")
	if key, set := arguments["x-dead-letter-routing-key"].(string); set && o.Kind == kindQueue {
		topics = k.vhost.names.Topic(key)
	}
	r := in.onBehalf(c, func(subject string) ruling {
		if k.vhost.carriesTopics(exchange) {
			return k.decide(ctx, subject, api.ActionWrite, api.KindTopic, topics)
		}
		return k.mayUseExchange(ctx, k.vhost, subject, api.ActionWrite, cmp.Or(exchange, defaultExchange))
	})
	// Arguments cannot be changed, and a pause is no cause for deleting.
	if r.Permit || r.passing() || r.Code == api.DenyInactive {
		return ""
	}
	return "its " + name + " leads where " + c.Owner + " may not write: " + r.Reason
}

// planInjections removes the bindings from a member's exchange into one that carries
// topics, through which it could publish under any key.
func (k *keeper) planInjections(ctx context.Context, in *inventory, p *plan) {
	v := k.vhost
	for _, name := range v.Exchanges {
		for _, b := range in.feeds[object{v.Name, kindExchange, name}] {
			c, claimed := in.claims[object{v.Name, kindExchange, b.Source}]
			if claimed && topic.Owner(c.Owner) != v.member && ctx.Err() == nil {
				k.unbind(p, b, "it lets "+c.Owner+" publish on any topic", false)
			}
		}
	}
}
