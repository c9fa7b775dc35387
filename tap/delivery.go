package tap

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/receipt"
)

// An Outcome says what to do with a message. The values are stable.
type Outcome string

// Only the first two are a yes.
const (
	// Verified: signed for this topic by a good key, and not handed over before.
	Verified Outcome = "verified"
	// LoggedUnsigned: on the ledger, from nobody in particular. It arises only
	// with SubscriberConfig.AcceptUnsigned.
	LoggedUnsigned Outcome = "logged-unsigned"

	// Duplicate: genuine, but replayed, redelivered or retained.
	Duplicate Outcome = "duplicate"
	// Unsigned: it bears no signature.
	Unsigned Outcome = "unsigned"
	// Rejected: forged, moved to another topic, or signed by a key that is not
	// good. The verdict's code says which.
	Rejected Outcome = "rejected"
	// CannotOpen: genuine, but sealed, and this subscriber's keys do not open it.
	CannotOpen Outcome = "cannot-open"

	// NotLoggedYet: nothing speaks against it, but its receipt did not come in time.
	NotLoggedYet Outcome = "not-logged-yet"
	// NoKeyYet: genuine, but sealed, and its owner has issued this subscriber no key
	// for it so far.
	NoKeyYet Outcome = "no-key-yet"
	// LedgerUnreachable: it could not be checked, or revocations are not arriving.
	LedgerUnreachable Outcome = "ledger-unreachable"
	// Throttled: its key or agreement was not looked up, because so many unknown ones just were.
	Throttled Outcome = "throttled"
)

// Undecided reports whether the same message might pass later.
func (o Outcome) Undecided() bool {
	return o == NotLoggedYet || o == NoKeyYet || o == LedgerUnreachable || o == Throttled
}

// A Delivery is a message with the subscriber's judgement of it.
type Delivery struct {
	// Topic is where the message arrived or, if Relayed, its source's topic.
	Topic string `json:"topic"`
	// Relayed is set if it arrived under the delivery prefix of the subscriber's agreement.
	Relayed bool    `json:"relayed,omitzero"`
	Outcome Outcome `json:"outcome"`
	// Reason is one line for people.
	Reason string `json:"reason"`
	// Payload is the content, unsealed. It is nil unless the delivery is OK or a Duplicate.
	Payload []byte `json:"-"`
	// Closed lists, as JSON pointers, the payload's sealed fields that did not open.
	Closed []string `json:"closed,omitempty"`
	// Body and Signature are as they arrived, and may be anything.
	Body      []byte `json:"-"`
	Signature string `json:"-"`

	// Verdict holds what was proved, such as the signer. It knows nothing of
	// replays, so decide by OK. Its code is empty if no verdict was reached.
	Verdict receipt.Verdict `json:"verdict,omitzero"`
	// Receipt is set at LevelReceipt, if there is one.
	Receipt *receipt.Receipt `json:"-"`

	// Redelivered and Retained are the broker's word.
	Redelivered bool `json:"redelivered,omitzero"`
	Retained    bool `json:"retained,omitzero"`
	// Skipped counts the signer's or the agreement's numbers between the highest so
	// far and this one. Those messages are late or missing.
	Skipped uint64 `json:"skipped,omitzero"`
	// KeysAsOf is the time up to which revocations had arrived.
	KeysAsOf time.Time `json:"keys_as_of,omitzero"`
	// Stale is set if they had stopped arriving. See SubscriberConfig.Grace.
	Stale bool `json:"stale,omitzero"`
	// DeadLettered is set if a copy goes to the dead-letter topic once the handler
	// has returned nil.
	DeadLettered bool `json:"dead_lettered,omitzero"`
}

// OK reports whether the message can be acted on.
func (d *Delivery) OK() bool { return d.Outcome == Verified || d.Outcome == LoggedUnsigned }

// failed tells a fault from a mere repeat.
func (d *Delivery) failed() bool { return !d.OK() && d.Outcome != Duplicate }

func (d *Delivery) conclude(o Outcome, reason string) { d.Outcome, d.Reason = o, reason }

// adopt takes a verdict as the outcome. It is the only way to a payload.
func (d *Delivery) adopt(v receipt.Verdict) {
	d.Verdict = v
	switch v.Code {
	case receipt.Verified:
		d.Payload = v.Payload
		d.conclude(Verified, v.Reason)
	case receipt.LoggedUnsigned:
		d.Payload = d.Body
		d.conclude(LoggedUnsigned, v.Reason)
	case receipt.NotLogged:
		d.conclude(NotLoggedYet, v.Reason)
	default:
		d.conclude(Rejected, v.Reason)
	}
}
