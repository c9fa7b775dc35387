package server

import (
	"cmp"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Limits bound what each member, with all its keys together, may ask of one
// node. Zero gives the default, and a negative rate lifts the limit. A member
// may use up to two seconds' worth at once.
type Limits struct {
	// RequestsPerSecond is 10,000 by default.
	RequestsPerSecond float64
	// ClaimsPerSecond counts the claims in batches. It is 2,000,000 by default.
	ClaimsPerSecond float64
}

const (
	defaultRequests = 10_000
	defaultClaims   = 2_000_000

	// A member's open requests may weigh maxOpenBytes: each its body, and
	// requestWeight for being open at all.
	maxOpenBytes  = 128 << 20
	requestWeight = 32 << 10
	maxOpenHeavy  = 2
)

// allowances has an entry for each member that has called, so the rules bound it.
type allowances struct {
	limits   Limits
	mu       sync.Mutex
	byMember map[string]*allowance
}

func newAllowances(limits Limits) *allowances {
	return &allowances{limits: limits, byMember: map[string]*allowance{}}
}

func (all *allowances) of(member string) *allowance {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byMember[member] == nil {
		all.byMember[member] = &allowance{
			member:   member,
			requests: newLimiter(cmp.Or(all.limits.RequestsPerSecond, defaultRequests), 1),
			claims:   newLimiter(cmp.Or(all.limits.ClaimsPerSecond, defaultClaims), entry.MaxBatchClaims),
		}
	}
	return all.byMember[member]
}

// newLimiter always has room for the largest single demand.
func newLimiter(perSecond float64, largest int) *rate.Limiter {
	if !(perSecond > 0 && perSecond < math.MaxInt32/2) {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(perSecond), max(largest, int(2*perSecond)))
}

type allowance struct {
	member           string
	requests, claims *rate.Limiter

	mu        sync.Mutex
	openBytes int64
	openHeavy int
}

// enter admits a request with a body of the given size, until leave is called.
func (a *allowance) enter(body int64, heavy bool) (leave func(), err error) {
	if !a.requests.Allow() {
		return nil, rateLimited(shortfall(a.requests, 1), "%s may make %g requests a second at this node", a.member, float64(a.requests.Limit()))
	}
	weight, slots := body+requestWeight, 0
	if heavy {
		slots = 1
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.openBytes+weight > maxOpenBytes:
		return nil, rateLimited(0, "%s has too many requests open at this node", a.member)
	case a.openHeavy+slots > maxOpenHeavy:
		return nil, rateLimited(0, "%s may run %d reports or backups at once at this node", a.member, maxOpenHeavy)
	}
	a.openBytes, a.openHeavy = a.openBytes+weight, a.openHeavy+slots
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.openBytes, a.openHeavy = a.openBytes-weight, a.openHeavy-slots
	}, nil
}

// affordClaims reports whether spendClaims would succeed, and spends nothing.
func (a *allowance) affordClaims(n int) error {
	if shortfall(a.claims, n) > 0 {
		return a.tooManyClaims(n)
	}
	return nil
}

func (a *allowance) spendClaims(n int) error {
	if !a.claims.AllowN(time.Now(), n) {
		return a.tooManyClaims(n)
	}
	return nil
}

func (a *allowance) tooManyClaims(n int) error {
	return rateLimited(shortfall(a.claims, n), "%s may log %g claims a second at this node", a.member, float64(a.claims.Limit()))
}

// shortfall returns how long it will be until the limiter holds n tokens.
func shortfall(l *rate.Limiter, n int) time.Duration {
	if l.Limit() == rate.Inf {
		return 0
	}
	seconds := (float64(n) - l.Tokens()) / float64(l.Limit())
	return time.Duration(min(max(seconds, 0), time.Hour.Seconds()) * float64(time.Second))
}
