package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// A cut names the next batch. Once Count is set, the first so many claims may have
// been sent under that name, and the ledger logs them once however often they are.
type cut struct {
	Spool  string `json:"spool"`
	Number uint64 `json:"number"`
	Count  int    `json:"count,omitzero"`
}

func (r *Relay) encode(m *entry.Message) ([]byte, error) {
	if err := r.config.Keyring.Conceal(m); err != nil {
		return nil, err
	}
	return m.AppendClaim(nil)
}

// submit sends the claims to the ledger, a batch at a time and in order.
func (r *Relay) submit(ctx context.Context) error {
	// A batch costs the ledger about the same whatever its size, so a large one
	// earns a pause, in which the next grows.
	const pausePerClaim, maxPause = time.Millisecond, 400 * time.Millisecond
	for r.await(ctx, func() bool { return r.unlogged > 0 }) == nil {
		began := time.Now()
		count, err := r.submitNext(ctx)
		if err != nil {
			return err
		}
		_ = sleep(ctx, time.Until(began.Add(min(time.Duration(count)*pausePerClaim, maxPause))))
	}
	return nil
}

func (r *Relay) submitNext(ctx context.Context) (count int, err error) {
	// So many of the largest agreements stay within what one batch may meter.
	const maxAgreements = 32
	var next cut
	if err := r.db.View(func(tx *bolt.Tx) (err error) { next, err = cursor.get(tx); return err }); err != nil {
		return 0, err
	}
	pending, err := claims.head(r.db, entry.MaxBatchClaims, entry.MaxBatchBytes)
	if err != nil {
		return 0, err
	}
	if next.Count > 0 {
		pending = pending[:min(next.Count, len(pending))]
	}
	var batch entry.Batch
	named := map[uint64]bool{}
	for _, c := range pending {
		if err := batch.AddEncoded(c.value); errors.Is(err, entry.ErrBatchFull) {
			break
		} else if err != nil {
			return 0, err
		}
		if id, _, number := entry.Encoded(c.value).Delivery(); number != 0 {
			named[id] = true
		}
		if len(named) == maxAgreements {
			break
		}
	}
	next.Count = batch.Len()
	save := func(c cut, through uint64) error {
		return r.db.Update(func(tx *bolt.Tx) error { return errors.Join(cursor.put(tx, c), claims.drop(tx, through)) })
	}
	if err := save(next, 0); err != nil {
		return 0, err
	}
	switch err := r.logBatch(ctx, next, &batch); {
	case errors.Is(err, errCopied):
		r.log.Error("the relay's directory was copied or restored: messages may be delivered again, and some not billed")
		return 0, save(cut{Spool: rand.Text(), Number: 1}, 0)
	case err != nil:
		return 0, err
	}
	if err := save(cut{Spool: next.Spool, Number: next.Number + 1}, pending[next.Count-1].key); err != nil {
		return 0, err
	}
	r.update(func() {
		r.unlogged -= next.Count
		r.news.reread(slices.Collect(maps.Keys(named))...) // For their meters.
	})
	return next.Count, nil
}

var errCopied = errors.New("the batch's name has been used for other claims")

// logBatch never gives up on a batch: whatever the ledger has against it can be put
// right while it waits.
func (r *Relay) logBatch(ctx context.Context, c cut, batch *entry.Batch) error {
	// A refusal may itself be logged, so asking again gets ever rarer.
	afterRefusal := time.Second
	for pause, warned := (broker.Backoff{}), false; ; warned = true {
		_, err := r.config.Ledger.LogBatch(ctx, c.Spool, c.Number, batch)
		refusal, refused := errors.AsType[*contracts.Refusal](err)
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case refused && refusal.Code == contracts.CodeBatchConflict:
			return errCopied
		case refused:
			r.log.Error("the ledger refuses the deliveries' claims, which are kept", "error", err, "retry_in", afterRefusal)
			_ = sleep(ctx, afterRefusal)
			afterRefusal = min(2*afterRefusal, 5*time.Minute)
		case !warned:
			r.log.Warn("the ledger does not take the deliveries' claims, which are kept", "error", err)
		}
		_ = pause.Wait(ctx)
	}
}
