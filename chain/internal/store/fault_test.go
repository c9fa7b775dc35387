package store

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/internal/faultfs"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// history is what a run of the workload was told.
type history struct {
	created bool
	// allowed holds the last durable commit and each one attempted since.
	allowed []model
}

// workload takes a store through its life, up to the first error: commits of
// each shape, a flush and a compaction of the database, and a restart.
func workload(disk vfs.FS) (h history, err error) {
	m := model{}.clone()
	h.allowed = []model{m}
	s, err := create(disk, testDir, nil)
	if err != nil {
		return h, err
	}
	h.created = true
	defer func() {
		if s != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	write := func(count int, keys ...string) func() error {
		return func() error {
			m = m.clone()
			m.meta = append([]byte{'.'}, m.meta...)
			txn := s.Begin()
			for _, e := range testEntries(len(m.entries), len(m.entries)+count) {
				m.entries = append(m.entries, e)
				txn.Append(e)
			}
			for _, key := range keys {
				m.state[key] = m.meta
				txn.Set(key, m.meta)
			}
			h.allowed = append(h.allowed, m)
			err := txn.Commit(m.meta)
			if err == nil && count+len(keys) > 0 {
				h.allowed = []model{m}
			}
			return err
		}
	}
	flush := func() error { return s.use(s.db.Flush) }
	compact := func() error {
		return s.use(func() error { return s.db.Compact(context.Background(), []byte{0}, []byte{0xff}, false) })
	}
	restart := func() (err error) {
		if err = s.Close(); err == nil {
			s, err = open(disk, testDir, nil)
		}
		return err
	}
	for _, step := range []func() error{
		write(3, "a"), write(253), write(0), write(0, "b"), flush, write(600, "a", "c"), write(1), flush,
		write(2), compact, write(200), restart, write(0), write(300, "b"),
	} {
		if err := step(); err != nil {
			return h, err
		}
	}
	return h, nil
}

// recovers checks that a crashed disk opens at a commit which h allows, and
// goes on from there.
func (h history) recovers(disk vfs.FS) (err error) {
	s, err := open(disk, testDir, nil)
	if errors.Is(err, ErrMissing) && !h.created {
		s, err = create(disk, testDir, nil)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	i := slices.IndexFunc(h.allowed, func(m model) bool { return bytes.Equal(m.meta, s.Head().Meta) })
	if i < 0 {
		return fmt.Errorf("an acknowledged commit is lost: the head is %q", s.Head().Meta)
	}
	// Other entries than before, over whatever the crash left in the file.
	m, txn := h.allowed[i].clone(), s.Begin()
	for i := range 260 {
		m.entries = append(m.entries, []byte{byte(i)})
		txn.Append([]byte{byte(i)})
	}
	if err := txn.Commit(m.meta); err != nil {
		return err
	}
	s.bundles = newBundleCache(0)
	return m.differs(s)
}

func TestEveryStepFails(t *testing.T) {
	for _, fault := range faultfs.Faults {
		t.Run(string(fault), func(t *testing.T) {
			if testing.Short() && fault != faultfs.Lost {
				t.Skip("exhaustive")
			}
			t.Parallel()
			for step := 1; ; step++ {
				disk := faultfs.New()
				disk.Fail(step, fault)
				h, err := workload(disk)
				hit := disk.Hit()
				if hit == "" {
					check(t, err)
					t.Logf("%d steps", step-1)
					return
				}
				if !errors.Is(err, faultfs.ErrInjected) && !strings.HasPrefix(hit, "remove") {
					t.Fatalf("step %d, %s: the error was %v", step, hit, err)
				}
				for _, percent := range []int{0, 100} {
					if err := h.recovers(disk.Crash(percent, uint64(step))); err != nil {
						t.Fatalf("step %d, %s, keeping %d%% of what was not synced: %v", step, hit, percent, err)
					}
				}
			}
		})
	}
}

// A power cut may keep any of the blocks and names that were not synced.
func TestPowerCutKeepsSomeUnsyncedData(t *testing.T) { cutPower(t, 1) }

func TestManyPowerCuts(t *testing.T) {
	testneed.Long(t)
	cutPower(t, 30)
}

func cutPower(t *testing.T, cutsPerStep uint64) {
	for step := 1; ; step++ {
		disk := faultfs.New()
		disk.Fail(step, faultfs.Dead)
		h, _ := workload(disk)
		for cut := range cutsPerStep {
			if err := h.recovers(disk.Crash(50, uint64(step)<<32|cut)); err != nil {
				t.Errorf("step %d, %s: %v", step, disk.Hit(), err)
				break
			}
		}
		if disk.Hit() == "" {
			return
		}
	}
}

// The checks above must be able to fail.
func TestAMissingSyncIsNoticed(t *testing.T) {
	for _, suffix := range []string{entriesFile, ".log"} {
		disk := faultfs.New()
		disk.Hook = func(op, name string) bool { return op != "sync" || !strings.HasSuffix(name, suffix) }
		h, err := workload(disk)
		check(t, err)
		if h.recovers(disk.Crash(0, 0)) == nil {
			t.Errorf("nothing was lost without the syncs of %s", suffix)
		}
	}
}

func TestSyncsOfACommit(t *testing.T) {
	var syncs atomic.Int64
	disk := faultfs.New()
	disk.Hook = func(op, _ string) bool {
		if op == "sync" {
			syncs.Add(1)
		}
		return true
	}
	s := created(t, disk)
	for _, c := range []struct{ entries, syncs int }{{0, 0}, {1, 2}, {254, 2}, {1, 3}, {2000, 3}} {
		syncs.Store(0)
		commit(t, s, testEntries(0, c.entries)...)
		if got := syncs.Load(); got != int64(c.syncs) {
			t.Errorf("%d syncs for %d entries, want %d", got, c.entries, c.syncs)
		}
	}
}

func TestNothingShowsBeforeItIsSynced(t *testing.T) {
	var watched atomic.Pointer[Store]
	var early atomic.Bool
	disk := faultfs.New()
	disk.Hook = func(op, _ string) bool {
		if s := watched.Load(); s != nil && op == "sync" {
			snapshot := s.Snapshot()
			defer snapshot.Close()
			early.Store(snapshot.Get("key") != nil || s.Head().Size > 0)
			watched.Store(nil)
		}
		return true
	}
	s := created(t, disk)
	watched.Store(s)
	txn := s.Begin()
	txn.Set("key", []byte("value"))
	txn.Append(testEntry(0))
	check(t, txn.Commit(nil))
	if watched.Load() != nil || early.Load() {
		t.Fatal("the commit was visible before its sync")
	}
}

func TestAFailedWriteStopsTheStore(t *testing.T) {
	disk := faultfs.New()
	s := created(t, disk)
	commit(t, s, testEntry(0))
	disk.Fail(1, faultfs.Lost)
	for range 2 {
		txn := s.Begin()
		txn.Append(testEntry(1))
		err := txn.Commit(nil)
		wantError(t, err, faultfs.ErrInjected)
		if !strings.Contains(err.Error(), "start the node again") {
			t.Fatalf("no remedy in %q", err)
		}
	}
	steps := disk.Steps()
	wantError(t, s.Close(), faultfs.ErrInjected)
	if s.Head().Size != 1 || disk.Steps() != steps {
		t.Fatalf("size %d and %d more steps after the failure", s.Head().Size, disk.Steps()-steps)
	}
}

// damageable returns a closed store with three bundles, a tail and some state.
func damageable(t *testing.T) (*faultfs.FS, model) {
	disk := faultfs.New()
	s := created(t, disk)
	m := model{entries: testEntries(0, 3*bundleWidth+9), state: map[string][]byte{"key": []byte("value")}}
	txn := s.Begin()
	txn.Set("key", m.state["key"])
	check(t, txn.Commit(nil))
	commit(t, s, m.entries...)
	check(t, reopen(t, s).Close()) // This moves the write-ahead log into a table.
	return disk, m
}

// newest returns the name of the database's last file of a kind.
func newest(t *testing.T, disk vfs.FS, suffix string) string {
	names, err := disk.List(testDir + "/" + stateDir)
	check(t, err)
	return slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, suffix) }))
}

