package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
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

// watch halts the node if consensus cannot go on.
func (n *Node) watch(ctx context.Context) error {
	for ; ctx.Err() == nil; pause(ctx, heartbeat/10) {
		if running := n.engine.Load(); running != nil && running.Err() != nil {
			return n.withRemedy(running.Err())
		}
	}
	return nil
}

func (n *Node) withRemedy(err error) error {
	if errors.Is(err, engine.ErrDamaged) {
		return fmt.Errorf("%w; remove %s and start the node again, which loses no entry", err, n.at.consensus())
	}
	return err
}

// follow keeps the node in consensus, and has it catch up whenever it is too far
// behind for that. It alone starts and stops the engine while the node runs.
func (n *Node) follow(ctx context.Context) error {
	complaints := map[string]string{}
	height, moved := int64(adrift), time.Now()
	for ; ctx.Err() == nil; pause(ctx, heartbeat/10) {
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
			err := n.giveTurn(ctx, peer, beyond, longestTurn)
			if err == nil || ctx.Err() != nil {
				break
			}
			if _, theirs := errors.AsType[peerError](err); !theirs {
				return fmt.Errorf("catching up from %s: %w", peer, err)
			}
			if complaints[peer] != err.Error() && !errors.Is(err, errTurnOver) {
				complaints[peer] = err.Error()
				n.logger.Warn("cannot catch up from a node", "peer", peer, "error", err)
			}
		}
	}
	return nil
}

// longestTurn is how long a node catches up from one peer before it asks the next. A
// peer that told the truth just slowly enough could otherwise keep it behind for ever.
// It has room for the slowest answers that make one whole write, and what was
// committed in it stays.
const longestTurn = 6 * answerWithin

var errTurnOver error = peerError{errors.New("its turn is over")}

func (n *Node) giveTurn(ctx context.Context, peer string, beyond int64, turn time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, turn, errTurnOver)
	defer cancel()
	return n.catchUp(ctx, peer, beyond)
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
	_, err := n.cfg.disk.Stat(n.at.consensus())
	switch e := n.era.Load(); {
	case height == adrift:
		return nil
	case height == 0 || !errors.Is(err, fs.ErrNotExist):
		return n.startEngine()
	case e.self.Validator && len(e.roster().Validators()) == 1 && n.Trust() == e.trust:
		return n.resumeAlone(e.roster(), height)
	}
	n.logger.Warn("the recent blocks are missing; this node will catch up from another")
	return nil
}

// resumeAlone starts consensus afresh for a sole validator that has lost its blocks.
// The store vouches that the log has every entry that the validator signed for.
func (n *Node) resumeAlone(roster entry.Roster, height int64) error {
	landing, err := engine.SoleLanding(n.genesis(), roster, n.signer, height, n.log.Head().Root)
	if err != nil {
		return err
	}
	n.logger.Warn("the recent blocks are missing; this node is the only validator, and goes on from its log", "height", landing.Height())
	// A crash after this leaves the blocks missing still, or damaged.
	if err := n.moveTo(position{height: landing.Height()}); err != nil {
		return err
	}
	if err := landing.Install(n.cfg.disk, n.at.consensus(), n.genesis(), n.logger); err != nil {
		return err
	}
	return n.startEngine()
}

func (n *Node) startEngine() error { return n.startEngineFor(newApp(n)) }

func (n *Node) startEngineFor(app abci.Application) error {
	running, err := engine.Start(engine.Config{
		Disk: n.cfg.disk, Dir: n.at.consensus(), Genesis: n.genesis(), App: app, Signer: n.signer,
		Wake: n.wake, Attach: n.attach, Reachable: n.reachable,
		ProposeTimeout: n.cfg.ProposeTimeout, VoteTimeout: n.cfg.VoteTimeout, Logger: n.logger,
	})
	if err != nil {
		// If replaying a block has halted the node, that is the cause.
		return cmp.Or(context.Cause(n.ctx), n.withRemedy(err))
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
