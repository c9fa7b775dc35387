package tap

import (
	"cmp"
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

const (
	// readAhead bounds the bytes of bodies that a source holds, beyond one message.
	readAhead = 16 << 20
	// commitEvery spaces a busy source's writes. A quiet one writes at once.
	commitEvery = 20 * time.Millisecond

	// The window is the prefetch count. The broker loads that many messages into
	// its own memory, so it starts small and then follows their size.
	minWindow, maxWindow = 4, 2048
	windowBytes          = 64 << 20
)

// amqpSession uses two connections, because a consumer that holds the broker back
// holds back the answers to everything else.
func (s *source) amqpSession(ctx context.Context) error {
	control, err := broker.DialAMQP(ctx, s.endpoint, "foil tap (bindings)")
	if err != nil {
		return err
	}
	defer control.Close()
	data, err := broker.DialAMQPConsumer(ctx, s.endpoint, "foil tap", readAhead)
	if err != nil {
		return err
	}
	defer data.Close()
	group, session := errgroup.WithContext(ctx)
	defer context.AfterFunc(session, func() {
		time.AfterFunc(farewell, func() { data.Abort(); control.Abort() })
	})()
	b := &binder{source: s, conn: control}
	group.Go(func() error {
		if err := b.bind(session); err != nil {
			return err
		}
		c, err := s.newConsumer(data)
		if err != nil {
			return err
		}
		if err := c.sift(session); err != nil {
			return err
		}
		if err := s.arrive(session, b.describe()); err != nil {
			return err
		}
		group.Go(func() error { return b.watch(session) })
		return c.run(session)
	})
	err = group.Wait()
	if s.Temporary && (ctx.Err() != nil || !s.wasReady) {
		b.deleteQueue()
	}
	return err
}

// A consumer carries one connection's messages to the spool.
type consumer struct {
	*source
	conn    *broker.AMQP
	channel *amqp.Channel
	closed  chan *amqp.Error
	cause   error
	vhost   string
	saidCut bool

	group     spool.Group
	held      int // Messages taken and not yet acknowledged.
	newest    uint64
	committed time.Time
	meanSize  int
}

func (s *source) newConsumer(conn *broker.AMQP) (c *consumer, err error) {
	c = &consumer{source: s, conn: conn, meanSize: windowBytes / minWindow}
	if c.vhost = s.endpoint.Vhost(); c.vhost == "/" {
		c.vhost = "" // Not worth four bytes in every entry.
	}
	if c.channel, err = conn.Channel(); err != nil {
		return nil, err
	}
	c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
	return c, nil
}

// lost says why the channel is closed, if it is.
func (c *consumer) lost() error {
	if c.cause == nil && c.channel.IsClosed() {
		c.cause = cmp.Or(<-c.closed, amqp.ErrClosed)
	}
	return c.cause
}

func (c *consumer) run(ctx context.Context) error {
	for ctx.Err() == nil {
		window := c.window()
		err := c.consume(ctx, window)
		if cause, ok := errors.AsType[*amqp.Error](c.lost()); ok && cause.Code != amqp.ConnectionForced {
			c.suspects = window
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *consumer) window() int { return min(max(windowBytes/(c.meanSize+1), minWindow), maxWindow) }

// consume reads until ctx ends or the window no longer suits. Either way it takes
// what is already on its way, so that nothing is delivered twice for it.
func (c *consumer) consume(ctx context.Context, window int) error {
	subscription, unsubscribe := context.WithCancel(ctx)
	defer unsubscribe()
	if err := c.channel.Qos(window, 0, false); err != nil {
		return err
	}
	deliveries, err := c.channel.ConsumeWithContext(subscription, c.inbox, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	due := time.NewTimer(0)
	defer due.Stop()
	for open := true; open; {
		var d amqp.Delivery
		select {
		case d, open = <-deliveries:
			if !open {
				break
			}
			if err := c.receive(ctx, &d); err != nil {
				return err
			}
			if c.held == 1 {
				due.Reset(commitEvery - time.Since(c.committed))
			}
			if c.held < window/2 && !c.group.Full() {
				continue
			}
		case <-due.C:
		}
		if err := c.settle(ctx); err != nil {
			return err
		}
		if suited := c.window(); suited >= 4*window || suited <= window/4 || suited == maxWindow && window < suited {
			unsubscribe()
		}
	}
	if err := c.lost(); err != nil || subscription.Err() != nil {
		return err
	}
	return errUnsubscribed
}

var errUnsubscribed = errors.New("the broker ended the subscription, as it does when the queue is deleted or its node fails")

func (c *consumer) receive(ctx context.Context, d *amqp.Delivery) error {
	defer c.conn.Release()
	c.held, c.newest = c.held+1, d.DeliveryTag
	c.meanSize += (len(d.Body) - c.meanSize) / 8
	seen := c.sighting(d.Exchange, d.RoutingKey, d.UserId, d.Headers, d.Body)
	seen.Redelivered = d.Redelivered
	if !c.saidCut && c.conn.HeadersCut() {
		c.saidCut = true
		if err := c.tap.notice(ctx, EventHeadersCut, "%s: a message's headers are too deep or too many to read in full; it is logged, as any more like it will be", c.label); err != nil {
			return err
		}
	}
	return c.take(ctx, &c.group, seen)
}

// settle commits what is held, and then acknowledges it all at once. A crash
// between the two is the one way for a message to be logged twice.
func (c *consumer) settle(ctx context.Context) error {
	if c.held == 0 {
		return nil
	}
	if err := c.commit(ctx, &c.group, c.lost); err != nil {
		return err
	}
	c.held, c.committed = 0, time.Now()
	return c.channel.Ack(c.newest, true)
}
