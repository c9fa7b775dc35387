package agent

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

func TestOnlyRoundsThatCameToNothingArePruned(t *testing.T) {
	dir := t.TempDir()
	s, _, err := openShelf(dir, "factory/buyer")
	ok(t, err)
	for _, state := range []State{Running, Concluded, NoDeal} {
		r := &record{Round: Round{ID: "factory." + string(state), State: state}}
		if ok(t, s.save(r)); state.over() {
			ok(t, s.retire(r))
		}
	}
	for _, c := range []struct {
		before time.Duration
		want   string
	}{{-time.Hour, "factory.concluded factory.no-deal factory.running"}, {time.Hour, "factory.concluded factory.running"}} {
		ok(t, s.prune(time.Now().Add(c.before)))
		if ids, err := s.latest(); err != nil || strings.Join(ids, " ") != c.want {
			t.Errorf("got %v, want %s: %v", ids, c.want, err)
		}
	}
	ok(t, s.unlock())

	if _, _, err := openShelf(dir, "factory/other"); err == nil || !strings.Contains(err.Error(), "holds the rounds of factory/buyer") {
		t.Errorf("another agent gets %v", err)
	}
	s, live, err := openShelf(dir, "factory/buyer")
	ok(t, err)
	if ids := slices.Collect(maps.Keys(live)); !slices.Equal(ids, []string{"factory.running"}) {
		t.Errorf("a start takes up %v", ids)
	}
	ok(t, s.unlock())
}

func TestAgreementsAreClosedWhenTheLedgerAllows(t *testing.T) {
	on := func(d int) time.Time { return time.Date(2030, 1, d, 0, 0, 0, 0, time.UTC) }
	spent := contracts.Meter{Exhausted: on(3)}
	for name, c := range map[string]struct {
		deal contracts.Agreement
		want time.Time
	}{
		"with no end":                    {},
		"after the period and the grace": {contracts.Agreement{Expires: on(9)}, on(10)},
		"after a termination":            {contracts.Agreement{Expires: on(9), Terminates: on(5)}, on(6)},
		"exhausted, by its consumer":     {contracts.Agreement{Expires: on(9), Meter: spent, Consumer: "factory"}, on(3)},
		"exhausted, by its provider":     {contracts.Agreement{Expires: on(9), Meter: spent}, on(4)},
		"again, to pay the last charges": {contracts.Agreement{Expires: on(9), Closed: on(10)}, on(55)},
	} {
		if got := closeAt(&c.deal, "factory"); !got.Truncate(time.Minute).Equal(c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
