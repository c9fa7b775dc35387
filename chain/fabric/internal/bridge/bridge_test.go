package bridge_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/standin"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

// A rig is a history, and a stand-in that was initialised with its genesis.
type rig struct {
	*testing.T
	h       *witnesstest.History
	genesis *receipt.Trust
	fabric  *standin.Fabric
}

func newRig(t *testing.T) *rig {
	h := witnesstest.Found()
	r := &rig{t, h, h.Trust, standin.Start(t, h.Trust)}
	must(r.bridge().Initialise(t.Context()))
	return r
}

func (r *rig) bridge(nodes ...bridge.Node) *bridge.Bridge {
	client := must(sdk.Open(sdk.Config{
		Profile: must(os.ReadFile(r.fabric.Profile)), Identity: must(sdk.ReadIdentity(r.fabric.MSP)), Channel: standin.Channel, Chaincode: standin.Chaincode, Writes: true,
	}))
	r.Cleanup(client.Close)
	return &bridge.Bridge{Fabric: client, Trust: r.genesis, Nodes: nodes, EvidenceDir: r.TempDir(), Log: slog.New(slog.NewTextHandler(r.Output(), nil))}
}

// round wants the newest anchor to be of the rig's history as it stands.
func (r *rig) round(b *bridge.Bridge, number uint64) bridge.Round {
	r.Helper()
	round, err := b.Round(r.Context())
	if a := round.Anchor; err != nil || a == nil || a.Number != number || a.Root != r.h.Root() {
		r.Fatalf("want anchor %d of %d entries, got %+v: %v", number, r.h.Size(), a, err)
	}
	return round
}

func (r *rig) verify(code receipt.Code, cited *receipt.Receipt, nodes ...bridge.Node) bridge.Verdict {
	r.Helper()
	v, err := r.bridge(nodes...).Verify(r.Context(), cited)
	if err != nil || v.Code != code {
		r.Fatalf("want %s, got %+v: %v", code, v, err)
	}
	return v
}

func (r *rig) wantEvidence(forks []*bridge.Fork) {
	r.Helper()
	if len(forks) == 0 {
		r.Fatal("there is no fork")
	}
	for _, f := range forks {
		forked, err := must(evidence.ParseFork(must(os.ReadFile(f.Evidence)))).Verify(r.genesis)
		if err != nil || !slices.Equal(forked.SignedBoth, f.SignedBoth) {
			r.Fatalf("the evidence of %+v proves %+v: %v", f, forked, err)
		}
	}
}

func (r *rig) wantOrdered(valid, conflicts int) {
	r.Helper()
	if v, c, _ := r.fabric.Ordered(); v != valid || c != conflicts {
		r.Fatalf("Fabric has %d valid transactions and %d conflicts, not %d and %d", v, c, valid, conflicts)
	}
}

type down struct{ bridge.Node }

func (down) Checkpoint(context.Context) ([]byte, error) { return nil, api.ErrUnavailable }

// A changing node keeps its name.
type changing struct{ *witnesstest.History }

func (*changing) String() string { return "node" }

func TestAnchorsFollowTheLedger(t *testing.T) {
	r := newRig(t)
	lagging := r.h.Clone()
	b := r.bridge(down{r.h}, lagging, r.h)
	r.verify(bridge.NotAnchored, nil, r.h)
	r.h.Grow(300)
	first := r.round(b, 1).Anchor
	early := r.h.Receipt(299)
	r.round(b, 1)
	r.wantOrdered(2, 0)

	r.h.Rekey("factory", "carrier", "auditor").Grow(2)
	r.verify(bridge.NotAnchored, r.h.Receipt(first.Size), r.h)
	r.round(b, 5)
	if v := r.verify(bridge.Anchored, early, lagging, r.h); !reflect.DeepEqual(v.Anchor, first) || v.Block != 2 || v.Anchors != 5 {
		t.Errorf("the verdict is %+v", v)
	}
	if v := r.verify(bridge.Anchored, r.h.Receipt(first.Size), r.h); v.Anchor.Number != 2 {
		t.Errorf("the entry after the first anchor is under %+v", v.Anchor)
	}
	early.Entry = r.h.Entries[298]
	r.verify(receipt.Damaged, early, r.h)
	if _, err := r.bridge(lagging).Verify(t.Context(), nil); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("a node that only lags gives %v", err)
	}
}

func TestASkippedHandoverIsMadeUpFor(t *testing.T) {
	r := newRig(t)
	r.h.Rekey("factory").Grow(3)
	hiding := r.h.Clone()
	hiding.Trust = r.genesis
	r.round(r.bridge(hiding), 1)
	r.h.Rekey("carrier")
	r.round(r.bridge(r.h), 3)
	r.verify(bridge.Anchored, nil, r.h)
}

