// Package witness is the rules of the Fabric chaincode that anchors a Counterfoil
// ledger, and the types that it takes and returns. It imports nothing of Fabric,
// so the chaincode's module and the bridge's can share it.
//
// No caller is believed. Every write comes with a proof that leads to the trust
// file, so it does not matter who sends it, how late or how often. The result of a
// call depends only on the call and the state: there is no clock, I/O or map order.
//
// Results are JSON. The result null means "there is none" from a query, and
// "nothing changed" from a write, which then need not be ordered. docs/fabric.md
// lists the functions.
package witness

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// The functions.
const (
	Initialise = "Initialise" // trust file → Progress
	Advance    = "Advance"    // Step → Progress
	Mirror     = "Mirror"     // an anchor's number, and EntriesKey → the ids that changed
	ReportFork = "ReportFork" // evidence → Fork

	GetTrust     = "Trust"     // → trust file
	GetNewest    = "Newest"    // → Anchor
	GetCovering  = "Covering"  // index → Anchor
	GetAnchors   = "Anchors"   // the first number → at most PageSize Anchors
	GetAgreement = "Agreement" // id → Agreement
	GetForks     = "Forks"     // → Forks
	GetEvidence  = "Evidence"  // a fork's number → evidence
)

// EntriesKey names the transient field in which Mirror takes a list of
// [receipt.Proved]. Entries hold terms and reasons, which must stay out of blocks.
const EntriesKey = "entries"

const (
	// MaxInput bounds each argument and transient field, in bytes.
	MaxInput = 4 << 20
	// MaxEntries bounds one call of Mirror. So many of the largest fit in MaxInput.
	MaxEntries = 32
	// PageSize is the most anchors in one answer.
	PageSize = 256
)

// State is the part of Fabric's chaincode stub that the rules use. A read does not
// see the writes of the same call.
type State interface {
	GetState(key string) ([]byte, error)
	PutState(key string, value []byte) error
	SetEvent(name string, payload []byte) error
}

// A Call is one proposal.
type Call struct {
	Function  string
	Args      []string
	Transient map[string][]byte
	Origin
}

// An Origin says which Fabric transaction wrote a record.
type Origin struct {
	Transaction string `json:"transaction"`
	// By is the MSP of the submitter, and Submitted is by the submitter's clock.
	By        string    `json:"by"`
	Submitted time.Time `json:"submitted"`
}

// A Contract is the chaincode as one organisation runs it.
type Contract struct {
	// Approved is the only trust file with which this organisation endorses
	// Initialise. So the endorsement policy chooses the ledger, and not whoever calls
	// first. It has no bearing on what is written, nor on any other function.
	Approved *receipt.Trust
}

// A Code names the cause of a refusal. Codes are stable.
type Code string

// The causes.
const (
	BadCall        Code = "bad-call"
	NotInitialised Code = "not-initialised"
	NotApproved    Code = "not-approved"
	// Stale is a call that was made for another state. Read it again, and retry.
	Stale Code = "stale"
	// Unproved is a checkpoint, handover, entry or fork whose proof fails.
	Unproved Code = "unproved"
	// NotAnExtension is a checkpoint that a quorum signed, and that is not proved to
	// continue the newest anchor.
	NotAnExtension Code = "not-an-extension"
)

// A Refusal is the rules' no. Fabric keeps no trace of it.
type Refusal struct { //nolint:errname // As in package contracts.
	Code   Code
	Detail string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the chaincode refuses (%s): %s", r.Code, r.Detail)
}

var refusalText = regexp.MustCompile(`(?s)^the chaincode refuses \(([a-z-]+)\): (.*)$`)

// ParseRefusal reads a peer's message, and returns nil if it is no refusal.
func ParseRefusal(message string) *Refusal {
	if m := refusalText.FindStringSubmatch(message); m != nil {
		return &Refusal{Code(m[1]), m[2]}
	}
	return nil
}

func refuse(code Code, format string, args ...any) error {
	return &Refusal{code, fmt.Sprintf(format, args...)}
}

