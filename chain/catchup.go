package chain

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/contracts"
)

// A target is a point of the log that the validators have vouched for.
type target struct {
	*engine.Landing
	size uint64
}

// catchUp takes the log from a peer and rejoins consensus where the peer is. It
// believes nothing that the peer says: the target is signed by the validators,
// each stretch of entries must lead to it, and the rules are run again on each.
//
// A crash leaves the log adrift, a true prefix of the ledger, and the next start
// goes on from there.
func (n *Node) catchUp(ctx context.Context, peer string) error {
	goal, err := n.fetchTarget(ctx, peer)
	if err != nil {
		return err
	}
	// Only now is it known that the node is behind. A peer's word alone must not
	// take a validator out of consensus.
	if err := n.stopEngine(); err != nil {
		return err
	}
	if head := n.log.Head(); goal.size < head.Size || goal.Height() < positionOf(head).height {
		return n.startEngineIfAble() // it has got there by blocks meanwhile
	}
	n.logger.Info("catching up", "peer", peer, "entries", n.log.Head().Size, "of", goal.size)
	if err := n.moveTo(position{height: adrift}); err != nil {
		return err
	}
	for {
		if err := n.replayTo(ctx, peer, goal); err != nil {
			return err
		}
		// Under load the chain has moved on, and may have pruned the next block.
		next, err := n.fetchTarget(ctx, peer)
		if err != nil {
			return err
		}
		if next.Height()-goal.Height() <= min(maxLag, n.cfg.KeepBlocks)/2 {
			break
		}
		goal = next
	}
	if err := goal.Install(n.at.consensus(), n.genesis(), n.logger); err != nil {
		return err
	}
	if err := n.moveTo(position{height: goal.Height()}); err != nil {
		return err
	}
	n.logger.Info("caught up", "entries", goal.size, "height", goal.Height())
	defer n.sendReport(mesh.Everyone)
	return n.startEngine()
}

func (n *Node) moveTo(at position) error {
	txn := n.log.Begin()
	txn.Sync()
	return txn.Commit(at.encode())
}

func (n *Node) fetchTarget(ctx context.Context, peer string) (target, error) {
	var o offer
	if err := n.fetchJSON(ctx, peer, request{Want: wantOffer}, &o); err != nil {
		return target{}, err
	}
	goal, err := n.checkOffer(o)
	if err != nil {
		return target{}, peerError{fmt.Errorf("its offer is no good: %w", err)}
	}
	return goal, nil
}

func (n *Node) checkOffer(o offer) (target, error) {
	trust, err := n.Trust().Extend(o.Handovers)
	if err != nil {
		return target{}, err
	}
	handovers := trust.Handovers()
	if len(handoversBefore(trust, o.Size)) < len(handovers) {
		return target{}, errors.New("it is from before the newest handover")
	}
	rosters, err := rostersOf(trust)
	if err != nil {
		return target{}, err
	}
	// Outgoing validators sign the block after their seal, and are believed for no other.
	signers := []entry.Roster{trust.Roster()}
	if last := len(handovers) - 1; last >= 0 && o.Size == handovers[last].Index+2 {
		signers = append(signers, rosters[last])
	}
	landing, err := engine.ParseLanding(o.Landing, n.genesis().ChainID, trust.Roster(), signers...)
	if err != nil {
		return target{}, err
	}
	own := n.report()
	if o.Size < own.Size || landing.Height() <= own.Height || len(landing.Root()) != len(tlog.Hash{}) {
		return target{}, errors.New("it is not ahead of this node")
	}
	return target{landing, o.Size}, nil
}

func (n *Node) replayTo(ctx context.Context, peer string, goal target) error {
	var entries [][]byte // fetched, and not yet replayed
	for size := n.log.Head().Size; size < goal.size; size = n.log.Head().Size {
		chunk, err := n.fetch(ctx, peer, request{Want: wantEntries, From: size + uint64(len(entries)), To: goal.size})
		if err != nil {
			return err
		}
		more, err := splitEntries(chunk, goal.size-size-uint64(len(entries)))
		if err != nil {
			return peerError{err}
		}
		if entries, err = n.replay(ctx, peer, goal, append(entries, more...)); err != nil {
			return err
		}
	}
	if root := n.log.Head().Root; !bytes.Equal(root[:], goal.Root()) {
		return peerError{errors.New("the size that it gave is not that of the root which the validators signed")}
	}
	return nil
}

func splitEntries(chunk []byte, most uint64) (entries [][]byte, err error) {
	for len(chunk) >= 2 && uint64(len(entries)) < most {
		end := 2 + int(binary.BigEndian.Uint16(chunk))
		if end > len(chunk) {
			break
		}
		entries, chunk = append(entries, chunk[2:end]), chunk[end:]
	}
	if len(chunk) > 0 || len(entries) == 0 {
		return nil, errors.New("its entries are not the ones asked for")
	}
	return entries, nil
}

// replay commits as many of the entries as make whole writes, and returns the rest.
func (n *Node) replay(ctx context.Context, peer string, goal target, entries [][]byte) ([][]byte, error) {
	d := n.begin(nil)
	defer d.Discard()
	for len(entries) > 0 {
		at := d.Size()
		used, err := n.Rules().Replay(d, entries)
		if _, newer := errors.AsType[*contracts.VersionError](err); d.Err() != nil || newer || errors.Is(err, contracts.ErrNoEvaluator) {
			return nil, errors.Join(d.Err(), err)
		}
		if errors.Is(err, contracts.ErrShort) && d.Size() == at {
			break
		}
		if err != nil {
			return nil, peerError{fmt.Errorf("its entry %d does not follow from the rules: %w", at, err)}
		}
		entries = entries[used:]
	}
	if d.Size() == d.from {
		return entries, nil
	}
	var proof tlog.TreeProof
	var hashes [][]byte
	if err := n.fetchJSON(ctx, peer, request{Want: wantProof, From: d.Size(), To: goal.size}, &hashes); err != nil {
		return nil, err
	}
	for _, h := range hashes {
		var hash tlog.Hash
		copy(hash[:], h)
		proof = append(proof, hash)
	}
	if err := tlog.CheckTree(proof, int64(goal.size), tlog.Hash(goal.Root()), int64(d.Size()), d.Root()); err != nil {
		return nil, peerError{fmt.Errorf("its entries %d to %d are not those that the validators signed", d.from, d.Size()-1)}
	}
	return entries, n.commit(d, position{height: adrift})
}
