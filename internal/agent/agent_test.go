package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

const collection = `
[[need]]
name = "collection"
terms = ["waste-collection"]
max_price = 150
deadline = "1h"
sign = "10m"
bond = 20
`

func hauling(term string, price int) string {
	return fmt.Sprintf("[[offer]]\nname = 'hauling'\nterms = [%q]\nprice = %d\ndelivery = '4h'\n", term, price)
}

func TestRounds(t *testing.T) {
	w := newWorld(t)
	// Reputations decide this one, so it runs before the others have rated anybody.
	t.Run("a full bin is emptied", func(t *testing.T) { testFullBin(t, w) })
	for name, story := range map[string]func(*testing.T, *world){
		"a person buys data":                testPersonBuysData,
		"a winner that fails loses":         testWinnerFails,
		"a supplier signs only its own bid": testSupplierSignsOnlyItsBid,
		"an amendment is no offer":          testAmendmentIsNoOffer,
		"a deal outlasts its market":        testDealOutlastsMarket,
		"invalid messages":                  testInvalidMessages,
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); story(t, w) })
	}
}

func testFullBin(t *testing.T, w *world) {
	ctx, m := t.Context(), w.market(t, "waste", "recycler", "carrier", "auditor")
	w.submit(t, "factory", contracts.RelateTerms{Add: []contracts.Relation{{Term: "bin-emptying", Is: contracts.Narrower, To: "waste-collection"}}})
	// The carrier has let two members down.
	for _, member := range []string{"factory", "recycler"} {
		terms := contracts.Terms{Topics: []string{"carrier/#"}, To: []string{member}, Purpose: "tracking", DurationSeconds: 3600}
		id := w.submit(t, "carrier", contracts.Offer{Terms: terms})
		w.submit(t, member, contracts.Accept{Agreement: id, Hash: terms.Hash()})
		w.submit(t, member, contracts.Terminate{Agreement: id})
		w.submit(t, member, contracts.Rate{Deal: id, Stars: 1})
	}
	buying := w.configure(t, m, "factory", "buyer", collection+"weights = {price = 1, reputation = 2}\ntrigger = {topic = 'factory.bins.*', field = 'fill.value', above = 80}\n")
	buyer := start(t, buying)
	good := start(t, w.configure(t, m, "recycler", "seller", hauling("bin-emptying", 100)))
	cheap := start(t, w.configure(t, m, "carrier", "seller", hauling("waste-collection", 80)))
	sleeping := w.configure(t, m, "auditor", "seller", hauling("waste-collection", 30))
	ok(t, start(t, sleeping).Close())

	bin := w.puppet(t, m, "factory", "bin-7")
	fill := func(levels ...int) {
		for _, level := range levels {
			bin.publish(t, "factory/bins/7", fmt.Sprintf(`{"fill": {"value": %d}}`, level))
		}
	}
	fill(80, 91, 95, 60, 97)
	// The buyer is restarted while bids come in.
	await(t, buyer, "a call", func(Round) bool { return true })
	ok(t, buyer.Close())
	buyer = start(t, buying)
	id := closeBidding(t, buyer, 2)
	late := start(t, sleeping)

	r := reach(t, buyer, id, Running)
	if r.Winner != "recycler/seller" || r.Bids[1].Score >= r.Bids[0].Score || !strings.Contains(r.Bids[1].Why, "reputation") {
		t.Errorf("the winner is %s, of %+v and %+v", r.Winner, r.Bids[0], r.Bids[1])
	}
	for a, want := range map[*Agent]string{cheap: "another bid was chosen", late: "after the deadline"} {
		if lost := reach(t, a, id, NoDeal); !strings.Contains(lost.Reason, want) {
			t.Errorf("%s lost because %q, want %q", a.subject, lost.Reason, want)
		}
	}
	auditor := w.admin(t, "auditor")
	c, err := auditor.Contract(ctx, r.Deal)
	ok(t, err)
	if c.Status != contracts.ContractActive || c.Offer.Parties["seller"] != "recycler" || c.Escrow["buyer"] != 100 || c.Escrow["seller"] != 20 || !strings.Contains(c.Offer.Terms.String(), id) {
		t.Errorf("the award is %+v", c)
	}
	if all, err := buyer.Rounds(); err != nil || len(all) != 1 || all[0].Call.Source != "factory/bins/7" {
		t.Errorf("one full bin started %+v: %v", all, err)
	}

	w.submit(t, "recycler", contracts.CallContract{Contract: r.Deal, Event: "deliver"})
	fill(5)
	reach(t, good, id, Concluded)
	reach(t, buyer, id, Concluded)
	if repute, err := auditor.Reputation(ctx, "recycler"); err != nil || repute.Count != 1 || repute.Ratings[0].Stars != 5 || repute.Ratings[0].Deal != r.Deal {
		t.Errorf("the recycler's repute is %+v: %v", repute, err)
	}

	if repute, err := auditor.Reputation(ctx, "factory"); err != nil || !slices.ContainsFunc(repute.Ratings, func(x contracts.Rating) bool { return x.Deal == r.Deal && x.Stars == 5 }) {
		t.Errorf("the factory's repute is %+v: %v", repute, err)
	}

	// An auditor holds the buyer's record against the ledger.
	r = await(t, buyer, "all messages", func(Round) bool { whole, _ := buyer.Round(id); return len(whole.Messages) >= 8 })
	acts := map[cxl.Act]int{}
	for _, body := range r.Messages {
		message := receipt.Message{Body: []byte(body)}
		proof, err := auditor.Receipt(ctx, message, api.Wait(time.Minute))
		ok(t, err)
		verdict := receipt.NewVerifier(w.local.Trust()).Verify(message, proof)
		said, err := cxl.Parse(verdict.Payload)
		if err != nil || verdict.Code != receipt.Verified || verdict.Subject != said.Sender.Name {
			t.Fatalf("%v: %v", verdict, err)
		}
		acts[said.Act]++
	}
	acts[cxl.CallForProposal] = min(acts[cxl.CallForProposal], 1) // The restart may have repeated it.
	if want := (map[cxl.Act]int{cxl.CallForProposal: 1, cxl.Propose: 3, cxl.AcceptProposal: 1, cxl.Inform: 1, cxl.RejectProposal: 2}); !maps.Equal(acts, want) {
		t.Errorf("the conversation is %v, want %v", acts, want)
	}
	logged, err := auditor.Conversation(ctx, id)
	ok(t, err)
	speakers := map[string]bool{}
	for _, e := range logged {
		proof, err := auditor.ReceiptAt(ctx, e.Index)
		ok(t, err)
		proved, err := entry.Parse(proof.Entry)
		ok(t, err)
		speakers[proved.Observer] = true
	}
	if len(logged) < len(r.Messages) || len(speakers) != 4 {
		t.Errorf("the ledger has %d of the conversation's %d messages, by %v", len(logged), len(r.Messages), speakers)
	}

	fill(99)
	await(t, buyer, "a round for the bin that filled again", func(r Round) bool { return r.ID != id })
}

