package store

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/mod/sumdb/tlog"
)

// Entry returns entry i.
func (s *Store) Entry(i uint64) ([]byte, error) {
	v, err := s.covering(0)
	if err != nil {
		return nil, err
	}
	if i >= v.size {
		return nil, fmt.Errorf("entry %d is %w, which has %d entries", i, ErrRange, v.size)
	}
	b, err := s.bundle(v, i/bundleWidth, true)
	if err != nil {
		return nil, err
	}
	return b.entry(int(i % bundleWidth)), nil
}

// Entries yields the entries from index from up to, but not including, to.
// An error is the last thing that it yields.
func (s *Store) Entries(from, to uint64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		v, err := s.covering(to)
		if err != nil {
			yield(nil, err)
			return
		}
		for i := from; i < to; {
			// A walk through the log must not push recent bundles out of the cache.
			b, err := s.bundle(v, i/bundleWidth, false)
			if err != nil {
				yield(nil, err)
				return
			}
			for end := min(to, (i/bundleWidth+1)*bundleWidth); i < end; i++ {
				if !yield(b.entry(int(i%bundleWidth)), nil) {
					return
				}
			}
		}
	}
}

// RootAt returns the tree hash of the first size entries.
func (s *Store) RootAt(size uint64) ([32]byte, error) {
	v, err := s.covering(size)
	if err != nil {
		return [32]byte{}, err
	}
	if size == v.size {
		return v.head.Root, nil
	}
	return tlog.TreeHash(int64(size), s.hashReader(v))
}

// ProveInclusion returns the RFC 6962 audit path of an entry in the tree of the
// given size, from the leaf's sibling upward.
func (s *Store) ProveInclusion(index, size uint64) ([][]byte, error) {
	v, err := s.covering(size)
	if err != nil {
		return nil, err
	}
	if index >= size {
		return nil, fmt.Errorf("entry %d is %w at size %d", index, ErrRange, size)
	}
	return proofBytes(tlog.ProveRecord(int64(size), int64(index), s.hashReader(v)))
}

// ProveConsistency returns the RFC 6962 proof that the tree of size newer
// extends that of size older. It is empty if older is 0 or equals newer.
func (s *Store) ProveConsistency(older, newer uint64) ([][]byte, error) {
	v, err := s.covering(newer)
	switch {
	case err != nil:
		return nil, err
	case older > newer:
		return nil, fmt.Errorf("size %d is %w at size %d", older, ErrRange, newer)
	case older == 0:
		return [][]byte{}, nil
	}
	return proofBytes(tlog.ProveTree(int64(newer), int64(older), s.hashReader(v)))
}

func proofBytes(hashes []tlog.Hash, err error) ([][]byte, error) {
	if err != nil {
		return nil, err
	}
	proof := make([][]byte, len(hashes))
	for i := range hashes {
		proof[i] = hashes[i][:]
	}
	return proof, nil
}

// Tile returns a tile as C2SP tlog-tiles serves it: width hashes (1 to 256) of
// the given level, or for level -1 that many entries.
func (s *Store) Tile(level int, index uint64, width int) ([]byte, error) {
	v, err := s.covering(0)
	if err != nil {
		return nil, err
	}
	if !v.hasTile(level, index, width) {
		return nil, fmt.Errorf("tile %d of level %d and width %d is %w", index, level, width, ErrRange)
	}
	if level == -1 {
		b, err := s.bundle(v, index, false)
		if err != nil {
			return nil, err
		}
		return b.prefix(width), nil
	}
	tile := make([]byte, 0, width*tlog.HashSize)
	for i := range uint64(width) {
		hash, err := s.hash(v, level*bundleHeight, index*bundleWidth+i)
		if err != nil {
			return nil, err
		}
		tile = append(tile, hash[:]...)
	}
	return tile, nil
}

func (v *version) hasTile(level int, index uint64, width int) bool {
	if level < -1 || level >= 64/bundleHeight || width < 1 || width > bundleWidth {
		return false
	}
	count := v.size >> (max(level, 0) * bundleHeight)
	return index <= count/bundleWidth && index*bundleWidth+uint64(width) <= count
}

// covering returns the newest version, if it has at least size entries. The log
// only grows, so reading it needs no hold on the version's snapshot.
func (s *Store) covering(size uint64) (*version, error) {
	if err := s.use(func() error { return nil }); err != nil {
		return nil, err
	}
	v := s.latest()
	if size > v.size {
		return nil, fmt.Errorf("size %d is %w, which has %d entries", size, ErrRange, v.size)
	}
	return v, nil
}

