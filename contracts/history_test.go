package contracts

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// A history is a world that random moves are played on, with a replica that is
// given the same inputs as bytes.
type history struct {
	*world
	rand    *rand.Rand
	replica *memory
	// offers holds every offer's and agreement's id, and states each one's last state.
	offers []uint64
	states map[uint64]AgreementState
	// accepted counts the statements that took effect, by type.
	accepted map[string]int
}

var (
	// moves each make one input, valid or not.
	moves = []func(*history){(*history).offerSomething, (*history).passTime, (*history).issueSome}
	// escrowHolders each say how much of every member's escrow one kind of deal holds.
	escrowHolders = []func(View) map[string]Credits{agreementEscrow}
)

func init() {
	for range 8 {
		moves = append(moves, (*history).negotiate, (*history).perform)
	}
}

func oneOf[T any](h *history, choices ...T) T { return choices[h.rand.IntN(len(choices))] }

// play applies an input to the ledger and the replica, and checks what must always hold.
func (h *history) play(by string, body Body) result {
	tx := h.tx(by, body)
	r := h.offer(tx)
	if _, err := testRules.Apply(h.replica, h.now, must(DecodeTx(slices.Clone(tx.Bytes())))); (err == nil) != r.logged {
		h.t.Fatalf("the replica disagrees on %s: %v", body.Type(), err)
	}
	if r.code == OK {
		h.accepted[body.Type()]++
	}
	if _, began := h.Agreement(r.index); began {
		h.offers = append(h.offers, r.index)
	}
	h.checkCredits()
	h.checkTransitions(body.Type())
	return r
}

func (h *history) someAmount() Credits {
	return oneOf[Credits](h, 1, 2, 3, 7, 20, 50, MaxCredits/4, MaxCredits)
}

func (h *history) issueSome() {
	change := Change{Issue: &Issue{Member: oneOf(h, founders...), Credits: oneOf(h, 500, h.someAmount())}}
	if r := h.play("factory", Propose{Change: change}); r.code == OK {
		h.play("recycler", Vote{Proposal: r.index, Approve: true})
		h.play("carrier", Vote{Proposal: r.index, Approve: true})
	}
}

func (h *history) passTime() {
	h.wait(oneOf(h, time.Second, time.Minute, time.Hour, 5*time.Hour, oneDay))
	h.checkTransitions("time")
}

func (h *history) someTerms() Terms {
	return binTerms(oneOf(h, freeOfCharge, func(*Terms) {}, func(*Terms) {}, func(t *Terms) { t.Price, t.Budget = h.someAmount(), 0 }), func(t *Terms) {
		t.To = oneOf(h, t.To, t.To, []string{"carrier", "recycler"})
		t.From = oneOf(h, time.Time{}, time.Time{}, h.now.Add(time.Hour).Truncate(time.Second))
		t.Until, t.DurationSeconds = time.Time{}, oneOf[int64](h, 7200, 200_000, 2_000_000)
		t.Quota, t.Approval, t.NoticeSeconds = oneOf[uint64](h, 0, 0, 12), h.rand.IntN(4) == 0, oneOf[int64](h, 0, 3600)
		t.GraceSeconds, t.DisputeWindowSeconds, t.DisputeDeadlineSeconds = oneOf[int64](h, 60, 0), oneOf[int64](h, 3600, 100_000), oneOf[int64](h, 3600, 0)
	})
}

func (h *history) offerSomething() { h.play("factory", Offer{h.someTerms()}) }

// someAgreement mostly picks a recent one that fits, and mostly one of its parties.
func (h *history) someAgreement(fits func(Agreement) bool) (a Agreement, by string) {
	for range 6 {
		if a = h.agreed(oneOf(h, h.offers[max(0, len(h.offers)-8):]...)); fits(a) {
			break
		}
	}
	consumer := a.Consumer
	if consumer == "" {
		consumer = oneOf(h, "recycler", "carrier")
	}
	return a, oneOf(h, a.Provider, a.Provider, consumer, consumer, consumer, oneOf(h, founders...))
}