func testPersonBuysData(t *testing.T, w *world) {
	ctx, m := t.Context(), w.market(t, "data", "recycler", "carrier", "auditor")
	feed := func(member, buyers string, price int) Config {
		return w.configure(t, m, member, "feed", fmt.Sprintf("[[offer]]\nname = 'air'\nterms = ['pm25']\ntopics = ['%s.air.#']\nprice = %d\nbuyers = [%q]\nobserver = '%[1]s/meter'", member, price, buyers))
	}
	start(t, feed("recycler", "*", 1))
	dear := start(t, feed("carrier", "factory", 2))
	start(t, feed("auditor", "carrier", 0))
	buying := w.configure(t, m, "factory", "analyst", "[[need]]\nname = 'air'\nterms = ['pm25']\nmessages = 100\nperiod = '30d'\nmax_price = 200\nmanual = true\ndeadline = '1h'\nsign = '10m'\nlimit = 1")
	buyer := start(t, buying)
	serve := func() string {
		server := httptest.NewUnstartedServer(nil)
		server.Config.Handler = buyer.Handler("http://" + server.Listener.Addr().String())
		server.Start()
		t.Cleanup(server.Close)
		return server.URL
	}
	person := Remote{URL: serve(), Signer: w.local.Admin("factory")}
	for who, other := range map[string]Remote{
		"the agent's own key":     {URL: person.URL, Signer: buying.Signer},
		"another member's admin":  {URL: person.URL, Signer: w.local.Admin("carrier")},
		"a token for another URL": {URL: strings.Replace(person.URL, "127.0.0.1", "localhost", 1), Signer: person.Signer},
	} {
		if _, err := other.Call(ctx, "air"); !errors.Is(err, api.ErrDenied) {
			t.Errorf("%s: %v", who, err)
		}
	}
	r, err := person.Call(ctx, "air")
	ok(t, err)
	if _, err := person.Call(ctx, "air"); !errors.Is(err, ErrNotNow) {
		t.Errorf("a round beyond the limit: %v", err)
	}
	if _, err := person.Choose(ctx, r.ID, "carrier"); !errors.Is(err, ErrNotNow) {
		t.Errorf("a choice before the deadline: %v", err)
	}
	reach(t, buyer, closeBidding(t, buyer, 2), Choosing)
	ok(t, buyer.Close())
	buyer = start(t, buying)
	person.URL = serve()
	if _, err := person.Choose(ctx, r.ID, "auditor"); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("the choice of one that does not sell to the factory: %v", err)
	}
	_, err = person.Choose(ctx, r.ID, "carrier")
	ok(t, err)
	reach(t, dear, r.ID, Running)
	r = reach(t, buyer, r.ID, Running)
	deal, err := buying.Ledger.Agreement(ctx, r.Deal)
	ok(t, err)
	if inForce, why := deal.InForce(time.Now().Add(time.Minute)); !inForce || !deal.Terms.Covers("carrier/air/1") || deal.Terms.DefaultBudget() != 200 {
		t.Errorf("the agreement is %+v: %s", deal, why)
	}

	// Once the quota is used up the buyer closes the agreement, and rates when it has paid.
	key, meter := w.subject(t, "carrier", "meter")
	var deliveries []entry.Claim
	for n := range uint64(100) {
		signed, err := key.SignMessage(pki.MessageHeader{Topic: "carrier/air/1", Run: pki.NewRunID(), Seq: 1}, []byte("12"))
		ok(t, err)
		sighting := entry.Sighting("carrier/air/1", signed, "", time.Now())
		sighting.Agreement, sighting.Number = r.Deal, n+1
		deliveries = append(deliveries, sighting)
	}
	_, err = meter.Log(ctx, deliveries...)
	ok(t, err)
	if r = reach(t, buyer, r.ID, Settling); r.Stars != 0 {
		t.Errorf("the supplier's own count earned it %d stars", r.Stars)
	}
	w.submit(t, "factory", contracts.Close{Agreement: r.Deal, Waive: true})
	for _, a := range []*Agent{buyer, dear} {
		if r = reach(t, a, r.ID, Concluded); r.Stars != 5 || r.Reason != "100 of 100 messages were delivered" {
			t.Errorf("for %s it ended as %+v", a.subject, r)
		}
	}
}

