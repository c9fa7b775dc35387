package search

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	silent = slog.New(slog.DiscardHandler)
	noon   = time.Date(2031, 3, 14, 12, 0, 0, 0, time.UTC)
)

// A shelf is a log with its index.
type shelf struct {
	*Index
	dir string
}

func newShelf(t testing.TB) *shelf {
	log := must(store.Create(filepath.Join(t.TempDir(), "log"), silent))
	s := &shelf{dir: t.TempDir()}
	s.Index = must(Open(vfs.Default, s.dir, log, silent))
	t.Cleanup(func() { must(0, errors.Join(s.Close(), log.Close())) })
	return s
}

// reopen lets between change the index's files.
func (s *shelf) reopen(between func()) {
	must(0, s.Close())
	between()
	s.Index = must(Open(vfs.Default, s.dir, s.log, silent))
}

func (s *shelf) size() uint64 { return s.log.Head().Size }

// commit logs entries up to a size, and returns what adds them to the index.
func (s *shelf) commit(size uint64, at func(uint64) []byte) (index func()) {
	txn := s.log.Begin()
	from := txn.Size()
	var records Records
	for i := from; i < size; i++ {
		encoded := at(i)
		s.Collect(&records, txn.Append(encoded), encoded)
	}
	must(0, txn.Commit(nil))
	return func() { must(0, s.Committed(records, from, size)) }
}

func observed(observer string, standing entry.Standing, c entry.Claim) []byte {
	return entry.AppendObserved(nil, noon, observer, standing, must(c.AppendClaim(nil)))
}

const deepTopic = "factory/a/b/c/d/e/f/g/h/i"

// traffic is dense from factory, with rare entries on each side of every kind of edge.
func traffic(i uint64) []byte {
	m := entry.Sighting(fmt.Sprint("factory/press-", i%50, "/heat"), binary.BigEndian.AppendUint64(nil, i%40_000), "", noon)
	observer := "factory/tap"
	switch i {
	case 0, sliceSize - 1, sliceSize, stretchSize - 1, 2 * stretchSize, 2*stretchSize + 3000:
		m.Topic = "factory/press-7/alarm"
	case 5, stretchSize, 2*stretchSize - 1:
		observer, m.Topic, m.Agreement = "carrier/tap", "carrier", 42
	case 7, stretchSize + 9000:
		m.Topic = deepTopic
	case 20_000:
		m.Topic = "/odd"
	case 30_000, 2*stretchSize + 10:
		return observed(observer, entry.Unsigned, &entry.Notice{Seen: noon, Event: "started"})
	case 60_000:
		return observed(observer, entry.Unsigned, &entry.Decision{
			First: noon, Last: noon, Count: 1, Subject: "city/lamp", Action: "read", Kind: "topic", Resource: "factory/#", Code: "no-agreement",
		})
	case 70_000, 2*stretchSize + 20:
		return must((&entry.Entry{Kind: entry.KindSeal, Time: noon, Seal: []byte("note")}).Marshal())
	}
	return observed(observer, entry.Unsigned, m)
}

const trafficSize = 2*stretchSize + 5000

// selected returns what a search finds, and how many entries it read.
func (s *shelf) selected(q *Filter, r *Reader, span Span) (found []uint64, read int) {
	for l, err := range s.Candidates(q, r, span) {
		if read++; q.Match(new(must(s.Facts(must(l, err))))) {
			found = append(found, l.Index)
		}
	}
	return found, read
}

func TestSearchesAgreeWithAScan(t *testing.T) {
	if testing.Short() {
		t.Skip("slow, and in one goroutine")
	}
	s := newShelf(t)
	// One commit ends with a stretch, and the others end within one.
	for _, size := range []uint64{100, stretchSize, stretchSize + 1, trafficSize} {
		s.commit(size, traffic)()
	}
	all := make([]Facts, trafficSize)
	for i := range all {
		all[i] = must(s.Facts(Logged{Index: uint64(i), Bytes: traffic(uint64(i))}))
	}
	check := func(t *testing.T) {
		checkCandidates(t, s, all)
		checkCensus(t, s, all)
	}
	t.Run("as written", check)
	s.reopen(func() {})
	t.Run("opened again", check)

	// An older index lacks the terms, so it would find nothing.
	var old []string
	s.reopen(func() {
		old = must(filepath.Glob(filepath.Join(s.dir, "*.run")))
		path := filepath.Join(s.dir, "MANIFEST")
		manifest := must(os.ReadFile(path))
		_, body, _ := bytes.Cut(manifest[:len(manifest)-4], []byte("\n"))
		manifest = append([]byte("counterfoil index 1\n"), body...)
		must(0, os.WriteFile(path, binary.LittleEndian.AppendUint32(manifest, crc32.Checksum(manifest, castagnoli)), 0o600))
	})
	if _, err := os.Stat(old[0]); err == nil {
		t.Error("an index of the older layout was kept")
	}
	t.Run("rebuilt from an older layout", check)

	s.reopen(func() {
		for _, path := range must(filepath.Glob(filepath.Join(s.dir, "*.run"))) {
			run := must(os.ReadFile(path))
			clear(run[:len(run)-4096]) // all but the root, which opening reads
			must(0, os.WriteFile(path, run, 0o600))
		}
	})
	for range 2 {
		var last error
		for _, last = range s.Candidates(&Filter{Topic: "carrier"}, nil, Span{To: s.size()}) {
		}
		if !errors.Is(last, ErrRebuilding) {
			t.Fatalf("a damaged index answers with %v", last)
		}
	}
	must(0, s.level(t.Context()))
	t.Run("mended", check)
}

