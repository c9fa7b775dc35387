// Package payload turns a JSON message into the view that a consumer has agreed to.
//
// Rules are the rules value of an agreement's terms, here in YAML:
//
//	when: temperature > 20
//	keep: [city, temperature, altitude]
//	replace: {city: {Istanbul: Turkey, "*": elsewhere}}
//	seal: {altitude: "role:auditor"}
//
// They fail closed: a payload that a rule cannot read gives an error and no
// result. The other party may have written them, so they reach nothing outside
// the message, and the work on each message is counted and bounded.
// docs/payload-rules.md is the reference.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/policy/translate"
)

// Limits, in bytes.
const (
	MaxPayload = 1 << 20
	MaxResult  = 4 << 20
)

// Rules are compiled rules. They are safe for concurrent use.
type Rules struct {
	rules    []rule
	warnings []string
}

type rule struct {
	name  string
	arg   *value
	place []string
	step  step
}

// A step changes a message, withholds it or fails.
type step func(*message) error

var errWithheld = errors.New("withheld")

// A Message is a payload with what a translate rule may need to know of it.
type Message struct {
	Payload []byte
	Topic   string
	// Time is when it was sent. Zero means now.
	Time time.Time
	// Sealed says that its publisher sealed some of its fields.
	Sealed bool
}

// A message is a Message on its way through the rules.
type message struct {
	Message
	root     *value
	unsealed *value // The root as the first seal rule found it.
	work     meter
	dataType string
	missed   []string

	place   []string // Of the rule that is running.
	entered *value   // The root as it came, or as the last translation left it.
	misses  []miss
	forms   []form
	losses  []translate.Loss
	proofs  map[string]covered // Those that it came with, by their signatures.
}

// A SealFunc returns the JSON value that takes the place of a field. The pointer
// is the field's place in the result, as in RFC 6901, and plain is its JSON.
type SealFunc func(policy, pointer string, plain []byte) ([]byte, error)

// A Result is what the rules make of a payload.
type Result struct {
	// Payload is nil if the message is withheld.
	Payload []byte
	// Withheld names the rule whose condition does not hold. That is no fault.
	Withheld string
	// Sealed counts the sealed fields.
	Sealed int
	// DataType is what a data_type rule found.
	DataType string
	// Missed lists the fields that rules name and the payload lacks, as a
	// misspelt one would be.
	Missed []string
	// Losses lists what a lossy translate rule could not carry, and the proofs that
	// were removed because they would give away what a rule has hidden.
	Losses []translate.Loss
}

// Apply runs the rules. Seal may be nil if they seal nothing; its error is wrapped.
// With no rules any payload passes, JSON or not.
func (r *Rules) Apply(sent Message, seal SealFunc) (Result, error) {
	payload := sent.Payload
	if len(r.rules) == 0 {
		return Result{Payload: payload}, nil
	}
	if len(payload) > MaxPayload {
		return Result{}, fmt.Errorf("the payload has %d bytes; the limit for rules is %d", len(payload), MaxPayload)
	}
	root, err := parse(bytes.TrimPrefix(payload, []byte("\uFEFF")))
	if err != nil {
		return Result{}, err
	}
	m := &message{Message: sent, root: root, entered: root}
	m.noteProofs()
	for _, one := range r.rules {
		m.place = one.place
		before := m.root
		err := one.step(m)
		if err == nil && m.root != before {
			err = m.dropTellingProofs() // At once, or a narrow rule could probe them.
		}
		if errors.Is(err, errWithheld) {
			return Result{Withheld: describe(one.place), Missed: m.missed}, nil
		} else if err != nil {
			return Result{}, &Error{one.place, err}
		}
	}
	if err := m.checkMisses(); err != nil {
		return Result{}, err
	}
	w := writer{out: make([]byte, 0, len(payload)), seal: seal}
	if err := w.write(m.root); err != nil {
		return Result{}, err
	}
	return Result{Payload: w.out, Sealed: w.sealed, DataType: m.dataType, Missed: m.missed, Losses: m.losses}, nil
}

// Warnings says how the rules could tell a consumer of fields that it does not
// get. A provider should read them before it signs.
func (r *Rules) Warnings() []string { return slices.Clone(r.warnings) }
