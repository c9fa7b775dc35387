package keycache

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
)

// A scripted ledger puts events in orders that a real one reaches only by chance.
type scripted struct {
	report func(api.KeyChange)
	answer func(pki.KeyID) (*api.KeyInfo, error)
	asked  int
}

func (s *scripted) Key(_ context.Context, id pki.KeyID) (*api.KeyInfo, error) {
	s.asked++
	return s.answer(id)
}

func (s *scripted) WatchKeys(ctx context.Context, report func(api.KeyChange)) error {
	s.report = report
	report(api.KeyChange{All: true})
	<-ctx.Done()
	return ctx.Err()
}

func start(t *testing.T, ledger *scripted) *Cache {
	c, err := Start(t.Context(), ledger, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestAnAnswerOvertakenByAChangeIsNotBelieved(t *testing.T) {
	id, old, fresh := pki.KeyID{1}, new(api.KeyInfo), new(api.KeyInfo)
	for _, change := range []api.KeyChange{{Keys: []pki.KeyID{id}}, {All: true}} {
		ledger := new(scripted)
		ledger.answer = func(pki.KeyID) (*api.KeyInfo, error) {
			if ledger.asked > 1 {
				return fresh, nil
			}
			ledger.report(change)
			return old, nil
		}
		c := start(t, ledger)
		for range 2 {
			if got, err := c.Key(t.Context(), id, time.Now()); got != fresh || err != nil || ledger.asked != 2 {
				t.Errorf("after %+v: old answer %v, error %v, %d questions", change, got == old, err, ledger.asked)
			}
		}
	}
}

func TestUnknownKeysAreRationed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger := &scripted{answer: func(id pki.KeyID) (*api.KeyInfo, error) {
			if id[0] == 1 {
				return new(api.KeyInfo), nil
			}
			return nil, api.ErrNotFound
		}}
		c := start(t, ledger)
		ask := func(known byte, n int, want error) {
			t.Helper()
			if _, err := c.Key(t.Context(), pki.KeyID{known, byte(n), byte(n >> 8)}, time.Now()); !errors.Is(err, want) {
				t.Fatalf("key %d: got %v, want %v", n, err, want)
			}
		}
		const fleet = 10 * MissBurst
		for n := range fleet {
			ask(1, n, nil)
		}
		for n := range MissBurst {
			ask(0, n, api.ErrNotFound)
			ask(0, n, api.ErrNotFound)
		}
		for n := range 1000 {
			ask(0, MissBurst+n, ErrThrottled)
			ask(1, n%fleet, nil)
		}
		if ledger.asked != fleet+MissBurst {
			t.Errorf("the ledger was asked %d times", ledger.asked)
		}
		ledger.report(api.KeyChange{All: true})
		for n := range fleet {
			ask(1, n, nil)
		}
		time.Sleep(time.Second)
		ask(1, fleet, nil)
	})
}
