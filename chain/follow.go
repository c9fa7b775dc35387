package chain

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cometbft/cometbft/p2p"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
)

// A node takes blocks through consensus unless it is maxLag behind, or is behind
// and has had none for as long as stall: then they have been pruned.
const (
	maxLag = 64
	stall  = 2 * time.Second
)

// follow keeps the node in consensus, and has it catch up whenever it is too far
// behind for that. It alone starts and stops the engine while the node runs.
func (n *Node) follow(ctx context.Context) error {
	complaints := map[string]string{}
	height, moved := int64(adrift), time.Now()
	for ; ctx.Err() == nil; pause(ctx, heartbeat/10) {
		if running := n.engine.Load(); running != nil {
			select {
			case <-running.Done():
				return running.Err()
			default:
			}
		}
		// Consensus asks for each vote once. Started again, it replays this height and
		// so casts the votes that were refused meanwhile, which the others may be waiting for.
		if n.findSilence() {
			if err := errors.Join(n.stopEngine(), n.startEngine()); err != nil {
				return err
			}
		}
		peers := n.peers()
		if own := n.report().Height; own != height || !anyBeyond(peers, own+1) {
			height, moved = own, time.Now()
		}
		beyond := height + maxLag
		if height == adrift || time.Since(moved) > stall {
			beyond = max(height, 0)
		}
		// A map has no fixed order, so a peer that stalls is not always asked first.
		for peer, r := range peers {
			if r.Height <= beyond+1 {
				continue
			}
			err := n.catchUp(ctx, peer, beyond)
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

func anyBeyond(peers map[string]report, height int64) bool {
	for _, r := range peers {
		if r.Height > height {
			return true
		}
	}
	return false
}

func (n *Node) genesis() engine.Genesis {
	return engine.Genesis{ChainID: "foil-" + n.cfg.Trust.Fingerprint()[:40], Roster: n.cfg.Trust.Genesis().Roster}
}

// startEngineIfAble leaves a node that has nothing to resume from to catch up.
func (n *Node) startEngineIfAble() error {
	height := positionOf(n.log.Head()).height
	if _, err := os.Stat(n.at.consensus()); height == adrift || height > 0 && errors.Is(err, fs.ErrNotExist) {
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
