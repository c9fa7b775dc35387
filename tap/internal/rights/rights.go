// Package rights keeps the ledger's word on the agreements and contracts that
// messages name.
//
// A yes serves the messages that arrive within [MaxAge] of it. A no serves only those
// that had already arrived, so a right that has just begun is never missed.
package rights

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// MaxAge is how long after a right has ended a message may still pass under it.
const MaxAge = time.Second

// Any signer can name any id, so questions that end in a no are rationed.
const (
	maxDeals = 1 << 12

	RefusalsPerSecond = 5
	RefusalBurst      = 50
)

// ErrThrottled means that too many false claims of a right were met to ask about another.
var ErrThrottled = errors.New("too many messages have named agreements that give no right to ask the ledger about another yet")

// A Ledger is the part of [api.Client] that a Cache uses.
type Ledger interface {
	Agreement(context.Context, uint64) (*contracts.Agreement, error)
	ProveTerms(context.Context, *contracts.Agreement) error
	ContractGrants(context.Context) (*api.ContractGrants, error)
}

// A Deal is what an id stands for: an agreement, a contract's grants, or nothing
// that the caller may see.
type Deal struct {
	// Agreement has terms that are proved. Its state is the node's word.
	Agreement *contracts.Agreement
	Grants    []contracts.ContractGrant

	asked time.Time
}

// Unknown reports whether the ledger showed nothing under the id.
func (d Deal) Unknown() bool { return d.Agreement == nil && len(d.Grants) == 0 }

// Refuses says why a member may not publish on another's topic under the deal, or
// returns "" if it may.
func (d Deal) Refuses(member, onTopic string, now time.Time) (why string) {
	a := d.Agreement
	switch {
	case d.Unknown():
		return "this subscriber can see no agreement or contract in force under that id; if others can, check receipts instead"
	case a == nil && slices.ContainsFunc(d.Grants, func(g contracts.ContractGrant) bool {
		return g.Member == member && g.Action == contracts.GrantWrite && now.Before(g.Until) && topic.Match(g.Topic, onTopic)
	}):
		return ""
	case a == nil:
		return fmt.Sprintf("the contract does not let %s publish there now", member)
	case !a.Terms.Publish || a.Consumer != member || !a.Terms.Covers(onTopic):
		return fmt.Sprintf("its terms do not let %s publish there", member)
	}
	if now.Before(a.Since) { // The local clock is behind the ledger's.
		now = a.Since
	}
	_, why = a.InForce(now)
	return why
}

// A Cache is safe for concurrent use.
type Cache struct {
	ledger   Ledger
	refusals *rate.Limiter

	mu    sync.Mutex
	deals *simplelru.LRU[uint64, Deal]
}

// NewCache returns an empty Cache.
func NewCache(ledger Ledger) *Cache {
	deals, _ := simplelru.NewLRU[uint64, Deal](maxDeals, nil) // The only error is for a size below 1.
	return &Cache{ledger: ledger, refusals: rate.NewLimiter(RefusalsPerSecond, RefusalBurst), deals: deals}
}

// Cached returns what is in hand, however old.
func (c *Cache) Cached(id uint64) (Deal, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deals.Get(id)
}

// Deal returns an answer that is fresh enough for a message that arrived at some
// time, given what the message needs of it. Once the ration is spent, an older no
// stands, and for a new id the error is ErrThrottled.
func (c *Cache) Deal(ctx context.Context, id uint64, arrived time.Time, suffices func(Deal) bool) (Deal, error) {
	d, known := c.Cached(id)
	switch yes := known && suffices(d); {
	case known && d.asked.After(arrived), yes && d.asked.Add(MaxAge).After(arrived):
		return d, nil
	case yes || c.refusals.Tokens() >= 1:
	case known && !d.Unknown() && d.asked.Add(MaxAge).Before(arrived): // A flood must not keep a real deal from resuming.
	case known:
		return d, nil
	default:
		return d, ErrThrottled
	}
	d, err := c.Fetch(ctx, id)
	if err == nil && !suffices(d) {
		c.refusals.Allow()
	}
	return d, err
}

// Fetch asks the ledger now.
func (c *Cache) Fetch(ctx context.Context, id uint64) (d Deal, err error) {
	was, _ := c.Cached(id)
	d.asked = time.Now()
	d.Agreement, err = c.ledger.Agreement(ctx, id)
	switch {
	case errors.Is(err, api.ErrNotFound):
		d.Agreement = nil
		d.Grants, err = c.grants(ctx, id)
	case err == nil && (was.Agreement == nil || was.Agreement.Hash != d.Agreement.Hash):
		err = c.ledger.ProveTerms(ctx, d.Agreement)
	}
	if err != nil {
		return Deal{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deals.Add(id, d)
	return d, nil
}

func (c *Cache) grants(ctx context.Context, id uint64) ([]contracts.ContractGrant, error) {
	all, err := c.ledger.ContractGrants(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Clone(slices.DeleteFunc(all.Grants, func(g contracts.ContractGrant) bool { return g.Contract != id })), nil
}