// A tx is a call in progress.
type tx struct {
	Call
	state State
}

type function struct {
	args int
	run  func(*tx) (any, error)
}

func (c Contract) function(name string) (function, bool) {
	f, ok := map[string]function{
		Initialise:   {1, c.initialise},
		Advance:      {1, (*tx).advance},
		Mirror:       numbered((*tx).mirror),
		ReportFork:   {1, (*tx).reportFork},
		GetTrust:     {0, (*tx).trustFile},
		GetNewest:    {0, func(t *tx) (any, error) { return load[Anchor](t, atNewest) }},
		GetCovering:  numbered((*tx).covering),
		GetAnchors:   numbered((*tx).anchors),
		GetAgreement: numbered((*tx).agreement),
		GetForks:     {0, func(t *tx) (any, error) { return t.forks() }},
		GetEvidence:  numbered((*tx).evidence),
	}[name]
	return f, ok
}

func numbered(run func(*tx, uint64) (any, error)) function {
	return function{1, func(t *tx) (any, error) {
		n, err := strconv.ParseUint(t.Args[0], 10, 63)
		if err != nil {
			return nil, refuse(BadCall, "%s takes a whole number, not %.40q", t.Function, t.Args[0])
		}
		return run(t, n)
	}}
}

// Invoke carries out a call. The error is a [*Refusal] or a failure of the state;
// either way, what the call wrote must be dropped, as Fabric does.
func (c Contract) Invoke(state State, call Call) ([]byte, error) {
	f, known := c.function(call.Function)
	switch {
	case !known:
		return nil, refuse(BadCall, "there is no function %.40q", call.Function)
	case len(call.Args) != f.args:
		return nil, refuse(BadCall, "%s takes %d arguments, not %d", call.Function, f.args, len(call.Args))
	case f.args > 0 && len(call.Args[0]) > MaxInput, len(call.Transient[EntriesKey]) > MaxInput:
		return nil, refuse(BadCall, "an input has more than %d bytes", MaxInput)
	}
	result, err := f.run(&tx{call, state})
	if err != nil {
		return nil, err
	}
	return strictjson.Marshal(result)
}

// The keys of the state. No value is returned as it was read: CouchDB spells JSON its
// own way, so peers with and without it in their caches would disagree.
const (
	atTrust  = "trust"  // the trust file, with every handover that is anchored
	atNewest = "newest" // Anchor
	atForks  = "forks"  // forkList
)

func atAnchor(number uint64) string   { return fmt.Sprint("anchor ", number) }   // Anchor
func atAgreement(id uint64) string    { return fmt.Sprint("agreement ", id) }    // facts
func atEvidence(number uint64) string { return fmt.Sprint("evidence ", number) } // a fork's file

// load returns nil if the key has no value.
func load[T any](t *tx, key string) (*T, error) {
	data, err := t.state.GetState(key)
	if err != nil || len(data) == 0 {
		return nil, err
	}
	value := new(T)
	if err := strictjson.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("the state's %q is unreadable: %w", key, err)
	}
	return value, nil
}

func (t *tx) put(key string, value any) error {
	data, err := strictjson.Marshal(value)
	if err != nil {
		return err
	}
	return t.state.PutState(key, data)
}

// announce emits a write's result as an event that is named after the function.
func (t *tx) announce(result any) (any, error) {
	data, err := strictjson.Marshal(result)
	if err != nil {
		return nil, err
	}
	return result, t.state.SetEvent(t.Function, data)
}

func (t *tx) trust() (*receipt.Trust, error) {
	file, err := t.state.GetState(atTrust)
	if err != nil {
		return nil, err
	}
	if len(file) == 0 {
		return nil, refuse(NotInitialised, "it has no trust file yet")
	}
	return receipt.ParseTrust(file)
}

func (t *tx) trustFile() (any, error) {
	trust, err := t.trust()
	if _, none := errors.AsType[*Refusal](err); none {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return strictjson.Raw(trust.Marshal()), nil
}
