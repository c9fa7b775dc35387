package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// A Receiver reads ahead by at most inboxBytes, each message counting as at
// least minWeight, and leaves the rest in the broker.
const (
	inboxBytes = 32 << 20
	minWeight  = 1 << 10
	prefetch   = 256
	// maxShared is how many messages a Shared queue holds before it drops the oldest.
	maxShared = 10_000
)

// An Incoming is a message that has arrived. Each must be acknowledged, in
// order. If that fails the connection is gone, and the broker will deliver again.
type Incoming struct {
	broker.Delivery
	Topic   string
	Arrived time.Time
}

func (m *Incoming) weight() int64 {
	return int64(min(len(m.Body)+len(m.Signature)+minWeight, inboxBytes))
}

// A Receiver holds a subscription.
type Receiver struct {
	// Sole, if it is set before Start, has an AMQP queue serve one reader at a time.
	// Others stand by, and do not get a share of the messages.
	Sole bool
	// Shared, if it is set before Start, has the readers of an AMQP queue compete for
	// one message at a time. The queue goes with the last of them.
	Shared bool

	place Place
	queue string
	// given is set if the queue is declared and bound by someone else.
	given bool

	target     atomic.Pointer[target]
	retargeted chan struct{}
	binding    sync.Mutex // Held while the queue's bindings change. It guards tether.
	tether     tether

	inbox chan *Incoming
	room  *semaphore.Weighted
	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup
}

// A target is what is subscribed to.
type target struct {
	patterns []string
	filters  []string // The patterns as the broker spells them.
}

// An inlet is one connection.
type inlet struct {
	ended context.Context // Its cause is why.
	close func() error
}

// NewReceiver prepares a subscription to patterns, as typed. A queue, if named, is
// an AMQP queue or MQTT session that outlasts the connection.
func NewReceiver(place Place, queue string, patterns []string) (*Receiver, error) {
	r, err := NewIdleReceiver(place, queue)
	if err != nil {
		return nil, err
	}
	if err := r.parse(patterns); err != nil {
		return nil, err
	}
	return r, nil
}

// NewIdleReceiver prepares a subscription to nothing, until [Receiver.Rebind].
func NewIdleReceiver(place Place, queue string) (*Receiver, error) {
	r := &Receiver{
		place: place, queue: queue, retargeted: make(chan struct{}, 1),
		inbox: make(chan *Incoming, inboxBytes/minWeight), room: semaphore.NewWeighted(inboxBytes),
	}
	if len(queue) > 255 {
		return nil, fmt.Errorf("the queue's name has %d bytes; the limit is 255", len(queue))
	}
	r.target.Store(new(target))
	r.life, r.end = context.WithCancelCause(context.Background())
	return r, nil
}

// NewQueueReceiver prepares to read an AMQP queue that someone else declares and
// binds. The patterns serve only [Receiver.Wants].
func NewQueueReceiver(place Place, queue string, patterns []string) (*Receiver, error) {
	r, err := NewReceiver(place, queue, patterns)
	if err == nil {
		r.given = true
	}
	return r, err
}

// Patterns returns what is subscribed to. The caller must not change it.
func (r *Receiver) Patterns() []string { return r.target.Load().patterns }

// Retarget subscribes to other patterns, on a new connection.
func (r *Receiver) Retarget(patterns []string) error {
	if err := r.parse(patterns); err != nil || r.given {
		return err
	}
	select {
	case r.retargeted <- struct{}{}:
	default:
	}
	return nil
}

// Start returns once the subscription is in place, or is held up by messages that
// wait for Next.
func (r *Receiver) Start(ctx context.Context) error {
	first, err := r.dial(ctx)
	if err == nil {
		r.tasks.Go(func() { r.maintain(first) })
	}
	return err
}

