package keycache

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	// patience is the longest that a message waits for its key.
	patience = 2 * time.Second
	// maxLookups bounds the questions that nobody is waiting for.
	maxLookups = 8
	// askAgain is how long an id is left alone after the ledger did not supply it.
	askAgain = 5 * time.Second
)

// A Checker verifies signatures for an observer, which must keep moving whatever
// the ledger does. An id is its key's hash, so what it caches is never out of
// date. Whether the key is good is for the ledger to say when it logs the claim.
// It is safe for concurrent use.
type Checker struct {
	ledger Ledger
	misses *rate.Limiter

	mu      sync.Mutex
	known   *simplelru.LRU[pki.KeyID, *pki.PublicKey]
	missed  *simplelru.LRU[pki.KeyID, time.Time]
	lookups map[pki.KeyID]chan struct{}
	slow    bool // The latest question was not answered within patience.
}

// NewChecker returns a Checker that already holds the given keys.
func NewChecker(ledger Ledger, own ...*pki.PublicKey) *Checker {
	c := &Checker{ledger: ledger, misses: rate.NewLimiter(MissesPerSecond, MissBurst), lookups: map[pki.KeyID]chan struct{}{}}
	// The only error is for a size below 1.
	c.known, _ = simplelru.NewLRU[pki.KeyID, *pki.PublicKey](maxKnown, nil)
	c.missed, _ = simplelru.NewLRU[pki.KeyID, time.Time](maxUnknown, nil)
	for _, key := range own {
		c.known.Add(key.ID(), key)
	}
	return c
}

// Check says whether m's key signed it for the topic that it was seen on. A nil
// Checker checks nothing.
func (c *Checker) Check(ctx context.Context, m *pki.Message, seenOn string) entry.Check {
	switch {
	case c == nil:
		return entry.Unchecked
	case m.Topic != seenOn: // Numbers are counted for each topic, so it has none here.
		return entry.CheckedFalse
	}
	switch key := c.key(ctx, m.Key); {
	case key == nil:
		return entry.Unchecked
	case m.Verify(key) != nil:
		return entry.CheckedFalse
	}
	return entry.CheckedGood
}

// key waits only for a ledger that has been prompt, and only while few ids have
// proved to be invented. Otherwise the answer serves later messages.
func (c *Checker) key(ctx context.Context, id pki.KeyID) *pki.PublicKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key, ok := c.known.Get(id); ok {
		return key
	}
	answered, allowance := c.lookups[id], c.misses.Tokens()
	if at, _ := c.missed.Peek(id); answered == nil && allowance >= 1 && len(c.lookups) < maxLookups && time.Since(at) > askAgain {
		answered = make(chan struct{})
		c.lookups[id] = answered
		go c.lookUp(context.WithoutCancel(ctx), id)
	}
	if answered == nil || c.slow || allowance < MissBurst/2 {
		return nil
	}
	c.mu.Unlock()
	select {
	case <-answered:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	c.mu.Lock()
	c.slow = c.slow || c.lookups[id] == answered && ctx.Err() == nil
	key, _ := c.known.Get(id)
	return key
}

func (c *Checker) lookUp(ctx context.Context, id pki.KeyID) {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	began := time.Now()
	info, err := c.ledger.Key(ctx, id)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.slow = time.Since(began) > patience || err != nil && !errors.Is(err, api.ErrNotFound)
	if err == nil {
		c.known.Add(id, info.Public)
	} else {
		c.misses.Reserve()
		c.missed.Add(id, time.Now())
	}
	close(c.lookups[id])
	delete(c.lookups, id)
}
