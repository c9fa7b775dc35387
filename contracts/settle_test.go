package contracts

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAcknowledgedDeliveriesOfMixedTypesArePaid(t *testing.T) {
	w, id := tradingWorld(t)
	for n := range uint64(20) {
		w.do("factory", w.batch(deliveries(id, n+1, n+1, []string{"weight", ""}[n%2], w.now)...))
	}
	w.register("recycler/inbox", PurposeSign)
	w.expect(CodeNeedsRole, "recycler/inbox", Acknowledge{id, []Range{{1, 10}}})
	w.do("recycler", SetSubject{Subject: "recycler/inbox", Roles: []string{RoleAgreements}})
	w.do("recycler/inbox", Acknowledge{id, []Range{{1, 10}}})
	w.do("recycler", OpenDispute{Agreement: id, Reason: "wrong"})
	w.wait(DefaultDisputeDeadline)
	w.do("carrier", Close{Agreement: id})
	// Ten are signed for, and the lines show that at least one of them is a weight.
	const refund = (70 - 9*2 - 5 + 1) / 2
	w.wantCredits(70-refund, 900+refund, 30)
}

func TestADisputeHoldsUpNoOtherCharges(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.DisputeWindowSeconds = 1 })
	w.deliver(id, 1, 1)
	w.do("recycler", OpenDispute{Agreement: id, Reason: "wrong"})
	// Runs that cost nothing are written directly, as logging each would be slow.
	m := w.agreed(id).Meter
	d := newDraft(w.l, w.loadHead(), w.l.Size())
	for range maxChargesAtOnce {
		m.Current = &Charges{Number: m.Filed + 1, Opened: w.now, Due: w.now}
		d.file(id, &m)
	}
	d.put(atMeter(id), m)
	must(0, d.save(w.l))
	w.deliver(id, 2, 2)
	w.wait(time.Second)
	w.do("factory", Close{Agreement: id})
	w.do("factory", Close{Agreement: id})
	w.wantCredits(2, 900, 98)
}

func TestClosingWaitsForTheGraceOfOlderTerms(t *testing.T) {
	w, id := tradingWorld(t)
	seen := w.now
	w.wait(time.Minute)
	w.amend(id, binTerms(func(t *Terms) { t.GraceSeconds = 1 }))
	w.do("recycler", Terminate{Agreement: id})
	w.wait(time.Hour)
	w.expect(CodeNothingToDo, "recycler", Close{Agreement: id})
	w.do("factory", w.batch(deliveries(id, 1, 1, "", seen)...))
	w.wait(DefaultGrace)
	w.do("recycler", Close{Agreement: id})
	w.wantCredits(0, 998, 2)
}

func TestBooksComeInPages(t *testing.T) {
	w, id := tradingWorld(t)
	w.deliver(id, 1, 1)
	w.do("recycler", OpenDispute{Agreement: id, Reason: "wrong"})
	w.deliver(id, 2, 2)
	const more = 5000
	d := newDraft(w.l, w.loadHead(), w.l.Size())
	for n := range uint64(more) {
		d.put(inSteps(id)+padded(1000+n), AgreementEvent{Index: 1000 + n, Reason: strings.Repeat("x", MaxText)})
	}
	must(0, d.save(w.l))
	books, _ := w.Books(id, 0)
	if books.Next == 0 || len(books.History) >= more {
		t.Fatalf("the first page has %d events", len(books.History))
	}
	for books.Next != 0 {
		page, _ := w.Books(id, books.Next)
		books.Extend(page)
	}
	distinct := slices.CompactFunc(slices.Clone(books.History), func(a, b AgreementEvent) bool { return a.Index == b.Index })
	if len(books.History) != more+3 || len(distinct) != more+3 || len(books.Versions) != 1 || len(books.Disputes) != 1 || len(books.Charges) != 2 {
		t.Errorf("got %d events, %d versions, %d disputes and %d charges", len(books.History), len(books.Versions), len(books.Disputes), len(books.Charges))
	}
}
