package store

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"
)

const testDir = "/ledger"

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t fataler, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%v", err)
	}
}

func wantError(t fataler, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func created(t *testing.T, disk vfs.FS) *Store {
	t.Helper()
	s, err := create(disk, testDir, nil)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func reopen(t *testing.T, s *Store) *Store {
	t.Helper()
	check(t, s.Close())
	s, err := open(s.fs, s.dir, nil)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func commit(t fataler, s *Store, entries ...[]byte) {
	t.Helper()
	txn := s.Begin()
	for _, e := range entries {
		txn.Append(e)
	}
	check(t, txn.Commit(nil))
}

func testEntry(i int) []byte {
	return fmt.Appendf(nil, "entry %d%s", i, strings.Repeat(".", i%7))
}

func testEntries(from, to int) [][]byte {
	var entries [][]byte
	for i := from; i < to; i++ {
		entries = append(entries, testEntry(i))
	}
	return entries
}

func readAll(s *Store) ([][]byte, error) {
	var entries [][]byte
	for e, err := range s.Entries(0, s.Head().Size) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// model is what a store should hold.
type model struct {
	entries [][]byte
	state   map[string][]byte
	meta    []byte
}

func (m model) clone() model {
	state := make(map[string][]byte)
	maps.Copy(state, m.state)
	return model{slices.Clone(m.entries), state, m.meta}
}

func (m model) scan(prefix string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(m.state)) {
		if strings.HasPrefix(key, prefix) {
			pairs = append(pairs, fmt.Sprintf("%q=%q", key, m.state[key]))
		}
	}
	return pairs
}

func scanned(scan func(func(string, []byte) bool)) []string {
	var pairs []string
	for key, value := range scan {
		pairs = append(pairs, fmt.Sprintf("%q=%q", key, value))
	}
	return pairs
}

// differs says how s departs from m.
func (m model) differs(s *Store) error {
	head := s.Head()
	if head.Size != uint64(len(m.entries)) || !bytes.Equal(head.Meta, m.meta) {
		return fmt.Errorf("size %d and meta %q, want %d and %q", head.Size, head.Meta, len(m.entries), m.meta)
	}
	if !bytes.Equal(head.Root[:], reference(m.entries).Hash()) {
		return errors.New("wrong root")
	}
	entries, err := readAll(s)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(entries, m.entries, bytes.Equal) {
		return errors.New("wrong entries")
	}
	snapshot := s.Snapshot()
	defer snapshot.Close()
	if got := scanned(snapshot.Scan("")); snapshot.Err() == nil && !slices.Equal(got, m.scan("")) {
		return fmt.Errorf("state %v, want %v", got, m.scan(""))
	}
	return snapshot.Err()
}

func TestAgainstModel(t *testing.T) {
	keys := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 0xff}), 0, 3), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		disk := vfs.NewMem()
		s, err := create(disk, testDir, nil)
		check(t, err)
		defer func() { check(t, s.Close()) }()
		committed := model{}.clone()
		pending, txn := committed.clone(), s.Begin()
		begin := func() { pending, txn = committed.clone(), s.Begin() }
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				salt := rapid.SliceOfN(rapid.Byte(), 0, 4).Draw(t, "salt")
				for i := range rapid.SampledFrom([]int{1, 2, 127, 255, 256, 257}).Draw(t, "count") {
					e := bytes.Repeat(salt, i%5)
					if index := txn.Append(e); index != uint64(len(pending.entries)) {
						t.Fatalf("index %d, want %d", index, len(pending.entries))
					}
					pending.entries = append(pending.entries, e)
				}
				if root := txn.Root(); !bytes.Equal(root[:], reference(pending.entries).Hash()) {
					t.Fatalf("wrong root at size %d", txn.Size())
				}
			},
			"set": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), rapid.SampledFrom([][]byte{nil, {}, {1}, {2}}).Draw(t, "value")
				txn.Set(key, value)
				if pending.state[key] = value; value == nil {
					delete(pending.state, key)
				}
			},
			"read": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				if got, want := txn.Get(key), pending.state[key]; !bytes.Equal(got, want) || (got == nil) != (want == nil) {
					t.Fatalf("Get = %#v, want %#v", got, want)
				}
				if got, want := scanned(txn.Scan(key)), pending.scan(key); !slices.Equal(got, want) {
					t.Fatalf("Scan = %v, want %v", got, want)
				}
			},
			"commit": func(t *rapid.T) {
				check(t, committed.differs(s)) // Nothing shows before the commit.
				pending.meta = rapid.SliceOfN(rapid.Byte(), 0, 3).Draw(t, "meta")
				check(t, txn.Commit(pending.meta))
				committed = pending
				check(t, committed.differs(s))
				begin()
			},
			"discard": func(*rapid.T) {
				txn.Discard()
				begin()
			},
			"reopen": func(t *rapid.T) {
				check(t, s.Close())
				s, err = open(disk, testDir, nil)
				check(t, err)
				check(t, committed.differs(s))
				begin()
			},
		})
	})
}

