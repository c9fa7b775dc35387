package management

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// An Admin acts on a whole broker, as a user with the tag administrator.
type Admin struct{ *cluster }

// NewAdmin returns a client for a broker whose nodes are at urls. Unless plain is
// set, it sends the password in the clear only within this machine.
func NewAdmin(urls []string, user, password string, config *tls.Config, plain bool) (*Admin, error) {
	// A node that is gone must not use up the time in which a right is to end.
	const reach = 2 * time.Second
	c := &cluster{user: user, password: password, http: httpClient(20*time.Second, &http.Transport{
		DialContext: (&net.Dialer{Timeout: reach}).DialContext, TLSClientConfig: config.Clone(),
		MaxIdleConnsPerHost: 16, MaxConnsPerHost: 16, IdleConnTimeout: reach,
	})}
	for _, raw := range urls {
		u, err := parse(raw)
		switch {
		case err != nil:
			return nil, err
		case u.User != nil:
			return nil, fmt.Errorf("%s holds a user: give the user and the password apart from the URL", broker.Redact(raw))
		case exposed(u) && !plain:
			return nil, fmt.Errorf("%s would carry an administrator's password in the clear: use https://, or allow plain HTTP", raw)
		}
		c.bases = append(c.bases, base(u))
	}
	if len(c.bases) == 0 {
		return nil, errors.New(`give the management API's URL, such as ["http://localhost:15672"]`)
	}
	return &Admin{c}, nil
}

// In returns a client for one vhost.
func (a *Admin) In(vhost string) *Client { return &Client{a.cluster, vhost} }

// Version returns RabbitMQ's.
func (c *cluster) Version(ctx context.Context) (broker.Version, error) {
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	err := c.get(ctx, &overview, "overview")
	return broker.ParseVersion(overview.Version), err
}

// Users lists the broker's internal users.
func (c *cluster) Users(ctx context.Context) ([]string, error) { return c.names(ctx, "users") }

// Connections lists a user's connections on all nodes.
func (a *Admin) Connections(ctx context.Context, user string) ([]string, error) {
	return a.names(ctx, "connections", "username", user)
}

func (c *cluster) names(ctx context.Context, path ...string) ([]string, error) {
	var all []struct{ Name string }
	err := c.get(ctx, &all, path...)
	names := make([]string, len(all))
	for i, one := range all {
		names[i] = one.Name
	}
	return names, err
}

// Disconnect starts to close a user's connections. AMQP clients are told the reason.
func (a *Admin) Disconnect(ctx context.Context, user, reason string) error {
	// It goes into a header, and then into a field of 255 bytes.
	reason = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, reason)
	return a.call(ctx, call{method: http.MethodDelete, reason: reason[:min(len(reason), 200)]}, "connections", "username", user)
}

// A Queue is one of the vhost's.
type Queue struct {
	Name      string
	Arguments map[string]any
}

// Queues lists the vhost's queues.
func (c *Client) Queues(ctx context.Context) (all []Queue, err error) {
	err = c.get(ctx, &all, "queues", c.vhost)
	return all, err
}

// A Route is a binding in full.
type Route struct {
	Source      string          `json:"source"`
	Key         string          `json:"routing_key"`
	Destination string          `json:"destination"`
	Kind        string          `json:"destination_type"` // "queue" or "exchange".
	Arguments   json.RawMessage `json:"arguments,omitempty"`
	// ID tells apart the bindings between one source and one destination.
	ID string `json:"properties_key"`
}

// Routes lists the vhost's bindings, but for the default exchange's.
func (c *Client) Routes(ctx context.Context) ([]Route, error) {
	return c.routes(ctx, "bindings", c.vhost)
}

func (c *Client) routes(ctx context.Context, path ...string) (all []Route, err error) {
	err = c.get(ctx, &all, path...)
	return slices.DeleteFunc(all, func(r Route) bool { return r.Source == "" }), err
}

// Feeds returns the bindings into a "queue" or an "exchange", if it exists.
func (c *Client) Feeds(ctx context.Context, kind, name string) (feeds []Route, exists bool, err error) {
	if err := c.get(ctx, new(struct{}), kind+"s", c.vhost, name); err != nil {
		return nil, false, unlessMissing(err)
	}
	path := []string{kind + "s", c.vhost, name, "bindings"}
	if kind == "exchange" {
		path = append(path, "destination")
	}
	feeds, err = c.routes(ctx, path...)
	return feeds, true, err
}

// DeclareQueue makes a durable queue.
func (c *Client) DeclareQueue(ctx context.Context, name string, arguments map[string]any) error {
	return c.call(ctx, call{method: http.MethodPut, in: map[string]any{"durable": true, "arguments": arguments}}, "queues", c.vhost, name)
}

// DeclareTopicExchange makes a durable topic exchange.
func (c *Client) DeclareTopicExchange(ctx context.Context, name string) error {
	return c.call(ctx, call{method: http.MethodPut, in: map[string]any{"durable": true, "type": "topic"}}, "exchanges", c.vhost, name)
}

// Delete removes a "queue" or an "exchange", if it exists.
func (c *Client) Delete(ctx context.Context, kind, name string) error {
	return unlessMissing(c.call(ctx, call{method: http.MethodDelete}, kind+"s", c.vhost, name))
}

// Bind makes a binding.
func (c *Client) Bind(ctx context.Context, b Route) error {
	in := struct {
		Key       string          `json:"routing_key"`
		Arguments json.RawMessage `json:"arguments,omitempty"`
	}{b.Key, b.Arguments}
	return c.call(ctx, call{method: http.MethodPost, in: in}, c.between(b)...)
}

// Unbind removes a binding that was listed, if it still exists. The API cannot
// name a few keys, such as "null", and then answers as if it had none.
func (c *Client) Unbind(ctx context.Context, b Route) error {
	return unlessMissing(c.call(ctx, call{method: http.MethodDelete}, append(c.between(b), b.ID)...))
}

func (c *Client) between(b Route) []string {
	letter := "q"
	if b.Kind == "exchange" {
		letter = "e"
	}
	return []string{"bindings", c.vhost, "e", b.Source, letter, b.Destination}
}

func unlessMissing(err error) error {
	if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.Status == http.StatusNotFound {
		return nil
	}
	return err
}
