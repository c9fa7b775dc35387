// Package mesh connects a node to the others on the roster, and to nobody else.
//
// It runs CometBFT's authenticated, encrypted transport, and carries both
// consensus and the ledger's own messages. Consensus can be detached and attached
// again while the mesh stays up, which is how a node catches up.
package mesh

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	cmtconfig "github.com/cometbft/cometbft/config"
	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/version"
	gogo "github.com/cosmos/gogoproto/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/quiet"
	"github.com/counterfoil/counterfoil/internal/crowd"
)

// A Handler hears from peers, which it knows by their names on the roster.
type Handler interface {
	Connected(peer string)
	// Receive runs on the connection's goroutine, so a peer waits for it. An
	// error means that no honest peer would send this, and ends the connection.
	Receive(peer string, ch Channel, message []byte) error
}

// Config describes one node's place in the mesh.
type Config struct {
	// Network is the same for all nodes of one ledger, and at most 50 bytes.
	Network string
	Key     ed25519.PrivateKey
	Listen  string
	// Addresses override the roster's, by node name.
	Addresses map[string]string
	Handler   Handler
	Logger    *slog.Logger
}

const (
	// maxConnections bounds inbound connections. At that number CometBFT stops
	// accepting, so those that have yet to show a key on the roster get only a part.
	maxConnections = 4 * entry.MaxNodes
	maxHandshakes  = 2 * entry.MaxNodes
)

// A Mesh is a node's connections. It is safe for concurrent use.
type Mesh struct {
	cfg       Config
	self      p2p.ID
	transport *p2p.MultiplexTransport
	sw        *p2p.Switch
	slot      *slot
	// strangers have connected and not been admitted. Those that CometBFT has closed
	// since stay listed, which costs nothing: they are their source's first to go.
	strangers *crowd.Crowd
	port      int

	mu       sync.RWMutex
	admitted map[p2p.ID]entry.Node
	dials    map[p2p.ID]*dial

	poke chan struct{}
	stop chan struct{}
	wg   sync.WaitGroup
}