func (h *history) negotiate() {
	a, by := h.someAgreement(func(a Agreement) bool { return !a.Over(h.now) })
	proposed, _ := a.Proposed()
	accept, step := Accept{Agreement: a.ID, Hash: proposed.Hash(), Budget: oneOf(h, 0, 0, 0, h.someAmount())}, Step{Agreement: a.ID}
	if a.Pending != nil && h.rand.IntN(8) > 0 {
		h.play(by, oneOf[Body](h, accept, accept, accept, accept, accept, accept, Counter{a.ID, h.someTerms()}, Reject(step), Withdraw(step)))
		return
	}
	h.play(by, oneOf[Body](h, accept, Amend{a.ID, h.someTerms()}, Amend{a.ID, h.someTerms()}, Suspend(step), Resume(step), Resume(step), Resume(step),
		Terminate(step), TopUp{Agreement: a.ID, Credits: h.someAmount()}, TopUp{Agreement: a.ID, Messages: 3}))
}

func (h *history) perform() {
	a, by := h.someAgreement(func(a Agreement) bool { return a.Meter.Available+a.Meter.Held > 0 })
	first := max(a.Meter.HighWater, 2) - 1 + h.rand.Uint64N(4)
	switch kind := h.rand.IntN(8); {
	case kind < 3:
		seen := h.now.Add(oneOf(h, 0, 0, 0, -time.Minute, -3*time.Hour, time.Hour))
		h.play(oneOf(h, "factory", "factory", by), h.batch(deliveries(a.ID, first, first+h.rand.Uint64N(12), oneOf(h, "", "weight"), seen)...))
	case kind < 5 && len(a.Disputes) > 0:
		h.play(oneOf(h, by, "auditor"), ResolveDispute{Agreement: a.ID, Dispute: oneOf(h, a.Disputes...), Refund: h.someAmount()})
	default:
		h.play(by, oneOf[Body](h, Acknowledge{a.ID, []Range{{1 + h.rand.Uint64N(first), first}}},
			OpenDispute{Agreement: a.ID, Refund: oneOf(h, 0, 0, h.someAmount()), Reason: "wrong"}, Close{Agreement: a.ID}, Close{Agreement: a.ID, Waive: true}))
	}
}

func agreementEscrow(v View) map[string]Credits {
	held := map[string]Credits{}
	for _, a := range v.Agreements(Caller{Auditor: true}, "", 0, -1) {
		held[a.Consumer] += a.Meter.Available + a.Meter.Held
	}
	return held
}

func (h *history) checkCredits() {
	escrow := map[string]Credits{}
	for _, holder := range escrowHolders {
		for member, amount := range holder(h.View) {
			escrow[member] += amount
		}
	}
	var held, issued Credits
	for _, member := range h.Members() {
		a := h.Account(member.Name)
		if a.Balance < 0 || a.Escrow < 0 || a.Balance > MaxCredits || a.Escrow != escrow[a.Member] {
			h.t.Fatalf("%+v, and its deals hold %d", a, escrow[a.Member])
		}
		held, issued = held+a.Balance+a.Escrow, issued+a.Issued
	}
	if held != h.Supply() || issued != h.Supply() || held > MaxCredits {
		h.t.Fatalf("members hold %d and were issued %d of %d", held, issued, h.Supply())
	}
}

func (h *history) checkBooks(id uint64) {
	books, _ := h.Books(id, 0)
	var unsettled, settled, refunded Credits
	var billed uint64
	for _, c := range books.Charges {
		if c.Settled == 0 {
			unsettled += c.Amount()
		} else {
			settled += c.Amount()
		}
		for _, l := range c.Lines {
			billed += l.Count
		}
	}
	for _, p := range books.Disputes {
		refunded += p.Refund
	}
	m, u := books.Agreement.Meter, books.Agreement.Meter.Unbilled
	if min(m.Available, m.Held, m.Paid, m.Returned) < 0 || m.Held != unsettled || m.Paid != settled-refunded || m.Billed != billed ||
		m.Sent != m.Billed+u.NotInForce+u.Late+u.OffTopic+u.Untrusted+u.OverLimit || m.Sent > m.HighWater {
		h.t.Fatalf("the books do not add up: %+v", books)
	}
}

