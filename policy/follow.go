package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

// FollowConfig says where an engine gets its facts.
type FollowConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Client is shown every grant and policy if its key is a broker's or an
	// auditor's, and otherwise those of its own member.
	Client *api.Client
	// Dir keeps the facts, so that a process can start while the ledger is down.
	// Only one process may use it. If it is empty, nothing is kept.
	Dir string
	// StaleAfter is [DefaultStaleAfter] if it is zero.
	StaleAfter time.Duration
	// Logger is told when contact is lost and regained. Nil discards that.
	Logger *slog.Logger
}

const (
	// startPatience is how long a process that has saved facts waits for fresh ones.
	startPatience = 5 * time.Second
	retryAfter    = 500 * time.Millisecond
	// leastPause keeps a node that answers at once from being asked in a tight loop.
	leastPause = 10 * time.Millisecond
	// renewEvery bounds how long agreements that have ended stay in memory.
	renewEvery = 24 * time.Hour
)

// Follow returns an engine that follows the ledger until ctx ends or it is closed.
// If the ledger does not answer, it starts from the saved facts, which count as
// stale. With neither, it fails.
func Follow(ctx context.Context, cfg FollowConfig) (*Engine, error) {
	if cfg.Client == nil || cfg.StaleAfter < 0 {
		return nil, errors.New("following the ledger needs a client, and a StaleAfter that is not negative")
	}
	f := &follower{
		client: cfg.Client, engine: New(cfg.StaleAfter), renewed: time.Now(),
		logger: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
	}
	if cfg.Dir != "" {
		var err error
		if f.journal, err = openJournal(cfg.Dir, cfg.Client.Ledger()); err != nil {
			return nil, err
		}
		if err := f.journal.replay(f.restore); err != nil {
			f.logger.Warn("some of the saved facts cannot be used", "error", err)
		}
	}
	if err := f.start(ctx); err != nil {
		return nil, errors.Join(err, f.journal.close())
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	f.engine.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		f.run(ctx)
		if err := f.journal.close(); err != nil {
			f.logger.Error("closing the saved facts", "error", err)
		}
	}()
	return f.engine, nil
}

type follower struct {
	client  *api.Client
	engine  *Engine
	logger  *slog.Logger
	journal *journal // nil if nothing is kept
	cursor  api.FactsCursor
	// renewed is when the whole of the facts last came.
	renewed time.Time
	lost    bool
}

func (f *follower) restore(saved *api.Facts) {
	saved.AsOf = time.Time{} // Nothing says what has happened since.
	f.engine.Apply(saved)
	f.cursor = saved.FactsCursor
}

func (f *follower) start(ctx context.Context) error {
	if f.cursor.Size == 0 {
		if err := f.step(ctx); err != nil {
			return fmt.Errorf("there are no saved facts to decide by, and the ledger gave none: %w", err)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	f.report(f.step(ctx))
	return nil
}

func (f *follower) run(ctx context.Context) {
	for {
		pause := leastPause
		err := f.step(ctx)
		if ctx.Err() != nil {
			return
		}
		if f.report(err); err != nil {
			pause = retryAfter
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (f *follower) report(err error) {
	switch {
	case err != nil && !f.lost:
		f.logger.Warn("the ledger does not answer; once the facts are stale, members keep only their own resources", "error", err)
	case err == nil && f.lost:
		f.logger.Info("the ledger answers again")
	}
	f.lost = err != nil
}

func (f *follower) step(ctx context.Context) error {
	change, err := f.client.Facts(ctx, f.cursor, f.journal.wantsWhole() || time.Since(f.renewed) > renewEvery)
	if err != nil {
		return err
	}
	// Saving comes first, so that a restart does not bring back a right that was
	// seen to end. A full disk must not keep it from ending at all.
	if err := f.journal.save(change); err != nil {
		f.logger.Error("the facts cannot be saved; a restart while the ledger is down would use older ones", "error", err)
	}
	f.engine.Apply(change)
	if f.cursor = change.FactsCursor; change.Whole {
		f.renewed = time.Now()
	}
	return nil
}
