package store

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

const (
	bundleHeight = 8
	bundleWidth  = 1 << bundleHeight
)

// bundle is up to 256 consecutive entries, and the subtree over them.
//
// It only ever grows, and a node is written once, when its last leaf arrives.
// So a copy of the struct stays valid, without a lock, while the original is
// appended to: that is how readers and the writer share the partial bundle.
type bundle struct {
	data  []byte   // as tlog-tiles serves it: a two-byte length before each entry
	ends  []uint32 // where each entry ends in data
	nodes *nodes   // nil if not computed
}

// nodes holds the leaves' hashes, then each level above them.
type nodes [2*bundleWidth - 1]tlog.Hash

func (n *nodes) at(level, i int) *tlog.Hash {
	return &n[2*bundleWidth-2*bundleWidth>>level+i]
}

// add sets leaf i and the nodes that it completes.
func (n *nodes) add(i int, hash tlog.Hash) {
	*n.at(0, i) = hash
	for level := 0; i&1 == 1; level, i = level+1, i>>1 {
		hash = tlog.NodeHash(*n.at(level, i-1), hash)
		*n.at(level+1, i>>1) = hash
	}
}

func (n *nodes) root() tlog.Hash { return *n.at(bundleHeight, 0) }

func newBundle(capacity int) bundle {
	return bundle{data: make([]byte, 0, capacity), ends: make([]uint32, 0, bundleWidth), nodes: new(nodes)}
}

// parseBundle finds the entries in data, and hashes nothing.
func parseBundle(data []byte) (bundle, bool) {
	b := bundle{data: data, ends: make([]uint32, 0, bundleWidth)}
	end := 0
	for end+2 <= len(data) && b.len() < bundleWidth {
		end += 2 + int(binary.BigEndian.Uint16(data[end:]))
		b.ends = append(b.ends, uint32(end))
	}
	return b, end == len(data)
}

func (b *bundle) len() int { return len(b.ends) }

// prefix returns the encoding of the first n entries.
func (b *bundle) prefix(n int) []byte {
	if n == 0 {
		return nil
	}
	end := b.ends[n-1]
	return b.data[:end:end]
}

func (b *bundle) entry(i int) []byte {
	return b.prefix(i + 1)[len(b.prefix(i))+2:]
}

func (b *bundle) append(entry []byte, hasher *leafHasher) {
	b.nodes.add(b.len(), hasher.hash(entry))
	b.data = append(binary.BigEndian.AppendUint16(b.data, uint16(len(entry))), entry...)
	b.ends = append(b.ends, uint32(len(b.data)))
}

// leafHasher is tlog.RecordHash with a buffer that is used again.
type leafHasher struct{ buf []byte }

func (h *leafHasher) hash(entry []byte) tlog.Hash {
	h.buf = append(append(h.buf[:0], 0), entry...)
	return sha256.Sum256(h.buf)
}

// tree is the right edge of the log: all that appending to it needs.
type tree struct {
	size   uint64
	end    int64    // committed length of the entries file
	tail   bundle   // the entries after the last full bundle
	pieces []uint64 // the indexes under which the database holds the tail
	// peaks[h] is the root of the last complete subtree of 2^h bundles, where
	// bit h is set in the number of full bundles.
	peaks [64 - bundleHeight]tlog.Hash
}

// rotate moves the full tail into the tree, and returns it with the hashes of
// its record.
func (t *tree) rotate() (bundle, []tlog.Hash) {
	full := t.tail
	height := bits.TrailingZeros64(t.size / bundleWidth)
	hashes := make([]tlog.Hash, height+1)
	hashes[0] = full.nodes.root()
	for h := range height {
		hashes[h+1] = tlog.NodeHash(t.peaks[h], hashes[h])
	}
	t.peaks[height] = hashes[height]
	// The next bundle is probably like this one, unless this one was huge.
	t.tail = newBundle(min(len(full.data)+len(full.data)/16, 256<<10))
	return full, hashes
}

// root folds the complete subtrees, smallest first.
func (t *tree) root() tlog.Hash {
	if t.size == 0 {
		return sha256.Sum256(nil)
	}
	root := t.peak(bits.TrailingZeros64(t.size))
	for rest := t.size & (t.size - 1); rest != 0; rest &= rest - 1 {
		root = tlog.NodeHash(t.peak(bits.TrailingZeros64(rest)), root)
	}
	return root
}

func (t *tree) peak(level int) tlog.Hash {
	if level >= bundleHeight {
		return t.peaks[level-bundleHeight]
	}
	return *t.tail.nodes.at(level, t.tail.len()>>level-1)
}
