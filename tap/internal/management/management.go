// Package management is a client for the parts of RabbitMQ's management API that
// a tap and a guard need: what AMQP cannot list, deliver or remove.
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
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// maxAnswer has room for RabbitMQ's largest body, 128 MiB, in base64.
const maxAnswer = 192 << 20

// A Client works in one vhost.
type Client struct {
	*cluster
	vhost string
}

// A cluster is the nodes of one broker, any of which can answer.
type cluster struct {
	bases          []string
	current        atomic.Int64 // The one that answered last.
	user, password string
	http           *http.Client
}

// New returns a client for the API at rawURL, of the broker at e. It logs in as
// e does, unless rawURL names a user of its own.
func New(rawURL string, e broker.Endpoint) (*Client, error) {
	u, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	if exposed(u) && strings.HasPrefix(strings.ToLower(e.URL), "amqps") {
		return nil, fmt.Errorf("the broker is reached over TLS, but %s would send the password in the clear: use https://", broker.Redact(rawURL))
	}
	c := &cluster{bases: []string{base(u)}, http: httpClient(time.Minute, &http.Transport{TLSClientConfig: e.TLS.Clone(), DisableKeepAlives: true})}
	if c.user, c.password = e.Credentials(); u.User != nil {
		c.user = u.User.Username()
		c.password, _ = u.User.Password()
	} else if e.Login != nil {
		return nil, fmt.Errorf("a key cannot log in to the management API: name one of the broker's internal users in the URL %s", broker.Redact(rawURL))
	} else if c.user == "" {
		c.user, c.password = "guest", "guest" // As AMQP clients do.
	}
	return &Client{c, e.Vhost()}, nil
}

func parse(rawURL string) (*url.URL, error) {
	u, err := url.Parse(rawURL) // Its error would quote the password.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("management URL %q is malformed: write http://HOST:15672 or https://HOST:15671", broker.Redact(rawURL))
	}
	return u, nil
}

// exposed reports whether requests to u cross a network in the clear.
func exposed(u *url.URL) bool {
	return u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()
}

func base(u *url.URL) string {
	return u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api") + "/api"
}

func httpClient(timeout time.Duration, transport *http.Transport) *http.Client {
	return &http.Client{
		Timeout: timeout, Transport: transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// An Exchange is one of the vhost's.
type Exchange struct {
	Name, Type string
	Internal   bool
	Arguments  map[string]any
}

// Exchanges lists the vhost's exchanges.
func (c *Client) Exchanges(ctx context.Context) (all []Exchange, err error) {
	err = c.get(ctx, &all, "exchanges", c.vhost)
	return all, err
}

// A Binding routes from the exchange Source.
type Binding struct {
	Source string `json:"source"`
	Key    string `json:"routing_key"`
}

// Bindings lists the bindings of a queue, or of the whole vhost if queue is "".
func (c *Client) Bindings(ctx context.Context, queue string) (all []Binding, err error) {
	if queue == "" {
		err = c.get(ctx, &all, "bindings", c.vhost)
		return all, err
	}
	err = c.get(ctx, &all, "queues", c.vhost, queue, "bindings")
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
	if err := c.get(ctx, &ordinary, "policies", c.vhost); err != nil {
		return nil, err
	}
	err := c.get(ctx, &operator, "operator-policies", c.vhost)
	return append(ordinary, operator...), err
}

// Tracing reports whether the vhost's firehose is on.
func (c *Client) Tracing(ctx context.Context) (bool, error) {
	// Only an administrator may ask about one vhost, but anyone may list their own.
	var all []struct {
		Name    string
		Tracing bool
	}
	if err := c.get(ctx, &all, "vhosts"); err != nil {
		return false, err
	}
	for _, vhost := range all {
		if vhost.Name == c.vhost {
			return vhost.Tracing, nil
		}
	}
	return false, fmt.Errorf("%s does not show the vhost %q to this user", c.bases[0], c.vhost)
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
	if err := c.call(ctx, call{method: http.MethodPost, in: request, out: &got}, "queues", c.vhost, queue, "get"); err != nil || len(got) == 0 {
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

// A call sends in and fills out, as JSON, unless they are nil.
type call struct {
	method  string
	in, out any
	reason  string // For the clients whose connections it closes.
}

// A StatusError is an answer that refuses one request.
type StatusError struct {
	Status int
	text   string
}

func (e *StatusError) Error() string { return e.text }

// Exclusive reports whether the cause is that a queue is one connection's alone.
func (e *StatusError) Exclusive() bool {
	return strings.Contains(e.text, "cannot obtain exclusive access")
}

func (c *cluster) get(ctx context.Context, out any, path ...string) error {
	return c.call(ctx, call{method: http.MethodGet, out: out}, path...)
}

// call goes on to the next node when one does not answer.
func (c *cluster) call(ctx context.Context, r call, path ...string) (err error) {
	var target string
	for _, segment := range path {
		target += "/" + url.PathEscape(segment)
	}
	if r.method == http.MethodGet {
		// Statistics are slow to gather, and lists that have them lag by seconds.
		target += "?disable_stats=true"
	}
	first := int(c.current.Load())
	for i := range c.bases {
		node := (first + i) % len(c.bases)
		var response *http.Response
		if response, err = c.send(ctx, r, c.bases[node]+target); err != nil {
			err = fmt.Errorf("the management API at %s: %w", c.bases[node], errors.Unwrap(err))
			continue
		}
		c.current.Store(int64(node))
		err = read(response, r.out, c.bases[node], target)
		_ = response.Body.Close()
		break
	}
	return err
}

func (c *cluster) send(ctx context.Context, r call, target string) (*http.Response, error) {
	var body []byte
	if r.in != nil {
		body, _ = json.Marshal(r.in) // Strings, numbers and what came as JSON.
	}
	request, err := http.NewRequestWithContext(ctx, r.method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(c.user, c.password)
	request.Header.Set("Content-Type", "application/json")
	if r.reason != "" {
		request.Header.Set("X-Reason", r.reason)
	}
	return c.http.Do(request)
}

func read(response *http.Response, out any, base, target string) error {
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("the management API at %s %w the user: check its password, its tags and its permissions in the vhost", base, broker.ErrRefused)
	case status >= http.StatusMultipleChoices:
		var problem struct{ Reason string }
		_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&problem) // It need not give one.
		text := fmt.Sprintf("%s%s answered with status %d %s", base, strings.TrimSuffix(target, "?disable_stats=true"), status, problem.Reason)
		return &StatusError{status, strings.TrimSpace(text)}
	case out == nil:
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(out); err != nil {
		return fmt.Errorf("%s did not answer as RabbitMQ's management API does: %w", base, err)
	}
	return nil
}
