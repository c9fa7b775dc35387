package broker

import (
	"encoding/binary"
	"net"
	"sync"
	"time"
)

// A gate bounds the memory of an AMQP consumer. The client library queues all
// that the broker sends, and the broker sends a prefetch count of messages
// whatever their size. So the gate watches the frames go by, and leaves the rest
// in the broker while the messages let in and not yet released exceed a budget.
// One message is always let in whole, however large.
type gate struct {
	net.Conn
	budget int64

	mu      sync.Mutex
	changed sync.Cond
	closed  bool
	read    int64   // Bytes so far.
	held    []int64 // Where in the stream each unreleased message began.

	// A frame is a type, a channel, a length, a payload and an end mark.
	head []byte
	skip int64
}

const (
	frameHeadSize      = 7
	frameContentHeader = 2 // Each message has exactly one.
)

func newGate(conn net.Conn, budget int64) *gate {
	g := &gate{Conn: conn, budget: budget}
	g.changed.L = &g.mu
	return g
}

func (g *gate) Read(p []byte) (int, error) {
	g.mu.Lock()
	waited := false
	for ; !g.closed && len(g.held) > 1 && g.read-g.held[0] > g.budget; waited = true {
		g.changed.Wait()
	}
	g.mu.Unlock()
	if waited { // The silence was ours, so it must not count against the broker.
		_ = g.SetReadDeadline(time.Now().Add(2 * heartbeat))
	}
	n, err := g.Conn.Read(p)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.scan(p[:n])
	return n, err
}

func (g *gate) scan(data []byte) {
	for len(data) > 0 {
		n := int(min(g.skip, int64(len(data))))
		g.skip -= int64(n)
		if n == 0 {
			n = min(frameHeadSize-len(g.head), len(data))
			g.head = append(g.head, data[:n]...)
		}
		data, g.read = data[n:], g.read+int64(n)
		if len(g.head) == frameHeadSize {
			if g.head[0] == frameContentHeader {
				g.held = append(g.held, g.read)
			}
			g.skip, g.head = int64(binary.BigEndian.Uint32(g.head[3:]))+1, g.head[:0]
		}
	}
}

func (g *gate) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.held) > 0 {
		g.held = g.held[1:]
	}
	g.changed.Signal()
}

func (g *gate) Close() error {
	g.mu.Lock()
	g.closed = true
	g.changed.Signal()
	g.mu.Unlock()
	return g.Conn.Close()
}
