# Delivery with a late penalty. The buyer deposits the price. The seller deposits
# a bond, from which it pays for each period of lateness that has begun.
#
# Roles:  buyer, seller, and optionally arbiter
# Terms:  price, due_time, penalty, period_seconds, review_seconds, and
#         optionally goods, a description
# Events: deliver  seller   says that the goods have arrived, and stops the clock
#         confirm  buyer    settles
#         claim    seller   settles, once the buyer has been silent for the review
#         dispute  buyer    denies the delivery, within the review
#         uphold   arbiter  sides with the seller, and settles
#         void     arbiter or seller: the delivery does not count, and the clock runs on
#         cancel   buyer    takes the bond, once the penalty has used it up
#
# At the contract's end, an undisputed delivery is settled and a missing one is
# penalised. A dispute that is still open returns both deposits.
package contract

terms := input.terms

event := input.event

role := input.caller.role

stage := input.state.stage

bond := input.escrow.seller

has_goods := 1 if {
	is_string(terms.goods)
} else := 0

has_arbiter := 1 if {
	is_string(input.parties.arbiter)
} else := 0

sound if {
	count(input.parties) == 2 + has_arbiter
	count(terms) == 5 + has_goods
	terms.price == input.escrow.buyer
	terms.penalty > 0
	bond >= terms.penalty
	terms.period_seconds > 0
	terms.review_seconds > 0
	terms.due_time > input.time
	terms.due_time + terms.review_seconds < input.until
}

# Periods are capped before they are multiplied, so no lateness can overflow.
penalty := min([periods * terms.penalty, bond]) if {
	late := max([object.get(input.state, "delivered", min([input.time, input.until])) - terms.due_time, 0])
	periods := min([ceil(late / terms.period_seconds), ceil(bond / terms.penalty)])
}

fine := {"from": "seller", "to": "buyer", "amount": penalty}

review_over if input.time >= input.state.delivered + terms.review_seconds

settles if {
	[event, role] == ["confirm", "buyer"]
} else if {
	[event, role, stage] == ["claim", "seller", "delivered"]
	review_over
} else if {
	[event, role, stage] == ["uphold", "arbiter", "disputed"]
} else if {
	[event, stage] == ["expire", "delivered"]
}

defaults if {
	[event, role, stage] == ["cancel", "buyer", "awaited"]
	penalty == bond
} else if {
	[event, stage] == ["expire", "awaited"]
}

outcome := {"accept": true, "state": {"stage": "awaited"}} if {
	event == "start"
	sound
} else := {"reason": "the terms are price (the buyer's deposit), penalty (at most the seller's deposit), period_seconds, review_seconds and a future due_time that leaves time for a review before the end"} if {
	event == "start"
} else := {"accept": true, "end": true, "payments": [{"from": "buyer", "to": "seller", "amount": terms.price}, fine]} if {
	settles
} else := {"accept": true, "end": true, "payments": [fine]} if {
	defaults
} else := {"accept": true, "state": {"stage": "delivered", "delivered": input.time}} if {
	[event, role, stage] == ["deliver", "seller", "awaited"]
	input.time + terms.review_seconds <= input.until
} else := {"accept": true, "state": {"stage": "disputed", "delivered": input.state.delivered}} if {
	[event, role, stage] == ["dispute", "buyer", "delivered"]
	not review_over
} else := {"accept": true, "state": {"stage": "awaited"}} if {
	[event, stage] == ["void", "disputed"]
	role in {"arbiter", "seller"}
} else := {"reason": object.get(refusals, event, "the events are deliver, confirm, claim, dispute, uphold, void and cancel")}

refusals := {
	"deliver": "only the seller delivers, once, and in time for a review before the end",
	"confirm": "only the buyer confirms",
	"claim": "only the seller claims, after an undisputed delivery and its review",
	"dispute": "only the buyer disputes, after a delivery and within its review",
	"uphold": "only the arbiter upholds, during a dispute",
	"void": "only the arbiter or the seller voids a delivery, during a dispute",
	"cancel": "only the buyer cancels, when nothing is delivered and the penalty has used up the bond",
}
