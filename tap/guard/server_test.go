package guard

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/counterfoil/counterfoil/internal/crowd"
	"github.com/counterfoil/counterfoil/internal/stalltest"
)

func serveOn(t *testing.T, l net.Listener, handler http.Handler, log slog.Handler) {
	server := newServer(handler, slog.New(log))
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
}

func TestStalledClientsAreDropped(t *testing.T) {
	limits := stalltest.Limits{Headers: answerTime, Request: answerTime, Answer: 2 * answerTime, Idle: idleTimeout, HeaderBytes: maxHeaderBytes}
	stalltest.Check(t, limits, func(t *testing.T, l net.Listener, h http.Handler) { serveOn(t, l, h, slog.DiscardHandler) })
}

func TestStrangersDoNotDisplaceTheBroker(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector is slow with this many goroutines")
	}
	synctest.Test(t, func(t *testing.T) {
		const sameMachine = "192.0.2.1"
		l := stalltest.Listen()
		serveOn(t, l, http.NotFoundHandler(), slog.DiscardHandler)
		broker := l.Dial(sameMachine)
		broker.Ask(stalltest.Request)
		if kept := l.Flood(sameMachine, crowd.MaxConnections+100); kept > crowd.MaxConnections {
			t.Errorf("%d connections were kept", kept)
		}
		for which, c := range map[string]*stalltest.Client{"old": broker, "new": l.Dial(sameMachine)} {
			if got := c.Ask(stalltest.Request); got != http.StatusNotFound {
				t.Errorf("the broker's %s connection got status %d", which, got)
			}
		}
	})
}

func TestStrangersCannotFillTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		l := stalltest.Listen()
		serveOn(t, tls.NewListener(l, &tls.Config{}), http.NotFoundHandler(), slog.NewTextHandler(&log, nil))
		for range 5 * complaintBurst {
			_ = l.Dial("192.0.2.1").Close()
		}
		synctest.Wait()
		if lines := bytes.Count(log.Bytes(), []byte("handshake error")); lines != complaintBurst {
			t.Errorf("%d lines, want %d", lines, complaintBurst)
		}
	})
}
