package contracts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const oneDay = 24 * time.Hour

// binTerms sells the factory's bins to the recycler at 2 credits, or 5 for a weight.
func binTerms(alter ...func(*Terms)) Terms {
	t := Terms{
		Topics: []string{"factory/bins/#"}, To: []string{"recycler"}, Purpose: "collection planning", Until: founding.AddDate(1, 0, 0),
		Price: 2, Prices: map[string]Credits{"weight": 5}, Budget: 100, Observer: "factory", Arbiter: "auditor", Unsigned: true,
	}
	for _, f := range alter {
		f(&t)
	}
	return t
}

func freeOfCharge(t *Terms) { t.Price, t.Prices, t.Budget = 0, nil, 0 }

func (w *world) issueTo(member string, n Credits) {
	w.t.Helper()
	w.pass(Change{Issue: &Issue{Member: member, Credits: n}})
}

func (w *world) agree(t Terms) uint64 {
	w.t.Helper()
	id := w.do("factory", Offer{t})
	w.do("recycler", Accept{Agreement: id, Hash: t.Hash()})
	return id
}

// tradingWorld has the recycler with 1,000 credits and one agreement.
func tradingWorld(t tester, alter ...func(*Terms)) (*world, uint64) {
	w := newWorld(t)
	w.issueTo("recycler", 1000)
	return w, w.agree(binTerms(alter...))
}

func (w *world) agreed(id uint64) Agreement {
	a, _ := w.Agreement(id)
	return a
}

func deliveries(id, first, last uint64, dataType string, seen time.Time) (claims []entry.Claim) {
	for n := first; n <= last; n++ {
		m := entry.Sighting("factory/bins/51", fmt.Append(nil, n), "", seen)
		m.Agreement, m.DataType, m.Number = id, dataType, n
		claims = append(claims, m)
	}
	return claims
}

func (w *world) deliver(id, first, last uint64) {
	w.t.Helper()
	w.do("factory", w.batch(deliveries(id, first, last, "", w.now)...))
}

func (w *world) wantState(id uint64, want AgreementState) {
	w.t.Helper()
	a := w.agreed(id)
	if ok, why := a.InForce(w.now); a.StateAt(w.now) != want || ok != (want == AgreementActive) || ok == (why != "") {
		w.t.Fatalf("it is %s (in force: %v, %q), want %s", a.StateAt(w.now), ok, why, want)
	}
}

// wantCredits checks the provider's balance and the consumer's balance and escrow.
func (w *world) wantCredits(provider, consumer, escrow Credits) {
	w.t.Helper()
	if f, r := w.Account("factory"), w.Account("recycler"); f.Balance != provider || r.Balance != consumer || r.Escrow != escrow {
		w.t.Fatalf("got %+v and %+v, want %d, %d and %d in escrow", f, r, provider, consumer, escrow)
	}
}

func TestNegotiation(t *testing.T) {
	w := newWorld(t)
	w.issueTo("recycler", 1000)
	asked, bid := binTerms(), binTerms(func(t *Terms) { t.Price = 1 })
	final := binTerms(func(t *Terms) { t.Price, t.Approval, t.From = 3, true, founding.Add(oneDay) })
	id := w.do("factory", Offer{asked})
	w.do("recycler", Counter{id, bid})
	w.wantState(id, AgreementCountered)
	w.expect(CodeNotYourTurn, "recycler", Accept{Agreement: id, Hash: bid.Hash()})
	w.do("factory", Counter{id, final})
	w.expect(CodeTermsChanged, "recycler", Accept{Agreement: id, Hash: asked.Hash()})
	w.do("recycler", Accept{Agreement: id, Hash: final.Hash(), Budget: 300})
	w.wantState(id, AgreementRequested)
	w.wantCredits(0, 1000, 0)
	w.expect(CodeBadBudget, "factory", Accept{Agreement: id, Hash: final.Hash(), Budget: 1000})
	w.do("factory", Accept{Agreement: id, Hash: final.Hash()})
	w.wantState(id, AgreementScheduled)
	w.wantCredits(0, 700, 300)
	if signed := w.entry(w.agreed(id).Entry).Agreement; len(signed.Signatures) != 3 {
		t.Errorf("the entry has %d signatures, want the offer, the acceptance and the approval", len(signed.Signatures))
	}
	w.wait(oneDay)
	w.wantState(id, AgreementActive)

	// An amendment that is swapped at the last moment is not the one that was signed.
	w.do("factory", Amend{id, bid})
	w.do("factory", Amend{id, asked})
	w.expect(CodeTermsChanged, "recycler", Accept{Agreement: id, Hash: bid.Hash()})
	w.do("recycler", Reject{Agreement: id})
	if a := w.agreed(id); a.Hash != final.Hash() || a.Version != 1 {
		t.Errorf("a rejected amendment left version %d", a.Version)
	}
	w.now = final.Until
	w.wantState(id, AgreementExpired)
}

