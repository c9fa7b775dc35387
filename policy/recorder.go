package policy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A BatchLogger, such as an [api.Client], returns once a batch is on the ledger. It
// logs a batch once, however often it is given that spool and number.
type BatchLogger interface {
	LogBatch(ctx context.Context, spool string, number uint64, b *entry.Batch) (*api.Ack, error)
}

// RecorderConfig says how decisions reach the ledger.
type RecorderConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Client signs the batches, and is their observer.
	Client BatchLogger
	// Interval is how long repeats are folded before they are logged. Zero means 5 s.
	Interval time.Duration
	// Logger is told when logging fails. Nil discards that.
	Logger *slog.Logger
}

// Limits on the records that wait to be logged. Past the first two, a subject's
// decisions are folded whatever their resource; past the last, they are only
// counted. So one subject's flood does not push out another's decisions.
const (
	maxDetailedEach = 1024
	maxDetailed     = 16 << 10
	maxWaiting      = 32 << 10
)

// The events of the notices that a [Recorder] logs.
const (
	// EventUnknownNames counts the requests of names that are not on the ledger.
	// They may be mistyped passwords, and are never kept.
	EventUnknownNames = "unknown-names"
	// EventDecisionsLost counts decisions that could not be kept.
	EventDecisionsLost = "decisions-lost"
)

const (
	defaultInterval = 5 * time.Second
	// lastFlush is how long a recorder that is stopping waits for the ledger.
	lastFlush = 5 * time.Second
)

// Counts are the decisions that a [Recorder] has been given, by what became of them.
type Counts struct {
	Logged, Waiting uint64
	// Unknown were for names that are not on the ledger. Lost could not be kept.
	Unknown, Lost uint64
}

// A Recorder logs decisions in batches, with repeats folded. It holds them in
// memory until then, so a crash loses those that wait. It is safe for concurrent use.
type Recorder struct {
	cfg RecorderConfig

	mu sync.Mutex
	// waiting is keyed by decisions that have no times and no count.
	waiting  map[entry.Decision]*entry.Decision
	detailed map[string]int // by subject
	counts   Counts

	// flushing guards the rest.
	flushing sync.Mutex
	// noticed are the counts that notices have told of.
	noticed Counts
	sealed  []sealed
	spool   string
	number  uint64
}

// A sealed batch is sent unchanged, under one number, until it is acknowledged.
// So it is logged once, even if an answer is lost.
type sealed struct {
	batch     *entry.Batch
	number    uint64
	decisions uint64
}

// NewRecorder returns a recorder, which logs nothing until it is run or flushed.
func NewRecorder(cfg RecorderConfig) *Recorder {
	if cfg.Interval <= 0 {
		cfg.Interval = defaultInterval
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return &Recorder{cfg: cfg, waiting: map[entry.Decision]*entry.Decision{}, detailed: map[string]int{}, spool: rand.Text()}
}

// Record notes a decision, without the request's context. It never waits for the ledger.
func (r *Recorder) Record(request api.AccessRequest, d api.Decision) {
	resource := request.Resource
	if canonical, err := topic.ParsePattern(resource); err == nil {
		resource = canonical
	}
	key := entry.Decision{
		Subject: request.Subject, Action: wordOr(request.Action), Kind: wordOr(cmp.Or(request.Kind, api.KindTopic)),
		Resource: clip(resource, entry.MaxResource), Permit: d.Permit, Code: wordOr(d.Code), Reason: clip(d.Reason, entry.MaxDetail),
		Agreement: d.Agreement, Contract: d.Contract, Policy: clip(d.Policy, entry.MaxField),
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.Code == api.DenyUnknownSubject {
		r.counts.Unknown++
		return
	}
	if r.waiting[key] == nil {
		if r.detailed[key.Subject] < maxDetailedEach && len(r.waiting) < maxDetailed {
			r.detailed[key.Subject]++
		} else {
			key.Resource, key.Reason, key.Agreement, key.Contract = "#", "too many different requests to list each", 0, 0
		}
	}
	now := time.Now().Round(0)
	record := r.waiting[key]
	if record == nil {
		if len(r.waiting) == maxWaiting {
			r.counts.Lost++
			return
		}
		record = new(key)
		record.First, r.waiting[key] = now, record
	}
	if now.After(record.Last) {
		record.Last = now
	}
	record.Count++
	r.counts.Waiting++
}

// wordOr returns a word that an entry can hold.
func wordOr(word string) string {
	for i, c := range word {
		if i == 63 || (c < 'a' || c > 'z') && (c != '-' || i == 0) {
			return "other"
		}
	}
	return cmp.Or(word, "other")
}

// Counts returns the totals so far.
func (r *Recorder) Counts() Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts
}

// Run flushes at each interval until ctx ends, and then once more.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(r.cfg.Interval)
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			err := r.Flush(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				r.cfg.Logger.Warn("decisions cannot be logged for now", "error", err)
			}
			failing = err != nil
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastFlush)
	defer cancel()
	if err := r.Flush(ctx); err != nil {
		r.cfg.Logger.Error("stopping with decisions that are not logged", "decisions", r.Counts().Waiting, "error", err)
	}
}

