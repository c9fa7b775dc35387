package audit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/entry"
)

// tamperings each make entry i the first bad one.
var tamperings = map[string]func(entries [][]byte, i int) [][]byte{
	"changed": func(entries [][]byte, i int) [][]byte {
		entries[i] = flip(entries[i])
		return entries
	},
	"swapped": func(entries [][]byte, i int) [][]byte {
		entries[i], entries[i+1] = entries[i+1], entries[i]
		return entries
	},
	"removed": func(entries [][]byte, i int) [][]byte { return slices.Delete(entries, i, i+1) },
}

func TestServerWithFalseEntriesIsCaughtAtTheEntry(t *testing.T) {
	h := found()
	for range 8 {
		h.log(99)
	}
	honest, node := serve(t, h), serve(t, h)
	for name, tamper := range tamperings {
		// The genesis, a key, a statement, both ends of a bundle, and the partial one.
		for _, i := range []int{0, 1, 102, 255, 256, 530, 790} {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				forged := h.clone()
				forged.note = h.checkpoint()
				if forged.entries = tamper(forged.entries, i); name == "removed" {
					forged.entries = append(forged.entries, h.entries[len(h.entries)-1])
				}
				node.showing.Store(&shown{forged, h.hashes()})
				wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, node)}), audit.Altered, fmt.Sprint(i))

				// With hashes to match, the rules find the batch, and a witness the entry.
				node.show(forged)
				wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, node, honest)}), audit.Altered, fmt.Sprint(i))
				fault, _ := errors.AsType[*audit.Fault](run(audit.Config{Trust: h.trust, Nodes: nodes(h, node)}))
				if at := fault.At; at.First > uint64(i) || at.Last < uint64(i) || at.Last-at.First > 99 {
					t.Errorf("alone: %v", fault)
				}
			})
		}
	}
}

func TestRulesAreRunAgainOnWhatAQuorumSigned(t *testing.T) {
	h := found()
	refused := h.log(300)
	e := must(entry.Parse(h.entries[refused+200]))
	e.Observer = "factory/tap"
	h.entries[refused+200] = must(e.Marshal())
	wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, serve(t, h))}), audit.BrokenRule, fmt.Sprint(refused+200))

	h = found()
	h.log(5)
	h.entries = h.entries[:len(h.entries)-1]
	wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, serve(t, h))}), audit.BrokenRule, "2-7")
}

func TestCheckpointMustBeByTheValidatorsOfItsSize(t *testing.T) {
	h := found()
	genesis, retired := h.trust, h.validator
	h.log(10)
	before := h.clone()
	h.handOver()
	handover := h.Size() - 2
	h.log(300)
	node := serve(t, h)
	report := must(audit.Run(t.Context(), audit.Config{Trust: genesis, Nodes: nodes(h, node)}))
	if report.Proved != h.Size() || report.Entries != h.Size() || report.Handovers != 1 {
		t.Errorf("got %+v for %d entries", report, h.Size())
	}

	// The retired validator signs on, and does not tell of the handover.
	silent := h.clone()
	silent.trust, silent.validator = genesis, retired
	node.show(silent)
	wantFault(t, run(audit.Config{Trust: genesis, Nodes: nodes(h, node)}), audit.BadCheckpoint, fmt.Sprint(handover))
	wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, node)}), audit.BadCheckpoint, "")

	// Its word on the time before counts only if it is tied to what it handed over.
	node.show(before)
	wantFault(t, run(audit.Config{Trust: h.trust, Nodes: nodes(h, node)}), audit.BadCheckpoint, "")
	must(0, run(audit.Config{Trust: h.trust, Nodes: nodes(h, node, serve(t, h))}))

	stranger := h.clone()
	_, stranger.validator = newNode()
	node.show(stranger)
	wantFault(t, run(audit.Config{Trust: genesis, Nodes: nodes(h, node)}), audit.BadCheckpoint, "")
}

func TestAuditResumesOnlyOnTheSameLog(t *testing.T) {
	h := found()
	h.log(600)
	early, other := h.clone(), h.clone()
	node := serve(t, h)
	cfg := audit.Config{Trust: h.trust, Nodes: nodes(h, node), Dir: t.TempDir()}
	must(0, run(cfg))

	h.log(10)
	node.show(h)
	node.bundles.Store(0)
	for _, resumed := range []uint64{early.Size(), h.Size()} {
		report := must(audit.Run(t.Context(), cfg))
		if read := node.bundles.Swap(0); report.Resumed != resumed || report.Proved != h.Size() || read != 1 {
			t.Errorf("got %+v after reading %d bundles", report, read)
		}
	}

	node.show(early)
	wantFault(t, run(cfg), audit.Rollback, "603-613")
	other.log(20)
	node.show(other)
	if fault := faultAt(t, run(cfg), audit.Fork, "603"); !proves(t, fault, h) {
		t.Error("the evidence does not verify")
	}

	// Even with the checkpoint forgotten, the rules' state is not taken for this log's.
	must(0, os.Remove(cfg.Dir+"/seen.json"))
	if report := must(audit.Run(t.Context(), cfg)); report.Resumed != 0 || !strings.Contains(report.Notes[0], "afresh") {
		t.Errorf("got %+v", report)
	}
}

func TestInterruptedAuditGoesOn(t *testing.T) {
	if testing.Short() {
		t.Skip("one goroutine hashes a long log")
	}
	h := found()
	for range 5 {
		h.log(16000)
	}
	node := serve(t, h)
	ctx, cancel := context.WithCancel(t.Context())
	cfg := audit.Config{Trust: h.trust, Nodes: nodes(h, node), Dir: t.TempDir(), Progress: func(uint64, uint64) { cancel() }}
	if _, err := audit.Run(ctx, cfg); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	if report := must(audit.Run(t.Context(), cfg)); report.Resumed == 0 || report.Resumed == h.Size() || report.Proved != h.Size() {
		t.Errorf("got %+v", report)
	}

	// Beyond 65,536 entries, a bundle's root is proved through a tile of its own.
	forged := h.clone()
	forged.note, forged.entries[40_000] = h.checkpoint(), flip(h.entries[40_000])
	node.showing.Store(&shown{forged, node.showing.Load().hashes})
	wantFault(t, run(audit.Config{Trust: h.trust, Nodes: cfg.Nodes}), audit.Altered, "40000")
}

func TestSilenceIsNoFault(t *testing.T) {
	h := found()
	down, up := serve(t, nil), serve(t, h)
	if err := run(audit.Config{Trust: h.trust, Nodes: nodes(h, down)}); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	report := must(audit.Run(t.Context(), audit.Config{Trust: h.trust, Nodes: nodes(h, down, up)}))
	if report.Source != up.url || report.Witnesses[0].Code != audit.Unreachable {
		t.Errorf("got %+v", report)
	}
}
