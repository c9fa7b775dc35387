package tap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// The events of a tap's notices on the ledger.
const (
	EventStart        = "start"
	EventStop         = "stop"
	EventUncleanStop  = "unclean-stop" // The previous run logged no stop.
	EventBound        = "bound"        // The tap sees this from now on.
	EventUnbound      = "unbound"      // It was told to see this no longer.
	EventDisconnected = "disconnected"
	EventReconnected  = "reconnected"

	// Messages may be missing.
	EventQueueVanished = "queue-vanished" // Or an MQTT session did.
	EventBindingLost   = "binding-lost"
	EventNotBound      = "not-bound" // An exchange is missing, or cannot be bound.
	EventTracingOff    = "tracing-off"
	EventTracingOn     = "tracing-on"
	EventUnwatched     = "unwatched" // The management API does not answer.
	EventSpoolDamaged  = "spool-damaged"

	// Messages were delayed, or may be logged twice.
	EventBlockingMessage = "blocking-message" // AMQP could not deliver it.
	EventSpoolFull       = "spool-full"
	EventSpoolCopied     = "spool-copied"
	EventOutOfScope      = "out-of-scope" // They wait until the tap's scope is widened.

	// A message was logged, but some of its headers could not be read.
	EventHeadersCut = "headers-cut"
)

// A fatalError ends the tap, where any other ends only a connection.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// notice spools what an auditor must know about the tap itself.
func (t *Tap) notice(ctx context.Context, event, format string, args ...any) error {
	var g spool.Group
	if err := g.Add(t.announce(ctx, event, format, args...)); err != nil {
		return fatalError{err}
	}
	return t.append(ctx, &g)
}

// announce makes a notice, and tells the operator of it.
func (t *Tap) announce(ctx context.Context, event, format string, args ...any) *entry.Notice {
	n := &entry.Notice{Seen: time.Now(), Event: event, Detail: clip(fmt.Sprintf(format, args...), entry.MaxDetail)}
	level := slog.LevelWarn
	switch event {
	case EventStart, EventStop, EventBound, EventUnbound, EventReconnected, EventTracingOn:
		level = slog.LevelInfo
	}
	t.log.Log(ctx, level, event, "detail", n.Detail)
	return n
}

// raise gives notice of a lasting condition, once until it has been lowered.
func (t *Tap) raise(ctx context.Context, event, about, format string, args ...any) error {
	if _, already := t.raised.LoadOrStore([2]string{event, about}, true); already {
		return nil
	}
	err := t.notice(ctx, event, format, args...)
	if err != nil {
		t.lower(event, about)
	}
	return err
}

func (t *Tap) holds(event, about string) bool {
	_, held := t.raised.Load([2]string{event, about})
	return held
}

// lower ends a condition, and reports whether it held.
func (t *Tap) lower(event, about string) bool {
	_, held := t.raised.LoadAndDelete([2]string{event, about})
	return held
}

// awaitRoom holds a source back while the spool is full. Its broker, hearing no
// acknowledgements, keeps the messages.
func (t *Tap) awaitRoom(ctx context.Context) error {
	s := t.spool.Load()
	if !s.Full() {
		if s.Pending() < t.config.SpoolLimit/2 {
			t.lower(EventSpoolFull, "")
		}
		return nil
	}
	if err := t.raise(ctx, EventSpoolFull, "", "tap %s has %d bytes waiting for the ledger, and leaves further messages with the broker", s.Name(), s.Pending()); err != nil {
		return err
	}
	return s.AwaitRoom(ctx)
}

// append makes a group durable.
func (t *Tap) append(ctx context.Context, g *spool.Group) error {
	return t.write(ctx, func() error { return t.spool.Load().Append(g) })
}

// write waits out a full disk like a full spool. Any other failure is fatal.
func (t *Tap) write(ctx context.Context, attempt func() error) error {
	var backoff broker.Backoff
	for first := true; ; first = false {
		err := attempt()
		if err == nil {
			return nil
		}
		if !errors.Is(err, spool.ErrNoRoom) && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return fatalError{err}
		}
		if first {
			t.log.Error("holding the broker back until there is room on the disk", "error", err)
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// causeWords names a failure for a notice. An error's own text may quote a filter
// or a routing key, which may name a person, so it goes only to the local log.
func causeWords(err error) string {
	code, _ := refusal(err)
	netErr, network := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, broker.ErrRefused):
		return "the broker refused the tap"
	case errors.Is(err, errPassed):
		return errPassed.Error()
	case errors.Is(err, errUnsubscribed):
		return errUnsubscribed.Error()
	case code != 0:
		return fmt.Sprintf("the broker ended the connection or channel with code %d", code)
	case network && netErr.Timeout():
		return "no answer in time"
	}
	return "the connection failed"
}