func TestAnOpenOfferGoesByCertifiedAttributes(t *testing.T) {
	w := newWorld(t)
	green := map[string]string{"iso": "14001"}
	terms := binTerms(freeOfCharge, func(t *Terms) { t.To, t.Attributes = nil, green })
	offer, accept := w.do("factory", Offer{terms}), Accept{Hash: terms.Hash()}
	accept.Agreement = offer
	w.expect(CodeNotEligible, "recycler", accept)
	w.pass(Change{Certify: &Certify{Member: "recycler", Set: green}})
	w.pass(Change{Certify: &Certify{Member: "carrier", Set: green}})
	first, second := w.do("recycler", accept), w.do("carrier", accept)
	w.do("factory", Withdraw{Agreement: offer})
	w.wantState(offer, AgreementWithdrawn)
	w.wantState(first, AgreementActive)
	if w.MaySee(w.agreed(first), Caller{Subject: "carrier", Member: "carrier", Admin: true}) {
		t.Error("one consumer sees another's agreement")
	}
	w.pass(Change{Certify: &Certify{Member: "recycler", Unset: []string{"iso"}}})
	w.pass(Change{Suspend: "carrier"})
	for id, want := range map[uint64]string{first: "attributes", second: "carrier is suspended"} {
		if ok, why := w.agreed(id).InForce(w.now); ok || !strings.Contains(why, want) {
			t.Errorf("in force: %v, %q; want a word on %q", ok, why, want)
		}
	}
}

func TestSuspensionAndNotice(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.NoticeSeconds = 3600 })
	w.do("factory", Suspend{Agreement: id})
	w.expect(CodeNotYourTurn, "recycler", Resume{Agreement: id})
	w.do("recycler", Suspend{Agreement: id})
	w.do("factory", Resume{Agreement: id})
	w.wantState(id, AgreementSuspended)
	w.do("recycler", Resume{Agreement: id})
	w.do("recycler", Terminate{Agreement: id})
	w.wait(time.Hour - time.Millisecond)
	w.wantState(id, AgreementActive)
	w.expect(CodeNothingToDo, "factory", Terminate{Agreement: id})
	w.wait(time.Millisecond)
	w.wantState(id, AgreementTerminated)
}