// inspect opens a store and compares all of it with m.
func inspect(disk vfs.FS, m model) error {
	s, err := open(disk, testDir, nil)
	if err != nil {
		return err
	}
	defer s.Close()
	return m.differs(s)
}

func TestDamageIsNeverServed(t *testing.T) {
	disk, m := damageable(t)
	table := newest(t, disk, ".sst")
	for _, name := range []string{formatFile, entriesFile, stateDir + "/" + table} {
		path := testDir + "/" + name
		info, err := disk.Stat(path)
		check(t, err)
		size := int(info.Size())
		for offset := 0; offset < size; offset += 1 + size/60 {
			for what, change := range map[string]func([]byte) []byte{
				"changed": func(b []byte) []byte { b[offset] ^= 0x40; return b },
				"cut":     func(b []byte) []byte { return b[:offset] },
			} {
				damaged := disk.Crash(100, 0)
				check(t, damaged.Edit(path, change))
				// Parts of a table are never read, and then nothing is wrong.
				if err := inspect(damaged, m); !errors.Is(err, ErrDamaged) && (err != nil || name == entriesFile) {
					t.Errorf("%s %s at byte %d: %v", name, what, offset, err)
				}
			}
		}
		damaged := disk.Crash(100, 0)
		check(t, damaged.Remove(path))
		if err := inspect(damaged, m); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrMissing) {
			t.Errorf("%s removed: %v", name, err)
		}
	}
}

