package spool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/faultfs"
)

const faultDir = "/new/spool"

// A world is what a broker and a ledger have been told.
type world struct {
	acknowledged, logged []int
	batches              map[string][32]byte
}

// send hands the next batch to the ledger.
func (w *world) send(t *testing.T, s *Spool) error {
	b, err := s.Next(context.Background())
	if err != nil {
		return err
	}
	id := fmt.Sprint(b.Spool, b.Number)
	hash, repeat := w.batches[id]
	if repeat && hash != b.Claims.Hash() || b.Damaged > 0 {
		return fmt.Errorf("batch %d has changed, or has %d damaged bytes", b.Number, b.Damaged)
	}
	if !repeat {
		w.batches[id], w.logged = b.Claims.Hash(), append(w.logged, numbers(t, b)...)
	}
	return s.Done()
}

// live takes a spool through new files, spent files and a restart, up to the first
// error that a tap would not wait out. Its claims are numbered from first.
func (w *world) live(t *testing.T, disk *faultfs.FS, first int) error {
	var s *Spool
	for i, step := range "oaasaaaassacoassc" {
		var err error
		switch step {
		case 'o':
			s, err = OpenOn(disk.Volume(), faultDir, "ledger", 400)
		case 'a':
			var g Group
			must(t, g.Add(numbered(first+i)))
			if err = s.Append(&g); errors.Is(err, ErrNoRoom) {
				err = s.Append(&g)
			}
			if err == nil {
				w.acknowledged = append(w.acknowledged, first+i)
			}
		case 's':
			if s.Pending() > 0 {
				err = w.send(t, s)
			}
		case 'c':
			err = s.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recovers checks that a crashed disk gives the ledger each acknowledged claim once.
func (w *world) recovers(t *testing.T, disk *faultfs.FS) error {
	s, err := OpenOn(disk.Volume(), faultDir, "ledger", 400)
	for err == nil && s.Pending() > 0 {
		err = w.send(t, s)
	}
	if err != nil {
		return err
	}
	missing := slices.ContainsFunc(w.acknowledged, func(n int) bool { return !slices.Contains(w.logged, n) })
	if missing || !slices.IsSorted(w.logged) || len(slices.Compact(slices.Clone(w.logged))) != len(w.logged) {
		return fmt.Errorf("acknowledged %v, logged %v", w.acknowledged, w.logged)
	}
	return s.Close()
}

func newWorld() *world { return &world{batches: map[string][32]byte{}} }

func TestEveryStepFails(t *testing.T) {
	aftermaths := map[string]func(w *world, disk *faultfs.FS, seed uint64) *faultfs.FS{
		"a power cut":         func(_ *world, disk *faultfs.FS, seed uint64) *faultfs.FS { return disk.Crash(0, seed) },
		"a partial power cut": func(_ *world, disk *faultfs.FS, seed uint64) *faultfs.FS { return disk.Crash(50, seed) },
		"a kill":              func(_ *world, disk *faultfs.FS, seed uint64) *faultfs.FS { return disk.Crash(100, seed) },
		// What the first run left unsynced, the second must not build on.
		"a kill, another run and a power cut": func(w *world, disk *faultfs.FS, seed uint64) *faultfs.FS {
			disk.Fail(0, faultfs.Lost)
			must(t, w.live(t, disk, 100))
			return disk.Crash(0, seed)
		},
	}
	for name, aftermath := range aftermaths {
		for _, fault := range faultfs.Faults {
			for step := 1; ; step++ {
				disk, w := faultfs.New(), newWorld()
				disk.Fail(step, fault)
				err := w.live(t, disk, 0)
				hit := disk.Hit()
				if hit == "" {
					if must(t, err); !strings.Contains(fmt.Sprint(w.logged), "1 2 4") || step < 30 {
						t.Fatalf("%d steps logged %v", step, w.logged)
					}
					break
				}
				if err != nil && !errors.Is(err, ErrNoRoom) && !strings.Contains(err.Error(), "start the tap again") {
					t.Errorf("step %d, %s: no remedy in %q", step, hit, err)
				}
				if err := w.recovers(t, aftermath(w, disk, uint64(step))); err != nil {
					t.Fatalf("step %d, %s, then %s: %v", step, hit, name, err)
				}
			}
		}
	}
}

// The check above must be able to fail.
func TestAMissingSyncIsNoticed(t *testing.T) {
	for _, suffix := range []string{segmentSuffix, cursorName, labelName + ".new", faultDir, "/new", "/"} {
		noticed := false
		for step := 1; step < 100 && !noticed; step++ {
			disk, w := faultfs.New(), newWorld()
			disk.Hook = func(op, name string) bool { return op != "sync" || !strings.HasSuffix(name, suffix) }
			disk.Fail(step, faultfs.Dead)
			_ = w.live(t, disk, 0) // It ends at the fault.
			noticed = w.recovers(t, disk.Crash(0, 0)) != nil
		}
		if !noticed {
			t.Errorf("nothing was lost without the syncs of %s", suffix)
		}
	}
}

func TestAFullDiskTakesNothingAndStillDrains(t *testing.T) {
	disk := faultfs.New()
	s, err := OpenOn(disk.Volume(), faultDir, "ledger", 1<<20)
	must(t, err)
	add(t, s, 0, 2)
	disk.Full.Store(true)
	var g Group
	must(t, g.Add(numbered(2)))
	if err := s.Append(&g); !errors.Is(err, ErrNoRoom) {
		t.Fatal(err)
	}
	must(t, s.Close())
	s, err = OpenOn(disk.Volume(), faultDir, "ledger", 1<<20)
	must(t, err)
	before, _ := drain(t, s)
	disk.Full.Store(false)
	must(t, s.Append(&g))
	if after, _ := drain(t, s); fmt.Sprint(before, after) != "[0 1] [2]" {
		t.Errorf("got %v, then %v", before, after)
	}
}

// Whichever bit of a record turns, no claim comes out changed and the loss is reported.
func TestEveryFlippedByteIsReported(t *testing.T) {
	disk := faultfs.New()
	s, err := OpenOn(disk.Volume(), faultDir, "ledger", 1<<20)
	must(t, err)
	for n := range 3 {
		add(t, s, n, n+1)
	}
	path, record := s.segmentPath(0), int(s.Pending()/3)
	must(t, s.Close())
	for offset := range 3 * record {
		harmed := disk.Crash(0, 0)
		must(t, harmed.Edit(path, func(b []byte) []byte { b[offset] ^= 1 << (offset % 8); return b }))
		s, err := OpenOn(harmed.Volume(), faultDir, "ledger", 1<<20)
		must(t, err)
		if got, damaged := drain(t, s); !slices.Equal(got, slices.Delete(upTo(3), offset/record, offset/record+1)) || damaged != record {
			t.Fatalf("byte %d: got %v, with %d bytes damaged", offset, got, damaged)
		}
	}
}
