package contracts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

func (w *world) amend(id uint64, t Terms) {
	w.t.Helper()
	w.do("factory", Amend{id, t})
	w.do("recycler", Accept{Agreement: id, Hash: t.Hash()})
}

func (w *world) flicker(by string, id uint64, times int) {
	w.t.Helper()
	for range times {
		w.wait(time.Second)
		w.do(by, Suspend{Agreement: id})
		w.wait(time.Second)
		w.do(by, Resume{Agreement: id})
	}
}

func (w *world) wantBilled(id, billed uint64, unbilled Unbilled) {
	w.t.Helper()
	if m := w.agreed(id).Meter; m.Billed != billed || m.Unbilled != unbilled {
		w.t.Fatalf("the meter reads %+v, want %d billed and %+v", m, billed, unbilled)
	}
}

func TestAReplacedObserverCannotStopTheMeter(t *testing.T) {
	base, id := tradingWorld(t, func(t *Terms) { t.Observer = "carrier" })
	before := base.now
	base.wait(time.Minute)

	w := base.fork(t)
	w.do("carrier", w.batch(deliveries(id, 1, 2, "", before)...))
	w.amend(id, binTerms())
	w.do("carrier", w.batch(deliveries(id, 2, 2, "", before)...))
	w.do("carrier", w.batch(deliveries(id, MaxCount, MaxCount, "", before)...))
	w.deliver(id, 2, 4)
	w.wantBilled(id, 5, Unbilled{})

	w = base.fork(t)
	w.do("carrier", w.batch(deliveries(id, MaxCount, MaxCount, "", before)...))
	w.amend(id, binTerms())
	next := w.agreed(id).Meter.HighWater + 1
	w.deliver(id, next, next)
	w.wantBilled(id, 2, Unbilled{})
}

func TestAPublisherPaysForWhatWasObservedInTime(t *testing.T) {
	base, id := tradingWorld(t, func(t *Terms) { t.Publish = true })
	published := func(number uint64, seen time.Time) *entry.Message {
		m := sighting("factory/bins/lid", "recycler")
		m.Agreement, m.Number, m.Seen = id, number, seen
		return m
	}
	for _, step := range []Body{Suspend{Agreement: id}, Terminate{Agreement: id}} {
		w := base.fork(t)
		w.wait(time.Minute)
		w.do("recycler", step)
		if e := w.entry(w.do("recycler", w.batch(published(1, base.now))) + 1); e.Standing != entry.NoRight {
			t.Errorf("after %s, the consumer backdates its own message to %v", step.Type(), e.Standing)
		}
		w.do("factory", w.batch(published(1, base.now), published(2, w.now)))
		w.wantBilled(id, 1, Unbilled{NotInForce: 1})
	}
}

func TestSuspensionsHideNoDeliveries(t *testing.T) {
	w, id := tradingWorld(t)
	start := w.now
	w.flicker("recycler", id, MaxSuspensions)
	w.expect(CodeTooManyChanges, "recycler", Suspend{Agreement: id})
	w.flicker("factory", id, 1)
	w.do("factory", w.batch(slices.Concat(deliveries(id, 1, 1, "", start), deliveries(id, 2, 2, "", start.Add(time.Second)))...))
	w.wantBilled(id, 1, Unbilled{NotInForce: 1})
	w.wait(DefaultGrace)
	w.flicker("recycler", id, 1)
}

func TestOnlyCoveredTopicsBill(t *testing.T) {
	w, id := tradingWorld(t)
	claims := deliveries(id, 1, 3, "", w.now)
	claims[0].(*entry.Message).Topic = "factory/press"
	must(0, entry.Secret{1}.Conceal(claims[1].(*entry.Message), false, 1<<1))
	must(0, entry.Secret{1}.Conceal(claims[2].(*entry.Message), false, 1<<2))
	w.do("factory", w.batch(claims...))
	w.wantBilled(id, 1, Unbilled{OffTopic: 2})
}

func TestTheWorkOfABatchIsBounded(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) {
		for i := range MaxTopics - 1 {
			t.Topics = append(t.Topics, fmt.Sprint("factory/", strings.Repeat("x", 200), i))
		}
	})
	// Decoding a damaged record panics, which shows who reads what.
	large := w.l.state[atTariff(id)]
	w.l.state[atAgreement(id)] = []byte("damaged")
	w.deliver(id, 1, 1)
	w.l.state[atTariff(id)], w.l.state[atMeter(id)] = []byte("damaged"), []byte("damaged")
	stranger := sighting("factory/bins/lid", "carrier")
	stranger.Agreement, stranger.Number = id, 2
	w.do("carrier", w.batch(stranger))

	var claims []entry.Claim
	for n := range uint64(MaxMeteredBytes/len(large) + 1) {
		w.l.state[atTariff(1000+n)] = large
		claims = append(claims, deliveries(1000+n, 1, 1, "", w.now)...)
	}
	w.expect(CodeTooLarge, "carrier", w.batch(claims...))
	w.do("carrier", w.batch(claims[1:]...))
}

func TestPublishersCannotMakeATapsBatchTooLarge(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.Publish = true })
	w.l.state[atTariff(1000)] = make([]byte, MaxMeteredBytes-1)
	under := func(id uint64) *entry.Message {
		m := sighting("factory/bins/lid", "recycler")
		m.Agreement = id
		return m
	}
	first := w.do("carrier", w.batch(under(id), under(1000), under(id)))
	second := w.do("carrier", w.batch(under(1000), under(id)))
	if within, beyond := w.entry(first+3).Standing, w.entry(second+2).Standing; within != entry.Good || beyond != entry.NoRight {
		t.Errorf("within the ration it is %s, and beyond it %s", within, beyond)
	}
}

func TestAPlainAgreementIsSmallToMeter(t *testing.T) {
	w, id := tradingWorld(t)
	w.deliver(id, 1<<40, 1<<40+9)
	if size := len(w.Get(atTariff(id))) + len(w.Get(atMeter(id))); size > 800 {
		t.Errorf("its records have %d bytes", size)
	}
}

func TestAContractGivesTheRightToPublish(t *testing.T) {
	w := worldOfContracts(t)
	id := w.startContract(w.puppetOffer())
	w.do("factory", pull(id, `{"accept":true,"grants":[{"to":"b","action":"write","topic":"factory/bins/lid"},{"to":"b","action":"read","topic":"factory/bins/#"}]}`))
	standing := func(key, onTopic string) entry.Standing {
		m := sighting(onTopic, key)
		m.Agreement = id
		return w.entry(w.do("auditor", w.batch(m)) + 1).Standing
	}
	got := []entry.Standing{standing("recycler", "factory/bins/lid"), standing("recycler", "factory/bins/1"), standing("carrier", "factory/bins/lid")}
	w.wait(oneDay)
	if got = append(got, standing("recycler", "factory/bins/lid")); !slices.Equal(got, []entry.Standing{entry.Good, entry.NoRight, entry.NoRight, entry.NoRight}) {
		t.Errorf("got %v", got)
	}
}
