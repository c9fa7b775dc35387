package store

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
)

// reference returns an independent implementation's tree of the entries.
func reference(entries [][]byte) *testonly.Tree {
	tree := testonly.New(rfc6962.DefaultHasher)
	tree.AppendData(entries...)
	return tree
}

func verifyInclusion(t *testing.T, s *Store, index, size uint64, entry, root []byte) {
	path, err := s.ProveInclusion(index, size)
	if err == nil {
		err = proof.VerifyInclusion(rfc6962.DefaultHasher, index, size, rfc6962.DefaultHasher.HashLeaf(entry), path, root)
	}
	if err != nil {
		t.Fatalf("inclusion of %d in %d: %v", index, size, err)
	}
}

func verifyConsistency(t *testing.T, s *Store, older, newer uint64, olderRoot, newerRoot []byte) {
	path, err := s.ProveConsistency(older, newer)
	if err == nil {
		err = proof.VerifyConsistency(rfc6962.DefaultHasher, older, newer, path, olderRoot, newerRoot)
	}
	if err != nil {
		t.Fatalf("consistency of %d with %d: %v", older, newer, err)
	}
}

// Every proof of every size, each asked for while that size is the newest.
func TestEveryProofOfSmallLogs(t *testing.T) {
	if testing.Short() {
		t.Skip("exhaustive")
	}
	s := created(t, vfs.NewMem())
	entries := testEntries(0, 2*bundleWidth+3)
	tree := reference(entries)
	roots := [][]byte{tree.HashAt(0)}
	for size := uint64(1); size <= tree.Size(); size++ {
		commit(t, s, entries[size-1])
		roots = append(roots, tree.HashAt(size))
		if head := s.Head(); !bytes.Equal(head.Root[:], roots[size]) {
			t.Fatalf("wrong root at size %d", size)
		}
		for i := range size {
			verifyInclusion(t, s, i, size, entries[i], roots[size])
			verifyConsistency(t, s, i, size, roots[i], roots[size])
		}
	}
}

// Proofs about earlier sizes, from disk, on both sides of each power of two.
func TestProofsAndTilesOfALargerLog(t *testing.T) {
	s := created(t, vfs.NewMem())
	entries := testEntries(0, 1<<16+3*bundleWidth+5)
	for batch := range slices.Chunk(entries, 7001) {
		commit(t, s, batch...)
	}
	s = reopen(t, s)
	tree := reference(entries)
	sizes := []uint64{0, 768, 40_000, tree.Size()}
	for power := uint64(2); power < tree.Size(); power *= 2 {
		sizes = append(sizes, power-1, power, power+1)
	}
	for _, size := range sizes {
		if root, err := s.RootAt(size); err != nil || !bytes.Equal(root[:], tree.HashAt(size)) {
			t.Fatalf("wrong root at size %d: %v", size, err)
		}
		for _, i := range sizes {
			if i < size {
				verifyInclusion(t, s, i, size, entries[i], tree.HashAt(size))
			}
			if i <= size {
				verifyConsistency(t, s, i, size, tree.HashAt(i), tree.HashAt(size))
			}
		}
	}

	for _, tile := range []struct{ level, index, width int }{
		{-1, 0, 256}, {-1, 7, 1}, {-1, 259, 5}, {-1, 259, 2},
		{0, 0, 256}, {0, 7, 100}, {0, 259, 5}, {1, 0, 256}, {1, 1, 3}, {2, 0, 1},
	} {
		var want []byte
		for i := tile.index * bundleWidth; i < tile.index*bundleWidth+tile.width; i++ {
			if tile.level == -1 {
				want = append(binary.BigEndian.AppendUint16(want, uint16(len(entries[i]))), entries[i]...)
			} else {
				span := 1 << (8 * tile.level)
				want = append(want, reference(entries[i*span:][:span]).Hash()...)
			}
		}
		if got, err := s.Tile(tile.level, uint64(tile.index), tile.width); err != nil || !bytes.Equal(got, want) {
			t.Errorf("wrong tile %v: %v", tile, err)
		}
	}
}

func TestOutOfRange(t *testing.T) {
	s := created(t, vfs.NewMem())
	commit(t, s, testEntries(0, 300)...)
	second := func(_ any, err error) error { return err }
	var walk error
	for _, err := range s.Entries(0, 301) {
		walk = err
	}
	for _, err := range []error{
		walk, second(s.Entry(300)), second(s.Entry(math.MaxUint64)), second(s.RootAt(301)),
		second(s.ProveInclusion(5, 5)), second(s.ProveInclusion(0, 301)), second(s.ProveInclusion(0, 0)),
		second(s.ProveConsistency(6, 5)), second(s.ProveConsistency(0, 301)),
		second(s.Tile(-2, 0, 1)), second(s.Tile(-1, 1, 45)), second(s.Tile(0, 0, 0)), second(s.Tile(0, 0, 257)),
		second(s.Tile(0, 1<<56, 1)), second(s.Tile(1, 0, 2)), second(s.Tile(2, 0, 1)), second(s.Tile(math.MaxInt, 0, 1)),
	} {
		wantError(t, err, ErrRange)
	}
}
