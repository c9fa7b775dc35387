package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// An offer is a recent point of a peer's log and the way to believe it. The landing
// states a root but no size; Proof ties Size to it under a quorum's Checkpoint.
type offer struct {
	Handovers  []receipt.Handover `json:"handovers"`
	Landing    [3][]byte          `json:"landing"`
	Size       uint64             `json:"size"`
	Checkpoint []byte             `json:"checkpoint"`
	Proof      [][]byte           `json:"proof"`
}

// A target is an offer that has been checked.
type target struct {
	*engine.Landing
	size uint64
	// roster is the newest that the offer proved.
	roster entry.Roster
}

var errCatchingUp = errors.New("it is catching up itself")

func (n *Node) offer() (o offer, err error) {
	ctx, cancel := context.WithTimeout(n.ctx, time.Second)
	defer cancel()
	var landing *engine.Landing
	// Consensus saves its state just after the log, so the two never differ for long.
	for ; ; pause(ctx, time.Millisecond) {
		running, at := n.engine.Load(), positionOf(n.log.Head())
		if running == nil {
			return o, errCatchingUp
		}
		if landing, err = running.Landing(); err != nil || ctx.Err() != nil {
			return o, errors.Join(err, ctx.Err())
		}
		if o.Size = at.sizeBefore; landing.Height() == at.height-1 {
			break
		}
	}
	o.Handovers = handoversBefore(n.era.Load().trust, o.Size)
	// There is no checkpoint yet if the new validators cannot sign without the asker.
	if best, err := n.checkpoints.Await(ctx, o.Size); err == nil {
		o.Checkpoint, o.Handovers = best.Note, handoversBefore(n.era.Load().trust, best.Size)
		if o.Proof, err = n.log.ProveConsistency(o.Size, best.Size); err != nil {
			return o, err
		}
	}
	o.Landing, err = landing.Marshal()
	return o, err
}

func (n *Node) schedule(height int64) (engine.Schedule, error) {
	running := n.engine.Load()
	if running == nil {
		return engine.Schedule{}, errCatchingUp
	}
	// The peer that made the offer may have been a moment ahead.
	ctx, cancel := context.WithTimeout(n.ctx, time.Second)
	defer cancel()
	for ; ctx.Err() == nil; pause(ctx, 10*time.Millisecond) {
		if schedule, known := running.Schedule(height); known {
			return schedule, nil
		}
	}
	return engine.Schedule{}, errors.New("it is not at that height")
}

// fetchTarget returns a peer's offer if it is true, and lands beyond the given height.
func (n *Node) fetchTarget(ctx context.Context, peer string, beyond int64) (target, error) {
	var o offer
	if err := n.fetchJSON(ctx, peer, request{Want: wantOffer}, &o); err != nil {
		return target{}, err
	}
	goal, err := n.checkOffer(o)
	if err == nil && (goal.Height() <= beyond || goal.size < n.log.Head().Size) {
		err = errors.New("it is not as far ahead as it said")
	}
	if err == nil {
		err = n.confirmSchedule(ctx, goal)
	}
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
	if len(handoversBefore(trust, o.Size)) < len(trust.Handovers()) {
		return target{}, errors.New("it is from before the newest handover")
	}
	goal, chainID := target{size: o.Size, roster: trust.Roster()}, n.genesis().ChainID
	outgoing := outgoingAt(trust, o.Size)
	goal.Landing, err = engine.ParseLanding(o.Landing, chainID, goal.roster, goal.roster)
	if err != nil && outgoing != nil {
		// Outgoing validators sign one block after their seal. Their word is enough
		// only for one of the new validators, whom the rest may need for their
		// first checkpoint.
		if goal.Landing, err = engine.ParseLanding(o.Landing, chainID, outgoing, goal.roster); err == nil && o.Checkpoint == nil && n.validates(goal.roster) {
			return goal, nil
		}
	}
	if err != nil {
		return target{}, err
	}
	c, err := trust.Open(o.Checkpoint)
	if err != nil {
		return target{}, err
	}
	if !extends(o.Proof, goal.size, goal.Root(), c.Size, c.Root) {
		return target{}, errors.New("the size that it gives is not that of the root which the validators signed")
	}
	return goal, nil
}

// outgoingAt returns the roster before the newest handover if a log of this size
// ends with that handover's seal.
func outgoingAt(trust *receipt.Trust, size uint64) entry.Roster {
	handovers := trust.Handovers()
	rosters, err := rostersOf(trust)
	if err != nil || len(handovers) == 0 || size != handovers[len(handovers)-1].Index+2 {
		return nil
	}
	return rosters[len(rosters)-2]
}

func (n *Node) validates(roster entry.Roster) bool {
	return slices.ContainsFunc(roster, func(v entry.Node) bool { return v.Validator && v.ConsensusKey == public(n.keys.consensus) })
}

// confirmSchedule has more than a third of the validators, so an honest one, vouch
// for the landing's schedule. A follower asks those that it is connected to.
func (n *Node) confirmSchedule(ctx context.Context, goal target) error {
	validators, peers := goal.roster.Validators(), n.peers()
	need, others := len(validators)-goal.roster.Quorum()+1, len(validators)-1
	validators = slices.DeleteFunc(validators, func(v entry.Node) bool { _, connected := peers[v.Name]; return !connected })
	if !n.validates(goal.roster) {
		others = len(validators)
	}
	need = min(need, others)
	// The quickest come first. Under load, a wait for a slow one at each offer would
	// leave every landing too far behind to use.
	slices.SortStableFunc(validators, func(a, b entry.Node) int { return cmp.Compare(n.confirmedIn[a.Name], n.confirmedIn[b.Name]) })
	for i := 0; i < len(validators) && need > 0 && ctx.Err() == nil; i++ {
		var theirs engine.Schedule
		name, asked := validators[i].Name, time.Now()
		if n.fetchJSON(ctx, name, request{Want: wantTurns, From: uint64(goal.Height())}, &theirs) == nil && theirs == goal.Schedule() {
			need--
		}
		n.confirmedIn[name] = time.Since(asked)
	}
	if need > 0 {
		return errors.New("too few validators confirm its order of proposers")
	}
	return nil
}

// extends checks a consistency proof.
func extends(hashes [][]byte, older uint64, olderRoot [32]byte, newer uint64, newerRoot [32]byte) bool {
	const largest = 1 << 62 // beyond which package tlog does not return
	proof := make(tlog.TreeProof, len(hashes))
	for i, h := range hashes {
		copy(proof[i][:], h)
	}
	return older <= newer && newer < largest && tlog.CheckTree(proof, int64(newer), newerRoot, int64(older), olderRoot) == nil
}
