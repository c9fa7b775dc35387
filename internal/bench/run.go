package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// Load says how hard and how long to write. A run ends at whichever of Duration
// and Entries it reaches first; zero means no such bound.
type Load struct {
	Duration time.Duration
	Entries  int
	// Rate is in entries a second. Zero is as fast as the ledger takes them.
	Rate int
	// Progress, if set, is told about once a second how many have been logged.
	Progress func(entries int)
}

// A Result is what a run measured.
type Result struct {
	Entries   int     `json:"entries"`
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"entries_per_second"`
	// P50 and P99 run from when a message was due until its batch was acknowledged
	// and a receipt from it had been fetched and verified. Only a run at a set
	// Rate has them.
	P50 float64 `json:"p50_ms,omitzero"`
	P99 float64 `json:"p99_ms,omitzero"`
	// Sample holds the messages whose receipts were verified at the end.
	Sample   [][]byte `json:"-"`
	Verified int      `json:"receipts_verified"`
}

// How a run writes: like a few busy taps, or like one that lingers briefly.
const (
	writers    = 8
	batchSize  = 8192
	linger     = 20 * time.Millisecond
	maxWaiting = 512
	sampleSize = 200
)

type run struct {
	*Traffic
	Load
	client  *api.Client
	start   time.Time
	spool   string
	batches atomic.Uint64

	mu        sync.Mutex
	logged    int
	reported  time.Time
	bodies    [][]byte
	latencies []time.Duration
}

// Run logs the traffic through the client.
func (t *Traffic) Run(ctx context.Context, client *api.Client, load Load) (Result, error) {
	if load.Duration <= 0 && load.Entries <= 0 {
		return Result{}, errors.New("a run needs a duration or a number of entries")
	}
	r := &run{Traffic: t, Load: load, client: client, start: time.Now(), spool: rand.Text()}
	write := r.flatOut
	if load.Rate > 0 {
		write = r.paced
	}
	if err := write(ctx); err != nil {
		return Result{}, err
	}
	elapsed := time.Since(r.start).Seconds()
	result := Result{Entries: r.logged, Seconds: elapsed, PerSecond: float64(r.logged) / elapsed}
	if slices.Sort(r.latencies); len(r.latencies) > 0 {
		percentile := func(p int) float64 { return r.latencies[(len(r.latencies)-1)*p/100].Seconds() * 1000 }
		result.P50, result.P99 = percentile(50), percentile(99)
	}
	mathrand.Shuffle(len(r.bodies), func(i, j int) { r.bodies[i], r.bodies[j] = r.bodies[j], r.bodies[i] })
	result.Sample = r.bodies[:min(len(r.bodies), sampleSize)]
	for _, body := range result.Sample {
		if err := t.Verify(ctx, client, body); err != nil {
			return Result{}, err
		}
		result.Verified++
	}
	return result, nil
}

// Verify finds a message of the traffic by its digest and verifies its receipt.
func (t *Traffic) Verify(ctx context.Context, client *api.Client, body []byte) error {
	want := receipt.LoggedUnsigned
	if t.signers != nil {
		want = receipt.Verified
	}
	verdict, err := client.Verify(ctx, receipt.Message{Body: body})
	if err == nil && verdict.Code != want {
		err = fmt.Errorf("an acknowledged message does not verify: %s", verdict.Reason)
	}
	return err
}

// room returns how many of n entries the run still has room for, after those begun.
func (r *run) room(begun, n int) int {
	if r.Duration > 0 && time.Since(r.start) > r.Duration && begun > 0 {
		return 0
	}
	if r.Entries > 0 {
		return max(min(n, r.Entries-begun), 0)
	}
	return n
}

func (r *run) flatOut(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	var begun atomic.Int64
	for range writers {
		g.Go(func() error {
			source := r.Source()
			for batch := new(entry.Batch); ; batch.Reset() {
				n := r.room(int(begun.Add(batchSize))-batchSize, batchSize)
				if n == 0 {
					return nil
				}
				body, err := fill(batch, source, n)
				if err != nil {
					return err
				}
				if err := r.log(ctx, batch, body); err != nil {
					return err
				}
			}
		})
	}
	return g.Wait()
}

// paced times each entry from when it was due, not from when it could be sent, so
// that a stall counts against every entry that it holds up.
func (r *run) paced(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(maxWaiting)
	due := func(i int) time.Time {
		return r.start.Add(time.Duration(float64(i) / float64(r.Rate) * float64(time.Second)))
	}
	source, ticker := r.Source(), time.NewTicker(linger)
	defer ticker.Stop()
	for begun := 0; r.room(begun, 1) > 0 && ctx.Err() == nil; <-ticker.C {
		arrived := int(time.Since(r.start).Seconds()*float64(r.Rate)) + 1
		first, n := begun, r.room(begun, min(arrived-begun, batchSize))
		if n == 0 {
			continue
		}
		begun += n
		batch := new(entry.Batch)
		body, err := fill(batch, source, n)
		if err != nil {
			return errors.Join(err, g.Wait())
		}
		g.Go(func() error {
			if err := r.log(ctx, batch, body); err != nil {
				return err
			}
			err := r.Verify(ctx, r.client, body)
			done := time.Now()
			r.mu.Lock()
			defer r.mu.Unlock()
			for i := range n {
				r.latencies = append(r.latencies, done.Sub(due(first+i)))
			}
			return err
		})
	}
	interrupted := ctx.Err()
	return cmp.Or(g.Wait(), interrupted)
}

// fill adds n claims, of which the last is of the real message that it returns.
func fill(batch *entry.Batch, source *Source, n int) (body []byte, err error) {
	now := time.Now()
	for range n - 1 {
		if err := batch.Add(source.Next(now)); err != nil {
			return nil, err
		}
	}
	body, claim, err := source.message(now)
	if err != nil {
		return nil, err
	}
	return body, batch.Add(claim)
}

func (r *run) log(ctx context.Context, batch *entry.Batch, body []byte) error {
	if _, err := r.client.LogBatch(ctx, r.spool, r.batches.Add(1), batch); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logged += batch.Len()
	r.bodies = append(r.bodies, body)
	if r.Progress != nil && time.Since(r.reported) >= time.Second && time.Since(r.start) >= time.Second {
		r.reported = time.Now()
		r.Progress(r.logged)
	}
	return nil
}
