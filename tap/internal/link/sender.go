package link

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// An Outgoing is a message to send.
type Outgoing struct {
	Name    string // From Place.Name.
	Body    []byte
	Headers map[string]string
	// HeadersOptional lets the message go without them on MQTT 3.1.1.
	HeadersOptional bool
	// Confirmed is set by Send once the broker has taken the message.
	Confirmed bool

	hangUps int // Connections in a row that ended as soon as it was sent.
}

// A Sender publishes. It is safe for concurrent use.
type Sender struct {
	place Place
	setup func(*amqp.Channel) error

	turn   chan struct{} // A lock on the rest that can be given up waiting for.
	outlet outlet
	closed bool
}

// An outlet is one connection.
type outlet interface {
	send(ctx context.Context, messages []*Outgoing) error
	broken() bool
	Close() error
}

// NewSender connects. On AMQP, setup runs on each new connection unless it is nil.
func NewSender(ctx context.Context, place Place, setup func(*amqp.Channel) error) (*Sender, error) {
	s := &Sender{place: place, setup: setup, turn: make(chan struct{}, 1)}
	if _, err := s.connect(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Send publishes, in order, the messages that are not yet confirmed. It sends
// them again until they are, the broker refuses, or ctx ends.
func (s *Sender) Send(ctx context.Context, messages ...*Outgoing) error {
	var pause broker.Backoff
	var cause error
	for {
		o, err := s.connect(ctx)
		if err == nil {
			err = o.send(ctx, messages)
		}
		if err == nil || errors.Is(err, broker.ErrRefused) || errors.Is(err, ErrClosed) {
			return err
		}
		if ctx.Err() == nil {
			cause = err
			s.place.Logger.Warn("cannot publish; trying again", "broker", s.place.Endpoint.String(), "error", err)
		}
		if err := pause.Wait(ctx); err != nil {
			if cause == nil {
				return fmt.Errorf("waiting for %s: %w", s.place.Endpoint, err)
			}
			return fmt.Errorf("%v (gave up: %w)", cause, err)
		}
	}
}

func (s *Sender) connect(ctx context.Context) (outlet, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.closed:
		return nil, ErrClosed
	case s.outlet != nil && !s.outlet.broken():
		return s.outlet, nil
	case s.outlet != nil:
		_ = s.outlet.Close()
	}
	dial := s.dialAMQP
	if s.place.Endpoint.IsMQTT() {
		dial = s.dialMQTT
	}
	var err error
	s.outlet, err = dial(ctx)
	return s.outlet, err
}

// Close disconnects, and fails any Send that is under way.
func (s *Sender) Close() {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if s.outlet != nil {
		_ = s.outlet.Close()
	}
	s.outlet, s.closed = nil, true
}

// temporaryID is no longer than every MQTT broker must accept.
func temporaryID() string { return "foil" + rand.Text()[:19] }

type mqttOutlet struct{ *broker.MQTT }

func (s *Sender) dialMQTT(ctx context.Context) (outlet, error) {
	conn, err := broker.DialMQTT(ctx, s.place.Endpoint, broker.MQTTOptions{Version: s.place.MQTTVersion, ClientID: temporaryID()})
	if err != nil {
		return nil, err
	}
	s.place.MQTTVersion = conn.NextVersion(s.place.MQTTVersion)
	return mqttOutlet{conn}, nil
}

func (o mqttOutlet) broken() bool { return o.Err() != nil }

func (o mqttOutlet) send(ctx context.Context, messages []*Outgoing) error {
	for _, m := range messages {
		if m.Confirmed {
			continue
		}
		headers := m.Headers
		if m.HeadersOptional && o.Version != "5" {
			headers = nil
		}
		began := time.Now()
		if err := o.Publish(ctx, m.Name, m.Body, headers); err != nil {
			return m.blame(err, o.broken() && time.Since(began) < promptly)
		}
		m.Confirmed = true
	}
	return nil
}

// Hanging up is MQTT 3.1.1's only way to refuse, and some brokers' in MQTT 5 too.
// It counts as a refusal if it happens promptly, on so many connections in a row.
const (
	promptly   = 10 * time.Second
	maxHangUps = 5
)

// blame turns repeated hang-ups into a refusal. It is laid on the message only
// if that is out of the ordinary: otherwise the next would fare no better.
func (m *Outgoing) blame(err error, hungUp bool) error {
	const ordinaryBytes, ordinaryLevels = 128 << 10, 32
	if m.hangUps++; !hungUp {
		m.hangUps = 0
	}
	if m.hangUps < maxHangUps {
		return err
	}
	refusal := broker.ErrRefused
	if len(m.Body) > ordinaryBytes || strings.Count(m.Name, "/") >= ordinaryLevels || strings.ContainsFunc(m.Name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		refusal = broker.ErrMessageRefused
	}
	return fmt.Errorf("the broker %w, by hanging up %d times (%v): check its limits and access rules", refusal, maxHangUps, err)
}

type amqpOutlet struct {
	*broker.AMQP
	channel  *amqp.Channel
	exchange string
	ended    context.Context // Its cause is why the channel closed.
}

func (s *Sender) dialAMQP(ctx context.Context) (outlet, error) {
	conn, err := broker.DialAMQP(ctx, s.place.Endpoint, "foil publisher")
	if err != nil {
		return nil, err
	}
	o := &amqpOutlet{AMQP: conn, exchange: s.place.Exchange}
	err = prepare(ctx, conn, func(channel *amqp.Channel) error {
		o.channel = channel
		if s.setup != nil {
			if err := s.setup(channel); err != nil {
				return err
			}
		}
		if err := channel.ExchangeDeclarePassive(o.exchange, amqp.ExchangeTopic, true, false, false, false, nil); err != nil {
			return err
		}
		return channel.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	var end context.CancelCauseFunc
	o.ended, end = context.WithCancelCause(context.Background())
	closes := o.channel.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		for cause := range closes {
			end(refusal(cause))
		}
		end(amqp.ErrClosed)
	}()
	return o, nil
}

func (o *amqpOutlet) broken() bool { return o.channel.IsClosed() }

func (o *amqpOutlet) send(ctx context.Context, messages []*Outgoing) error {
	confirms, err := o.write(ctx, messages)
	for i, confirm := range confirms {
		if confirm == nil {
			continue
		}
		taken, waitErr := confirm.WaitContext(ctx)
		if waitErr != nil {
			return waitErr
		}
		if messages[i].Confirmed = taken; !taken && err == nil {
			err = errors.New("the broker did not take the message; a queue may be full")
		}
	}
	if err != nil && o.broken() {
		select {
		case <-o.ended.Done():
			return context.Cause(o.ended)
		case <-ctx.Done():
		}
	}
	return err
}

// write returns a confirmation, or nil, for each message.
func (o *amqpOutlet) write(ctx context.Context, messages []*Outgoing) (confirms []*amqp.DeferredConfirmation, err error) {
	// A broker that is short of memory stops reading, and only this ends a write.
	defer context.AfterFunc(ctx, o.Abort)()
	confirms = make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		if m.Confirmed {
			continue
		}
		p := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: m.Body, Headers: amqp.Table{}}
		for name, value := range m.Headers {
			p.Headers[name] = value
		}
		if confirms[i], err = o.channel.PublishWithDeferredConfirm(o.exchange, m.Name, false, false, p); err != nil {
			break
		}
	}
	return confirms, err
}
