package peers

import (
	"crypto/sha256"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/bench"
)

const million = 1_000_000

// BenchmarkGrowth compares a ledger of 20 million unsigned entries with one of 2 million.
func BenchmarkGrowth(b *testing.B) {
	large, small := startLedger(b, 1, false), startLedger(b, 1, false)
	large.plantRarities()
	small.plantRarities()
	large.run(bench.Load{Entries: 2 * million})
	early := large.peakMiB()
	samples := map[*ledger][][]byte{
		large: large.run(bench.Load{Entries: 18 * million}).Sample,
		small: small.run(bench.Load{Entries: 2 * million}).Sample,
	}
	figure("peak memory by 2 million entries, MiB", "%.0f", early)
	atMost("peak memory by 20 million, MiB", large.peakMiB(), 512)
	atMost("disk at 20 million, bytes per entry", large.diskBytes()/(20*million), 160)

	compare := func(name string, measure func(*ledger) float64) float64 {
		got := inTurn(func() float64 { return measure(small) }, func() float64 { return measure(large) })
		figure(name+" at 2 and 20 million", "%.4g, %.4g", got[0], got[1])
		return got[1] / got[0]
	}
	compareQueries(compare)
	restart := func(signal syscall.Signal) func(*ledger) float64 {
		return func(l *ledger) float64 {
			must(0, l.nodes[0].Process.Signal(signal))
			l.stop(0)
			start := time.Now()
			l.start(0)
			l.ready(0)
			must(0, l.traffic.Verify(b.Context(), l.client, samples[l][0]))
			return millis(start)
		}
	}
	atMost("restart after kill -9, 20 / 2 million", compare("restart after kill -9, ms,", restart(syscall.SIGKILL)), 2)
	atMost("restart, 20 / 2 million", compare("restart, ms,", restart(syscall.SIGTERM)), 2)
	atMost("lookup, 20 / 2 million", compare("lookup with receipt, ms,", func(l *ledger) float64 {
		restart(syscall.SIGTERM)(l) // to empty its caches
		start := time.Now()
		for _, body := range samples[l] {
			must(0, l.traffic.Verify(b.Context(), l.client, body))
		}
		return millis(start) / float64(len(samples[l]))
	}), 2)

	before := large.diskBytes()
	time.Sleep(2 * window)
	atMost("growth while idle, bytes", large.diskBytes()-before, 0)

	atLeast("write rate, 20 / 2 million", compare("thousand entries/s", func(l *ledger) float64 {
		return l.run(bench.Load{Entries: million}).PerSecond / 1000
	}), 0.7)
}

// BenchmarkOneDigest logs one heartbeat a million times, and once more on another topic.
func BenchmarkOneDigest(b *testing.B) {
	l, body := startLedger(b, 1, false), []byte("alive")
	claims := make([]entry.Claim, million+2)
	for i := range million {
		claims[i] = entry.Sighting("factory/heartbeat", body, "", time.Now())
	}
	claims[million] = entry.Sighting("factory/last", body, "", time.Now())
	claims[million+1] = entry.Sighting("factory/last", []byte("unique"), "", time.Now())
	must(l.client.Log(b.Context(), claims...))
	lookup := func(m receipt.Message) func() float64 {
		return func() float64 {
			start := time.Now()
			must(l.client.Receipt(b.Context(), m))
			return millis(start)
		}
	}
	got := inTurn(lookup(receipt.Message{Body: []byte("unique")}), lookup(receipt.Message{Body: body}), lookup(receipt.Message{Body: body, Topic: "factory/last"}),
		func() float64 {
			start := time.Now()
			must(l.client.Page(b.Context(), api.Query{Digest: sha256.Sum256(body)}, api.MaxPage))
			return millis(start)
		})
	figure("receipt of a digest logged once, ms", "%.1f", got[0])
	figure("logged a million times: first, last by topic, first page, ms", "%.1f, %.1f, %.1f", got[1], got[2], got[3])
}
