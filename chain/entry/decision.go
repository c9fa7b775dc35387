package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Decision is an observer's claim to have permitted or denied a request, once
// or several times alike.
//
//	claim = 0x09 first:time last:time count(8) permit(1) agreement(8) contract(8)
//	        subject:text8 resource:text16 action:text8 kind:text8 code:text8
//	        policy:text8 reason:text16
type Decision struct {
	// First and Last are by the observer's clock, to the millisecond.
	First, Last time.Time
	// Count is how many requests were decided so, from 1 to MaxNumber.
	Count uint64
	// Subject is who asked.
	Subject string
	// Action, Kind and Code are each a lower-case word or words joined by hyphens,
	// such as "read", "queue" and "no-agreement".
	Action, Kind string
	// Resource is the name that was asked for, whose first level is its owner. It
	// is the asker's text, of at most MaxResource bytes, and may be empty.
	Resource string
	Permit   bool
	Code     string
	// Reason is free text of at most MaxDetail bytes.
	Reason string
	// Agreement and Contract are the ids of what the decision rests on, or zero.
	Agreement, Contract uint64
	// Policy is the version of the policies that decided, in at most MaxField bytes.
	Policy string
}

// MaxResource is the most bytes that a decision's resource may have.
const MaxResource = 1024

// decisionPermitAt is the offset of the permit byte in a decision claim.
const decisionPermitAt = 1 + 8 + 8 + 8

func (d *Decision) check() error {
	for _, word := range [...]struct{ name, value string }{{"action", d.Action}, {"kind", d.Kind}, {"code", d.Code}} {
		if !eventName.MatchString(word.value) {
			return fmt.Errorf("%s %.70q must be up to 63 lower-case letters, digits and hyphens", word.name, word.value)
		}
	}
	if d.Count < 1 || d.Count > MaxNumber {
		return fmt.Errorf("a decision counts 1 to %d requests", uint64(MaxNumber))
	}
	if d.Last.UnixMilli() < d.First.UnixMilli() {
		return errors.New("the last request is before the first")
	}
	return errors.Join(
		topic.CheckSubject(d.Subject), checkSeen(d.First.UnixMilli()), checkSeen(d.Last.UnixMilli()),
		checkText("resource", d.Resource, MaxResource), checkText("reason", d.Reason, MaxDetail), checkText("policy version", d.Policy, MaxField),
	)
}

func checkText(name, text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("the %s has %d bytes; the limit is %d", name, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return fmt.Errorf("the %s is not UTF-8", name)
	}
	return nil
}

// AppendClaim implements [Claim].
func (d *Decision) AppendClaim(dst []byte) ([]byte, error) {
	if err := d.check(); err != nil {
		return dst, err
	}
	var permit byte
	if d.Permit {
		permit = 1
	}
	dst = appendTime(appendTime(append(dst, byte(KindDecision)), d.First), d.Last)
	dst = append(binary.BigEndian.AppendUint64(dst, d.Count), permit)
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, d.Agreement), d.Contract)
	dst = appendText16(appendText8(dst, d.Subject), d.Resource)
	for _, text := range [...]string{d.Action, d.Kind, d.Code, d.Policy} {
		dst = appendText8(dst, text)
	}
	return appendText16(dst, d.Reason), nil
}

func parseDecision(claim []byte) (*Decision, error) {
	r := reader{rest: claim[1:]}
	d := &Decision{First: r.time(), Last: r.time(), Count: r.uint64()}
	permit := r.byte()
	d.Permit, d.Agreement, d.Contract = permit == 1, r.uint64(), r.uint64()
	d.Subject, d.Resource = string(r.text8()), string(r.text16())
	d.Action, d.Kind, d.Code, d.Policy = string(r.text8()), string(r.text8()), string(r.text8()), string(r.text8())
	d.Reason = string(r.text16())
	switch {
	case r.short:
		return nil, errTruncated
	case len(r.rest) > 0:
		return nil, errors.New("bytes follow the reason")
	case permit > 1:
		return nil, fmt.Errorf("the permit marker is %d, not 0 or 1", permit)
	}
	return d, d.check()
}

// Decided is the part of a [Decision] that says whom it concerns. Its slices
// refer to the claim.
type Decided struct {
	Subject, Resource   []byte
	Permit              bool
	Agreement, Contract uint64
}

// Decided reads a decision claim in place.
func (c Encoded) Decided() Decided {
	r := reader{rest: c[decisionPermitAt:]}
	return Decided{Permit: r.byte() == 1, Agreement: r.uint64(), Contract: r.uint64(), Subject: r.text8(), Resource: r.text16()}
}
