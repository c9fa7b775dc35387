package guard

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/policy"
)

// A Guard answers its brokers' questions, and ends what has lost its right.
type Guard struct {
	config   Config
	facts    *policy.Engine
	recorder *policy.Recorder
	denials  *denials
	// sites are the brokers, by their certificates.
	sites    map[string]*site
	listener net.Listener
	closers  []func() error
}

// Open starts to follow the ledger and to listen. It needs no broker, and no
// ledger either if it has run in this directory before. The caller must then call
// [Guard.Run], even with a context that has ended.
func Open(ctx context.Context, c Config) (*Guard, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if c.Ledger == nil {
		return nil, errors.New("a guard needs a ledger")
	}
	c.Logger, c.Sweep = cmp.Or(c.Logger, slog.New(slog.DiscardHandler)), cmp.Or(c.Sweep, DefaultSweep)
	g := &Guard{config: c, sites: map[string]*site{}}
	if err := g.open(ctx); err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *Guard) open(ctx context.Context) error {
	c := g.config
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	unlock, err := disk.Lock(c.Dir)
	if err != nil {
		return err
	}
	g.closers = append(g.closers, unlock)
	server, err := c.serverCertificate()
	if err != nil {
		return err
	}
	g.denials = openDenials(c)
	g.recorder = policy.NewRecorder(policy.RecorderConfig{Client: c.Ledger, Logger: c.Logger})
	for _, b := range c.Brokers {
		client, err := c.clientCertificate(b, server)
		if err != nil {
			return err
		}
		if g.sites[string(client.Certificate[0])], err = g.openSite(b); err != nil {
			return fmt.Errorf("broker %s: %w", b.Name, err)
		}
	}
	g.facts, err = policy.Follow(ctx, policy.FollowConfig{Client: c.Ledger, Dir: c.Dir, StaleAfter: c.StaleAfter, Logger: c.Logger})
	if err != nil {
		return err
	}
	g.closers = append(g.closers, func() error { g.facts.Close(); return nil })
	if member := g.facts.Only(); member != "" {
		c.Logger.Warn("the key is no broker's or auditor's, so the guard knows only one member's agreements and policies", "member", member)
	}
	g.listener, err = tls.Listen("tcp", c.listen(), &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{server},
		// The handshake proves the key of whichever certificate is shown.
		ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if g.siteOf(&state) == nil {
				return errors.New("the certificate is not that of any broker in the settings")
			}
			return nil
		},
	})
	return err
}

// Addr returns where the guard listens.
func (g *Guard) Addr() net.Addr { return g.listener.Addr() }

func (g *Guard) siteOf(state *tls.ConnectionState) *site {
	if len(state.PeerCertificates) == 0 {
		return nil
	}
	return g.sites[string(state.PeerCertificates[0].Raw)]
}

func (g *Guard) close() (err error) {
	for _, closer := range slices.Backward(g.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// Run answers and enforces until ctx ends, and then lets go of all that Open took.
// It outlasts the brokers and the ledger.
func (g *Guard) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The last answers must still be recorded.
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRecording()
	server := newServer(http.HandlerFunc(g.serve), g.config.Logger)
	var workers sync.WaitGroup
	workers.Go(func() { g.recorder.Run(recording) })
	workers.Go(func() { g.denials.run(recording) })
	for _, s := range g.sites {
		workers.Go(func() { s.enforce(ctx) })
	}
	workers.Go(func() {
		defer stopRecording()
		<-ctx.Done()
		parting, cancel := context.WithTimeout(recording, 2*time.Second)
		defer cancel()
		if server.Shutdown(parting) != nil {
			_ = server.Close()
		}
	})
	err := server.Serve(g.listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	stop()
	workers.Wait()
	return errors.Join(err, g.close())
}