// New returns a mesh that admits nobody and does not listen yet.
func New(cfg Config) *Mesh {
	key := p2p.NodeKey{PrivKey: cmted25519.PrivKey(cfg.Key)}
	m := &Mesh{
		cfg: cfg, self: key.ID(), slot: newSlot(), strangers: crowd.New(maxHandshakes), dials: map[p2p.ID]*dial{},
		poke: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	own := newReactor(m)
	info := p2p.DefaultNodeInfo{
		ProtocolVersion: p2p.NewProtocolVersion(version.P2PProtocol, version.BlockProtocol, 0),
		DefaultNodeID:   m.self,
		Network:         cfg.Network,
		Version:         version.TMCoreSemVer,
		Moniker:         "foil",
		// Peers find addresses on the roster, never in the handshake.
		ListenAddr: "0.0.0.0:0",
	}
	for _, ch := range append(m.slot.GetChannels(), own.GetChannels()...) {
		info.Channels = append(info.Channels, ch.ID)
	}
	settings := transportSettings()
	m.transport = p2p.NewMultiplexTransport(info, key, p2p.MConnConfig(settings))
	p2p.MultiplexTransportMaxIncomingConnections(maxConnections)(m.transport)
	p2p.MultiplexTransportConnFilters(m.arrive)(m.transport)
	m.sw = p2p.NewSwitch(settings, m.transport, p2p.SwitchPeerFilters(m.filter))
	m.sw.SetLogger(quiet.Logger(cfg.Logger, nil))
	m.sw.SetNodeInfo(info)
	m.sw.SetNodeKey(&key)
	m.sw.SetAddrBook(noAddressBook{})
	m.sw.AddReactor("consensus", m.slot)
	m.sw.AddReactor("ledger", own)
	return m
}

// transportSettings lift limits that are meant for public networks of strangers.
func transportSettings() *cmtconfig.P2PConfig {
	c := cmtconfig.DefaultP2PConfig()
	c.MaxNumInboundPeers = 2 * entry.MaxNodes
	c.AllowDuplicateIP = true
	c.FlushThrottleTimeout = 200 * time.Microsecond // at zero it spins
	c.MaxPacketMsgPayloadSize = 64 << 10
	c.SendRate, c.RecvRate = 0, 0
	return c
}

// Start listens and begins to dial.
func (m *Mesh) Start() error {
	tcp, err := net.ResolveTCPAddr("tcp", m.cfg.Listen)
	if err != nil {
		return fmt.Errorf("the address to listen on for other nodes: %w", err)
	}
	if tcp.IP == nil {
		tcp.IP = net.IPv6unspecified
	}
	m.port = tcp.Port
	if err := m.transport.Listen(*p2p.NewNetAddress(m.self, tcp)); err != nil {
		return fmt.Errorf("listening for other nodes: %w", err)
	}
	if err := m.sw.Start(); err != nil {
		return errors.Join(err, m.transport.Close())
	}
	m.wg.Go(m.maintain)
	return nil
}

// Close ends every connection of a mesh that was started.
func (m *Mesh) Close() error {
	close(m.stop)
	err := m.transport.Close()
	m.wg.Wait()
	return errors.Join(err, m.sw.Stop())
}

// Admit sets who may be connected. Everyone else is dropped.
func (m *Mesh) Admit(nodes []entry.Node) {
	admitted := make(map[p2p.ID]entry.Node, len(nodes))
	for _, n := range nodes {
		admitted[p2p.PubKeyToID(cmted25519.PubKey(n.PeerKey.Ed25519()))] = n
	}
	delete(admitted, m.self)
	m.mu.Lock()
	m.admitted = admitted
	m.mu.Unlock()
	m.review()
}

// Attach gives consensus the connections, or takes them away if it is nil. Peers
// are connected afresh, so that none assumes what the last consensus had heard.
func (m *Mesh) Attach(consensus p2p.Reactor) {
	if consensus != nil {
		consensus.SetSwitch(m.sw)
	}
	m.slot.hold(consensus)
	m.review()
}

func (m *Mesh) lookup(id p2p.ID) (entry.Node, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	n, ok := m.admitted[id]
	return n, ok
}

// arrive sees every connection before its handshake, those that this node dials too.
func (m *Mesh) arrive(_ p2p.ConnSet, conn net.Conn, _ []net.IP) error {
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok && local.Port == m.port {
		m.strangers.Add(conn)
	}
	return nil
}

func (m *Mesh) filter(_ p2p.IPeerSet, p p2p.Peer) error {
	if _, ok := m.lookup(p.ID()); !ok {
		return errors.New("its key is not on the roster")
	}
	m.strangers.RemoveFrom(p.RemoteAddr())
	return nil
}

// Peers returns the nodes that are connected.
func (m *Mesh) Peers() []entry.Node {
	var nodes []entry.Node
	for _, p := range m.sw.Peers().Copy() {
		if n, ok := m.lookup(p.ID()); ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Send queues a message for each connected node that to selects. It never waits:
// a peer that does not keep up misses the message, and senders repeat themselves.
func (m *Mesh) Send(to Selector, ch Channel, message []byte) {
	for _, p := range m.sw.Peers().Copy() {
		if n, ok := m.lookup(p.ID()); ok && to(n) {
			p.TrySend(p2p.Envelope{ChannelID: byte(ch), Message: &gogo.BytesValue{Value: message}})
		}
	}
}

// A Selector chooses whom a message is for.
type Selector func(entry.Node) bool

// Everyone selects every node.
func Everyone(entry.Node) bool { return true }

// Validators selects the nodes that vote.
func Validators(n entry.Node) bool { return n.Validator }

// Followers selects the nodes that do not vote.
func Followers(n entry.Node) bool { return !n.Validator }

// Only selects one node.
func Only(name string) Selector {
	return func(n entry.Node) bool { return n.Name == name }
}

// noAddressBook stands where the switch expects peer exchange to keep addresses.
type noAddressBook struct{}

func (noAddressBook) AddAddress(_, _ *p2p.NetAddress) error { return nil }
func (noAddressBook) AddPrivateIDs([]string)                {}
func (noAddressBook) AddOurAddress(*p2p.NetAddress)         {}
func (noAddressBook) OurAddress(*p2p.NetAddress) bool       { return false }
func (noAddressBook) MarkGood(p2p.ID)                       {}
func (noAddressBook) RemoveAddress(*p2p.NetAddress)         {}
func (noAddressBook) HasAddress(*p2p.NetAddress) bool       { return false }
func (noAddressBook) Save()                                 {}
