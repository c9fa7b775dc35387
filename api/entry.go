package api

import (
	"encoding/json"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

// The kinds of [Entry]. They are the log's own, except that the statement which
// heads an accepted batch is a KindBatch, so that a query can leave those out.
const (
	KindMessage   = "message"
	KindNotice    = "notice"
	KindDecision  = "decision"
	KindStatement = "statement"
	KindBatch     = "batch"
	KindAgreement = "agreement"
	KindKey       = "key"
	KindGenesis   = "genesis"
	KindHandover  = "handover"
	KindSeal      = "seal"
)

// An Entry is one of the log's as a node describes it. What its kind does not have
// is zero. It is the node's word: [Client.ReceiptAt] proves it.
type Entry struct {
	Index  uint64    `json:"index"`
	Kind   string    `json:"kind" enum:"message,notice,decision,statement,batch,agreement,key,genesis,handover,seal"`
	Logged time.Time `json:"logged" doc:"By the ledger's time"`
	// Outcome is a message's standing, a statement's code, or permit or deny.
	Outcome string `json:"outcome,omitempty" doc:"A message's standing, a statement's code (ok if it took effect), or a decision's permit or deny"`
	Summary string `json:"summary" doc:"One line for people. It holds users' text, and may change between releases"`
	Raw     []byte `json:"raw,omitempty" doc:"If asked for: the entry as the log holds it"`

	Observer  string    `json:"observer,omitempty" doc:"The subject that claimed a message, a notice or a decision"`
	Seen      time.Time `json:"seen,omitzero" doc:"By the observer's clock"`
	Signer    string    `json:"signer,omitempty" doc:"A statement's author, or the holder of the key that a message names"`
	Key       pki.KeyID `json:"key,omitzero" doc:"The signer's key, or the one that a key entry binds"`
	Subject   string    `json:"subject,omitempty" doc:"Whom a decision, a key entry or a statement about a subject concerns"`
	Agreement uint64    `json:"agreement,omitempty"`

	// Of a message.
	Topic        string    `json:"topic,omitempty"`
	Digest       Digest    `json:"digest,omitzero"`
	Size         uint64    `json:"size,omitempty"`
	Standing     string    `json:"standing,omitempty" doc:"Of the key when the entry was logged, or unsigned"`
	Checked      string    `json:"checked,omitempty" enum:"good,false,unchecked" doc:"The observer's word on the signature, which the ledger never sees"`
	Run          pki.RunID `json:"run,omitzero"`
	Seq          uint64    `json:"seq,omitempty"`
	BrokerUser   string    `json:"broker_user,omitempty"`
	Vhost        string    `json:"vhost,omitempty"`
	Queue        string    `json:"queue,omitempty"`
	Delivery     bool      `json:"delivery,omitempty"`
	Redelivered  bool      `json:"redelivered,omitempty"`
	Conversation string    `json:"conversation,omitempty"`
	DerivedFrom  Digest    `json:"derived_from,omitzero"`
	Canonical    Digest    `json:"canonical,omitzero" doc:"The digest of the body's canonical JSON"`
	Secret       string    `json:"secret,omitempty" doc:"The id of the secret that conceals the digest or part of the topic"`
	DataType     string    `json:"data_type,omitempty"`
	Number       uint64    `json:"number,omitempty" doc:"Of the delivery, under the agreement"`

	// Of a notice.
	Event  string `json:"event,omitempty"`
	Detail string `json:"detail,omitempty"`

	Decision *LoggedDecision `json:"decision,omitempty"`

	// Of a statement or a batch.
	Type string          `json:"type,omitempty" doc:"A statement's type"`
	Body json.RawMessage `json:"body,omitempty" doc:"What a statement asks for"`

	// Of an agreement entry.
	Provider string `json:"provider,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Version  int    `json:"version,omitempty" doc:"Of the agreement's terms"`
}

// A LoggedDecision is one answer that an observer gave Count times. Its [Entry]
// holds the subject and the agreement.
type LoggedDecision struct {
	First    time.Time `json:"first"`
	Last     time.Time `json:"last"`
	Count    uint64    `json:"count"`
	Action   string    `json:"action"`
	Kind     string    `json:"kind" doc:"Of the resource: topic, exchange, queue or service"`
	Resource string    `json:"resource"`
	Permit   bool      `json:"permit"`
	Code     string    `json:"code,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Contract uint64    `json:"contract,omitempty"`
	Policy   string    `json:"policy,omitempty" doc:"The version of the policies that decided"`
}