// A supplier has its bid's terms pending as an amendment of an agreement that the buyer values.
func testAmendmentIsNoOffer(t *testing.T, w *world) {
	m := w.market(t, "sly", "recycler")
	buying := w.configure(t, m, "factory", "trusting", "[[need]]\nname = 'air'\nterms = ['pm25']\nmessages = 1\nperiod = '1d'\nmax_price = 9\ndeadline = '1h'\nsign = '10m'")
	// The ledger would let an admin's key sign it.
	buying.Broker, buying.Signer, buying.Ledger = w.broker, w.local.Admin("factory"), w.admin(t, "factory")
	buyer, sly := start(t, buying), w.puppet(t, m, "recycler", "sly")
	valued := contracts.Terms{Topics: []string{"recycler/gold/#"}, To: []string{"factory"}, Purpose: "all", DurationSeconds: 3600}
	id := w.submit(t, "recycler", contracts.Offer{Terms: valued})
	w.submit(t, "factory", contracts.Accept{Agreement: id, Hash: valued.Hash()})

	r, err := buyer.Call("air")
	ok(t, err)
	bid := Proposal{Terms: r.Call.Terms, Topics: []string{"recycler/dust"}}
	sly.say(t, buyer.subject, cxl.Message{Act: cxl.Propose, ConversationID: r.ID}, bid)
	closeBidding(t, buyer, 1)
	sly.hear(t, cxl.AcceptProposal)
	w.submit(t, "recycler", contracts.Amend{Agreement: id, Terms: r.agreement(bid)})
	sly.say(t, buyer.subject, cxl.Message{Act: cxl.Inform, ConversationID: r.ID}, note{Deal: id})
	r = await(t, buyer, "an outcome", func(r Round) bool { return r.State == NoDeal || r.State == Running })
	if deal, err := buying.Ledger.Agreement(t.Context(), id); err != nil || deal.Hash != valued.Hash() || !strings.Contains(r.Bids[0].Out, "no new offer") {
		t.Errorf("the agreement is now %+v, and the bid %+v: %v", deal, r.Bids[0], err)
	}
}

