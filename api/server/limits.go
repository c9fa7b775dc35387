package server

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/netip"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/crowd"
)

// Limits bound what each member, with all its keys together, may ask of one
// node. One key may use three quarters of that. Zero gives the default, and a
// negative rate lifts the limit. Up to two seconds' worth may be used at once.
//
// The statements of each admin key have a tenth of the rate of requests besides,
// so that a stolen key cannot hold up its own revocation.
type Limits struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// RequestsPerSecond is 10,000 by default.
	RequestsPerSecond float64
	// ClaimsPerSecond counts the claims in batches. It is 2,000,000 by default.
	ClaimsPerSecond float64
}

const (
	defaultRequests = 10_000
	defaultClaims   = 2_000_000

	// A member's open requests may weigh maxOpenBytes: each its body, what it
	// has yet to read of its answer, and requestWeight for being open at all.
	maxOpenBytes      = 128 << 20
	maxOpenAdminBytes = 8 << 20
	requestWeight     = 32 << 10
	maxOpenHeavy      = 2
	maxScans          = 4
)

// A quota is the size of a budget.
type quota struct {
	requests, claims    float64
	bytes, heavy, scans int64
}

// share returns the part that one holder may use, which leaves room for the others.
func (q quota) share() quota {
	return quota{q.requests * 3 / 4, q.claims * 3 / 4, q.bytes * 3 / 4, q.heavy * 3 / 4, q.scans * 3 / 4}
}

// A budget is what is left of a quota.
type budget struct {
	// holder names the budget in refusals.
	holder           string
	quota            quota
	requests, claims *rate.Limiter
	bytes            *semaphore.Weighted
	heavy, scans     *semaphore.Weighted
}

func newBudget(holder string, q quota) *budget {
	return &budget{
		holder: holder, quota: q, requests: newLimiter(q.requests, 1), claims: newLimiter(q.claims, entry.MaxBatchClaims),
		bytes: semaphore.NewWeighted(q.bytes), heavy: semaphore.NewWeighted(q.heavy), scans: semaphore.NewWeighted(q.scans),
	}
}

// newLimiter always has room for the largest single demand.
func newLimiter(perSecond float64, largest int) *rate.Limiter {
	if !(perSecond > 0 && perSecond < math.MaxInt32/2) {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(perSecond), max(largest, int(2*perSecond)))
}

type allowances struct {
	member, admin quota

	mu sync.Mutex
	// wholes has an entry for each member and admin key that has called, so the
	// ledger bounds it.
	wholes map[string]*budget
	// A share that is forgotten starts afresh, and its whole still bounds it.
	shares *lru.Cache[string, *budget]
}

func newAllowances(limits Limits) *allowances {
	member := quota{
		requests: cmp.Or(limits.RequestsPerSecond, defaultRequests), claims: cmp.Or(limits.ClaimsPerSecond, defaultClaims),
		bytes: maxOpenBytes, heavy: maxOpenHeavy, scans: maxScans,
	}
	admin := member
	admin.requests, admin.bytes = member.requests/10, maxOpenAdminBytes
	shares, _ := lru.New[string, *budget](1 << 15) // it fails only for a size below one
	return &allowances{member: member, admin: admin, wholes: map[string]*budget{}, shares: shares}
}

// of returns what a call is charged to. An admin key's statements are shared out
// by address, because every node that the key has called holds a token of its.
func (all *allowances) of(r route, c *call) allowance {
	key := c.credential()
	whole, share, q := c.Member, key, all.member
	if r.urgent && c.Admin {
		whole, q = "admin "+key, all.admin
		share = whole + " from " + source(c.request).String()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.wholes[whole] == nil {
		all.wholes[whole] = newBudget(whole, q)
	}
	part, known := all.shares.Get(share)
	if !known {
		part = newBudget(share, q.share())
		all.shares.Add(share, part)
	}
	return allowance{share: part, whole: all.wholes[whole]}
}

// source returns where a request came from.
func source(req *http.Request) netip.Prefix { return crowd.Source(req.RemoteAddr) }

// An allowance is a share of a whole. The share is always charged first, so what
// it refuses costs the others nothing.
type allowance struct{ share, whole *budget }

// enter admits a request with a body of the given size, until leave is called.
func (a allowance) enter(body int64, heavy bool) (leave func(), err error) {
	weight, slots := body+requestWeight, int64(0)
	if heavy {
		slots = 1
	}
	if err := a.share.enter(weight, slots); err != nil {
		return nil, err
	}
	if err := a.whole.enter(weight, slots); err != nil {
		a.share.leave(weight, slots)
		return nil, err
	}
	return func() { a.whole.leave(weight, slots); a.share.leave(weight, slots) }, nil
}

func (b *budget) enter(weight, slots int64) error {
	switch {
	case !b.requests.Allow():
		return rateLimited(shortfall(b.requests, 1), "%s may make %g requests a second at this node", b.holder, b.quota.requests)
	case !b.bytes.TryAcquire(weight):
		return rateLimited(0, "%s has too many requests open at this node", b.holder)
	case !b.heavy.TryAcquire(slots):
		b.bytes.Release(weight)
		return rateLimited(0, "%s is at its limit of %d for reports and backups at once at this node", b.holder, b.quota.heavy)
	}
	return nil
}

func (b *budget) leave(weight, slots int64) {
	b.bytes.Release(weight)
	b.heavy.Release(slots)
}

// hold charges for an answer until release is called. One of any size fits when
// little else is open.
func (a allowance) hold(size int) (release func(), refusal *problemError) {
	weight := min(int64(size), a.share.quota.bytes/2)
	if !a.share.bytes.TryAcquire(weight) {
		return nil, a.share.tooMuchUnread()
	}
	if !a.whole.bytes.TryAcquire(weight) {
		a.share.bytes.Release(weight)
		return nil, a.whole.tooMuchUnread()
	}
	return func() { a.whole.bytes.Release(weight); a.share.bytes.Release(weight) }, nil
}

func (b *budget) tooMuchUnread() *problemError {
	return rateLimited(0, "%s has too many requests open, or answers unread, at this node", b.holder)
}

// scanning runs f in its turn among the member's scans. The limit on open
// requests bounds the queue.
func (a allowance) scanning(ctx context.Context, f func() error) error {
	for _, b := range [...]*budget{a.share, a.whole} {
		if err := b.scans.Acquire(ctx, 1); err != nil {
			return err
		}
		defer b.scans.Release(1)
	}
	return f()
}

// affordClaims reports whether spendClaims would succeed, and spends nothing.
func (a allowance) affordClaims(n int) error {
	for _, b := range [...]*budget{a.share, a.whole} {
		if shortfall(b.claims, n) > 0 {
			return b.tooManyClaims(n)
		}
	}
	return nil
}

func (a allowance) spendClaims(n int) error {
	for _, b := range [...]*budget{a.share, a.whole} {
		if !b.claims.AllowN(time.Now(), n) {
			return b.tooManyClaims(n)
		}
	}
	return nil
}

func (b *budget) tooManyClaims(n int) error {
	return rateLimited(shortfall(b.claims, n), "%s may log %g claims a second at this node", b.holder, b.quota.claims)
}

// shortfall returns how long it will be until the limiter holds n tokens.
func shortfall(l *rate.Limiter, n int) time.Duration {
	if l.Limit() == rate.Inf {
		return 0
	}
	seconds := (float64(n) - l.Tokens()) / float64(l.Limit())
	return time.Duration(min(max(seconds, 0), time.Hour.Seconds()) * float64(time.Second))
}
