package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"time"
)

// MQTTOptions describe an MQTT session.
type MQTTOptions struct {
	// Version is "3.1.1" or "5". If empty, 5 is tried and then 3.1.1.
	Version  string
	ClientID string
	// Persistent asks the broker to keep the subscriptions, and their QoS 1
	// messages, while this client is away.
	Persistent bool
	// OnMessage is called for each message, in order, perhaps before DialMQTT
	// returns. While it blocks, the broker is held back.
	OnMessage func(Delivery)
}

// An MQTT is one connection. It subscribes and publishes at QoS 1.
type MQTT struct {
	Version string // "3.1.1" or "5".
	Resumed bool   // The broker still had the session.
	// Unheard counts the messages for which an MQTT 5 broker said that it had no subscriber.
	Unheard atomic.Uint64

	socket  net.Conn
	session mqttSession
	life    context.Context
	end     context.CancelCauseFunc
}

type mqttSession interface {
	subscribe(ctx context.Context, filter string) (granted byte, err error)
	unsubscribe(ctx context.Context, filter string) error
	publish(ctx context.Context, name string, body []byte, properties map[string]string) error
	disconnect()
}

const keepAlive = 60 * time.Second

// CheckMQTTVersion accepts the values of MQTTOptions.Version.
func CheckMQTTVersion(version string) error {
	if version != "" && version != "3.1.1" && version != "5" {
		return fmt.Errorf(`MQTT version %q is neither "3.1.1" nor "5"`, version)
	}
	return nil
}

// DialMQTT connects.
func DialMQTT(ctx context.Context, e Endpoint, o MQTTOptions) (*MQTT, error) {
	u, err := e.resolve(ctx)
	if err != nil {
		return nil, err
	}
	if err := CheckMQTTVersion(o.Version); err != nil {
		return nil, err
	}
	if o.OnMessage == nil {
		o.OnMessage = func(Delivery) {}
	}
	versions := []string{o.Version}
	if o.Version == "" {
		versions = []string{"5", "3.1.1"}
	}
	for _, version := range versions {
		c := &MQTT{Version: version}
		if c.socket, err = e.connect(ctx, u); err != nil {
			break
		}
		if err = c.open(ctx, u, o); err == nil {
			return c, nil
		}
		if errors.Is(err, ErrRefused) || errors.Is(err, errNotNow) {
			break
		}
	}
	return nil, fmt.Errorf("%s: %w", e, err)
}

func (c *MQTT) open(ctx context.Context, u *url.URL, o MQTTOptions) error {
	c.life, c.end = context.WithCancelCause(context.Background())
	context.AfterFunc(c.life, func() { _ = c.socket.Close() })
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	open := c.open5
	if c.Version != "5" {
		open = c.open3
	}
	err := open(ctx, u, o)
	if err != nil {
		c.end(err)
	}
	return err
}

// errNotNow is a broker's answer in MQTT 5, so no reason to try an older version.
var errNotNow = errors.New("the broker turned the connection away")

// NextVersion returns what to ask for on reconnecting, in place of asked. Once
// MQTT 5 has worked, a failure is an outage: falling back would hide every
// detached signature.
func (c *MQTT) NextVersion(asked string) string {
	if c.Version == "5" {
		return "5"
	}
	return asked
}

func (c *MQTT) orphaned(qos byte) func() bool {
	return func() bool { return qos > 0 && c.Err() != nil }
}

// Subscribe adds subscriptions, and fails unless each is granted at QoS 1.
func (c *MQTT) Subscribe(ctx context.Context, filters ...string) error {
	for _, filter := range filters {
		granted, err := c.session.subscribe(ctx, filter)
		switch {
		case granted >= 0x80:
			return fmt.Errorf("the broker %w the subscription to %q: check its access rules", ErrRefused, filter)
		case err != nil:
			return fmt.Errorf("subscribing to %q: %w", filter, err)
		case granted == 0:
			return fmt.Errorf("the broker %w QoS 1 for %q, and at QoS 0 messages may be lost unseen", ErrRefused, filter)
		}
	}
	return nil
}

// Unsubscribe ends a subscription, if there is one.
func (c *MQTT) Unsubscribe(ctx context.Context, filter string) error {
	return c.session.unsubscribe(ctx, filter)
}

// Publish returns when the broker has acknowledged the message. Properties need
// MQTT 5. It is safe for concurrent use.
func (c *MQTT) Publish(ctx context.Context, name string, body []byte, properties map[string]string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	err := c.session.publish(ctx, name, body, properties)
	if err != nil && !errors.Is(err, ErrRefused) && c.Err() != nil {
		return c.Err()
	}
	return err
}

// unanswered ends the connection if a publication failed with no word from the
// broker. The libraries may report that before they report the connection lost, and
// a caller must not take it for a live one meanwhile.
func (c *MQTT) unanswered(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.end(err)
	}
}

// Done is closed when the connection has ended.
func (c *MQTT) Done() <-chan struct{} { return c.life.Done() }

// Err says why the connection ended, or is nil.
func (c *MQTT) Err() error { return context.Cause(c.life) }

// Close takes leave of the broker. OnMessage must not stay blocked meanwhile.
func (c *MQTT) Close() error {
	defer time.AfterFunc(3*time.Second, func() { c.end(net.ErrClosed) }).Stop()
	c.session.disconnect()
	c.end(net.ErrClosed)
	return nil
}
