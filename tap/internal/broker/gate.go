package broker

import (
	"encoding/binary"
	"net"
	"sync"
	"time"
)

// A gate bounds the memory of a consumer. The client libraries queue all that
// the broker sends, and the broker sends its window's count of messages
// whatever their size. So the gate watches the frames go by, and leaves the rest
// in the broker while the messages let in and not yet released exceed a budget.
// One message is always let in whole, however large.
type gate struct {
	net.Conn
	framing framing
	budget  int64
	// patience renews the read deadline, for a library that sets one.
	patience time.Duration

	mu      sync.Mutex
	changed sync.Cond
	closed  bool
	read    int64   // Bytes so far.
	held    []int64 // Where in the stream each unreleased message began.

	head []byte // Of the frame being read.
	skip int64  // What is left of it.
}

// A framing reads the start of a frame. Once it has enough, it says how many
// more bytes the frame has, and whether it is one that each message has one of.
type framing func(head []byte) (rest int64, message, enough bool)

// An AMQP frame is a type, a channel, a length, a payload and an end mark.
func amqpFraming(head []byte) (int64, bool, bool) {
	if len(head) < frameHead {
		return 0, false, false
	}
	return int64(binary.BigEndian.Uint32(head[3:])) + 1, head[0] == contentHeader, true
}

// An MQTT packet is a type, a length of up to four bytes and a payload.
func mqttFraming(head []byte) (int64, bool, bool) {
	const publish = 3
	length, n := binary.Uvarint(head[1:])
	return int64(length), head[0]>>4 == publish, n > 0 || len(head) == 5
}

func newGate(conn net.Conn, f framing, budget int64) *gate {
	g := &gate{Conn: conn, framing: f, budget: budget}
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
	if waited && g.patience > 0 { // The silence was ours, so it must not count against the broker.
		_ = g.SetReadDeadline(time.Now().Add(g.patience))
	}
	n, err := g.Conn.Read(p)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.scan(p[:n])
	return n, err
}

func (g *gate) scan(data []byte) {
	for len(data) > 0 {
		if n := min(g.skip, int64(len(data))); n > 0 {
			data, g.read, g.skip = data[n:], g.read+n, g.skip-n
			continue
		}
		data, g.read, g.head = data[1:], g.read+1, append(g.head, data[0])
		if rest, message, enough := g.framing(g.head); enough {
			g.skip, g.head = rest, g.head[:0]
			if message {
				g.held = append(g.held, g.read)
			}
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
