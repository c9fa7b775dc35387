package tap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
	"github.com/counterfoil/counterfoil/tap/internal/tally"
)

const (
	// amendmentPoll is how often a subscription is compared with the agreement's terms.
	amendmentPoll = 2 * time.Second
	// brokerLag is how long after a change to an agreement the broker may not know of it.
	brokerLag = 30 * time.Second
	// acknowledgeTimeout bounds one round of acknowledgements, also the last, in Close.
	acknowledgeTimeout = 15 * time.Second
	// A refused acknowledgement is itself logged, so asking again gets ever rarer.
	maxAcknowledgePause = time.Hour
)

// A feed is a Subscriber's part in the agreement that it reads under.
type feed struct {
	id                 uint64
	provider, consumer string
	ledger             *api.Client
	rights             *rights.Cache
	log                *slog.Logger
	tasks              sync.WaitGroup

	tally *tally.Tally
	// signedFor is what the consumer had acknowledged at the start. It is read only by
	// a Subscriber that acknowledges and has no Dir.
	signedFor tally.Set
}

// subscription returns what to subscribe to for an agreement's messages.
func subscription(a *contracts.Agreement) []string {
	if a.Terms.Relayed() {
		return []string{topic.DeliveryPrefix(a.Consumer, a.ID) + "/#"}
	}
	return a.Terms.Topics
}

// readable returns the agreement, if the Subscriber is in a position to read under it.
func (s *Subscriber) readable(ctx context.Context) (*contracts.Agreement, error) {
	id := s.config.Agreement
	self, err := s.config.Ledger.Self(ctx)
	if err != nil {
		return nil, err
	}
	deal, err := s.rights.Fetch(ctx, id)
	switch a := deal.Agreement; {
	case err != nil:
		return nil, err
	case a == nil:
		return nil, fmt.Errorf("%w: %s is party to no agreement with this id", api.ErrNotFound, self.Member)
	case a.Version == 0:
		return nil, &contracts.Refusal{Code: contracts.CodeNotSigned, Reason: "it is an offer: accept it, and use the id that accepting gives"}
	case a.Consumer != self.Member:
		return nil, &contracts.Refusal{Code: contracts.CodeNotParty, Reason: fmt.Sprintf("its consumer is %s, and this key is of %s", a.Consumer, self.Member)}
	case a.Terms.Publish:
		return nil, errors.New("it is an agreement to publish, and gives nothing to read")
	case len(a.Terms.Topics) == 0:
		return nil, errors.New("it names only exchanges and queues, and no topics to subscribe to")
	case a.Terms.Encryption != "" && s.opener == nil:
		return nil, errors.New("its deliveries are sealed, and there is no key to open them: give one that is registered with the purpose encrypt")
	}
	return deal.Agreement, nil
}

