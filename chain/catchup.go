package chain

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/contracts"
)

// catchUp takes the log from a peer and rejoins consensus where the peer is. It
// believes nothing that the peer says: the target is signed by the validators,
// each stretch of entries must lead to it, and the rules are run again on each.
//
// A crash leaves the log adrift, a true prefix of the ledger, and the next start
// goes on from there.
func (n *Node) catchUp(ctx context.Context, peer string, beyond int64) error {
	goal, err := n.fetchTarget(ctx, peer, beyond)
	if err != nil {
		return err
	}
	// Only now is it known that the node is behind. A peer's word alone must not
	// take a validator out of consensus.
	wasRunning := n.engine.Load() != nil
	if err := n.stopEngine(); err != nil {
		return err
	}
	if wasRunning && goal.Height() <= positionOf(n.log.Head()).height {
		return n.startEngine() // it has got there by blocks meanwhile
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
		next, err := n.fetchTarget(ctx, peer, goal.Height()-1)
		if err != nil {
			return err
		}
		if next.Height()-goal.Height() <= min(maxLag, n.cfg.KeepBlocks)/2 {
			break
		}
		goal = next
	}
	if err := goal.Install(n.cfg.disk, n.at.consensus(), n.genesis(), n.logger); err != nil {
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
		if stuck := n.log.Head().Size == size; stuck && (len(more) == 0 || sizeOf(entries) > largestWrite) {
			return peerError{errors.New("its entries do not make a whole write")}
		}
	}
	if n.log.Head().Root != goal.Root() {
		return peerError{errors.New("its log is not this node's, though it is of the same size")}
	}
	return nil
}

// largestWrite is a full batch, with each entry's own header and observer.
const largestWrite = entry.MaxBatchBytes + entry.MaxBatchClaims*512

func sizeOf(entries [][]byte) (size int) {
	for _, encoded := range entries {
		size += len(encoded)
	}
	return size
}

// splitEntries accepts a short chunk only as the last, so that a peer cannot hold
// a node up with a trickle.
func splitEntries(chunk []byte, most uint64) (entries [][]byte, err error) {
	short := len(chunk) < chunkBytes/2
	for len(chunk) >= 2 && uint64(len(entries)) < most {
		end := 2 + int(binary.BigEndian.Uint16(chunk))
		if end > len(chunk) {
			break
		}
		entries, chunk = append(entries, chunk[2:end]), chunk[end:]
	}
	if len(chunk) > 0 || short && uint64(len(entries)) < most {
		return nil, errors.New("its entries are not the ones asked for")
	}
	return entries, nil
}

// replay commits as many of the entries as make whole writes, and returns the rest.
func (n *Node) replay(ctx context.Context, peer string, goal target, entries [][]byte) ([][]byte, error) {
	d := n.begin(nil)
	defer d.Discard()
	for len(entries) > 0 {
		used, err := n.Rules().Replay(d, entries)
		_, newer := errors.AsType[*contracts.VersionError](err)
		if d.Err() != nil || newer && d.Size() == d.from || errors.Is(err, contracts.ErrNoEvaluator) {
			return nil, errors.Join(d.Err(), err)
		}
		// Newer rules stop the node only once the vote for them has been proved.
		if newer || errors.Is(err, contracts.ErrShort) {
			break
		}
		if err != nil {
			return nil, peerError{fmt.Errorf("its log does not follow from the rules: %w", err)}
		}
		entries = entries[used:]
	}
	if d.Size() == d.from {
		return entries, nil
	}
	var proof [][]byte
	if err := n.fetchJSON(ctx, peer, request{Want: wantProof, From: d.Size(), To: goal.size}, &proof); err != nil {
		return nil, err
	}
	if !extends(proof, d.Size(), d.Root(), goal.size, goal.Root()) {
		return nil, peerError{fmt.Errorf("its entries %d to %d are not those that the validators signed", d.from, d.Size()-1)}
	}
	return entries, n.commit(d, position{height: adrift})
}
