package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// An AMQP is one connection.
type AMQP struct {
	*amqp.Connection
	socket net.Conn
	gate   *gate
	cutter *headerCutter
}

// DialAMQP connects. The broker's operator sees the connection under name.
func DialAMQP(ctx context.Context, e Endpoint, name string) (*AMQP, error) {
	return DialAMQPConsumer(ctx, e, name, 0)
}

// DialAMQPConsumer makes a connection for one consumer, which must call Release
// once for each delivery. It stops reading from the broker while unreleased
// deliveries hold more than budget bytes, which a prefetch count cannot promise.
// Answers to other requests wait behind the deliveries.
func DialAMQPConsumer(ctx context.Context, e Endpoint, name string, budget int64) (*AMQP, error) {
	c, err := dialAMQP(ctx, e, name, budget)
	answer, _ := errors.AsType[*amqp.Error](err)
	switch {
	case errors.Is(err, amqp.ErrCredentials), answer != nil && answer.Server && answer.Code == amqp.AccessRefused:
		err = errLogin
	case errors.Is(err, amqp.ErrSASL):
		err = fmt.Errorf("%w this kind of login: put a user in the URL, or enable rabbitmq_auth_mechanism_ssl", ErrRefused)
	case errors.Is(err, amqp.ErrVhost), answer != nil && answer.Code == amqp.NotAllowed:
		err = fmt.Errorf("%w the vhost: check that it exists and that the user has permissions in it", ErrRefused)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e, err)
	}
	return c, nil
}

func dialAMQP(ctx context.Context, e Endpoint, name string, budget int64) (*AMQP, error) {
	u, err := e.resolve(ctx)
	if err != nil {
		return nil, err
	}
	uri, err := amqp.ParseURI(u.String())
	if err != nil {
		return nil, errors.New("not an AMQP URL")
	}
	config := amqp.Config{
		SASL: []amqp.Authentication{uri.PlainAuth()}, Vhost: uri.Vhost, Locale: "en_US",
		Heartbeat: heartbeat, FrameSize: maxFrame, Properties: amqp.NewConnectionProperties(),
	}
	config.Properties.SetClientConnectionName(name)
	if u.User == nil && e.TLS != nil && (len(e.TLS.Certificates) > 0 || e.TLS.GetClientCertificate != nil) {
		config.SASL = []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	c := new(AMQP)
	if c.socket, err = e.connect(ctx, u); err != nil {
		return nil, err
	}
	c.cutter = newHeaderCutter(c.socket)
	c.socket = c.cutter
	if budget > 0 {
		c.gate = newGate(c.cutter, amqpFraming, budget)
		c.gate.patience = 2 * heartbeat
		c.socket = c.gate
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.Abort)()
	if c.Connection, err = amqp.Open(c.socket, config); err != nil {
		c.Abort()
		if ctx.Err() != nil { // The library takes any interruption for a refusal.
			return nil, ctx.Err()
		}
		return nil, err
	}
	return c, nil
}

// heartbeat is how often each side shows that it is alive.
const heartbeat = 20 * time.Second

// Vhost returns the virtual host that an AMQP URL names.
func (e Endpoint) Vhost() string {
	uri, _ := amqp.ParseURI(e.URL)
	return uri.Vhost
}

// Release says that the oldest delivery's body is no longer held.
func (c *AMQP) Release() {
	if c.gate != nil {
		c.gate.release()
	}
}

// HeadersCut reports whether any delivery so far had headers that the client
// library cannot read, and came without those.
func (c *AMQP) HeadersCut() bool { return c.cutter.cut.Load() }

// Close takes leave of the broker, waiting a few seconds at most.
func (c *AMQP) Close() error {
	defer time.AfterFunc(3*time.Second, c.Abort).Stop()
	defer c.Abort()
	return c.Connection.Close()
}

// Abort drops the socket, which fails every call that is waiting on it.
func (c *AMQP) Abort() { _ = c.socket.Close() }

// FromAMQP converts a delivery.
func FromAMQP(d *amqp.Delivery) Delivery {
	acknowledger, tag := d.Acknowledger, d.DeliveryTag // Ack must not keep the body alive.
	channel, _ := acknowledger.(*amqp.Channel)
	hops, _ := d.Headers[HopsHeader].(string)
	return Delivery{
		Name: d.RoutingKey, Body: d.Body, Signature: Signature(d.Headers), Hops: hops, Redelivered: d.Redelivered,
		Ack: func() error { return acknowledger.Ack(tag, false) }, Orphaned: channel.IsClosed,
	}
}

// Signature returns the detached signature among AMQP headers, if there is one.
func Signature(headers map[string]any) string {
	switch value := headers[SignatureHeader].(type) {
	case string:
		return strings.TrimSpace(value)
	case []byte:
		return strings.TrimSpace(string(value))
	}
	return ""
}