func TestDamageIsLocal(t *testing.T) {
	disk, m := damageable(t)
	check(t, disk.Edit(testDir+"/"+entriesFile, func(b []byte) []byte { b[20] ^= 1; return b }))
	s, err := open(disk, testDir, nil)
	check(t, err)
	defer s.Close()
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(s.Entry(3)), second(s.ProveInclusion(3, 700)), second(s.Tile(-1, 0, 256)), second(s.Tile(0, 0, 256)),
		s.Backup(tar.NewWriter(io.Discard), ""),
	} {
		wantError(t, err, ErrDamaged)
	}
	root := s.Head().Root
	verifyInclusion(t, s, 300, s.Head().Size, m.entries[300], root[:])
}

// What passes every checksum can still be wrong, and the root shows it.
func TestOpenChecksTheRoot(t *testing.T) {
	for name, key := range map[string][]byte{
		"tail":   numberedKey(spaceTail, 3*bundleWidth),
		"record": numberedKey(spaceBundle, 1),
	} {
		disk, m := damageable(t)
		s, err := open(disk, testDir, nil)
		check(t, err)
		value, err := s.get(s.db, key)
		check(t, err)
		value[len(value)-1] ^= 1
		check(t, s.db.Set(key, value, pebble.Sync))
		check(t, s.Close())
		if err := inspect(disk, m); !errors.Is(err, ErrDamaged) {
			t.Errorf("a changed %s: %v", name, err)
		}
	}
}

func TestDamageInsideTheWriteAheadLog(t *testing.T) {
	disk := faultfs.New()
	s := created(t, disk)
	m := model{entries: slices.Repeat([][]byte{make([]byte, 1000)}, 100)}
	for _, e := range m.entries {
		commit(t, s, e)
	}
	disk = disk.Crash(0, 0)
	log := newest(t, disk, ".log")
	check(t, disk.Edit(testDir+"/"+stateDir+"/"+log, func(b []byte) []byte { b[5000] ^= 1; return b }))
	wantError(t, inspect(disk, m), ErrDamaged)
}

// Pebble alone takes each of these for a power cut, and opens at an earlier commit.
func TestLosingTheNewestCommitsIsNoticed(t *testing.T) {
	disk := faultfs.New()
	s := created(t, disk)
	m := model{entries: testEntries(0, 3)}
	for _, e := range m.entries {
		commit(t, s, e)
	}
	log, reach := testDir+"/"+stateDir+"/"+newest(t, disk, ".log"), testDir+"/"+reachFile
	for name, harm := range map[string]func(*faultfs.FS) error{
		"removed": func(f *faultfs.FS) error { return f.Remove(log) },
		"emptied": func(f *faultfs.FS) error { return f.Edit(log, func([]byte) []byte { return nil }) },
		"cut":     func(f *faultfs.FS) error { return f.Edit(log, func(b []byte) []byte { return b[:len(b)-20] }) },
		"flipped": func(f *faultfs.FS) error { return f.Edit(log, func(b []byte) []byte { b[len(b)-20] ^= 1; return b }) },
	} {
		damaged := disk.Crash(0, 0)
		check(t, harm(damaged))
		for range 2 { // The first refusal must not spend the evidence.
			if _, err := open(damaged, testDir, nil); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "of the 3 entries") {
				t.Fatalf("write-ahead log %s: %v", name, err)
			}
		}
	}
	for offset := range reachBytes {
		damaged := disk.Crash(0, 0)
		check(t, damaged.Edit(reach, func(b []byte) []byte { b[offset] ^= 0x10; return b }))
		s, err := open(damaged, testDir, nil)
		check(t, err)
		if size := s.Head().Size; s.Close() != nil || size != 3 {
			t.Errorf("with byte %d of the witness changed, the log has %d entries", offset, size)
		}
	}
}

func TestAFrameCannotClaimMoreThanABundle(t *testing.T) {
	frame := binary.AppendUvarint([]byte{codecSnappy, 0, 0, 0, 5}, bundleWidth*(2+MaxEntrySize)+1)
	if _, err := decodeFrame(frame); err == nil || !strings.Contains(err.Error(), "that size") {
		t.Error(err)
	}
}
