package chain

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/cometbft/cometbft/p2p"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
)

// maxLag is how many blocks behind a node may be before the log is the quicker way.
const maxLag = 64

// follow keeps the node in consensus, and has it catch up whenever it is too far
// behind for that. It alone starts and stops the engine while the node runs.
func (n *Node) follow(ctx context.Context) error {
	complaints := map[string]string{}
	for ; ctx.Err() == nil; pause(ctx, heartbeat/4) {
		if running := n.engine.Load(); running != nil {
			select {
			case <-running.Done():
				return running.Err()
			default:
			}
		}
		for _, peer := range n.peersAhead() {
			err := n.catchUp(ctx, peer)
			if err == nil || ctx.Err() != nil {
				break
			}
			if _, theirs := errors.AsType[peerError](err); !theirs {
				return fmt.Errorf("catching up from %s: %w", peer, err)
			}
			if complaints[peer] != err.Error() {
				complaints[peer] = err.Error()
				n.logger.Warn("cannot catch up from a node", "peer", peer, "error", err)
			}
		}
	}
	return nil
}

// peersAhead returns those worth catching up from, in no fixed order, so that a
// peer which stalls is not always asked first.
func (n *Node) peersAhead() (ahead []string) {
	own := n.report().Height
	for name, r := range n.peers() {
		if r.Height > 0 && (own == adrift || r.Base > own+1 || r.Height-own > maxLag) {
			ahead = append(ahead, name)
		}
	}
	return ahead
}

func (n *Node) genesis() engine.Genesis {
	return engine.Genesis{ChainID: "foil-" + n.cfg.Trust.Fingerprint()[:40], Roster: n.cfg.Trust.Genesis().Roster}
}

// newestRoster returns the roster of the log or of the trust file, whichever is later.
func (n *Node) newestRoster() entry.Roster { return n.Trust().Roster() }

// startEngineIfAble leaves a node that has nothing to resume from to catch up.
func (n *Node) startEngineIfAble() error {
	height := positionOf(n.log.Head()).height
	if _, err := os.Stat(n.at.consensus()); height > 0 && errors.Is(err, fs.ErrNotExist) {
		// The block that it was locked on, if any, went with that directory.
		n.signer.ResumeAfter(engine.Unsure)
		return nil
	}
	if height == adrift {
		return nil
	}
	if err := n.startEngine(); err != nil {
		return fmt.Errorf("%w; if other nodes are running, remove %s and this one will catch up from them", err, n.at.consensus())
	}
	return nil
}

func (n *Node) startEngine() error {
	running, err := engine.Start(engine.Config{
		Dir: n.at.consensus(), Genesis: n.genesis(), App: newApp(n), Signer: n.signer,
		Wake: n.wake, Attach: n.attach, Reachable: n.reachable,
		ProposeTimeout: n.cfg.ProposeTimeout, VoteTimeout: n.cfg.VoteTimeout, Logger: n.logger,
	})
	if err != nil {
		return err
	}
	n.engine.Store(running)
	n.findSilence()
	n.admitPeers()
	return nil
}

func (n *Node) attach(consensus p2p.Reactor) {
	if consensus != nil && n.cfg.intercept != nil {
		consensus = n.cfg.intercept(consensus)
	}
	n.mesh.Attach(consensus)
}

func (n *Node) stopEngine() error {
	if running := n.engine.Swap(nil); running != nil {
		return running.Stop()
	}
	return nil
}

// reachable reports whether a validator is worth waiting for. A peer's report lags
// its height, so one that is about to end its silence counts as voting.
func (n *Node) reachable(consensusKey entry.NodeKey) bool {
	peers, next := n.peers(), positionOf(n.log.Head()).height+1
	return consensusKey == public(n.keys.consensus) || slices.ContainsFunc(n.mesh.Peers(), func(p entry.Node) bool {
		r, heard := peers[p.Name]
		return p.ConsensusKey == consensusKey && heard && r.Height != adrift && r.Silence < next
	})
}
