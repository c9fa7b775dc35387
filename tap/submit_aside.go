package tap

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// asideDir is the spool of claims whose topics are outside the tap's scope. The ledger
// refuses any batch that has one, so a single publisher could hold up all the others.
const asideDir = "aside"

// A division is a batch, split by a scope.
type division struct {
	scope  []string
	within entry.Batch
	strays []entry.Encoded
}

func divide(claims *entry.Batch, scope []string) (*division, error) {
	d := &division{scope: scope}
	for c := range claims.All() {
		covers := func(pattern string) bool { return topic.Match(pattern, string(c.Topic())) }
		if len(scope) > 0 && c.Kind() == entry.KindMessage && !slices.ContainsFunc(scope, covers) {
			d.strays = append(d.strays, c)
		} else if err := d.within.AddEncoded(c); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// offer logs a batch or, if it strays, the part within the scope. The part takes the
// batch's own number, so the ledger never has both. That is also why a conflict may
// mean only that the part was logged before a crash.
func (t *submitter) offer(ctx context.Context, from *spool.Spool, b *spool.Batch) (*division, error) {
	ledger := t.config.Ledger
	_, whole := ledger.LogBatch(ctx, b.Spool, b.Number, &b.Claims)
	if r, refused := errors.AsType[*contracts.Refusal](whole); !refused || r.Code != contracts.CodeOutOfScope && r.Code != contracts.CodeBatchConflict {
		return nil, whole
	}
	self, err := ledger.Self(ctx)
	if err != nil {
		return nil, err
	}
	part, err := divide(&b.Claims, self.Scope)
	if err != nil || len(part.strays) == 0 {
		return nil, cmp.Or(err, whole)
	}
	if from != t.aside && t.aside.Full() {
		t.log.Error("too much has been set aside, and the spool waits: widen the tap's scope", "bytes", t.aside.Pending())
		if err := t.aside.AwaitRoom(ctx); err != nil {
			return nil, err
		}
	}
	if part.within.Len() > 0 {
		_, err = ledger.LogBatch(ctx, b.Spool, b.Number, &part.within)
	}
	return part, err
}

// setAside keeps the strays, and only then lets go of their batch. A crash between
// the two sets them aside twice.
func (t *submitter) setAside(ctx context.Context, from *spool.Spool, part *division) error {
	if _, said := t.raised.LoadOrStore([2]string{EventOutOfScope}, true); !said {
		if err := t.submitterNotice(ctx, EventOutOfScope, "tap %s has seen messages outside its scope, and keeps them until an admin widens it", t.spool.Load().Name()); err != nil {
			return err
		}
	}
	var g spool.Group
	for i, c := range part.strays {
		if err := g.AddEncoded(c); err != nil {
			return err
		}
		if g.Full() || i == len(part.strays)-1 {
			if err := t.write(ctx, func() error { return t.aside.Append(&g) }); err != nil {
				return err
			}
		}
	}
	if known := t.outside.Load(); known != nil && !slices.Equal(*known, part.scope) {
		t.outside.Store(nil)
	}
	if err := from.Done(); err != nil {
		return err
	}
	return from.Settle()
}

// review goes once through what was set aside, if the scope has changed. What still
// strays goes to the back.
func (t *submitter) review(ctx context.Context) error {
	if err := sleep(ctx, t.config.Watch); err != nil || t.aside.Pending() == 0 {
		return err
	}
	self, err := t.config.Ledger.Self(ctx)
	if known := t.outside.Load(); err != nil || known != nil && slices.Equal(*known, self.Scope) {
		return nil //nolint:nilerr // the ledger is away, and is asked again
	}
	t.outside.Store(&self.Scope)
	for left := t.aside.Pending(); left > 0 && t.aside.Pending() > 0; {
		done, err := t.submitNext(ctx, t.aside)
		if err != nil {
			return err
		}
		left -= int64(done)
	}
	if t.aside.Pending() == 0 {
		t.lower(EventOutOfScope, "")
	}
	return nil
}
