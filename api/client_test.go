package api_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
)

func TestURLs(t *testing.T) {
	t.Parallel()
	ledger := ledgertest.Start(t, 1)
	// NewClient contacts nobody.
	for url, mention := range map[string]string{
		"https://node.invalid/prefix/": "", "http://127.0.0.1:1": "", "http://[::1]:1": "", " http://LOCALHOST:1 ": "",
		"http://node.invalid": "plain HTTP", "http://localhost.invalid": "plain HTTP", "http://0.0.0.0:1": "plain HTTP",
		"localhost:8080": "https://host:port", "": "https://host:port", "https://node.invalid?a": "query",
		"https://user:hunter2@node.invalid": "password",
	} {
		config := api.Config{URLs: []string{url}, Signer: ledger.Admin("factory"), Trust: ledger.Trust()}
		_, err := api.NewClient(config)
		if text := fmt.Sprint(err); (err == nil) != (mention == "") || !strings.Contains(text, mention) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got %v, want a word on %q", url, err, mention)
		}
		config.AllowPlainHTTP = true
		if _, err := api.NewClient(config); mention == "plain HTTP" && err != nil {
			t.Errorf("%q, when allowed: %v", url, err)
		}
	}
}

func TestRepeatsAndRefusals(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	factory, old, successor := ledgertest.Client(t, ledger, "factory"), newKey(), newKey()
	must(factory.RegisterKey(ctx, "factory/tap", old))
	must(factory.RegisterKey(ctx, "factory/tap", successor))
	before, after := dial(t, ledger, old, ledger.URLs()...), dial(t, ledger, successor, ledger.URLs()...)
	first := must(before.LogBatch(ctx, "spool", 1, batchOf("x")))
	must(factory.RevokeKey(ctx, old.ID(), "retired"))
	if again := must(after.LogBatch(ctx, "spool", 1, batchOf("x"))); again.Index != first.Index || sightingsOf(t, factory, "x") != 1 {
		t.Errorf("signed again with the subject's new key, it became entry %d, not %d", again.Index, first.Index)
	}

	for client, want := range map[*api.Client]contracts.Code{before: contracts.CodeSignerRevoked, after: contracts.CodeBatchConflict} {
		_, err := client.LogBatch(ctx, "spool", 1, batchOf("y"))
		if refusal, ok := errors.AsType[*contracts.Refusal](err); !ok || refusal.Code != want || errors.Is(err, api.ErrUnavailable) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	good := entry.Sighting("factory/line", []byte("z"), "", time.Now())
	if _, err := factory.Log(ctx, good, entry.Sighting("factory/#", nil, "", time.Now())); !strings.Contains(fmt.Sprint(err), "claim 2") || sightingsOf(t, factory, "z") != 0 {
		t.Errorf("a malformed claim should stop all: %v", err)
	}
}

func TestValidatorsFail(t *testing.T) {
	ledger, ctx := ledgertest.Start(t, 4), t.Context()
	client := ledgertest.Client(t, ledger, "factory")
	first, second := ledger.Node(0).Status().Node, ledger.Node(1).Status().Node

	// The client's own node stops while writes are under way.
	const writers, each = 4, 4
	var writing sync.WaitGroup
	begun := make(chan struct{}, writers*each)
	for w := range writers {
		writing.Go(func() {
			for n := range uint64(each) {
				begun <- struct{}{}
				if _, err := client.LogBatch(ctx, fmt.Sprint(w), n+1, batchOf("x")); err != nil {
					t.Errorf("with one of four down: %v", err)
				}
			}
		})
	}
	for range writers + 1 {
		<-begun
	}
	must(0, ledger.StopNode(0))
	writing.Wait()
	if got := sightingsOf(t, client, "x"); got != writers*each {
		t.Errorf("%d batches were logged as %d", writers*each, got)
	}

	must(0, ledger.StopNode(1))
	_, err := client.LogBatch(ctx, "late", 1, batchOf("late"))
	if !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), second) {
		t.Errorf("with two of four down: %v", err)
	}
	must(0, errors.Join(ledger.StartNode(0), ledger.StartNode(1), ledger.Ready(ctx)))
	must(client.LogBatch(ctx, "late", 1, batchOf("late")))
	if got := sightingsOf(t, client, "late"); got != 1 {
		t.Errorf("the batch that got no answer was logged %d times", got)
	}
}

func TestAcrossAHandover(t *testing.T) {
	ledger, ctx := ledgertest.Start(t, 4), t.Context()
	urls, admin := ledger.URLs()[:3], ledger.Admin("factory")
	client := dial(t, ledger, admin, urls...)
	old := must(client.LogBatch(ctx, "spool", 1, batchOf("x"))).Receipt
	id := must(client.Submit(ctx, contracts.Propose{Change: contracts.Change{RemoveNode: ledger.Node(3).Status().Node}})).Index
	for _, member := range []string{"recycler", "carrier"} {
		must(dial(t, ledger, ledger.Admin(member), urls...).Submit(ctx, contracts.Vote{Proposal: id, Approve: true}))
	}
	later := must(client.LogBatch(ctx, "spool", 2, batchOf("y")))
	if head := must(client.Checkpoint(ctx)); head.Size <= later.Index {
		t.Errorf("the checkpoint has %d entries, and lacks entry %d", head.Size, later.Index)
	}

	extended := must(client.Trust(ctx))
	if _, _, err := receipt.Open(old, extended); err == nil {
		t.Fatal("the extended trust asks nothing of the old receipt")
	}
	careful := must(api.NewClient(api.Config{URLs: urls, Signer: admin, Trust: extended}))
	defer careful.Close()
	anchored := must(careful.Anchor(ctx, old))
	for _, trust := range []*receipt.Trust{ledger.Trust(), extended} {
		if _, _, err := receipt.Open(anchored, trust); err != nil {
			t.Errorf("the anchored receipt: %v", err)
		}
	}
	must(careful.LogBatch(ctx, "spool", 3, batchOf("z")))
}