// Start runs the recorder in the background. Stop returns after its last flush.
func (r *Recorder) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	return func() { cancel(); running.Wait() }
}

// Flush logs what has been recorded. After an error, it is kept for the next call.
func (r *Recorder) Flush(ctx context.Context) error {
	r.flushing.Lock()
	defer r.flushing.Unlock()
	// Nothing more is sealed while the ledger is down, so repeats go on folding.
	if err := r.send(ctx); err != nil {
		return err
	}
	return errors.Join(r.seal(), r.send(ctx))
}

func (r *Recorder) send(ctx context.Context) error {
	for len(r.sealed) > 0 {
		next := r.sealed[0]
		if _, err := r.cfg.Client.LogBatch(ctx, r.spool, next.number, next.batch); err != nil {
			return err
		}
		r.sealed = slices.Delete(r.sealed, 0, 1)
		r.mu.Lock()
		r.counts.Waiting -= next.decisions
		r.counts.Logged += next.decisions
		r.mu.Unlock()
	}
	return nil
}

// seal turns all that waits into batches.
func (r *Recorder) seal() (failure error) {
	r.mu.Lock()
	records := slices.Collect(maps.Values(r.waiting))
	clear(r.waiting)
	clear(r.detailed)
	r.mu.Unlock()
	slices.SortFunc(records, func(a, b *entry.Decision) int { return a.First.Compare(b.First) })
	for _, record := range records {
		if err := r.add(record, record.Count); err != nil {
			failure = err
			r.mu.Lock()
			r.counts.Waiting -= record.Count
			r.counts.Lost += record.Count
			r.mu.Unlock()
		}
	}
	counts, before := r.Counts(), r.noticed
	r.noticed = counts
	return errors.Join(failure,
		r.notice(EventUnknownNames, counts.Unknown-before.Unknown, "requests were denied for names that are not on the ledger"),
		r.notice(EventDecisionsLost, counts.Lost-before.Lost, "decisions could not be kept"),
	)
}

func (r *Recorder) notice(event string, count uint64, what string) error {
	if count == 0 {
		return nil
	}
	return r.add(&entry.Notice{Seen: time.Now(), Event: event, Detail: fmt.Sprintf("%d %s", count, what)}, 0)
}

func (r *Recorder) add(claim entry.Claim, decisions uint64) error {
	if len(r.sealed) > 0 {
		last := &r.sealed[len(r.sealed)-1]
		if err := last.batch.Add(claim); err == nil {
			last.decisions += decisions
			return nil
		}
	}
	batch := new(entry.Batch)
	if err := batch.Add(claim); err != nil {
		return err
	}
	r.number++
	r.sealed = append(r.sealed, sealed{batch, r.number, decisions})
	return nil
}
