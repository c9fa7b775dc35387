//go:build linux

package faults

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

const (
	patience      = 4 * time.Minute
	faultsPerSeed = 70
)

// seeds returns those in $FOIL_SEEDS, or else the usual ones.
func seeds(t *testing.T, usual ...uint64) (chosen []uint64) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(os.Getenv("FOIL_SEEDS"), ",", " ")) {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("FOIL_SEEDS takes numbers, such as 4,5: %v", err)
		}
		chosen = append(chosen, seed)
	}
	if chosen == nil {
		return usual
	}
	return chosen
}

// pass runs a plan, and fails unless every invariant holds of a load that did work.
func (p plan) pass(t *testing.T) *history {
	h := p.execute(t)
	if broken := h.check(); len(broken) > 0 {
		t.Fatal(h.report(broken))
	}
	t.Log(h.summary())
	if !h.settled || len(h.published) == 0 || len(h.cosigned) == 0 || len(h.served) == 0 || len(h.extended.Handovers()) == 0 {
		t.Fatalf("the run left some invariants with nothing to judge; see %s", h.dir)
	}
	return h
}

func shortPlan(t *testing.T, seed uint64, edits ...edit) plan {
	return plan{program: build(t, edits...), brokers: []*brokertest.Rabbit{brokertest.SharedRabbitMQ(t)}, seed: seed, steps: shortSchedule(seed), patience: patience}
}

func TestShortSchedule(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs other processes, which the race detector does not see into")
	}
	for _, seed := range seeds(t, 1) {
		h := shortPlan(t, seed).pass(t)
		t.Run("damaged", func(t *testing.T) { testDamagedHistories(t, h) })
	}
}

func TestSoak(t *testing.T) {
	testneed.Long(t)
	program := build(t)
	injected := map[kind]int{}
	total := 0
	for _, seed := range seeds(t, 1, 2, 3) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			p := plan{program: program, seed: seed, steps: soakSchedule(seed, faultsPerSeed), patience: patience, measured: true}
			// A seed that fails may leave a broker down, so each has a cluster of its own.
			first := brokertest.RabbitMQ(t)
			p.brokers = []*brokertest.Rabbit{first, first.Peer(t), first.Peer(t)}
			h := p.pass(t)
			floors := h.floors()
			lives := slices.Sorted(maps.Keys(floors))
			for _, life := range lives {
				t.Logf("%s, over %d steps: %v, then %v", life, len(h.usage[life]), floors[life][0], floors[life][1])
			}
			for _, names := range [][]string{nodeNames, {theTap}, {theRelay}} {
				if !slices.ContainsFunc(lives, func(life string) bool { return slices.Contains(names, strings.Fields(life)[0]) }) {
					t.Errorf("none of %v lived long enough to show a leak", names)
				}
			}
			total += h.faults()
			for _, s := range h.steps {
				for _, f := range s.faults {
					injected[f.kind]++
				}
			}
		})
	}
	t.Logf("passed %d faults: %v", total, injected)
	if total < 200 && os.Getenv("FOIL_SEEDS") == "" {
		t.Error("the usual seeds must pass at least 200")
	}
}

// A mutant is foil with one defect, the invariant that must catch it, and a pattern for the evidence.
var mutants = []struct {
	name                string
	edit                edit
	invariant, evidence string
}{
	{"commit-not-synced", edit{"chain/internal/store/txn.go", "WriteOptions{Sync: sync}", "WriteOptions{Sync: sync && false}"}, "durable", "its disk has|lost its newest commits"},
	{"entries-not-synced", edit{"chain/internal/store/txn.go", "s.entries.SyncData(), ", ""}, "acknowledged", "are cut off|that were committed"},
	{"proofs-of-another-entry", edit{"chain/read.go", "ProveInclusion(index, size)", "ProveInclusion(index^min(1, (size-index)/2000), size)"}, "receipts", "served a false receipt"},
	{"quorum-of-half", edit{"chain/entry/roster.go", "len(r.Validators())*2/3 + 1", "len(r.Validators()) / 2"}, "quorum", "2 of 4 validators signed"},
}

// The mutants run the schedule that TestShortSchedule passes without them.
func TestMutants(t *testing.T) {
	testneed.Long(t)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			p := shortPlan(t, 1, m.edit)
			p.patience = 2 * time.Minute // Sound clients refuse a mutant's receipts, so waits may be in vain.
			h := p.execute(t)
			broken := h.check()
			if err := broken[m.invariant]; err == nil || !regexp.MustCompile(m.evidence).MatchString(err.Error()) {
				t.Fatalf("the invariant %q did not catch it with %q\n%s", m.invariant, m.evidence, h.report(broken))
			}
			t.Logf("broke %v; %s: %v", slices.Sorted(maps.Keys(broken)), m.invariant, broken[m.invariant])
		})
	}
}
