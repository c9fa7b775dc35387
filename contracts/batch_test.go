package contracts

import (
	"fmt"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func TestEachClaimGetsItsKeysStanding(t *testing.T) {
	w, _ := worldOfCallers(t)
	w.do("factory", SetSubject{Subject: "factory/oven", Scope: []string{"factory/oven/+", "recycler/#"}})
	cases := []struct {
		key, topic string
		want       entry.Standing
	}{
		{"", "nobody/owns/this", entry.Unsigned},
		{"factory/press", "factory/bins", entry.Good},
		{"factory/press", "factory", entry.Good},
		{"factory/press", "factory2/bins", entry.NoRight},
		{"factory/press", "recycler/factory", entry.NoRight},
		{"factory/oven", "factory/oven/heat", entry.Good},
		{"factory/oven", "factory/bins", entry.NoRight},
		{"factory/oven", "recycler/bins", entry.NoRight},
		{"factory/oven", "factory/oven/heat", entry.Good},
		{"stranger", "factory/bins", entry.UnknownKey},
		{"factory#revoked", "factory/bins", entry.Revoked},
		{"factory#expired", "factory/bins", entry.Expired},
		{"factory#early", "factory/bins", entry.NotYetValid},
		{"factory#encrypt", "factory/bins", entry.WrongPurpose},
		{"factory#admin", "factory/bins", entry.WrongPurpose},
		{"carrier/van", "carrier/position", entry.Suspended},
		{"quarry", "quarry/stone", entry.Suspended},
	}
	claims := []entry.Claim{&entry.Notice{Seen: founding, Event: "start"}}
	for _, c := range cases {
		claims = append(claims, sighting(c.topic, c.key))
	}
	index := w.do("recycler/truck", w.batch(claims...))
	if e := w.entry(index + 1); e.Notice == nil || e.Observer != "recycler/truck" {
		t.Errorf("the first claim became %+v", e)
	}
	for i, c := range cases {
		e := w.entry(index + 2 + uint64(i))
		if e.Standing != c.want || e.Message.Topic != c.topic || e.Observer != "recycler/truck" {
			t.Errorf("%s on %s: got %s, want %s", c.key, c.topic, e.Standing, c.want)
		}
		if key, registered := w.Key(idOf(c.key)); registered {
			member, _ := w.Member(topic.Owner(key.Subject))
			subject, _ := w.Subject(key.Subject)
			if got := key.Standing(member.Status, subject.Scope, c.topic, w.now); got != c.want {
				t.Errorf("%s on %s: a client would find %s", c.key, c.topic, got)
			}
		}
	}
}

func TestABatchSignedAgainIsLoggedOnce(t *testing.T) {
	w := newWorld(t)
	w.register("factory/tap")
	b := w.batch(sighting("factory/bins", ""))
	first := w.do("factory/tap", b)
	w.do("factory", w.rotation("factory/tap", "factory/tap#2", 0))
	w.do("factory", SetSubject{Subject: "factory/tap", Scope: []string{"factory/ovens"}})
	w.wait(30 * 24 * time.Hour)
	if again := w.do("factory/tap#2", b); again != first {
		t.Errorf("logged at %d and again at %d", first, again)
	}
	if w.do("recycler", b) == first {
		t.Error("another subject's spool of the same name was taken for a repeat")
	}
}

// sink is a Ledger that keeps no entries, so that it allocates nothing for them.
type sink struct{ *memory }

func (sink) Append([]byte) uint64 { return 0 }
func (sink) Set(string, []byte)   {}

// busyBatch has 100 signers with ten topics each, half of them with a scope.
func busyBatch(t tester) (w *world, of func(claims int) *Tx) {
	w = newWorld(t, "factory")
	signers := numbered("factory/sensor-", 100)
	for i, name := range signers {
		w.register(name)
		if i%2 == 0 {
			w.do("factory", SetSubject{Subject: name, Scope: []string{name + "/#"}})
		}
	}
	return w, func(n int) *Tx {
		var claims []entry.Claim
		for i := range n {
			name := signers[i%100]
			claims = append(claims, sighting(fmt.Sprintf("%s/OGC/1_0/Datastreams/ds_%d/Observations", name, i/100%10), name))
		}
		tx := w.tx("factory", w.batch(claims...))
		must(tx.Admit(w.l, w.now))
		return tx
	}
}

func TestAClaimCostsNoReadAndNoAllocation(t *testing.T) {
	w, batchOf := busyBatch(t)
	cost := func(claims int) (reads int, allocations float64) {
		tx := batchOf(claims)
		allocations = testing.AllocsPerRun(3, func() {
			w.l.reads = 0
			must(Rules{}.Apply(sink{w.l}, w.now, tx))
		})
		return w.l.reads, allocations
	}
	smallReads, small := cost(1000)
	largeReads, large := cost(11000)
	// The margin is for the JSON decoder's pools, which the collector empties.
	if largeReads != smallReads || large > small+1000 {
		t.Errorf("10,000 more claims took reads from %d to %d, and allocations from %.0f to %.0f", smallReads, largeReads, small, large)
	}
}

func BenchmarkApplyBatch(b *testing.B) {
	const claims = 4000
	w, batchOf := busyBatch(b)
	tx := batchOf(claims)
	b.ReportAllocs()
	for b.Loop() {
		must(Rules{}.Apply(sink{w.l}, w.now, tx))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*claims), "ns/claim")
}