func TestEachDeliveryBillsOnceAtTheTermsOfItsTime(t *testing.T) {
	w, id := tradingWorld(t)
	start := w.now
	at := func(minutes int) time.Time { return start.Add(time.Duration(minutes) * time.Minute) }
	dearer := binTerms(func(t *Terms) { t.Price, t.Unsigned = 10, false })
	w.do("factory", Amend{id, dearer})
	for _, step := range []Body{Suspend{Agreement: id}, Resume{Agreement: id}, Accept{Agreement: id, Hash: dearer.Hash()}, Terminate{Agreement: id}} {
		w.wait(10 * time.Minute)
		w.do("recycler", step)
	}
	signedBy := func(key string, claims []entry.Claim) []entry.Claim {
		claims[0].(*entry.Message).Signature = &entry.Signature{Key: idOf(key), Seq: 1}
		return claims
	}
	claims := slices.Concat(
		deliveries(id, 1, 1, "", at(-1)),
		deliveries(id, 2, 3, "", at(5)),
		deliveries(id, 3, 4, "weight", at(6)),
		deliveries(id, 5, 5, "", at(15)),
		deliveries(id, 9, 9, "unlisted", at(25)),
		deliveries(id, 10, 10, "", at(35)),
		signedBy("stranger", deliveries(id, 11, 11, "", at(35))),
		signedBy("factory", deliveries(id, 12, 12, "", at(35))),
		signedBy("factory", deliveries(id, 13, 13, "", at(40))),
	)
	w.do("recycler", w.batch(claims...))
	if m := w.agreed(id).Meter; m.HighWater+m.Sent != 0 {
		t.Fatalf("somebody who is not the observer moved the meter to %+v", m)
	}
	w.do("factory", w.batch(claims...))
	w.do("factory", w.batch(claims...))
	w.now = at(36).Add(DefaultGrace)
	w.do("factory", w.batch(signedBy("factory", deliveries(id, 14, 14, "", at(35)))...))

	m := w.agreed(id).Meter
	if m.Sent != 11 || m.Billed != 5 || m.Held != 2+2+5+2+10 || m.Repeats != 12 || m.Unbilled != (Unbilled{NotInForce: 3, Late: 1, Untrusted: 2}) {
		t.Errorf("the meter reads %+v", m)
	}
	w.expect(CodeNothingToDo, "carrier", Close{Agreement: id})
	w.wait(5 * time.Minute)
	w.do("carrier", Close{Agreement: id})
	w.wantCredits(0, 979, 21)
	w.wait(DefaultDisputeWindow)
	w.do("carrier", Close{Agreement: id})
	w.wantCredits(21, 979, 0)
}

func TestExhaustionAndTopUp(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.Budget, t.Quota = 7, 5 })
	before := w.l.Size()
	w.deliver(id, 1, 4)
	w.wantState(id, AgreementExhausted)
	if changed, _ := w.AgreementsChanged(before); !slices.Equal(changed, []uint64{id}) {
		t.Errorf("watchers are told of %v", changed)
	}
	w.do("recycler", TopUp{Agreement: id, Credits: 20})
	w.wantState(id, AgreementActive)
	w.deliver(id, 5, 7)
	w.wantState(id, AgreementExhausted)
	w.do("factory", TopUp{Agreement: id, Messages: 1})
	w.deliver(id, 8, 8)
	if m := w.agreed(id).Meter; m.Billed != 6 || m.Unbilled.OverLimit != 2 {
		t.Errorf("the meter reads %+v", m)
	}
	w.do("recycler", Close{Agreement: id, Waive: true})
	w.wantCredits(12, 988, 0)
	w.expect(CodeAgreementOver, "recycler", TopUp{Agreement: id, Credits: 1})
	w.now = w.agreed(id).Expires
	w.wantState(id, AgreementExhausted)
}

func TestAnAgreementGivesTheRightToPublish(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.Publish = true })
	reading := w.agree(binTerms())
	standing := func(key, onTopic string, under uint64) entry.Standing {
		m := sighting(onTopic, key)
		m.Agreement = under
		return w.entry(w.do("auditor", w.batch(m)) + 1).Standing
	}
	got := []entry.Standing{
		standing("recycler", "factory/bins/lid", id), standing("recycler", "factory/press", id), standing("carrier", "factory/bins/lid", id),
		standing("recycler", "factory/bins/lid", reading), standing("recycler", "factory/bins/lid", 0),
	}
	w.do("factory", Terminate{Agreement: id})
	got = append(got, standing("recycler", "factory/bins/lid", id))
	if want := append([]entry.Standing{entry.Good}, slices.Repeat([]entry.Standing{entry.NoRight}, 5)...); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMeteringCostsNothingPerMessage(t *testing.T) {
	reads := func(w *world, claims ...entry.Claim) int {
		tx, l := w.tx("factory", w.batch(claims...)), w.l.clone()
		must(Rules{}.Apply(l, w.now, tx))
		return l.reads
	}
	w, id := tradingWorld(t, freeOfCharge)
	plain := sighting("factory/bins/51", "factory")
	if with, without := reads(w, plain), reads(newWorld(t), plain); with != without {
		t.Errorf("a plain batch makes %d reads beside an agreement, and %d without", with, without)
	}
	if many, one := reads(w, deliveries(id, 1, 500, "", w.now)...), reads(w, deliveries(id, 1, 1, "", w.now)...); many != one {
		t.Errorf("500 deliveries make %d reads, and one makes %d", many, one)
	}
}