// join prepares the feed and its receiver.
func (s *Subscriber) join(ctx context.Context) error {
	c := s.config
	a, err := s.readable(ctx)
	if err != nil {
		return err
	}
	f := &feed{id: a.ID, provider: a.Provider, consumer: a.Consumer, ledger: c.Ledger, rights: s.rights, log: s.place.Logger.With("agreement", a.ID), tally: new(tally.Tally)}
	if ok, why := a.InForce(later(time.Now(), a.Since)); !ok {
		f.log.Warn("the agreement is not in force", "why", why)
	}
	if c.Dir != "" {
		if f.tally, err = tally.Open(c.Dir, c.Ledger.Ledger(), a.ID); err != nil {
			return err
		}
	} else if !c.NoAcknowledge {
		books, err := c.Ledger.Books(ctx, a.ID)
		if err != nil {
			return err
		}
		f.signedFor = books.Received
	}
	s.feed = f
	if c.Queue == "" && !s.place.Endpoint.IsMQTT() {
		s.receiver, err = link.NewQueueReceiver(s.place, topic.AgreementQueue(a.ID), subscription(a))
	} else {
		s.receiver, err = link.NewReceiver(s.place, c.Queue, subscription(a))
	}
	return err
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// agreement returns the agreement as it stands.
func (f *feed) agreement(ctx context.Context) (*contracts.Agreement, error) {
	deal, err := f.rights.Fetch(ctx, f.id)
	if err == nil && deal.Agreement == nil {
		err = fmt.Errorf("%w: the node no longer shows agreement %d", api.ErrUnavailable, f.id)
	}
	return deal.Agreement, err
}

// start subscribes. A broker that follows the ledger may need a moment to learn of
// an agreement that has just been signed or resumed.
func (f *feed) start(ctx context.Context, r *link.Receiver, wait time.Duration) error {
	deal, _ := f.rights.Cached(f.id)
	deadline := time.Now().Add(wait)
	inForce, _ := deal.Agreement.InForce(later(time.Now(), deal.Agreement.Since))
	recent := inForce && time.Since(later(deal.Agreement.Since, deal.Agreement.Starts)) < brokerLag
	for pause := (broker.Backoff{}); ; {
		err := r.Start(ctx)
		if !errors.Is(err, ErrBrokerRefused) || !recent || time.Now().After(deadline) || pause.Wait(ctx) != nil {
			return f.explain(ctx, unanswered(err))
		}
	}
}

// explain adds to the broker's refusal what the ledger knows of its cause.
func (f *feed) explain(ctx context.Context, refusal error) error {
	if !errors.Is(refusal, ErrBrokerRefused) {
		return refusal
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	a, err := f.agreement(ctx)
	if err != nil {
		return refusal
	}
	if ok, why := a.InForce(later(time.Now(), a.Since)); !ok {
		return fmt.Errorf("agreement %d is not in force (%s): %w", f.id, why, refusal)
	}
	if errors.Is(refusal, link.ErrNoQueue) {
		return fmt.Errorf("%w; the broker's guard or the provider's relay makes it, so if neither runs, name a queue of your own", refusal)
	}
	return refusal
}

// follow keeps a subscription in step with amendments, until ctx ends.
func (f *feed) follow(ctx context.Context, r *link.Receiver) {
	for sleep(ctx, amendmentPoll) == nil {
		a, err := f.agreement(ctx)
		if err != nil || slices.Equal(subscription(a), r.Patterns()) {
			continue // The stream of revocations reports a ledger that is away.
		}
		if err := r.Retarget(subscription(a)); err != nil {
			f.log.Warn("the agreement was amended, and the subscription cannot follow", "error", err)
			return
		}
		f.log.Info("the agreement was amended, and the subscription follows", "topics", subscription(a))
	}
}

// acknowledgeEvery signs for what has been handled, until ctx ends.
func (f *feed) acknowledgeEvery(ctx context.Context, interval time.Duration) {
	for pause := interval; sleep(ctx, pause) == nil; {
		err := f.acknowledge(ctx)
		if _, refused := errors.AsType[*contracts.Refusal](err); refused {
			pause = max(min(4*pause, maxAcknowledgePause), interval)
			f.log.Warn("the ledger refuses the acknowledgement", "error", err, "retry_in", pause)
		} else if err == nil {
			pause = interval
		}
	}
}

func (f *feed) acknowledge(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, acknowledgeTimeout)
	defer cancel()
	for {
		ranges := f.tally.Owed(contracts.MaxNewRanges)
		if len(ranges) == 0 {
			return nil
		}
		if _, err := f.ledger.Submit(ctx, contracts.Acknowledge{Agreement: f.id, Ranges: ranges}); err != nil {
			return err
		}
		if err := f.tally.Settle(ranges); err != nil || len(ranges) < contracts.MaxNewRanges {
			return err
		}
	}
}

// close names what it could not acknowledge, for that may have to be done by hand.
func (f *feed) close(acknowledge bool) error {
	f.tasks.Wait()
	if acknowledge {
		if err := f.acknowledge(context.Background()); err != nil {
			var ranges []string
			for _, r := range f.tally.Owed(contracts.MaxNewRanges) {
				ranges = append(ranges, fmt.Sprintf("%d-%d", r.First, r.Last))
			}
			f.log.Warn("some deliveries are not acknowledged", "numbers", strings.Join(ranges, " "), "error", err)
		}
	}
	return f.tally.Close()
}
