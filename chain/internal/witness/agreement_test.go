package witness_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

var terms = contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{"recycler"}, Purpose: "a secret plan", DurationSeconds: 3600}

// agree leaves the agreement entry last in the log.
func agree(t testing.TB, h *witnesstest.History, terms contracts.Terms) uint64 {
	t.Helper()
	id, offered := h.Say("factory", contracts.Offer{Terms: terms})
	if _, accepted := h.Say("recycler", contracts.Accept{Agreement: id, Hash: terms.Hash()}); offered != contracts.OK || accepted != contracts.OK {
		t.Fatalf("offer: %s; acceptance: %s", offered, accepted)
	}
	return id
}

func (c *channel) send(anchor uint64, entries ...receipt.Proved) error {
	c.Helper()
	transient := map[string][]byte{witness.EntriesKey: must(strictjson.Marshal(entries))}
	return c.invoke(nil, witness.Call{Function: witness.Mirror, Args: []string{fmt.Sprint(anchor)}, Transient: transient})
}

// The rules of the ledger are the oracle. Entries arrive in any order, and twice.
func TestTheMirrorAgreesWithTheLedger(t *testing.T) {
	seen := map[contracts.AgreementState]bool{}
	for seed := range uint64(12) {
		random, h := rand.New(rand.NewPCG(seed, 0)), witnesstest.Found()
		c, start := initialised(t, h), h.Now
		hours := func(most int) time.Duration { return time.Duration(random.IntN(most)) * time.Hour }
		newTerms := func() contracts.Terms {
			t := terms
			t.From, t.NoticeSeconds = start.Add(hours(5)), int64(hours(20)/time.Second)
			if t.DurationSeconds = int64((9*time.Hour + hours(20)) / time.Second); random.IntN(2) == 0 {
				t.DurationSeconds, t.Until = 0, start.Add(9*time.Hour+hours(20))
			}
			return t
		}
		id := agree(t, h, newTerms())
		facts := []uint64{h.Size() - 1}
		for range 10 {
			h.Now = h.Now.Add(hours(2))
			parties, step := []string{"factory", "recycler"}, contracts.Step{Agreement: id}
			random.Shuffle(2, func(i, j int) { parties[i], parties[j] = parties[j], parties[i] })
			choices := []contracts.Body{contracts.Suspend(step), contracts.Resume(step), contracts.Resume(step), contracts.Terminate(step), nil}
			by, body := parties[0], choices[random.IntN(len(choices))]
			if body == nil {
				amended := newTerms()
				h.Say(parties[1], contracts.Amend{Agreement: id, Terms: amended})
				body = contracts.Accept{Agreement: id, Hash: amended.Hash()}
			}
			if _, outcome := h.Say(by, body); outcome == contracts.OK {
				facts = append(facts, h.Size()-1)
			}
		}
		c.anchor(h)
		random.Shuffle(len(facts), func(i, j int) { facts[i], facts[j] = facts[j], facts[i] })
		for _, index := range facts {
			c.want("", c.send(1, h.Prove(index, h.Size())))
		}
		c.unchangedBy(func() {
			var again []receipt.Proved
			for _, index := range facts {
				again = append(again, h.Prove(index, h.Size()))
			}
			c.want("", c.send(1, again...))
		})
		want, _ := contracts.View{State: h}.Agreement(id)
		for c.now = h.Now; c.now.Sub(h.Now) < 36*time.Hour; c.now = c.now.Add(time.Hour) {
			got := get[witness.Agreement](c, witness.GetAgreement, id)
			if got.Status != want.StateAt(c.now) || got.Hash != fmt.Sprintf("%x", want.Hash[:]) || got.Version != want.Version ||
				!got.Starts.Equal(want.Starts) || !got.Ends.Equal(want.Ends()) || got.Limited {
				t.Fatalf("seed %d at %s: the mirror has %+v, and the ledger %s, %+v", seed, c.now, got, want.StateAt(c.now), want)
			}
			seen[got.Status] = true
		}
	}
	for _, status := range []contracts.AgreementState{contracts.AgreementActive, contracts.AgreementSuspended, contracts.AgreementExpired, contracts.AgreementTerminated} {
		if !seen[status] {
			t.Errorf("no agreement was ever %s", status)
		}
	}
}

