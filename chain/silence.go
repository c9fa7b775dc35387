package chain

import (
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/engine"
)

// A hearing is what the other validators first said to one that has lost the
// record of its votes.
type hearing struct {
	// highest is the greatest height claimed, and honest the greatest that so many
	// claimed that one of them is honest.
	highest, honest int64
	// level is when this node reached honest.
	level time.Time
}

// claimExpiry is how long a validator has to show the blocks that only it claims.
const claimExpiry = 30 * time.Second

// findSilence tells a signer that has lost its record where it may sign again:
// after the block that the other validators were deciding when it came back, which
// is the last that it can have been locked on. Only follow's goroutine calls it.
func (n *Node) findSilence() (found bool) {
	own, roster := n.report(), n.Trust().Roster()
	if own.Silence != engine.Unsure || own.Height == adrift {
		return false
	}
	others, peers := 0, n.peers()
	var claims []int64
	for _, v := range roster.Validators() {
		if v.ConsensusKey == public(n.keys.consensus) {
			continue
		}
		others++
		if r, ok := peers[v.Name]; ok && r.Height != adrift {
			claims = append(claims, r.Height)
		}
	}
	// If the others are too few to decide a block, they never will. But then every
	// one of them must vote for any block, and that keeps it safe.
	needed := others < roster.Quorum() || n.cfg.ResumeVoting
	if n.hearing == nil && (len(claims) == others || !needed && len(claims) >= roster.Quorum()) {
		claims = append(claims, own.Height)
		slices.Sort(claims)
		faulty := len(roster.Validators()) - roster.Quorum()
		n.hearing = &hearing{highest: claims[len(claims)-1], honest: claims[max(len(claims)-1-faulty, 0)]}
	}
	if n.hearing == nil || !n.hearing.settledAt(own.Height) {
		return false
	}
	silence := min(own.Height, n.hearing.highest)
	if !needed {
		silence++
	}
	n.hearing = nil
	n.signer.ResumeAfter(silence)
	n.logger.Info("this node has no record of its votes, and votes only on later blocks", "after_height", silence)
	return true
}

// settledAt reports whether a node at this height has seen all that it will of the
// claims. One that nobody can bring it to is a lie, which must not silence it for good.
func (h *hearing) settledAt(height int64) bool {
	if height >= h.honest && h.level.IsZero() {
		h.level = time.Now()
	}
	return height >= h.highest || height >= h.honest && time.Since(h.level) >= claimExpiry
}
