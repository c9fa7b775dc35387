package index

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/internal/faultfs"
)

const testDir = "/"

var smallShape = shape{tableSize: 64, fanIn: 3}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t fataler, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%v", err)
	}
}

func newIndex(t *testing.T, disk vfs.FS, s shape) *Index {
	t.Helper()
	x, err := open(disk, testDir, s)
	must(t, err)
	t.Cleanup(func() { _ = x.Close() })
	return x
}

// settle waits for flushes and merges.
func (x *Index) settle() { x.workers.Wait() }

func collect(x *Index, key, from uint64) ([]Record, error) {
	var records []Record
	for r, err := range x.Lookup(key, from) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

// differs says how a lookup departs from a search through all the records.
func differs(x *Index, all []Record, key, from uint64) error {
	got, err := collect(x, key, from)
	if err != nil {
		return err
	}
	var want []Record
	for _, r := range all {
		if r.Key == key && r.Index >= from {
			want = append(want, r)
		}
	}
	slices.SortFunc(want, func(a, b Record) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Tag, b.Tag)) })
	if !slices.Equal(got, want) {
		return fmt.Errorf("key %#x from %d has the wrong records: %d of them, want %d", key, from, len(got), len(want))
	}
	var back []Record
	for r, err := range x.LookupBack(key, from) {
		if err != nil {
			return err
		}
		back = append(back, r)
	}
	slices.Reverse(back)
	if whole, err := collect(x, key, 0); err != nil || !slices.Equal(append(back, got...), whole) {
		return errors.Join(fmt.Errorf("key %#x before %d has the wrong records: %d of them", key, from, len(back)), err)
	}
	return nil
}

var testKeys = []uint64{0, 1, 2, 1 << 32, 1 << 63, math.MaxUint64 - 1, math.MaxUint64}

// testRecords returns a record for each entry, always the same.
func testRecords(from, to uint64) []Record {
	var records []Record
	for i := from; i < to; i++ {
		records = append(records, Record{Key: testKeys[i*i%11%7], Tag: uint32(i % 5), Index: i})
	}
	return records
}

// differsAnywhere compares x with the testRecords that it claims to cover.
func differsAnywhere(x *Index) error {
	all := testRecords(0, x.Covered())
	for _, key := range testKeys {
		if err := differs(x, all, key, 0); err != nil {
			return err
		}
	}
	return nil
}

func extend(x *Index, to, step uint64) error {
	for from := x.Covered(); from < to; from += step {
		upTo := min(from+step, to)
		if err := x.Add(testRecords(from, upTo), upTo); err != nil {
			return err
		}
	}
	return nil
}

func TestAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := faultfs.New()
		x, err := open(disk, testDir, smallShape)
		must(t, err)
		defer func() { must(t, x.Close()) }()
		var all []Record
		var covered uint64
		add := func(t *rapid.T) {
			random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			span := rapid.Uint64Range(1, 300).Draw(t, "entries")
			records := make([]Record, rapid.SampledFrom([]int{0, 1, 40, 64, 255, 256, 510, 700}).Draw(t, "records"))
			for i := range records {
				records[i] = Record{random.Uint64(), random.Uint32N(2) * MaxTag, covered + random.Uint64N(span)}
				if random.IntN(3) > 0 {
					records[i].Key = testKeys[random.IntN(1+random.IntN(len(testKeys)))]
				}
			}
			covered += span
			all = append(all, records...)
			must(t, x.Add(records, covered))
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add, "add yet more": add,
			"reopen": func(t *rapid.T) {
				must(t, x.Close())
				x, err = open(disk, testDir, smallShape)
				must(t, err)
			},
			"crash": func(t *rapid.T) {
				x.settle()
				disk = disk.Crash(rapid.SampledFrom([]int{0, 50, 100}).Draw(t, "kept"), covered)
				flushed := x.saved.covered
				must(t, x.Close())
				x, err = open(disk, testDir, smallShape)
				must(t, err)
				covered = flushed
				all = slices.DeleteFunc(all, func(r Record) bool { return r.Index >= covered })
			},
			"reset": func(t *rapid.T) {
				if rapid.IntRange(0, 9).Draw(t, "rarely") != 5 {
					t.Skip()
				}
				must(t, x.Reset())
				all, covered = nil, 0
			},
			"": func(t *rapid.T) {
				if x.Covered() != covered {
					t.Fatalf("covers %d entries, want %d", x.Covered(), covered)
				}
				from := rapid.Uint64Range(0, covered).Draw(t, "from")
				for _, key := range testKeys {
					must(t, differs(x, all, key, from))
				}
				for i := int(from % 97); i < len(all); i += 1 + len(all)/5 {
					must(t, differs(x, all, all[i].Key, 0))
				}
			},
		})
	})
}

// Runs that just fill, or just overflow, each level of the tree.
func TestEveryRecordOfEachRunSize(t *testing.T) {
	if testing.Short() {
		t.Skip("large")
	}
	const square = blockItems * blockItems
	for _, size := range []uint64{1, blockItems - 1, blockItems, blockItems + 1, bufferBlocks * blockItems, square, square + 1} {
		records := make([]Record, size)
		for i := range size {
			records[i] = Record{Key: 2 * (size - i), Index: i}
		}
		disk := vfs.NewMem()
		x := newIndex(t, disk, standardShape)
		must(t, x.Add(records, size))
		must(t, x.Close())
		x = newIndex(t, disk, standardShape)
		for i, r := range records {
			must(t, differs(x, records[i:i+1], r.Key, 0))
			must(t, differs(x, nil, r.Key+1, 0))
		}
		must(t, differs(x, nil, 0, 0))
	}
}

