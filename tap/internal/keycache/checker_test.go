package keycache

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// A keyFunc is a ledger that is only asked for keys.
type keyFunc func(context.Context, pki.KeyID) (*api.KeyInfo, error)

func (f keyFunc) Key(ctx context.Context, id pki.KeyID) (*api.KeyInfo, error) { return f(ctx, id) }
func (keyFunc) WatchKeys(context.Context, func(api.KeyChange)) error          { return nil }

func TestCheckerKeepsMoving(t *testing.T) {
	private, err := pki.GenerateKey("EdDSA")
	if err != nil {
		t.Fatal(err)
	}
	signer, _ := pki.NewSigner(private)
	body, _ := signer.SignMessage(pki.MessageHeader{Topic: "a/b", Seq: 1}, nil)
	genuine, err := pki.ParseMessage(body, "")
	if err != nil {
		t.Fatal(err)
	}
	// The clock is synctest's, so the times are exact.
	for name, roundTrip := range map[string]time.Duration{"a silent ledger": time.Hour, "invented ids": 50 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			var asked atomic.Int64
			var mended atomic.Bool
			c := NewChecker(keyFunc(func(ctx context.Context, _ pki.KeyID) (*api.KeyInfo, error) {
				if asked.Add(1); mended.Load() {
					info := new(api.KeyInfo)
					info.Public = signer.Public()
					return info, nil
				}
				select {
				case <-time.After(roundTrip):
					return nil, api.ErrNotFound
				case <-ctx.Done():
					return nil, api.ErrUnavailable
				}
			}))
			began := time.Now()
			for n := range 10_000 {
				invented := *genuine
				invented.Key = pki.KeyID{byte(n), byte(n >> 8)}
				if got := c.Check(t.Context(), &invented, "a/b"); got != entry.Unchecked {
					t.Fatalf("%s: %s", name, got)
				}
			}
			if waited := time.Since(began); waited > patience || asked.Load() > MissBurst {
				t.Errorf("%s: waited %v and asked %d times", name, waited, asked.Load())
			}
			mended.Store(true)
			time.Sleep(time.Minute)
			c.Check(t.Context(), genuine, "a/b")
			if synctest.Wait(); c.Check(t.Context(), genuine, "a/b") != entry.CheckedGood {
				t.Errorf("%s: checking did not resume", name)
			}
		})
	}
}