func TestScanCrossesPagesAndIgnoresItsOwnWrites(t *testing.T) {
	s := created(t, vfs.NewMem())
	m := model{}.clone()
	txn := s.Begin()
	for i := range 2 * scanPage {
		key := fmt.Sprintf("k%03d", i)
		m.state[key] = []byte(key)
		txn.Set(key, []byte(key))
	}
	check(t, txn.Commit(nil))
	check(t, m.differs(s))

	txn = s.Begin()
	defer txn.Discard()
	count := 0
	for key := range txn.Scan("k") {
		txn.Set(key+"+", []byte{1})
		count++
	}
	if count != len(m.state) {
		t.Fatalf("scanned %d keys, want %d", count, len(m.state))
	}
}

func TestSnapshotKeepsItsCommit(t *testing.T) {
	s := created(t, vfs.NewMem())
	set := func(value string) {
		txn := s.Begin()
		txn.Set("key", []byte(value))
		check(t, txn.Commit([]byte(value)))
	}
	set("old")
	snapshot := s.Snapshot()
	set("new")
	if value, meta := snapshot.Get("key"), snapshot.Head().Meta; string(value) != "old" || string(meta) != "old" {
		t.Fatalf("the snapshot shows %q at %q", value, meta)
	}
	snapshot.Close()
	snapshot.Close()
	snapshot.Get("key")
	wantError(t, snapshot.Err(), errReleased)
	if len(s.versions) != 1 {
		t.Fatalf("%d versions are held, want 1", len(s.versions))
	}
}

func TestEntrySizeLimit(t *testing.T) {
	s := created(t, vfs.NewMem())
	m := model{entries: slices.Repeat([][]byte{bytes.Repeat([]byte{7}, MaxEntrySize)}, bundleWidth+1)}
	commit(t, s, m.entries...)

	txn := s.Begin()
	txn.Append([]byte("fits"))
	txn.Append(make([]byte, MaxEntrySize+1))
	if err := txn.Commit(nil); err == nil || !strings.Contains(err.Error(), "65535") {
		t.Fatalf("Commit = %v, want the limit named", err)
	}
	check(t, m.differs(reopen(t, s)))
}

func TestOneWriter(t *testing.T) {
	s := created(t, vfs.NewMem())
	first, second := s.Begin(), s.Begin()
	first.Append(testEntry(0))
	second.Append([]byte("intruder"))
	wantError(t, second.Commit(nil), errSecondWriter)
	wantError(t, s.Begin().Err(), errSecondWriter)
	check(t, first.Commit(nil))

	third := s.Begin()
	first.Discard()
	wantError(t, first.Commit(nil), errFinished)
	wantError(t, s.Begin().Err(), errSecondWriter)
	third.Discard()
	check(t, model{entries: testEntries(0, 1)}.differs(s))
}

func TestAppendAllocatesPerBundle(t *testing.T) {
	txn := created(t, vfs.NewMem()).Begin()
	defer txn.Discard()
	entry := make([]byte, 135)
	allocations := testing.AllocsPerRun(20, func() {
		for range bundleWidth {
			txn.Append(entry)
		}
	})
	if allocations > 8 {
		t.Fatalf("%v allocations for a bundle", allocations)
	}
}

func TestLocalValues(t *testing.T) {
	s := created(t, vfs.NewMem())
	check(t, s.SetLocal("kept", []byte("value")))
	check(t, s.SetLocal("gone", []byte("value")))
	check(t, s.SetLocal("gone", nil))
	s = reopen(t, s)
	for key, want := range map[string]string{"kept": "value", "gone": ""} {
		if got, err := s.Local(key); err != nil || string(got) != want {
			t.Errorf("Local(%q) = %q, %v", key, got, err)
		}
	}
	check(t, model{}.differs(s)) // They are no part of the state.
}

