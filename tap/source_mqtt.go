package tap

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// An mqttIntake carries one connection's messages to the spool.
type mqttIntake struct {
	arrivals chan broker.Delivery
	room     *semaphore.Weighted // Bytes of bodies that are not yet acknowledged.
}

func weight(d broker.Delivery) int64 { return min(int64(len(d.Body)), readAhead) }

func (s *source) mqttSession(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	in := mqttIntake{make(chan broker.Delivery, 1024), semaphore.NewWeighted(readAhead)}
	conn, err := broker.DialMQTT(ctx, s.endpoint, broker.MQTTOptions{
		Version: s.MQTTVersion, ClientID: s.inbox, Persistent: !s.Temporary,
		OnMessage: func(d broker.Delivery) {
			if in.room.Acquire(ctx, weight(d)) == nil {
				select {
				case in.arrivals <- d:
				case <-ctx.Done():
				}
			}
		},
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	s.MQTTVersion = conn.NextVersion(s.MQTTVersion)
	// The answer to a subscription may be queued behind the session's backlog.
	drained := make(chan error, 1)
	go func() {
		err := s.drainMQTT(ctx, conn, in)
		cancel(err)
		drained <- err
	}()
	if err := s.subscribe(ctx, conn); err != nil && ctx.Err() == nil {
		cancel(err)
	}
	return <-drained
}

func (s *source) subscribe(ctx context.Context, conn *broker.MQTT) error {
	before, known := s.recall()
	if known && !conn.Resumed {
		if err := s.tap.notice(ctx, EventQueueVanished, "%s: the broker no longer has it; messages since the tap last read it are missing", s.label); err != nil {
			return err
		}
	}
	// The new go before the old, so that a change of filters leaves no gap.
	if err := conn.Subscribe(ctx, s.Filters...); err != nil {
		return err
	}
	for _, old := range before {
		if !slices.Contains(s.Filters, old.Key) {
			if err := conn.Unsubscribe(ctx, old.Key); err != nil {
				return err
			}
		}
	}
	var now []binding
	for _, filter := range s.Filters {
		now = append(now, binding{Key: filter})
	}
	if err := s.remember(now); err != nil {
		return err
	}
	filters := fmt.Sprintf("%q", s.Filters)
	if s.tap.config.Keyring != nil && !slices.Equal(s.Filters, []string{"#"}) {
		filters = fmt.Sprint(len(s.Filters), " filters") // They may name people.
	}
	return s.arrive(ctx, fmt.Sprintf("%s over MQTT %s, which keeps no QoS 0 message for an absent tap", filters, conn.Version))
}

// drainMQTT commits whatever has arrived, at once. Brokers send only a few
// messages ahead of the acknowledgements, so waiting would gather no more.
func (s *source) drainMQTT(ctx context.Context, conn *broker.MQTT, in mqttIntake) error {
	var g spool.Group
	var held []broker.Delivery
	for {
		select {
		case d := <-in.arrivals:
			held = append(held, d)
			// A retained message comes again with each subscription.
			fields := entry.Fields{Redelivered: d.Redelivered || d.Retained}
			if err := s.take(ctx, &g, sighting{s.names.Topic(d.Name), d.Signature, d.Body, fields}); err != nil {
				return err
			}
		case <-conn.Done():
			if len(in.arrivals) == 0 {
				return conn.Err()
			}
		case <-ctx.Done():
			if len(in.arrivals) == 0 {
				return context.Cause(ctx)
			}
		}
		if len(in.arrivals) > 0 && !g.Full() && len(held) < cap(in.arrivals) {
			continue
		}
		// Even on a lost connection they are kept, since QoS 0 does not come again.
		if err := s.commit(ctx, &g, func() error { return nil }); err != nil {
			return err
		}
		for _, d := range held {
			_ = d.Ack() // It fails only with the connection, which is seen above.
			in.room.Release(weight(d))
		}
		clear(held)
		held = held[:0]
	}
}
