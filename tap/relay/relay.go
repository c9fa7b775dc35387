// Package relay gives each of a provider's consumers the view that it agreed to.
//
// A Relay takes the provider's messages from a broker and verifies them. For each
// agreement with payload rules or an encryption policy, it applies the rules,
// seals, signs, publishes to that consumer, and logs the delivery as derived from
// its source. It follows the ledger, and pauses while it cannot.
//
// A message is acknowledged at the source once it is on disk. It keeps one number
// and one signature through any crash, so it may reach a consumer twice, where it
// is known for a duplicate, and is billed once. docs/relay.md is the manual.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// A Relay runs from Start until Close, or until a fault that waiting cannot mend.
type Relay struct {
	config      Config
	log         *slog.Logger
	self        *api.Caller
	destination link.Place

	db      *bolt.DB
	keys    *keycache.Cache
	sealer  func() *authority.Sealer
	archive *shelf // Nil if nothing is kept.
	dead    *deadLetters

	life    context.Context
	end     context.CancelCauseFunc
	tasks   sync.WaitGroup
	closers []func() error
	close   func() error

	mu       sync.Mutex // It guards the rest, and the counts of each lane.
	changed  chan struct{}
	lanes    map[uint64]*lane
	others   map[uint64]*deal // The live agreements that are not for this relay to serve.
	news     news
	unlogged int
}

var errClosed = errors.New("the relay is closed")

// Start returns once the agreements are read and the source is subscribed to. The
// context bounds only that.
func Start(ctx context.Context, config Config) (*Relay, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	r := &Relay{config: config, log: config.Logger, changed: make(chan struct{}), lanes: map[uint64]*lane{}, others: map[uint64]*deal{}}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.close = sync.OnceValue(r.shutDown)
	if err := r.start(ctx); err != nil {
		_ = r.close()
		return nil, err
	}
	return r, nil
}

func (r *Relay) start(ctx context.Context) error {
	c := &r.config
	source, err := c.place(c.Source)
	if err != nil {
		return err
	}
	if r.destination, err = c.place(c.Destination); err != nil {
		return err
	}
	if r.self, err = c.Ledger.Self(ctx); err != nil {
		return err
	}
	if r.self.Key != c.Signer.ID() || !r.self.Signs {
		return fmt.Errorf("the relay's key must be its client's, and be registered to sign; that of %s is not", r.self.Subject)
	}
	in, err := r.newIntake(source)
	if err != nil {
		return err
	}
	if err := r.open(source); err != nil {
		return err
	}
	if err := r.startSealing(ctx); err != nil {
		return err
	}
	if r.keys, err = keycache.Start(ctx, watcher{c.Ledger, r}, r.log); err != nil {
		return err
	}
	r.onClose(r.keys.Close)
	r.run(r.follow)
	r.run(r.submit)
	r.run(r.sweep)
	// A lane keeps trying its broker, which is no way to hear of a typing error.
	probe, err := link.NewSender(ctx, r.destination, nil)
	if err != nil {
		return unanswered(err)
	}
	probe.Close()
	if err := r.Sync(ctx); err != nil {
		return err
	}
	if err := in.receiver.Start(ctx); err != nil {
		return unanswered(err)
	}
	r.run(in.run)
	return nil
}

