package server

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
)

func TestOneAddressCannotFillTheTokenQueue(t *testing.T) {
	from := func(address string) netip.Prefix { return source(&http.Request{RemoteAddr: address}) }
	synctest.Test(t, func(t *testing.T) {
		tokens := newTokens()
		for tokens.checking.TryAcquire(1) { // every processor is busy
		}
		ctx, cancel := context.WithCancel(t.Context())
		results := make(chan error, maxPendingTokens+2)
		join := func(address string) {
			go func() {
				_, err := tokens.turn(ctx, from(address))
				results <- err
			}()
			synctest.Wait()
		}
		for range maxPendingTokens {
			join("[2001:db8::1]:1")
		}
		if join("192.0.2.1:1"); len(results) != 0 {
			t.Fatalf("within the limit: %v", <-results)
		}
		if join("[2001:db8::2]:2"); len(results) != 1 {
			t.Error("a neighbour in the same /64 was given a place")
		} else if p, ok := errors.AsType[*problemError](<-results); !ok || p.Status != http.StatusTooManyRequests {
			t.Errorf("beyond the limit: %v", p)
		}
		cancel()
		if synctest.Wait(); len(tokens.pending) != 0 {
			t.Errorf("places outlive their callers: %v", tokens.pending)
		}
	})
}

func TestScansTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newAllowances(Limits{}).member
		member := newBudget("factory", q)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		// flood starts many scans with a new key, and returns how many have begun.
		flood := func() int {
			c, begun := &call{allowance: allowance{newBudget("key", q.share()), member}}, make(chan bool, 10)
			for range cap(begun) {
				go func() {
					_ = route{scans: true}.run(ctx, c, func() error { begun <- true; <-ctx.Done(); return nil })
				}()
			}
			synctest.Wait()
			return len(begun)
		}
		if got := [...]int{flood(), flood(), flood()}; got != [...]int{3, 1, 0} {
			t.Errorf("three keys of one member ran %v scans", got)
		}
	})
}
