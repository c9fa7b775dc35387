package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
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

// SubscriberConfig describes a Subscriber. Broker, Ledger and one of Topics,
// Agreement and Steered are required.
type SubscriberConfig struct {
	Broker Broker
	// Topics are patterns, in either protocol's spelling.
	Topics []string
	// Agreement is the id of one under which the Ledger's member reads. On AMQP its
	// messages come from the agreement's own queue, unless Queue names another.
	Agreement uint64
	// Steered leaves the topics to [Subscriber.SetTopics]. It needs AMQP, and with a
	// Queue also a Dir, which remembers what the queue is bound to.
	Steered bool
	Ledger  *api.Client
	Level   Level
	// Keys open sealed payloads and fields. They are registered to the Ledger's member,
	// with the purpose encrypt.
	Keys []*pki.Signer

	// AcknowledgeEvery is how often the numbers of the agreement's handled deliveries
	// are signed for on the ledger, as they also are by Close. The default is 10
	// seconds. It takes an admin key, or a subject with the role "agreements".
	AcknowledgeEvery time.Duration
	// NoAcknowledge leaves that to someone else.
	NoAcknowledge bool

	// Queue names an AMQP queue or MQTT session that collects messages while the
	// Subscriber is away. Without one, they are missed.
	Queue string
	// Dir keeps the memory of handled messages over a restart. Without it, a
	// message from before the restart can be replayed once.
	Dir string
	// MaxAge, if set, makes a Duplicate of any message that was signed longer ago.
	MaxAge time.Duration

	// Wait is how long after its arrival a message may wait for its receipt, its
	// key or an answer from the ledger. The default is 10 seconds.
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
	rights   *rights.Cache
	opener   *authority.Opener // Nil without keys.
	feed     *feed             // Nil without an agreement.
	dead     *deadLetters
	bindings bindings
	life     context.Context
	end      context.CancelFunc

	busy  sync.Mutex // Held by Receive. It guards the rest.
	guard *replay.Guard
	held  *link.Incoming // Taken from the receiver, and not yet handled.
	acks  []func() error // For the broker, of messages that were handled.
}

// ackGroup is how many of an agreement's messages share one wait for the disk.
const ackGroup = 64

