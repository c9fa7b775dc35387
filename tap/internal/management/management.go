// Package management is a client for the little of RabbitMQ's management API that
// a tap needs: what AMQP cannot list, and messages that AMQP cannot deliver.
package management

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// maxAnswer has room for RabbitMQ's largest body, 128 MiB, in base64.
const maxAnswer = 192 << 20

// A Client works in one vhost.
type Client struct {
	base, vhost    string
	user, password string
	http           *http.Client
}

// New returns a client for the API at rawURL, of the broker at e. It logs in as
// e does, unless rawURL names a user of its own.
func New(rawURL string, e broker.Endpoint) (*Client, error) {
	u, err := url.Parse(rawURL) // Its error would quote the password.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("management URL %q is malformed: write http://HOST:15672 or https://HOST:15671", broker.Redact(rawURL))
	}
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	if u.Scheme == "http" && !local && strings.HasPrefix(strings.ToLower(e.URL), "amqps") {
		return nil, fmt.Errorf("the broker is reached over TLS, but %s would send the password in the clear: use https://", broker.Redact(rawURL))
	}
	c := &Client{vhost: e.Vhost(), http: &http.Client{
		Timeout:       time.Minute,
		Transport:     &http.Transport{TLSClientConfig: e.TLS.Clone(), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if c.user, c.password = e.Credentials(); u.User != nil {
		c.user = u.User.Username()
		c.password, _ = u.User.Password()
	} else if c.user == "" {
		c.user, c.password = "guest", "guest" // As AMQP clients do.
	}
	c.base = u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api") + "/api"
	return c, nil
}

// An Exchange is one of the vhost's.
type Exchange struct {
	Name, Type string
	Internal   bool
	Arguments  map[string]any
}

// Exchanges lists the vhost's exchanges.
func (c *Client) Exchanges(ctx context.Context) (all []Exchange, err error) {
	err = c.call(ctx, nil, &all, "exchanges", c.vhost)
	return all, err
}

// A Binding routes from the exchange Source.
type Binding struct {
	Source string
	Key    string `json:"routing_key"`
}

// Bindings lists the bindings of a queue, or of the whole vhost if queue is "".
func (c *Client) Bindings(ctx context.Context, queue string) (all []Binding, err error) {
	if queue == "" {
		err = c.call(ctx, nil, &all, "bindings", c.vhost)
		return all, err
	}
	err = c.call(ctx, nil, &all, "queues", c.vhost, queue, "bindings")
	return all, err
}

// A Policy changes the queues or exchanges whose names match Pattern.
type Policy struct {
	Name, Pattern string
	ApplyTo       string `json:"apply-to"`
	Definition    map[string]any
}

// Policies lists the vhost's policies, the operator's included.
func (c *Client) Policies(ctx context.Context) ([]Policy, error) {
	var ordinary, operator []Policy
	if err := c.call(ctx, nil, &ordinary, "policies", c.vhost); err != nil {
		return nil, err
	}
	err := c.call(ctx, nil, &operator, "operator-policies", c.vhost)
	return append(ordinary, operator...), err
}

// Tracing reports whether the vhost's firehose is on.
func (c *Client) Tracing(ctx context.Context) (bool, error) {
	// Only an administrator may ask about one vhost, but anyone may list their own.
	var all []struct {
		Name    string
		Tracing bool
	}
	if err := c.call(ctx, nil, &all, "vhosts"); err != nil {
		return false, err
	}
	for _, vhost := range all {
		if vhost.Name == c.vhost {
			return vhost.Tracing, nil
		}
	}
	return false, fmt.Errorf("%s does not show the vhost %q to this user", c.base, c.vhost)
}

// A Message came from a queue by way of JSON.
type Message struct {
	Exchange, RoutingKey, User string
	Headers                    map[string]any
	Body                       []byte
}

// Get returns the message at the head of a queue, or nil if there is none. Unless
// remove is set, the queue keeps it.
func (c *Client) Get(ctx context.Context, queue string, remove bool) (*Message, error) {
	request := map[string]any{"count": 1, "encoding": "base64", "ackmode": "ack_requeue_true"}
	if remove {
		request["ackmode"] = "ack_requeue_false"
	}
	var got []struct {
		Exchange   string
		RoutingKey string `json:"routing_key"`
		Properties any    // An empty table comes as an empty list.
		Payload    string
	}
	if err := c.call(ctx, request, &got, "queues", c.vhost, queue, "get"); err != nil || len(got) == 0 {
		return nil, err
	}
	m := &Message{Exchange: got[0].Exchange, RoutingKey: got[0].RoutingKey}
	properties, _ := got[0].Properties.(map[string]any)
	m.User, _ = properties["user_id"].(string)
	m.Headers, _ = properties["headers"].(map[string]any)
	var err error
	m.Body, err = base64.StdEncoding.DecodeString(got[0].Payload)
	return m, err
}

// call posts in, or gets if it is nil.
func (c *Client) call(ctx context.Context, in, out any, path ...string) error {
	target, method := c.base, http.MethodGet
	for _, segment := range path {
		target += "/" + url.PathEscape(segment)
	}
	var body []byte
	if in != nil {
		method = http.MethodPost
		body, _ = json.Marshal(in) // Strings and numbers only.
	}
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth(c.user, c.password)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("the management API at %s: %w", c.base, errors.Unwrap(err))
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("the management API at %s %w the user: check its password and its tags", c.base, broker.ErrRefused)
	default:
		return fmt.Errorf("%s answered with status %d", target, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(out); err != nil {
		return fmt.Errorf("%s did not answer as RabbitMQ's management API does: %w", target, err)
	}
	return nil
}
