package entry

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Claim is what an observer asks the ledger to log: a *Message, a *Notice or
// a *Decision.
type Claim interface {
	// AppendClaim appends the claim's encoding, or says what is wrong with it.
	AppendClaim(dst []byte) ([]byte, error)
}

// A Message is an observer's claim to have seen some bytes on a topic.
//
//	claim     = 0x06 digest(32) size(8) seen:time topic:text16 signature field*
//	signature = 0x00 | 0x01 key(32) run(16) seq(8) hash(32)
//	field     = tag(1) length(2) value
type Message struct {
	// Digest is the SHA-256 of the body's exact bytes, unless Keyed says otherwise.
	Digest [32]byte
	Size   uint64
	// Seen is by the observer's clock, to the millisecond.
	Seen  time.Time
	Topic string
	// Signature is nil for an unsigned message.
	Signature *Signature
	Fields
}

// A Signature identifies the JWS that came with a message.
type Signature struct {
	Key  pki.KeyID
	Run  pki.RunID
	Seq  uint64
	Hash [32]byte // see [pki.Message.SignatureHash]
}

// Offsets in a message claim, and the sizes of a signature and its parts.
const (
	digestAt = 1
	sizeAt   = digestAt + 32
	seenAt   = sizeAt + 8
	topicAt  = seenAt + 8

	signerSize    = 32 + 16
	signatureSize = signerSize + 8 + 32
)

// Sighting returns the claim to have seen body on a topic. The detached
// signature may be empty. A body whose signature cannot be parsed is claimed as
// unsigned: it is logged all the same, and a verifier names the fault.
//
// The claim names the agreement that the signed header does, so that the ledger can
// find the signer's right. It takes no number from there: only an observer may
// choose what is billed.
func Sighting(onTopic string, body []byte, detached string, seen time.Time) *Message {
	m := &Message{Digest: sha256.Sum256(body), Size: uint64(len(body)), Seen: seen, Topic: onTopic}
	if signed, err := pki.ParseMessage(body, detached); err == nil {
		m.Signature, m.Agreement = SignatureOf(signed), signed.Agreement
	}
	return m
}

// SignatureOf returns what an honest observer claims about a signed message.
func SignatureOf(m *pki.Message) *Signature {
	return &Signature{Key: m.Key, Run: m.Run, Seq: m.Seq, Hash: m.SignatureHash()}
}

// Append appends the signature as it stands in a claim.
func (s *Signature) Append(dst []byte) []byte {
	dst = append(append(dst, s.Key[:]...), s.Run[:]...)
	return append(binary.BigEndian.AppendUint64(dst, s.Seq), s.Hash[:]...)
}

// AppendClaim implements [Claim].
func (m *Message) AppendClaim(dst []byte) ([]byte, error) {
	if err := errors.Join(topic.Check(m.Topic), checkSeen(m.Seen.UnixMilli()), m.check(), m.checkChecked()); err != nil {
		return dst, err
	}
	dst = append(append(dst, byte(KindMessage)), m.Digest[:]...)
	dst = appendTime(binary.BigEndian.AppendUint64(dst, m.Size), m.Seen)
	dst = appendText16(dst, m.Topic)
	if m.Signature == nil {
		dst = append(dst, 0)
	} else {
		dst = m.Signature.Append(append(dst, 1))
	}
	return m.append(dst), nil
}

// parseMessage decodes a message claim. The ledger is strict, and admits no
// field that it does not know; a verifier passes over those not marked critical.
func parseMessage(claim []byte, strict bool) (*Message, error) {
	r := reader{rest: claim[digestAt:]}
	m := &Message{Digest: [32]byte(r.fixed(32)), Size: r.uint64(), Seen: r.time(), Topic: string(r.text16())}
	switch signed := r.byte(); signed {
	case 0:
	case 1:
		m.Signature = &Signature{Key: pki.KeyID(r.fixed(32)), Run: pki.RunID(r.fixed(16)), Seq: r.uint64(), Hash: [32]byte(r.fixed(32))}
	default:
		return nil, fmt.Errorf("the signature marker is %d, not 0 or 1", signed)
	}
	if r.short {
		return nil, errTruncated
	}
	if err := errors.Join(topic.Check(m.Topic), checkSeen(m.Seen.UnixMilli()), m.parse(r.rest, strict), m.checkChecked()); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Message) checkChecked() error {
	if m.Checked != Unchecked && m.Signature == nil {
		return errors.New("an unsigned message has no signature to check")
	}
	return nil
}