func testDealOutlastsMarket(t *testing.T, w *world) {
	m := w.market(t, "brief", "auditor")
	buyer := start(t, w.configure(t, m, "factory", "host", collection))
	selling := w.configure(t, m, "auditor", "guest", hauling("waste-collection", 20))
	seller := start(t, selling)
	_, err := buyer.Call("collection")
	ok(t, err)
	r := reach(t, seller, closeBidding(t, buyer, 1), Running)

	w.submit(t, "factory", contracts.SetParticipant{Market: m.ID, Member: "auditor"})
	eventually(t, "the seller left the broker", func() bool { return seller.line.Load() == nil })
	ok(t, seller.Close())
	seller = start(t, selling)
	w.submit(t, "factory", contracts.CallContract{Contract: r.Deal, Event: "confirm"})
	if r = reach(t, seller, r.ID, Concluded); r.Stars != 5 {
		t.Errorf("outside the market it ended as %+v", r)
	}

	w.submit(t, "factory", contracts.SetParticipant{Market: m.ID, Member: "auditor", In: true})
	eventually(t, "the seller came back", func() bool { return seller.line.Load() != nil && buyer.inMarket("auditor") })
	_, err = buyer.Call("collection")
	ok(t, err)
	await(t, buyer, "a bid in a second round", func(next Round) bool { return next.ID != r.ID && len(next.Bids) == 1 })
}

func testWinnerFails(t *testing.T, w *world) {
	m := w.market(t, "fickle", "recycler", "carrier", "auditor")
	buying := w.configure(t, m, "factory", "patient", collection+"weights = {price = 1}")
	buyer := start(t, buying)
	start(t, w.configure(t, m, "auditor", "steady", hauling("waste-collection", 150)))
	refusing, silent := w.puppet(t, m, "recycler", "refusing"), w.puppet(t, m, "carrier", "silent")
	r, err := buyer.Call("collection")
	ok(t, err)
	for i, p := range []*puppet{refusing, silent, refusing} { // A second bid changes nothing.
		p.say(t, buyer.subject, cxl.Message{Act: cxl.Propose, ConversationID: r.ID}, Proposal{Terms: r.Call.Terms, Price: contracts.Credits(50 + 60*i), DeliverySeconds: 60})
	}
	closeBidding(t, buyer, 3)

	var first, second note
	ok(t, json.Unmarshal(refusing.hear(t, cxl.AcceptProposal).Content, &first))
	silent.say(t, buyer.subject, cxl.Message{Act: cxl.Inform, ConversationID: r.ID}, first)
	refusing.say(t, buyer.subject, cxl.Message{Act: cxl.Failure, ConversationID: r.ID}, note{Reason: "no lorry"})
	ok(t, json.Unmarshal(silent.hear(t, cxl.AcceptProposal).Content, &second))

	// The buyer dies before it learns that the second contract was opened, and
	// comes back when the time to sign has passed.
	ok(t, buyer.Close())
	saved, err := buyer.shelf.load(r.ID)
	ok(t, err)
	saved.Deal, saved.SignBy = 0, time.Now()
	ok(t, buyer.shelf.save(saved))
	buyer = start(t, buying)

	r = reach(t, buyer, r.ID, Running)
	if r.Winner != "auditor/steady" || !strings.Contains(r.Bids[0].Out, "no lorry") || r.Bids[1].Out != "it did not sign in time" {
		t.Errorf("%s won over %+v and %+v", r.Winner, r.Bids[0], r.Bids[1])
	}
	statuses := map[uint64]contracts.ContractStatus{}
	for c, err := range buying.Ledger.Contracts(t.Context()) {
		if ok(t, err); strings.Contains(c.Offer.Terms.String(), r.ID) {
			statuses[c.ID] = c.Status
		}
	}
	if want := (map[uint64]contracts.ContractStatus{first.Deal: contracts.ContractCancelled, second.Deal: contracts.ContractCancelled, r.Deal: contracts.ContractActive}); !maps.Equal(statuses, want) {
		t.Errorf("the round's contracts are %v, want %v", statuses, want)
	}
}

