package tap_test

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
)

// A proxy stands before a test's broker, to break connections to it.
type proxy struct {
	URL string
	// drop5 is how many more MQTT 5 logins to hang up on.
	drop5 atomic.Int64

	mu   sync.Mutex
	open []net.Conn
}

func (r *tapRig) proxy(brokerURL string) *proxy {
	u, err := url.Parse(brokerURL)
	r.must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	target := u.Host
	u.Host = listener.Addr().String()
	p := &proxy{URL: u.String()}
	r.Cleanup(func() { _ = listener.Close(); p.cut() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.serve(client, target)
		}
	}()
	return p
}

func (p *proxy) serve(client net.Conn, target string) {
	defer client.Close()
	first := make([]byte, 10)
	n, _ := io.ReadAtLeast(client, first, 8)
	if first[0] == 0x10 && n < len(first) { // An MQTT login, whose version comes next.
		more, _ := io.ReadFull(client, first[n:])
		n += more
	}
	if bytes.Contains(first, []byte("MQTT\x05")) && p.drop5.Add(-1) >= 0 {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	p.mu.Lock()
	p.open = append(p.open, server)
	p.mu.Unlock()
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, io.MultiReader(bytes.NewReader(first[:n]), client))
	}()
	_, _ = io.Copy(client, server)
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		_ = conn.Close()
	}
	p.open = nil
}
