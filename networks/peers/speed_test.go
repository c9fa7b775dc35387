package peers

import (
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/bench"
)

func BenchmarkThroughput(b *testing.B) {
	batch := tunedBatch(b)
	perMessage, _ := stock(b, 0)
	figure("CometBFT, a transaction per message, entries/s", "%.0f", perMessage)
	for _, kind := range []string{"signed", "unsigned"} {
		var peak float64
		ours := func(validators int) func() float64 {
			return func() float64 {
				l := startLedger(b, validators, kind == "signed")
				defer l.close()
				rate := l.run(bench.Load{Duration: window}).PerSecond
				peak = max(peak, l.peakMiB())
				return rate
			}
		}
		rates := inTurn(func() float64 { return tesseraRate(b, kind == "signed", batch, window) }, ours(1), ours(4))
		figure(kind+": Tessera, entries/s", "%.0f (batches of %d)", rates[0], batch)
		figure(kind+": 1 validator, entries/s", "%.0f", rates[1])
		figure(kind+": 4 validators, entries/s", "%.0f", rates[2])
		atLeast(kind+": 1 validator / Tessera", rates[1]/rates[0], 3)
		atLeast(kind+": 4 validators / Tessera", rates[2]/rates[0], 1)
		atLeast(kind+": 4 validators / a transaction per message", rates[2]/perMessage, 30)
		atMost(kind+": peak memory of a node, MiB", peak, 512)
	}
}

func BenchmarkTimeToReceipt(b *testing.B) {
	_, stockP50 := stock(b, 500)
	l, load := startLedger(b, 4, true), bench.Load{Duration: 2 * window, Rate: 5000}
	up := l.run(load)
	l.stop(3)
	down := l.run(load)
	figure("stock CometBFT at 500/s, p50 ms", "%.0f", stockP50)
	figure("4 validators at 5,000/s, p50 and p99 ms", "%.1f, %.1f", up.P50, up.P99)
	figure("the same with one down", "%.1f, %.1f", down.P50, down.P99)
	atMost("p50 / stock CometBFT's", up.P50/stockP50, 0.125)
	atMost("p99 / p50", up.P99/up.P50, 4)
	atMost("p50 with one down / with all up", down.P50/up.P50, 5)
}

// BenchmarkVerify verifies real receipts from a log of a million entries.
func BenchmarkVerify(b *testing.B) {
	l := startLedger(b, 1, true)
	bodies := l.run(bench.Load{Entries: 1_000_000}).Sample
	receipts := make([]*receipt.Receipt, len(bodies))
	for i, body := range bodies {
		receipts[i] = must(l.client.Receipt(b.Context(), receipt.Message{Body: body}))
	}
	l.close()
	verifier := receipt.NewVerifier(l.Trust())
	public, private, _ := ed25519.GenerateKey(nil)
	signature := ed25519.Sign(private, bodies[0][:200])
	micros := func(verify func(i int) bool) func() float64 {
		return func() float64 {
			const n = 10_000
			start := time.Now()
			for i := range n {
				if !verify(i % len(bodies)) {
					panic(fmt.Sprint("message ", i, " does not verify"))
				}
			}
			return millis(start) * 1000 / n
		}
	}
	times := inTurn(
		micros(func(int) bool { return ed25519.Verify(public, bodies[0][:200], signature) }),
		micros(func(i int) bool {
			return verifier.Verify(receipt.Message{Body: bodies[i]}, receipts[i]).Code == receipt.Verified
		}))
	figure("bare Ed25519, and a message with its proof, µs", "%.0f, %.0f", times[0], times[1])
	atMost("verifying / bare Ed25519", times[1]/times[0], 2.5)
}
