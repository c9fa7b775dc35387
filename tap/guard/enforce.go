package guard

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// enforce runs until ctx ends. Connections have a loop of their own, so that no
// amount of work on queues can keep a revoked key connected.
func (s *site) enforce(ctx context.Context) {
	var loops sync.WaitGroup
	if s.Observe {
		loops.Go(func() { s.observe(ctx) })
	} else {
		loops.Go(func() { s.repeat(ctx, "connections", s.cutOff) })
	}
	loops.Go(func() { s.repeat(ctx, "users", s.survey) })
	for _, v := range s.vhosts {
		k := &keeper{site: s, vhost: v}
		loops.Go(func() { s.repeat(ctx, "vhost "+v.Name, k.sweep) })
	}
	loops.Wait()
}

// repeat runs a pass when the facts change, soon after one that did something, and
// otherwise at each sweep, since expiry and staleness come with no signal.
func (s *site) repeat(ctx context.Context, what string, pass func(context.Context) (acted bool, err error)) {
	const rest = 200 * time.Millisecond
	var trouble string
	for {
		changed := s.guard.facts.Changed()
		acted, err := pass(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && err.Error() != trouble:
			trouble = err.Error()
			s.log.Error("cannot enforce", "on", what, "error", err)
		case err == nil && trouble != "":
			trouble = ""
			s.log.Info("enforcing again", "on", what)
		}
		wait := max(s.guard.config.Sweep-rest, 0)
		if acted && err == nil {
			wait = 0
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
		if !sleep(ctx, rest) {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// survey keeps up with what the backend must know of the broker, and with the operator.
func (s *site) survey(ctx context.Context) (acted bool, err error) {
	err = s.takeReleases()
	if unreached := s.internal.refresh(ctx); unreached != nil {
		s.version.Store(nil) // It may come back as another.
		return false, errors.Join(err, unreached)
	}
	if s.version.Load() == nil {
		version, unreached := s.admin.Version(ctx)
		if err = errors.Join(err, unreached); unreached == nil {
			s.version.Store(&version)
		}
	}
	return false, err
}

// each does a few items at a time, whatever fails, and returns the first failure.
func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