func TestOutages(t *testing.T) {
	r := newRig(t)
	b := r.bridge(r.h)
	r.round(b, 1)
	for i, faults := range []standin.Faults{{Down: true}, {LoseReply: true}} {
		r.h.Grow(1)
		r.fabric.Set(faults)
		if _, err := b.Round(t.Context()); !errors.Is(err, sdk.ErrUnavailable) {
			t.Fatalf("with %+v, got %v", faults, err)
		}
		r.fabric.Set(standin.Faults{})
		r.round(b, uint64(i+2))
	}
	r.wantOrdered(4, 0)
}

// failing is down for its first look.
type failing struct {
	bridge.Node
	looks int
	third func()
}

func (f *failing) Checkpoint(ctx context.Context) ([]byte, error) {
	switch f.looks++; f.looks {
	case 1:
		return nil, api.ErrUnavailable
	case 3:
		f.third()
	}
	return f.Node.Checkpoint(ctx)
}

func TestRunGoesOnAfterAFailure(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := r.bridge(&failing{Node: r.h, third: cancel}).Run(ctx, time.Millisecond); err != nil {
		t.Fatal(err)
	}
	r.wantOrdered(2, 0)

	r.genesis = witnesstest.Found().Trust
	if err := r.bridge(r.h).Run(t.Context(), time.Millisecond); !errors.Is(err, bridge.ErrAnotherLedger) {
		t.Errorf("with another ledger's trust file, got %v", err)
	}
	r.fabric = standin.Start(t, r.genesis)
	if err := r.bridge(r.h).Run(t.Context(), time.Millisecond); !errors.Is(err, bridge.ErrNotInitialised) {
		t.Errorf("with an empty chaincode, got %v", err)
	}
}

// The rival commits between the endorsement of our transaction and its validation.
func TestTwoBridgesConflictAndDoNoHarm(t *testing.T) {
	r := newRig(t)
	rival := r.bridge(r.h.Grow(2).Clone())
	r.h.Grow(2)
	var rivalErr error
	var done sync.WaitGroup
	done.Add(1)
	r.fabric.Set(standin.Faults{BeforeOrder: func() {
		defer done.Done()
		r.fabric.Set(standin.Faults{})
		_, rivalErr = rival.Round(t.Context())
	}})
	r.round(r.bridge(r.h), 2)
	if done.Wait(); rivalErr != nil {
		t.Fatal(rivalErr)
	}
	r.wantOrdered(3, 1)
	if round, err := rival.Round(t.Context()); !errors.Is(err, api.ErrUnavailable) || len(round.Forks) > 0 {
		t.Errorf("the bridge that is left behind gives %+v, %v", round, err)
	}
	r.wantOrdered(3, 1)
}

func TestASecondHistoryIsRefusedAndReported(t *testing.T) {
	// The anchors are at 5 and 10 entries, and the histories part at 3.
	for name, size := range map[string]int{"longer": 14, "as long": 10, "between the anchors": 7} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			second := r.h.Emptied()
			for _, encoded := range r.h.Entries[:3] {
				second.Append(encoded)
			}
			second.Grow(size - 3)
			node := &changing{r.h}
			b := r.bridge(node)
			r.h.Grow(5 - len(r.h.Entries))
			r.round(b, 1)
			r.h.Grow(5)
			r.round(b, 2)

			step := must(strictjson.Marshal(witness.Step{After: 10, Checkpoint: second.Note(), Proof: second.Consistency(min(10, second.Size()), second.Size())}))
			err := b.Fabric.Submit(t.Context(), new(any), nil, witness.Advance, string(step))
			if refusal, ok := errors.AsType[*witness.Refusal](err); !ok || refusal.Code != witness.NotAnExtension {
				t.Fatalf("the chaincode answers %v", err)
			}
			r.wantEvidence(r.verify(bridge.Forked, nil, second).Forks)
			r.wantOrdered(3, 0)

			// The evidence outlasts a failure to report it, and the node's return.
			node.History = second
			r.fabric.Set(standin.Faults{LoseReply: true})
			round, err := b.Round(t.Context())
			if r.wantEvidence(round.Forks); !errors.Is(err, bridge.ErrFork) || round.Forks[0].Reported || len(round.Forks[0].SignedBoth) != 4 {
				t.Fatalf("got %+v, %v", round.Forks[0], err)
			}
			r.fabric.Set(standin.Faults{})
			node.History = r.h.Grow(1)
			if forks := r.round(b, 3).Forks; len(forks) != 1 || !forks[0].Reported {
				t.Fatalf("the forks are %+v", forks)
			}
			if forks := r.round(b, 3).Forks; len(forks) != 0 || len(must(os.ReadDir(b.EvidenceDir))) != 1 {
				t.Fatalf("the forks are still %+v", forks)
			}
			r.wantOrdered(5, 0)

			// Whoever is shown only the first history now learns of the second, even after a handover.
			r.h.Rekey("factory")
			r.round(b, 5)
			r.genesis = r.h.Trust
			r.wantEvidence(r.verify(bridge.Forked, nil, r.h).Forks)
		})
	}
}

