// Package entry defines what the ledger's log holds.
//
// Integers are big-endian, a time is 8 bytes of milliseconds since 1970, and
// text8 and text16 are UTF-8 after a length of one or two bytes:
//
//	entry     = version(1) kind(1) time body        at most 65,535 bytes
//	genesis   = JSON                                kind 1, entry 0 only
//	handover  = JSON                                kind 2
//	seal      = signed checkpoint                   kind 3
//	key       = JSON                                kind 4
//	statement = outcome(2) subject:text8 JWS        kind 5
//	message   = observer:text8 standing(1) claim    kind 6
//	notice    = observer:text8 0x00 claim           kind 7
//	agreement = JSON                                kind 8
//	decision  = observer:text8 0x00 claim           kind 9
//
// The ledger writes everything but the claim, which is the observer's word and
// is kept as it was signed. [Message], [Notice] and [Decision] give the claims'
// layouts.
package entry

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	// Version is the first byte of every entry.
	Version = 1
	// MaxSize is the most bytes that an entry may have.
	MaxSize = 65535

	headerSize = 10
)

// ErrNewer marks an entry that only a later version of this package can read.
var ErrNewer = errors.New("written by a newer version of Counterfoil")

// A Kind says what an entry records.
type Kind uint8

// The kinds of entry.
const (
	KindGenesis Kind = iota + 1
	KindHandover
	KindSeal
	KindKey
	KindStatement
	KindMessage
	KindNotice
	KindAgreement
	KindDecision
)

func (k Kind) String() string {
	return nameOf(uint8(k), "", "genesis", "handover", "seal", "key", "statement", "message", "notice", "agreement", "decision")
}

// claimed reports whether entries of the kind hold an observer's claim.
func (k Kind) claimed() bool { return k == KindMessage || k == KindNotice || k == KindDecision }

func nameOf(code uint8, names ...string) string {
	if int(code) < len(names) && names[code] != "" {
		return names[code]
	}
	return fmt.Sprintf("unknown-%d", code)
}

// An Entry is one record of the log. Of the bodies, only the one that Kind
// names is set.
type Entry struct {
	Kind Kind
	// Time is the ledger's time, to the millisecond. It never runs backwards.
	Time time.Time

	Genesis  *Genesis
	Handover *Handover
	// Seal is the outgoing validators' checkpoint that ends with a handover.
	Seal      []byte
	Key       *Key
	Statement *Statement
	Message   *Message
	Notice    *Notice
	Agreement *Agreement
	Decision  *Decision

	// Observer is the subject that claimed a Message, a Notice or a Decision.
	Observer string
	// Standing is what the ledger knew of a Message's key when it logged it.
	Standing Standing
}

// A Key entry binds a key to a subject, for ever. The rules write one whenever
// a key enters the ledger, so that a verifier need not understand statements.
type Key struct {
	Subject string         `json:"subject"`
	Key     *pki.PublicKey `json:"key"`
}

// A Statement entry holds a signed request exactly as it was received.
type Statement struct {
	// Outcome is zero if the rules accepted it, and otherwise says why not.
	Outcome uint16
	// Subject is the holder of the key that signed it.
	Subject string
	JWS     string
}

// LeafHash returns the RFC 6962 hash of an encoded entry.
func LeafHash(encoded []byte) [32]byte {
	var small [512]byte
	return sha256.Sum256(append(small[:1], encoded...))
}

// Peek returns an encoded entry's kind and time without checking the rest.
// The kind is zero if the bytes are no entry of this version.
func Peek(encoded []byte) (Kind, time.Time) {
	if len(encoded) < headerSize || encoded[0] != Version {
		return 0, time.Time{}
	}
	return Kind(encoded[1]), readTime(encoded[2:])
}

// Parse decodes an entry. The result shares no memory with encoded.
func Parse(encoded []byte) (*Entry, error) {
	if len(encoded) < headerSize || len(encoded) > MaxSize {
		return nil, fmt.Errorf("an entry has %d to %d bytes, not %d", headerSize, MaxSize, len(encoded))
	}
	if encoded[0] != Version {
		return nil, fmt.Errorf("entry version %d: %w", encoded[0], ErrNewer)
	}
	e := new(Entry)
	e.Kind, e.Time = Peek(encoded)
	if err := e.parseBody(encoded[headerSize:]); err != nil {
		return nil, fmt.Errorf("%s entry: %w", e.Kind, err)
	}
	return e, nil
}

