package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// VerifierConfig describes a Verifier. Ledger, Topics and Dir are required. The
// fields without a comment are as in [SubscriberConfig].
type VerifierConfig struct {
	Ledger *api.Client
	// Topics are the patterns that the consumer expects. A message on any other topic
	// is Rejected, since the broker can put any member's genuine message in any queue.
	Topics []string
	// Dir keeps the memory of handled messages, which tells a message that was put
	// back in its queue from one that is replayed. One Verifier at a time may use it,
	// so where several share a queue, a replay can pass once at each.
	Dir string
	// Prefix is as in [Broker].
	Prefix string

	Level          Level
	Keys           []*pki.Signer
	MaxAge         time.Duration
	Wait           time.Duration
	Grace          time.Duration
	AcceptUnsigned bool
	Secrets        *privacy.Secrets
	Logger         *slog.Logger
}

// A Verifier gives a [Subscriber]'s verdicts to a consumer that has its own AMQP
// connection, queue and acknowledgements. It never touches the broker. A relay's
// deliveries under an agreement need a Subscriber, which also signs for them.
type Verifier struct {
	judge *Subscriber // Its receiver is never started.
}

// An AMQPMessage is a delivery as any AMQP 0-9-1 client hands it over.
type AMQPMessage struct {
	RoutingKey string
	// Headers may hold a detached signature.
	Headers     map[string]any
	Body        []byte
	Redelivered bool
}

// NewVerifier returns once revocations are arriving. The context bounds only that.
func NewVerifier(ctx context.Context, c VerifierConfig) (*Verifier, error) {
	switch {
	case c.Ledger == nil:
		return nil, errors.New("a verifier needs a client of the ledger")
	case c.Dir == "":
		return nil, errors.New("a verifier needs a directory, to remember the messages that were handled")
	}
	config := SubscriberConfig{
		Ledger: c.Ledger, Topics: c.Topics, Dir: c.Dir, Level: c.Level, Keys: c.Keys, MaxAge: c.MaxAge,
		Wait: c.Wait, Grace: c.Grace, AcceptUnsigned: c.AcceptUnsigned, Secrets: c.Secrets,
	}
	names, err := broker.NewNames(c.Prefix)
	if err = cmp.Or(err, config.check()); err != nil {
		return nil, err
	}
	s := newSubscriber(config, link.Place{Names: names, Logger: cmp.Or(c.Logger, slog.Default())})
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	if err = s.prepare(ctx); err == nil {
		s.keys, err = keycache.Start(ctx, c.Ledger, s.place.Logger)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return &Verifier{s}, nil
}

// Handle calls handle with the judgement of m, good or bad, and returns its error.
// Once handle has returned nil the message is remembered, so acknowledge m after
// that. If handle fails, m may be put back in its queue, and is new when it returns.
//
// While the ledger is unreachable or lookups are throttled, Handle waits, so that an
// outage is not taken for a bad message. If ctx ends, the Verifier is closed or the ledger
// refuses the client's own key, it returns an error without calling handle. Calls take turns.
func (v *Verifier) Handle(ctx context.Context, m AMQPMessage, handle func(*Delivery) error) error {
	s := v.judge
	s.busy.Lock()
	defer s.busy.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	in := &link.Incoming{
		Delivery: broker.Delivery{Name: m.RoutingKey, Body: m.Body, Signature: broker.Signature(m.Headers), Redelivered: m.Redelivered},
		Topic:    s.place.Names.Topic(m.RoutingKey),
	}
	for pause := (broker.Backoff{}); s.life.Err() == nil; _ = pause.Wait(ctx) {
		in.Arrived = time.Now()
		d, remember, err := s.judge(ctx, in)
		if s.life.Err() != nil {
			break
		}
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		if d.Outcome == LedgerUnreachable {
			if _, err := s.config.Ledger.Self(ctx); errors.Is(err, api.ErrDenied) {
				return fmt.Errorf("the ledger no longer accepts the verifier's own key: %w", err)
			}
		}
		if d.Outcome == LedgerUnreachable || d.Outcome == Throttled {
			s.place.Logger.Warn("a message waits for its verdict", "topic", d.Topic, "reason", d.Reason)
			continue
		}
		if err := handle(d); err != nil || remember == nil {
			return err
		}
		if err := remember(); err != nil {
			return fmt.Errorf("remembering a handled message: %w", err)
		}
		return nil
	}
	return errors.New("the verifier is closed")
}

// Close waits for a running handler, so a handler must not call it.
func (v *Verifier) Close() error { return v.judge.Close() }
