package mesh

import (
	"sync/atomic"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/p2p"
	gogo "github.com/cosmos/gogoproto/types"
)

// A Channel carries one kind of the ledger's own messages.
type Channel byte

// The channels. CometBFT's own end at 0x61.
const (
	Checkpoints Channel = 0x70 + iota
	Status
	// Transactions carries those of up to SmallTransaction bytes, and LargeTransactions
	// the rest. Queues are bounded by count, so each size needs its own.
	Transactions
	LargeTransactions
	Requests
	Answers
)

// Limits on messages, in bytes.
const (
	SmallTransaction = 64 << 10
	maxMessage       = 8 << 20
)

// A reactor hands the ledger's own messages to the Handler.
type reactor struct {
	p2p.BaseReactor
	mesh *Mesh
}

func newReactor(m *Mesh) *reactor {
	r := &reactor{mesh: m}
	r.BaseReactor = *p2p.NewBaseReactor("Ledger", r)
	return r
}

func (r *reactor) GetChannels() []*p2p.ChannelDescriptor {
	channel := func(id Channel, priority, queue, size int) *p2p.ChannelDescriptor {
		return &p2p.ChannelDescriptor{
			ID: byte(id), Priority: priority, SendQueueCapacity: queue,
			RecvMessageCapacity: size, MessageType: &gogo.BytesValue{},
		}
	}
	const small = 32 << 10
	return []*p2p.ChannelDescriptor{
		channel(Checkpoints, 8, 64, small),
		channel(Status, 6, 8, small),
		channel(Transactions, 5, 256, SmallTransaction+small),
		channel(LargeTransactions, 4, 8, maxMessage),
		channel(Requests, 3, 4, small),
		channel(Answers, 2, 2, maxMessage),
	}
}

// heardKey names the peer's value that holds when it last sent anything.
const heardKey = "mesh.heard"

func (r *reactor) InitPeer(p p2p.Peer) p2p.Peer {
	p.Set(heardKey, time.Now())
	return p
}

// longestSilence is many heartbeats. CometBFT takes nearly two minutes to give up
// on a dead connection, and until then turns its node away as a duplicate.
const longestSilence = 10 * time.Second

func silent(p p2p.Peer) bool {
	heard, ok := p.Get(heardKey).(time.Time)
	return ok && time.Since(heard) > longestSilence
}

func (r *reactor) AddPeer(p p2p.Peer) {
	if n, ok := r.mesh.lookup(p.ID()); ok {
		r.mesh.cfg.Logger.Info("node connected", "peer", n.Name)
		r.mesh.cfg.Handler.Connected(n.Name)
	}
}

func (r *reactor) RemovePeer(p p2p.Peer, reason any) {
	if n, ok := r.mesh.lookup(p.ID()); ok && !r.mesh.stopping() {
		r.mesh.cfg.Logger.Info("node disconnected", "peer", n.Name, "reason", reason)
	}
}

func (r *reactor) Receive(e p2p.Envelope) {
	n, admitted := r.mesh.lookup(e.Src.ID())
	message, ok := e.Message.(*gogo.BytesValue)
	if !admitted || !ok {
		return
	}
	e.Src.Set(heardKey, time.Now())
	if err := r.mesh.cfg.Handler.Receive(n.Name, Channel(e.ChannelID), message.Value); err != nil {
		r.mesh.cfg.Logger.Warn("dropping a node that misbehaves", "peer", n.Name, "error", err)
		r.Switch.StopPeerForError(e.Src, err)
	}
}

// A slot stands on the switch for whichever consensus reactor is running. A peer
// belongs for life to the one that was there when it connected.
type slot struct {
	p2p.BaseReactor
	current atomic.Pointer[tenant]
}

// A tenant's Reactor is nil while consensus is detached.
type tenant struct{ p2p.Reactor }

const tenantKey = "mesh.tenant"

func newSlot() *slot {
	s := new(slot)
	s.BaseReactor = *p2p.NewBaseReactor("Slot", s)
	s.hold(nil)
	return s
}

func (s *slot) hold(r p2p.Reactor) { s.current.Store(&tenant{r}) }

// outdated reports whether the peer must reconnect to reach the running consensus.
func (s *slot) outdated(p p2p.Peer) bool {
	t := s.current.Load()
	return t.Reactor != nil && p.Get(tenantKey) != t
}

func (s *slot) reactorOf(p p2p.Peer) p2p.Reactor {
	if t := s.current.Load(); p.Get(tenantKey) == t {
		return t.Reactor
	}
	return nil
}

func (s *slot) GetChannels() []*p2p.ChannelDescriptor { return new(consensus.Reactor).GetChannels() }

func (s *slot) InitPeer(p p2p.Peer) p2p.Peer {
	// A reactor that has not started would ignore the peer for good.
	if t := s.current.Load(); t.Reactor != nil && t.IsRunning() {
		p.Set(tenantKey, t)
		t.InitPeer(p)
	}
	return p
}

func (s *slot) AddPeer(p p2p.Peer) {
	if r := s.reactorOf(p); r != nil {
		r.AddPeer(p)
	}
}

func (s *slot) RemovePeer(p p2p.Peer, reason any) {
	if r := s.reactorOf(p); r != nil {
		r.RemovePeer(p, reason)
	}
}

func (s *slot) Receive(e p2p.Envelope) {
	if r := s.reactorOf(e.Src); r != nil {
		r.Receive(e)
	}
}
