package server

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/api"
)

func TestSequenceAgreesWithCounting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfN(rapid.Uint64Range(1, 20), 1, 40).Draw(t, "numbers")
		fromStart := rapid.Bool().Draw(t, "fromStart")
		var s sequence
		counts := map[uint64]int{}
		for _, n := range numbers {
			s.add(n, false)
			counts[n]++
		}
		var missing, repeated []uint64
		for n := uint64(1); n <= slices.Max(numbers); n++ {
			if counts[n] == 0 && (fromStart || n > slices.Min(numbers)) {
				missing = append(missing, n)
			} else if counts[n] > 1 {
				repeated = append(repeated, n)
			}
		}
		got := s.report(fromStart)
		if !slices.Equal(expand(got.Gaps), missing) || !slices.Equal(expand(got.Repeated), repeated) ||
			got.Missing != uint64(len(missing)) || got.Repeats != uint64(len(numbers)-len(counts)) {
			t.Fatalf("got %+v, want %v missing and %v repeated", got, missing, repeated)
		}
	})
}

func expand(ranges []api.Range) (numbers []uint64) {
	for _, r := range ranges {
		for n := r.First; n <= r.Last; n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
