package tunnel

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

const (
	// maxUnlogged is how many bytes of claims may await the ledger before calls are refused.
	maxUnlogged = 256 << 20
	// farewell is how long a closing Worker tries to log the rest.
	farewell = 5 * time.Second
)

// A logbook gets claims onto the ledger, once each, by way of a spool.
type logbook struct {
	spool  *spool.Spool
	ledger *api.Client
	log    *slog.Logger
	stop   context.CancelFunc
	tasks  sync.WaitGroup
}

// openLogbook calls failed if the disk does.
func openLogbook(dir string, ledger *api.Client, log *slog.Logger, failed func(error)) (*logbook, error) {
	s, err := spool.Open(dir, ledger.Ledger(), maxUnlogged)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	b := &logbook{spool: s, ledger: ledger, log: log, stop: stop}
	b.tasks.Go(func() {
		for ctx.Err() == nil {
			if err := b.submitNext(ctx); err != nil && ctx.Err() == nil {
				failed(err)
				return
			}
		}
	})
	return b, nil
}

// add returns once the claim to have seen a verified message is on disk.
func (b *logbook) add(onTopic string, body []byte, derivedFrom *digest) error {
	claim := entry.Sighting(onTopic, body, "", time.Now())
	claim.Checked, claim.DerivedFrom = entry.CheckedGood, derivedFrom
	var g spool.Group
	if err := g.Add(claim); err != nil {
		return err
	}
	return b.spool.Append(&g)
}

// admit is add for the start of a call, which a full spool refuses.
func (b *logbook) admit(onTopic string, body []byte, derivedFrom *digest) bool {
	err := errors.New("too much awaits the ledger")
	if !b.spool.Full() {
		err = b.add(onTopic, body, derivedFrom)
	}
	if err != nil {
		b.log.Error("refusing a call that cannot be logged", "error", err)
	}
	return err == nil
}

// submitNext never gives up on a batch: whatever the ledger has against it can be put
// right while it waits.
func (b *logbook) submitNext(ctx context.Context) error {
	next, err := b.spool.Next(ctx)
	if err != nil {
		return err
	}
	if next.Damaged > 0 {
		b.log.Error("part of the spool is unreadable, and its calls will not be logged", "bytes", next.Damaged)
	}
	for pause, warned := (broker.Backoff{}), false; next.Claims.Len() > 0; warned = true {
		_, err := b.ledger.LogBatch(ctx, next.Spool, next.Number, &next.Claims)
		if err == nil {
			break
		}
		refusal, refused := errors.AsType[*contracts.Refusal](err)
		if refused && refusal.Code == contracts.CodeBatchConflict { // The directory was copied.
			return b.spool.Rename()
		}
		if !warned && ctx.Err() == nil {
			b.log.Warn("the ledger does not take the calls' claims, which are kept", "error", err)
		}
		if refused { // A refusal may itself be logged, so it is not courted often.
			select {
			case <-time.After(time.Minute):
			case <-ctx.Done():
			}
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return b.spool.Done()
}

func (b *logbook) close() {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	if b.spool.Flush(ctx) != nil {
		b.log.Warn("some calls are not logged yet: start the worker again to log them", "bytes", b.spool.Pending())
	}
	b.stop()
	b.tasks.Wait()
	if err := b.spool.Close(); err != nil {
		b.log.Error("closing the spool", "error", err)
	}
}
