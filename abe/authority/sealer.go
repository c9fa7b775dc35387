package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// ErrPaused means that it is not safe to seal now, and may be later: keep the
// message and try again.
var ErrPaused = errors.New("sealing is paused")

func paused(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrPaused, fmt.Errorf(format, args...))
}

// DefaultStaleAfter is the default of [SealerConfig.StaleAfter].
const DefaultStaleAfter = 30 * time.Second

// maxKeys bounds the data keys that a Sealer or an Opener keeps.
const maxKeys = 4096

// SealerConfig configures a [Sealer].
type SealerConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Client signs as any subject of the member that owns the data.
	Client *api.Client
	// StaleAfter is how old the last word from a quorum of validators may be. It bounds
	// how long a sealer that is cut off unawares can miss a revocation.
	StaleAfter time.Duration
}

// A Sealer seals for any of one member's agreements and groups. It holds no secret
// but its data keys, which it publishes, wrapped, before it uses them. It is safe
// for concurrent use, and one scope's wait holds up no other.
type Sealer struct {
	client     *api.Client
	staleAfter time.Duration
	slots      *lru.Cache[slotName, *slot]

	contact atomic.Pointer[api.KeyChange] // the newest; nil until heard is closed
	facts   atomic.Pointer[facts]
	heard   chan struct{}
	stop    func()
}

type slotName struct {
	scope  Scope
	policy string
}

// A slot has the data key for one scope and policy.
type slot struct {
	policy   *abe.Policy
	renewing chan struct{} // a lock that a context can give up on
	lease    atomic.Pointer[lease]
}

// A lease is leave to use a key, for as long as its facts are the newest.
type lease struct {
	key       *abe.DataKey
	authority abe.ID
	epoch     uint64
	facts     *facts
	until     time.Time
}

// NewSealer starts to follow the ledger, which need not be up yet.
func NewSealer(config SealerConfig) *Sealer {
	s := &Sealer{client: config.Client, staleAfter: cmp.Or(config.StaleAfter, DefaultStaleAfter), heard: make(chan struct{})}
	s.slots, _ = lru.New[slotName, *slot](maxKeys) // Only a size below 1 fails.
	s.forget()
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		_ = s.client.WatchAgreements(ctx, s.hear) // It ends only with ctx.
		s.hear(api.KeyChange{Lost: errors.New("the sealer is closed")})
	})
	s.stop = func() { cancel(); watching.Wait() }
	return s
}

// Close stops following the ledger. Nothing is sealed afterwards.
func (s *Sealer) Close() { s.stop() }

func (s *Sealer) forget() { s.facts.Store(&facts{client: s.client}) }

func changed(c api.KeyChange) bool { return c.All || len(c.Keys)+len(c.Agreements) > 0 }

func (s *Sealer) hear(change api.KeyChange) {
	if changed(change) {
		s.forget()
	}
	if s.contact.Swap(&change) == nil {
		close(s.heard)
	}
}

// Seal seals a whole payload on a topic, for the scope's holders who satisfy the
// policy. The empty policy admits them all. An error that does not match [ErrPaused]
// is the fault of the arguments.
func (s *Sealer) Seal(ctx context.Context, scope Scope, policy, topic string, payload []byte) ([]byte, error) {
	return s.seal(ctx, slotName{scope, policy}, func(key *abe.DataKey) ([]byte, error) { return key.Seal(nil, topic, payload) })
}

// SealField is Seal for the JSON value at a path: see [abe.DataKey.SealField].
func (s *Sealer) SealField(ctx context.Context, scope Scope, policy, topic, path string, value []byte) ([]byte, error) {
	return s.seal(ctx, slotName{scope, policy}, func(key *abe.DataKey) ([]byte, error) { return key.SealField(nil, topic, path, value) })
}

func (s *Sealer) seal(ctx context.Context, name slotName, use func(*abe.DataKey) ([]byte, error)) ([]byte, error) {
	slot, err := s.slot(name)
	if err != nil {
		return nil, err
	}
	for {
		l, err := s.lease(ctx, name.scope, slot)
		if err != nil {
			return nil, err
		}
		if sealed, err := use(l.key); !errors.Is(err, abe.ErrSpent) {
			return sealed, err
		}
		slot.lease.CompareAndSwap(l, nil)
	}
}

