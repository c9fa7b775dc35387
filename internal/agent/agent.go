// Package agent negotiates deals by the Contract Net protocol, in signed CXL
// messages within one market.
//
//	requester                        supplier
//	    | -- cfp, to the whole market --> |
//	    | <-- propose, or refuse -------- |   until the deadline
//	    | -- accept-proposal -----------> |   to the best bid
//	    | <-- inform, or failure -------- |   once the deal is on the ledger
//	    | -- reject-proposal -----------> |   to the others
//
// No message binds anyone. Both sides work out the same contract or agreement
// from the call and the bid, and each signs only that on the ledger.
// docs/agents.md specifies the messages.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

const (
	// pace is how often rounds are looked at for something to do.
	pace = 100 * time.Millisecond
	// maxSteps bounds the rounds that wait for the ledger or the broker at once.
	maxSteps = 16
)

// An Agent is a running requester or supplier. It is safe for concurrent use.
type Agent struct {
	config          Config
	subject, member string
	market          contracts.Market // Only its ID, which gives the topics.
	catalogue       atomic.Pointer[catalogue.Catalogue]
	shelf           *shelf
	line            atomic.Pointer[line] // Nil while the agent is off the broker.
	answers         chan letter          // Those that belong to no round.

	stop context.CancelCauseFunc
	done chan struct{}
	err  error

	mu     sync.Mutex // It guards the rest, and the records. See [unlocked].
	closed bool
	live   map[string]*record
	// unasked paces, for each member, what it can make the agent say.
	unasked map[string]*rate.Limiter
}

// unlocked lets go of the agent for the time of a request. Otherwise a member that kept
// it waiting on the ledger could hold up rivals' bids until the deadline had passed.
// Meanwhile messages can add to a round, and move on one that is Bidding or Choosing.
func unlocked[T any](a *Agent, request func() (T, error)) (T, error) {
	a.mu.Unlock()
	defer a.mu.Lock()
	return request()
}

// Start lists the agent in the catalogue, takes up the rounds that it had not
// finished, and returns once it is subscribed. The context bounds only that.
func Start(ctx context.Context, config Config) (_ *Agent, err error) {
	if config, err = config.checked(); err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	a := &Agent{
		config: config, market: contracts.Market{ID: config.Market}, answers: make(chan letter, maxAnswers),
		unasked: map[string]*rate.Limiter{}, done: make(chan struct{}),
	}
	if err := a.identify(ctx); err != nil {
		return nil, err
	}
	owner := fmt.Sprintf("%s in %s on %s", a.subject, config.Market, config.Ledger.Ledger())
	if a.shelf, a.live, err = openShelf(config.Dir, owner); err != nil {
		return nil, err
	}
	switch out := a.outOfMarket(); {
	case out == nil:
		err = a.connect(ctx)
	case a.count(func(*record) bool { return true }) == 0:
		err = fmt.Errorf("%w: %w; join it with foil market join", api.ErrDenied, out)
	default: // A deal may well outlast the group that it was made in.
		config.Logger.Warn("the agent only sees its deals to their end", "reason", out)
	}
	if err != nil {
		return nil, errors.Join(err, a.release())
	}
	a.run(context.WithoutCancel(ctx))
	return a, nil
}

func (a *Agent) run(life context.Context) {
	life, a.stop = context.WithCancelCause(life)
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context) error{a.attend, a.answer, a.work, a.watch, a.tidy} {
		tasks.Go(func() { a.stop(task(life)) })
	}
	go func() {
		defer close(a.done)
		tasks.Wait()
		if a.err = context.Cause(life); errors.Is(a.err, context.Canceled) {
			a.err = nil
		}
		a.err = errors.Join(a.err, a.release())
	}()
}

// identify finds out whose the key is, and that it can do what is asked of it.
func (a *Agent) identify(ctx context.Context) error {
	self, err := a.config.Ledger.Self(ctx)
	if err != nil {
		return fmt.Errorf("the agent's key: %w", err)
	}
	a.subject, a.member = self.Subject, self.Member
	if err := cmp.Or(a.checkScope(self.Scope), a.checkRoles(ctx, self)); err != nil {
		return err
	}
	now, err := a.config.Ledger.Catalogue(ctx)
	if err != nil {
		return err
	}
	a.catalogue.Store(now)
	if slices.ContainsFunc(a.config.Needs, func(n Need) bool { return n.Messages == 0 }) {
		if _, err := a.config.Ledger.Template(ctx, template); err != nil {
			return fmt.Errorf("awards need the template %[1]s (foil propose admit-template %[1]s): %[2]w", template, err)
		}
	}
	return nil
}

func (a *Agent) checkRoles(ctx context.Context, self *api.Caller) error {
	if self.Admin {
		return nil
	}
	subjects, err := a.config.Ledger.Subjects(ctx, a.member)
	if err != nil {
		return err
	}
	var has []string
	if i := slices.IndexFunc(subjects, func(s contracts.Subject) bool { return s.Name == a.subject }); i >= 0 {
		has = subjects[i].Roles
	}
	needed := []string{contracts.RoleCatalogue, contracts.RoleDeals}
	if slices.ContainsFunc(a.config.Needs, func(n Need) bool { return n.Trigger != nil && n.Messages == 0 }) {
		needed = append(needed, contracts.RoleContracts) // To confirm a delivery.
	}
	missing := slices.DeleteFunc(needed, func(role string) bool { return slices.Contains(has, role) })
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%w: the agent lacks a role; have an admin run: foil subject set %s --role %s",
		api.ErrDenied, a.subject, strings.Join(slices.Concat(has, missing), ","))
}

