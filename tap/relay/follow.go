package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// news is what the ledger has reported and the Relay has yet to read.
type news struct {
	lost error
	all  bool
	ids  map[uint64]bool
	// Changes are counted as they are heard of and as they are read. Nothing from
	// before the count was at resumed can be relied on.
	heard, read, resumed uint64
}

func (n *news) note(change api.KeyChange) {
	if change.All || len(change.Agreements) > 0 {
		n.heard++
	}
	n.all = n.all || change.All
	n.reread(change.Agreements...)
}

// reread asks for agreements to be read again, without pausing anything meanwhile.
func (n *news) reread(ids ...uint64) {
	if n.ids == nil {
		n.ids = map[uint64]bool{}
	}
	for _, id := range ids {
		n.ids[id] = true
	}
}

// A watcher serves the cache of keys and the Relay from one stream.
type watcher struct {
	*api.Client
	relay *Relay
}

func (w watcher) WatchKeys(ctx context.Context, report func(api.KeyChange)) error {
	r := w.relay
	return w.WatchAgreements(ctx, func(change api.KeyChange) {
		report(change)
		r.update(func() {
			if r.news.note(change); r.news.lost != nil {
				r.news.resumed = r.news.heard
			}
			r.news.lost = change.Lost
			// Time alone starts and ends agreements, and heartbeats mark its passing.
			for _, l := range r.lanes {
				l.nudge()
			}
		})
	})
}

// awaitCurrent waits until the Relay has read all that it has heard of so far, and
// would hear of more.
func (r *Relay) awaitCurrent(ctx context.Context) error {
	r.mu.Lock()
	heard := r.news.heard
	r.mu.Unlock()
	return r.await(ctx, func() bool { return r.news.lost == nil && r.news.read >= max(heard, r.news.resumed) })
}

// awaitTurn is awaitCurrent for work that makes claims.
func (r *Relay) awaitTurn(ctx context.Context) error {
	if err := r.await(ctx, func() bool { return r.unlogged < maxUnlogged }); err != nil {
		return err
	}
	return r.awaitCurrent(ctx)
}

// follow keeps each lane's deal up to date.
func (r *Relay) follow(ctx context.Context) error {
	for pause := (broker.Backoff{}); ; {
		if r.await(ctx, func() bool { return r.news.all || len(r.news.ids) > 0 }) != nil {
			return nil
		}
		var taken news
		r.update(func() { taken, r.news.all, r.news.ids = r.news, false, nil })
		ids := slices.Sorted(maps.Keys(taken.ids))
		agreements, err := r.read(ctx, taken.all, ids)
		var deals []*deal
		for i := 0; i < len(agreements) && err == nil; i++ {
			var d *deal
			d, err = r.dealOf(ctx, agreements[i])
			deals = append(deals, d)
		}
		if err != nil {
			r.update(func() {
				r.news.all = r.news.all || taken.all
				r.news.reread(ids...)
			})
			if ctx.Err() == nil {
				r.log.Warn("cannot read the agreements; trying again", "error", err)
			}
			_ = pause.Wait(ctx)
			continue
		}
		for _, d := range deals {
			if err := r.adopt(d); err != nil {
				return err
			}
		}
		pause.Reset()
		r.update(func() { r.news.read = taken.heard })
	}
}

// read returns those of the agreements that the Relay's member provides and has signed.
func (r *Relay) read(ctx context.Context, all bool, ids []uint64) (found []contracts.Agreement, _ error) {
	const fewerThanAList = 16
	if all || len(ids) > fewerThanAList {
		ids = nil
		for a, err := range r.config.Ledger.Agreements(ctx, r.self.Member) {
			if err != nil {
				return nil, err
			}
			found = append(found, a)
		}
	}
	for _, id := range ids {
		a, err := r.config.Ledger.Agreement(ctx, id)
		if err == nil {
			found = append(found, *a)
		} else if !errors.Is(err, api.ErrNotFound) {
			return nil, err
		}
	}
	return slices.DeleteFunc(found, func(a contracts.Agreement) bool { return a.Provider != r.self.Member || a.Version == 0 }), nil
}

// A deal is an agreement as it was last read, ready for use. It never changes.
type deal struct {
	contracts.Agreement
	// foreign is set if it is not, or no longer, for this relay to serve.
	foreign error
	// fault is set, and rules is nil, if its terms are not proved or do not compile.
	fault error
	rules *payload.Rules
}

// now is the local time, unless the ledger is known to be past that.
func (d *deal) now() time.Time {
	if now := time.Now(); now.After(d.Since) {
		return now
	}
	return d.Since
}

// ended says why nothing more will be delivered, if that is so.
func (d *deal) ended(now time.Time) error {
	if _, why := d.InForce(now); d.Over(now) {
		return errors.New(why)
	}
	return d.foreign
}

// dealOf fails only if the ledger gives no answer.
func (r *Relay) dealOf(ctx context.Context, a contracts.Agreement) (*deal, error) {
	d := &deal{Agreement: a}
	switch observer := a.Terms.Observer; {
	case !a.Terms.Relayed():
		d.foreign = errors.New("its terms have no payload rules and no encryption")
	case observer != "" && observer != r.self.Subject:
		d.foreign = fmt.Errorf("its observer is %s, and the ledger would not count deliveries by %s", observer, r.self.Subject)
	}
	if d.ended(d.now()) != nil {
		return d, nil
	}
	if l := r.lane(a.ID); l != nil {
		if was := l.deal.Load(); was.rules != nil && was.Changed == a.Changed && was.Hash == a.Terms.Hash() {
			d.rules = was.rules
			return d, nil
		}
	}
	if d.fault = r.config.Ledger.ProveTerms(ctx, &a); errors.Is(d.fault, api.ErrUnavailable) || ctx.Err() != nil {
		return nil, errors.Join(d.fault, ctx.Err())
	}
	if d.fault != nil {
		return d, nil
	}
	var narrowed bool
	if d.rules, narrowed = payload.Narrowing(a); !narrowed {
		d.rules, d.fault = payload.Compile(a.Terms)
	}
	return d, nil
}

func (r *Relay) lane(id uint64) *lane {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lanes[id]
}

// adopt gives a deal to its lane. One that has ended gets a lane only to clear
// away what an earlier run left.
func (r *Relay) adopt(d *deal) error {
	r.mu.Lock()
	l, was := r.lanes[d.ID], r.others[d.ID]
	delete(r.others, d.ID)
	other := d.foreign != nil && !d.Over(d.now())
	if other {
		r.others[d.ID] = d
	}
	r.mu.Unlock()
	if l != nil {
		l.adopt(d)
		return nil
	}
	l, err := r.openLane(d)
	if err != nil {
		return err
	}
	if d.ended(d.now()) != nil && l.queued == 0 {
		if other && d.Terms.Relayed() && (was == nil || was.Version != d.Version) {
			l.log.Warn("not serving", "reason", d.foreign)
		}
		return nil
	}
	l.adopt(d)
	r.update(func() { r.lanes[d.ID] = l })
	r.run(l.run)
	return nil
}
