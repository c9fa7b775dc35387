package tap

import (
	"context"
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

const (
	// A batch costs the ledger about the same whatever its size. So each claim in
	// one earns a pause before the next: none to speak of when traffic is light,
	// and a few large batches a second when it is heavy.
	pausePerClaim = time.Millisecond
	maxPause      = 400 * time.Millisecond

	// A refusal may itself be logged, so asking again gets ever rarer.
	firstRefusalPause, maxRefusalPause = time.Second, 5 * time.Minute
)

// submit sends the spool to the ledger, a batch at a time and in order, until ctx
// ends. Only the disk can make it fail.
func (t *Tap) submit(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := t.submitNext(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (t *Tap) submitNext(ctx context.Context) error {
	s := t.spool.Load()
	b, err := s.Next(ctx)
	if err != nil {
		return err
	}
	next := time.Now().Add(min(time.Duration(b.Claims.Len())*pausePerClaim, maxPause))
	switch err := t.send(ctx, b); {
	case errors.Is(err, errCopied):
		if err := t.submitterNotice(ctx, EventSpoolCopied, "the ledger has other claims as batch %d of spool %s, so tap %s was copied or restored and may repeat earlier entries", b.Number, b.Spool, s.Name()); err != nil {
			return err
		}
		return s.Rename()
	case err != nil:
		return err
	}
	if b.Damaged > 0 {
		if err := t.submitterNotice(ctx, EventSpoolDamaged, "tap %s could not read %d bytes of its spool, and their claims are lost", s.Name(), b.Damaged); err != nil {
			return err
		}
	}
	if err := s.Done(); err != nil || b.More {
		return err
	}
	return sleep(ctx, time.Until(next))
}

// submitterNotice goes straight to the ledger if the disk is full. Only the
// submitter can make room, so it must not wait for any.
func (t *Tap) submitterNotice(ctx context.Context, event, format string, args ...any) error {
	n := t.announce(ctx, event, format, args...)
	var g spool.Group
	if err := g.Add(n); err != nil {
		return err
	}
	for backoff := (broker.Backoff{}); ; {
		if err := t.spool.Load().Append(&g); !errors.Is(err, spool.ErrNoRoom) {
			return err
		}
		if _, err := t.config.Ledger.Log(ctx, n); err == nil {
			return nil
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

var errCopied = errors.New("the spool's id has been used for other claims")

// send keeps trying. It never gives up on a batch, since whatever the ledger has
// against it can be put right while the batch waits.
func (t *Tap) send(ctx context.Context, b *spool.Batch) error {
	var backoff broker.Backoff
	for pause := firstRefusalPause; b.Claims.Len() > 0 && ctx.Err() == nil; {
		_, err := t.config.Ledger.LogBatch(ctx, b.Spool, b.Number, &b.Claims)
		refusal, refused := errors.AsType[*contracts.Refusal](err)
		switch {
		case err == nil:
			if t.ledgerErr.Swap(nil) != nil {
				t.log.Info("the ledger is taking the spool again")
			}
			return nil
		case ctx.Err() != nil:
		case refused && refusal.Code == contracts.CodeBatchConflict:
			return errCopied
		case refused:
			t.ledgerErr.Store(&err)
			t.log.Error("the ledger refuses the spool, which is kept", "error", err, "retry_in", pause)
			_ = sleep(ctx, pause)
			pause = min(2*pause, maxRefusalPause)
		default:
			if t.ledgerErr.Swap(&err) == nil {
				t.log.Warn("the ledger does not take the spool, which is kept", "error", err)
			}
			_ = backoff.Wait(ctx)
		}
	}
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