func (s *Store) hashReader(v *version) tlog.HashReaderFunc {
	return func(indexes []int64) ([]tlog.Hash, error) {
		hashes := make([]tlog.Hash, len(indexes))
		for i, index := range indexes {
			level, n := tlog.SplitStoredHashIndex(index)
			var err error
			if hashes[i], err = s.hash(v, level, uint64(n)); err != nil {
				return nil, err
			}
		}
		return hashes, nil
	}
}

// hash returns the root of the nth complete subtree of 2^level entries.
func (s *Store) hash(v *version, level int, n uint64) (tlog.Hash, error) {
	if level >= bundleHeight {
		return s.upperHash(level-bundleHeight, n)
	}
	perBundle := uint64(bundleWidth >> level)
	b := v.tail
	if number := n / perBundle; number < v.size/bundleWidth {
		var err error
		if b, err = s.hashedBundle(number); err != nil {
			return tlog.Hash{}, err
		}
	}
	return *b.nodes.at(level, int(n%perBundle)), nil
}

// upperHash returns the root of the nth complete subtree of 2^height bundles.
func (s *Store) upperHash(height int, n uint64) (tlog.Hash, error) {
	r, err := s.record((n+1)<<height-1, true)
	if err != nil {
		return tlog.Hash{}, err
	}
	return r.hashes[height], nil
}

func (s *Store) record(number uint64, keep bool) (*record, error) {
	if r, ok := s.records.Get(number); ok {
		return r, nil
	}
	value, err := s.get(s.db, numberedKey(spaceBundle, number))
	if err != nil {
		return nil, err
	}
	r, ok := decodeRecord(number, value)
	if !ok {
		return nil, s.damaged("the record of bundle %d is missing", number)
	}
	if keep {
		s.records.Add(number, r)
	}
	return r, nil
}

// bundle returns a bundle of v, perhaps without its hashes.
func (s *Store) bundle(v *version, number uint64, keep bool) (bundle, error) {
	if number == v.size/bundleWidth {
		return v.tail, nil
	}
	if b, ok := s.bundles.get(number); ok {
		return b, nil
	}
	b, err := s.readBundle(number, keep)
	if err == nil && keep {
		s.bundles.add(number, b)
	}
	return b, err
}

// hashedBundle returns a full bundle whose hashes lead to its committed root.
func (s *Store) hashedBundle(number uint64) (bundle, error) {
	b, ok := s.bundles.get(number)
	if b.nodes != nil {
		return b, nil
	}
	root, err := s.upperHash(0, number)
	if err == nil && !ok {
		b, err = s.readBundle(number, true)
	}
	if err != nil {
		return bundle{}, err
	}
	b.nodes = new(nodes)
	var hasher leafHasher
	for i := range b.len() {
		b.nodes.add(i, hasher.hash(b.entry(i)))
	}
	if b.nodes.root() != root {
		return bundle{}, s.damagedBundle(number, "do not have the root that was committed")
	}
	s.bundles.add(number, b)
	return b, nil
}

func (s *Store) readBundle(number uint64, keep bool) (bundle, error) {
	frame, err := s.readFrame(number, keep)
	if err != nil {
		return bundle{}, err
	}
	data, err := decodeFrame(frame)
	b, ok := parseBundle(data)
	if err != nil || !ok || b.len() != bundleWidth {
		return bundle{}, s.damagedBundle(number, "cannot be decoded")
	}
	return b, nil
}

// readFrame returns a full bundle as the file holds it, once it has passed its
// checksum.
func (s *Store) readFrame(number uint64, keep bool) ([]byte, error) {
	r, err := s.record(number, keep)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, r.length)
	return frame, s.use(func() error {
		n, err := s.entries.ReadAt(frame, r.offset)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return s.readError(err)
		case n < len(frame):
			return s.damagedBundle(number, "are cut off")
		case checksum(frame) != r.checksum:
			return s.damagedBundle(number, "fail their checksum")
		}
		return nil
	})
}

func (s *Store) damagedBundle(number uint64, problem string) error {
	return s.damaged("entries %d to %d %s", number*bundleWidth, (number+1)*bundleWidth-1, problem)
}
