// Package policy decides who may read and write what, from the ledger's members,
// agreements, contracts and published policies. docs/policy.md is the reference.
//
// An [Engine] holds those facts in memory and decides with embedded OPA, outside
// consensus. [Follow] returns one that keeps itself current through the API. A
// [Recorder] puts decisions on the ledger.
//
// The base policy lets members use what is theirs, and others what they have been
// granted. The consortium's policies may permit or deny more, and a member's may
// only deny, on its own resources. A deny wins, and so does an error.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// DefaultStaleAfter is how long facts stay good with no word from a quorum of validators.
const DefaultStaleAfter = 30 * time.Second

// An Engine decides. It is safe for concurrent use.
type Engine struct {
	staleAfter time.Duration
	policyTime time.Duration
	clock      func() time.Time
	// stop ends what [Follow] began.
	stop func()

	// applying keeps changes in order, while a whole set is built outside mu.
	applying sync.Mutex
	mu       sync.RWMutex
	facts    *facts
	// asOf is the quorum's newest time, and renewed is when that last advanced.
	asOf, renewed time.Time
	changed       chan struct{}
}

// New returns an engine that knows nothing, and so denies everything, until it is
// given facts. A staleAfter of zero means [DefaultStaleAfter].
func New(staleAfter time.Duration) *Engine {
	return &Engine{
		staleAfter: cmp.Or(staleAfter, DefaultStaleAfter), policyTime: maxPolicyTime, clock: time.Now, stop: func() {},
		facts: newFacts(newLibrary(api.PolicyFacts{}, nil)), changed: make(chan struct{}),
	}
}

// Apply takes in the facts that follow those it has, and keeps parts of them. It
// compiles nothing, so no policy can hold up a revocation.
func (e *Engine) Apply(change *api.Facts) {
	e.applying.Lock()
	defer e.applying.Unlock()
	var whole *facts
	if change.Whole {
		whole = newFacts(e.facts.policies)
		whole.apply(change)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if change.Whole {
		e.facts = whole
	} else {
		e.facts.apply(change)
	}
	now := e.clock()
	wasStale := e.stale(now) != nil
	if change.AsOf.After(e.asOf) {
		e.asOf, e.renewed = change.AsOf, now
	}
	if !change.Empty() || wasStale && e.stale(now) == nil {
		close(e.changed)
		e.changed = make(chan struct{})
	}
}

// Close stops an engine that [Follow] returned from following. It goes on
// deciding, by facts that grow stale.
func (e *Engine) Close() { e.stop() }

// Changed returns a channel that is closed when the facts next change, or cease to
// be stale. Take it before reading them. The passing of time closes nothing.
func (e *Engine) Changed() <-chan struct{} {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.changed
}

// Stale says why the facts are too old to permit access across members, or returns nil.
func (e *Engine) Stale() error {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.stale(e.clock())
}

var errNeverHeard = errors.New("the ledger has not been heard from since this process started")

func (e *Engine) stale(now time.Time) error {
	switch {
	case e.asOf.IsZero():
		return errNeverHeard
	// The second test holds even where the local clock is behind.
	case now.Sub(e.asOf) > e.staleAfter || now.Sub(e.renewed) > e.staleAfter:
		return fmt.Errorf("no quorum of validators has been heard from since %s", e.asOf.UTC().Format(time.RFC3339))
	}
	return nil
}

// Only returns the member to whose grants and policies the facts are confined, or
// "" if they are a broker's or an auditor's.
func (e *Engine) Only() string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.facts.only
}

// Now returns the time by which rights expire: the later of the ledger's and the clock's.
func (e *Engine) Now() time.Time {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.facts.now(e.clock())
}

func (f *facts) now(clock time.Time) time.Time {
	if clock.Before(f.ledgerTime) {
		return f.ledgerTime
	}
	return clock
}

// Member returns a member, also a removed one. Its lists must not be changed.
func (e *Engine) Member(name string) (contracts.Member, bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	m := e.facts.member(name)
	return m.Member, m != unknownMember
}

// A Subject is a subject with its member. Its lists must not be changed.
type Subject struct {
	contracts.Subject
	Member contracts.Member
	// Unusable says why it may not log in now, or is nil.
	Unusable error
}

// Subject returns a subject that is on the ledger.
func (e *Engine) Subject(name string) (Subject, bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	s := e.facts.subjects[name]
	if s == nil {
		return Subject{}, false
	}
	found := Subject{Subject: s.Subject, Member: e.facts.member(topic.Owner(name)).Member}
	if found.Member.Status != contracts.Active {
		found.Unusable = fmt.Errorf("member %s is %s", topic.Owner(name), found.Member.Status)
	}
	return found, true
}

// A Key is a registered key.
type Key struct {
	Public  *pki.PublicKey
	Subject string
	// NotAfter is when it expires, or zero.
	NotAfter time.Time
	Revoked  bool
	// Unusable says why it may not sign now, or is nil.
	Unusable error
}

// Key returns a registered key, whatever has become of it.
func (e *Engine) Key(id pki.KeyID) (Key, bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	k, registered := e.facts.keys[id]
	if !registered {
		return Key{}, false
	}
	found := Key{Public: k.Public, Subject: k.Subject, NotAfter: k.NotAfter, Revoked: k.Revoked != nil}
	owner := topic.Owner(k.Subject)
	if standing := k.Standing(e.facts.member(owner).Status, nil, owner, e.facts.now(e.clock())); standing != entry.Good {
		found.Unusable = fmt.Errorf("the standing of key %s of %s is %s", id, k.Subject, standing)
	}
	return found, true
}

// Grants returns those of every signed agreement that is not more than
// [api.EndedKept] past its end, by id, and then those of contracts. A grant that a
// contract has taken back is left out.
func (e *Engine) Grants() []Grant {
	e.mu.RLock()
	now := e.facts.now(e.clock())
	var offers []offer
	add := func(g *grant) {
		if !g.Forgotten(now) {
			offers = append(offers, e.facts.offerOf(g, now))
		}
	}
	for _, g := range e.facts.agreements {
		add(g)
	}
	for _, g := range e.facts.contracts {
		add(g)
	}
	e.mu.RUnlock()
	slices.SortFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.contract, b.contract), cmp.Compare(a.ID, b.ID), slices.Compare(a.Terms.Topics, b.Terms.Topics))
	})
	all := make([]Grant, len(offers))
	for i, o := range offers {
		all[i] = o.describe(now)
	}
	return all
}
