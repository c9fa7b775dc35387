package index

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// item is a Record in the form that is sorted and stored.
type item struct {
	key   uint64
	value uint64 // index, then tag
}

func (i item) record() Record {
	return Record{Key: i.key, Tag: uint32(i.value & MaxTag), Index: i.value >> tagBits}
}

func (i item) less(j item) bool {
	return i.key < j.key || i.key == j.key && i.value < j.value
}

func compareItems(i, j item) int {
	if i.key != j.key {
		return cmp.Compare(i.key, j.key)
	}
	return cmp.Compare(i.value, j.value)
}

// table is a chained hash table that only grows. Places in it count from 1, so
// that 0 ends a chain.
type table struct {
	covered uint64
	items   []item
	older   []uint32 // for each item, the one before it in its bucket
	newest  []uint32 // for each bucket, its last item

	// Others choose the keys. A secret odd multiplier keeps them from
	// choosing the buckets (multiply-shift hashing).
	multiplier uint64
	shift      int
}

func newTable(size int, covered uint64) *table {
	width := bits.Len(uint(size - 1))
	return &table{
		covered:    covered,
		items:      make([]item, 0, size),
		older:      make([]uint32, 0, size),
		newest:     make([]uint32, 1<<width),
		multiplier: rand.Uint64() | 1,
		shift:      64 - width,
	}
}

func (t *table) bucket(key uint64) *uint32 { return &t.newest[key*t.multiplier>>t.shift] }

func (t *table) add(records []Record, upTo uint64) {
	for _, r := range records {
		bucket := t.bucket(r.Key)
		t.items = append(t.items, item{r.Key, r.Index<<tagBits | uint64(r.Tag)})
		t.older = append(t.older, *bucket)
		*bucket = uint32(len(t.items))
	}
	t.covered = upTo
}

// chain is one bucket at one moment. Later additions do not touch it.
type chain struct {
	items  []item
	older  []uint32
	newest uint32
}

func (t *table) chain(key uint64) chain { return chain{t.items, t.older, *t.bucket(key)} }

// values returns, in order, the values of first's key from first onward.
func (c chain) values(first item) []uint64 {
	var values []uint64
	for place := c.newest; place != 0; place = c.older[place-1] {
		if it := c.items[place-1]; it.key == first.key && it.value >= first.value {
			values = append(values, it.value)
		}
	}
	slices.Reverse(values) // Now they are nearly always sorted, which is quick.
	slices.Sort(values)
	return values
}

// sorted returns a sorted copy of the items. Dealing them out by their keys'
// top bits leaves little to do if the keys are uniform, and an ordinary sort
// if they are not.
func (t *table) sorted() []item {
	shift := t.shift
	next := make([]uint32, len(t.newest)+1)
	for _, it := range t.items {
		next[it.key>>shift+1]++
	}
	for i := 1; i < len(next); i++ {
		next[i] += next[i-1]
	}
	sorted := make([]item, len(t.items))
	for _, it := range t.items {
		place := &next[it.key>>shift]
		sorted[*place] = it
		*place++
	}
	start := uint32(0)
	for _, end := range next {
		if end-start > 1 {
			slices.SortFunc(sorted[start:end], compareItems)
		}
		start = end
	}
	return sorted
}
