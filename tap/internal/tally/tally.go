// Package tally remembers which of an agreement's numbered deliveries a consumer
// has handled, and which of those it has yet to acknowledge on the ledger.
//
// Its memory is bounded. Running out of room can make a late delivery look handled
// or leave a handled one unacknowledged, and never acknowledges one that did not come.
package tally

import (
	"slices"
	"sort"
	"sync"

	"github.com/counterfoil/counterfoil/contracts"
)

// MaxRanges bounds the separate runs of numbers in each of a Tally's two sets.
const MaxRanges = 1 << 16

// A Set is numbers as the fewest ranges, in order.
type Set []contracts.Range

// reaching returns the place of the first range that ends at n or above.
func (s Set) reaching(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= n })
}

// Has reports whether n is in the set.
func (s Set) Has(n uint64) bool {
	i := s.reaching(n)
	return i < len(s) && s[i].First <= n
}

func (s Set) with(r contracts.Range) Set {
	from := s.reaching(r.First - 1)
	to := from
	for ; to < len(s) && s[to].First <= r.Last+1; to++ {
		r = contracts.Range{First: min(r.First, s[to].First), Last: max(r.Last, s[to].Last)}
	}
	return slices.Replace(s, from, to, r)
}

func (s Set) without(r contracts.Range) Set {
	from := s.reaching(r.First)
	to := from
	var rest Set
	for ; to < len(s) && s[to].First <= r.Last; to++ {
		if s[to].First < r.First {
			rest = append(rest, contracts.Range{First: s[to].First, Last: r.First - 1})
		}
		if s[to].Last > r.Last {
			rest = append(rest, contracts.Range{First: r.Last + 1, Last: s[to].Last})
		}
	}
	return slices.Replace(s, from, to, rest...)
}

// A Tally is the memory of one agreement. It is safe for concurrent use. The zero
// value lasts as long as the process.
type Tally struct {
	mu            sync.Mutex
	handled, owed Set
	journal       *journal
}

// Check reports whether a number was handled. For a new one it also counts the
// numbers that it skips, beyond the highest so far.
func (t *Tally) Check(n uint64) (handled bool, skipped uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last := len(t.handled) - 1; last >= 0 && n > t.handled[last].Last {
		return false, n - t.handled[last].Last - 1
	}
	return t.handled.Has(n), 0
}

// Record notes that a delivery was handled, and so is to be acknowledged. It then
// outlasts the process, and after [Tally.Flush] a power cut too.
func (t *Tally) Record(n uint64) error {
	return t.change(record{received, contracts.Range{First: n, Last: n}})
}

// Owed returns the lowest of the ranges that await acknowledgement, at most limit.
func (t *Tally) Owed(limit int) []contracts.Range {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.owed[:min(limit, len(t.owed))])
}

// Settle notes that the ledger has logged an acknowledgement. If a crash loses this
// note the ranges are acknowledged again, which changes nothing.
func (t *Tally) Settle(ranges []contracts.Range) error {
	records := make([]record, len(ranges))
	for i, r := range ranges {
		records[i] = record{settled, r}
	}
	return t.change(records...)
}

func (t *Tally) change(records ...record) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range records {
		t.apply(r)
	}
	return t.save(records)
}

func (t *Tally) apply(r record) {
	switch r.kind {
	case received:
		t.handled, t.owed = t.handled.with(r.Range), t.owed.with(r.Range)
	case remembered:
		t.handled = t.handled.with(r.Range)
	case settled:
		t.owed = t.owed.without(r.Range)
	}
	if len(t.handled) > MaxRanges {
		t.handled[1].First = t.handled[0].First
		t.handled = t.handled[1:]
	}
	if len(t.owed) > MaxRanges {
		t.owed = t.owed[1:]
	}
}
