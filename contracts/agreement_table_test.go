package contracts

import "slices"

// agreementRows adds agreements to the world of worldOfCallers, and gives their
// statements' rows for TestEveryStatementAgainstEveryCaller.
func agreementRows(w *world) []struct {
	body Body
	want [len(speakers)]Code
} {
	w.issueTo("recycler", 1000)
	terms, other := binTerms(), binTerms(func(t *Terms) { t.Price = 1 })
	offer, active, suspended := w.do("factory", Offer{terms}), w.agree(terms), w.agree(terms)
	w.do("factory", Suspend{Agreement: suspended})
	w.deliver(active, 1, 2)
	dispute := w.do("recycler", OpenDispute{Agreement: active, Reason: "late"})
	w.deliver(active, 3, 4)
	ended := w.agree(binTerms(func(t *Terms) { t.GraceSeconds = 1 }))
	w.do("factory", Terminate{Agreement: ended})
	w.wait(seconds(2))

	// The auditor is the arbiter.
	admins := func(provider, consumer, arbiter Code) [len(speakers)]Code {
		const no = CodeNotAdmin
		return [...]Code{provider, provider, no, no, no, consumer, no, arbiter, no}
	}
	const out, turn = CodeNotParty, CodeNotYourTurn
	return []struct {
		body Body
		want [len(speakers)]Code
	}{
		{Offer{terms}, admins(OK, CodeNotOwner, CodeNotOwner)},
		{Counter{offer, other}, admins(turn, OK, out)},
		{Accept{Agreement: offer, Hash: terms.Hash()}, admins(turn, OK, out)},
		{Reject{Agreement: offer}, admins(turn, OK, out)},
		{Withdraw{Agreement: offer}, admins(OK, turn, out)},
		{Amend{active, other}, admins(OK, OK, out)},
		{Suspend{Agreement: active}, admins(OK, OK, out)},
		{Resume{Agreement: suspended}, admins(OK, turn, out)},
		{Terminate{Agreement: active}, admins(OK, OK, out)},
		{TopUp{Agreement: active, Credits: 1}, admins(CodeBadTopUp, OK, out)},
		{Acknowledge{active, []Range{{1, 1}}}, [...]Code{out, out, out, out, out, OK, CodeNeedsRole, out, out}},
		{OpenDispute{Agreement: active, Reason: "wrong"}, admins(out, OK, out)},
		{ResolveDispute{Agreement: active, Dispute: dispute, Refund: 1}, admins(OK, OK, OK)},
		{Close{Agreement: active, Waive: true}, admins(CodeNothingToDo, OK, out)},
		{Close{Agreement: ended}, [len(speakers)]Code{}},
	}
}

// agreementCauses is the part of causes for credits and agreements.
func agreementCauses() map[Code]func(*world) result {
	terms := binTerms()
	offered := func(t Terms, by string, body func(id uint64) Body) func(*world) result {
		return func(w *world) result { return w.try(by, body(w.do("factory", Offer{t}))) }
	}
	signed := func(then func(w *world, id uint64) result) func(*world) result {
		return func(w *world) result {
			w.issueTo("recycler", 1000)
			return then(w, w.agree(terms))
		}
	}
	on := func(by string, body func(id uint64) Body) func(*world) result {
		return signed(func(w *world, id uint64) result { return w.try(by, body(id)) })
	}
	accepting := func(t Terms) func(uint64) Body {
		return func(id uint64) Body { return Accept{Agreement: id, Hash: t.Hash()} }
	}
	open := binTerms(freeOfCharge, func(t *Terms) { t.To = []string{"recycler", "bank"} })
	noBudget := binTerms(func(t *Terms) { t.Budget = 0 })
	disputing := func(id uint64) Body { return OpenDispute{Agreement: id, Reason: "wrong"} }
	return map[Code]func(*world) result{
		CodeTooFewCredits: offered(terms, "recycler", accepting(terms)),
		CodeTooManyCredits: func(w *world) result {
			w.issueTo("bank", MaxCredits)
			return w.try("factory", Propose{Change: Change{Issue: &Issue{Member: "factory", Credits: 1}}})
		},
		CodeUnknownAgreement: say("factory", Close{Agreement: 1}),
		CodeNotOwner:         say("bank", Offer{terms}),
		CodeNotParty:         offered(terms, "bank", accepting(terms)),
		CodeNotEligible:      offered(open, "auditor", accepting(open)),
		CodeTermsChanged:     offered(terms, "recycler", accepting(open)),
		CodeNothingPending:   on("recycler", accepting(terms)),
		CodeNotYourTurn:      offered(terms, "factory", accepting(terms)),
		CodeAgreementOver: signed(func(w *world, id uint64) result {
			w.now = terms.Until
			return w.try("factory", Suspend{Agreement: id})
		}),
		CodeNotSigned:     offered(terms, "factory", func(id uint64) Body { return Terminate{Agreement: id} }),
		CodeAlreadySigned: on("recycler", func(id uint64) Body { return Counter{id, open} }),
		CodeAlreadyAnswered: func(w *world) result {
			accept := accepting(open)(w.do("factory", Offer{open}))
			w.do("bank", accept)
			return w.try("bank", accept)
		},
		CodePeriodOver:   say("factory", Offer{binTerms(func(t *Terms) { t.Until = founding })}),
		CodeOtherParties: on("factory", func(id uint64) Body { return Amend{id, binTerms(func(t *Terms) { t.Publish = true })} }),
		CodeBadBudget:    offered(noBudget, "recycler", accepting(noBudget)),
		CodeNothingToDo:  on("factory", func(id uint64) Body { return Amend{id, terms} }),
		CodeBadTopUp:     on("factory", func(id uint64) Body { return TopUp{Agreement: id, Messages: 1} }),
		CodeTooManyRanges: signed(func(w *world, id uint64) (last result) {
			var odd []Range
			for n := range uint64(MaxRanges + 1) {
				odd = append(odd, Range{2*n + 1, 2*n + 1})
			}
			for some := range slices.Chunk(odd, MaxNewRanges) {
				last = w.try("recycler", Acknowledge{id, some})
			}
			return last
		}),
		CodeNothingToDispute: signed(func(w *world, id uint64) result {
			w.deliver(id, 1, 1)
			w.wait(DefaultDisputeWindow)
			return w.try("recycler", disputing(id))
		}),
		CodeTooManyDisputes: signed(func(w *world, id uint64) (last result) {
			for n := range uint64(MaxDisputes + 1) {
				w.deliver(id, n+1, n+1)
				last = w.try("recycler", disputing(id))
			}
			return last
		}),
		CodeTooManyChanges: signed(func(w *world, id uint64) result {
			w.flicker("recycler", id, MaxSuspensions)
			return w.try("recycler", Suspend{Agreement: id})
		}),
		CodeUnknownDispute: on("factory", func(id uint64) Body { return ResolveDispute{Agreement: id, Dispute: id} }),
		CodeRefundTooLarge: signed(func(w *world, id uint64) result {
			w.deliver(id, 1, 1)
			return w.try("auditor", ResolveDispute{Agreement: id, Dispute: w.do("recycler", disputing(id)), Refund: 3})
		}),
	}
}