// checkScope finds at the start what the ledger would otherwise refuse after an award.
func (a *Agent) checkScope(scope []string) error {
	needed := []string{a.market.Calls(a.subject), a.market.Direct(a.subject, "#")}
	for _, o := range a.config.Offers {
		for _, pattern := range o.Topics {
			if topic.Owner(pattern) != a.member {
				return fmt.Errorf("offer %s: %s can sell only its own topics, and not %s", o.Name, a.member, pattern)
			}
		}
		if o.Observer != "" && topic.Owner(o.Observer) != a.member {
			return fmt.Errorf("offer %s: the observer must be a subject of %s", o.Name, a.member)
		}
		needed = append(needed, o.Topics...)
	}
	for _, pattern := range needed {
		if len(scope) > 0 && !slices.ContainsFunc(scope, func(outer string) bool { return topic.Covers(outer, pattern) }) {
			return fmt.Errorf("%w: the scope of %s does not cover %s; widen it with foil subject set", api.ErrDenied, a.subject, pattern)
		}
	}
	return nil
}

func (a *Agent) watch(ctx context.Context) error {
	return a.config.Ledger.WatchCatalogue(ctx, func(c *catalogue.Catalogue) error {
		a.catalogue.Store(c)
		if l, out := a.line.Load(), a.outOfMarket(); l != nil && out != nil {
			l.cut(out)
		}
		return nil
	})
}

func (a *Agent) outOfMarket() error {
	if a.inMarket(a.member) {
		return nil
	}
	return fmt.Errorf("%s is in no market %s", a.member, a.market.ID)
}

func (a *Agent) inMarket(member string) bool {
	m, _ := a.catalogue.Load().Market(a.market.ID)
	return m.Has(member)
}

// meets reports whether what is offered is what is wanted, or narrower, in this
// member's vocabulary.
func (a *Agent) meets(wanted, offered []string) bool {
	_, ok := a.catalogue.Load().Vocabulary(a.member, a.market.ID).Match(wanted, offered, false)
	return ok
}

// work takes each round's next step when it is due.
func (a *Agent) work(ctx context.Context) error {
	var steps errgroup.Group
	steps.SetLimit(maxSteps)
	for ctx.Err() == nil {
		for _, r := range a.takeDue() {
			steps.Go(func() error { a.step(ctx, r); return nil })
		}
		sleep(ctx, pace)
	}
	return cmp.Or(steps.Wait(), ctx.Err())
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (a *Agent) takeDue() (due []*record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	for _, r := range a.live {
		if !r.busy && !now.Before(r.due) {
			r.busy, r.due, due = true, now.Add(r.patience()), append(due, r)
		}
	}
	return due
}

// step is tried again if it fails, since it changes nothing until it has been saved.
func (a *Agent) step(ctx context.Context, r *record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var err error
	switch {
	case r.State.signed():
		err = a.follow(ctx, r)
	case r.State.over():
	case r.Requester == a.subject:
		err = a.request(ctx, r)
	default:
		err = a.supply(ctx, r)
	}
	if err = errors.Join(err, a.post(ctx, r)); err == nil && r.State.over() && !a.holdsTrigger(r) {
		if err = a.shelf.retire(r); err == nil {
			delete(a.live, r.ID)
		}
	}
	if r.busy = false; err != nil && ctx.Err() == nil {
		r.due = time.Now().Add(2 * time.Second)
		a.config.Logger.Warn("a round is held up", "round", r.ID, "error", err)
	}
}

// tidy deletes the rounds that came to nothing, once they are old.
func (a *Agent) tidy(ctx context.Context) error {
	for ; ctx.Err() == nil; sleep(ctx, time.Hour) {
		if err := a.shelf.prune(time.Now().Add(-a.config.Keep.Duration)); err != nil {
			a.config.Logger.Warn("old rounds cannot be deleted", "error", err)
		}
	}
	return ctx.Err()
}

// enter moves a round on, and returns once that is on disk.
func (a *Agent) enter(r *record, s State, reason string) error {
	r.State, r.Reason, r.Since = s, reason, time.Now().UTC()
	a.config.Logger.Info("round "+string(s), "round", r.ID, "item", r.Item, "reason", reason)
	return a.save(r)
}

// save also has the round looked at soon. A failure stops the agent, whose memory
// would otherwise be ahead of what a restart finds.
func (a *Agent) save(r *record) error {
	if a.closed {
		return fmt.Errorf("%w: the agent has stopped", api.ErrUnavailable)
	}
	a.live[r.ID], r.due = r, time.Time{}
	err := a.shelf.save(r)
	if err != nil {
		err = fmt.Errorf("the agent cannot keep its rounds: %w", err)
		a.stop(err)
	}
	return err
}

// find returns a round that is under way or over, or nil.
func (a *Agent) find(id string) (*record, error) {
	if r := a.live[id]; r != nil {
		return r, nil
	}
	return a.shelf.load(id)
}

// count returns how many rounds that are not over satisfy f.
func (a *Agent) count(f func(*record) bool) (n int) {
	for _, r := range a.live {
		if !r.State.over() && f(r) {
			n++
		}
	}
	return n
}

// Done is closed when the agent has stopped, by Close or by a fault that Close returns.
func (a *Agent) Done() <-chan struct{} { return a.done }

// Close stops the agent. Its queue goes on collecting messages, and the next start
// with the same Dir takes up its rounds.
func (a *Agent) Close() error {
	a.stop(nil)
	<-a.done
	return a.err
}

func (a *Agent) release() error {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	return errors.Join(a.hangUp(), a.shelf.unlock())
}
