package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// A Level is how much a Subscriber demands of a message.
type Level int

const (
	// LevelSignature demands a signature by a key that is proved to be registered
	// and is good now. Keys are cached, so a message costs no request.
	LevelSignature Level = iota
	// LevelReceipt demands a receipt, which shows that the message was logged and
	// that the key was good then.
	LevelReceipt
)

// SubscriberConfig describes a Subscriber. Broker, Topics and Ledger are required.
type SubscriberConfig struct {
	Broker Broker
	// Topics are patterns, in either protocol's spelling.
	Topics []string
	Ledger *api.Client
	Level  Level

	// Queue names an AMQP queue or MQTT session that collects messages while the
	// Subscriber is away. Without one, they are missed.
	Queue string
	// Dir keeps the memory of handled messages over a restart. Without it, a
	// message from before the restart can be replayed once.
	Dir string
	// MaxAge, if set, makes a Duplicate of any message that was signed longer ago.
	MaxAge time.Duration

	// Wait is how long after its arrival a message may wait for its receipt, or
	// for the ledger to answer. The default is 10 seconds.
	Wait time.Duration
	// Grace is how long cached keys are still believed at LevelSignature once
	// revocations stop arriving. Such deliveries are marked Stale. The default is none.
	Grace time.Duration
	// AcceptUnsigned lets unsigned messages pass at LevelReceipt once they are
	// logged. Anyone who can publish can make one.
	AcceptUnsigned bool
	// Secrets open the receipts of keyed topics.
	Secrets *privacy.Secrets

	// DeadLetter is a topic that gets a copy of each message that is neither OK nor
	// a Duplicate. On AMQP, a durable queue of the same name collects them.
	DeadLetter string
	// Logger hears of lost connections. The default is [slog.Default].
	Logger *slog.Logger
}

// A Subscriber hands over each message with its verdict. It reconnects by itself.
type Subscriber struct {
	config   SubscriberConfig
	place    link.Place
	receiver *link.Receiver
	keys     *keycache.Cache
	dead     *deadLetters
	life     context.Context
	end      context.CancelFunc

	busy  sync.Mutex // Held by Receive. It guards the rest.
	guard *replay.Guard
	held  *link.Incoming // Taken from the receiver, and not yet acknowledged.
}

func (c *SubscriberConfig) check() error {
	switch {
	case c.Ledger == nil:
		return errors.New("a subscriber needs a client of the ledger")
	case c.Level != LevelSignature && c.Level != LevelReceipt:
		return fmt.Errorf("level %d is neither LevelSignature nor LevelReceipt", c.Level)
	case c.AcceptUnsigned && c.Level != LevelReceipt:
		return errors.New("unsigned messages can be accepted only at the receipt level, since nothing else speaks for them")
	case c.Wait < 0 || c.Grace < 0 || c.MaxAge < 0:
		return errors.New("the wait, the grace and the maximum age cannot be negative")
	}
	return nil
}

// Subscribe returns once the subscription is in place and revocations are
// arriving. The context bounds only that.
func Subscribe(ctx context.Context, config SubscriberConfig) (*Subscriber, error) {
	place, err := config.Broker.place(config.Logger)
	if err = cmp.Or(err, config.check()); err != nil {
		return nil, err
	}
	config.Wait = cmp.Or(config.Wait, 10*time.Second)
	s := &Subscriber{config: config, place: place, guard: replay.NewGuard()}
	s.life, s.end = context.WithCancel(context.Background())
	if err := s.open(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Subscriber) open(ctx context.Context) (err error) {
	if s.receiver, err = link.NewReceiver(s.place, s.config.Queue, s.config.Topics); err != nil {
		return err
	}
	if s.config.Dir != "" {
		guard, err := replay.Open(s.config.Dir)
		if err != nil {
			return err
		}
		s.guard = guard
	}
	if s.config.DeadLetter != "" {
		if s.dead, err = openDeadLetters(ctx, s.place, s.config.DeadLetter, s.receiver); err != nil {
			return err
		}
	}
	contact, cancel := context.WithTimeout(ctx, max(s.config.Wait, 10*time.Second))
	defer cancel()
	if s.keys, err = keycache.Start(contact, s.config.Ledger, s.place.Logger); err != nil {
		return err
	}
	return unanswered(s.receiver.Start(ctx))
}

// Receive calls handle for each message, good or bad, one at a time and in order
// of arrival. When handle returns nil, the message is remembered and acknowledged.
// When it returns an error, so does Receive, and the message comes first, judged
// afresh, in the next call.
//
// Otherwise Receive returns ctx's error, nil after Close, or a fault that trying
// again would not mend. To stop after a message, cancel ctx and return nil.
func (s *Subscriber) Receive(ctx context.Context, handle func(*Delivery) error) error {
	if !s.busy.TryLock() {
		return errors.New("the subscriber is receiving already")
	}
	defer s.busy.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	if s.held != nil {
		s.held.Arrived = time.Now()
	}
	for s.life.Err() == nil {
		if err := s.step(ctx, handle); err != nil && (s.life.Err() == nil || !errors.Is(err, context.Canceled)) {
			return err
		}
	}
	return nil
}

// step hands a message over before it remembers it. A crash between the two
// repeats that one message; the other order would lose it.
func (s *Subscriber) step(ctx context.Context, handle func(*Delivery) error) (err error) {
	if s.held == nil {
		if s.held, err = s.receiver.Next(ctx); err != nil {
			return err
		}
	}
	d, mark, err := s.judge(ctx, s.held)
	if err = cmp.Or(ctx.Err(), err); err != nil { // An interrupted check says nothing of the message.
		return err
	}
	var letter *link.Outgoing
	if d.DeadLettered = s.dead != nil && d.failed(); d.DeadLettered {
		letter = s.dead.letter(d)
	}
	if err := handle(d); err != nil {
		return err // The message is judged again, and may yet pass.
	}
	if letter != nil {
		if err := s.dead.send(ctx, letter); err != nil {
			return err
		}
	}
	if mark != nil {
		if err = s.guard.Record(*mark); err != nil {
			err = fmt.Errorf("remembering a handled message: %w", err)
		}
	}
	_ = s.held.Ack() // If the connection has gone, the message returns as a duplicate.
	s.held = nil
	return err
}

// Stale returns why revocations are not reaching the Subscriber, or nil if they are.
func (s *Subscriber) Stale() error { return s.keys.Contact().Lost }

// Close waits for a running handler, so a handler must not call it. Messages that
// were not handled stay in the Queue, if there is one.
func (s *Subscriber) Close() error {
	s.end()
	s.busy.Lock()
	defer s.busy.Unlock()
	if s.receiver != nil {
		s.receiver.Close()
	}
	if s.keys != nil {
		s.keys.Close()
	}
	if s.dead != nil {
		s.dead.sender.Close()
	}
	return s.guard.Close()
}
