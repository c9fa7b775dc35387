package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/internal/crowd"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

// ListenConfig says where to listen and how to secure it.
type ListenConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Address is host:port. Empty means a free port on loopback.
	Address string
	// CertFile and KeyFile are PEM files that turn on TLS. They are read again
	// when they change, so a renewal needs no restart.
	CertFile, KeyFile string
	// ClientCAFile, if set, also requires a client certificate that one of its
	// authorities issued. That is a second lock: callers still need tokens.
	ClientCAFile string
	// AllowPlainHTTP permits listening without TLS off loopback, as behind a
	// proxy that ends TLS.
	AllowPlainHTTP bool
	// Logger is told of reloads. Nil discards that.
	Logger *slog.Logger
}

const (
	headerTimeout = 10 * time.Second
	// responseTimeout covers the slowest body, the longest wait and the reply.
	responseTimeout = 3 * time.Minute
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 16 << 10

	// An HTTP/2 connection carries many requests, each of which a caller can stall.
	// So that these stay few, it is offered only up to maxHTTP2 connections.
	maxHTTP2        = 128
	maxHTTP2Streams = 100
)

// A Listener is a bound address and the HTTP server on it.
type Listener struct {
	listener net.Listener
	server   *http.Server
	scheme   string
	drain    context.CancelFunc
	open     *crowd.Crowd

	mu sync.Mutex
	// unused holds the connections that have not yet sent a request.
	unused map[net.Conn]bool
}

// drainKey holds, in a request's context, one that ends when shutdown begins.
type drainKey struct{}

var errDraining = errors.New("the listener is shutting down")

// Listen binds the address. Call [Listener.Serve] to answer on it.
func Listen(cfg ListenConfig) (*Listener, error) {
	cfg.Address = cmp.Or(cfg.Address, "127.0.0.1:0")
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	secure, err := cfg.tlsConfig()
	if err != nil {
		return nil, err
	}
	bound, err := net.Listen("tcp", cfg.Address)
	if err != nil {
		return nil, err
	}
	return newListener(bound, secure, cfg.Logger), nil
}

func newListener(bound net.Listener, secure *tls.Config, logger *slog.Logger) *Listener {
	draining, drain := context.WithCancel(context.Background())
	l := &Listener{listener: bound, scheme: "http", drain: drain, open: crowd.New(crowd.MaxConnections), unused: map[net.Conn]bool{}}
	if secure != nil {
		l.listener, l.scheme = tls.NewListener(bound, l.rationHTTP2(secure)), "https"
	}
	l.server = &http.Server{
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		WriteTimeout:      responseTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxHTTP2Streams, WriteByteTimeout: streamPatience, SendPingTimeout: time.Minute},
		ErrorLog:          slog.NewLogLogger(httpLog{logger.Handler()}, slog.LevelError),
		ConnState:         l.track,
		BaseContext: func(net.Listener) context.Context {
			return context.WithValue(context.Background(), drainKey{}, draining)
		},
	}
	return l
}

// rationHTTP2 wraps a configuration that is chosen afresh for each client.
func (l *Listener) rationHTTP2(secure *tls.Config) *tls.Config {
	rationed := secure.Clone()
	rationed.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := secure.GetConfigForClient(hello)
		if err == nil && l.open.Len() > maxHTTP2 {
			config = config.Clone()
			config.NextProtos = []string{"http/1.1"}
		}
		return config, err
	}
	return rationed
}

// tlsConfig returns nil where plain HTTP is acceptable.
func (cfg ListenConfig) tlsConfig() (*tls.Config, error) {
	host, _, err := net.SplitHostPort(cfg.Address)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the address %q is not host:port", cfg.Address)
	case (cfg.CertFile == "") != (cfg.KeyFile == ""):
		return nil, errors.New("TLS needs both a certificate and its key")
	case cfg.CertFile != "":
		return newReloader(cfg)
	case cfg.ClientCAFile != "":
		return nil, errors.New("client certificates need TLS; give the node a certificate and key too")
	case !cfg.AllowPlainHTTP && !loopback.Is(host):
		return nil, fmt.Errorf("%s is not a loopback address, and plain HTTP there would expose tokens; give a TLS certificate and key, or allow plain HTTP", cfg.Address)
	}
	return nil, nil
}

// Addr returns the address that was bound.
func (l *Listener) Addr() net.Addr { return l.listener.Addr() }

// URL returns the scheme and the bound address.
func (l *Listener) URL() string { return l.scheme + "://" + l.Addr().String() }

// Serve answers requests until the listener fails, or returns nil once it is
// shut down. Call it once.
func (l *Listener) Serve(handler http.Handler) error {
	l.server.Handler = handler
	if err := l.server.Serve(l.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown ends streams and long polls at once, and gives other requests until
// ctx ends to finish. Every connection is closed when it returns.
func (l *Listener) Shutdown(ctx context.Context) error {
	l.drain()
	l.server.RegisterOnShutdown(l.closeUnused)
	err := l.server.Shutdown(ctx)
	_ = l.listener.Close() // in case Serve never ran
	if err != nil {
		_ = l.server.Close()
	}
	return err
}

// closeUnused spares a shutdown the five seconds that net/http gives them.
func (l *Listener) closeUnused() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.unused {
		crowd.Drop(conn)
	}
}

func (l *Listener) track(conn net.Conn, state http.ConnState) {
	l.open.Track(conn, state)
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.unused, conn); state == http.StateNew {
		l.unused[conn] = true
	}
}