func TestRetiredValidatorsAreNotAnchored(t *testing.T) {
	r := newRig(t)
	retired := r.h.Clone().Grow(40)
	r.h.Rekey("factory", "carrier")
	b := r.bridge(retired, r.h)
	r.round(b, 3)
	forks := r.round(b, 3).Forks
	if r.wantEvidence(forks); forks[0].Source != retired.String() {
		t.Errorf("the fork is %+v", forks[0])
	}
	if v := r.verify(bridge.Anchored, nil, r.h); len(v.Forks) != 1 || !v.Forks[0].Retired {
		t.Errorf("the verdict is %+v", v)
	}
	r.verify(bridge.Forked, retired.Receipt(9), r.h)
}

func TestAReceiptOfASecondHistory(t *testing.T) {
	r := newRig(t)
	second, index := r.h.Clone().Grow(2), r.h.Size()
	r.h.Grow(5)
	r.round(r.bridge(r.h), 1)
	r.wantEvidence(r.verify(bridge.Forked, second.Receipt(index), r.h).Forks)
	r.verify(bridge.Forked, second.Grow(20).Receipt(index), r.h)
	r.verify(bridge.NotAnchored, second.Receipt(second.Size()-1), r.h)
}

func TestRollback(t *testing.T) {
	r := newRig(t)
	short := r.h.Clone()
	r.h.Grow(4).Signing = -2 * time.Minute
	r.round(r.bridge(r.h), 1)
	r.verify(bridge.RolledBack, nil, short)
	if round, err := r.bridge(short, r.h.Grow(1)).Round(t.Context()); !errors.Is(err, bridge.ErrRollback) || round.Anchor.Number != 2 {
		t.Errorf("beside a sound node, got %+v, %v", round.Anchor, err)
	}
}

// withholding shows a checkpoint, and not the hashes that would give it away.
type withholding struct{ bridge.Node }

func (withholding) Tile(context.Context, int, uint64, int) ([]byte, error) {
	return nil, api.ErrUnavailable
}

func TestANodeCannotVouchForTheLedgerByItself(t *testing.T) {
	r := newRig(t)
	second := withholding{r.h.Clone().Grow(9)}
	r.h.Grow(4).Signing = -time.Hour
	b := r.bridge(second, down{r.h}, r.h)
	r.round(r.bridge(r.h), 1)
	b.MaxAge = time.Minute
	if v, err := b.Verify(t.Context(), r.h.Receipt(1)); !errors.Is(err, api.ErrUnavailable) || v.Code == bridge.Anchored {
		t.Errorf("an hour-old checkpoint gives %+v, %v", v, err)
	}
	b.MaxAge = 2 * time.Hour
	if v := must(b.Verify(t.Context(), nil)); v.Code != bridge.Anchored || len(v.Unchecked) != 2 || !strings.Contains(v.Unchecked[1], second.String()) {
		t.Errorf("the verdict is %+v", v)
	}
}