// checkSeen keeps observers' times to those that RFC 3339 can write.
func checkSeen(millis int64) error {
	const year10000 = 253402300800000
	if millis < 0 || millis >= year10000 {
		return errors.New("the observer's time is not set, or is outside the years 1970 to 9999")
	}
	return nil
}

// A Notice is an observer's claim about its own work: that it started, stopped
// or may have missed something.
//
//	claim = 0x07 seen:time event:text8 detail:text16
type Notice struct {
	Seen time.Time
	// Event is a lower-case word or words joined by hyphens, such as "queue-vanished".
	Event string
	// Detail is free text of at most MaxDetail bytes.
	Detail string
}

// MaxDetail is the most bytes that a notice's detail may have.
const MaxDetail = 2048

var eventName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,62}$`)

func (n *Notice) check() error {
	if !eventName.MatchString(n.Event) {
		return fmt.Errorf("event %.70q must be up to 63 lower-case letters, digits and hyphens", n.Event)
	}
	return errors.Join(checkText("detail", n.Detail, MaxDetail), checkSeen(n.Seen.UnixMilli()))
}

// AppendClaim implements [Claim].
func (n *Notice) AppendClaim(dst []byte) ([]byte, error) {
	if err := n.check(); err != nil {
		return dst, err
	}
	dst = appendTime(append(dst, byte(KindNotice)), n.Seen)
	return appendText16(appendText8(dst, n.Event), n.Detail), nil
}

func parseNotice(claim []byte) (*Notice, error) {
	r := reader{rest: claim[1:]}
	n := &Notice{Seen: r.time(), Event: string(r.text8()), Detail: string(r.text16())}
	if r.short {
		return nil, errTruncated
	}
	if len(r.rest) > 0 {
		return nil, errors.New("bytes follow the detail")
	}
	return n, n.check()
}

// Encoded is a well-formed claim, as found in a [Batch] or an accepted entry.
// Its methods read it in place. All but Kind, Seen, Delivery and Decided are for
// message claims only.
type Encoded []byte

// Kind returns KindMessage, KindNotice or KindDecision.
func (c Encoded) Kind() Kind { return Kind(c[0]) }

// Digest returns the message's digest.
func (c Encoded) Digest() [32]byte { return [32]byte(c[digestAt:]) }

// Topic returns the topic that the message was seen on.
func (c Encoded) Topic() []byte { return c[topicAt+2 : c.topicEnd()] }

func (c Encoded) topicEnd() int { return topicAt + 2 + int(binary.BigEndian.Uint16(c[topicAt:])) }

// Signature returns what [Signature.Append] wrote, or nil for an unsigned message.
func (c Encoded) Signature() []byte {
	if at := c.topicEnd(); c[at] == 1 {
		return c[at+1 : at+1+signatureSize]
	}
	return nil
}

// Key returns the key that a signed message names.
func (c Encoded) Key() (id pki.KeyID, signed bool) {
	if s := c.Signature(); s != nil {
		return pki.KeyID(s), true
	}
	return id, false
}

// Conversation returns the id of the conversation that the message is part of, or nil.
func (c Encoded) Conversation() []byte { return findField(c.fields(), tagConversation) }

// DerivedFrom returns the digest of the message that this one was made from, or nil.
func (c Encoded) DerivedFrom() []byte { return findField(c.fields(), tagDerivedFrom) }

// Canonical returns the digest of the body's canonical form, or nil.
func (c Encoded) Canonical() []byte { return findField(c.fields(), tagCanonical) }

// Seen returns the observer's time, which for a decision is that of the first request.
func (c Encoded) Seen() time.Time {
	if c.Kind() != KindMessage {
		return readTime(c[1:])
	}
	return readTime(c[seenAt:])
}

// Delivery returns the agreement, the data type and the number. It takes a claim
// of any kind, and returns zero for what the claim does not have.
func (c Encoded) Delivery() (agreement uint64, dataType []byte, number uint64) {
	if c.Kind() != KindMessage {
		return 0, nil, 0
	}
	for r := (reader{rest: c.fields()}); len(r.rest) > 0; {
		switch tag, value := r.byte(), r.text16(); tag {
		case tagAgreement:
			agreement = binary.BigEndian.Uint64(value)
		case tagDataType:
			dataType = value
		case tagNumber:
			number = binary.BigEndian.Uint64(value)
		}
	}
	return agreement, dataType, number
}

func (c Encoded) fields() []byte { return c[c.topicEnd()+1+len(c.Signature()):] }
