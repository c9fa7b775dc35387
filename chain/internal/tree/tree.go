// Package tree reads the log's Merkle tree from C2SP tiles that anyone may have
// served. It holds each tile to a root that the caller trusts, so every hash that
// comes out of a [Tree] is proved.
package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// ErrFalse means that a source's hashes are not those under the root.
var ErrFalse = errors.New("its hashes do not lead to the root that the validators signed")

var errNoSource = errors.New("no node that answered has those hashes")

// A Source serves tiles of width hashes. It is not believed.
type Source interface {
	Tile(ctx context.Context, level int, index uint64, width int) ([]byte, error)
}

// An Edge is a tree's partial tiles, from level 0 up. They alone give its root.
type Edge [][]byte

// Tile implements [Source] for those tiles and no others.
func (e Edge) Tile(_ context.Context, level int, _ uint64, width int) ([]byte, error) {
	if level >= len(e) || len(e[level]) != width*tlog.HashSize {
		return nil, errNoSource
	}
	return e[level], nil
}

// A Tree is for one goroutine at a time. It holds two tiles for each level.
type Tree struct {
	size    uint64
	sources []Source
	edge    [][]Hash
	recent  [64 / Height]fullTile
}

type fullTile struct {
	index  uint64
	hashes []Hash
}

// Open returns the tree that has the size and the root. Each tile comes from the
// first source that serves it truly; if none does, the error is the first one's.
func Open(ctx context.Context, size uint64, root Hash, sources ...Source) (*Tree, error) {
	var failure error
	for _, source := range sources {
		t := &Tree{size: size, sources: sources}
		err := t.readEdge(ctx, source, root)
		if err == nil {
			return t, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(failure, errNoSource)
}

func (t *Tree) readEdge(ctx context.Context, source Source, root Hash) error {
	for count := t.size; count > 0; count /= Width {
		hashes, err := read(ctx, source, len(t.edge), count/Width, int(count%Width))
		if err != nil {
			return err
		}
		t.edge = append(t.edge, hashes)
	}
	var f Frontier
	for level, hashes := range slices.Backward(t.edge) {
		for _, hash := range hashes {
			f.Add(level*Height, hash)
		}
	}
	if f.Root() != root {
		return ErrFalse
	}
	return nil
}

func read(ctx context.Context, source Source, level int, index uint64, width int) ([]Hash, error) {
	if width == 0 {
		return nil, nil
	}
	tile, err := source.Tile(ctx, level, index, width)
	if err != nil {
		return nil, err
	}
	if len(tile) != width*tlog.HashSize {
		return nil, ErrFalse
	}
	hashes := make([]Hash, width)
	for i := range hashes {
		hashes[i] = Hash(tile[i*tlog.HashSize:])
	}
	return hashes, nil
}

// Size returns the number of entries.
func (t *Tree) Size() uint64 { return t.size }

// Edge returns what to keep of the tree for the day when no source has it.
func (t *Tree) Edge() Edge {
	edge := make(Edge, len(t.edge))
	for level, hashes := range t.edge {
		for _, hash := range hashes {
			edge[level] = append(edge[level], hash[:]...)
		}
	}
	return edge
}

// Hash returns the root of the nth subtree of 2^level entries.
func (t *Tree) Hash(ctx context.Context, level int, n uint64) (Hash, error) {
	if n >= t.size>>level {
		return Hash{}, fmt.Errorf("a log of %d entries has no subtree %d of level %d", t.size, n, level)
	}
	span := uint64(1) << (level % Height)
	hashes, err := t.tile(ctx, level/Height, n*span/Width)
	if err != nil {
		return Hash{}, err
	}
	if span == 1 {
		return hashes[n%Width], nil
	}
	return Fold(hashes[n*span%Width:][:span]), nil
}

func (t *Tree) tile(ctx context.Context, level int, index uint64) ([]Hash, error) {
	if index == t.size>>(level*Height)/Width {
		return t.edge[level], nil
	}
	if last := t.recent[level]; last.hashes != nil && last.index == index {
		return last.hashes, nil
	}
	parent, err := t.Hash(ctx, (level+1)*Height, index)
	if err != nil {
		return nil, err
	}
	var failure error
	for _, source := range t.sources {
		hashes, err := read(ctx, source, level, index, Width)
		if err == nil && Fold(hashes) == parent {
			t.recent[level] = fullTile{index, hashes}
			return hashes, nil
		}
		failure = cmp.Or(failure, err, ErrFalse)
	}
	return nil, failure
}

// Frontier returns the log as it was at an earlier size.
func (t *Tree) Frontier(ctx context.Context, size uint64) (Frontier, error) {
	var f Frontier
	for f.size < size {
		level := bits.Len64(size-f.size) - 1
		peak, err := t.Hash(ctx, level, f.size>>level)
		if err != nil {
			return Frontier{}, err
		}
		f.Add(level, peak)
	}
	return f, nil
}

// RootAt returns the root that the log had at an earlier size.
func (t *Tree) RootAt(ctx context.Context, size uint64) (Hash, error) {
	f, err := t.Frontier(ctx, size)
	return f.Root(), err
}

// ProveInclusion returns the RFC 6962 audit path of an entry.
func (t *Tree) ProveInclusion(ctx context.Context, index uint64) ([][]byte, error) {
	return asBytes(tlog.ProveRecord(int64(t.size), int64(index), t.reader(ctx)))
}

// ProveConsistency returns the RFC 6962 proof that the tree extends an earlier size.
func (t *Tree) ProveConsistency(ctx context.Context, older uint64) ([][]byte, error) {
	return asBytes(tlog.ProveTree(int64(t.size), int64(older), t.reader(ctx)))
}

func (t *Tree) reader(ctx context.Context) tlog.HashReaderFunc {
	return func(indexes []int64) (hashes []Hash, err error) {
		hashes = make([]Hash, len(indexes))
		for i, index := range indexes {
			level, n := tlog.SplitStoredHashIndex(index)
			if hashes[i], err = t.Hash(ctx, level, uint64(n)); err != nil {
				return nil, err
			}
		}
		return hashes, nil
	}
}

func asBytes(hashes []Hash, err error) ([][]byte, error) {
	proof := make([][]byte, len(hashes))
	for i := range hashes {
		proof[i] = hashes[i][:]
	}
	return proof, err
}

// Diverge finds where two logs part that are known to differ within the smaller.
// It is at an entry from first to last: one entry, if both trees can be read in full.
func Diverge(ctx context.Context, a, b *Tree) (first, last uint64) {
	for end := min(a.size, b.size); ; {
		if end-first <= 1 {
			return first, end - 1
		}
		// The left child of the node over first to end.
		level := bits.Len64(end-first-1) - 1
		ours, ourErr := a.Hash(ctx, level, first>>level)
		theirs, theirErr := b.Hash(ctx, level, first>>level)
		switch {
		case ourErr != nil || theirErr != nil:
			return first, end - 1
		case ours == theirs:
			first += 1 << level
		default:
			end = first + 1<<level
		}
	}
}
