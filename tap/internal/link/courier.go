package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// MaxParcels is the most messages that a Courier takes at once.
const MaxParcels = 256

// A Mailbox is the AMQP queue that a Courier's messages are meant for.
type Mailbox struct {
	Queue string
	// Pattern, if set, lets the Courier make the queue and bind it to those topics,
	// where the broker allows. A queue that it makes refuses more than MaxBytes or,
	// with DropOldest, makes room.
	Pattern    string
	MaxBytes   int64
	DropOldest bool
	// Direct, in place of Pattern, has the Courier make the queue and fill it through the
	// default exchange, so that no binding gets a copy. Messages are named after the queue.
	Direct bool
	// Inlet, with Direct, names a fanout exchange to make, through which others can fill it.
	Inlet string
}

// ErrRejected means that the broker is up, and the queue turns messages away.
var ErrRejected = errors.New("the broker did not take the message")

// A Courier publishes messages that are billed, and so counts one as confirmed only
// if there was a queue for it. It tries once, and leaves the waiting to its caller.
// It is for one goroutine.
type Courier struct {
	place   Place
	mailbox Mailbox
	sender  Sender

	prepared outlet // The connection that the rest is about.
	returns  chan amqp.Return
	lookout  *amqp.Channel // For questions whose answer may be to close it.
	blind    bool          // The broker will not say whether the queue exists.
}

// NewCourier connects when it is first used, and again after Close.
func NewCourier(place Place, mailbox Mailbox) *Courier {
	return &Courier{place: place, mailbox: mailbox, sender: Sender{place: place, turn: make(chan struct{}, 1)}}
}

// Close disconnects.
func (c *Courier) Close() {
	c.sender.Close()
	c.sender.closed = false
}

// Send publishes, in order, those of at most MaxParcels messages that are not yet
// confirmed. After an error, some may be. With none, it only sees to the queue.
func (c *Courier) Send(ctx context.Context, messages []*Outgoing) error {
	o, err := c.sender.connect(ctx)
	if err != nil {
		return err
	}
	switch o := o.(type) {
	case *amqpOutlet:
		err = c.sendAMQP(ctx, o, messages)
	case mqttOutlet:
		err = sendHeard(ctx, o, messages)
	}
	if ctx.Err() != nil {
		c.Close() // Answers that come late must not be taken for the next attempt's.
	}
	return err
}

// sendHeard stops at a message for which the broker has no subscriber. Only MQTT 5
// can say so, and need not.
func sendHeard(ctx context.Context, o mqttOutlet, messages []*Outgoing) error {
	for i, m := range messages {
		before := o.Unheard.Load()
		if err := o.send(ctx, messages[i:i+1]); err != nil {
			return err
		}
		if o.Unheard.Load() != before {
			m.Confirmed, m.hangUps = false, 0
			return errors.New("the broker has no subscriber or session to take them")
		}
	}
	return nil
}

func (c *Courier) sendAMQP(ctx context.Context, o *amqpOutlet, messages []*Outgoing) error {
	defer context.AfterFunc(ctx, o.Abort)()
	fresh := c.prepared != o
	if fresh {
		c.prepared, c.lookout, c.blind = o, nil, false
		c.returns = o.channel.NotifyReturn(make(chan amqp.Return, MaxParcels))
	}
	if err := c.findQueue(o, fresh); err != nil {
		return err
	}
	var err error
	exchange := o.exchange
	if c.mailbox.Direct {
		exchange = amqp.DefaultExchange
	}
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i := 0; i < len(messages) && err == nil; i++ {
		if m := messages[i]; !m.Confirmed {
			p := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: m.Body, MessageId: strconv.Itoa(i)}
			confirms[i], err = o.channel.PublishWithDeferredConfirm(exchange, m.Name, true, false, p)
		}
	}
	for i, confirm := range confirms {
		// The wait ends with the connection, and that ends with ctx.
		if confirm != nil {
			if messages[i].Confirmed = confirm.Wait(); !messages[i].Confirmed {
				err = cmp.Or(err, fmt.Errorf("%w; the consumer's queue may be full", ErrRejected))
			}
		}
	}
	// A message that reached no queue comes back first, and is then confirmed all the same.
	for len(c.returns) > 0 {
		if i, bad := strconv.Atoi((<-c.returns).MessageId); bad == nil && i >= 0 && i < len(messages) {
			messages[i].Confirmed = false
		}
		c.prepared, err = nil, fmt.Errorf("the queue %s is not bound to the deliveries", c.mailbox.Queue)
	}
	if err != nil && o.broken() {
		<-o.ended.Done()
		return context.Cause(o.ended)
	}
	if c.prepared == nil {
		c.Close() // The next connection binds it again.
	}
	return err
}

// findQueue asks before each batch. A returned message is no sure sign, as a tap
// that is bound to every topic keeps any from being returned.
func (c *Courier) findQueue(o *amqpOutlet, fresh bool) error {
	if c.blind {
		return nil
	}
	name := c.mailbox.Queue
	code, err := c.ask(o, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	missing := code == amqp.NotFound
	if c.blind = code == amqp.AccessRefused; c.blind {
		return nil
	}
	if code == amqp.ResourceLocked {
		return fmt.Errorf("%w; another connection has made the queue %s exclusive", ErrRejected, name)
	}
	if err != nil && !missing {
		return err
	}
	if (c.mailbox.Pattern != "" || c.mailbox.Direct) && (missing || fresh) {
		// A refusal means that an enforcer sees to the queue.
		if code, err = c.ask(o, c.declare(o, missing)); code != amqp.AccessRefused {
			if err != nil {
				c.Close() // So that a queue that was made and not bound is bound next time.
			}
			return err
		}
	}
	if missing {
		return fmt.Errorf("the queue %s does not exist yet", name)
	}
	return nil
}

func (c *Courier) declare(o *amqpOutlet, missing bool) func(*amqp.Channel) error {
	return func(channel *amqp.Channel) (err error) {
		exchange, key := c.mailbox.Inlet, ""
		if !c.mailbox.Direct {
			exchange = c.place.Exchange
			key, err = c.place.Names.BindingKey(c.mailbox.Pattern)
		} else if exchange != "" {
			err = channel.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil)
		}
		if err == nil && missing {
			limits := amqp.Table{"x-max-length-bytes": c.mailbox.MaxBytes, "x-overflow": "reject-publish"}
			if c.mailbox.DropOldest {
				limits["x-overflow"] = "drop-head"
			}
			_, err = channel.QueueDeclare(c.mailbox.Queue, true, false, false, false, c.place.lasting(o.AMQP, limits))
		}
		if err != nil || exchange == "" {
			return err
		}
		return channel.QueueBind(c.mailbox.Queue, key, exchange, false, nil)
	}
}

// ask also returns the code with which the broker refused, if it did.
func (c *Courier) ask(o *amqpOutlet, question func(*amqp.Channel) error) (code int, err error) {
	if c.lookout == nil {
		if c.lookout, err = o.Channel(); err != nil {
			return 0, err
		}
	}
	if err = question(c.lookout); err != nil {
		_ = c.lookout.Close()
		c.lookout = nil
	}
	if refused, ok := errors.AsType[*amqp.Error](err); ok && refused.Server {
		code = refused.Code
	}
	return code, err
}

// Unfit reports whether an error of Send means that the broker will never take
// one of the messages, for its size or its topic.
func Unfit(err error) bool { return errors.Is(err, broker.ErrMessageRefused) }
