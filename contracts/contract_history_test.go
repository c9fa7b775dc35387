package contracts

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func init() { escrowHolders = append(escrowHolders, contractEscrow) }

func allContracts(v View) []Contract { return v.Contracts("", 0, 1<<20) }

func contractEscrow(v View) map[string]Credits {
	held := map[string]Credits{}
	for _, c := range allContracts(v) {
		for role, amount := range c.Escrow {
			held[c.Offer.Parties[role]] += amount
		}
	}
	return held
}

func (h *history) someOutcome() string {
	var payments []string
	for range h.rand.IntN(3) {
		payments = append(payments, fmt.Sprintf(`{"from":%q,"to":%q,"amount":%d}`,
			oneOf(h, "a", "b"), oneOf(h, "a", "a", "b", "b", "c"), oneOf(h, 1, 2, 3, -1, h.someAmount(), 1<<63-1)))
	}
	sound := fmt.Sprintf(`{"accept":true,"end":%v,"state":{"n":%d},"payments":[%s],"grants":[{"to":"b","action":"read","topic":%q}]}`,
		h.rand.IntN(3) == 0, h.serial, strings.Join(payments, ","), oneOf(h, "recycler/own", "recycler/own", "recycler/own", "factory/#"))
	return oneOf(h, sound, sound, sound, sound, `"panic"`, `{}`)
}

// playContract holds a dry run to what then happens, and a contract to its life cycle.
func (h *history) playContract(by string, body ContractBody) {
	foretold := h.fork(h.t).foretold(by, body)
	was, _ := h.Contract(body.ContractID(0))
	r := h.play(by, body)
	c, _ := h.Contract(body.ContractID(r.index))
	change := fmt.Sprint(was.Status, ">", c.Status)
	legal := []string{">proposed", "proposed>active", "proposed>concluded", "proposed>cancelled", "active>concluded"}
	if r != foretold || was.Status != c.Status && !slices.Contains(legal, change) || !was.Ended.IsZero() && r.code == OK {
		h.t.Fatalf("%s gave %s and %s", body.Type(), r.code, change)
	}
	for role, left := range c.Escrow {
		if left < 0 || left > c.Offer.Deposits[role] || !c.Ended.IsZero() && left != 0 {
			h.t.Fatalf("the escrow of %s is %d in %+v", role, left, c)
		}
	}
}

func (h *history) contractSomething() {
	all := allContracts(h.View)
	if len(all) == 0 || h.rand.IntN(7) == 0 {
		h.playContract(oneOf(h, "recycler", "carrier"), h.puppetOffer(func(o *OpenContract) {
			o.Parties, o.Topics = map[string]string{"a": "recycler", "b": "carrier"}, []string{"recycler/own"}
			o.Deposits = map[string]Credits{"a": oneOf(h, 20, 20, h.someAmount()), "b": oneOf[Credits](h, 0, 7)}
			o.Terms = dataOf(`{"start":%s,"expire":%s}`, oneOf(h, `{"accept":true}`, `{"accept":true}`, h.someOutcome()), h.someOutcome())
		}))
		return
	}
	c, by := oneOf(h, all[max(0, len(all)-2):]...), oneOf(h, "recycler", "recycler", "carrier", "carrier", "auditor")
	join, call := JoinContract{Contract: c.ID, Hash: c.Hash}, pull(c.ID, h.someOutcome())
	switch {
	case c.Status == ContractProposed && h.rand.IntN(5) > 0:
		h.playContract(by, join)
	case !c.Ended.IsZero() && h.rand.IntN(2) == 0:
		h.play(by, Rate{Deal: oneOf(h, c.ID, c.ID, oneOf(h, h.offers...)), Stars: 1 + h.rand.IntN(5)})
	default:
		h.playContract(by, oneOf[ContractBody](h, call, call, call, call, join, CloseContract{c.ID}))
	}
}

// moveAsset checks that an asset changes hands only by its receiver's signature.
func (h *history) moveAsset() {
	id := fmt.Sprint("factory/pallet-", h.serial/100)
	was, exists := h.Asset(id)
	if !exists {
		h.play("factory", RegisterAsset{Asset: id})
		return
	}
	by, release := oneOf(h, was.Holder, was.Holder, oneOf(h, founders...)), ReleaseAsset{Asset: id, To: oneOf(h, founders...)}
	body := oneOf[Body](h, release, release, release, release, RecordAsset{Asset: id, Event: "seen"}, RetireAsset{Asset: id})
	if r := was.Release; r != nil {
		receive := ReceiveAsset{Asset: id, Release: r.Index}
		by, body = oneOf(h, r.To, r.To, by), oneOf[Body](h, receive, receive, CancelRelease{Asset: id, Release: r.Index}, body)
	}
	h.play(by, body)
	_, received := body.(ReceiveAsset)
	if now, _ := h.Asset(id); now.Holder != was.Holder && (!received || now.Holder != by || was.Release.To != by) {
		h.t.Fatalf("%s by %s took %+v to %s", body.Type(), by, was, now.Holder)
	}
}

// Contracts share their accounts with agreements, so both are played together.
func TestRandomContracts(t *testing.T) {
	seeds, accepted := uint64(3), map[string]int{}
	if os.Getenv("FOIL_LONG") == "1" {
		seeds = 200
	}
	custom := []func(*history){(*history).contractSomething, (*history).contractSomething, (*history).moveAsset}
	mixed := slices.Concat(moves, slices.Repeat(custom, len(moves)))
	for seed := range seeds {
		w := newWorld(t)
		w.pass(Change{AdmitTemplate: puppetTemplate})
		w.pass(Change{Issue: &Issue{Member: "recycler", Credits: 2000}})
		w.pass(Change{Issue: &Issue{Member: "carrier", Credits: 300}})
		h := &history{world: w, rand: rand.New(rand.NewPCG(seed, 1)), replica: w.l.clone(), states: map[uint64]AgreementState{}, accepted: accepted}
		h.offerSomething()
		for range 200 {
			oneOf(h, mixed...)(h)
		}
		h.wait(24 * time.Hour)
		for _, c := range allContracts(h.View) {
			h.playContract("auditor", CloseContract{c.ID})
		}
		for member, stuck := range contractEscrow(h.View) {
			if stuck != 0 {
				t.Fatalf("seed %d: %d of %s's credits are stuck", seed, stuck, member)
			}
		}
		replayed := newMemory()
		if err := replayed.replayAll(w.l.log); err != nil || stateHash(replayed) != stateHash(w.l) || stateHash(h.replica) != stateHash(w.l) {
			t.Fatalf("seed %d: the replica or the replay has reached another state: %v", seed, err)
		}
	}
	for _, body := range []Body{OpenContract{}, JoinContract{}, CallContract{}, CloseContract{}, Rate{}, RegisterAsset{}, RecordAsset{}, ReleaseAsset{}, ReceiveAsset{}, CancelRelease{}, RetireAsset{}} {
		if accepted[body.Type()] == 0 {
			t.Errorf("no %s ever took effect: %v", body.Type(), accepted)
		}
	}
}