func TestUseAfterClose(t *testing.T) {
	s := created(t, vfs.NewMem())
	commit(t, s, testEntries(0, 300)...)
	snapshot, scanner, txn := s.Snapshot(), s.Snapshot(), s.Begin()
	check(t, s.Close())
	check(t, s.Close())

	snapshot.Get("key")
	scanned(scanner.Scan(""))
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		snapshot.Err(), scanner.Err(), txn.Commit(nil), s.SetLocal("key", nil), s.Backup(tar.NewWriter(io.Discard), ""),
		second(s.Local("key")), second(s.Entry(0)), second(readAll(s)), second(s.RootAt(1)),
		second(s.ProveInclusion(0, 1)), second(s.ProveConsistency(1, 2)), second(s.Tile(0, 0, 1)),
	} {
		wantError(t, err, ErrClosed)
	}
	snapshot.Close()
}

func TestOpenAndCreateRefuse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	_, err := Open(dir, nil)
	wantError(t, err, ErrMissing)
	if _, err := os.Stat(dir); err == nil {
		t.Fatal("Open made the directory")
	}

	s, err := Create(dir, nil)
	check(t, err)
	commit(t, s, testEntry(0))
	if _, err := Open(dir, nil); err == nil {
		t.Fatal("opened twice")
	}
	check(t, s.Close())
	_, err = Create(dir, nil)
	wantError(t, err, fs.ErrExist)

	format := filepath.Join(dir, formatFile)
	check(t, os.WriteFile(format, []byte("counterfoil store 2\n"), 0o600))
	if _, err := Open(dir, nil); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatalf("Open of a newer format: %v", err)
	}

	// Losing one small file must not start a second history.
	check(t, os.Remove(format))
	_, err = Create(dir, nil)
	wantError(t, err, ErrDamaged)
	check(t, os.WriteFile(format, []byte("counterfoil store 1\n"), 0o600))
	s, err = Open(dir, nil)
	check(t, err)
	check(t, model{entries: testEntries(0, 1)}.differs(s))
	check(t, s.Close())
}

// keepWriting commits until stop is called. Each commit stores its size in the
// state, and is preceded by a transaction that is discarded.
func keepWriting(t *testing.T, s *Store) (stop func()) {
	done := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for round := 0; ; round++ {
			txn := s.Begin()
			txn.Append([]byte("discarded"))
			txn.Discard()
			txn = s.Begin()
			for range 1 + round%90 {
				if size := int(txn.Size()); size < 50_000 {
					txn.Append(testEntry(size))
				}
			}
			txn.Set("size", binary.BigEndian.AppendUint64(nil, txn.Size()))
			if err := txn.Commit(nil); err != nil {
				t.Error(err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	return sync.OnceFunc(func() { close(done); writer.Wait() })
}

func TestReadersBesideTheWriter(t *testing.T) {
	s := created(t, vfs.NewMem())
	defer keepWriting(t, s)()
	for size := uint64(0); size < 20_000 && !t.Failed(); {
		snapshot := s.Snapshot()
		head, stored := snapshot.Head(), snapshot.Get("size")
		snapshot.Close()
		if size = head.Size; size == 0 {
			continue
		}
		if binary.BigEndian.Uint64(stored) != size {
			t.Fatalf("the state is of size %x and the head of %d", stored, size)
		}
		for _, i := range []uint64{size - 1, size / 2} {
			entry, err := s.Entry(i)
			check(t, err)
			if !bytes.Equal(entry, testEntry(int(i))) {
				t.Fatalf("entry %d is %q", i, entry)
			}
			verifyInclusion(t, s, i, size, entry, head.Root[:])
		}
	}
}

func TestBackupWhileWriting(t *testing.T) {
	s, err := Create(t.TempDir(), nil)
	check(t, err)
	defer s.Close()
	commit(t, s, testEntries(0, 1000)...)
	check(t, s.db.Flush()) // The backup then holds a table as well as a log.
	defer keepWriting(t, s)()
	for range 3 {
		before := s.Head().Size
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		check(t, s.Backup(w, "data/store"))
		check(t, w.Close())

		restored, err := Open(filepath.Join(unpack(t, &archive), "data", "store"), nil)
		check(t, err)
		size := restored.Head().Size
		m := model{entries: testEntries(0, int(size))}.clone()
		if size > 1000 {
			m.state["size"] = binary.BigEndian.AppendUint64(nil, size)
		}
		check(t, m.differs(restored))
		if size < before {
			t.Fatalf("the backup has %d entries of %d", size, before)
		}
		commit(t, restored, testEntries(0, 300)...)
		check(t, restored.Close())
	}
	if left, _ := os.ReadDir(filepath.Join(s.dir, backupDir)); len(left) > 0 {
		t.Fatalf("backups left %v", left)
	}
}

func unpack(t *testing.T, archive io.Reader) string {
	dir := t.TempDir()
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		check(t, err)
		data, err := io.ReadAll(r)
		check(t, err)
		path := filepath.Join(dir, header.Name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, data, 0o600))
	}
}
