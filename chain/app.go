package chain

import (
	"context"
	"errors"
	"fmt"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/internal/pool"
	"github.com/counterfoil/counterfoil/contracts"
)

// Limits that every validator must share.
const (
	maxBlockTxs = 1024
	// maxBlockGrowth ends a block early, since a batch may unpack to thirty times its size.
	maxBlockGrowth = 32 << 20
	// maxStaleness is how far in the past a faulty proposer can set the ledger's time.
	maxStaleness = 10 * time.Second
)

// What this node aims for when it proposes.
const (
	blockBytes = 3 << 20
	staleness  = time.Second
)

// An app is the ledger as CometBFT sees it. Consensus calls it from one goroutine.
type app struct {
	abci.BaseApplication
	node *Node

	draft     *draft
	height    int64
	decisions []decision

	committedAt time.Time
	// refused holds the stale blocks that this node has voted against at this height.
	refused map[string]bool
}

// A decision waits for the commit before anyone hears of it.
type decision struct {
	pending *pool.Pending
	index   uint64
	err     error
}

func newApp(n *Node) *app {
	return &app{node: n, refused: map[string]bool{}}
}

// Info reports the log's root as the app hash. All state follows from the log,
// and an empty block leaves it alone, so an idle chain makes no more blocks.
func (a *app) Info(context.Context, *abci.RequestInfo) (*abci.ResponseInfo, error) {
	head := a.node.log.Head()
	return &abci.ResponseInfo{LastBlockHeight: positionOf(head).height, LastBlockAppHash: head.Root[:]}, nil
}

func (a *app) InitChain(context.Context, *abci.RequestInitChain) (*abci.ResponseInitChain, error) {
	root := a.node.log.Head().Root
	return &abci.ResponseInitChain{AppHash: root[:]}, nil
}

// PrepareProposal proposes an empty block if the time is stale. A block's time is
// that of the votes on the one before, so after idleness a key that has expired
// would still seem good; the votes on an empty block bring the time up to date.
func (a *app) PrepareProposal(_ context.Context, req *abci.RequestPrepareProposal) (*abci.ResponsePrepareProposal, error) {
	allowed := staleness
	if time.Since(a.committedAt) < staleness {
		// Another empty block would do no better: the network is slow, or a clock is off.
		allowed = maxStaleness / 2
	}
	if time.Since(req.Time) > allowed {
		return &abci.ResponsePrepareProposal{}, nil
	}
	sealing := a.node.era.Load().incoming != nil
	return &abci.ResponsePrepareProposal{Txs: a.node.pool.Take(sealing, maxBlockTxs, blockBytes)}, nil
}

// ProcessProposal refuses a stale block once. A block comes back only if some
// validators are locked on it, and refusing it for good would then halt the chain.
//
// Nor does it refuse a block that it voted for just before a crash. The signer
// would allow no other vote, and a round that gets too few votes never ends.
func (a *app) ProcessProposal(_ context.Context, req *abci.RequestProcessProposal) (*abci.ResponseProcessProposal, error) {
	status := abci.ResponseProcessProposal_ACCEPT
	switch {
	case len(req.Txs) > maxBlockTxs:
		a.node.logger.Warn("voting against a block with too many transactions; its proposer is faulty",
			"height", req.Height, "proposer", fmt.Sprintf("%X", req.ProposerAddress))
		status = abci.ResponseProcessProposal_REJECT
	case a.refused[string(req.Hash)] || a.node.signer.LastSigned(req.Hash):
	case len(req.Txs) > 0 && time.Since(req.Time) > maxStaleness:
		a.refused[string(req.Hash)] = true
		a.node.logger.Warn("voting against a block with a stale time; if this recurs, check the validators' clocks",
			"height", req.Height, "time", req.Time)
		status = abci.ResponseProcessProposal_REJECT
	}
	return &abci.ResponseProcessProposal{Status: status}, nil
}

// FinalizeBlock trusts nothing in the block: a faulty proposer may have put
// anything there. Outcomes are in the log, so every result is the same.
func (a *app) FinalizeBlock(_ context.Context, req *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	n := a.node
	a.draft, a.height, a.decisions = n.begin(a.draft), req.Height, a.decisions[:0]
	now := time.UnixMilli(max(req.Time.UnixMilli(), n.ledgerTime.Load())).UTC()
	for _, encoded := range req.Txs {
		// A handover ends its block so that the outgoing validators sign exactly
		// that size, and a seal so that they decide no more than they must.
		// What is left stays in the pools.
		if a.draft.changesEra || a.draft.bytes > maxBlockGrowth {
			break
		}
		if err := a.apply(encoded, now); err != nil {
			return nil, a.fail(err)
		}
	}
	root := a.draft.Root()
	if err := a.draft.Err(); err != nil {
		return nil, a.fail(err)
	}
	res := &abci.ResponseFinalizeBlock{AppHash: root[:], TxResults: make([]*abci.ExecTxResult, len(req.Txs))}
	for i := range res.TxResults {
		res.TxResults[i] = &abci.ExecTxResult{}
	}
	if e := n.era.Load(); a.draft.last == entry.KindSeal {
		res.ValidatorUpdates = engine.Updates(e.roster(), e.incoming)
	}
	return res, nil
}

// apply returns an error only if the node cannot go on.
func (a *app) apply(encoded []byte, now time.Time) (err error) {
	var tx *contracts.Tx
	pending := a.node.pool.Find(encoded)
	if pending != nil {
		tx = pending.Tx
	} else if tx, err = contracts.DecodeTx(encoded); err != nil {
		return nil //nolint:nilerr // what is no transaction leaves no trace
	}
	index, err := a.node.Rules().Apply(a.draft, now, tx)
	if errors.Is(err, contracts.ErrSealPending) {
		return nil
	}
	if _, refused := errors.AsType[*contracts.Refusal](err); err != nil && !refused {
		return err
	}
	if pending != nil {
		a.decisions = append(a.decisions, decision{pending, index, err})
	}
	return nil
}

func (a *app) Commit(context.Context, *abci.RequestCommit) (*abci.ResponseCommit, error) {
	n, retain := a.node, a.prune()
	if retain > 0 {
		a.draft.Sync() // or a power cut could take the log back to a pruned block
	}
	if err := n.commit(a.draft, position{height: a.height, sizeBefore: a.draft.from}); err != nil {
		return nil, a.fail(err)
	}
	for _, d := range a.decisions {
		n.pool.Decide(d.pending, d.index, d.err)
	}
	clear(a.decisions)
	clear(a.refused)
	a.committedAt = time.Now()
	n.wakeIfDue()
	return &abci.ResponseCommit{RetainHeight: retain}, nil
}

// prune returns the height below which blocks may go, or 0 to leave them for now.
func (a *app) prune() int64 {
	n := a.node
	keep := n.cfg.KeepBlocks
	if a.height%min(keep/2, 64) != 0 || n.backups.Load() > 0 || n.engine.Load() == nil {
		return 0
	}
	if err := engine.TrimWAL(n.at.consensus()); err != nil {
		n.logger.Warn("cannot trim the consensus write-ahead log", "error", err)
	}
	return max(a.height-keep, 0)
}

func (a *app) fail(err error) error {
	a.draft.Discard()
	err = fmt.Errorf("block %d: %w", a.height, err)
	a.node.halt(err)
	return err
}
