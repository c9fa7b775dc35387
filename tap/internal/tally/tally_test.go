package tally

import (
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/contracts"
)

func open(t *testing.T, dir, ledger string) *Tally {
	t.Helper()
	tally, err := Open(dir, ledger, 42)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tally.journal.drop() })
	return tally
}

func TestAgainstPlainSets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const top = 24
		var tally Tally
		var handled, owed [top + 1]bool
		number := rapid.Uint64Range(1, top)
		t.Repeat(map[string]func(*rapid.T){
			"record": func(t *rapid.T) {
				n := number.Draw(t, "n")
				_ = tally.Record(n)
				handled[n], owed[n] = true, true
			},
			"settle": func(t *rapid.T) {
				a, b := number.Draw(t, "a"), number.Draw(t, "b")
				_ = tally.Settle([]contracts.Range{{First: min(a, b), Last: max(a, b)}})
				clear(owed[min(a, b) : max(a, b)+1])
			},
			"": func(t *rapid.T) {
				ranges := Set(tally.Owed(top))
				for n := uint64(1); n <= top; n++ {
					if got, _ := tally.Check(n); got != handled[n] || ranges.Has(n) != owed[n] {
						t.Fatalf("%d: handled %v, owed %v", n, tally.handled, ranges)
					}
				}
				for i := 1; i < len(ranges); i++ {
					if ranges[i].First <= ranges[i-1].Last+1 {
						t.Fatalf("%v are not the fewest", ranges)
					}
				}
			},
		})
	})
}

func TestEveryCutOfTheFileClaimsOnlyWhatCame(t *testing.T) {
	dir := t.TempDir()
	killed := open(t, dir, "ledger")
	for _, err := range []error{killed.Record(1), killed.Record(2), killed.Settle(killed.Owed(1)), killed.Record(5), killed.Record(3), killed.Flush()} {
		if err != nil {
			t.Fatal(err)
		}
	}
	whole, err := os.ReadFile(killed.journal.path)
	if err != nil {
		t.Fatal(err)
	}
	owedAfter := []Set{nil, {{First: 1, Last: 1}}, {{First: 1, Last: 2}}, nil, {{First: 5, Last: 5}}, {{First: 3, Last: 3}, {First: 5, Last: 5}}}
	for end := len(magic); end <= len(whole); end++ {
		var cut Tally
		if want := owedAfter[(end-len(magic))/recordSize]; !cut.load(whole[:end]) || !slices.Equal(cut.owed, want) {
			t.Errorf("cut at %d: it owes %v, want %v", end, cut.owed, want)
		}
	}
	open(t, dir, "ledger") // The next reads what this one rewrote.
	again := open(t, dir, "ledger")
	if _, skipped := again.Check(9); skipped != 3 || !slices.Equal(again.owed, owedAfter[5]) || !slices.Equal(again.handled, Set{{First: 1, Last: 3}, {First: 5, Last: 5}}) {
		t.Errorf("after a restart: handled %v, owed %v, skipped %d", again.handled, again.owed, skipped)
	}
	if other := open(t, dir, "another ledger"); len(other.owed) > 0 {
		t.Errorf("it would acknowledge %v on another ledger", other.owed)
	}
	if err := os.WriteFile(killed.journal.path, []byte("something else"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, "ledger", 42); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedWriteIsMadeGood(t *testing.T) {
	dir := t.TempDir()
	tally := open(t, dir, "ledger")
	_ = tally.journal.file.Close()
	if tally.Record(1) == nil {
		t.Fatal("writing to a closed file succeeded")
	}
	if err := tally.Flush(); err != nil || !open(t, dir, "ledger").owed.Has(1) {
		t.Errorf("the number is lost: %v", err)
	}
}

func TestOverflowNeverClaimsAGap(t *testing.T) {
	var tally Tally
	for n := range uint64(MaxRanges + 1) {
		_ = tally.Record(2*n + 1)
	}
	if handled, _ := tally.Check(2); !handled || tally.owed.Has(2) || len(tally.handled) != MaxRanges || len(tally.owed) != MaxRanges {
		t.Errorf("handled begins %v, and owed %v", tally.handled[:2], tally.owed[:2])
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(record{settled, contracts.Range{First: 2, Last: 3}}.appendTo(record{received, contracts.Range{First: 1, Last: 9}}.appendTo(nil)))
	f.Fuzz(func(t *testing.T, records []byte) {
		var tally Tally
		tally.load(append([]byte(magic), records...))
		for _, r := range tally.owed {
			if r.First < 1 || r.Last < r.First || !tally.handled.Has(r.First) || !tally.handled.Has(r.Last) {
				t.Errorf("it owes %v, and handled %v", r, tally.handled)
			}
		}
	})
}