type countingFile struct {
	vfs.File
	reads *int
}

func (f countingFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.reads++
	return f.File.ReadAt(p, offset)
}

func TestAPageOfAMillionRecordsSeeks(t *testing.T) {
	if testing.Short() {
		t.Skip("large")
	}
	x := newIndex(t, vfs.NewMem(), standardShape)
	const key, total, batch = 42, 1_200_000, 4000
	records := make([]Record, batch)
	for from := uint64(0); from < total; from += batch {
		for i := range records {
			records[i] = Record{Key: key, Index: from + uint64(i)}
		}
		must(t, x.Add(records, from+batch))
	}
	x.settle()
	reads := 0
	for _, r := range x.saved.runs {
		r.file = countingFile{r.file, &reads}
	}
	for from := uint64(0); from < total-100; from += 31_999 {
		reads = 0
		next := from
		for r, err := range x.Lookup(key, from) {
			if err != nil || r.Index != next {
				t.Fatalf("got entry %d and %v, want entry %d", r.Index, err, next)
			}
			if next++; next == from+100 {
				break
			}
		}
		if next != from+100 || reads > 5 {
			t.Fatalf("from %d: %d records in %d reads", from, next-from, reads)
		}
	}
}

func TestLimits(t *testing.T) {
	x := newIndex(t, vfs.NewMem(), smallShape)
	must(t, x.Add(nil, 10))
	for name, err := range map[string]error{
		"going back":       x.Add(nil, 9),
		"an old entry":     x.Add([]Record{{Index: 10}, {Index: 9}}, 20),
		"a later entry":    x.Add([]Record{{Index: 20}}, 20),
		"a wide tag":       x.Add([]Record{{Index: 10, Tag: MaxTag + 1}}, 20),
		"too many entries": x.Add(nil, MaxIndex+2),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	last := []Record{{Tag: MaxTag, Index: MaxIndex}}
	must(t, x.Add(last, MaxIndex+1))
	for _, from := range []uint64{0, MaxIndex, MaxIndex + 1, math.MaxUint64} {
		must(t, differs(x, last, 0, from))
	}

	must(t, x.Close())
	for _, err := range []error{x.Add(nil, MaxIndex+1), x.Reset(), differs(x, nil, 0, 0)} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestLookupOutlivesItsFiles(t *testing.T) {
	disk := vfs.NewMem()
	x := newIndex(t, disk, smallShape)
	must(t, extend(x, 1000, 50))
	want, err := collect(x, 1, 0)
	must(t, err)
	var got []Record
	for r, err := range x.Lookup(1, 0) {
		must(t, err)
		if got = append(got, r); len(got) == 1 {
			must(t, extend(x, 3000, 50))
			must(t, x.Reset())
			must(t, x.Close())
		}
	}
	if len(got) == 0 || !slices.Equal(got, want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	if names, _ := disk.List(testDir); !slices.Equal(names, []string{manifestFile}) {
		t.Fatalf("files left: %v", names)
	}
}

func TestLookupsBesideMerges(t *testing.T) {
	x := newIndex(t, vfs.NewMem(), smallShape)
	const total = 30_000
	want := slices.DeleteFunc(testRecords(0, total), func(r Record) bool { return r.Key != 1 })
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		if err := extend(x, total, 30); err != nil {
			t.Error(err)
		}
	})
	for covered := uint64(0); covered < total && !t.Failed(); {
		covered = x.Covered()
		got, err := collect(x, 1, 0)
		must(t, err)
		if !slices.Equal(got, want[:len(got)]) || len(got) < len(want) && want[len(got)].Index < covered {
			t.Fatalf("wrong records at %d entries", covered)
		}
	}
}

func TestAddWaitsForMerges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := newIndex(t, vfs.NewMem(), smallShape)
		x.merging[0] = true // A merge that does not end.
		done := make(chan error, 1)
		go func() { done <- extend(x, 100*64, 64) }()
		synctest.Wait()
		if covered, most := x.Covered(), uint64(2*smallShape.fanIn+1)*64; covered != most {
			t.Errorf("%d entries were taken, want %d", covered, most)
		}
		x.background(func() error { return nil }, func() { x.merging[0] = false })
		must(t, <-done)
		must(t, differsAnywhere(x))
	})
}

func TestMergesKeepFewFiles(t *testing.T) {
	disk := vfs.NewMem()
	x := newIndex(t, disk, smallShape)
	must(t, extend(x, (27+9+1+1)*64, 64)) // One table stays in memory.
	x.settle()
	names, _ := disk.List(testDir)
	if runs := strings.Count(strings.Join(names, " "), runSuffix); runs != 3 {
		t.Fatalf("%d runs, want 3", runs)
	}
}

func TestIdleIndexWritesNothing(t *testing.T) {
	disk := faultfs.New()
	x := newIndex(t, disk, smallShape)
	must(t, extend(x, 100, 50))
	must(t, x.Close())
	steps := disk.Steps()
	x = newIndex(t, disk, smallShape)
	must(t, x.Add(nil, 100))
	must(t, differsAnywhere(x))
	must(t, x.Close())
	if disk.Steps() != steps {
		t.Fatalf("%d writes", disk.Steps()-steps)
	}
}
