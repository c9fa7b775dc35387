package networks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/policy/template"
)

// drainTime is how long requests in flight have to finish at shutdown.
const drainTime = 5 * time.Second

// A Service is a running node with its listeners.
type Service struct {
	node      *chain.Node
	api       *server.API
	listeners []*server.Listener // the API's, then that for metrics if any
	serving   sync.WaitGroup

	stop context.CancelCauseFunc
	done chan struct{}
	err  error // set before done is closed
}

// errClosed is the cause of a stop that was asked for.
var errClosed = errors.New("closed")

// Start starts a node and its listeners. It does not wait for other nodes. The
// logger may be nil.
func Start(c *Config, logger *slog.Logger) (*Service, error) {
	logger = cmp.Or(logger, slog.New(slog.DiscardHandler))
	if err := c.check(); err != nil {
		return nil, err
	}
	trust, err := readTrust(c.Trust)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, c.file.Errorf("trust", "%w; a new node needs `foil node join` first", err)
	} else if err != nil {
		return nil, err
	}
	// The node comes first, so that a second process hears that the directory
	// is in use, which is the cause, and not that a port is.
	node, err := chain.Start(chain.Config{
		Dir:            c.Dir,
		Trust:          trust,
		Listen:         c.Peer.Listen,
		Peers:          c.Peer.Addresses,
		ProposeTimeout: c.Consensus.ProposeTimeout.Duration,
		VoteTimeout:    c.Consensus.VoteTimeout.Duration,
		KeepBlocks:     c.Consensus.KeepBlocks,
		ResumeVoting:   c.ResumeVoting,
		Templates:      template.New(),
		Logger:         logger,
	})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	s := &Service{node: node, stop: stop, done: make(chan struct{})}
	if err := s.listen(c, logger); err != nil {
		stop(err)
		return nil, errors.Join(err, s.shutDown())
	}
	logger.Info("serving", "ledger", trust.Ledger(), "api", s.URL(), "peers", c.Peer.Listen)
	go s.supervise(ctx, logger)
	return s, nil
}

func (s *Service) listen(c *Config, logger *slog.Logger) error {
	limits := server.Limits{RequestsPerSecond: c.Limits.RequestsPerSecond, ClaimsPerSecond: c.Limits.ClaimsPerSecond}
	if c.Limits.Off {
		limits = server.Limits{RequestsPerSecond: -1, ClaimsPerSecond: -1}
	}
	console := server.ConsoleOptions{Off: c.Console.Off}
	if len(c.Console.OIDC) > 0 {
		var err error
		if console.OpenID, err = server.NewOpenID(c.Console.URL, c.Console.OIDC...); err != nil {
			return c.file.Errorf("console", "%w", err)
		}
	}
	options := server.Options{Limits: limits, Logger: logger, Console: console}
	if c.Decisions.Key != "" {
		var err error
		if options.DecisionKey, err = keyfile.ReadSigner(c.Decisions.Key, nil); err != nil {
			return c.file.Errorf("decisions.key", "%w", err)
		}
	}
	s.api = server.New(s.node, options)
	on := server.ListenConfig{
		Address:        c.API.Listen,
		CertFile:       c.API.Cert,
		KeyFile:        c.API.Key,
		ClientCAFile:   c.API.ClientCA,
		AllowPlainHTTP: c.API.AllowPlainHTTP,
		Logger:         logger,
	}
	if err := s.serve(on, s.api); err != nil {
		return c.file.Errorf("api", "%w", err)
	}
	if c.Metrics.Listen == "" {
		return nil
	}
	if c.Metrics.AllowPlainHTTP || !offLoopback(c.Metrics.Listen) {
		on = server.ListenConfig{AllowPlainHTTP: c.Metrics.AllowPlainHTTP, Logger: logger}
	}
	on.Address = c.Metrics.Listen
	metrics := http.NewServeMux()
	metrics.Handle("GET /metrics", s.api.Metrics())
	if err := s.serve(on, metrics); err != nil {
		return c.file.Errorf("metrics.listen", "%w", err)
	}
	return nil
}

func (s *Service) serve(on server.ListenConfig, handler http.Handler) error {
	l, err := server.Listen(on)
	if err != nil {
		return err
	}
	s.listeners = append(s.listeners, l)
	s.serving.Go(func() {
		if err := l.Serve(handler); err != nil {
			s.stop(fmt.Errorf("serving %s: %w", on.Address, err))
		}
	})
	return nil
}

// supervise stops the whole service when any part of it stops, so that a halted
// node is never left answering, and whatever started the process finds out.
func (s *Service) supervise(ctx context.Context, logger *slog.Logger) {
	defer close(s.done)
	select {
	case <-ctx.Done():
	case <-s.node.Done():
		s.stop(fmt.Errorf("the node halted: %w", cmp.Or(s.node.Err(), chain.ErrStopped)))
	}
	if cause := context.Cause(ctx); !errors.Is(cause, errClosed) {
		s.err = cause
	}
	if s.err = cmp.Or(s.err, s.shutDown()); s.err != nil {
		logger.Error("stopped", "error", s.err)
	} else {
		logger.Info("stopped")
	}
}

// shutDown closes the listeners before the node, so that writes in flight can
// still be acknowledged.
func (s *Service) shutDown() error {
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	for _, l := range s.listeners {
		// A request that is cut off was not acknowledged, and is sent again elsewhere.
		_ = l.Shutdown(ctx)
	}
	s.serving.Wait()
	if s.api != nil {
		s.api.Close()
	}
	return s.node.Close()
}

// Node returns the node itself.
func (s *Service) Node() *chain.Node { return s.node }

// URL returns the address of the API.
func (s *Service) URL() string { return s.listeners[0].URL() }

// Done is closed once the service has stopped, for whatever reason.
func (s *Service) Done() <-chan struct{} { return s.done }

// Err returns why the service stopped. It is nil while it runs and after a clean stop.
func (s *Service) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// Wait blocks until the service stops by itself or ctx ends, and then closes it.
func (s *Service) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-s.done:
	}
	return s.Close()
}

// Close stops the service, waits for that, and returns [Service.Err].
func (s *Service) Close() error {
	s.stop(errClosed)
	<-s.done
	return s.err
}