func TestVerifyDoesNotTakeFabricsWord(t *testing.T) {
	r := newRig(t)
	b, second := r.bridge(r.h), r.h.Clone().Grow(2)
	r.h.Grow(2)
	first := r.round(b, 1).Anchor
	r.h.Grow(2)
	newest := r.round(b, 2).Anchor
	cited := r.h.Receipt(1)
	rewrite := func(change func([]witness.Anchor) []witness.Anchor) func(string, []byte) []byte {
		return func(function string, result []byte) []byte {
			if function != witness.GetAnchors {
				return result
			}
			return must(strictjson.Marshal(change([]witness.Anchor{*first, *newest})))
		}
	}
	for name, change := range map[string]func(*witness.Anchor){
		"no quorum":           func(a *witness.Anchor) { a.Checkpoint = second.Note("factory") },
		"another size":        func(a *witness.Anchor) { a.Size-- },
		"an earlier time":     func(a *witness.Anchor) { a.Signed = a.Signed.Add(-time.Hour) },
		"another submitter":   func(a *witness.Anchor) { a.By = "Org2MSP" },
		"another transaction": func(a *witness.Anchor) { a.Transaction = newest.Transaction },
		"a gap":               func(a *witness.Anchor) { *a = *newest },
		"another history": func(a *witness.Anchor) {
			a.Checkpoint, a.Root = second.Note(), second.Root()
			a.Signed = must(r.genesis.Open([]byte(a.Checkpoint))).Time
		},
	} {
		t.Log(name)
		lie := rewrite(func(all []witness.Anchor) []witness.Anchor { change(&all[0]); return all })
		r.fabric.Set(standin.Faults{Lie: lie})
		r.verify(bridge.FalseAnchor, cited, r.h)
	}
	r.fabric.Set(standin.Faults{Lie: func(function string, result []byte) []byte {
		return map[bool][]byte{false: result, true: []byte(`[{"number":1}]`)}[function == witness.GetForks]
	}})
	r.verify(bridge.FalseAnchor, cited, r.h)

	r.fabric.Set(standin.Faults{Tamper: rewrite(func([]witness.Anchor) []witness.Anchor { return nil })})
	r.verify(bridge.Anchored, cited, r.h)
	r.fabric.Set(standin.Faults{Replay: true})
	if _, err := b.Verify(t.Context(), cited); !errors.Is(err, sdk.ErrUnavailable) || !strings.Contains(err.Error(), "another proposal") {
		t.Errorf("an answer to another proposal gives %v", err)
	}
}

func TestAForkIsReportedThoughItsFileCannotBeWritten(t *testing.T) {
	r := newRig(t)
	second := r.h.Clone().Grow(3)
	r.h.Grow(2)
	r.round(r.bridge(r.h), 1)
	b := r.bridge(second)
	b.EvidenceDir = filepath.Join(r.fabric.Profile, "under a file")
	if round, err := b.Round(t.Context()); err == nil || !round.Forks[0].Reported || round.Forks[0].Evidence != "" {
		t.Errorf("got %+v, %v", round.Forks[0], err)
	}
}

// A search answers the bridge's queries from the first size entries of a history.
type search struct {
	h    *witnesstest.History
	size uint64
}

func (s *search) Page(_ context.Context, q api.Query, limit int) (*api.EntryPage, error) {
	page := &api.EntryPage{Size: s.size}
	for index := q.From; index < min(q.To, s.size); index++ {
		e := must(entry.Parse(s.h.Entries[index]))
		said := e.Statement != nil && e.Statement.Outcome == 0 && must(contracts.ReadStatement(e.Statement.JWS)).Body.Type() == q.Type
		if !said && !slices.Contains(q.Kinds, e.Kind.String()) {
			continue
		}
		if len(page.Items) == limit {
			page.Next = index
			break
		}
		page.Items = append(page.Items, api.Entry{Index: index, Raw: s.h.Entries[index]})
	}
	return page, nil
}

func TestMirroring(t *testing.T) {
	r := newRig(t)
	terms := contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{"recycler"}, Purpose: "planning", DurationSeconds: 3600}
	var id uint64
	for range witness.MaxEntries + 1 {
		id, _ = r.h.Say("factory", contracts.Offer{Terms: terms})
		r.h.Say("recycler", contracts.Accept{Agreement: id, Hash: terms.Hash()})
	}
	b, node := r.bridge(r.h), &search{r.h, r.h.Size()}
	b.Entries = node
	want := func(round bridge.Round, changes int, status contracts.AgreementState) {
		t.Helper()
		var a witness.Agreement
		if err := b.Fabric.Query(t.Context(), &a, witness.GetAgreement, fmt.Sprint(id)); err != nil || a.Status != status || round.Agreements != changes {
			t.Fatalf("after %d changes, it is %+v: %v", round.Agreements, a, err)
		}
	}
	want(r.round(b, 1), witness.MaxEntries+1, contracts.AgreementActive)

	r.h.Say("recycler", contracts.Suspend{Agreement: id})
	if _, err := b.Round(t.Context()); !errors.Is(err, api.ErrUnavailable) {
		t.Fatalf("a search that stops short gives %v", err)
	}
	node.size = r.h.Size()
	want(r.round(b, 2), 1, contracts.AgreementSuspended)

	valid, _, blocks := r.fabric.Ordered()
	restarted := r.bridge(r.h)
	restarted.Entries = node
	want(r.round(restarted, 2), 0, contracts.AgreementSuspended)
	r.wantOrdered(valid, 0)
	encoded := must(strictjson.Marshal(r.h.Entries[r.h.Size()-1]))
	if bytes.Contains(blocks, encoded) {
		t.Error("an entry is in a Fabric block")
	}
}