// One agreement that the chaincode could not read would hold up all later ones.
func TestEveryWayToAgreeIsMirrored(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	say := func(member string, body contracts.Body) uint64 {
		t.Helper()
		index, outcome := h.Say(member, body)
		if outcome != contracts.OK {
			t.Fatalf("%+v: %s", body, outcome)
		}
		return index
	}
	open, odd, approved := terms, terms, terms
	open.To, odd.Purpose, approved.Approval = []string{"carrier", "recycler"}, `<a & "b"> \ größer 計画`, true
	entries := map[uint64]uint64{}

	id := say("recycler", contracts.Accept{Agreement: say("factory", contracts.Offer{Terms: open}), Hash: open.Hash()})
	entries[id] = h.Size() - 1
	id = say("factory", contracts.Offer{Terms: terms})
	say("recycler", contracts.Counter{Agreement: id, Terms: odd})
	say("factory", contracts.Accept{Agreement: id, Hash: odd.Hash()})
	entries[id] = h.Size() - 1
	id = say("factory", contracts.Offer{Terms: approved})
	say("recycler", contracts.Accept{Agreement: id, Hash: approved.Hash()})
	say("factory", contracts.Accept{Agreement: id, Hash: approved.Hash()})
	entries[id] = h.Size() - 1

	c.anchor(h)
	for id, index := range entries {
		c.want("", c.send(1, h.Prove(index, h.Size())))
		want, _ := contracts.View{State: h}.Agreement(id)
		if got := get[witness.Agreement](c, witness.GetAgreement, id); got.Hash != fmt.Sprintf("%x", want.Hash[:]) || got.Consumer != "recycler" {
			t.Errorf("the mirror has %+v, and the ledger %+v", got, want)
		}
	}
}

func TestTheMirrorTakesOnlyWhatIsProved(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	later := terms
	later.From, later.Quota, later.Observer = h.Now.Add(time.Hour), 5, "factory"
	id := agree(t, h, later)
	signed, second := h.Size()-1, h.Clone()
	refusedIndex, _ := h.Say("carrier", contracts.Terminate{Agreement: id})
	suspension, _ := h.Say("recycler", contracts.Suspend{Agreement: id, Reason: "a secret cause"})
	second.Say("factory", contracts.Terminate{Agreement: id})
	second.Grow(1)
	c.anchor(h)
	size := h.Size()
	good, moved := h.Prove(signed, size), h.Prove(suspension, size)
	moved.Index = refusedIndex
	unanchored, _ := h.Say("factory", contracts.Terminate{Agreement: id})

	c.unchangedBy(func() {
		for _, bad := range []receipt.Proved{
			h.Prove(refusedIndex, size), h.Prove(id, size), h.Prove(0, size), moved, second.Prove(refusedIndex, size), h.Prove(unanchored, h.Size()),
		} {
			c.want(witness.Unproved, c.send(1, good, bad))
		}
		c.want(witness.Stale, c.send(2, good))
		c.want(witness.BadCall, c.send(1, slices.Repeat([]receipt.Proved{good}, witness.MaxEntries+1)...))
	})
	if a := get[*witness.Agreement](c, witness.GetAgreement, id); a != nil {
		t.Fatalf("before any entry, there is %+v", a)
	}

	// An anchor of validators who have retired still proves its entries.
	c.want("", c.advance(c.stepThrough(h.Rekey("factory"), 1)))
	c.want("", c.send(1, slices.Repeat([]receipt.Proved{good}, witness.MaxEntries)...))
	c.now = time.Time{}
	a := get[witness.Agreement](c, witness.GetAgreement, id)
	if signed := get[witness.Anchor](c, witness.GetNewest).Signed; a.Status != contracts.AgreementScheduled || !a.Limited || !a.At.Equal(signed) {
		t.Errorf("to a caller whose clock is set back, with an anchor of %s, it is %+v", signed, a)
	}
	c.want("", c.send(1, h.Prove(suspension, size)))
	for key, value := range c.state {
		if bytes.Contains(value, []byte("secret")) || bytes.Contains(value, []byte("bins")) {
			t.Errorf("%s gives the terms away: %s", key, value)
		}
	}
}