func unanswered(err error) error {
	if errors.Is(err, tap.ErrBrokerRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", tap.ErrNoBroker, err)
}

// open needs the directory's lock, which the intake's memory holds.
func (r *Relay) open(source link.Place) (err error) {
	c := &r.config
	if r.db, err = openStore(c.Dir, identity{storeFormat, c.Ledger.Ledger(), r.self.Subject}); err != nil {
		return err
	}
	r.closers = append(r.closers, r.db.Close)
	if c.Archive > 0 {
		r.archive = &shelf{dir: filepath.Join(c.Dir, archiveDir), keep: c.Archive}
		r.closers = append(r.closers, r.archive.close)
	} else if _, err := os.Stat(filepath.Join(c.Dir, archiveDir)); err == nil {
		r.log.Warn("there is an archive, and no time to keep it for: nothing is added to it or removed")
	}
	if r.dead, err = r.openDeadLetters(source); err != nil {
		return err
	}
	return r.db.View(func(tx *bolt.Tx) error {
		r.unlogged, _ = claims.weigh(tx)
		return nil
	})
}

func (r *Relay) startSealing(ctx context.Context) error {
	c := r.config
	var sealer *authority.Sealer
	r.sealer = sync.OnceValue(func() *authority.Sealer {
		sealer = authority.NewSealer(authority.SealerConfig{Client: c.Ledger})
		return sealer
	})
	r.onClose(func() {
		if sealer != nil {
			sealer.Close()
		}
	})
	if c.Authority == "" {
		return nil
	}
	if err := authority.Init(ctx, c.Ledger, c.Authority); err != nil {
		return fmt.Errorf("the authority: %w", err)
	}
	r.run(func(ctx context.Context) error {
		return authority.Run(ctx, authority.Config{Client: c.Ledger, Dir: c.Authority, Log: r.log.With("part", "authority")})
	})
	return nil
}

// run starts a task, whose failure ends the Relay.
func (r *Relay) run(task func(context.Context) error) {
	r.tasks.Go(func() {
		if err := task(r.life); err != nil {
			r.end(err)
		}
	})
}

func (r *Relay) onClose(f func()) {
	r.closers = append(r.closers, func() error { f(); return nil })
}

// update changes what r.mu guards, and wakes those who await it.
func (r *Relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}

// await waits for a condition on what r.mu guards.
func (r *Relay) await(ctx context.Context, met func() bool) error {
	for {
		r.mu.Lock()
		done, changed := met(), r.changed
		r.mu.Unlock()
		if done {
			return ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-r.life.Done():
			return context.Cause(r.life)
		}
	}
}

// Sync returns once the Relay goes by all that its client has seen of the ledger,
// and has tried to make the consumers' queues. It gets there by itself within
// moments; this is for a caller that accepts an agreement and publishes at once.
func (r *Relay) Sync(ctx context.Context) error {
	r.update(func() { r.news.note(api.KeyChange{All: true}) })
	if err := r.awaitCurrent(ctx); err != nil {
		return err
	}
	return r.await(ctx, func() bool {
		for _, l := range r.lanes {
			if l.opening {
				return false
			}
		}
		return true
	})
}

// Flush waits until the messages that the Relay has taken in are delivered and
// logged, apart from those of a Feed that is Waiting.
func (r *Relay) Flush(ctx context.Context) error {
	return r.await(ctx, func() bool {
		for _, l := range r.lanes {
			if l.queued > 0 && l.waiting == "" {
				return false
			}
		}
		return r.unlogged == 0
	})
}

// A Feed is the state of one agreement's deliveries. Its counts are since Start.
type Feed struct {
	Agreement uint64 `json:"agreement"`
	Consumer  string `json:"consumer"`
	// Queued messages are on disk, and Waiting says what holds them up, if anything.
	Queued  int    `json:"queued"`
	Waiting string `json:"waiting,omitzero"`

	Delivered   int `json:"delivered"`
	Withheld    int `json:"withheld"`
	DeadLetters int `json:"dead_letters"`
	// Lossy counts the deliveries that lack something which a translation could not
	// carry, or a proof that would have given away what the rules hide.
	Lossy int `json:"lossy,omitzero"`
}

// Feeds returns those that the Relay has served since Start, by agreement.
func (r *Relay) Feeds() []Feed {
	r.mu.Lock()
	defer r.mu.Unlock()
	var feeds []Feed
	for _, id := range slices.Sorted(maps.Keys(r.lanes)) {
		l := r.lanes[id]
		f := Feed{id, l.deal.Load().Consumer, l.queued, l.waiting, l.delivered, l.withheld, l.deadLetters, l.lossy}
		if r.news.lost != nil {
			f.Waiting = "the ledger is out of reach"
		}
		feeds = append(feeds, f)
	}
	return feeds
}

// Done is closed when the Relay has stopped. Close then says why.
func (r *Relay) Done() <-chan struct{} { return r.life.Done() }

// Close stops the Relay, and returns the fault that had stopped it, if one had.
// What is not yet delivered or logged stays in its directory.
func (r *Relay) Close() error {
	ctx, cancel := context.WithTimeout(r.life, 5*time.Second)
	defer cancel()
	r.mu.Lock()
	inContact := r.news.lost == nil
	r.mu.Unlock()
	if inContact { // Charges should not have to wait for the next start.
		_ = r.await(ctx, func() bool { return r.unlogged == 0 })
	}
	return r.close()
}

func (r *Relay) shutDown() (err error) {
	r.end(errClosed)
	r.tasks.Wait()
	if cause := context.Cause(r.life); !errors.Is(cause, errClosed) {
		err = cause
	}
	for _, closer := range slices.Backward(r.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// sweep removes what has been kept long enough.
func (r *Relay) sweep(ctx context.Context) error {
	every := min(cmp.Or(r.config.Archive, time.Minute), time.Minute)
	for {
		if r.archive != nil {
			if _, err := r.archive.sweep(); err != nil {
				return err
			}
		}
		if sleep(ctx, every) != nil {
			return nil
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// owned returns the patterns that a Relay subscribes to, which are its member's.
func (r *Relay) owned() ([]string, error) {
	if len(r.config.Topics) == 0 {
		return []string{r.self.Member + "/#"}, nil
	}
	patterns, err := link.ParsePatterns(r.config.Topics)
	for _, pattern := range patterns {
		if topic.Owner(pattern) != r.self.Member {
			return nil, fmt.Errorf("%s is not a topic of %s, whose key the relay has", pattern, r.self.Member)
		}
	}
	return patterns, err
}
