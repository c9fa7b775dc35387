package bridge

import (
	"context"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Pager searches the log, as [api.Client] does.
type Pager interface {
	Page(ctx context.Context, q api.Query, limit int) (*api.EntryPage, error)
}

// mirrorAfresh is how often a bridge starts over from entry 0, in case a node left
// something out. What the chaincode has already costs no transaction.
const mirrorAfresh = 24 * time.Hour

// mirroredEntries are in such an order that a new agreement appears on Fabric only
// after whatever has stopped it.
var mirroredEntries = []api.Query{
	{Type: contracts.Terminate{}.Type(), Outcome: contracts.OK.String()},
	{Type: contracts.Suspend{}.Type(), Outcome: contracts.OK.String()},
	{Type: contracts.Resume{}.Type(), Outcome: contracts.OK.String()},
	{Kinds: []string{api.KindAgreement}},
}

// mirror sends the entries that an anchor adds, and counts the changes that they make.
func (b *Bridge) mirror(ctx context.Context, s survey, anchor witness.Anchor) (changes int, _ error) {
	if time.Since(b.mirroredSince) > mirrorAfresh {
		b.mirrored, b.mirroredSince = 0, time.Now()
	}
	if b.mirrored >= anchor.Size {
		return 0, nil
	}
	t, err := s.tree(ctx, receipt.Checkpoint{Size: anchor.Size, Root: anchor.Root})
	if err != nil {
		return 0, err
	}
	for _, q := range mirroredEntries {
		q.From, q.To, q.Raw = b.mirrored, anchor.Size, true
		for more := true; more; {
			page, err := b.Entries.Page(ctx, q, witness.MaxEntries)
			if err != nil {
				return changes, fmt.Errorf("listing agreements: %w", err)
			}
			if page.Size < anchor.Size {
				return changes, fmt.Errorf("%w: it searched %d of the %d entries that are anchored", errBehind, page.Size, anchor.Size)
			}
			changed, err := b.send(ctx, t, anchor.Number, page.Items)
			if changes += len(changed); err != nil {
				return changes, err
			}
			q, more = q.After(page), page.Next != 0
		}
	}
	b.mirrored = anchor.Size
	return changes, nil
}

func (b *Bridge) send(ctx context.Context, t *tree.Tree, anchor uint64, entries []api.Entry) (changed []uint64, _ error) {
	if len(entries) == 0 {
		return nil, nil
	}
	proved := make([]receipt.Proved, len(entries))
	for i, e := range entries {
		proof, err := t.ProveInclusion(ctx, e.Index)
		if err != nil {
			return nil, unproved(err)
		}
		proved[i] = receipt.Proved{Index: e.Index, Entry: e.Raw, Proof: proof}
	}
	encoded, err := strictjson.Marshal(proved)
	if err != nil {
		return nil, err
	}
	transient := map[string][]byte{witness.EntriesKey: encoded}
	if err := retry(ctx, func() error { return b.Fabric.Submit(ctx, &changed, transient, witness.Mirror, fmt.Sprint(anchor)) }); err != nil {
		return nil, err
	}
	if len(changed) > 0 {
		b.Log.Info("mirrored", "agreements", changed)
	}
	return changed, nil
}
