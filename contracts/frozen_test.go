package contracts

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
)

var freeze = flag.String("freeze", "", "write histories that the tests played to this new `file`")

// A frozenStep is what one input wrote, and the hashes of the ledger around it. Steps
// form a tree, since histories share their beginnings. A genesis has no Before.
type frozenStep struct {
	Before, After string
	Entries       [][]byte

	size    uint64
	outcome string
}

// The histories were written by version 1 of the rules, and must give the same
// entries and the same state for ever: a node keeps both on its disk.
func TestFrozenHistories(t *testing.T) {
	if *freeze != "" {
		t.Skip("they are being written")
	}
	var steps []frozenStep
	must(0, json.NewDecoder(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/histories-1.json.gz")))))).Decode(&steps))
	ledgers, accepted := map[string]*memory{"": newMemory()}, map[string]bool{}
	for i, step := range steps {
		l := ledgers[step.Before].clone()
		if err := l.replayAll(step.Entries); err != nil {
			t.Fatalf("step %d: %v", i, err)
		}
		if nameOfLedger(l) != step.After {
			t.Fatalf("step %d, %s, leaves another state than it did", i, outcomeOf(step.Entries[0]))
		}
		ledgers[step.After], accepted[outcomeOf(step.Entries[0])] = l, true
	}
	for _, name := range Types() {
		if !accepted[name+" "+OK.String()] {
			t.Errorf("no frozen history has a %s that took effect", name)
		}
	}
}

func nameOfLedger(l *memory) string { return fmt.Sprintf("%x", stateHash(l))[:24] }

// outcomeOf gives the type and the outcome of a statement's entry.
func outcomeOf(encoded []byte) string {
	s := must(entry.Parse(encoded)).Statement
	if s == nil {
		return "no statement"
	}
	return must(ReadStatement(s.JWS)).Body.Type() + " " + Code(s.Outcome).String()
}

var played = struct {
	sync.Mutex
	steps map[string]frozenStep
}{steps: map[string]frozenStep{}}

// remember keeps a step for -freeze.
func remember(before, after *memory) {
	if *freeze == "" || before.Size() == after.Size() {
		return
	}
	step := frozenStep{After: nameOfLedger(after), Entries: slices.Clone(after.log[before.Size():]), size: after.Size()}
	if step.outcome = outcomeOf(step.Entries[0]); before.Size() > 0 {
		step.Before = nameOfLedger(before)
	}
	played.Lock()
	defer played.Unlock()
	played.steps[step.After] = step
}

func TestMain(m *testing.M) {
	if m.Run() == 0 && *freeze != "" {
		var file bytes.Buffer
		zipped := must(gzip.NewWriterLevel(&file, gzip.BestCompression))
		must(0, cmp.Or(json.NewEncoder(zipped).Encode(chooseSteps(played.steps)), zipped.Close(), disk.WriteNew(*freeze, file.Bytes(), 0o644)))
	}
}

// chooseSteps keeps the shortest history that ends in each outcome of each type, and
// the longest that ends by closing an agreement or a contract. It keeps all that have a
// dealer, whose outcomes are the same as others' for other reasons.
func chooseSteps(all map[string]frozenStep) []frozenStep {
	bySize := func(a, b frozenStep) int { return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.After, b.After)) }
	shortest, longest := map[string]frozenStep{}, map[string]frozenStep{}
	whole := map[string]bool{"": true} // Some tests write to the state directly.
	dealt := map[string]bool{}
	var ends []frozenStep
	for _, step := range slices.SortedFunc(maps.Values(all), bySize) {
		if whole[step.After] = whole[step.Before]; !whole[step.After] {
			continue
		}
		if _, ok := shortest[step.outcome]; !ok {
			shortest[step.outcome] = step
		}
		longest[step.outcome] = step
		if dealt[step.After] = dealt[step.Before] || makesDealer(step.Entries[0]); dealt[step.After] {
			ends = append(ends, step)
		}
	}
	ends = slices.AppendSeq(ends, maps.Values(shortest))
	for _, last := range []Body{Close{}, CloseContract{}} {
		ends = append(ends, longest[last.Type()+" "+OK.String()])
	}
	chosen := map[string]frozenStep{}
	for _, step := range ends {
		for ; step.After != ""; step = all[step.Before] {
			chosen[step.After] = step
		}
	}
	return slices.SortedFunc(maps.Values(chosen), bySize)
}

func makesDealer(encoded []byte) bool {
	s := must(entry.Parse(encoded)).Statement
	if s == nil {
		return false
	}
	set, _ := must(ReadStatement(s.JWS)).Body.(SetSubject)
	return slices.Contains(set.Roles, RoleDeals)
}
