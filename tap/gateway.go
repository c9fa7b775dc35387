package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

const defaultMaxBody = 8 << 20

// GatewayConfig describes a Gateway. Broker, Signer, Topics and Under are required.
type GatewayConfig struct {
	PublisherConfig
	// Topics are patterns for the unsigned traffic. They and Under have one owner.
	Topics []string
	// Under takes the place of the owner's name in the parallel topic: with
	// "factory/signed", factory/press/7 goes to factory/signed/press/7.
	Under string
	// Queue names an AMQP queue or MQTT session that collects messages while the
	// Gateway is away. Without one, they are missed.
	Queue string
	// MaxBody is the largest body to sign. The default, 8 MiB, stays within
	// RabbitMQ's limit once it is encoded.
	MaxBody int
}

// A Gateway signs the traffic of devices that cannot, onto parallel topics. It
// vouches only that the bytes arrived on the device's topic, and verdicts say so.
type Gateway struct {
	publisher *Publisher
	receiver  *link.Receiver
	under     string
	maxBody   int
	queued    bool

	signed, passed atomic.Uint64
}

// A Gateway waits for the confirmation of this many messages, or bytes, at once.
const (
	gatewayMessages = 128
	gatewayBytes    = 4 << 20
)

// NewGateway returns once the subscription is in place.
func NewGateway(ctx context.Context, config GatewayConfig) (*Gateway, error) {
	under, err := config.check()
	if err != nil {
		return nil, err
	}
	g := &Gateway{under: under, maxBody: cmp.Or(config.MaxBody, defaultMaxBody), queued: config.Queue != ""}
	if g.publisher, err = NewPublisher(ctx, config.PublisherConfig); err != nil {
		return nil, err
	}
	if _, err = g.publisher.destination(under + "/x"); err == nil {
		g.receiver, err = link.NewReceiver(g.publisher.place, config.Queue, config.Topics)
	}
	if err == nil {
		if err = unanswered(g.receiver.Start(ctx)); err != nil {
			g.receiver.Close()
		}
	}
	if err != nil {
		_ = g.publisher.Close()
		return nil, err
	}
	return g, nil
}

func (c *GatewayConfig) check() (under string, err error) {
	if under, err = topic.Canonical(strings.TrimRight(c.Under, "/.")); err != nil {
		return "", fmt.Errorf("the place for signed messages: %w", err)
	}
	if c.Seal != nil {
		return "", errors.New("a gateway does not seal, since its originals are on the broker in the clear")
	}
	if c.MaxBody < 0 {
		return "", errors.New("the largest body cannot be negative")
	}
	patterns, err := link.ParsePatterns(c.Topics)
	for _, pattern := range patterns {
		if topic.Owner(pattern) != topic.Owner(under) {
			return "", fmt.Errorf("%s and %s must begin with the same member, as a gateway vouches only for its own member's devices", pattern, under)
		}
		if topic.Covers(under+"/#", pattern) {
			return "", fmt.Errorf("%s is all within %s, where the gateway's own output goes, so nothing would be signed", pattern, under)
		}
	}
	return under, err
}

// Run signs until ctx ends, or the broker or the ledger refuses. An original is
// acknowledged only once its signed copy is confirmed, so a crash loses none but
// may sign one twice; the second copy says so. Call it once.
func (g *Gateway) Run(ctx context.Context) error {
	for {
		originals, copies, err := g.take(ctx)
		if err == nil {
			err = g.deliver(ctx, copies)
		}
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		for _, m := range originals {
			_ = m.Ack() // If the connection has gone, the broker delivers it again.
		}
		copies = slices.DeleteFunc(copies, func(s *Sent) bool { return !s.Confirmed })
		g.signed.Add(uint64(len(copies)))
		g.passed.Add(uint64(len(originals) - len(copies)))
	}
}

// take waits for one message, and adds those that are at hand.
func (g *Gateway) take(ctx context.Context) (originals []*link.Incoming, copies []*Sent, err error) {
	for size := 0; len(originals) == 0 || g.receiver.Waiting() && len(originals) < gatewayMessages && size < gatewayBytes; {
		m, err := g.receiver.Next(ctx)
		if err != nil {
			return nil, nil, err
		}
		if g.queued && m.Orphaned() {
			continue // It will come again, and would be signed twice.
		}
		originals, size = append(originals, m), size+len(m.Body)
		if parallel, ok := g.parallel(m); ok {
			signed, err := g.publisher.sign(pki.MessageHeader{Topic: parallel, Source: m.Topic, Redelivered: m.Redelivered}, m.Body)
			if err != nil {
				return nil, nil, err
			}
			copies = append(copies, signed...)
		}
	}
	return originals, copies, nil
}

// parallel returns the topic for a message's signed copy, if it is to have one.
func (g *Gateway) parallel(m *link.Incoming) (string, bool) {
	// Whatever claims a signature, true or false, must stand on it. A retained
	// message comes again at each connection, and signing would make it new.
	_, err := pki.PeekMessage(m.Body, m.Signature)
	if !errors.Is(err, pki.ErrUnsigned) || m.Retained || !g.receiver.Wants(m.Topic) || topic.Match(g.under+"/#", m.Topic) {
		return "", false
	}
	parallel, err := g.publisher.destination(g.under + strings.TrimPrefix(m.Topic, topic.Owner(m.Topic)))
	if len(m.Body) > g.maxBody {
		err = fmt.Errorf("the body has %d bytes; the limit is %d", len(m.Body), g.maxBody)
	}
	if err != nil {
		g.publisher.place.Logger.Warn("a message was left unsigned", "topic", m.Topic, "error", err)
	}
	return parallel, err == nil
}

// deliver passes over a copy that the broker will never take, so that no device
// can stop the queue. Its number shows as a gap.
func (g *Gateway) deliver(ctx context.Context, copies []*Sent) error {
	if err := g.persist(ctx, copies...); !errors.Is(err, broker.ErrMessageRefused) {
		return err
	}
	for _, one := range copies {
		if err := g.persist(ctx, one); errors.Is(err, broker.ErrMessageRefused) {
			g.publisher.place.Logger.Warn("a message was left unsigned", "topic", one.Topic, "error", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// persist outlasts any outage, sending the same signed bytes each time.
func (g *Gateway) persist(ctx context.Context, copies ...*Sent) error {
	for pause := (broker.Backoff{}); ; {
		err := g.publisher.Retry(ctx, copies...)
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, api.ErrUnavailable) || pause.Wait(ctx) != nil {
			return err
		}
		g.publisher.place.Logger.Warn("trying again", "error", err)
	}
}

// Counts returns how many messages have been signed, and how many passed over.
func (g *Gateway) Counts() (signed, passed uint64) { return g.signed.Load(), g.passed.Load() }

// Close disconnects. Originals that were not signed stay in the Queue, if there is one.
func (g *Gateway) Close() error {
	g.receiver.Close()
	return g.publisher.Close()
}