// ParsePatterns reads a list of patterns, which must not be empty.
func ParsePatterns(typed []string) (patterns []string, err error) {
	if len(typed) == 0 {
		return nil, errors.New("no topics are named; give a pattern such as factory/#")
	}
	patterns = make([]string, len(typed))
	for i := range typed {
		if patterns[i], err = topic.ParsePattern(typed[i]); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}

func (r *Receiver) parse(typed []string) error {
	patterns, err := ParsePatterns(typed)
	if err != nil {
		return err
	}
	return r.aim(patterns)
}

func (r *Receiver) aim(patterns []string) (err error) {
	spell := r.place.Names.BindingKey
	if r.place.Endpoint.IsMQTT() {
		spell = r.place.Names.Filter
	}
	filters := make([]string, len(patterns))
	for i, pattern := range patterns {
		if filters[i], err = spell(pattern); err != nil {
			return err
		}
	}
	r.target.Store(&target{patterns, filters})
	return nil
}

// Wants reports whether topic t was subscribed to. Others can arrive: through an
// old binding, a CC header or a broker that lies.
func (r *Receiver) Wants(t string) bool {
	return slices.ContainsFunc(r.Patterns(), func(pattern string) bool { return topic.Match(pattern, t) })
}

// Next waits for a message. It fails when ctx ends, the Receiver is closed or the
// broker refuses it.
func (r *Receiver) Next(ctx context.Context) (*Incoming, error) {
	if err := cmp.Or(ctx.Err(), context.Cause(r.life)); err != nil {
		return nil, err
	}
	select {
	case m := <-r.inbox:
		r.room.Release(m.weight())
		return m, nil
	case <-r.life.Done():
		return nil, context.Cause(r.life)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Waiting reports whether Next has a message at hand.
func (r *Receiver) Waiting() bool { return len(r.inbox) > 0 }

// Close disconnects. What was not acknowledged stays in a named queue.
func (r *Receiver) Close() {
	r.end(ErrClosed)
	r.tasks.Wait()
}

func (r *Receiver) maintain(in *inlet) {
	log := r.place.Logger.With("broker", r.place.Endpoint.String())
	for in != nil {
		select {
		case <-in.ended.Done():
			if r.life.Err() == nil {
				log.Warn("lost the broker; connecting again", "error", context.Cause(in.ended))
			}
		case <-r.retargeted:
		case <-r.life.Done():
		}
		_ = in.close()
		switch in = r.redial(); {
		case in != nil && r.queue == "":
			log.Warn("connected again; with no named queue, messages sent meanwhile were missed")
		case in != nil:
			log.Info("connected again")
		}
	}
}

// redial returns nil when the Receiver's life is over. A broker that is starting
// may refuse what it will allow a moment later, so one refusal is not enough.
func (r *Receiver) redial() *inlet {
	const patience = 8
	refusals := 0
	for pause := (broker.Backoff{}); pause.Wait(r.life) == nil; {
		in, err := r.dial(r.life)
		if err == nil {
			return in
		}
		if errors.Is(err, broker.ErrRefused) {
			if refusals++; refusals == patience {
				r.end(err)
			}
		}
	}
	return nil
}

// accept calls full, unless that is nil, before it waits for room in the inbox.
func (r *Receiver) accept(ctx context.Context, d broker.Delivery, full func()) {
	m := &Incoming{Delivery: d, Topic: r.place.Names.Topic(d.Name), Arrived: time.Now()}
	if !r.room.TryAcquire(m.weight()) {
		if full != nil {
			full()
		}
		if r.room.Acquire(ctx, m.weight()) != nil {
			return
		}
	}
	r.inbox <- m
}

func (r *Receiver) dial(ctx context.Context) (*inlet, error) {
	if r.place.Endpoint.IsMQTT() {
		return r.dialMQTT(ctx)
	}
	return r.dialAMQP(ctx)
}

// dialMQTT waits for the answer to the subscription, unless the inbox fills first.
// The answer is then behind a resumed session's backlog, which has to be read.
func (r *Receiver) dialMQTT(ctx context.Context) (*inlet, error) {
	ended, end := context.WithCancelCause(r.life)
	backlog := make(chan struct{})
	full := sync.OnceFunc(func() { close(backlog) })
	conn, err := broker.DialMQTT(ctx, r.place.Endpoint, broker.MQTTOptions{
		Version: r.place.MQTTVersion, ClientID: cmp.Or(r.queue, temporaryID()), Persistent: r.queue != "",
		OnMessage: func(d broker.Delivery) { r.accept(ended, d, full) },
	})
	if err != nil {
		end(err)
		return nil, err
	}
	r.place.MQTTVersion = conn.NextVersion(r.place.MQTTVersion)
	go func() {
		<-conn.Done()
		end(conn.Err())
	}()
	subscribed := make(chan error, 1)
	go func() { subscribed <- conn.Subscribe(ended, r.target.Load().filters...) }()
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	select {
	case err = <-subscribed:
	case <-ctx.Done():
		err = fmt.Errorf("subscribing: %w", ctx.Err())
	case <-backlog:
		go func() {
			if err := <-subscribed; errors.Is(err, broker.ErrRefused) {
				r.end(err)
			} else if err != nil {
				end(err)
			}
		}()
	}
	if err != nil {
		end(err)
		_ = conn.Close()
		return nil, err
	}
	return &inlet{ended, conn.Close}, nil
}

func (r *Receiver) dialAMQP(ctx context.Context) (*inlet, error) {
	conn, err := broker.DialAMQPConsumer(ctx, r.place.Endpoint, "foil subscriber", inboxBytes)
	if err != nil {
		return nil, err
	}
	var channel *amqp.Channel
	var deliveries <-chan amqp.Delivery
	err = prepare(ctx, conn, func(c *amqp.Channel) (err error) {
		channel = c
		deliveries, err = r.consume(conn, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	ended, end := context.WithCancelCause(context.Background())
	go func() {
		for d := range deliveries {
			r.accept(r.life, broker.FromAMQP(&d), nil)
			conn.Release()
		}
		end(errors.New("the connection closed, or the queue was deleted"))
	}()
	return &inlet{ended, func() error {
		// Closing the channel first makes the broker act on the last acknowledgements.
		defer time.AfterFunc(3*time.Second, conn.Abort).Stop()
		return errors.Join(channel.Close(), conn.Close())
	}}, nil
}

func (r *Receiver) consume(conn *broker.AMQP, channel *amqp.Channel) (<-chan amqp.Delivery, error) {
	r.binding.Lock()
	defer r.binding.Unlock()
	queue, err := r.declare(conn, channel)
	if err != nil {
		return nil, err
	}
	r.tether = tether{conn, queue}
	ahead := prefetch
	if r.Shared {
		ahead = 1
	}
	if err := channel.Qos(ahead, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	if r.given && absent(err) {
		return nil, fmt.Errorf("the broker %w, %s", ErrNoQueue, queue)
	}
	return deliveries, err
}

// declare makes and binds the queue, unless it is given, and returns its name.
func (r *Receiver) declare(conn *broker.AMQP, channel *amqp.Channel) (string, error) {
	if r.given {
		return r.queue, nil
	}
	temporary := r.queue == ""
	var arguments amqp.Table
	if r.Sole {
		arguments = r.place.lasting(conn, amqp.Table{amqp.SingleActiveConsumerArg: true})
	} else if r.Shared {
		arguments = amqp.Table{amqp.QueueMaxLenArg: maxShared}
	}
	queue, err := channel.QueueDeclare(r.queue, !temporary, temporary || r.Shared, temporary, false, arguments)
	if err != nil {
		return "", err
	}
	for _, key := range r.target.Load().filters {
		if err := channel.QueueBind(queue.Name, key, r.place.Exchange, false, nil); err != nil {
			return "", err
		}
	}
	return queue.Name, nil
}
