package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// firstContact is how long a broker that has never answered is waited for. After
// that its URL is more likely wrong than the broker late.
const firstContact = 30 * time.Second

var (
	// ErrNoBroker is matched by the error of a tap that has never reached a broker.
	ErrNoBroker = errors.New("no answer from the broker")
	// ErrBrokerRefused is matched when a broker turns down a login or a request,
	// or its certificate is not trusted.
	ErrBrokerRefused = broker.ErrRefused
)

// A source is a Source at work.
type source struct {
	Source
	endpoint         broker.Endpoint
	names            broker.Names
	exchanges        map[string]broker.Names
	include, exclude []string
	management       *management.Client

	tap       *Tap
	inbox     string // The queue's name, or the MQTT client id.
	label     string // For notices.
	connected atomic.Bool
	wasReady  bool

	// How many messages to take one by one, in search of one that blocks the queue.
	suspects int
	// A blocking message that has been recorded and is still queued.
	recorded *[32]byte
}

// join makes the source part of the tap whose spool has the given name.
func (s *source) join(t *Tap, name string) {
	s.tap, s.inbox = t, cmp.Or(s.Queue, s.ClientID, "foil-tap-"+name)
	if s.Queue == "" && s.Firehose {
		s.inbox += "-firehose"
	}
	if s.Queue+s.ClientID == "" && s.Temporary {
		s.inbox += "-t" // Never the lasting queue of the same directory.
	}
	if s.label = fmt.Sprintf("queue %s at %s", s.inbox, s.endpoint); s.endpoint.IsMQTT() {
		s.label = fmt.Sprintf("session %s at %s", s.inbox, s.endpoint)
	}
}

// run connects again and again, until ctx ends or there is no point.
func (s *source) run(ctx context.Context) error {
	session := s.amqpSession
	if s.endpoint.IsMQTT() {
		session = s.mqttSession
	}
	var backoff broker.Backoff
	var reported string
	for start := time.Now(); ; {
		began := time.Now()
		err := session(ctx)
		if s.connected.Swap(false) && time.Since(began) > time.Second || errors.Is(err, errPassed) {
			backoff.Reset()
		}
		_, fatal := errors.AsType[fatalError](err)
		_, known := s.recall()
		switch {
		case fatal:
			return err
		case ctx.Err() != nil:
			return nil
		case !s.wasReady && (errors.Is(err, broker.ErrRefused) || errors.Is(err, errUnfit)):
			return err
		case !known && time.Since(start) > firstContact:
			return fmt.Errorf("%w in %v: %v", ErrNoBroker, firstContact, err)
		}
		// The ledger hears of an outage once, and the operator of each new cause.
		t := s.tap
		if !t.holds(EventDisconnected, s.label) || err.Error() != reported {
			t.log.Warn("no connection", "source", s.label, "error", err)
		}
		reported = err.Error()
		if err := t.raise(ctx, EventDisconnected, s.label, "%s: %s", s.label, causeWords(err)); err != nil {
			return err
		}
		if t.spool.Load().AwaitRoom(ctx) != nil || backoff.Wait(ctx) != nil {
			return nil
		}
	}
}

// arrive says that the source is bound, and about to be read.
func (s *source) arrive(ctx context.Context, what string) error {
	t := s.tap
	event := EventBound
	if t.lower(EventDisconnected, s.label) && s.wasReady {
		event = EventReconnected
	}
	if t.config.Keyring != nil && len(s.include)+len(s.exclude) > 0 {
		what += fmt.Sprintf(", with %d include and %d exclude patterns", len(s.include), len(s.exclude)) // They may name people.
	} else if len(s.include)+len(s.exclude) > 0 {
		what += fmt.Sprintf(", including %q and excluding %q", s.include, s.exclude)
	}
	if err := t.notice(ctx, event, "%s: %s", s.label, what); err != nil {
		return err
	}
	s.connected.Store(true)
	if !s.wasReady && t.unbound.Add(-1) == 0 {
		close(t.ready)
	}
	s.wasReady = true
	return nil
}

// A sighting is a message, as any kind of source reports it.
type sighting struct {
	topic, signature string
	body             []byte
	entry.Fields
}

// take adds a sighting's claim to a group, if its topic is wanted.
func (s *source) take(ctx context.Context, g *spool.Group, seen sighting) error {
	matches := func(pattern string) bool { return topic.Match(pattern, seen.topic) }
	if seen.topic == "" || slices.ContainsFunc(s.exclude, matches) || len(s.include) > 0 && !slices.ContainsFunc(s.include, matches) {
		return nil
	}
	return s.tap.write(ctx, func() error {
		m, err := s.tap.witness.claim(ctx, seen) // It may have to save a new secret.
		if err != nil {
			return err
		}
		return g.Add(m)
	})
}

// commit makes a group durable, after which its messages may be acknowledged.
// If the connection has been lost, they will come again and are not kept.
func (s *source) commit(ctx context.Context, g *spool.Group, lost func() error) error {
	if err := s.tap.awaitRoom(ctx); err != nil {
		return err
	}
	if err := lost(); err != nil {
		return err
	}
	n := g.Len()
	if err := s.tap.append(ctx, g); err != nil {
		return err
	}
	s.tap.messages.Add(uint64(n))
	return nil
}