func TestEachWayToSettleADispute(t *testing.T) {
	base, id := tradingWorld(t, func(t *Terms) { t.DisputeWindowSeconds = 3600 })
	base.deliver(id, 1, 20)
	base.do("recycler", Acknowledge{id, []Range{{1, 5}, {4, 10}}})
	dispute := base.do("recycler", OpenDispute{Agreement: id, Reason: "half never came"})
	base.wait(oneDay)
	base.expect(CodeNothingToDo, "factory", Close{Agreement: id})
	name := func(w *world, by string, refund Credits) {
		w.do(by, ResolveDispute{Agreement: id, Dispute: dispute, Refund: refund})
	}
	deadline := func(w *world) {
		w.wait(DefaultDisputeDeadline)
		w.expect(CodeUnknownDispute, "auditor", ResolveDispute{Agreement: id, Dispute: dispute})
		w.do("carrier", Close{Agreement: id})
	}
	for how, c := range map[string]struct {
		play   func(*world)
		refund Credits
	}{
		"parties":          {func(w *world) { name(w, "factory", 6); w.wantCredits(0, 900, 100); name(w, "recycler", 6) }, 6},
		"dropped":          {func(w *world) { name(w, "recycler", 0) }, 0},
		"arbiter":          {func(w *world) { name(w, "factory", 6); name(w, "auditor", 33) }, 33},
		"deadline":         {deadline, 10},
		"partly conceded":  {func(w *world) { name(w, "factory", 6); deadline(w) }, 13},
		"signed for later": {func(w *world) { w.do("recycler", Acknowledge{id, []Range{{11, 20}}}); deadline(w) }, 0},
	} {
		t.Run(how, func(t *testing.T) {
			w := base.fork(t)
			c.play(w)
			w.wantCredits(40-c.refund, 900+c.refund, 60)
		})
	}
}

// The arbiter is given the log and nothing else. It finds what the provider's
// observer claimed and what the consumer signed for, and needs neither's word.
func TestAMonthsDisputedInvoiceIsDecidedFromTheLog(t *testing.T) {
	w, id := tradingWorld(t, func(t *Terms) { t.Budget = 1000 })
	march, april := time.Date(2030, 3, 1, 0, 0, 0, 0, time.UTC), time.Date(2030, 4, 1, 0, 0, 0, 0, time.UTC)
	dearer := binTerms(func(t *Terms) { t.Price = 3 })
	n := uint64(0)
	for w.now = march.Add(-12 * time.Hour); w.now.Before(april.Add(oneDay)); w.wait(oneDay) {
		if w.now.Day() == 16 {
			w.do("factory", Amend{id, dearer})
			w.do("recycler", Accept{Agreement: id, Hash: dearer.Hash()})
		}
		w.deliver(id, n+1, n+4)
		// The consumer's feed is down on 28 February and on 15 and 16 March.
		if day := w.now.Format("01-02"); day != "02-28" && day != "03-15" && day != "03-16" {
			w.do("recycler", Acknowledge{id, []Range{{n + 1, n + 4}}})
		}
		n += 4
	}
	w.do("recycler", OpenDispute{Agreement: id, From: march, Until: april, Reason: "March is wrong"})

	copied := newMemory()
	if err := copied.replayAll(w.l.log); err != nil {
		t.Fatal(err)
	}
	invoiced, unreceived := judgeMonth(copied.log, id, march, april)
	books, _ := View{copied}.Books(id, 0)
	dispute := books.Disputes[0]
	if invoiced != 15*4*2+16*4*3 || unreceived != 4*2+4*3 || dispute.Held != invoiced {
		t.Fatalf("the log shows %d invoiced and %d not received, and the dispute holds %d", invoiced, unreceived, dispute.Held)
	}
	w.do("auditor", ResolveDispute{Agreement: id, Dispute: dispute.ID, Refund: unreceived})
	w.wantCredits(invoiced-unreceived, unreceived, 1000-invoiced)
}

