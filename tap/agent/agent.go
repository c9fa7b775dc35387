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
	"maps"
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
	"github.com/counterfoil/counterfoil/tap"
)

// pace is how often rounds are looked at for something to do.
const pace = 100 * time.Millisecond

// An Agent is a running requester or supplier. It is safe for concurrent use.
type Agent struct {
	config          Config
	subject, member string
	market          contracts.Market // Only its ID, which gives the topics.
	catalogue       atomic.Pointer[catalogue.Catalogue]
	shelf           *shelf
	publisher       *tap.Publisher
	subscriber      *tap.Subscriber

	stop context.CancelFunc
	done chan struct{}
	err  error

	mu   sync.Mutex // Held for each step of a round. It guards the rest.
	live map[string]*record
	// unasked paces, for each member, what it can make the agent say.
	unasked map[string]*rate.Limiter
}

// Start lists the agent in the catalogue, takes up the rounds that it had not
// finished, and returns once it is subscribed. The context bounds only that.
func Start(ctx context.Context, config Config) (_ *Agent, err error) {
	if config, err = config.checked(); err != nil {
		return nil, err
	}
	if config.Ledger == nil || config.Signer == nil || config.Admin == nil || config.AdminSigner == nil {
		return nil, errors.New("an agent needs a key and a client of its own, and those of an admin")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	a := &Agent{config: config, market: contracts.Market{ID: config.Market}, unasked: map[string]*rate.Limiter{}, done: make(chan struct{})}
	if err := a.identify(ctx); err != nil {
		return nil, err
	}
	if a.shelf, a.live, err = openShelf(config.Dir); err != nil {
		return nil, err
	}
	if err := a.connect(ctx); err != nil {
		return nil, errors.Join(err, a.release())
	}
	a.resume()

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	a.stop = stop
	tasks, life := errgroup.WithContext(life)
	tasks.Go(func() error { return a.listen(life) })
	tasks.Go(func() error { return a.work(life) })
	tasks.Go(func() error {
		return config.Ledger.WatchCatalogue(life, func(c *catalogue.Catalogue) error { a.catalogue.Store(c); return nil })
	})
	go func() {
		defer close(a.done)
		if a.err = tasks.Wait(); errors.Is(a.err, context.Canceled) {
			a.err = nil
		}
		a.err = errors.Join(a.err, a.release())
	}()
	return a, nil
}

// identify finds out whose the keys are, and that they can do what is asked of them.
func (a *Agent) identify(ctx context.Context) error {
	self, err := a.config.Ledger.Self(ctx)
	if err != nil {
		return fmt.Errorf("the agent's key: %w", err)
	}
	admin, err := a.config.Admin.Self(ctx)
	if err != nil {
		return fmt.Errorf("the admin key: %w", err)
	}
	if !admin.Admin || admin.Member != self.Member {
		return fmt.Errorf("deals need an admin key of %s, which this key of %s is not; name one as admin_key", self.Member, admin.Subject)
	}
	a.subject, a.member = self.Subject, self.Member
	now, err := a.config.Ledger.Catalogue(ctx)
	if err != nil {
		return err
	}
	if a.catalogue.Store(now); !a.inMarket(a.member) {
		return fmt.Errorf("%w: %s is in no market %s; join it with foil market join", api.ErrDenied, a.member, a.market.ID)
	}
	if slices.ContainsFunc(a.config.Needs, func(n Need) bool { return n.Messages == 0 }) {
		if _, err := a.config.Ledger.Template(ctx, template); err != nil {
			return fmt.Errorf("awards need the template %[1]s (foil propose admit-template %[1]s): %[2]w", template, err)
		}
	}
	return nil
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

// connect subscribes before it lists the agent, so that nobody finds one that is deaf.
func (a *Agent) connect(ctx context.Context) (err error) {
	c := a.config
	topics := []string{a.market.Inbox(a.subject)}
	if len(c.Offers) > 0 {
		topics = append(topics, a.market.AllCalls())
	}
	for _, n := range c.Needs {
		if n.Trigger != nil {
			topics = append(topics, n.Trigger.Topic)
		}
	}
	a.subscriber, err = tap.Subscribe(ctx, tap.SubscriberConfig{
		Broker: c.Broker, Ledger: c.Ledger, Topics: topics, Dir: a.shelf.inbox(), Logger: c.Logger,
		Queue: strings.ReplaceAll(a.subject+"/agent/"+c.Market, "/", "."),
	})
	if err != nil {
		return err
	}
	if a.publisher, err = tap.NewPublisher(ctx, tap.PublisherConfig{Broker: c.Broker, Signer: c.Signer, Ledger: c.Ledger, Logger: c.Logger}); err != nil {
		return err
	}
	return a.list(ctx)
}

// work takes each round's next step when it is due. A step that fails is tried
// again, since it changes nothing until it has been saved.
func (a *Agent) work(ctx context.Context) error {
	ticker := time.NewTicker(pace)
	defer ticker.Stop()
	for {
		a.mu.Lock()
		ids := slices.Sorted(maps.Keys(a.live))
		a.mu.Unlock()
		for _, id := range ids {
			if err := a.step(ctx, id); errors.Is(err, errUnsaved) {
				return err
			} else if err != nil && ctx.Err() == nil {
				a.config.Logger.Warn("a round is held up", "round", id, "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

func (a *Agent) step(ctx context.Context, id string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.live[id]
	if time.Now().Before(r.due) {
		return nil
	}
	before := r.State
	var err error
	switch {
	case r.State == Running:
		err = a.follow(ctx, r)
	case r.State.over():
	case r.Requester == a.subject:
		err = a.request(ctx, r)
	default:
		err = a.supply(ctx, r)
	}
	if !errors.Is(err, errUnsaved) {
		err = errors.Join(err, a.post(ctx, r))
	}
	switch {
	case err != nil:
		r.due = time.Now().Add(2 * time.Second)
	case r.State.over() && !a.holdsTrigger(r):
		delete(a.live, id)
	case r.State == before:
		r.due = time.Now().Add(r.patience())
	}
	return err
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
	a.live[r.ID], r.due = r, time.Time{}
	if err := a.shelf.save(r); err != nil {
		return fmt.Errorf("%w: %w", errUnsaved, err)
	}
	return nil
}

var errUnsaved = errors.New("the agent cannot keep its rounds")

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
	a.stop()
	<-a.done
	return a.err
}

func (a *Agent) release() (err error) {
	if a.subscriber != nil {
		err = a.subscriber.Close()
	}
	if a.publisher != nil {
		err = errors.Join(err, a.publisher.Close())
	}
	return errors.Join(err, a.shelf.unlock())
}
