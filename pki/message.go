package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// MaxSeq is the highest sequence number: the last that JavaScript holds exactly.
const MaxSeq = 1 << 53

// ErrUnsigned means that a body does not present itself as a signed message.
// A JWS of any other type is such a body.
var ErrUnsigned = errors.New("not a signed message")

// A RunID names one run of a publisher, so that its sequence numbers can start
// again without looking like a replay. It is written in base64url.
type RunID [16]byte

// NewRunID returns a random id.
func NewRunID() RunID {
	var id RunID
	rand.Read(id[:])
	return id
}

func (id RunID) String() string { return b64.EncodeToString(id[:]) }

// MarshalText returns the id in base64url.
func (id RunID) MarshalText() ([]byte, error) { return b64.AppendEncode(nil, id[:]), nil }

// UnmarshalText accepts only what MarshalText writes.
func (id *RunID) UnmarshalText(text []byte) error {
	if !decodeFixed(id[:], text) {
		return fmt.Errorf("%.40q is not a run id, which is 16 bytes in 22 characters of base64url", text)
	}
	return nil
}

// A MessageHeader is what a publisher signs besides the payload.
type MessageHeader struct {
	// Topic is where the message is meant to go, in canonical spelling.
	Topic string
	// Time is the publisher's clock, kept to the millisecond. When signing,
	// zero means now.
	Time time.Time
	Run  RunID
	// Seq counts this run's messages on this topic, from 1 to MaxSeq.
	Seq uint64
	// Source is set only by a gateway, which vouches for a device that cannot
	// sign. It is the topic of the unsigned original.
	Source string
	// Redelivered is set by a gateway that may have signed the same original
	// before, under another number.
	Redelivered bool

	// Agreement is the id of the agreement or contract that the message is sent
	// under. Number counts a relay's deliveries under it, and DataType picks the
	// price there. Neither can be set without Agreement.
	Agreement, Number uint64
	DataType          string
	// DerivedFrom is the SHA-256 of the message that this one was made from.
	DerivedFrom *[32]byte
	// Sealed says how much of the payload is encrypted, if any is.
	Sealed Sealing
}

// A Sealing says which part of a payload is encrypted.
type Sealing string

const (
	// SealedWhole is a payload that is one ciphertext.
	SealedWhole Sealing = "whole"
	// SealedFields is a JSON payload in which some values are ciphertexts.
	SealedFields Sealing = "fields"
)