// judgeMonth works from the entries, without the rules' own books.
func judgeMonth(log [][]byte, id uint64, from, until time.Time) (invoiced, unreceived Credits) {
	var terms Terms
	charged := map[uint64]Credits{}
	var received []Range
	for _, encoded := range log {
		switch e := must(entry.Parse(encoded)); {
		case e.Agreement != nil && e.Agreement.ID == id:
			switch proposal := must(ReadStatement(e.Agreement.Signatures[0].JWS)).Body.(type) {
			case Offer:
				terms = proposal.Terms
			case Amend:
				terms = proposal.Terms
			}
		case e.Message != nil && e.Message.Agreement == id && e.Observer == terms.Observer && !e.Time.Before(from) && e.Time.Before(until):
			charged[e.Message.Number] = terms.Price
		case e.Statement != nil && Code(e.Statement.Outcome) == OK:
			if k, ok := must(ReadStatement(e.Statement.JWS)).Body.(Acknowledge); ok && k.Agreement == id {
				received = append(received, k.Ranges...)
			}
		}
	}
	for number, price := range charged {
		invoiced += price
		if !slices.ContainsFunc(received, func(r Range) bool { return r.First <= number && number <= r.Last }) {
			unreceived += price
		}
	}
	return invoiced, unreceived
}

func TestTermsAreSignedInOneSpelling(t *testing.T) {
	w := newWorld(t)
	const needed = `"to":["recycler"], "purpose":"\u0070lanning", "topics":["factory/#"],`
	deepest := strings.Repeat("[", MaxRulesDepth) + strings.Repeat("]", MaxRulesDepth)
	for i, c := range []struct {
		rest string
		want Code
	}{
		{`"until":"2031-03-04T00:00:00Z"`, OK},
		{`"duration_seconds":60, "rules":` + deepest, OK},
		{`"duration_seconds":60, "rules":[` + deepest + `]`, CodeMalformed},
		{`"duration_seconds":60, "rules":"` + strings.Repeat("x", MaxTerms) + `"`, CodeMalformed},
		{`"duration_seconds":60, "price":0`, CodeMalformed},
		{`"until":"2031-03-04T00:00:00+00:00"`, CodeMalformed},
		{`"until":"2031-03-04T01:00:00+01:00"`, CodeMalformed},
	} {
		r := w.offerStatement(w.raw(fmt.Sprintf(`{"aud":"LEDGER","jti":"a%d","exp":EXP,"type":"offer","body":{"terms":{%s %s}}}`, i, needed, c.rest)))
		if r.code != c.want {
			t.Errorf("%.60s: got %s, want %s", c.rest, r.code, c.want)
		}
		if books, exists := w.Books(r.index, 0); exists && strictjson.Unmarshal(must(strictjson.Marshal(books)), new(Books)) != nil {
			t.Errorf("%.60s: its books cannot be read back", c.rest)
		}
	}
}

func TestARevokedKeyBindsNobody(t *testing.T) {
	base, signed := tradingWorld(t)
	base.register("factory#stolen", PurposeAdmin)
	base.register("recycler#stolen", PurposeAdmin)
	terms := binTerms(func(t *Terms) { t.Price, t.Approval = 1, true })
	open := binTerms(func(t *Terms) { t.To = []string{"recycler", "carrier"} })
	offer := base.do("factory", Offer{terms})
	for _, c := range []struct {
		robbed, other string
		body          Body
		terms         Terms
	}{
		{"factory", "recycler", Offer{terms}, terms},
		{"factory", "recycler", Offer{open}, open},
		{"factory", "recycler", Amend{signed, terms}, terms},
		{"recycler", "factory", Counter{offer, terms}, terms},
		{"recycler", "factory", Accept{Agreement: offer, Hash: terms.Hash()}, terms},
	} {
		w := base.fork(t)
		id := w.do(c.robbed+"#stolen", c.body)
		if named, _ := AgreementOf(c.body); named != 0 {
			id = named
		}
		accept := Accept{Agreement: id, Hash: c.terms.Hash()}
		w.fork(t).do(c.other, accept)
		w.do(c.robbed, RevokeKey{Key: idOf(c.robbed + "#stolen")})
		w.expect(CodeSignatureVoid, c.other, accept)
	}
}
