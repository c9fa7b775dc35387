package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"
)

// dialTimeout bounds the making of a connection, handshakes included.
const dialTimeout = 30 * time.Second

// An Endpoint says where a broker is and how to log in.
type Endpoint struct {
	// URL is amqp[s]://USER:PASSWORD@HOST:PORT/VHOST or mqtt[s]://USER:PASSWORD@HOST:PORT.
	URL string
	// Password, if set, stands in for the one in the URL.
	Password string
	// Login, if set, gives the user and password for each connection.
	Login Login
	// TLS is for amqps and mqtts; nil trusts the system's authorities. With a
	// client certificate and no user in the URL, the certificate logs in.
	TLS *tls.Config
}

// A Login returns credentials that may be good for a short time only.
type Login = func(ctx context.Context) (user, password string, err error)

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", "mqtt": "1883", "mqtts": "8883"}

// ErrRefused is matched by the error of a broker that answered and turned the
// login away, or whose certificate is not trusted. Trying again is unlikely to help.
var ErrRefused = errors.New("refused")

var errLogin = fmt.Errorf("%w the login: check the user and password, the client certificate, or the key and the broker's name in its tokens", ErrRefused)

// ErrMessageRefused is an ErrRefused that is down to one message, such as its size.
// Others may still be sent.
var ErrMessageRefused = fmt.Errorf("%w the message", ErrRefused)

// Address returns the host and port, with every loopback address as localhost.
func (e Endpoint) Address() string {
	u, err := e.parse()
	if err != nil {
		return ""
	}
	host := strings.ToLower(u.Hostname())
	if net.ParseIP(host).IsLoopback() {
		host = "localhost"
	}
	return net.JoinHostPort(host, u.Port())
}

// Check says what is wrong with the endpoint, without using the network.
func (e Endpoint) Check() error {
	_, err := e.parse()
	return err
}

// IsMQTT tells an MQTT endpoint from an AMQP one.
func (e Endpoint) IsMQTT() bool { return strings.HasPrefix(strings.ToLower(e.URL), "mqtt") }

// String returns the URL without its credentials.
func (e Endpoint) String() string { return Redact(e.URL) }

// Redact returns a URL without its user, password and query, for logs and the
// ledger. It is safe on malformed URLs, which is when it matters most.
func Redact(raw string) string {
	scheme, rest, found := strings.Cut(raw, "://")
	if !found || strings.ContainsAny(scheme, ":@") {
		return "(not a URL)"
	}
	rest = rest[strings.LastIndexByte(rest, '@')+1:]
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest
}

func (e Endpoint) parse() (*url.URL, error) {
	u, err := url.Parse(e.URL) // Its error would quote the password.
	if err != nil || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("broker URL %q is malformed: write amqp://USER:PASSWORD@HOST:PORT/VHOST or mqtt://HOST:PORT, with any / ? # @ %% in the password or vhost percent-encoded", e)
	}
	port, known := defaultPorts[u.Scheme]
	switch {
	case !known || u.Hostname() == "":
		return nil, fmt.Errorf("broker URL %q must start with amqp://, amqps://, mqtt:// or mqtts://, and name a host", e)
	case e.TLS != nil && !secure(u):
		return nil, fmt.Errorf("TLS is configured, but %s would connect in the clear: write %ss://", e, u.Scheme)
	case e.Login != nil && (e.Password != "" || hasPassword(u)):
		return nil, fmt.Errorf("a key logs in to %s, so leave out the password", e)
	case e.Password != "" && u.User.Username() == "":
		return nil, fmt.Errorf("a password is given, but %s names no user: write %s://USER@HOST", e, u.Scheme)
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), port)
	}
	if e.Password != "" {
		u.User = url.UserPassword(u.User.Username(), e.Password)
	}
	return u, nil
}

func hasPassword(u *url.URL) bool {
	password, _ := u.User.Password()
	return password != ""
}

// resolve is parse with the credentials for one connection. A user in the URL wins
// over the Login's, but mqtt://VHOST:@HOST names only RabbitMQ's vhost.
func (e Endpoint) resolve(ctx context.Context) (*url.URL, error) {
	u, err := e.parse()
	if err != nil || e.Login == nil {
		return u, err
	}
	user, password, err := e.Login(ctx)
	if err != nil {
		return nil, fmt.Errorf("logging in: %w", err)
	}
	if _, colon := u.User.Password(); colon && e.IsMQTT() {
		user = u.User.Username() + ":" + user
	} else if typed := u.User.Username(); typed != "" {
		user = typed
	}
	u.User = url.UserPassword(user, password)
	return u, nil
}

func secure(u *url.URL) bool { return strings.HasSuffix(u.Scheme, "s") }

// connect opens the socket, inside TLS if the scheme asks for it.
func (e Endpoint) connect(ctx context.Context, u *url.URL) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if !secure(u) {
		return dialer.DialContext(ctx, "tcp", u.Host)
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: e.TLS}).DialContext(ctx, "tcp", u.Host)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("%w its certificate (%v): name the authority that issued it", ErrRefused, err)
	}
	return conn, err
}

// Credentials returns the user and password that the endpoint logs in with.
func (e Endpoint) Credentials() (user, password string) {
	u, err := e.parse()
	if err != nil {
		return "", ""
	}
	password, _ = u.User.Password()
	return u.User.Username(), password
}