var dataTypeSyntax = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,63}$`)

func (h *MessageHeader) checkDelivery() error {
	switch {
	case h.Agreement >= MaxSeq || h.Number >= MaxSeq:
		return errors.New("the header's agreement and number must be below 2^53")
	case h.Agreement == 0 && (h.Number != 0 || h.DataType != ""):
		return errors.New("the header's number and data type need an agreement")
	case h.DataType != "" && !dataTypeSyntax.MatchString(h.DataType):
		return fmt.Errorf("the header's data type, %.70q, must be up to 64 lower-case letters, digits, - and _, and begin with a letter", h.DataType)
	case h.Sealed != "" && h.Sealed != SealedWhole && h.Sealed != SealedFields:
		return fmt.Errorf("the header's sealed must be %q or %q, not %.40q", SealedWhole, SealedFields, h.Sealed)
	}
	return nil
}

func (h *MessageHeader) check() error {
	if err := topic.Check(h.Topic); err != nil {
		return fmt.Errorf("the header's topic: %w", err)
	}
	if h.Source != "" {
		if err := topic.Check(h.Source); err != nil {
			return fmt.Errorf("the header's source: %w", err)
		}
	}
	if h.Seq < 1 || h.Seq > MaxSeq {
		return errors.New("the header's seq must be between 1 and 2^53")
	}
	if year := h.Time.UTC().Year(); year < 1970 || year > 9999 {
		return errors.New("the header's time must be in the years 1970 to 9999")
	}
	return h.checkDelivery()
}

type messageJSON struct {
	commonHeader
	Topic  string `json:"topic"`
	Time   string `json:"time"`
	Run    string `json:"run"`
	Seq    uint64 `json:"seq"`
	Source string `json:"source,omitempty"`

	Redelivered bool `json:"redelivered,omitzero"`

	Agreement   uint64  `json:"agreement,omitzero"`
	Number      uint64  `json:"number,omitzero"`
	DataType    string  `json:"data_type,omitzero"`
	DerivedFrom string  `json:"derived_from,omitzero"`
	Sealed      Sealing `json:"sealed,omitzero"`
}

func (j *messageJSON) header() (MessageHeader, error) {
	h := MessageHeader{
		Topic: j.Topic, Seq: j.Seq, Source: j.Source, Redelivered: j.Redelivered,
		Agreement: j.Agreement, Number: j.Number, DataType: j.DataType, Sealed: j.Sealed,
	}
	if j.DerivedFrom != "" {
		digest, err := hex.DecodeString(j.DerivedFrom)
		if err != nil || len(digest) != sha256.Size || hex.EncodeToString(digest) != j.DerivedFrom {
			return h, errors.New("the header's derived_from must be 64 lower-case hexadecimal digits")
		}
		h.DerivedFrom = new([32]byte(digest))
	}
	t, err := time.Parse(time.RFC3339, j.Time)
	if err != nil {
		return h, fmt.Errorf("the header's time, %.40q, is not in RFC 3339 form", j.Time)
	}
	h.Time = t.UTC().Truncate(time.Millisecond)
	if err := h.Run.UnmarshalText([]byte(j.Run)); err != nil {
		return h, fmt.Errorf("the header's run: %w", err)
	}
	return h, h.check()
}

// SignMessage returns a body that holds the header, payload and signature.
func (s *Signer) SignMessage(h MessageHeader, payload []byte) ([]byte, error) {
	if h.Time.IsZero() {
		h.Time = time.Now()
	}
	if err := h.check(); err != nil {
		return nil, err
	}
	var derivedFrom string
	if h.DerivedFrom != nil {
		derivedFrom = hex.EncodeToString(h.DerivedFrom[:])
	}
	return s.sign(&messageJSON{
		commonHeader: s.header(TypeMessage),
		Topic:        h.Topic,
		Time:         h.Time.UTC().Format("2006-01-02T15:04:05.000Z"),
		Run:          h.Run.String(),
		Seq:          h.Seq,
		Source:       h.Source,
		Redelivered:  h.Redelivered,
		Agreement:    h.Agreement,
		Number:       h.Number,
		DataType:     h.DataType,
		DerivedFrom:  derivedFrom,
		Sealed:       h.Sealed,
	}, payload)
}

// SignDetached returns a signature to send beside the untouched payload: the
// signed message with its middle part left empty.
func (s *Signer) SignDetached(h MessageHeader, payload []byte) (string, error) {
	jws, err := s.SignMessage(h, payload)
	if err != nil {
		return "", err
	}
	return string(jws[:bytes.IndexByte(jws, '.')+1]) + string(jws[bytes.LastIndexByte(jws, '.'):]), nil
}

// A Message is a well-formed signed message. Nothing in it can be believed
// until Verify has succeeded.
type Message struct {
	MessageHeader
	Key     KeyID // The key that it claims to be signed by.
	Payload []byte

	signed signed
}

// ParseMessage reads a signed message without checking its signature. If
// detached is not empty, it is the signature and body is the payload.
//
// The error is ErrUnsigned, found in constant time, if nothing claims to be a
// signed message. Any other error means that something does and is malformed.
//
// The Message refers to body, which must not change while it is in use.
func ParseMessage(body []byte, detached string) (*Message, error) {
	return parseMessage(body, detached, true)
}

// PeekMessage is ParseMessage for an observer that has no use for the payload.
// It accepts exactly the same messages but leaves Payload nil, and so needs no
// memory in proportion to the body.
func PeekMessage(body []byte, detached string) (*Message, error) {
	return parseMessage(body, detached, false)
}

func parseMessage(body []byte, detached string, wantPayload bool) (*Message, error) {
	jws := body
	if detached != "" {
		if len(detached) > MaxToken {
			return nil, fmt.Errorf("the detached signature is larger than %d bytes", MaxToken)
		}
		jws = []byte(detached)
	} else if !claimsToBeMessage(body) {
		return nil, ErrUnsigned
	}
	m, p, err := parseEnvelope(jws)
	if err != nil {
		return nil, err
	}
	ok := true
	switch {
	case detached != "" && len(p.payload) > 0:
		return nil, errors.New("a detached signature must have nothing between its two dots")
	case detached != "":
		m.signed.input = detachedInput{p.input, body}
		if wantPayload {
			m.Payload = body
		}
	case wantPayload:
		m.Payload, ok = decode([]byte{}, p.payload)
	default:
		ok = decodable(p.payload)
	}
	if !ok {
		return nil, notBase64("payload")
	}
	return m, nil
}

// parseEnvelope reads all of a message but its payload.
func parseEnvelope(jws []byte) (*Message, parts, error) {
	p, err := split(jws)
	if err != nil {
		return nil, p, err
	}
	var header messageJSON
	if err := readHeader(p.header, &header); err != nil {
		return nil, p, err
	}
	m := new(Message)
	if m.signed, err = newSigned(&header.commonHeader, TypeMessage, p); err != nil {
		return nil, p, err
	}
	m.Key = m.signed.key
	m.MessageHeader, err = header.header()
	return m, p, err
}

// claimsToBeMessage reports whether body begins with a header that gives the
// type of a message. It is lenient, so that a damaged message is reported as
// damaged and not passed on as unsigned.
func claimsToBeMessage(body []byte) bool {
	if len(body) == 0 || body[0] != 'e' { // "{" in base64.
		return false
	}
	text, _, _ := bytes.Cut(body[:min(len(body), b64.EncodedLen(MaxHeader))], []byte("."))
	header, _ := base64.RawURLEncoding.AppendDecode(nil, text) // Keeps what precedes an error.
	if len(header) == 0 || header[0] != '{' {
		return false
	}
	var h struct {
		Type string `json:"typ"`
	}
	if err := strictjson.UnmarshalOpen(header, &h); err != nil {
		return h.Type == TypeMessage || bytes.Contains(header, []byte(TypeMessage))
	}
	return h.Type == TypeMessage
}

// Verify checks that key is the one that the message names, and that it signed.
// Whether that key was good, and for this topic, is for the ledger to say.
func (m *Message) Verify(key *PublicKey) error { return m.signed.verify(key) }

// SignatureHash identifies one act of signing, however it travelled. It is the
// SHA-256 of the compact JWS with its payload attached and an ECDSA signature
// in low-S form.
func (m *Message) SignatureHash() (sum [32]byte) {
	if m.signed.alg == nil {
		return sum
	}
	h := sha256.New()
	m.signed.input.writeTo(h)
	h.Write(b64.AppendEncode([]byte{'.'}, m.signed.alg.lowS(m.signed.signature)))
	h.Sum(sum[:0])
	return sum
}
