package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// maxAdditions is how many things one sweep makes, so that the next removal never waits long.
const maxAdditions = 64

// A keeper brings one vhost's queues and bindings into line.
type keeper struct {
	*site
	vhost *vhost
	// unbound counts, for each binding, the sweeps in a row that have removed it.
	unbound map[routeID]int
	// unknown holds the time since which each agreement with a queue has been unknown.
	unknown map[uint64]time.Time
}

// A routeID identifies a binding.
type routeID struct{ source, key, id, kind, destination string }

func idOf(b management.Route) routeID { return routeID{b.Source, b.Key, b.ID, b.Kind, b.Destination} }

// An inventory is a vhost as one sweep found it.
type inventory struct {
	taken time.Time
	// objects are the queues and exchanges, with their arguments.
	objects map[object]map[string]any
	// feeds are the bindings, by their destination.
	feeds  map[object][]management.Route
	claims map[object]claim
	grants map[uint64]policy.Grant // By agreement.
	// subjects are those that have logged in, by member.
	subjects map[string][]string
}

func (in *inventory) hasSession(client object) bool {
	return slices.ContainsFunc(sessionQueues(client.Name), func(queue string) bool {
		_, exists := in.objects[object{client.Vhost, kindQueue, queue}]
		return exists
	})
}

// A plan is what a sweep is to do.
type plan struct {
	removals, additions []step
	unbound             map[routeID]int
}

// A step is done once its function succeeds, and is then logged.
type step struct {
	what  string
	attrs []any
	do    func(context.Context) error
}

func (k *keeper) sweep(ctx context.Context) (acted bool, err error) {
	p := &plan{unbound: map[routeID]int{}}
	in, err := k.look(ctx, p)
	if err != nil {
		return false, err
	}
	if err = k.forget(in); k.Observe {
		return false, err
	}
	deciding, shares := withShares(ctx, slices.Collect(maps.Values(in.grants)))
	k.planAgreements(deciding, in, p)
	for o, c := range in.claims {
		if _, exists := in.objects[o]; exists {
			k.planOwned(deciding, in, p, o, c)
		}
	}
	k.planInjections(ctx, in, p)
	if ctx.Err() != nil {
		return false, ctx.Err() // Its denials meant nothing.
	}
	k.unbound = p.unbound
	run := func(s step) error {
		if err := s.do(ctx); err != nil {
			return fmt.Errorf("not yet %s: %w", s.what, err)
		}
		k.log.Info(s.what, append([]any{"vhost", k.vhost.Name}, s.attrs...)...)
		return nil
	}
	err = errors.Join(err, each(p.removals, run), each(p.additions[:min(len(p.additions), maxAdditions)], run), shares.err())
	return len(p.removals)+len(p.additions) > 0, err
}

func (k *keeper) look(ctx context.Context, p *plan) (*inventory, error) {
	v := k.vhost
	in := &inventory{
		taken: time.Now(), objects: map[object]map[string]any{}, feeds: map[object][]management.Route{},
		claims: k.claims.All(), grants: map[uint64]policy.Grant{}, subjects: map[string][]string{},
	}
	exchanges, err := v.api.Exchanges(ctx)
	if err != nil {
		return nil, err
	}
	queues, err := v.api.Queues(ctx)
	if err != nil {
		return nil, err
	}
	bindings, err := v.api.Routes(ctx)
	if err != nil {
		return nil, err
	}
	for _, x := range exchanges {
		in.objects[object{v.Name, kindExchange, x.Name}] = x.Arguments
	}
	for _, q := range queues {
		in.objects[object{v.Name, kindQueue, q.Name}] = q.Arguments
	}
	for _, b := range bindings {
		to := object{v.Name, b.Kind, b.Destination}
		in.feeds[to] = append(in.feeds[to], b)
	}
	for o := range in.claims {
		if o.Vhost != v.Name {
			delete(in.claims, o)
		}
	}
	for _, g := range k.guard.facts.Grants() {
		if g.Agreement != 0 {
			in.grants[g.Agreement] = g
		}
	}
	for _, who := range k.logins.All() {
		member := topic.Owner(who.Subject)
		in.subjects[member] = append(in.subjects[member], who.Subject)
	}
	k.planExchanges(exchanges, p)
	return in, nil
}

// planExchanges sees to it that those which carry topics exist, and are topic exchanges.
func (k *keeper) planExchanges(exchanges []management.Exchange, p *plan) {
	var unfit []string
	for _, name := range k.vhost.Exchanges {
		switch i := slices.IndexFunc(exchanges, func(x management.Exchange) bool { return x.Name == name }); {
		case i < 0:
			p.additions = append(p.additions, step{"declared", []any{kindExchange, name}, func(ctx context.Context) error {
				return k.vhost.api.DeclareTopicExchange(ctx, name)
			}})
		case exchanges[i].Type != "topic":
			unfit = append(unfit, name)
		}
	}
	if before := k.vhost.unfit.Swap(&unfit); len(unfit) > 0 && !slices.Equal(*before, unfit) {
		k.log.Error("these are not topic exchanges, so nobody may use them", "vhost", k.vhost.Name, "exchanges", unfit)
	}
}

// onBehalf rules for an object's owner. A member may do whatever one of its
// subjects may, since a policy can admit those and not the member's admins.
func (in *inventory) onBehalf(c claim, rule func(subject string) ruling) ruling {
	r := rule(c.Owner)
	if c.Common && r.Code == api.DenyPolicy {
		for _, subject := range in.subjects[c.Owner] {
			if other := rule(subject); other.Permit || other.Code == unjudged {
				return other
			}
		}
	}
	return r
}

func (k *keeper) remove(p *plan, o object, reason string) {
	p.removals = append(p.removals, step{"deleted", []any{o.Kind, o.Name, "reason", reason}, func(ctx context.Context) error {
		return k.unlock(o, reason, k.vhost.api.Delete(ctx, o.Kind, o.Name))
	}})
}

// unbind removes a binding, having first parked it if it may come back.
func (k *keeper) unbind(p *plan, b management.Route, reason string, park bool) {
	to := object{k.vhost.Name, b.Kind, b.Destination}
	// A client can choose a key that the management API cannot name. Such a binding
	// goes with its owner's end of it.
	const patience = 8
	if p.unbound[idOf(b)] = k.unbound[idOf(b)] + 1; p.unbound[idOf(b)] > patience {
		if b.Kind == kindExchange && k.vhost.carriesTopics(b.Destination) {
			to.Name = b.Source
		}
		k.remove(p, to, "a binding would not go: "+reason)
		return
	}
	p.removals = append(p.removals, step{"unbound", []any{b.Kind, b.Destination, "from", b.Source, "key", b.Key, "reason", reason}, func(ctx context.Context) error {
		var err error
		if park {
			err = k.park(to, b, true)
		}
		return errors.Join(err, k.unlock(to, reason, k.vhost.api.Unbind(ctx, b)))
	}})
}

// unlock deals with the broker's refusal to change an exclusive queue, which goes
// only with its connection.
func (k *keeper) unlock(o object, reason string, err error) error {
	refusal, refused := errors.AsType[*management.StatusError](err)
	if c, claimed := k.claims.Get(o); refused && refusal.Exclusive() && claimed {
		k.order(c.User, reason)
		return nil
	}
	return err
}
