package contracts

import (
	"slices"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// RoleDeals lets a subject make new agreements and contracts for its member, and rate
// them, so that an agent needs no admin key. It can commit all of the member's credits,
// and grant those of the member's topics that its scope covers. It can decline any
// offer, and close as the consumer an agreement that is used up. Otherwise it can
// neither amend nor end what all parties have signed.
const RoleDeals = "deals"

// dealer returns the caller with an admin's authority, for one rule, if it has
// [RoleDeals] and its scope covers all that its member would grant.
func (v View) dealer(by Caller, granted ...[]string) Caller {
	beyond := func(pattern string) bool {
		return len(by.Scope) > 0 && topic.Owner(pattern) == by.Member &&
			!slices.ContainsFunc(by.Scope, func(outer string) bool { return topic.Covers(outer, pattern) })
	}
	by.Admin = by.Admin || v.delegated(by, RoleDeals) && !slices.ContainsFunc(slices.Concat(granted...), beyond)
	return by
}

func (v View) dealerIn(t Terms, by Caller) Caller {
	return v.dealer(by, t.Topics, t.Exchanges, t.Queues)
}

// dealerAt is dealer for a step on an offer, whose terms its scope must cover if scoped.
// An amendment stays an admin's to answer.
func (v View) dealerAt(offer uint64, scoped bool, by Caller) Caller {
	if by.Admin {
		return by
	}
	switch a, _ := load[Agreement](v, atAgreement(offer)); {
	case a.Version > 0:
		return by
	case scoped:
		return v.dealerIn(a.Terms, by)
	}
	return v.dealer(by)
}
