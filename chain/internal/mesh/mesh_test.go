package mesh

import (
	"crypto/ed25519"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A member is a mesh that never falls silent.
type member struct {
	*Mesh
	node entry.Node
}

func (m *member) Connected(string)                      {}
func (m *member) Receive(string, Channel, []byte) error { return nil }

func startMember(t *testing.T, name string) *member {
	public, private, _ := ed25519.GenerateKey(nil)
	m := &member{node: entry.Node{Name: name}}
	copy(m.node.PeerKey[:], public)
	for attempt := 0; ; attempt++ { // Another test may take a port that was free.
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		_ = free.Close()
		m.Mesh = New(Config{Network: "test", Key: private, Listen: free.Addr().String(), Handler: m, Logger: slog.New(slog.DiscardHandler)})
		if err := m.Start(); err == nil {
			break
		} else if attempt == 10 {
			t.Fatal(err)
		}
	}
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			m.Send(Everyone, Status, []byte("alive"))
		}
	}()
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestStrangersCannotFillThePeerPort(t *testing.T) {
	// Only the first has an address on the roster, so the others must get in through its port.
	target, early, late := startMember(t, "target"), startMember(t, "early"), startMember(t, "late")
	target.node.Address = target.cfg.Listen
	roster := []entry.Node{target.node, early.node, late.node}
	target.Admit(roster)
	join := func(m *member) {
		m.Admit(roster)
		for deadline := time.Now().Add(time.Minute); !target.sw.Peers().Has(m.self) || len(m.Peers()) == 0; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s never got in", m.node.Name)
			}
		}
	}
	join(early)
	connection := target.sw.Peers().Get(early.self)

	silent := make([]net.Conn, maxConnections+50)
	for i := range silent {
		var err error
		if silent[i], err = net.Dial("tcp", target.cfg.Listen); err != nil {
			t.Fatal(err)
		}
		defer silent[i].Close()
		// The node speaks first, once it has made room.
		_ = silent[i].SetDeadline(time.Now().Add(time.Minute))
		if _, err := silent[i].Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("connection %d was never taken up", i)
		}
		if i == maxConnections-10 {
			if open := stillOpen(silent[:i+1], 500*time.Millisecond); open > maxHandshakes {
				t.Errorf("%d strangers are connected, and only %d may be", open, maxHandshakes)
			}
		}
	}
	join(late)
	if open := stillOpen(silent, time.Minute); open > 0 {
		t.Errorf("%d connections are kept that never said a word", open)
	}
	if target.sw.Peers().Get(early.self) != connection {
		t.Error("the strangers displaced a node")
	}
}

// stillOpen counts the connections that the other end does not close within a time.
func stillOpen(conns []net.Conn, wait time.Duration) int32 {
	var open atomic.Int32
	var readers sync.WaitGroup
	for _, conn := range conns {
		readers.Go(func() {
			_ = conn.SetDeadline(time.Now().Add(wait))
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				open.Add(1)
			}
		})
	}
	readers.Wait()
	return open.Load()
}
