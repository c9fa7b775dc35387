package tap

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// The firehose publishes a copy of each message to this exchange, under one of
// these words and the name of the original's exchange or queue.
const (
	traceExchange = "amq.rabbitmq.trace"
	tracePublish  = "publish."
	traceDeliver  = "deliver."
)

// sighting reads a message from the queue. Its topic is empty if it is unwanted.
func (c *consumer) sighting(exchange, key, user string, headers map[string]any, body []byte) sighting {
	seen := sighting{body: body, Fields: entry.Fields{Vhost: c.vhost, BrokerUser: user}}
	// Only the broker can publish to the trace exchange. The same headers on a
	// message from anywhere else are just its publisher's words.
	traced := exchange == traceExchange
	if traced {
		if queue, delivered := strings.CutPrefix(key, traceDeliver); delivered {
			seen.Queue, seen.Delivery = queue, true
		}
		exchange, seen.BrokerUser, key = asText(headers["exchange_name"]), asText(headers["user"]), ""
		if keys, _ := headers["routing_keys"].([]any); len(keys) > 0 {
			key = asText(keys[0]) // The rest are CC.
		}
		headers = asTable(asTable(headers["properties"])["headers"])
	}
	names, listed := c.exchanges[exchange]
	if !listed {
		if traced && len(c.exchanges) > 0 {
			return sighting{}
		}
		names = c.names
	}
	seen.topic, seen.signature = names.Topic(key), broker.Signature(headers)
	return seen
}

func asText(value any) string {
	if raw, ok := value.([]byte); ok {
		return string(raw)
	}
	text, _ := value.(string)
	return text
}

func asTable(value any) map[string]any {
	if table, ok := value.(amqp.Table); ok {
		return table
	}
	table, _ := value.(map[string]any)
	return table
}

var errPassed = errors.New("a message that AMQP cannot deliver was taken through the management API")

// sift follows a connection that broke. RabbitMQ can hold messages that it cannot
// put into AMQP frames, such as the trace of one whose headers nearly fill a
// frame, and they break every connection that they are sent on. So the messages
// that were under way are fetched one at a time, until the culprit is first.
func (c *consumer) sift(ctx context.Context) error {
	for ; c.suspects > 0 && ctx.Err() == nil; c.suspects-- {
		d, found, err := c.channel.Get(c.inbox, false)
		if code, _ := refusal(err); code == amqp.ConnectionForced || code == amqp.NotFound || code == amqp.AccessRefused {
			return err // No message is to blame.
		}
		if err != nil {
			return c.passBlocker(ctx, err)
		}
		if !found {
			break
		}
		if err := c.receive(ctx, &d); err != nil {
			return err
		}
		if err := c.settle(ctx); err != nil {
			return err
		}
	}
	// Whatever blocks the queue next has not been recorded.
	c.suspects, c.recorded = 0, nil
	c.tap.lower(EventBlockingMessage, c.label)
	return ctx.Err()
}

// passBlocker records the first message in the queue, or removes it if that has
// been done. HTTP has no acknowledgement, so it takes two visits to lose nothing.
func (c *consumer) passBlocker(ctx context.Context, cause error) error {
	if c.management == nil {
		if err := c.tap.raise(ctx, EventBlockingMessage, c.label, "%s: its first message cannot be fetched (%s), and the rest wait; give the tap the management API, through which it can", c.label, causeWords(cause)); err != nil {
			return err
		}
		return cause
	}
	remove := c.recorded != nil
	// Should another message have come first meanwhile, it is gone from the broker
	// before it is in the spool. This notice is there in case of a crash just then.
	if remove {
		if err := c.tap.notice(ctx, EventBlockingMessage, "%s: AMQP cannot deliver a message (%s); it is recorded and removed through the management API", c.label, causeWords(cause)); err != nil {
			return err
		}
	}
	m, err := c.management.Get(context.WithoutCancel(ctx), c.inbox, remove)
	if err != nil {
		return err
	}
	if m == nil {
		c.recorded = nil
		return cause
	}
	id := blockerID(m)
	if !remove || id != *c.recorded {
		seen := c.sighting(m.Exchange, m.RoutingKey, m.User, m.Headers, m.Body)
		seen.Redelivered = true // It was sent on the connections that it broke.
		if err := c.take(ctx, &c.group, seen); err != nil {
			return err
		}
		c.tap.messages.Add(uint64(c.group.Len()))
		if err := c.tap.append(ctx, &c.group); err != nil {
			return err
		}
	}
	if !remove {
		c.recorded = &id
	} else if id == *c.recorded {
		c.recorded = nil
	}
	return errPassed
}

func blockerID(m *management.Message) [32]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %x", m.RoutingKey, m.Headers["routing_keys"], sha256.Sum256(m.Body)))
}
