package api_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
)

// handOver votes a follower in, and returns the trust file that holds the handover.
func handOver(t *testing.T, ledger *networks.Local, name string) *receipt.Trust {
	ctx, factory := t.Context(), ledgertest.Client(t, ledger, "factory")
	node := must(chain.NewKeys(t.TempDir())).Node(name, "factory", false, "")
	id := must(factory.Submit(ctx, contracts.Propose{Change: contracts.Change{AddNode: &node}})).Index
	for _, member := range []string{"recycler", "carrier"} {
		must(ledgertest.Client(t, ledger, member).Submit(ctx, contracts.Vote{Proposal: id, Approve: true}))
	}
	must(factory.LogBatch(ctx, "spool", 1, batchOf("x")))
	return must(factory.Trust(ctx))
}

func TestANodeCannotHideAHandover(t *testing.T) {
	t.Parallel()
	ctx, dir, fork := t.Context(), filepath.Join(t.TempDir(), "ledger"), filepath.Join(t.TempDir(), "fork")
	open := func(dir string) *networks.Local {
		return must(networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1}))
	}
	// One validator, run twice from the same files, seals two histories.
	must(0, errors.Join(open(dir).Close(), os.CopyFS(fork, os.DirFS(dir))))
	forked := open(fork)
	other := handOver(t, forked, "other")
	must(0, forked.Close())
	ledger := open(dir)
	defer ledger.Close()
	genesis, extended := ledger.Trust(), handOver(t, ledger, "spare")

	admin, honest := ledger.Admin("factory"), ledger.URLs()[0]
	shows := func(trust *receipt.Trust) string { return front(t, ledger, says(200, "%s", trust.Marshal())) }
	if got := must(dial(t, ledger, admin, shows(genesis), honest, shows(genesis)).Trust(ctx)); len(got.Handovers()) != 1 {
		t.Errorf("beside nodes that withhold it: %d handovers", len(got.Handovers()))
	}
	_, err := dial(t, ledger, admin, shows(other), honest).Trust(ctx)
	if cause, ok := errors.AsType[*receipt.Error](err); !ok || cause.Code != receipt.Retired {
		t.Errorf("two lines of handovers: %v", err)
	}

	strips := front(t, ledger, func(w http.ResponseWriter, _ *http.Request, truth func() []byte) {
		r := must(receipt.Parse(truth()))
		r.Handovers = nil
		_, _ = w.Write(r.Marshal())
	})
	careful := must(api.NewClient(api.Config{URLs: []string{strips}, Signer: admin, Trust: extended}))
	defer careful.Close()
	if got := must(careful.ReceiptAt(ctx, 1)); len(got.Handovers) != 1 {
		t.Errorf("the receipt has %d handovers", len(got.Handovers))
	}
}
