package store

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
)

// sampleEntries returns entries of about 135 bytes like an unsigned message's:
// a random digest, times, a size, one of 1,000 topics and the observer.
func sampleEntries(n int) [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	entries := make([][]byte, n)
	for i := range entries {
		topic := random.IntN(1000)
		e := binary.BigEndian.AppendUint64([]byte{1, 5}, 1_800_000_000_000+uint64(i/2000))
		e = append(e, "\x0efactory/tap-01"...)
		for range 4 {
			e = binary.BigEndian.AppendUint64(e, random.Uint64())
		}
		e = binary.BigEndian.AppendUint64(e, 1_800_000_000_000+uint64(i/100))
		e = binary.BigEndian.AppendUint32(e, 100+random.Uint32N(400))
		entries[i] = fmt.Appendf(e, "factory/Composition/BMS/NXW_%03d/OGC/1_0/Datastreams/ds_%02d/Observed", topic/10, topic%10*7)
	}
	return entries
}

// BenchmarkAppend reports the cost of an entry, in durable commits of 4,000.
func BenchmarkAppend(b *testing.B) {
	s, err := Create(b.TempDir(), nil)
	check(b, err)
	defer s.Close()
	entries := sampleEntries(4000)
	txn := s.Begin()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if txn.Append(entries[i%len(entries)]); (i+1)%len(entries) == 0 {
			check(b, txn.Commit(nil))
			txn = s.Begin()
		}
	}
	check(b, txn.Commit(nil))
	b.ReportMetric(float64(s.latest().end)/float64(b.N), "disk-B/op")
}

// BenchmarkReceipt reports the cost of an entry and its proof.
func BenchmarkReceipt(b *testing.B) {
	s, err := Create(b.TempDir(), nil)
	check(b, err)
	defer s.Close()
	entries := sampleEntries(4000)
	for range 100 {
		commit(b, s, entries...)
	}
	size := s.Head().Size
	for name, span := range map[string]uint64{"recent": 10_000, "any": size} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				i := size - 1 - rand.Uint64N(span)
				_, err := s.Entry(i)
				check(b, err)
				_, err = s.ProveInclusion(i, size)
				check(b, err)
			}
		})
	}
}

// BenchmarkOpen reports the cost of opening and closing logs of two lengths.
func BenchmarkOpen(b *testing.B) {
	dir := b.TempDir()
	s, err := Create(dir, nil)
	check(b, err)
	entries := testEntries(0, 20_000)
	for _, size := range []uint64{2_000_000, 20_000_000} {
		for s.Head().Size < size {
			commit(b, s, entries...)
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				check(b, s.Close())
				s, err = Open(dir, nil)
				check(b, err)
			}
		})
	}
	check(b, s.Close())
}
