package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// A Source is one copy of the log, such as an api.Replica. Nothing that it says is
// believed. It must be safe for concurrent use.
type Source interface {
	// String names the source in findings, and in a monitor's memory.
	String() string
	Checkpoint(ctx context.Context) ([]byte, error)
	Handovers(ctx context.Context) ([]receipt.Handover, error)
	// Tile returns a C2SP tile of hashes or, for level -1, a bundle of entries.
	Tile(ctx context.Context, level int, index uint64, width int) ([]byte, error)
}

// Sources converts a list such as api.Client.Replicas returns.
func Sources[S Source](all []S) []Source {
	sources := make([]Source, len(all))
	for i, source := range all {
		sources[i] = source
	}
	return sources
}

// A view is a checkpoint that a quorum signed, and where it was seen.
type view struct {
	receipt.Checkpoint
	head evidence.Head
	from string
	// trust includes the handovers that came with it. It is nil if the trust in hand
	// rules the checkpoint out, which is then good only as evidence of a fork.
	trust *receipt.Trust
	// edge is nil if nobody has shown the tree under the checkpoint.
	edge tree.Edge
}

// look reads a source's newest checkpoint. It may return a view beside an error.
func look(ctx context.Context, trust *receipt.Trust, source Source) (*view, error) {
	note, err := source.Checkpoint(ctx)
	if err != nil {
		return nil, blame(err, BadCheckpoint, source, nil)
	}
	// Read second, the handovers reach at least as far as the checkpoint.
	handovers, err := source.Handovers(ctx)
	if err != nil {
		return nil, blame(err, BadCheckpoint, source, nil)
	}
	v, refused := open(trust, evidence.Head{Checkpoint: string(note), Handovers: handovers}, source.String())
	if refused != nil {
		refused = faultf(BadCheckpoint, source, nil, "%s", detail(refused))
	}
	if v == nil {
		return nil, refused
	}
	own, err := tree.Open(ctx, v.Size, v.Root, source)
	if err == nil {
		v.edge = own.Edge()
	} else if refused == nil {
		refused = blame(err, BadHashes, source, nil)
	}
	return v, refused
}

func open(trust *receipt.Trust, head evidence.Head, from string) (*view, error) {
	v := &view{head: head, from: from}
	extended, refused := trust.Extend(head.Handovers)
	if refused == nil {
		if v.Checkpoint, refused = extended.Open([]byte(head.Checkpoint)); refused == nil {
			v.trust, v.head.Handovers = extended, extended.Handovers()
			return v, nil
		}
	}
	var err error
	if v.Checkpoint, err = head.Open(trust); err != nil {
		return nil, refused
	}
	return v, refused
}

// detail leaves out the words of a verdict, which speak of receipts.
func detail(err error) string {
	if refusal, ok := errors.AsType[*receipt.Error](err); ok {
		return refusal.Detail
	}
	return err.Error()
}

// pinned returns the newest checkpoint that a trust holds, or nil.
func pinned(trust *receipt.Trust) (*view, error) {
	handovers := trust.Handovers()
	if len(handovers) == 0 {
		return nil, nil
	}
	head := evidence.Head{Checkpoint: handovers[len(handovers)-1].Checkpoint, Handovers: handovers}
	return open(trust, head, fmt.Sprint("handover ", len(handovers)))
}

// tree opens the view's tree. Any source may have its tiles.
func (v *view) tree(ctx context.Context, sources []tree.Source) (*tree.Tree, error) {
	if v.edge != nil {
		sources = slices.Insert(slices.Clone(sources), 0, tree.Source(v.edge))
	}
	return tree.Open(ctx, v.Size, v.Root, sources...)
}

// conflict returns the evidence that two views are of different histories, and
// where those part, or nil if one begins with the other. An error means that no
// source has the hashes that would tell.
func conflict(ctx context.Context, shorter, longer *view, sources []tree.Source) (*evidence.Fork, *Span, error) {
	if shorter.Size > longer.Size {
		shorter, longer = longer, shorter
	}
	if shorter.Size == longer.Size && shorter.Root == longer.Root {
		return nil, nil, nil
	}
	fork := &evidence.Fork{Shorter: shorter.head, Longer: longer.head, Root: longer.Root[:]}
	long, unopened := longer.tree(ctx, sources)
	if shorter.Size < longer.Size {
		if unopened != nil {
			return nil, nil, unopened
		}
		root, err := long.RootAt(ctx, shorter.Size)
		if err != nil || root == shorter.Root {
			return nil, nil, err
		}
		fork.Root = root[:]
		if fork.Proof, err = long.ProveConsistency(ctx, shorter.Size); err != nil {
			return nil, nil, err
		}
	}
	at := &Span{Last: shorter.Size - 1}
	if short, err := shorter.tree(ctx, sources); err == nil && unopened == nil {
		at.First, at.Last = tree.Diverge(ctx, short, long)
	}
	return fork, at, nil
}
