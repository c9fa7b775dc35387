package server_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func TestGaps(t *testing.T) {
	r := newRig(t)
	const on = "factory/line"
	ctx, key, run := t.Context(), r.register("factory", "press"), pki.NewRunID()
	numbered := func(numbers ...uint64) (claims []entry.Claim) {
		for _, n := range numbers {
			claims = append(claims, seen(on, signed(key, on, run, n)))
		}
		return claims
	}
	again, delivery := seen(on, signed(key, on, run, 9)), seen(on, signed(key, on, run, 5))
	again.Redelivered, delivery.Delivery = true, true
	r.log(r.as("factory"), append(numbered(2, 4, 3, 8, 9, 3), again, delivery, seen(on, nil), seen("recycler/line", signed(key, on, run, 6)))...)
	r.log(r.as("recycler"), numbered(1, 2, 3)...)
	must(r.as("factory").RevokeKey(ctx, key.ID(), ""))
	r.log(r.as("factory"), numbered(7)...)

	describe := func(member string, f api.Filter) (lines []string) {
		for _, s := range must(r.as(member).Gaps(ctx, f)) {
			lines = append(lines, fmt.Sprint(s.Observer, " ", s.Subject, " ", s.First, s.Last, s.Seen, s.Missing, s.Gaps, s.Repeats, s.Repeated, s.Redelivered))
		}
		return lines
	}
	ours, theirs := "factory factory/press 2 9 7 4 [1 5-7] 2 [3 9] 1", "recycler factory/press 1 3 3 0 [] 0 [] 0"
	for _, c := range []struct {
		member string
		filter api.Filter
		want   []string
	}{
		{"factory", api.Filter{}, []string{ours, theirs}},
		{"auditor", api.Filter{Observer: "factory", Topic: "factory.*"}, []string{ours}},
		{"recycler", api.Filter{}, []string{theirs}},
		{"carrier", api.Filter{}, nil},
		{"factory", api.Filter{Topic: "factory/other"}, nil},
		{"factory", api.Filter{Since: time.Now().Add(time.Hour)}, nil},
		{"factory", api.Filter{Until: time.Now().Add(-time.Hour)}, nil},
	} {
		if got := describe(c.member, c.filter); !slices.Equal(got, c.want) {
			t.Errorf("%s, %+v: got %q, want %q", c.member, c.filter, got, c.want)
		}
	}
}

func TestCompare(t *testing.T) {
	r := newRig(t)
	of := func(bodies ...string) (claims []entry.Claim) {
		for _, body := range bodies {
			claims = append(claims, seen("factory/line", []byte(body)))
		}
		return claims
	}
	again, lone := seen("factory/line", []byte("both")), seen("factory/line", []byte("only redelivered"))
	again.Redelivered, lone.Redelivered = true, true
	a := r.log(r.as("factory"), append(of("both", "withheld", "beat", "beat", "beat"), again, lone)...)
	b := r.log(r.with(r.register("factory", "tap")), append(of("beat", "both"), seen("factory/other", []byte("withheld")))...)

	got := must(r.as("factory").Compare(t.Context(), "factory", "factory/tap", api.Filter{}))
	describe := func(s api.Side) string {
		text := fmt.Sprint(s.Seen, s.Unmatched)
		for _, e := range s.Examples {
			text += fmt.Sprint(" ", e.Index)
		}
		return text
	}
	if want := fmt.Sprint(7, 4, a[1], a[2], a[6]); describe(got.A) != want {
		t.Errorf("a: got %s, want %s", describe(got.A), want)
	}
	if want := fmt.Sprint(3, 1, b[2]); describe(got.B) != want {
		t.Errorf("b: got %s, want %s", describe(got.B), want)
	}
	if got := must(r.as("carrier").Compare(t.Context(), "factory", "factory/tap", api.Filter{})); got.A.Seen+got.B.Seen != 0 {
		t.Errorf("a member that is no party sees %+v", got)
	}
}

func TestPagesJoinUp(t *testing.T) {
	r := newRig(t)
	var claims []entry.Claim
	for i := range entry.MaxBatchClaims + 100 {
		claims = append(claims, seen(fmt.Sprint("factory/", i%7), nil))
	}
	var want, got []uint64
	for i, index := range r.log(r.as("factory"), claims...) {
		if i%7 == 3 {
			want = append(want, index)
		}
	}
	for s, err := range r.as("factory").Query(t.Context(), api.Query{Topic: "factory/3"}) {
		got = append(got, must(s, err).Index)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %d sightings, want %d", len(got), len(want))
	}
}

func TestKeyChangesArePushed(t *testing.T) {
	r := newRig(t)
	key, watcher := r.register("factory", "press"), r.register("carrier", "watcher")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	changes, client := make(chan api.KeyChange, 1000), r.with(watcher)
	go func() {
		defer close(changes)
		_ = client.WatchKeys(ctx, func(c api.KeyChange) { changes <- c })
	}()
	defer func() {
		cancel()
		for range changes {
		}
	}()
	await := func(what string, is func(api.KeyChange) bool) api.KeyChange {
		t.Helper()
		for c := range changes {
			if is(c) {
				return c
			}
		}
		panic("never told of " + what)
	}
	all := func(c api.KeyChange) bool { return c.All }

	first := await("first contact", all)
	await("a later time", func(c api.KeyChange) bool { return c.AsOf.After(first.AsOf) && !c.All })
	must(r.as("factory").RevokeKey(ctx, key.ID(), ""))
	await("the revocation", func(c api.KeyChange) bool { return slices.Equal(c.Keys, []pki.KeyID{key.ID()}) })
	if got := must(client.Key(ctx, key.ID())).Standing("factory/line", time.Now()); got != entry.Revoked {
		t.Errorf("after the event the key is %s", got)
	}
	must(r.as("factory").Submit(ctx, contracts.SetSubject{Subject: "factory/press", Scope: []string{"factory/a"}}))
	await("the change of scope", all)

	must(0, r.StopNode(0))
	await("the loss of contact", func(c api.KeyChange) bool { return c.Lost != nil })
	must(0, r.StartNode(0))
	if c := await("its return", func(api.KeyChange) bool { return true }); !c.All {
		t.Errorf("contact returned with %+v", c)
	}
	must(r.as("carrier").RevokeKey(ctx, watcher.ID(), ""))
	await("the end of a revoked watcher's stream", func(c api.KeyChange) bool { return c.Lost != nil })
}