func (s *Sealer) slot(name slotName) (*slot, error) {
	if known, ok := s.slots.Get(name); ok {
		return known, nil
	}
	policy, err := parsePolicy(name.policy)
	if err := cmp.Or(err, name.scope.Check()); err != nil {
		return nil, err
	}
	fresh := &slot{policy: policy, renewing: make(chan struct{}, 1)}
	known, _, _ := s.slots.PeekOrAdd(name, fresh)
	return cmp.Or(known, fresh), nil
}

// current returns the slot's lease if it still holds, and an error if none could.
func (s *Sealer) current(slot *slot) (*lease, error) {
	now, contact := time.Now(), s.contact.Load()
	if contact.Lost != nil {
		return nil, paused("%w", contact.Lost)
	}
	if age := now.Sub(contact.AsOf); age > s.staleAfter {
		return nil, paused("the last word from the ledger is %s old", age.Round(time.Second))
	}
	if l := slot.lease.Load(); l != nil && l.facts == s.facts.Load() && (l.until.IsZero() || now.Before(l.until)) {
		return l, nil
	}
	return nil, nil
}

func (s *Sealer) lease(ctx context.Context, scope Scope, slot *slot) (*lease, error) {
	if s.contact.Load() == nil {
		select {
		case <-s.heard:
		case <-ctx.Done():
			return nil, paused("%w", ctx.Err())
		}
	}
	if l, err := s.current(slot); l != nil || err != nil {
		return l, err
	}
	select {
	case slot.renewing <- struct{}{}:
		defer func() { <-slot.renewing }()
	case <-ctx.Done():
		return nil, paused("%w", ctx.Err())
	}
	if l, err := s.current(slot); l != nil || err != nil {
		return l, err
	}
	// This lease serves the present call even if the ledger changes meanwhile, since its
	// facts were the newest after the call began. So a busy ledger cannot starve it.
	l, err := s.renew(ctx, scope, slot)
	if err != nil {
		return nil, paused("%s: %w", scope, err)
	}
	slot.lease.Store(l)
	return l, nil
}

func (s *Sealer) renew(ctx context.Context, scope Scope, slot *slot) (*lease, error) {
	j, err := newJudge(ctx, s.facts.Load())
	if err != nil {
		return nil, err
	}
	epoch, err := j.openEpoch(ctx, scope)
	if err != nil {
		return nil, err
	}
	l := &lease{authority: j.parameters.ID(), epoch: epoch, facts: j.facts, until: j.until}
	if old := slot.lease.Load(); old != nil && old.authority == l.authority && old.epoch == epoch {
		l.key = old.key
		return l, nil
	}
	if l.key, err = j.parameters.NewDataKey(slot.policy, grant(scope, epoch)); err != nil {
		return nil, err
	}
	_, err = s.client.Submit(ctx, contracts.PublishDataKey{
		ID: contracts.DataKeyID(l.key.ID()), SealScope: scope, Epoch: epoch, Wrapped: l.key.Wrapped(),
	})
	if refused(err, contracts.CodeWrongEpoch) {
		s.forget()
	}
	return l, err
}

func refused(err error, code contracts.Code) bool {
	refusal, ok := errors.AsType[*contracts.Refusal](err)
	return ok && refusal.Code == code
}

// openEpoch returns the epoch to seal under, or why there is none.
func (j *judge) openEpoch(ctx context.Context, scope Scope) (uint64, error) {
	var consumer, why string
	var err error
	if scope.Agreement != 0 {
		if consumer, why, err = j.consumer(ctx, scope.Agreement); consumer == "" {
			return 0, cmp.Or(err, errors.New(why))
		}
	}
	epoch, err := j.epoch(ctx, j.parameters.owner, scope)
	if epoch == 0 {
		return 0, cmp.Or(err, errors.New("the authority has not opened it yet; is `foil authority run` serving it?"))
	}
	holders, err := j.holders(ctx, j.parameters.owner, scope, epoch)
	if err != nil {
		return 0, err
	}
	// A consumer is not to be billed for what it has no way to open.
	if consumer != "" && len(holders) == 0 {
		return 0, fmt.Errorf("%s holds no key yet; it needs a P-256 or RSA key registered with the purpose encrypt, and the authority must be running", consumer)
	}
	if why, err = j.lapse(ctx, scope, holders); why != "" || err != nil {
		return 0, cmp.Or(err, fmt.Errorf("the authority has yet to end epoch %d, as %s", epoch, why))
	}
	return epoch, nil
}
