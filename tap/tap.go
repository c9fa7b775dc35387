package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/internal/volume"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// farewell is how long a stopping tap tries to empty its spool.
const farewell = 5 * time.Second

const defaultSpoolLimit = 4 << 30

// A Tap logs the messages that pass through brokers.
type Tap struct {
	config  Config
	disk    volume.FS
	sources []*source
	witness witness
	log     *slog.Logger

	started atomic.Bool
	spool   atomic.Pointer[spool.Spool]
	memory  *memory
	unbound atomic.Int64
	ready   chan struct{}
	raised  sync.Map // The conditions that have been noticed and still hold.

	messages  atomic.Uint64
	ledgerErr atomic.Pointer[error]
}

// New checks a configuration. It touches neither the disk nor the network.
func New(config Config) (*Tap, error) {
	switch {
	case config.Dir == "":
		return nil, errors.New("a tap needs a directory for its spool")
	case config.Ledger == nil:
		return nil, errors.New("a tap needs a ledger client")
	case len(config.Sources) == 0:
		return nil, errors.New("a tap needs a source")
	case config.SpoolLimit < 0 || config.Watch < 0:
		return nil, errors.New("the spool's limit and the watch interval cannot be negative")
	}
	config.SpoolLimit, config.Watch = cmp.Or(config.SpoolLimit, defaultSpoolLimit), cmp.Or(config.Watch, 5*time.Second)
	t := &Tap{config: config, disk: volume.OS, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), ready: make(chan struct{})}
	t.witness.canonical = config.Canonical
	if t.witness.keyring = config.Keyring; !config.NoSignatureCheck {
		t.witness.checker = keycache.NewChecker(config.Ledger)
	}
	seen := map[string]int{}
	for i, sourceConfig := range config.Sources {
		s, err := newSource(sourceConfig)
		if err != nil {
			return nil, fmt.Errorf("source %d: %w", i+1, err)
		}
		s.join(t, "")
		if other := seen[s.label]; other != 0 {
			return nil, fmt.Errorf("sources %d and %d would take each other's messages at %s: merge them, or give each its own queue or client id", other, i+1, s.endpoint)
		}
		seen[s.label] = i + 1
		t.sources = append(t.sources, s)
	}
	t.unbound.Store(int64(len(t.sources)))
	return t, nil
}

// Run taps until ctx ends, and then returns nil. It may be called once.
//
// It outlasts brokers and a ledger that come and go. It fails if its disk does,
// or at the start if a broker turns it away or has never been reached.
func (t *Tap) Run(ctx context.Context) (err error) {
	if t.started.Swap(true) {
		return errors.New("a tap runs once")
	}
	s, err := spool.OpenOn(t.disk, t.config.Dir, t.config.Ledger.Ledger(), t.config.SpoolLimit)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if t.memory, err = openMemory(t.config.Dir); err != nil {
		return err
	}
	t.spool.Store(s)

	// The submitter outlives ctx, to log the stop.
	submitting, stopSubmitting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSubmitting()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stopSubmitting()
		return t.submit(submitting)
	})
	group.Go(func() error {
		defer stopSubmitting()
		err := t.observe(ctx)
		t.takeLeave(submitting)
		return err
	})
	return group.Wait()
}

// observe runs the sources, between a start notice and a stop notice.
func (t *Tap) observe(ctx context.Context) error {
	s := t.spool.Load()
	if unclean, torn := s.Unclean(); unclean {
		if err := t.notice(ctx, EventUncleanStop, "tap %s was killed or lost power; %d bytes that it had not acknowledged were dropped", s.Name(), torn); err != nil {
			return err
		}
	}
	if err := t.notice(ctx, EventStart, "tap %s, with %d bytes spooled", s.Name(), s.Pending()); err != nil {
		return err
	}
	group, running := errgroup.WithContext(ctx)
	for _, source := range t.sources {
		source.join(t, s.Name())
		group.Go(func() error { return source.run(running) })
	}
	err := group.Wait()
	how := "was asked to stop"
	if err != nil {
		how = "failed" // The cause may name local files or a person, so it stays local.
	}
	return cmp.Or(err, t.notice(running, EventStop, "tap %s %s", s.Name(), how))
}

func (t *Tap) takeLeave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	s := t.spool.Load()
	if t.Stats().Ledger != nil || s.Flush(ctx) != nil {
		t.log.Warn("the spool is not empty: start the tap again to log the rest", "dir", t.config.Dir, "bytes", s.Pending())
	}
}

// Ready is closed once every source has been bound. Messages published from then
// on are logged. If Run fails first, it is never closed.
func (t *Tap) Ready() <-chan struct{} { return t.ready }

// Flush waits until the tap is ready, and the ledger has all that is now in the
// spool. It knows nothing of messages that the broker has yet to deliver.
func (t *Tap) Flush(ctx context.Context) error {
	select {
	case <-t.ready:
		return t.spool.Load().Flush(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stats are a tap's vital signs.
type Stats struct {
	// Messages counts those that this run has made safe in the spool.
	Messages uint64
	// SpoolBytes is what is waiting for the ledger.
	SpoolBytes int64
	// Connected counts the sources that are being read now.
	Connected int
	// Ledger is why the latest attempt to log failed, or nil if it did not.
	Ledger error
}

// Stats may be called at any time.
func (t *Tap) Stats() Stats {
	stats := Stats{Messages: t.messages.Load()}
	if s := t.spool.Load(); s != nil {
		stats.SpoolBytes = s.Pending()
	}
	if err := t.ledgerErr.Load(); err != nil {
		stats.Ledger = *err
	}
	for _, s := range t.sources {
		if s.connected.Load() {
			stats.Connected++
		}
	}
	return stats
}
