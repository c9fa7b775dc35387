package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/counterfoil/counterfoil/internal/crowd"
	"github.com/counterfoil/counterfoil/internal/stalltest"
)

// A Listener serves the API, metrics, the capability issuer and its proxy, so
// these tests hold for them all.

func serveOn(t *testing.T, bound net.Listener, secure *tls.Config, handler http.Handler) {
	l := newListener(bound, secure, slog.New(slog.DiscardHandler))
	go func() { _ = l.Serve(handler) }()
	t.Cleanup(func() { _ = l.Shutdown(t.Context()) })
}

func TestStalledClientsAreDropped(t *testing.T) {
	limits := stalltest.Limits{Headers: headerTimeout, Request: bodyTimeout, Answer: responseTimeout, Idle: idleTimeout, HeaderBytes: maxHeaderBytes}
	stalltest.Check(t, limits, func(t *testing.T, l net.Listener, h http.Handler) { serveOn(t, l, nil, h) })
}

func TestAStreamLastsWhileItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := stalltest.Listen()
		serveOn(t, l, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			charged := &chargedWriter{ResponseWriter: w}
			for s := (stream{charged, http.NewResponseController(charged)}); ; time.Sleep(time.Second) {
				if _, err := s.Write([]byte("event")); err != nil {
					return
				}
			}
		}))
		c := l.Dial("192.0.2.1")
		_, _ = io.WriteString(c, stalltest.Request)
		for began := time.Now(); time.Since(began) < 3*responseTimeout; {
			if _, err := c.Read(make([]byte, 1024)); err != nil {
				t.Fatalf("after %v: %v", time.Since(began), err)
			}
		}
		if lasted := c.Lasts(); lasted != time.Second+streamPatience {
			t.Errorf("unread, it lasted %v", lasted)
		}
	})
}

func TestAFloodOfConnectionsDisplacesOnlyItself(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector is slow with this many goroutines")
	}
	synctest.Test(t, func(t *testing.T) {
		l := stalltest.Listen()
		serveOn(t, l, nil, http.NotFoundHandler())
		early := l.Dial("192.0.2.1")
		if kept := l.Flood("192.0.2.2", crowd.MaxConnections+100); kept >= crowd.MaxConnections {
			t.Errorf("%d connections were kept", kept)
		}
		for who, c := range map[string]*stalltest.Client{"an earlier caller": early, "a later one": l.Dial("192.0.2.3"), "the flood's neighbour": l.Dial("192.0.2.2")} {
			if got := c.Ask(stalltest.Request); got != http.StatusNotFound {
				t.Errorf("%s got status %d", who, got)
			}
		}
	})
}

func TestHTTP2IsRationed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		public, private, _ := ed25519.GenerateKey(nil)
		certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
		if err != nil {
			t.Fatal(err)
		}
		both := []string{"h2", "http/1.1"}
		config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}, NextProtos: both}
		l := stalltest.Listen()
		serveOn(t, l, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config, nil }}, http.NotFoundHandler())
		l.Flood("192.0.2.2", maxHTTP2-1)
		for _, want := range both {
			c := l.Dial("192.0.2.1")
			defer c.Close()
			secure := tls.Client(c, &tls.Config{InsecureSkipVerify: true, NextProtos: both})
			if err := secure.Handshake(); err != nil || secure.ConnectionState().NegotiatedProtocol != want {
				t.Errorf("got %q, %v, want %s", secure.ConnectionState().NegotiatedProtocol, err, want)
			}
		}
	})
}
