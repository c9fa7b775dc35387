package chain

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/cosign"
	"github.com/counterfoil/counterfoil/chain/internal/search"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

var (
	// ErrNotFound means that the newest quorum checkpoint does not reach that far.
	ErrNotFound = store.ErrRange
	// ErrRebuilding means that the index cannot answer until it has been rebuilt.
	ErrRebuilding = search.ErrRebuilding
)

// View calls f with the state as of the newest commit. If reading it fails, that
// error is returned whatever f made of the gaps.
func (n *Node) View(f func(contracts.View) error) error {
	snapshot := n.log.Snapshot()
	defer snapshot.Close()
	err := f(contracts.View{State: snapshot})
	if failure := snapshot.Err(); failure != nil {
		return readError(failure)
	}
	return err
}

func readError(err error) error {
	if errors.Is(err, store.ErrClosed) {
		return ErrStopped
	}
	return err
}

// Now returns the time by which to judge expiry outside consensus. An idle
// ledger's time stands still, so it is the later of that and the clock.
func (n *Node) Now() time.Time {
	return time.UnixMilli(max(time.Now().UnixMilli(), n.ledgerTime.Load())).UTC()
}

// Trust returns the ledger's trust with every handover that the node knows.
func (n *Node) Trust() *receipt.Trust {
	if logged := n.era.Load().trust; len(logged.Handovers()) >= len(n.cfg.Trust.Handovers()) {
		return logged
	}
	return n.cfg.Trust
}

// A Checkpoint has been signed by a quorum. Note is its signed form.
type Checkpoint struct {
	receipt.Checkpoint
	Note []byte
}

func checkpointOf(c cosign.Certified) Checkpoint {
	return Checkpoint{receipt.Checkpoint{Size: c.Size, Root: c.Root, Time: c.Time}, c.Note}
}

// Checkpoint returns the newest quorum checkpoint, or a *[NoQuorumError] if the
// node has never had one.
func (n *Node) Checkpoint() (Checkpoint, error) {
	best := n.checkpoints.Best()
	if best.Size == 0 {
		q, _ := n.quorum()
		return Checkpoint{}, q
	}
	return checkpointOf(best), nil
}

// Await returns a quorum checkpoint of at least the given size, once there is one.
func (n *Node) Await(ctx context.Context, size uint64) (Checkpoint, error) {
	ctx, cancel := n.during(ctx)
	defer cancel(nil)
	best, err := n.checkpoints.Await(ctx, size)
	return checkpointOf(best), err
}

// covering returns the newest checkpoint if it has at least the given size.
func (n *Node) covering(size uint64) (Checkpoint, error) {
	c, err := n.Checkpoint()
	if err == nil && c.Size < size {
		err = fmt.Errorf("the newest checkpoint has %d entries: %w", c.Size, ErrNotFound)
	}
	return c, err
}

// Receipt proves an entry under the newest quorum checkpoint.
func (n *Node) Receipt(index uint64) (*receipt.Receipt, error) {
	c, err := n.covering(max(index+1, index))
	if err != nil {
		return nil, err
	}
	r := &receipt.Receipt{Checkpoint: string(c.Note), Handovers: handoversBefore(n.era.Load().trust, c.Size)}
	if r.Proved, err = n.prove(index, c.Size); err != nil {
		return nil, err
	}
	_, standing, claim := entry.Observed(r.Entry)
	if standing == entry.Unsigned || standing == entry.UnknownKey {
		return r, nil
	}
	id, _ := claim.Key()
	return r, n.View(func(v contracts.View) error {
		key, ok := v.Key(id)
		if !ok {
			return fmt.Errorf("entry %d names key %s, which the state lacks", index, id)
		}
		registration, err := n.prove(key.Index, c.Size)
		r.Key = &registration
		return err
	})
}

func (n *Node) prove(index, size uint64) (p receipt.Proved, err error) {
	p.Index = index
	if p.Entry, err = n.log.Entry(index); err == nil {
		p.Proof, err = n.log.ProveInclusion(index, size)
	}
	return p, readError(err)
}

func (n *Node) entry(index uint64) (*entry.Entry, error) {
	encoded, err := n.log.Entry(index)
	if err != nil {
		return nil, readError(err)
	}
	return entry.Parse(encoded)
}

// Consistency proves that the log of size newer extends that of size older.
func (n *Node) Consistency(older, newer uint64) ([][]byte, error) {
	if _, err := n.covering(newer); err != nil {
		return nil, err
	}
	proof, err := n.log.ProveConsistency(older, newer)
	return proof, readError(err)
}

// Tile returns a C2SP tile of hashes or, for level -1, a bundle of entries.
func (n *Node) Tile(level int, index uint64, width int) ([]byte, error) {
	c, err := n.Checkpoint()
	if err != nil {
		return nil, err
	}
	const height, full = 8, 256
	hashes := c.Size >> (height * min(max(level, 0), height))
	if width < 1 || index > hashes/full || index*full+uint64(width) > hashes {
		return nil, ErrNotFound
	}
	tile, err := n.log.Tile(level, index, width)
	return tile, readError(err)
}

// Entries yields the entries from index from up to to, or as far as the newest
// checkpoint reaches. An error is the last thing that it yields.
func (n *Node) Entries(from, to uint64) iter.Seq2[Logged, error] {
	return func(yield func(Logged, error) bool) {
		index, end := from, min(to, n.checkpoints.Best().Size)
		if index >= end {
			return
		}
		for encoded, err := range n.log.Entries(index, end) {
			if !yield(Logged{Index: index, Bytes: encoded}, readError(err)) {
				return
			}
			index++
		}
	}
}
