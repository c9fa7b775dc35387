package chain

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/receipt"
)

// Status is a node's view of itself and the others.
type Status struct {
	// Node is its name on the roster, and empty if it is not there.
	Node      string
	Validator bool
	// Ready is set while it is level with the others, holds a fresh quorum
	// checkpoint and could get a write acknowledged.
	Ready      bool
	CatchingUp bool
	// Height counts consensus blocks, and Size entries.
	Height     int64
	Size       uint64
	LedgerTime time.Time
	Checkpoint receipt.Checkpoint
	PoolBytes  int
	Nodes      []NodeStatus
}

// NodeStatus is what a node knows of one on the roster, itself included.
type NodeStatus struct {
	Name, Member string
	Validator    bool
	Connected    bool
	// Size is that of its log, by its own word.
	Size uint64
	// Signed is the time of its newest cosignature.
	Signed time.Time
}

// Status returns the node's present status.
func (n *Node) Status() Status {
	e, own, peers := n.era.Load(), n.report(), n.peers()
	peers[e.self.Name] = own
	best, _ := n.Checkpoint() // zero until there is one
	_, quorum := n.quorum()
	s := Status{
		Node: e.self.Name, Validator: e.self.Validator, CatchingUp: own.Height == adrift,
		Ready:  n.ctx.Err() == nil && e.self.Name != "" && quorum && time.Since(best.Time) < maxStaleness,
		Height: max(own.Height, 0), Size: own.Size, LedgerTime: time.UnixMilli(n.ledgerTime.Load()).UTC(),
		Checkpoint: best.Checkpoint, PoolBytes: n.pool.Weight(),
	}
	for _, node := range e.roster() {
		r, connected := peers[node.Name]
		s.Nodes = append(s.Nodes, NodeStatus{
			Name: node.Name, Member: node.Member, Validator: node.Validator,
			Connected: connected, Size: r.Size, Signed: n.checkpoints.LastSigned(node.Name),
		})
	}
	return s
}

// quorum reports whether enough validators seem to be taking part, and who is not.
func (n *Node) quorum() (_ *NoQuorumError, ok bool) {
	e, own, peers := n.era.Load(), n.report(), n.peers()
	peers[e.self.Name] = own
	validators := e.roster().Validators()
	q := &NoQuorumError{Need: e.roster().Quorum(), Of: len(validators), CatchingUp: own.Height == adrift}
	for _, v := range validators {
		r, connected := peers[v.Name]
		// One that is not connected to this node may be heard through others.
		if connected && !r.voting() || !connected && time.Since(n.checkpoints.LastSigned(v.Name)) > recent {
			q.Missing = append(q.Missing, v.Name)
		}
	}
	return q, !q.CatchingUp && q.Of-len(q.Missing) >= q.Need
}