func (c *SubscriberConfig) check() error {
	switch {
	case c.Ledger == nil:
		return errors.New("a subscriber needs a client of the ledger")
	case c.Agreement != 0 && len(c.Topics) > 0:
		return errors.New("an agreement says what its topics are: name one or the other")
	case c.Steered && (c.Agreement != 0 || len(c.Topics) > 0):
		return errors.New("a steered subscriber is given its topics later: name none, and no agreement")
	case c.Steered && (broker.Endpoint{URL: c.Broker.URL}).IsMQTT():
		return errors.New("only an AMQP subscription can change its topics")
	case c.Steered && c.Queue != "" && c.Dir == "":
		return errors.New("a named queue whose topics change needs a directory, to remember what it is bound to")
	case c.Level != LevelSignature && c.Level != LevelReceipt:
		return fmt.Errorf("level %d is neither LevelSignature nor LevelReceipt", c.Level)
	case c.AcceptUnsigned && c.Level != LevelReceipt:
		return errors.New("unsigned messages can be accepted only at the receipt level, since nothing else speaks for them")
	case c.Wait < 0 || c.Grace < 0 || c.MaxAge < 0 || c.AcknowledgeEvery < 0:
		return errors.New("the wait, the grace, the maximum age and the time between acknowledgements cannot be negative")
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
	s := newSubscriber(config, place)
	if err := s.start(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func newSubscriber(config SubscriberConfig, place link.Place) *Subscriber {
	config.Wait = cmp.Or(config.Wait, 10*time.Second)
	s := &Subscriber{config: config, place: place, guard: replay.NewGuard(), rights: rights.NewCache(config.Ledger)}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// patience is how long each step of starting may take.
func (s *Subscriber) patience() time.Duration { return max(s.config.Wait, 10*time.Second) }

// prepare makes all that the receiver needs, and the receiver, which it does not start.
func (s *Subscriber) prepare(ctx context.Context) (err error) {
	c := s.config
	if c.Steered {
		s.receiver, err = link.NewIdleReceiver(s.place, c.Queue)
	} else if c.Agreement == 0 {
		s.receiver, err = link.NewReceiver(s.place, c.Queue, c.Topics)
	}
	if err != nil {
		return err
	}
	if len(c.Keys) > 0 {
		if s.opener, err = authority.NewOpener(c.Ledger, c.Keys...); err != nil {
			return err
		}
	}
	if c.Dir != "" {
		guard, err := replay.Open(c.Dir)
		if err != nil {
			return err
		}
		s.guard = guard
		if err := s.bindings.load(c.Dir); err != nil {
			return err
		}
	}
	if c.Agreement != 0 {
		if err := s.join(ctx); err != nil {
			return fmt.Errorf("agreement %d: %w", c.Agreement, err)
		}
	}
	return nil
}

func (s *Subscriber) start(ctx context.Context) (err error) {
	patience := s.patience()
	preparing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.prepare(preparing); err != nil {
		return err
	}
	if s.config.DeadLetter != "" {
		if s.dead, err = openDeadLetters(ctx, s.place, s.config.DeadLetter, s.receiver); err != nil {
			return err
		}
	}
	contact, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.keys, err = keycache.Start(contact, s.config.Ledger, s.place.Logger); err != nil {
		return err
	}
	f := s.feed
	if f == nil {
		return unanswered(s.receiver.Start(ctx))
	}
	if err := f.start(ctx, s.receiver, patience); err != nil {
		return err
	}
	f.tasks.Go(func() { f.follow(s.life, s.receiver) })
	if !s.config.NoAcknowledge {
		f.tasks.Go(func() { f.acknowledgeEvery(s.life, cmp.Or(s.config.AcknowledgeEvery, 10*time.Second)) })
	}
	return nil
}

// Receive calls handle for each message, good or bad, one at a time and in order
// of arrival. When handle returns nil, the message is remembered and acknowledged.
// When it returns an error, so does Receive, and the message comes first, judged
// afresh, in the next call.
//
// Otherwise Receive returns ctx's error, nil after Close, or a fault that trying
// again would not mend. To stop after a message, cancel ctx and return nil.
func (s *Subscriber) Receive(ctx context.Context, handle func(*Delivery) error) (err error) {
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
	for err == nil && s.life.Err() == nil {
		err = s.step(ctx, handle)
	}
	if s.life.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil
	}
	return cmp.Or(s.release(), err)
}

// step hands a message over before it remembers it. A crash between the two
// repeats that one message; the other order would lose it.
func (s *Subscriber) step(ctx context.Context, handle func(*Delivery) error) (err error) {
	if s.held == nil {
		if s.held, err = s.receiver.Next(ctx); err != nil && s.feed != nil {
			return s.feed.explain(ctx, err)
		} else if err != nil {
			return err
		}
	}
	d, remember, err := s.judge(ctx, s.held)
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
	if remember != nil {
		if err = remember(); err != nil {
			err = fmt.Errorf("remembering a handled message: %w", err)
		}
	}
	s.acks, s.held = append(s.acks, s.held.Ack), nil
	if s.feed != nil && s.receiver.Waiting() && len(s.acks) < ackGroup {
		return err
	}
	return cmp.Or(err, s.release())
}

// release lets the broker forget the handled messages, but not before their numbers
// are on disk: otherwise a power cut would leave them unacknowledged for ever.
func (s *Subscriber) release() error {
	if s.feed != nil && len(s.acks) > 0 {
		if err := s.feed.tally.Flush(); err != nil {
			return fmt.Errorf("remembering handled messages: %w", err)
		}
	}
	for _, ack := range s.acks {
		_ = ack() // If the connection has gone, the message returns as a duplicate.
	}
	s.acks = s.acks[:0]
	return nil
}

// Stale returns why revocations are not reaching the Subscriber, or nil if they are.
func (s *Subscriber) Stale() error { return s.keys.Contact().Lost }

// Close waits for a running handler, so a handler must not call it. Messages that
// were not handled stay in the Queue, if there is one. Deliveries that it cannot
// acknowledge are reported to the Logger and, with a Dir, left to the next run.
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
	var err error
	if s.feed != nil {
		err, s.feed = s.feed.close(!s.config.NoAcknowledge), nil
	}
	return errors.Join(err, s.guard.Close())
}
