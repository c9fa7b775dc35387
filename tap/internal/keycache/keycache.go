// Package keycache keeps the ledger's word on keys: for a subscriber, who must know
// when that word may be out of date, and for an observer, who must not wait for it.
package keycache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// Anyone can invent key ids, so those that the ledger does not know are kept
// apart, where they push out no real key, and asking about them is rationed.
const (
	maxKnown   = 1 << 16
	maxUnknown = 1 << 12

	MissesPerSecond = 5
	MissBurst       = 50

	// askTimeout is the least time that a question gets, however late its message is.
	askTimeout = 5 * time.Second
)

// ErrThrottled means that too many unknown keys were met to ask about another.
var ErrThrottled = errors.New("too many unknown keys have arrived to ask the ledger about another yet")

// A Ledger is the part of [api.Client] that a Cache uses.
type Ledger interface {
	Key(context.Context, pki.KeyID) (*api.KeyInfo, error)
	WatchKeys(context.Context, func(api.KeyChange)) error
}

// A Cache follows the ledger's stream of key changes.
type Cache struct {
	ledger Ledger
	log    *slog.Logger
	misses *rate.Limiter
	stop   context.CancelFunc
	gone   chan struct{}

	mu      sync.Mutex
	known   *simplelru.LRU[pki.KeyID, *api.KeyInfo]
	unknown *simplelru.LRU[pki.KeyID, struct{}]
	genuine *simplelru.LRU[pki.KeyID, struct{}] // Ids that were ever known. No change purges it.
	contact Contact
	asking  map[*question]struct{}
	changed chan struct{} // Closed and replaced at each report.
}

// A question is overtaken if its key changed while the answer was on its way.
type question struct {
	id        pki.KeyID
	overtaken bool
}

// Contact is the state of the stream.
type Contact struct {
	// AsOf is when a quorum last vouched for what has been reported.
	AsOf time.Time
	// Lost is why revocations are not arriving, or nil if they are.
	Lost   error
	LostAt time.Time
}

// Start returns once the stream is flowing, or ctx has ended.
func Start(ctx context.Context, ledger Ledger, log *slog.Logger) (*Cache, error) {
	c := &Cache{
		ledger: ledger, log: log, misses: rate.NewLimiter(MissesPerSecond, MissBurst),
		gone: make(chan struct{}), changed: make(chan struct{}), asking: map[*question]struct{}{},
		contact: Contact{Lost: fmt.Errorf("%w: no node has answered", api.ErrUnavailable)},
	}
	// The only error is for a size below 1.
	c.known, _ = simplelru.NewLRU[pki.KeyID, *api.KeyInfo](maxKnown, nil)
	c.unknown, _ = simplelru.NewLRU[pki.KeyID, struct{}](maxUnknown, nil)
	c.genuine, _ = simplelru.NewLRU[pki.KeyID, struct{}](maxKnown, nil)
	life, stop := context.WithCancel(context.Background())
	c.stop = stop
	go func() {
		defer close(c.gone)
		_ = ledger.WatchKeys(life, c.report) // It ends only when life does.
	}()
	if contact := c.Await(ctx); contact.Lost != nil {
		c.Close()
		return nil, fmt.Errorf("following the ledger's revocations: %w", contact.Lost)
	}
	return c, nil
}

// Close ends the stream.
func (c *Cache) Close() {
	c.stop()
	<-c.gone
}

func (c *Cache) report(change api.KeyChange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change.All {
		c.known.Purge()
		c.unknown.Purge()
	}
	for q := range c.asking {
		q.overtaken = q.overtaken || change.All || slices.Contains(change.Keys, q.id)
	}
	for _, id := range change.Keys {
		c.known.Remove(id)
		c.unknown.Remove(id)
	}
	switch wasLost := c.contact.Lost != nil; {
	case change.Lost != nil && !wasLost:
		c.contact.Lost, c.contact.LostAt = change.Lost, time.Now()
		c.log.Warn("lost the ledger; revocations are not arriving", "error", change.Lost)
	case change.Lost != nil:
		c.contact.Lost = change.Lost
	default:
		if !c.contact.LostAt.IsZero() {
			c.log.Info("revocations are arriving again")
		}
		c.contact = Contact{AsOf: change.AsOf}
	}
	close(c.changed)
	c.changed = make(chan struct{})
}

// Contact returns the state of the stream.
func (c *Cache) Contact() Contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.contact
}

// Await returns the state of the stream once it flows, the ledger has turned the
// caller away, or ctx ends.
func (c *Cache) Await(ctx context.Context) Contact {
	for {
		c.mu.Lock()
		contact, changed := c.contact, c.changed
		c.mu.Unlock()
		if contact.Lost == nil || errors.Is(contact.Lost, api.ErrDenied) {
			return contact
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return contact
		}
	}
}

// Cached returns what is in hand about a key, however old, or nil.
func (c *Cache) Cached(id pki.KeyID) *api.KeyInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, _ := c.known.Get(id)
	return info
}

// Key returns a key as of the stream's last report, trying until the deadline. The
// error is api.ErrNotFound, ErrThrottled, or the reason why there was no answer.
func (c *Cache) Key(ctx context.Context, id pki.KeyID, deadline time.Time) (*api.KeyInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), askTimeout))
	defer cancel()
	for pause := (broker.Backoff{}); ; {
		info, settled, err := c.ask(ctx, id)
		switch {
		case settled:
			return info, err
		case err == nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil && (time.Now().After(deadline) || pause.Wait(ctx) != nil):
			return nil, err
		}
	}
}

func (c *Cache) ask(ctx context.Context, id pki.KeyID) (info *api.KeyInfo, settled bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, exempt := c.genuine.Get(id)
	if info, ok := c.known.Get(id); ok {
		return info, true, nil
	}
	if _, ok := c.unknown.Get(id); ok {
		return nil, true, api.ErrNotFound
	}
	if !exempt && c.misses.Tokens() < 1 {
		return nil, true, ErrThrottled
	}
	q := &question{id: id}
	c.asking[q] = struct{}{}
	c.mu.Unlock()
	info, err = c.ledger.Key(ctx, id)
	c.mu.Lock()
	delete(c.asking, q)
	if err == nil {
		c.genuine.Add(id, struct{}{})
	} else if !exempt {
		c.misses.Allow()
	}
	switch {
	case err != nil && !errors.Is(err, api.ErrNotFound):
		return nil, false, err
	case q.overtaken:
		return nil, false, nil
	case err != nil:
		c.unknown.Add(id, struct{}{})
	default:
		c.known.Add(id, info)
	}
	return info, true, err
}