// transitions lists, by cause, each change of state that may happen.
var transitions = func() map[string]bool {
	const talks, running = "offered countered requested", "scheduled active suspended exhausted"
	legal := map[string]bool{}
	for _, rule := range [][3]string{
		{"offer", "new", "offered"},
		{"counter", "new " + talks, "offered countered"},
		{"accept", "new offered", "requested"},
		{"accept", "new " + talks, "scheduled active"},
		{"accept", running, running},
		{"reject", talks, "rejected"},
		{"withdraw", talks, "withdrawn"},
		{"suspend", "scheduled active", "suspended"},
		{"resume", "suspended", "scheduled active"},
		{"terminate", running, "terminated"},
		{"log-batch", "scheduled active suspended", "exhausted"},
		{"top-up", "exhausted", running},
		{"time", "scheduled", "active"},
		{"time", running, "expired terminated"},
	} {
		for _, from := range strings.Fields(rule[1]) {
			for _, to := range strings.Fields(rule[2]) {
				legal[fmt.Sprint(rule[0], ": ", from, " to ", to)] = true
			}
		}
	}
	return legal
}()

func (h *history) checkTransitions(cause string) {
	for _, id := range h.offers {
		was, now := cmp.Or(h.states[id], "new"), h.agreed(id).StateAt(h.now)
		// Other kinds of move may have let time pass.
		if change := fmt.Sprint(": ", was, " to ", now); was != now && !transitions[cause+change] && !transitions["time"+change] {
			h.t.Fatalf("agreement %d, illegal %s", id, cause+change)
		}
		h.states[id] = now
	}
}

func stateHash(m *memory) [32]byte {
	digest := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(m.state)) {
		fmt.Fprintf(digest, "%q %q\n", key, m.state[key])
	}
	fmt.Fprint(digest, m.Root())
	return [32]byte(digest.Sum(nil))
}

// That a refusal moves nothing is checked for every input, by world.offer.
func TestRandomDealings(t *testing.T) {
	seeds, accepted := uint64(6), map[string]int{}
	if os.Getenv("FOIL_LONG") == "1" {
		seeds = 200
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t)
			w.issueTo("recycler", 2000)
			w.issueTo("carrier", 300)
			h := &history{world: w, rand: rand.New(rand.NewPCG(seed, 0)), replica: w.l.clone(), states: map[uint64]AgreementState{}, accepted: accepted}
			h.offerSomething()
			for range 300 {
				oneOf(h, moves...)(h)
			}
			for range 40 {
				h.share()
			}
			for _, id := range h.offers {
				h.checkBooks(id)
			}
			h.windUp()
			replayed := newMemory()
			if err := replayed.replayAll(w.l.log); err != nil {
				t.Fatal(err)
			}
			if want := stateHash(w.l); stateHash(h.replica) != want || stateHash(replayed) != want {
				t.Error("the replica or the replay has reached another state")
			}
		})
	}
	for _, body := range []Body{Offer{}, Counter{}, Accept{}, Reject{}, Withdraw{}, Amend{}, Suspend{}, Resume{}, Terminate{}, TopUp{}, Acknowledge{}, OpenDispute{}, ResolveDispute{}, Close{},
		PublishPolicy{}, PinContext{}, PublishAuthority{}, PublishDataKey{}, IssueKey{}, TurnEpoch{}} {
		if len(accepted) > 0 && accepted[body.Type()] == 0 {
			t.Errorf("no %s ever took effect: %v", body.Type(), accepted)
		}
	}
}

// windUp shows that time and a stranger's close get every credit out of agreements.
func (h *history) windUp() {
	h.wait(2 * MaxWait)
	h.checkTransitions("time")
	for _, id := range h.offers {
		h.play("auditor", Close{Agreement: id})
		h.checkBooks(id)
		if m := h.agreed(id).Meter; m.Available+m.Held != 0 {
			h.t.Fatalf("credits are stuck in agreement %d: %+v", id, m)
		}
	}
}
