// Package wire holds what the client and the server must agree on and their
// users never see: envelopes, headers, problem codes and limits.
package wire

import (
	"encoding/json"
	"time"
)

// Media types of the two writes.
const (
	StatementType = "application/jose"
	// BatchType is a statement, a line feed and the packed claims.
	BatchType = "application/vnd.counterfoil.batch"
)

// MinSizeHeader names the largest log size that the caller has seen proved. A
// node answers from no older a state, so failing over never turns time back.
const MinSizeHeader = "Foil-Min-Size"

// Problem codes. Refusals by the rules go under the rules' own names.
const (
	BadRequest       = "bad-request"
	BadToken         = "bad-token"
	Forbidden        = "forbidden"
	NotFound         = "not-found"
	NoRoute          = "no-route"
	RequestTooLarge  = "request-too-large"
	RequestTooSlow   = "request-too-slow"
	QueryTooWide     = "query-too-wide"
	RateLimited      = "rate-limited"
	NoQuorum         = "no-quorum"
	Behind           = "behind"
	NotReady         = "not-ready"
	Stopping         = "stopping"
	InternalError    = "internal-error"
	MethodNotAllowed = "method-not-allowed"
)

const (
	// MaxTokenLife is how long after its issue an access token may expire.
	MaxTokenLife = 5 * time.Minute
	// MaxWait bounds one long poll.
	MaxWait = 30 * time.Second
	// MaxKeyed bounds the keyed forms in one lookup.
	MaxKeyed = 1024
	// Heartbeat is the longest silence on a stream of key changes.
	Heartbeat = time.Second
)

// Problem is the body of every error.
type Problem struct {
	Type    string  `json:"type" format:"uri" doc:"urn:counterfoil:problem: and the code"`
	Title   string  `json:"title"`
	Status  int     `json:"status"`
	Code    string  `json:"code" doc:"A stable name for programs"`
	Detail  string  `json:"detail" doc:"For people; it may change between releases"`
	Receipt Receipt `json:"receipt,omitempty" doc:"Proof of a refusal that was logged"`
}

// Receipt is a receipt file, embedded as it is.
type Receipt []byte

// MarshalJSON implements [json.Marshaler].
func (r Receipt) MarshalJSON() ([]byte, error) { return json.RawMessage(r).MarshalJSON() }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Receipt) UnmarshalJSON(data []byte) error { return (*json.RawMessage)(r).UnmarshalJSON(data) }

// Ack answers a write that took effect.
type Ack struct {
	Index   uint64  `json:"index" doc:"The statement's entry. Claim i of a batch is entry index+1+i"`
	Receipt Receipt `json:"receipt"`
}

// Consistency proves that one size of the log is a prefix of another.
type Consistency struct {
	Proof [][]byte `json:"proof"`
}

// List is a complete answer.
type List[T any] struct {
	Items []T `json:"items"`
}

// Page is part of an answer. It may be empty and still have a successor.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  uint64 `json:"next,omitempty" doc:"Pass as from to go on; absent at the end"`
}

// ProvedKey is a key's description and the receipt of its registration.
type ProvedKey[K any] struct {
	Key     K       `json:"key"`
	Receipt Receipt `json:"receipt"`
}