func testSupplierSignsOnlyItsBid(t *testing.T, w *world) {
	m := w.market(t, "sharp", "carrier")
	seller := start(t, w.configure(t, m, "carrier", "wary", hauling("waste-collection", 100)))
	cheat, now := w.puppet(t, m, "factory", "cheat"), time.Now().UTC()
	r := Round{ID: "factory.sharp", Requester: cheat.name, Call: Call{Terms: []string{"waste-collection"}, Description: "a bin", Until: now.Add(time.Hour), Bond: 101, ReviewSeconds: 60}}
	say := func(to string, act cxl.Act, content any) {
		cheat.say(t, to, cxl.Message{Act: act, ConversationID: r.ID, ReplyBy: r.Call.Until}, content)
	}
	say("", cxl.CallForProposal, r.Call)
	cheat.hear(t, cxl.Refuse)
	r.Call.Bond = 100
	say("", cxl.CallForProposal, r.Call)
	bid := Bid{Supplier: seller.subject}
	ok(t, json.Unmarshal(cheat.hear(t, cxl.Propose).Content, &bid.Proposal))

	bid.Price--
	shipped, err := w.admin(t, "factory").Template(t.Context(), template)
	ok(t, err)
	offer, err := r.contract(&bid, shipped.Hash, r.Call.Until)
	ok(t, err)
	deal := w.submit(t, "factory", offer)
	say(seller.subject, cxl.AcceptProposal, note{Deal: deal})
	cheat.hear(t, cxl.Failure)
	if c, err := w.admin(t, "factory").Contract(t.Context(), deal); err != nil || c.Status != contracts.ContractProposed {
		t.Errorf("a contract for less than the bid is %+v: %v", c, err)
	}
}

func testInvalidMessages(t *testing.T, w *world) {
	m := w.market(t, "noisy", "carrier")
	a := start(t, w.configure(t, m, "factory", "both", collection+hauling("scrap", 5)))
	r, err := a.Call("collection")
	ok(t, err)
	p, outsider := w.puppet(t, m, "carrier", "noisy"), w.puppet(t, m, "recycler", "outsider")
	message := func(act, sender, id, content string) string {
		return fmt.Sprintf(`{"act":%q,"sender":{"name":%q},"protocol":%q,"language":%q,"conversation-id":%q,"reply-by":"2000-01-01T00:00:00Z","content":%s}`, act, sender, protocol, language, id, content)
	}
	const bid = `{"terms":["waste-collection"],"price":9,"delivery_seconds":60}`
	const call = `{"terms":["scrap"],"description":"x","until":"2000-01-01T00:00:00Z","bond":1,"review_seconds":1}`
	direct, calls := m.Direct(p.name, a.subject), m.Calls(p.name)

	// None of these is answered, or the answers below would be out of step.
	outsider.publish(t, m.Direct(outsider.name, a.subject), message("propose", outsider.name, r.ID, bid))
	p.publish(t, direct, message("not-understood", "someone/else", "?", "1"))
	p.publish(t, calls, message("cfp", p.name, "carrier.long-ago", call))
	_, err = p.publisher.Forward(t.Context(), direct, []byte(message("propose", p.name, r.ID, bid)))
	ok(t, err)

	for _, c := range []struct{ topic, payload, want string }{
		{direct, "hello", "not a CXL message"},
		{direct, strings.Repeat(" ", maxMessage+1), "the limit is"},
		{direct, message("propose", "recycler/seller", r.ID, bid), "who signed it"},
		{direct, strings.Replace(message("propose", p.name, r.ID, bid), language, "fipa-sl", 1), "the language"},
		{direct, message("propose", p.name, "../../x", bid), "conversation-id"},
		{direct, message("propose", p.name, "factory.other", bid), "no such conversation"},
		{direct, message("query-if", p.name, r.ID, bid), "not query-if"},
		{direct, message("propose", p.name, r.ID, `{"price":"9"}`), "the content"},
		{direct, message("propose", p.name, r.ID, strings.Replace(bid, "9", "-9", 1)), "negative"},
		{calls, message("propose", p.name, r.ID, bid), "only cfp"},
		{calls, message("cfp", p.name, "recycler.theirs", call), "must begin with carrier"},
		{calls, message("cfp", p.name, "carrier.far", strings.Replace(call, "2000", "2999", 1)), "days ahead"},
	} {
		p.publish(t, c.topic, c.payload)
		if answer := p.hear(t, cxl.NotUnderstood); !strings.Contains(string(answer.Content), c.want) {
			t.Errorf("%.200s is answered with %s, want %q", c.payload, answer.Content, c.want)
		}
	}
	if all, err := a.Rounds(); err != nil || len(all) != 1 || len(all[0].Bids) != 0 {
		t.Errorf("the noise left %+v: %v", all, err)
	}
}
