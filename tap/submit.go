package tap

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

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
func (t *Tap) submit(ctx context.Context) (err error) {
	s := submitter{Tap: t}
	if s.aside, err = t.spool.Load().Annex(asideDir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.aside.Close()) }()
	group, running := errgroup.WithContext(ctx)
	repeat := func(step func(context.Context) error) {
		group.Go(func() error {
			for running.Err() == nil {
				if err := step(running); err != nil && running.Err() == nil {
					return err
				}
			}
			return nil
		})
	}
	repeat(func(ctx context.Context) error {
		_, err := s.submitNext(ctx, t.spool.Load())
		return err
	})
	repeat(s.review)
	return group.Wait()
}

// A submitter drains the tap's spool, and the one of claims that it has set aside.
type submitter struct {
	*Tap
	aside *spool.Spool
	// outside is a scope that covers nothing in aside, or nil if none is known.
	outside atomic.Pointer[[]string]
}

// submitNext returns how many bytes of the spool it has dealt with, at least.
func (t *submitter) submitNext(ctx context.Context, s *spool.Spool) (int, error) {
	b, err := s.Next(ctx)
	if err != nil {
		return 0, err
	}
	next := time.Now().Add(min(time.Duration(b.Claims.Len())*pausePerClaim, maxPause))
	part, err := t.send(ctx, s, b)
	switch {
	case errors.Is(err, errCopied):
		if err := t.submitterNotice(ctx, EventSpoolCopied, "the ledger has other claims as batch %d of spool %s, so tap %s was copied or restored and may repeat earlier entries", b.Number, b.Spool, t.spool.Load().Name()); err != nil {
			return 0, err
		}
		return 0, s.Rename()
	case err != nil:
		return 0, err
	}
	if b.Damaged > 0 {
		if err := t.submitterNotice(ctx, EventSpoolDamaged, "tap %s could not read %d bytes of its spool, and their claims are lost", t.spool.Load().Name(), b.Damaged); err != nil {
			return 0, err
		}
	}
	if part != nil {
		err = t.setAside(ctx, s, part)
	} else {
		err = s.Done()
	}
	if err == nil && !b.More {
		err = sleep(ctx, time.Until(next))
	}
	return b.Claims.Size() + b.Damaged, err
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
// against it can be put right while the batch waits. If only a part was logged, it
// returns the division.
func (t *submitter) send(ctx context.Context, from *spool.Spool, b *spool.Batch) (*division, error) {
	var backoff broker.Backoff
	for pause := firstRefusalPause; b.Claims.Len() > 0 && ctx.Err() == nil; {
		part, err := t.offer(ctx, from, b)
		refusal, refused := errors.AsType[*contracts.Refusal](err)
		switch {
		case err == nil:
			if t.ledgerErr.Swap(nil) != nil {
				t.log.Info("the ledger is taking the spool again")
			}
			return part, nil
		case ctx.Err() != nil:
		case refused && refusal.Code == contracts.CodeBatchConflict:
			return nil, errCopied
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
	return nil, ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
