package peers

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/bench"
)

// BenchmarkAgreements compares a ledger that has 10,000 active agreements, each
// over all the traffic's topics, with one that has none.
func BenchmarkAgreements(b *testing.B) {
	none, many := startLedger(b, 1, true), startLedger(b, 1, true)
	ids := many.agree(10_000)
	rate := func(l *ledger) func() float64 {
		return func() float64 { return l.run(bench.Load{Duration: window / 2}).PerSecond }
	}
	rates := inTurn(rate(none), rate(many))
	figure("with no agreements and with 10,000, entries/s", "%.0f, %.0f", rates[0], rates[1])
	atLeast("with 10,000 agreements / with none", rates[1]/rates[0], 0.8)

	// An observer numbers its deliveries in the log's order, so it sends one batch at a time.
	numbers, source, spool, batches := map[uint64]uint64{}, many.traffic.Source(), rand.Text(), uint64(0)
	deliver := func(under []uint64) func() float64 {
		return func() float64 {
			sent, start := 0, time.Now()
			for batch := new(entry.Batch); time.Since(start) < window/3; batch.Reset() {
				for ; batch.Len() < 8192; sent++ {
					claim := source.Next(time.Now())
					if under != nil {
						id := under[sent%len(under)]
						numbers[id]++
						claim.Agreement, claim.Number = id, numbers[id]
					}
					must(0, batch.Add(claim))
				}
				batches++
				must(many.client.LogBatch(b.Context(), spool, batches, batch))
			}
			return float64(sent) / time.Since(start).Seconds()
		}
	}
	rates = inTurn(deliver(nil), deliver(ids[:100]), deliver(ids))
	if billed := must(many.client.Agreement(b.Context(), ids[0])).Meter.Billed; billed != numbers[ids[0]] {
		b.Fatalf("%d of %d deliveries were billed", billed, numbers[ids[0]])
	}
	figure("one observer: unmetered, metered over 100 agreements, over 10,000, entries/s", "%.0f, %.0f, %.0f", rates[0], rates[1], rates[2])
}

func (l *ledger) agree(count int) (ids []uint64) {
	terms := contracts.Terms{Topics: []string{"factory/bench/#"}, To: []string{"recycler"}, Purpose: "benchmark", DurationSeconds: 3600, Observer: "factory"}
	var offers, acceptances []contracts.Body
	for range count {
		offers = append(offers, contracts.Offer{Terms: terms})
	}
	for _, ack := range must(l.client.SubmitAll(l.b.Context(), offers)) {
		ids, acceptances = append(ids, ack.Index), append(acceptances, contracts.Accept{Agreement: ack.Index, Hash: terms.Hash()})
	}
	must(must(l.Client("recycler")).SubmitAll(l.b.Context(), acceptances))
	return ids
}
