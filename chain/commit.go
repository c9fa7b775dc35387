package chain

import (
	"context"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/cosign"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/chain/internal/search"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A draft is what the rules have written and the node has yet to commit, from a
// block or from a peer's log. It is the [contracts.Ledger] that they write to.
type draft struct {
	*store.Txn
	from    uint64
	index   *search.Index
	records search.Records
	bytes   int
	// last is the kind of the newest entry, and time its time.
	last entry.Kind
	time time.Time
	// changesEra is set once a handover or a seal has been written.
	changesEra bool
}

// begin starts a draft, reusing the memory of an earlier one if it is not nil.
func (n *Node) begin(earlier *draft) *draft {
	txn := n.log.Begin()
	d := &draft{Txn: txn, from: txn.Size(), index: n.index}
	if earlier != nil {
		d.records = earlier.records[:0]
	}
	return d
}

func (d *draft) Append(encoded []byte) uint64 {
	index := d.Txn.Append(encoded)
	d.index.Collect(&d.records, index, encoded)
	d.bytes += len(encoded)
	d.last, d.time = entry.Peek(encoded)
	d.changesEra = d.changesEra || d.last == entry.KindHandover || d.last == entry.KindSeal
	return index
}

// commit makes a draft durable, then findable, and only then signs it. A crash
// before the first step leaves nothing, and consensus replays the block; after it,
// Start does the other two again.
func (n *Node) commit(d *draft, at position) error {
	size := d.Size()
	if err := d.Commit(at.encode()); err != nil || size == d.from {
		return err
	}
	n.ledgerTime.Store(d.time.UnixMilli())
	if err := n.index.Committed(d.records, d.from, size); err != nil {
		return err
	}
	if d.changesEra {
		if err := n.enterEra(); err != nil {
			return err
		}
	}
	return n.cosign()
}

func (n *Node) cosign() error {
	e, head := n.era.Load(), n.log.Head()
	tree := checkpoint.Tree{Ledger: e.trust.Ledger(), Size: head.Size, Root: head.Root}
	signed, err := n.checkpoints.Committed(tree, e.signers, e.cosigner)
	if signed != nil {
		n.mesh.Send(mesh.Everyone, mesh.Checkpoints, signed)
	}
	return err
}

// bestKey is where the newest quorum checkpoint is kept, so that a node can serve
// receipts after a restart even if it is alone.
const bestKey = "checkpoint"

// resume takes up where the last commit left off.
func (n *Node) resume() error {
	newest, err := n.log.Entry(n.log.Head().Size - 1)
	if err != nil {
		return err
	}
	_, at := entry.Peek(newest)
	n.ledgerTime.Store(at.UnixMilli())
	if err := n.enterEra(); err != nil {
		return err
	}
	logSigner, err := checkpoint.NewLogSigner(n.cfg.Trust.Ledger(), n.keys.log)
	if err != nil {
		return err
	}
	best, err := n.log.Local(bestKey)
	if err != nil {
		return err
	}
	n.checkpoints = cosign.New(cosign.Config{LogSigner: logSigner, Past: n.past, Advanced: n.certified})
	if err := n.cosign(); err != nil || best == nil {
		return err
	}
	return n.checkpoints.Receive("", best)
}

// certified is told of each larger checkpoint that a quorum has signed.
func (n *Node) certified(c cosign.Certified) {
	if _, err := n.keepBest(); err != nil {
		n.halt(err)
	}
	// A follower may be connected to fewer validators than make a quorum.
	n.mesh.Send(mesh.Followers, mesh.Checkpoints, c.Note)
	n.offerSeal()
}

// keepBest stores the newest checkpoint, in whatever order its callers were told of theirs.
func (n *Node) keepBest() (size uint64, err error) {
	n.keeping.Lock()
	defer n.keeping.Unlock()
	best := n.checkpoints.Best()
	return best.Size, n.log.SetLocal(bestKey, best.Note)
}

// syncBest makes the newest checkpoint durable when no commit comes to do so. After
// a crash the node would otherwise show an older one, which looks like a rollback.
func (n *Node) syncBest(ctx context.Context) (err error) {
	var synced, before uint64
	for ; ctx.Err() == nil && err == nil; pause(ctx, heartbeat/2) {
		size := n.checkpoints.Best().Size
		if size == before && size > synced {
			if synced, err = n.keepBest(); err == nil {
				err = n.log.SyncLocal()
			}
		}
		before = size
	}
	return err
}

// offerSeal asks for the outgoing validators' checkpoint to be logged, once it is
// in hand. Every node does, and the first to reach a block counts.
func (n *Node) offerSeal() {
	if best := n.checkpoints.Best(); best.Size > 0 && best.Size == n.era.Load().sealSize {
		if _, _, err := n.admit(contracts.SealTx(best.Note), true); err != nil {
			n.logger.Debug("the seal was not admitted", "error", err)
		}
	}
}
