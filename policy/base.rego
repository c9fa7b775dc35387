# The base policy. The first verdict whose conditions hold is the answer, and
# published policies may then turn a permit into a denial.
#
# The engine offers at most one grant at a time, and offers another if that one
# is refused. It fills in the {names} of a reason.
package base

default verdict := {
	"permit": false, "code": "no-grant",
	"reason": "{member} has no agreement or contract with {owner} to {action} all of {resource}",
}

verdict := {
	"permit": false, "code": "unknown-subject",
	"reason": "{subject} is not a subject on the ledger",
} if {
	input.member.status == "unknown"
} else := {
	"permit": false, "code": "member-inactive",
	"reason": "member {member} is {member-status}",
} if {
	input.member.active == false
} else := {
	"permit": false, "code": "reserved",
	"reason": "an agreement's queue is only for its consumer to read",
} if {
	input.via == "queue"
	not consumes
} else := {
	"permit": false, "code": "reserved",
	"reason": "only an agreement's provider and observer write under its delivery prefix, and only its topics",
} if {
	input.via == "delivery"
	not delivers
} else := {
	# The same whether or not there is such a market, which may be a secret.
	"permit": false, "code": "reserved",
	"reason": "{resource} is for the members of a market: each writes under its own name, and reads calls and what is sent to it",
} if {
	input.via == "market"
	not trades
} else := {
	"permit": false, "code": "no-owner",
	"reason": "{resource} does not begin with the name of a member",
} if {
	input.owner.status == "unknown"
} else := {
	"permit": false, "code": "owner-inactive",
	"reason": "{resource} belongs to {owner}, which is {owner-status}",
} if {
	input.owner.active == false
} else := {
	"permit": false, "code": "out-of-scope",
	"reason": "{resource} is not within the scope that {member} has set for {subject}",
} if {
	input.subject.scoped == true
	not covers(input.subject.scope, input.resource)
} else := {
	# This comes before staleness: a partner's outage must not stop a plant.
	"permit": true, "code": "own",
	"reason": "{resource} belongs to {member}",
} if {
	input.grant.by == "own"
	input.member.name == input.owner.name
} else := {
	"permit": false, "code": "stale",
	"reason": "{stale}, so access across members is denied",
} if {
	input.stale == true
} else := {
	"permit": true, "code": "market",
	"reason": "{member} is in {grant}",
} if {
	input.via == "market"
} else := {
	"permit": true, "code": "consortium",
	"reason": "the consortium's {grant}",
} if {
	input.grant.by == "consortium"
	input.action in {"read", "write"}
} else := {
	"permit": true, "code": "drain",
	"reason": "{grant} has ended, and {member} may read what is left in its queue",
} if {
	input.via == "queue"
	input.state in {"expired", "exhausted"}
} else := {
	"permit": false, "code": "not-in-force",
	"reason": "{grant} is not in force: {why}",
} if {
	input.in_force == false
} else := {
	"permit": true, "code": "agreement",
	"reason": "{grant} lets {member} read its queue",
} if {
	input.in_force == true
	input.via == "queue"
} else := {
	"permit": true, "code": "delivery",
	"reason": "{subject} delivers {resource} under {grant}",
} if {
	input.in_force == true
	input.via == "delivery"
} else := {
	"permit": false, "code": "relayed",
	"reason": "{grant} gives {member} what {owner}'s relay delivers to the queue {queue}, and not {resource} itself",
} if {
	input.grant.relayed == true
} else := {
	"permit": true, "code": "agreement",
	"reason": "{grant} lets {member} {action} {resource}",
} if {
	input.in_force == true
	input.grant.consumer == input.member.name
	input.grant.action == input.action
	covers(input.patterns, input.resource)
}

consumes if {
	input.action == "read"
	input.grant.action == "read"
	input.grant.consumer == input.member.name
}

# Under terms to publish, this is how the provider answers.
delivers if {
	input.grant.action in {"read", "write"}
	covers(input.patterns, input.resource)
	relays
}

relays if input.member.name == input.owner.name

relays if input.subject.name == input.grant.observer

trades if {
	input.grant.consumer == input.member.name
	covers(input.patterns, input.resource)
}
