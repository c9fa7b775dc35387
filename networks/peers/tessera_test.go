package peers

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/bench"
)

// tesseraRate appends the same entries that Counterfoil logs to Tessera, in this
// process, and counts those under a published checkpoint.
func tesseraRate(b *testing.B, signed bool, batch uint, d time.Duration) float64 {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	dir := b.TempDir()
	defer os.RemoveAll(dir)
	key, _, err := note.GenerateKey(rand.Reader, "bench")
	options := tessera.NewAppendOptions().WithCheckpointSigner(must(note.NewSigner(must(key, err)))).
		WithBatching(batch, 20*time.Millisecond).WithPushback(1 << 20).WithCheckpointInterval(100 * time.Millisecond)
	appender, shutdown, reader, err := tessera.NewAppender(ctx, must(posix.New(ctx, posix.Config{Path: dir})), options)
	must(0, err)
	awaiter := tessera.NewPublicationAwaiter(ctx, reader.ReadCheckpoint, 10*time.Millisecond)
	traffic, standing := must(bench.NewTraffic("factory", signed)), map[bool]entry.Standing{true: entry.Good}[signed]

	var wg sync.WaitGroup
	var logged atomic.Int64
	start := time.Now()
	for range 4 {
		wg.Go(func() {
			source, futures := traffic.Source(), make([]tessera.IndexFuture, batch)
			var claim []byte
			for time.Since(start) < d {
				now := time.Now()
				for i := range futures {
					claim = must(source.Next(now).AppendClaim(claim[:0]))
					futures[i] = appender.Add(ctx, tessera.NewEntry(entry.AppendObserved(make([]byte, 0, len(claim)+20), now, "factory", standing, claim)))
				}
				for _, future := range futures {
					must(future())
				}
				logged.Add(int64(batch))
			}
			_, _, err := awaiter.Await(ctx, futures[batch-1])
			must(0, err)
		})
	}
	wg.Wait()
	rate := float64(logged.Load()) / time.Since(start).Seconds()
	must(0, shutdown(ctx))
	return rate
}

// tunedBatch returns the batch size at which Tessera is fastest here.
func tunedBatch(b *testing.B) (best uint) {
	var fastest float64
	for _, batch := range []uint{1 << 8, 1 << 10, 1 << 12, 1 << 14} {
		if rate := tesseraRate(b, false, batch, window/2); rate > fastest {
			best, fastest = batch, rate
		}
	}
	return best
}
