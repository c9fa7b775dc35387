package search

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// BenchmarkIndexing sets what a stretch's terms and counts add to a commit beside
// what the entries' own records do, for signed messages on topics of seven levels.
func BenchmarkIndexing(b *testing.B) {
	for _, topics := range []int{10, 1000, stretchSize} {
		s, entries := newShelf(b), make([][]byte, stretchSize)
		for i := range entries {
			at := rand.IntN(topics)
			m := entry.Sighting(fmt.Sprintf("factory/bench/BMS/%06d/OGC/Datastreams/ds_%04d/Observations", at, at), binary.AppendVarint(nil, int64(i)), "", noon)
			m.Signature = &entry.Signature{Key: pki.KeyID{1, byte(at % 100)}, Seq: uint64(i)}
			s.holders.Add(m.Signature.Key, fmt.Sprint("factory/bench-", at%100))
			entries[i] = observed("factory/tap", entry.Good, m)
		}
		s.commit(stretchSize, func(i uint64) []byte { return entries[i] })
		measure := func(name string, collect func(Records) Records) {
			b.Run(fmt.Sprintf("topics=%d/%s", topics, name), func(b *testing.B) {
				var records Records
				for b.Loop() {
					records = collect(records[:0])
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*stretchSize), "ns/entry")
				b.ReportMetric(16*float64(len(records))/stretchSize, "disk-bytes/entry")
			})
		}
		measure("digests", func(records Records) Records {
			for i, encoded := range entries {
				s.Collect(&records, uint64(i), encoded)
			}
			return records
		})
		measure("terms", func(records Records) Records {
			stretch := newStretch(0)
			must(0, stretch.fill(s.Index, stretchSize))
			return stretch.appendRecords(records)
		})
	}
}
