// Package ledgertest starts real ledgers for tests.
package ledgertest

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/networks"
)

// Start runs a ledger until the test ends, and prints the end of its nodes' log
// if the test fails. Each configure function may change every node's settings.
func Start(t testing.TB, validators int, configure ...func(*networks.Config)) *networks.Local {
	t.Helper()
	log := new(tail)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the ledger's log ends:\n%s", log)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	local, err := networks.StartLocal(ctx, networks.LocalConfig{
		Dir:        t.TempDir(),
		Validators: validators,
		Logger:     slog.New(slog.NewTextHandler(log, nil)),
		Configure: func(c *networks.Config) {
			for _, change := range configure {
				change(c)
			}
		},
	})
	if err != nil {
		t.Fatalf("starting a ledger: %v", err)
	}
	t.Cleanup(func() {
		if err := local.Close(); err != nil {
			t.Errorf("stopping the ledger: %v", err)
		}
	})
	return local
}

// Client returns a client that signs with a member's admin key.
func Client(t testing.TB, local *networks.Local, member string) *api.Client {
	t.Helper()
	client, err := local.Client(member)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// tail keeps the last lines written to it.
type tail struct {
	mu    sync.Mutex
	lines [][]byte
}

func (t *tail) Write(line []byte) (int, error) {
	const kept = 60
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(0, len(t.lines)+1-kept):], bytes.Clone(line))
	return len(line), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.Join(t.lines, nil))
}
