package tap

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// VerdictHeader names the header that holds the Outcome on a forwarded message
// or a dead letter.
const VerdictHeader = "foil-verdict"

// Undeliverable is the VerdictHeader of an empty message that stands in for one
// that the destination refused, for its size or its topic.
const Undeliverable = "undeliverable"

// nameless is where a message goes whose topic the destination cannot take.
const nameless = "%"

// sendOrStandIn keeps one message from stopping the queue, and leaves a trace of
// it under the first of the names that the destination takes.
func sendOrStandIn(ctx context.Context, sender *link.Sender, m *link.Outgoing, names ...string) error {
	err := sender.Send(ctx, m)
	for _, name := range names {
		if !errors.Is(err, broker.ErrMessageRefused) {
			break
		}
		m.Headers[VerdictHeader], m.Headers["foil-reason"] = Undeliverable, printable(err.Error())
		delete(m.Headers, "foil-code")
		delete(m.Headers, broker.SignatureHeader)
		err = sender.Send(ctx, &link.Outgoing{Name: name, Headers: m.Headers, HeadersOptional: m.HeadersOptional})
	}
	return err
}

// headers are made from the judgement alone. None of the publisher's is copied,
// so it cannot add to them or stand in for one that is absent.
func (d *Delivery) headers() map[string]string {
	h := map[string]string{}
	set := func(present bool, name, value string) {
		if present {
			h[name] = clip(printable(value), 2*topic.MaxLength)
		}
	}
	v := d.Verdict
	set(true, VerdictHeader, string(d.Outcome))
	set(true, "foil-reason", d.Reason)
	set(true, "foil-topic", d.Topic)
	set(v.Code != "" && d.Outcome != Duplicate, "foil-code", string(v.Code))
	set(v.Subject != "", "foil-subject", v.Subject)
	set(v.Subject != "", "foil-key", v.Key.String())
	set(v.Subject != "", "foil-run", v.Run.String())
	set(v.Subject != "", "foil-seq", strconv.FormatUint(v.Seq, 10))
	set(v.Source != "", "foil-source", v.Source)
	set(v.SourceRedelivered, "foil-source-redelivered", "true")
	set(v.Under != 0, "foil-agreement", strconv.FormatUint(v.Under, 10))
	set(v.Number != 0, "foil-number", strconv.FormatUint(v.Number, 10))
	set(len(d.Closed) > 0, "foil-closed-fields", strconv.Itoa(len(d.Closed)))
	set(v.Index != 0, "foil-index", strconv.FormatUint(v.Index, 10))
	set(d.Stale, "foil-stale", "true")
	return h
}

// printable returns text that no broker will hang up on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// maxKeptSignature leaves a dead letter's headers room in one AMQP frame.
const maxKeptSignature = 32 << 10

type deadLetters struct {
	sender *link.Sender
	name   string
}

func openDeadLetters(ctx context.Context, place link.Place, typed string, from *link.Receiver) (*deadLetters, error) {
	t, err := topic.Canonical(typed)
	if err != nil {
		return nil, fmt.Errorf("the dead-letter topic: %w", err)
	}
	if from.Wants(t) {
		return nil, fmt.Errorf("dead letters on %s would come straight back; choose a topic outside the subscription", t)
	}
	l := new(deadLetters)
	if l.name, err = place.Name(t); err != nil {
		return nil, err
	}
	l.sender, err = link.NewSender(ctx, place, func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclare(l.name, true, false, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind(l.name, l.name, place.Exchange, false, nil)
	})
	if err != nil {
		return nil, unanswered(err)
	}
	return l, nil
}

// letter keeps the body and signature as they came, so that they can be checked again.
func (l *deadLetters) letter(d *Delivery) *link.Outgoing {
	m := &link.Outgoing{Name: l.name, Body: d.Body, Headers: d.headers(), HeadersOptional: true}
	if d.Signature != "" && len(d.Signature) <= maxKeptSignature && d.Signature == printable(d.Signature) {
		m.Headers[broker.SignatureHeader] = d.Signature
	}
	return m
}

// send outlasts ctx by a little, since a handler ends that to stop after its message.
func (l *deadLetters) send(ctx context.Context, m *link.Outgoing) error {
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewell, cancel) })()
	if err := sendOrStandIn(sending, l.sender, m, l.name); err != nil {
		return fmt.Errorf("sending a dead letter: %w", err)
	}
	return nil
}

// A Forwarder republishes a Subscriber's deliveries with their verdicts in headers,
// for consumers in other languages. Those headers are worth as much as the
// destination's access rules: only the Forwarder must be able to publish there.
type Forwarder struct {
	place  link.Place
	sender *link.Sender
}

// ForwardExchange is the AMQP exchange that a Forwarder declares and publishes
// to, unless another is named.
const ForwardExchange = "foil.checked"

// NewForwarder connects to the destination, which needs AMQP or MQTT 5.
func (s *Subscriber) NewForwarder(ctx context.Context, to Broker) (*Forwarder, error) {
	place, err := to.place(s.config.Logger)
	if err != nil {
		return nil, err
	}
	if place.MQTTVersion == "3.1.1" {
		return nil, fmt.Errorf("MQTT 3.1.1 has no header for the verdict; forward to %s with MQTT 5", to)
	}
	place.MQTTVersion = "5"
	var declare func(*amqp.Channel) error
	if to.Exchange == "" {
		place.Exchange = ForwardExchange
		declare = func(channel *amqp.Channel) error {
			return channel.ExchangeDeclare(ForwardExchange, amqp.ExchangeTopic, true, false, false, false, nil)
		}
	}
	if place.Same(s.place) {
		return nil, fmt.Errorf("the messages come from %s, where any publisher could write a verdict; forward to another broker, vhost or exchange", to)
	}
	sender, err := link.NewSender(ctx, place, declare)
	if err != nil {
		return nil, fmt.Errorf("the place to forward to: %w", unanswered(err))
	}
	return &Forwarder{place, sender}, nil
}

// Forward returns once the destination has confirmed the delivery, under its own
// topic. The body is the payload if that is genuine, and otherwise what arrived.
func (f *Forwarder) Forward(ctx context.Context, d *Delivery) error {
	m := &link.Outgoing{Body: d.Body, Headers: d.headers()}
	if !d.failed() {
		m.Body = d.Payload
	}
	var err error
	// A publisher's choice of topic must not be able to stop the queue.
	if m.Name, err = f.place.Name(d.Topic); err != nil || printable(m.Name) != m.Name {
		m.Name = nameless
	}
	if err := sendOrStandIn(ctx, f.sender, m, m.Name, nameless); err != nil {
		return fmt.Errorf("forwarding: %w", err)
	}
	return nil
}

// Close disconnects.
func (f *Forwarder) Close() error {
	f.sender.Close()
	return nil
}
