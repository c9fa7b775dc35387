package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
)

// A reference is a log as package tlog stores it.
type reference []Hash

// newReference makes a log whose entries from the given one on are another's.
func newReference(size, differsFrom int64) (r reference) {
	for i := range size {
		data := binary.BigEndian.AppendUint64(nil, uint64(i))
		if i >= differsFrom {
			data = append(data, 1)
		}
		hashes, _ := tlog.StoredHashes(i, data, r)
		r = append(r, hashes...)
	}
	return r
}

func (r reference) ReadHashes(indexes []int64) (hashes []Hash, _ error) {
	for _, i := range indexes {
		hashes = append(hashes, r[i])
	}
	return hashes, nil
}

func (r reference) Tile(_ context.Context, level int, index uint64, width int) ([]byte, error) {
	return tlog.ReadTileData(tlog.Tile{H: Height, L: level, N: int64(index), W: width}, r)
}

func (r reference) root(size uint64) Hash {
	root, _ := tlog.TreeHash(int64(size), r)
	return root
}

func open(t *testing.T, r reference, size uint64, sources ...Source) *Tree {
	t.Helper()
	opened, err := Open(t.Context(), size, r.root(size), sources...)
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

var sizes = []uint64{1, 2, 3, 255, 256, 257, 511, 512, 1000, 65535, 65536, 65537, 66100}

func TestEveryEarlierRootAgreesWithTlog(t *testing.T) {
	r := newReference(66100, 1<<40)
	for i, size := range sizes {
		whole := open(t, r, size, r)
		for _, older := range sizes[:i+1] {
			f, err := whole.Frontier(t.Context(), older)
			again, ok := FromPeaks(older, f.Peaks())
			if err != nil || f.Root() != r.root(older) || !ok || again.Root() != f.Root() {
				t.Errorf("size %d within %d: %v", older, size, err)
			}
			if _, ok := FromPeaks(older, f.Peaks()[1:]); ok {
				t.Errorf("size %d makes do with a peak fewer", older)
			}
		}
	}
}

// bent changes a bit in the first tile of one level.
type bent struct {
	reference
	level int
}

func (b bent) Tile(ctx context.Context, level int, index uint64, width int) ([]byte, error) {
	tile, err := b.reference.Tile(ctx, level, index, width)
	if level == b.level && index == 0 {
		tile[len(tile)-1] ^= 1
	}
	return tile, err
}

func TestFalseTileIsRefusedOrPassedOver(t *testing.T) {
	const size = 66100
	r := newReference(size, 1<<40)
	for level := range 3 {
		lone, err := Open(t.Context(), size, r.root(size), bent{r, level})
		if err == nil {
			_, err = lone.Hash(t.Context(), 0, 7)
		}
		if !errors.Is(err, ErrFalse) {
			t.Errorf("level %d: got %v", level, err)
		}
		if leaf, err := open(t, r, size, bent{r, level}, r).Hash(t.Context(), 0, 7); err != nil || leaf != r[tlog.StoredHashIndex(0, 7)] {
			t.Errorf("level %d, with a second source: %v", level, err)
		}
	}
}

func TestDiverge(t *testing.T) {
	r := newReference(700, 700)
	ours := open(t, r, 600, r)
	for _, at := range []uint64{0, 1, 255, 256, 300, 511, 512, 599} {
		other := newReference(700, int64(at))
		for _, size := range []uint64{at + 1, 600, 700} {
			theirs := open(t, other, size, other)
			if first, last := Diverge(t.Context(), ours, theirs); first != at || last != at {
				t.Errorf("at %d of %d: got %d to %d", at, size, first, last)
			}
			if first, last := Diverge(t.Context(), open(t, r, 600, ours.Edge()), theirs); first > at || last < at || last-first >= Width {
				t.Errorf("at %d of %d, from the edge alone: got %d to %d", at, size, first, last)
			}
		}
	}
}

func FuzzEntries(f *testing.F) {
	f.Add([]byte("\x00\x01a\x00\x00\x00\x02bc"), uint8(3))
	f.Add([]byte("\x00\x05a"), uint8(1))
	f.Fuzz(func(t *testing.T, bundle []byte, width uint8) {
		entries, ok := Entries(bundle, int(width))
		var again []byte
		for _, e := range entries {
			again = append(binary.BigEndian.AppendUint16(again, uint16(len(e))), e...)
		}
		if ok != (slices.Equal(again, bundle) && len(entries) == int(width)) {
			t.Errorf("%q of width %d gives %q, %t", bundle, width, entries, ok)
		}
	})
}
