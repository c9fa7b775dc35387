package chain

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/engine"
)

// A hearing is what the other validators first said to one that has lost the
// record of its votes.
type hearing struct {
	height int64
	at     time.Time
}

// claimExpiry is how long a validator has to show the blocks that it claims.
const claimExpiry = 30 * time.Second

// findSilence tells a signer that has lost its record where it may sign again:
// after the block that the other validators were deciding when it came back, which
// is the last that it can have voted on. Only follow's goroutine calls it.
func (n *Node) findSilence() {
	own := n.report()
	if own.Silence != engine.Unsure || own.Height == adrift {
		n.hearing = nil
		return
	}
	roster, peers := n.Trust().Roster(), n.peers()
	others, heard, height := 0, 0, own.Height
	for _, v := range roster.Validators() {
		if v.ConsensusKey == public(n.keys.consensus) {
			continue
		}
		others++
		if r, ok := peers[v.Name]; ok && r.Height != adrift {
			heard, height = heard+1, max(height, r.Height)
		}
	}
	if heard < min(others, roster.Quorum()) {
		n.hearing = nil
		return
	}
	if n.hearing == nil {
		n.hearing = &hearing{height, time.Now()}
	}
	// A height counts once this node has reached it. One that nobody can bring it
	// to is a lie, which must not silence it for good.
	if own.Height < n.hearing.height && time.Since(n.hearing.at) < claimExpiry {
		return
	}
	silence := min(own.Height, n.hearing.height)
	// If the others are too few to decide a block, they never will. But then every
	// one of them must vote for any block, and that keeps it safe.
	if others >= roster.Quorum() {
		silence++
	}
	n.signer.ResumeAfter(silence)
	n.logger.Info("this node has no record of its votes, and votes only on later blocks", "after_height", silence)
}
