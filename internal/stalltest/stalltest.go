// Package stalltest plays slow and stalled clients against an HTTP server. Its
// connections are in memory, so under [synctest] the server's real timeouts pass at once.
package stalltest

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A Listener accepts what its Dial makes.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// Listen returns a listener that is bound to no port.
func Listen() *Listener { return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})} }

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr implements [net.Listener].
func (l *Listener) Addr() net.Addr { return &net.TCPAddr{} }

// A Client is the caller's end of a connection.
type Client struct {
	net.Conn
	dropped chan struct{}
}

type serverEnd struct {
	net.Conn
	from net.Addr
	drop func()
}

func (s *serverEnd) RemoteAddr() net.Addr { return s.from }

func (s *serverEnd) Close() error {
	s.drop()
	return s.Conn.Close()
}

// Dial connects as if from an IP address.
func (l *Listener) Dial(from string) *Client {
	near, far := net.Pipe()
	c := &Client{near, make(chan struct{})}
	address := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(from), 1))
	l.conns <- &serverEnd{far, address, sync.OnceFunc(func() { close(c.dropped) })}
	return c
}

// Dropped reports whether the server has closed the connection.
func (c *Client) Dropped() bool {
	select {
	case <-c.dropped:
		return true
	default:
		return false
	}
}

// Lasts waits, for up to an hour, until the server closes the connection.
func (c *Client) Lasts() time.Duration {
	began := time.Now()
	select {
	case <-c.dropped:
	case <-time.After(time.Hour):
	}
	return time.Since(began)
}

// Request is a whole request.
const Request = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"

// Ask sends a request and returns the answer's status, or 0 if there is none.
func (c *Client) Ask(request string) int {
	go func() { _, _ = io.WriteString(c, request) }() // The server may answer before it has read all.
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}

// Limits are those that a server is meant to have.
type Limits struct {
	Headers, Request, Answer, Idle time.Duration
	HeaderBytes                    int
}

// Check stalls at each step of an exchange, and expects to be dropped neither before
// that step's limit nor long after it. Start serves a handler until the test ends.
func Check(t *testing.T, limits Limits, start func(*testing.T, net.Listener, http.Handler)) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			_, _ = io.WriteString(w, "answer")
		}
	})
	// trickle never pauses for long, so only a limit on the whole can end it.
	trickle := func(first string) func(*Client) {
		return func(c *Client) {
			go func() { _, _ = io.Copy(io.Discard, c) }()
			go func() {
				for _, err := io.WriteString(c, first); err == nil; _, err = io.WriteString(c, "x") {
					time.Sleep(300 * time.Millisecond)
				}
			}()
		}
	}
	for name, stall := range map[string]struct {
		limit  time.Duration
		secure bool
		begin  func(*Client)
	}{
		"silence":        {limits.Headers, false, func(*Client) {}},
		"slow handshake": {limits.Headers, true, trickle("\x16\x03\x01\x20\x00")},
		"slow headers":   {limits.Headers, false, trickle("GET / HTTP/1.1\r\nHost: ")},
		"slow body":      {limits.Request, false, trickle("POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n")},
		"unread answer":  {limits.Answer, false, func(c *Client) { _, _ = io.WriteString(c, Request) }},
		"idleness":       {limits.Idle, false, func(c *Client) { c.Ask(Request) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := Listen()
			if stall.secure {
				start(t, tls.NewListener(l, &tls.Config{}), handler)
			} else {
				start(t, l, handler)
			}
			c := l.Dial("192.0.2.1")
			stall.begin(c)
			if lasted := c.Lasts(); lasted < stall.limit || lasted > stall.limit+time.Second {
				t.Errorf("%s: the connection lasted %v, want %v", name, lasted, stall.limit)
			}
			_ = c.Close()
			time.Sleep(time.Second) // The bubble must end empty, which shows that nothing is left of it.
		})
	}
	synctest.Test(t, func(t *testing.T) {
		l := Listen()
		start(t, l, handler)
		// net/http allows one buffer of 4 KiB more than it is told to.
		for size, want := range map[int]int{limits.HeaderBytes: http.StatusOK, limits.HeaderBytes + 4096: http.StatusRequestHeaderFieldsTooLarge} {
			c := l.Dial("192.0.2.1")
			if got := c.Ask("GET / HTTP/1.1\r\nHost: x\r\nMore: " + strings.Repeat("x", size) + "\r\n\r\n"); got != want {
				t.Errorf("a header of %d bytes: status %d, want %d", size, got, want)
			}
			_ = c.Close()
		}
		time.Sleep(time.Second)
	})
}

// Flood opens n silent connections from one address, and returns how many the
// server keeps. It must be called under [synctest].
func (l *Listener) Flood(from string, n int) (kept int) {
	clients := make([]*Client, n)
	for i := range clients {
		clients[i] = l.Dial(from)
	}
	synctest.Wait()
	for _, c := range clients {
		if !c.Dropped() {
			kept++
		}
	}
	return kept
}
