package spool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t fataler, dir string, limit int64) *Spool {
	t.Helper()
	s, err := Open(dir, "ledger", limit)
	must(t, err)
	return s
}

func numbered(n int) *entry.Message {
	return &entry.Message{Topic: fmt.Sprint("a/", n), Seen: time.UnixMilli(1)}
}

// add appends the claims from..to-1 as one record.
func add(t fataler, s *Spool, from, to int) {
	t.Helper()
	var g Group
	for n := from; n < to; n++ {
		must(t, g.Add(numbered(n)))
	}
	must(t, s.Append(&g))
}

func numbers(t fataler, b *Batch) (all []int) {
	t.Helper()
	for c := range b.Claims.All() {
		var n int
		_, err := fmt.Sscanf(string(c.Topic()), "a/%d", &n)
		must(t, err)
		all = append(all, n)
	}
	return all
}

func drain(t fataler, s *Spool) (all []int, damaged int) {
	t.Helper()
	for s.Pending() > 0 {
		b, err := s.Next(context.Background())
		must(t, err)
		all, damaged = append(all, numbers(t, b)...), damaged+b.Damaged
		must(t, s.Done())
	}
	return all, damaged
}

func upTo(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

// Whatever the order of appends, sends and crashes, a ledger that knows batches
// by their number gets each claim once, and no number changes its meaning.
func TestEachClaimIsLoggedOnceWhateverCrashes(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		s := open(t, dir, 1000)
		defer func() { must(t, s.release()) }()
		var appended int
		var log []int
		known := map[uint64][32]byte{}
		send := func(answered bool) {
			b, err := s.Next(context.Background())
			must(t, err)
			if hash, repeat := known[b.Number]; !repeat {
				known[b.Number], log = b.Claims.Hash(), append(log, numbers(t, b)...)
			} else if hash != b.Claims.Hash() {
				t.Fatalf("batch %d changed", b.Number)
			}
			if answered {
				must(t, s.Done())
			}
		}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 20).Draw(t, "steps") {
			switch {
			case step < 2:
				add(t, s, appended, appended+1+3*step)
				appended += 1 + 3*step
			case step < 4 && s.Pending() > 0:
				send(step == 2)
			case step >= 4:
				must(t, map[int]func() error{4: s.release, 5: s.Close}[step]())
				s = open(t, dir, 1000)
				if unclean, _ := s.Unclean(); unclean != (step == 4) {
					t.Fatalf("unclean is %v", unclean)
				}
			}
		}
		for s.Pending() > 0 {
			send(true)
		}
		if !slices.Equal(log, upTo(appended)) {
			t.Fatalf("appended %d, logged %v", appended, log)
		}
	})
}

func TestTornTailAtEveryLength(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	add(t, s, 0, 2)
	intact := int(s.Pending())
	add(t, s, 100, 102)
	must(t, s.release())
	whole, err := os.ReadFile(s.segmentPath(0))
	must(t, err)
	cursor, err := os.ReadFile(filepath.Join(dir, cursorName))
	must(t, err)
	for size := intact; size < len(whole); size++ {
		// A file system may save the length and not the bytes.
		for _, filler := range []int{0, len(whole) - size} {
			torn := append(whole[:size:size], bytes.Repeat([]byte{0xff}, filler)...)
			must(t, os.WriteFile(s.segmentPath(0), torn, 0o600))
			must(t, os.WriteFile(filepath.Join(dir, cursorName), cursor, 0o600))
			s = open(t, dir, 1<<20)
			if _, dropped := s.Unclean(); int(dropped) != len(torn)-intact {
				t.Fatalf("cut at %d: dropped %d bytes", size, dropped)
			}
			add(t, s, 2, 3)
			if got, damaged := drain(t, s); !slices.Equal(got, upTo(3)) || damaged != 0 {
				t.Fatalf("cut at %d: got %v, with %d bytes damaged", size, got, damaged)
			}
			must(t, s.release())
		}
	}
}

func TestTornCursorFallsBackToTheOtherSlot(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	add(t, s, 0, 2)
	first, err := s.Next(t.Context())
	must(t, err)
	must(t, s.Done())
	add(t, s, 2, 4)
	_, err = s.Next(t.Context())
	must(t, err)
	_, err = s.cursorFile.WriteAt([]byte("torn"), int64(s.cursor.Version%2)*slotSize+9)
	must(t, errors.Join(err, s.release()))

	s = open(t, dir, 1<<20)
	defer s.Close()
	again, err := s.Next(t.Context())
	must(t, err)
	if again.Number != first.Number || again.Claims.Hash() != first.Claims.Hash() {
		t.Errorf("got batch %d, %v", again.Number, numbers(t, again))
	}
}

