# Authorisation without payment: the owner lets the holder read or write a topic.
#
# Roles:  owner, holder
# Terms:  topic, action (read or write), and optionally valid_seconds, counted
#         from the start. Without it, the grant lasts as long as the contract.
# Events: suspend and resume, by the owner; end, by either.
package contract

terms := input.terms

sound if {
	count(input.parties) == 2
	is_string(input.parties.holder)
	is_string(input.parties.owner)
	input.owners[terms.topic] == "owner"
	terms.action in {"read", "write"}
	count(terms) == term_count
	until > input.time
}

term_count := 3 if {
	is_number(terms.valid_seconds)
} else := 2

until := input.state.until if {
	input.event != "start"
} else := input.time + terms.valid_seconds if {
	is_number(terms.valid_seconds)
} else := input.until

granted := {
	"accept": true,
	"state": {"suspended": false, "until": until},
	"grants": [{"to": "holder", "action": terms.action, "topic": terms.topic, "until": until}],
}

outcome := granted if {
	input.event == "start"
	sound
} else := {"reason": "the roles are owner and holder; the terms are topic (one of the contract's, and the owner's), an action (read or write) and optionally a positive valid_seconds"} if {
	input.event == "start"
} else := {"accept": true, "end": true} if {
	input.event in {"end", "expire"}
} else := {"reason": "the events are suspend, resume and end"} if {
	not input.event in {"suspend", "resume"}
} else := {"reason": "only the owner can suspend or resume"} if {
	input.caller.role != "owner"
} else := {"accept": true, "state": {"suspended": true, "until": until}, "grants": []} if {
	input.event == "suspend"
	not input.state.suspended
} else := granted if {
	input.event == "resume"
	input.state.suspended
} else := {"reason": "it already is so"}
