package bench_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/bench"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestRunCountsWhatIsOnTheLedger(t *testing.T) {
	ledger := ledgertest.Start(t, 1)
	client := must(ledger.Client("factory"))
	signed := must(bench.NewTraffic("factory", true))
	if _, err := signed.Run(t.Context(), client, bench.Load{Entries: 10}); err == nil || !strings.Contains(err.Error(), "unknown key") {
		t.Fatalf("a run whose receipts do not verify: %v", err)
	}
	must(0, signed.Register(t.Context(), client, "factory"))

	for _, load := range []bench.Load{{Entries: 10_000}, {Entries: 300, Rate: 5000}} {
		before := ledger.Node(0).Status().Size
		got := must(signed.Run(t.Context(), client, load))
		// Each batch logs its statement, and gives one message to the sample.
		if grown := int(ledger.Node(0).Status().Size - before); got.Entries != load.Entries || grown != got.Entries+got.Verified {
			t.Errorf("%+v: the log grew by %d, and the run reports %d entries and %d receipts", load, grown, got.Entries, got.Verified)
		}
		if timed := got.P50 > 0 && got.P99 >= got.P50; timed != (load.Rate > 0) {
			t.Errorf("%+v: p50 %f, p99 %f", load, got.P50, got.P99)
		}
	}
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "bench"))
	defer os.RemoveAll(dir)
	ledger := must(networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1}))
	defer ledger.Close()

	traffic := must(bench.NewTraffic("factory", false))
	result := must(traffic.Run(ctx, must(ledger.Client("factory")), bench.Load{Entries: 1000}))
	fmt.Println(result.Entries, "entries")
	// Output: 1000 entries
}

// BenchmarkLedger is for profiles: all nodes and the client are in this process.
func BenchmarkLedger(b *testing.B) {
	for _, validators := range []int{1, 4} {
		for name, load := range map[string]bench.Load{"flat-out": {}, "paced": {Rate: 5000}} {
			b.Run(fmt.Sprintf("%d/%s", validators, name), func(b *testing.B) {
				client, traffic := must(ledgertest.Start(b, validators).Client("factory")), must(bench.NewTraffic("factory", true))
				must(0, traffic.Register(b.Context(), client, "factory"))
				load.Entries = b.N
				b.ResetTimer()
				result := must(traffic.Run(b.Context(), client, load))
				b.ReportMetric(result.PerSecond, "entries/s")
				b.ReportMetric(result.P50, "p50-ms")
				b.ReportMetric(result.P99, "p99-ms")
			})
		}
	}
}
