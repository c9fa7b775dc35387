package template_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/policy/template"
)

// One of four validators is away while a template is admitted and run, for longer
// than blocks are kept, so it must run the template again from the log.
func TestFourValidatorsAndOneThatCatchesUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	local := ledgertest.Start(t, 4, func(c *networks.Config) { c.Consensus.KeepBlocks = 8 })
	submit := func(member string, body contracts.Body) uint64 {
		return must(ledgertest.Client(t, local, member).Submit(ctx, body)).Index
	}
	pass := func(c contracts.Change) {
		id := submit("factory", contracts.Propose{Change: c})
		submit("recycler", contracts.Vote{Proposal: id, Approve: true})
		submit("carrier", contracts.Vote{Proposal: id, Approve: true})
	}
	const away = 3
	must(0, local.StopNode(away))

	admit := &contracts.AdmitTemplate{Name: "delivery", Source: template.Shipped()["delivery"]}
	pass(contracts.Change{AdmitTemplate: admit})
	pass(contracts.Change{Issue: &contracts.Issue{Member: "factory", Credits: 30}})
	pass(contracts.Change{Issue: &contracts.Issue{Member: "recycler", Credits: 100}})
	offer := contracts.OpenContract{
		Template: admit.Name, TemplateHash: admit.Hash(), Until: time.Now().Add(48 * time.Hour),
		Parties: map[string]string{"seller": "factory", "buyer": "recycler"}, Deposits: map[string]contracts.Credits{"seller": 30, "buyer": 100},
		Terms: data(`{"price":100,"due_time":%d,"penalty":7,"period_seconds":3600,"review_seconds":7200}`, time.Now().Add(time.Hour).Unix()),
	}
	id := submit("factory", offer)
	submit("recycler", contracts.JoinContract{Contract: id, Hash: offer.Hash()})
	for range 3 {
		submit("factory", contracts.CallContract{Contract: id, Event: "deliver"})
		submit("recycler", contracts.CallContract{Contract: id, Event: "dispute"})
		submit("factory", contracts.CallContract{Contract: id, Event: "void"})
	}
	_, err := ledgertest.Client(t, local, "factory").Submit(ctx, contracts.CallContract{Contract: id, Event: "confirm"})
	if refusal, ok := errors.AsType[*contracts.Refusal](err); !ok || refusal.Code != contracts.CodeTemplateRefused {
		t.Fatalf("the seller's own confirmation: got %v", err)
	}

	c := local.Nodes()[away].Config
	bare := must(chain.Start(chain.Config{Dir: c.Dir, Trust: local.Trust(), Listen: c.Peer.Listen, Peers: c.Peer.Addresses}))
	select {
	case <-bare.Done():
	case <-ctx.Done():
	}
	if err := bare.Close(); !errors.Is(err, contracts.ErrNoEvaluator) {
		t.Fatalf("a node with no evaluator ended with %v", err)
	}

	must(0, local.StartNode(away))
	must(0, local.Ready(ctx))
	// With another node gone, nothing is acknowledged unless the latecomer agrees.
	must(0, local.StopNode(1))
	settled := submit("recycler", contracts.CallContract{Contract: id, Event: "confirm"})
	must(local.Node(away).Await(ctx, settled+1))
	must(0, local.Node(away).View(func(v contracts.View) error {
		if seller := v.Account("factory"); seller.Balance != 130 || seller.Escrow != 0 {
			t.Errorf("the latecomer has the seller's account as %+v", seller)
		}
		return nil
	}))
}