func TestDamageIsReportedAndSparesTheRest(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"flipped": func(path string) error {
			data, err := os.ReadFile(path)
			data[len(data)/2] ^= 1
			return errors.Join(err, os.WriteFile(path, data, 0o600))
		},
		"shortened": func(path string) error { return os.Truncate(path, 20) },
		"deleted":   os.Remove,
	} {
		for victim := range 3 {
			t.Run(fmt.Sprint(name, victim), func(t *testing.T) {
				dir := t.TempDir()
				s := open(t, dir, 100) // A file for each record.
				for n := range 3 {
					add(t, s, n, n+1)
				}
				size := int(s.Pending() / 3)
				must(t, errors.Join(s.Close(), harm(s.segmentPath(s.segments[victim]))))
				s = open(t, dir, 100)
				defer s.Close()
				if got, damaged := drain(t, s); !slices.Equal(got, slices.Delete(upTo(3), victim, victim+1)) || damaged != size {
					t.Errorf("got %v, with %d bytes damaged", got, damaged)
				}
			})
		}
	}
}

func TestBacklogIsCutToTheLedgersLimitsAndItsFilesGo(t *testing.T) {
	for _, padding := range []int{0, 250} { // The count binds, or the bytes do.
		dir := t.TempDir()
		s := open(t, dir, 32<<20)
		const total = 40000
		var g Group
		for n := range total {
			m := numbered(n)
			m.Queue = strings.Repeat("q", padding)
			if must(t, g.Add(m)); g.Full() {
				must(t, s.Append(&g))
			}
		}
		must(t, s.Append(&g))
		if got, damaged := drain(t, s); !slices.Equal(got, upTo(total)) || damaged != 0 {
			t.Errorf("got %d claims, with %d bytes damaged", len(got), damaged)
		}
		if files, _ := filepath.Glob(filepath.Join(dir, "*"+segmentSuffix)); len(files) != 1 {
			t.Errorf("left %v", files)
		}
		must(t, s.Close())
	}
}

func TestFullSpoolHasRoomOnceDrained(t *testing.T) {
	s := open(t, t.TempDir(), 100)
	defer s.Close()
	add(t, s, 0, 5)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if !s.Full() || s.AwaitRoom(ended) == nil || s.Flush(ended) == nil {
		t.Fatal("the spool is not full")
	}
	room := make(chan error)
	go func() { room <- s.AwaitRoom(t.Context()) }()
	drain(t, s)
	must(t, <-room)
}

func TestFailedWriteAddsNothingAndMayBeRetried(t *testing.T) {
	s := open(t, t.TempDir(), 1<<20)
	defer s.Close()
	add(t, s, 0, 1)
	writable := s.tail
	readOnly, err := os.Open(s.segmentPath(0))
	must(t, err)
	defer readOnly.Close()
	var g Group
	must(t, g.Add(numbered(1)))
	s.tail = readOnly
	if err := s.Append(&g); !errors.Is(err, ErrNoRoom) {
		t.Fatal(err)
	}
	s.tail = writable
	must(t, s.Append(&g))
	if got, _ := drain(t, s); !slices.Equal(got, upTo(2)) {
		t.Errorf("got %v", got)
	}
}

func TestRefusedDirectories(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	add(t, s, 0, 1)
	if _, err := Open(dir, "ledger", 1); !errors.Is(err, disk.ErrInUse) {
		t.Errorf("a second user: %v", err)
	}
	must(t, s.Close())
	for _, c := range []struct{ file, text, want string }{
		{cursorName, "rubbish", "cursor is damaged"},
		{labelName, `{"format":1,"ledger":"other","name":"x"}`, "another ledger"},
		{labelName, `{"format":2,"novelty":true}`, "upgrade"},
		{labelName, `{}`, "does not describe a spool"},
		{labelName, "", "unreadable"}, // Removed, while claims remain.
	} {
		path := filepath.Join(dir, c.file)
		if must(t, os.Remove(path)); c.text != "" {
			must(t, os.WriteFile(path, []byte(c.text), 0o600))
		}
		if _, err := Open(dir, "ledger", 1); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s holding %q: %v", c.file, c.text, err)
		}
	}
}

func TestTheOnlyFileLostAfterAStopIsReported(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	add(t, s, 0, 2)
	size := int(s.Pending())
	must(t, errors.Join(s.Close(), os.Remove(s.segmentPath(0))))
	s = open(t, dir, 1<<20)
	defer s.Close()
	add(t, s, 2, 3)
	if got, damaged := drain(t, s); !slices.Equal(got, []int{2}) || damaged != size {
		t.Errorf("got %v, with %d bytes damaged", got, damaged)
	}
}
