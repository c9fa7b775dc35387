package contracts

import (
	"testing"
	"time"
)

func (w *world) registerDealer(name string, scope ...string) {
	w.register(name)
	w.do(Listing{ID: name}.Member(), SetSubject{Subject: name, Roles: []string{RoleDeals}, Scope: scope})
}

func TestADealerMakesAgreementsAndChangesNone(t *testing.T) {
	w := newWorld(t, "factory", "recycler")
	const seller, buyer = "factory/seller", "recycler/buyer"
	w.registerDealer(seller, "factory/bins/#")
	w.registerDealer(buyer, "recycler/buyer/#")
	w.register("factory/press")
	within := Terms{Topics: []string{"factory/bins/+"}, To: []string{"recycler"}, Purpose: "planning", DurationSeconds: 3600}
	wide, queues := within, within
	wide.Topics, queues.Queues = []string{"factory/#"}, []string{"factory/jobs"}

	w.expect(CodeNotAdmin, "factory/press", Offer{within})
	w.expect(CodeNotOwner, buyer, Offer{within})
	w.expect(CodeNotAdmin, seller, Offer{wide})
	w.expect(CodeNotAdmin, seller, Offer{queues})
	w.do(seller, Withdraw{Agreement: w.do(seller, Offer{within})})
	w.expect(CodeNotAdmin, seller, Withdraw{Agreement: w.do("factory", Offer{wide})})
	w.do(buyer, Reject{Agreement: w.do(seller, Offer{within})})

	// A counter-offer is no way round the scope.
	countered := w.do(seller, Offer{within})
	w.do("recycler", Counter{Agreement: countered, Terms: wide})
	w.expect(CodeNotAdmin, seller, Accept{Agreement: countered, Hash: wide.Hash()})
	w.do(seller, Reject{Agreement: countered})

	id := w.do(seller, Offer{within})
	w.do(buyer, Accept{Agreement: id, Hash: within.Hash()})
	w.do("factory", Amend{Agreement: id, Terms: wide})
	for _, body := range []Body{
		Accept{Agreement: id, Hash: wide.Hash()}, Reject{Agreement: id}, Withdraw{Agreement: id}, Amend{Agreement: id, Terms: queues},
		Suspend{Agreement: id}, Terminate{Agreement: id}, Close{Agreement: id, Waive: true}, SetSubject{Subject: buyer, Roles: []string{RoleAuditor}},
	} {
		w.expect(CodeNotAdmin, buyer, body)
		w.expect(CodeNotAdmin, seller, body)
	}
	w.wait(time.Hour)
	w.do(buyer, Rate{Deal: id, Stars: 5})
}

func TestADealerMakesContractsAndEndsNone(t *testing.T) {
	w := worldOfContracts(t)
	offer := w.puppetOffer()
	first, second := offer.Parties["a"]+"/dealer", offer.Parties["b"]+"/dealer"
	w.registerDealer(first, first+"/#")
	w.registerDealer(second)
	offer.Topics = []string{offer.Parties["a"] + "/#"}
	w.expect(CodeNotAdmin, first, offer)
	granting := w.do(second, offer)
	w.expect(CodeNotAdmin, first, JoinContract{Contract: granting, Hash: offer.Hash()})
	w.do(first, CloseContract{Contract: granting})

	offer.Topics = nil
	id := w.do(first, offer)
	w.do(second, JoinContract{Contract: id, Hash: offer.Hash()})
	w.expect(CodeNotAdmin, first, CloseContract{Contract: id})
	w.expect(CodeNeedsRole, first, CallContract{Contract: id, Event: "pull"})
}

func TestADealerClosesOnlyWhatIsUsedUp(t *testing.T) {
	w, id := tradingWorld(t)
	const buyer = "recycler/buyer"
	w.registerDealer(buyer, "recycler/buyer/#")
	w.register("recycler/lorry")
	w.deliver(id, 1, 49)
	w.expect(CodeNothingToDo, buyer, Close{Agreement: id})
	w.deliver(id, 50, 50)
	w.expect(CodeNothingToDo, "recycler/lorry", Close{Agreement: id})
	if w.do(buyer, Close{Agreement: id}); w.agreed(id).Closed.IsZero() {
		t.Error("it is still open")
	}
}
