package index

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// keyOf scatters entries' keys as digests would.
func keyOf(index uint64) uint64 {
	var source rand.PCG
	source.Seed(index, 1)
	return source.Uint64()
}

func fill(b *testing.B, total uint64) *Index {
	x, err := Open(vfs.Default, b.TempDir())
	must(b, err)
	b.Cleanup(func() { must(b, x.Close()) })
	records := make([]Record, 4000)
	for from := uint64(0); from < total; from += uint64(len(records)) {
		for i := range records {
			records[i] = Record{Key: keyOf(from + uint64(i)), Index: from + uint64(i)}
		}
		must(b, x.Add(records, from+uint64(len(records))))
	}
	x.settle()
	return x
}

// BenchmarkAdd reports the cost of a record, with its flushes and merges.
func BenchmarkAdd(b *testing.B) { fill(b, uint64(b.N)) }

// BenchmarkLookup reports the cost of finding all the records of a key.
func BenchmarkLookup(b *testing.B) {
	for _, total := range []uint64{2_000_000, 20_000_000} {
		b.Run(fmt.Sprint(total), func(b *testing.B) {
			x := fill(b, total)
			for b.Loop() {
				if found, err := collect(x, keyOf(rand.Uint64N(total)), 0); err != nil || len(found) != 1 {
					b.Fatalf("found %v, %v", found, err)
				}
			}
			b.ReportMetric(float64(len(x.saved.runs)), "runs")
		})
	}
}
