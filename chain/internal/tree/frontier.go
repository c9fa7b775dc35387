package tree

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// A Hash is a leaf or a node of the tree.
type Hash = tlog.Hash

// A tile spans Height levels, and so holds up to Width hashes or entries.
const (
	Height = 8
	Width  = 1 << Height
)

// A Frontier is all that must be kept of a log to go on hashing it. The zero
// value is the empty log, and a copy is independent of the original.
type Frontier struct {
	size uint64
	// peaks[l] is the root of the last 2^l entries not in a larger peak, where bit
	// l of the size is set.
	peaks [64]Hash
}

// Size returns the number of entries.
func (f *Frontier) Size() uint64 { return f.size }

// Add appends a subtree of 2^level entries. The size must be a multiple of that.
func (f *Frontier) Add(level int, root Hash) {
	added := uint64(1) << level
	for ; f.size>>level&1 == 1; level++ {
		root = tlog.NodeHash(f.peaks[level], root)
	}
	f.peaks[level] = root
	f.size += added
}

// Root returns the RFC 6962 hash of the log.
func (f *Frontier) Root() Hash {
	if f.size == 0 {
		return sha256.Sum256(nil)
	}
	root := f.peaks[bits.TrailingZeros64(f.size)]
	for rest := f.size & (f.size - 1); rest != 0; rest &= rest - 1 {
		root = tlog.NodeHash(f.peaks[bits.TrailingZeros64(rest)], root)
	}
	return root
}

// Fold returns the root over neighbouring hashes of one level.
func Fold(hashes []Hash) Hash {
	var f Frontier
	for _, hash := range hashes {
		f.Add(0, hash)
	}
	return f.Root()
}

// Entries takes a C2SP entry bundle apart, and reports whether it holds exactly
// width entries. They share the bundle's memory, and their list has room for width.
func Entries(bundle []byte, width int) (entries [][]byte, ok bool) {
	entries = make([][]byte, 0, width)
	for len(bundle) >= 2 && len(entries) < width {
		end := 2 + int(binary.BigEndian.Uint16(bundle))
		if end > len(bundle) {
			break
		}
		entries, bundle = append(entries, bundle[2:end:end]), bundle[end:]
	}
	return entries, len(bundle) == 0 && len(entries) == width
}

// Peaks returns the frontier's hashes, of the largest subtree first.
func (f *Frontier) Peaks() [][]byte {
	peaks := [][]byte{}
	for level := len(f.peaks) - 1; level >= 0; level-- {
		if peak := f.peaks[level]; f.size>>level&1 == 1 {
			peaks = append(peaks, peak[:])
		}
	}
	return peaks
}

// FromPeaks undoes [Frontier.Peaks], and reports whether the hashes suit the size.
func FromPeaks(size uint64, peaks [][]byte) (f Frontier, ok bool) {
	for _, peak := range peaks {
		if f.size == size || len(peak) != tlog.HashSize {
			return Frontier{}, false
		}
		f.Add(bits.Len64(size-f.size)-1, Hash(peak))
	}
	return f, f.size == size
}
