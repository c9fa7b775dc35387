//go:build linux

package faults

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/loopback"
)

// The wires are a proxy on loopback for each pair of parties, and the faults on them.
type wires struct {
	ctx   context.Context
	close context.CancelFunc

	mu     sync.Mutex
	faults []*fault
	// changed is closed, and replaced, when the faults change.
	changed chan struct{}
}

func (w *wires) set(f *fault, active bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.faults = slices.DeleteFunc(w.faults, func(other *fault) bool { return other == f }); active {
		w.faults = append(w.faults, f)
	}
	close(w.changed)
	w.changed = make(chan struct{})
}

// A condition is the state of the wire between two parties.
type condition struct {
	silent, severed bool
	delay           time.Duration
	changed         <-chan struct{}
}

func (w *wires) between(a, b string) condition {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := condition{changed: w.changed}
	for _, f := range w.faults {
		hasA, hasB := slices.Contains(f.on, a), slices.Contains(f.on, b)
		c.silent = c.silent || f.kind == partition && hasA != hasB
		c.severed = c.severed || f.kind == sever && hasA != hasB || f.kind == cutLink && hasA && hasB
		if f.kind == delay && hasA != hasB {
			c.delay += f.by
		}
	}
	return c
}

// lay returns the address at which one party reaches another. Like a load balancer,
// it connects to the first of the targets that answers.
func (w *wires) lay(t *testing.T, from, to string, targets func() []string) string {
	address, err := loopback.FreeAddress()
	must(t, err)
	listener, err := net.Listen("tcp", address)
	must(t, err)
	context.AfterFunc(w.ctx, func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go w.join(from, to, near, targets())
		}
	}()
	return address
}

func (w *wires) join(from, to string, near net.Conn, targets []string) {
	defer near.Close()
	var far net.Conn
	for i := 0; far == nil; i++ {
		if i == len(targets) || w.between(from, to).severed {
			return
		}
		far, _ = net.Dial("tcp", targets[i])
	}
	defer far.Close()
	ctx, end := context.WithCancel(w.ctx)
	defer end()
	go func() { defer end(); w.carry(ctx, from, to, near, far) }()
	go func() { defer end(); w.carry(ctx, from, to, far, near) }()
	for c := w.between(from, to); !c.severed && ctx.Err() == nil; c = w.between(from, to) {
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
	}
}

// carry reads ahead, so that a delay adds latency and does not limit the rate. In a
// partition nothing passes, not even a close; as in TCP, it all arrives afterwards.
func (w *wires) carry(ctx context.Context, from, to string, source, sink net.Conn) {
	type packet struct {
		data []byte // nil at the end
		sent time.Time
	}
	packets := make(chan packet, 256)
	go func() {
		for buffer, more := make([]byte, 32<<10), true; more; {
			n, err := source.Read(buffer)
			p := packet{sent: time.Now()}
			if more = err == nil; more {
				p.data = slices.Clone(buffer[:n])
			}
			select {
			case packets <- p:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		var p packet
		select {
		case p = <-packets:
		case <-ctx.Done():
			return
		}
		c := w.between(from, to)
		for ; c.silent; c = w.between(from, to) {
			select {
			case <-c.changed:
			case <-ctx.Done():
				return
			}
		}
		time.Sleep(time.Until(p.sent.Add(c.delay)))
		if _, err := sink.Write(p.data); err != nil || p.data == nil {
			return
		}
	}
}
