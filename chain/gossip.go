package chain

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/contracts"
)

// heartbeat is how often a node renews its cosignature and reports to its peers.
const heartbeat = time.Second

// gossip is the node as the mesh sees it.
type gossip struct{ *Node }

func (n gossip) Connected(peer string) {
	n.fetcher.reconnected(peer)
	to := mesh.Only(peer)
	n.sendReport(to)
	for _, signed := range n.checkpoints.Notes() {
		n.mesh.Send(to, mesh.Checkpoints, signed)
	}
	for _, pending := range n.pool.All() {
		if !n.keeps(pending) {
			n.forward(to, pending)
		}
	}
}

func (n gossip) Receive(peer string, ch mesh.Channel, message []byte) error {
	switch ch {
	case mesh.Checkpoints:
		return n.checkpoints.Receive(peer, message)
	case mesh.Status:
		return n.heard(peer, message)
	case mesh.Transactions, mesh.LargeTransactions:
		return n.relayed(message)
	case mesh.Requests:
		return n.asked(peer, message)
	case mesh.Answers:
		n.fetcher.deliver(peer, message)
	}
	return nil
}

// tick repeats what peers may have missed.
func (n *Node) tick(ctx context.Context) error {
	for ; ctx.Err() == nil; pause(ctx, heartbeat) {
		if err := n.checkRules(); err != nil {
			return err
		}
		notes, err := n.checkpoints.Renew()
		if err != nil {
			return err
		}
		for _, signed := range notes {
			n.mesh.Send(mesh.Everyone, mesh.Checkpoints, signed)
		}
		n.sendReport(mesh.Everyone)
		n.admitPeers()
		n.offerSeal()
		n.resend()
		n.wakeIfDue()
	}
	return nil
}

// checkRules stops a node whose ledger has voted for rules that it lacks. It could
// no longer follow, and should not look as if it did.
func (n *Node) checkRules() error {
	return n.View(func(v contracts.View) error {
		if rules := v.Rules(); rules > contracts.Version {
			return &contracts.VersionError{Ledger: rules}
		}
		return nil
	})
}

// A report is what a node says of itself. Nothing vouches for it, so it may guide
// whom to ask and what to tell an operator, but never what to log.
type report struct {
	// Height is the last block committed, or adrift.
	Height int64  `json:"height"`
	Size   uint64 `json:"size"`
	// Silence is the height up to which it will not vote; see engine.Signer.
	Silence int64 `json:"silence"`
	// Wants is a height that it needs made, for its turn to propose to come round.
	Wants int64 `json:"wants"`

	received time.Time
}

// voting reports whether the node would take part in the next block.
func (r report) voting() bool { return r.Height != adrift && r.Height >= r.Silence }

// reports are the newest from each peer.
type reports struct {
	mu     sync.Mutex
	byPeer map[string]report
}

// recent is how long a report or a cosignature shows that its sender is alive.
const recent = 5 * heartbeat

func (n *Node) report() report {
	head := n.log.Head()
	r := report{Height: adrift, Size: head.Size, Silence: n.signer.Silence(), Wants: n.wanted.Load()}
	if n.engine.Load() != nil {
		r.Height = positionOf(head).height
	}
	return r
}

func (n *Node) sendReport(to mesh.Selector) {
	message, _ := json.Marshal(n.report()) // integers always encode
	n.mesh.Send(to, mesh.Status, message)
}

func (n *Node) heard(peer string, message []byte) error {
	r := report{received: time.Now()}
	if err := json.Unmarshal(message, &r); err != nil {
		return err
	}
	n.reports.mu.Lock()
	if n.reports.byPeer == nil {
		n.reports.byPeer = map[string]report{}
	}
	n.reports.byPeer[peer] = r
	n.reports.mu.Unlock()
	n.wakeIfDue()
	return nil
}

// peers returns the recent reports of the nodes that are connected.
func (n *Node) peers() map[string]report {
	connected := n.mesh.Peers()
	n.reports.mu.Lock()
	defer n.reports.mu.Unlock()
	peers := make(map[string]report, len(connected))
	for _, node := range connected {
		if r := n.reports.byPeer[node.Name]; time.Since(r.received) < recent {
			peers[node.Name] = r
		}
	}
	return peers
}

// someoneAwaits reports whether a validator needs the next block made, to end its
// silence or to get its turn.
func (n *Node) someoneAwaits(next int64) bool {
	peers := n.peers()
	for _, v := range n.era.Load().roster() {
		if r := peers[v.Name]; v.Validator && (r.Silence == next || r.Wants == next) {
			return true
		}
	}
	return false
}
