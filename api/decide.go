package api

import (
	"context"
	"time"
)

// The actions of an [AccessRequest].
const (
	ActionRead  = "read"
	ActionWrite = "write"
	// ActionConfigure declares or deletes an exchange or a queue. No agreement grants it.
	ActionConfigure = "configure"
)

// The kinds of resource. All are named like topics, in their owner's namespace.
const (
	KindTopic    = "topic"
	KindExchange = "exchange"
	KindQueue    = "queue"
	// KindService is anything that a capability token guards. A grant on a topic
	// covers the service of the same name.
	KindService = "service"
)

// An AccessRequest asks whether a subject may do something.
type AccessRequest struct {
	Subject string `json:"subject" doc:"A subject, or a member"`
	Action  string `json:"action" doc:"read, write or configure"`
	Kind    string `json:"kind,omitempty" doc:"topic (the default), exchange, queue or service"`
	// Resource is a name or a pattern, in MQTT's or AMQP's spelling. A pattern is
	// permitted only if everything that it selects is.
	Resource string `json:"resource" doc:"A name or a pattern in its owner's namespace"`
	// Context is shown to policies, on the asker's word, and is logged only where
	// a policy quotes it in a reason. Its values are strings, numbers, booleans, or
	// lists of those.
	Context map[string]any `json:"context,omitempty"`
}

// The codes of a permit.
const (
	PermitOwn       = "own"
	PermitAgreement = "agreement"
	PermitContract  = "contract"
	// PermitConsortium rests on a policy that the consortium voted for.
	PermitConsortium = "consortium"
	// PermitDelivery lets a relay write under an agreement's delivery prefix.
	PermitDelivery = "delivery"
	// PermitDrain lets a consumer empty the queue of an expired or exhausted agreement.
	PermitDrain = "drain"
	// PermitMarket lets a member of a market write its calls and replies, and read the others'.
	PermitMarket = "market"
)

// The codes of a denial.
const (
	DenyUnknownSubject = "unknown-subject"
	DenyBadRequest     = "bad-request"
	// DenyInactive means that the subject's member is suspended or removed, and
	// DenyOwnerInactive the same of the resource's owner.
	DenyInactive      = "member-inactive"
	DenyOwnerInactive = "owner-inactive"
	// DenyNoOwner is for a resource that is in no one member's namespace.
	DenyNoOwner    = "no-owner"
	DenyOutOfScope = "out-of-scope"
	// DenyReserved is for an agreement's queue or delivery prefix, or a market's
	// topics, when the subject has no such part in that agreement or market.
	DenyReserved = "reserved"
	// DenyStale means that the ledger has not been heard from for too long.
	DenyStale      = "stale"
	DenyNoGrant    = "no-grant"
	DenyNotInForce = "not-in-force"
	// DenyRelayed means that the agreement gives a relay's output, and not the source.
	DenyRelayed = "relayed"
	// DenyPolicy is the word of a published policy, and DenyError its failure.
	DenyPolicy = "policy"
	DenyError  = "error"
)

// A Decision answers an [AccessRequest]. The zero value denies.
type Decision struct {
	Permit bool   `json:"permit"`
	Code   string `json:"code" doc:"A stable name for programs"`
	Reason string `json:"reason" doc:"For people"`
	// Agreement or Contract is the one that gave the right, or would have.
	Agreement uint64 `json:"agreement,omitzero"`
	Contract  uint64 `json:"contract,omitzero"`
	// Policy names the base policy and each published one that bears on the
	// resource, with their versions: "base@1a2b3c4d hours@2 factory/night@3".
	Policy string `json:"policy"`
	// Until is when time alone will end a permit's right. It may end sooner.
	Until       time.Time   `json:"until,omitzero"`
	Obligations Obligations `json:"obligations,omitzero"`
}

// Obligations are what policies demand of a capability token that is issued on a permit.
type Obligations struct {
	// TokenSeconds is the longest that it may live. Zero leaves that to the issuer.
	TokenSeconds int64 `json:"token_seconds,omitzero"`
	// Condition must hold whenever it is used.
	Condition *Condition `json:"condition,omitzero"`
}

// Decide has a node decide. A member may ask about its own subjects and about its
// own resources; auditors and brokers may ask anything. The answer is the node's
// word, and is not logged.
func (c *Client) Decide(ctx context.Context, r AccessRequest) (Decision, error) {
	post, err := postJSON("/v1/decide", r)
	if err != nil {
		return Decision{}, err
	}
	d, err := get[Decision](ctx, c, reading, post)
	if err != nil {
		return Decision{}, err
	}
	return *d, nil
}