func (e *Entry) parseBody(body []byte) error {
	switch e.Kind {
	case KindGenesis:
		e.Genesis = new(Genesis)
		return parseDocument(body, e.Genesis)
	case KindHandover:
		e.Handover = new(Handover)
		return parseDocument(body, e.Handover)
	case KindKey:
		e.Key = new(Key)
		return parseDocument(body, e.Key)
	case KindAgreement:
		e.Agreement = new(Agreement)
		return parseDocument(body, e.Agreement)
	case KindSeal:
		e.Seal = append([]byte(nil), body...)
		return nil
	case KindStatement:
		r := reader{rest: body}
		e.Statement = &Statement{Outcome: r.uint16(), Subject: string(r.text8())}
		e.Statement.JWS = string(r.rest)
		if r.short {
			return errTruncated
		}
		return topic.CheckSubject(e.Statement.Subject)
	case KindMessage, KindNotice, KindDecision:
		return e.parseObserved(body)
	}
	return ErrNewer
}

func parseDocument(body []byte, into interface{ check() error }) error {
	if err := strictjson.Unmarshal(body, into); err != nil {
		return err
	}
	return into.check()
}

func (k *Key) check() error {
	if k.Key == nil {
		return errors.New("the key is missing")
	}
	return topic.CheckSubject(k.Subject)
}

func (e *Entry) parseObserved(body []byte) (err error) {
	r := reader{rest: body}
	e.Observer, e.Standing = string(r.text8()), Standing(r.byte())
	if r.short || len(r.rest) == 0 {
		return errTruncated
	}
	if err := topic.CheckSubject(e.Observer); err != nil {
		return err
	}
	if Kind(r.rest[0]) != e.Kind {
		return fmt.Errorf("it holds a %s claim", Kind(r.rest[0]))
	}
	switch e.Kind {
	case KindNotice:
		e.Notice, err = parseNotice(r.rest)
	case KindDecision:
		e.Decision, err = parseDecision(r.rest)
	default:
		e.Message, err = parseMessage(r.rest, false)
	}
	if err != nil {
		return err
	}
	if signed := e.Message != nil && e.Message.Signature != nil; signed == (e.Standing == Unsigned) {
		return fmt.Errorf("the standing %s does not fit the claim", e.Standing)
	}
	return nil
}

// Marshal encodes the entry, and refuses one that Parse would refuse.
func (e *Entry) Marshal() ([]byte, error) {
	encoded, err := e.encode()
	if err != nil {
		return nil, fmt.Errorf("%s entry: %w", e.Kind, err)
	}
	if _, err := Parse(encoded); err != nil {
		return nil, err
	}
	return encoded, nil
}

func (e *Entry) encode() ([]byte, error) {
	header := appendHeader(nil, e.Kind, e.Time)
	var document any
	var claim Claim
	switch {
	case e.Kind == KindGenesis && e.Genesis != nil:
		document = e.Genesis
	case e.Kind == KindHandover && e.Handover != nil:
		document = e.Handover
	case e.Kind == KindKey && e.Key != nil:
		document = e.Key
	case e.Kind == KindAgreement && e.Agreement != nil:
		document = e.Agreement
	case e.Kind == KindSeal:
		return append(header, e.Seal...), nil
	case e.Kind == KindStatement && e.Statement != nil:
		s := e.Statement
		header = binary.BigEndian.AppendUint16(header, s.Outcome)
		return append(appendText8(header, s.Subject), s.JWS...), topic.CheckSubject(s.Subject)
	case e.Kind == KindMessage && e.Message != nil:
		claim = e.Message
	case e.Kind == KindNotice && e.Notice != nil:
		claim = e.Notice
	case e.Kind == KindDecision && e.Decision != nil:
		claim = e.Decision
	default:
		return nil, errors.New("the body is missing")
	}
	if claim == nil {
		body, err := strictjson.Marshal(document)
		return append(header, body...), err
	}
	encoded, err := claim.AppendClaim(nil)
	if err != nil {
		return nil, err
	}
	return AppendObserved(nil, e.Time, e.Observer, e.Standing, encoded), topic.CheckSubject(e.Observer)
}

// AppendObserved appends the entry that logs a claim. It checks nothing: the
// claim must come from a [Batch] and the observer must be a subject's name.
func AppendObserved(dst []byte, at time.Time, observer string, s Standing, claim Encoded) []byte {
	dst = appendHeader(dst, claim.Kind(), at)
	dst = append(appendText8(dst, observer), byte(s))
	return append(dst, claim...)
}

// Observed splits a message, notice or decision entry without copying or checking
// it, for those who go through many entries that the ledger has already accepted.
// The claim is nil for any other entry.
func Observed(encoded []byte) (observer []byte, s Standing, claim Encoded) {
	if len(encoded) <= headerSize || !Kind(encoded[1]).claimed() {
		return nil, 0, nil
	}
	r := reader{rest: encoded[headerSize:]}
	observer, s = r.text8(), Standing(r.byte())
	if len(r.rest) == 0 {
		return nil, 0, nil
	}
	return observer, s, r.rest
}

func appendHeader(dst []byte, k Kind, at time.Time) []byte {
	return appendTime(append(dst, Version, byte(k)), at)
}