func checkCandidates(t *testing.T, s *shelf, all []Facts) {
	digest := sha256.Sum256(binary.BigEndian.AppendUint64(nil, 123))
	spans := []Span{{To: trafficSize}, {From: sliceSize, To: 2 * stretchSize}, {From: stretchSize, To: 2*stretchSize + 1}, {From: 2*stretchSize + 1, To: trafficSize}, {From: 5, To: 5}}
	for _, c := range []struct {
		filter Filter
		// slices is the most that it may read.
		slices int
	}{
		{Filter{Topic: "factory/press-7/alarm"}, 5},
		{Filter{Topic: "factory/+/alarm"}, 5},
		{Filter{Topic: "+/+/alarm/#"}, 5},
		{Filter{Topic: "carrier/#"}, 3},
		{Filter{Topic: deepTopic}, 2},
		{Filter{Topic: "factory/a/b/c/d/e/f/g/h/#"}, 2},
		{Filter{Topic: "/#"}, 1},
		{Filter{Topic: "factory/+", Kinds: []string{"decision"}}, 1},
		{Filter{Observer: "carrier"}, 3},
		{Filter{Subject: "carrier/tap", Agreement: 42}, 3},
		{Filter{Member: "city", Outcome: "deny"}, 1},
		{Filter{Kinds: []string{"notice", "seal"}}, 4},
		{Filter{Observer: "carrier", Kinds: []string{"decision"}}, 0},
		{Filter{Digest: &digest}, 1},
	} {
		for i, span := range spans {
			var want []uint64
			for at := span.From; at < span.To; at++ {
				if c.filter.Match(&all[at]) {
					want = append(want, at)
				}
			}
			if i == 0 && (len(want) == 0) != (c.slices == 0) {
				t.Fatalf("%+v selects %d entries", c.filter, len(want))
			}
			for _, span.Newest = range []bool{false, true} {
				if got, read := s.selected(&c.filter, nil, span); !slices.Equal(got, want) || read > c.slices*sliceSize {
					t.Errorf("%+v in %+v: found %v by reading %d entries, want %v", c.filter, span, got, read, want)
				}
				slices.Reverse(want)
			}
		}
	}
	for _, r := range []*Reader{{Member: "carrier"}, {Member: "recycler", Agreements: []uint64{41, 42}}, {Member: "recycler", More: true}} {
		got, read := s.selected(&Filter{Kinds: []string{"message"}}, r, spans[0])
		if !slices.Contains(got, 5) || !slices.Contains(got, 2*stretchSize-1) || read != 3*sliceSize {
			t.Errorf("for %+v, %d entries were read", r, read)
		}
	}
}

func checkCensus(t *testing.T, s *shelf, all []Facts) {
	random := rand.New(rand.NewPCG(1, 2))
	cases := [][]uint64{{0, trafficSize}, {0, sliceSize, stretchSize, stretchSize, 2 * stretchSize}, {3, 4, 9}, {9, 9}, {2*stretchSize + 1, trafficSize}}
	for range 4 {
		cases = append(cases, slices.Sorted(slices.Values([]uint64{random.Uint64N(trafficSize), random.Uint64N(trafficSize), random.Uint64N(trafficSize)})))
	}
	type cell struct {
		part                           int
		kind, observer, owner, outcome string
		agreement                      uint64
	}
	cellOf := func(part int, f *Facts) cell {
		owner, _, _ := strings.Cut(f.Topic, "/")
		return cell{part, f.Kind, f.Observer, owner, f.Outcome, f.Agreement}
	}
	for _, cuts := range cases {
		got, want, lots := map[cell]uint64{}, map[cell]uint64{}, 0
		for part := range len(cuts) - 1 {
			for at := cuts[part]; at < cuts[part+1]; at++ {
				want[cellOf(part, &all[at])]++
			}
		}
		for lot, err := range s.Census(nil, cuts) {
			got[cellOf(must(lot, err).Part, lot.Facts)] += lot.Count
			lots++
		}
		if !maps.Equal(got, want) || lots > len(cuts)*sliceSize+100 {
			t.Errorf("cut at %v: %d lots give\n%v, want\n%v", cuts, lots, got, want)
		}
	}
}

func TestSearchesBesideCommits(t *testing.T) {
	s := newShelf(t)
	sizes := make(chan uint64)
	go func() {
		defer close(sizes)
		for size := uint64(stretchSize - 3000); size < stretchSize+3000; size += 500 {
			s.commit(size, traffic)()
			sizes <- size
		}
	}()
	for size := range sizes {
		want := []uint64{5}
		if size > stretchSize {
			want = append(want, stretchSize)
		}
		if got, _ := s.selected(&Filter{Agreement: 42}, nil, Span{To: size}); !slices.Equal(got, want) {
			t.Errorf("of %d entries, found %v", size, got)
		}
		var counted uint64
		for lot, err := range s.Census(nil, []uint64{0, size}) {
			counted += must(lot, err).Count
		}
		if counted != size {
			t.Errorf("counted %d of %d entries", counted, size)
		}
	}
}
