package chain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/chain/internal/pool"
	"github.com/counterfoil/counterfoil/contracts"
)

// ErrBusy means that the signer's member has filled its share of the pool.
var ErrBusy = pool.ErrFull

// A NoQuorumError means that the node cannot get a write acknowledged for now.
type NoQuorumError struct {
	// Need of the Of validators must take part, and those in Missing do not.
	Need, Of int
	Missing  []string
	// CatchingUp is set if it is this node that is behind.
	CatchingUp bool
	// Queued is set if the write may yet be logged. Sending it again is safe.
	Queued bool
}

func (e *NoQuorumError) Error() string {
	text := "the validators are in contact but have not agreed on a block; check their clocks and timeouts"
	if e.CatchingUp {
		text = "this node is catching up with the ledger"
	} else if e.Of-len(e.Missing) < e.Need {
		text = fmt.Sprintf("too few validators: %d of %d are taking part and it takes %d (missing: %s)",
			e.Of-len(e.Missing), e.Of, e.Need, strings.Join(e.Missing, ", "))
	}
	if e.Queued {
		return text + "; the write is not acknowledged, but may be logged later"
	}
	return text + "; nothing was logged"
}

// A write gives up after grace if a quorum is known to be missing, which outlasts
// a reconnection, and otherwise after patience.
const (
	grace    = 3 * time.Second
	patience = 30 * time.Second
	recheck  = 100 * time.Millisecond
)

// Submit has a transaction logged, and returns the index of its entry once a quorum
// checkpoint covers it; the rules' outcome is in that entry. For a repeat, it is the
// first entry's index. A *[contracts.Refusal] has left no trace.
func (n *Node) Submit(ctx context.Context, tx *contracts.Tx) (uint64, error) {
	ctx, cancel := n.during(ctx)
	defer cancel(nil)
	if err := n.awaitQuorum(ctx); err != nil {
		return 0, err
	}
	pending, index, err := n.admit(tx, true)
	if err != nil {
		return 0, err
	}
	watch := time.AfterFunc(grace, func() { cancel(n.watchQuorum(ctx)) })
	defer watch.Stop()
	if pending != nil {
		select {
		case <-pending.Decided():
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
		if index, err = pending.Result(); err != nil {
			return 0, err
		}
	}
	_, err = n.checkpoints.Await(ctx, index+1)
	return index, err
}

// awaitQuorum keeps a write out of the pool while it has no prospect, so that its
// sender can be told that nothing was logged.
func (n *Node) awaitQuorum(ctx context.Context) error {
	for start := time.Now(); ctx.Err() == nil; pause(ctx, recheck) {
		if q, ok := n.quorum(); ok {
			return nil
		} else if time.Since(start) > grace {
			return q
		}
	}
	return context.Cause(ctx)
}

// watchQuorum returns when a queued write should give up, and why.
func (n *Node) watchQuorum(ctx context.Context) error {
	for start := time.Now(); ctx.Err() == nil; pause(ctx, recheck) {
		if q, ok := n.quorum(); !ok || time.Since(start) > patience-grace {
			q.Queued = true
			return q
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// admit checks a transaction against the committed state and queues it. For one
// that is logged already it returns its index instead.
func (n *Node) admit(tx *contracts.Tx, forward bool) (*pool.Pending, uint64, error) {
	var admission contracts.Admission
	var share string
	err := n.View(func(v contracts.View) (err error) {
		admission, err = tx.Admit(v.State, n.Now())
		share = shareOf(v, tx, admission.Member, n.Now())
		return err
	})
	if err != nil || admission.Logged {
		return nil, admission.Index, err
	}
	pending, added, err := n.pool.Add(tx, share)
	if !added {
		return pending, 0, err
	}
	// One hop reaches every validator of a healthy mesh. Flooding is kept for
	// what then lingers; see resend.
	if forward && !n.keeps(pending) {
		n.forward(mesh.Validators, pending)
	}
	n.wakeIfDue()
	return pending, 0, nil
}

// keeps reports whether this node holds a transaction until its own turn to propose.
// A large one then crosses the network once, in the block, and not twice; the few
// blocks that it waits cost less than that.
func (n *Node) keeps(pending *pool.Pending) bool {
	return len(pending.Bytes) > mesh.SmallTransaction && n.era.Load().self.Validator
}

func (n *Node) forward(to mesh.Selector, pending *pool.Pending) {
	channel := mesh.Transactions
	if len(pending.Bytes) > mesh.SmallTransaction {
		channel = mesh.LargeTransactions
	}
	n.mesh.Send(to, channel, pending.Bytes)
}

// shareOf gives a member's admins a share of the pool apart from its devices, so
// that a flood from a stolen key cannot hold up that key's revocation.
func shareOf(v contracts.View, tx *contracts.Tx, member string, now time.Time) string {
	if member != "" && tx.Claims() == 0 {
		if caller, err := v.Caller(tx.Key(), now); err == nil && caller.Admin {
			return member + " admins"
		}
	}
	return member
}

// relayed takes a transaction from a peer. A refusal is no fault of the peer's,
// whose state may be a block away from this node's.
func (n *Node) relayed(encoded []byte) error {
	if n.pool.Find(encoded) != nil || n.engine.Load() == nil {
		return nil
	}
	tx, err := contracts.DecodeTx(encoded)
	if err != nil {
		return err
	}
	_, _, _ = n.admit(tx, false)
	return nil
}

// resend passes on what lingers in the pool, after checking it again: it may have
// expired, or been logged while this node was catching up.
func (n *Node) resend() {
	for _, pending := range n.pool.Overdue(time.Now()) {
		queued, index, err := n.admit(pending.Tx, false)
		_, refused := errors.AsType[*contracts.Refusal](err)
		if refused || err == nil && queued == nil {
			n.pool.Decide(pending, index, err)
		} else {
			n.forward(mesh.Everyone, pending)
		}
	}
}

// wakeIfDue starts the next block if this node has something to log, or another
// validator needs it. The others may have nothing in their pools, so they are told.
func (n *Node) wakeIfDue() {
	e, next := n.era.Load(), positionOf(n.log.Head()).height+1
	due := n.pool.Has(e.incoming != nil)
	if due && e.self.Validator && n.wanted.Swap(next) != next {
		n.sendReport(mesh.Validators)
	}
	if due || n.someoneAwaits(next) {
		select {
		case n.wake <- struct{}{}:
		default:
		}
	}
}
