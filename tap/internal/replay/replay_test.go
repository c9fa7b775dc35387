package replay

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/pki"
)

func mark(key, stream byte, seq uint64) Mark {
	return Mark{Key: pki.KeyID{key}, Stream: [16]byte{key, stream}, Seq: seq, Millis: int64(seq)}
}

func want(t *testing.T, g *Guard, m Mark, finding Finding) {
	t.Helper()
	if got, _ := g.Check(m); got != finding {
		t.Errorf("message %d: finding %d, want %d", m.Seq, got, finding)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNothingIsNewTwiceHoweverLittleRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, handled := newGuard(rapid.IntRange(1, 4).Draw(t, "room")), map[Mark]bool{}
		for range 300 {
			m := mark(rapid.ByteMax(1).Draw(t, "key"), rapid.ByteMax(1).Draw(t, "stream"), rapid.Uint64Range(1, 300).Draw(t, "seq"))
			switch finding, _ := g.Check(m); {
			case finding == New && handled[m]:
				t.Fatalf("%+v is new again", m)
			case finding == Seen && !handled[m]:
				t.Fatalf("%+v was never handled", m)
			case finding == New:
				handled[m] = true
				g.apply(m)
			}
		}
		for _, s := range g.streams.Values() {
			if len(s.Holes) > MaxHoles {
				t.Fatalf("%d holes", len(s.Holes))
			}
		}
	})
}

func TestAnyOrderIsTolerated(t *testing.T) {
	numbers := make([]uint64, 2*MaxHoles)
	for i := range numbers {
		numbers[i] = uint64(i + 1)
	}
	rapid.Check(t, func(t *rapid.T) {
		g := newGuard(1)
		for _, seq := range rapid.Permutation(numbers).Draw(t, "order") {
			if finding, _ := g.Check(mark(0, 0, seq)); finding != New {
				t.Fatalf("%d is not new", seq)
			}
			g.apply(mark(0, 0, seq))
		}
	})
}

func TestLimits(t *testing.T) {
	g := newGuard(2)
	for i := range uint64(MaxHoles + 1) {
		must(t, g.Record(mark(1, 0, 2*i+2)))
	}
	want(t, g, mark(1, 0, 1), Forgotten)
	want(t, g, mark(1, 0, 3), New)
	if _, skipped := g.Check(mark(1, 0, 2*MaxHoles+7)); skipped != 4 {
		t.Errorf("skipped %d, want 4", skipped)
	}
	// Another key floods the memory. The first one's new messages still pass.
	for stream := range byte(10) {
		must(t, g.Record(mark(2, stream, pki.MaxSeq+uint64(stream))))
	}
	want(t, g, mark(1, 0, 2), Forgotten)
	want(t, g, mark(1, 0, 1000), New)
}

func TestMemorySurvivesACrash(t *testing.T) {
	dir := t.TempDir()
	g, err := Open(dir)
	must(t, err)
	if _, err := Open(dir); !errors.Is(err, disk.ErrInUse) {
		t.Errorf("a second user of the directory got %v", err)
	}
	must(t, g.Record(mark(1, 0, 1)))
	g.journal.marks = maxMarks
	must(t, g.Record(mark(1, 0, 3))) // Goes into a snapshot.
	must(t, g.Record(mark(1, 0, 5)))
	data, err := os.ReadFile(filepath.Join(dir, fileName))
	must(t, err)
	must(t, g.Close())

	for cut := range markSize + crcSize {
		// The crash came part of the way through one more mark.
		must(t, os.WriteFile(filepath.Join(dir, fileName), append(data, make([]byte, cut)...), 0o600))
		g, err := Open(dir)
		must(t, err)
		for seq, finding := range []Finding{Seen, New, Seen, New, Seen, New} {
			want(t, g, mark(1, 0, uint64(seq+1)), finding)
		}
		must(t, g.Close())
	}
	data[len(magic)+10]++
	must(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))
	if _, err := Open(dir); err == nil {
		t.Error("a damaged snapshot was accepted")
	}
}
