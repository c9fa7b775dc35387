package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

func changeAt(size uint64, whole bool) *api.Facts {
	return &api.Facts{FactsCursor: api.FactsCursor{Size: size}, Whole: whole, Subjects: []contracts.Subject{{Name: strings.Repeat("x", journalSlack/2)}}}
}

func sizesIn(j *journal) (sizes []uint64, err error) {
	err = (&journal{path: j.path, ledger: j.ledger}).replay(func(f *api.Facts) { sizes = append(sizes, f.Size) })
	return sizes, err
}

func TestTheJournalHasNoGapsAndDoesNotGrowForEver(t *testing.T) {
	j := &journal{path: filepath.Join(t.TempDir(), journalName), ledger: "one"}
	save := func(size uint64, whole bool, want ...uint64) {
		t.Helper()
		if err := j.save(changeAt(size, whole)); err != nil {
			t.Fatal(err)
		}
		if got, err := sizesIn(j); err != nil || !slices.Equal(got, want) {
			t.Fatalf("after %d it holds %v, %v; want %v", size, got, err, want)
		}
	}
	save(1, true, 1)
	save(2, false, 1, 2)
	if err := os.Rename(j.path, j.path+".away"); err != nil || j.wantsWhole() {
		t.Fatal(err, j)
	}
	if j.save(changeAt(3, false)) == nil || os.Rename(j.path+".away", j.path) != nil {
		t.Fatal("a change was saved to no file")
	}
	save(4, false, 1, 2)
	save(5, true, 5)
	save(6, false, 5, 6)
	save(7, false, 5, 6, 7)
	save(8, false, 5, 6, 7, 8)
	save(9, false, 5, 6, 7, 8, 9)
	if !j.wantsWhole() {
		t.Error("the changes have outgrown the whole, and it is not fetched again")
	}
	j.ledger = "another"
	if got, err := sizesIn(j); len(got) > 0 || err == nil {
		t.Errorf("another ledger's facts gave %v, %v", got, err)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte(`{"ledger":"one","facts":{"whole":true,"keys":[{}],"agreements":[{"terms":{"topics":["","#/a"]}}],"policies":{"in_force":[{}]}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if facts, err := (&journal{ledger: "one"}).decode(frame(text), true); err == nil {
			e := New(0)
			e.Apply(facts)
			if d := e.Decide(t.Context(), requestOf("a read a/b")); d.Reason == "" {
				t.Errorf("no reason: %+v, among %v", d, e.Grants())
			}
		}
	})
}
