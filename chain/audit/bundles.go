package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
)

const (
	// atOnce bounds the bundles on their way. Each is at most 16 MiB, and usually 60 KiB.
	atOnce = 16
	// Those that have come wait, up to these bounds, so that fetching goes on for as long
	// as the rules take over a stretch.
	aheadBundles = 256
	aheadBytes   = 4 * stretchBytes
)

// A bundle is up to 256 entries as a source gave them, with their hashes.
type bundle struct {
	Span
	entries [][]byte
	leaves  []tree.Hash
	root    tree.Hash
	// malformed is set if the source gave more or less than those entries.
	malformed bool
	// weight is what it counts against aheadBytes.
	weight int64
}

type fetched struct {
	*bundle
	err error
}

// bundles yields in order the bundles that hold the entries from from up to end.
// An error is the last thing that it yields.
func bundles(ctx context.Context, source Source, from, end uint64) iter.Seq2[*bundle, error] {
	return func(yield func(*bundle, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		ready, room := make(chan fetched, aheadBundles), semaphore.NewWeighted(aheadBytes)
		go func() {
			defer close(ready)
			for b, err := range fetch(ctx, source, from, end) {
				if err == nil {
					err = room.Acquire(ctx, b.weight)
				}
				if ready <- (fetched{b, err}); err != nil {
					return
				}
			}
		}()
		defer func() {
			cancel()
			for range ready { // until nothing is being fetched
			}
		}()
		for r := range ready {
			if err := cmp.Or(ctx.Err(), r.err); err != nil {
				yield(nil, err)
				return
			}
			if room.Release(r.weight); !yield(r.bundle, nil) {
				return
			}
		}
	}
}

// fetch is like bundles, and gets and hashes them side by side while it is asked for more.
func fetch(ctx context.Context, source Source, from, end uint64) iter.Seq2[*bundle, error] {
	return func(yield func(*bundle, error) bool) {
		var wg sync.WaitGroup
		defer wg.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var coming []chan fetched
		for next := from - from%tree.Width; next < end || len(coming) > 0; coming = coming[1:] {
			for ; next < end && len(coming) < atOnce; next += tree.Width {
				span, done := Span{next, min(next+tree.Width, end) - 1}, make(chan fetched, 1)
				coming = append(coming, done)
				wg.Go(func() {
					b, err := readBundle(ctx, source, span)
					done <- fetched{b, err}
				})
			}
			r := <-coming[0]
			if !yield(r.bundle, r.err) || r.err != nil {
				return
			}
		}
	}
}

func readBundle(ctx context.Context, source Source, span Span) (*bundle, error) {
	width := int(span.Last-span.First) + 1
	data, err := source.Tile(ctx, -1, span.First/tree.Width, width)
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Forbidden() {
		return nil, fmt.Errorf("%w: only a member with the role auditor may read every entry, and this key's member lacks it; "+
			"the members grant roles by vote", api.ErrDenied)
	}
	if err != nil {
		if fault := asFault(blame(err, Unreadable, source, &span)); fault != nil {
			return nil, fault
		}
		return nil, fmt.Errorf("reading %s from %s: %w", span, source, err)
	}
	b := &bundle{Span: span, leaves: make([]tree.Hash, width), weight: min(int64(len(data)), aheadBytes)}
	// A malformed bundle is read as far as it goes, since that is what locates the fault.
	entries, whole := tree.Entries(data, width)
	b.entries, b.malformed = entries[:width], !whole
	for i, encoded := range b.entries {
		b.leaves[i] = entry.LeafHash(encoded)
	}
	b.root = tree.Fold(b.leaves)
	return b, nil
}

// check holds a bundle to a tree that a quorum signed, as far as that reaches. It
// returns where the first difference is, or nil. An error means that it cannot tell.
func (b *bundle) check(ctx context.Context, truth *tree.Tree) (*Span, error) {
	var differs *Span
	if b.malformed {
		differs = &b.Span
	}
	if len(b.leaves) == tree.Width && b.Last < truth.Size() {
		root, err := truth.Hash(ctx, tree.Height, b.First/tree.Width)
		if err != nil || root == b.root {
			return differs, err
		}
		differs = &b.Span
	}
	for index := b.First; index <= b.Last && index < truth.Size(); index++ {
		switch leaf, err := truth.Hash(ctx, 0, index); {
		case err != nil && differs != nil:
			return differs, nil
		case err != nil:
			return nil, err
		case leaf != b.leaves[index-b.First]:
			return &Span{index, index}, nil
		}
	}
	return differs, nil
}
