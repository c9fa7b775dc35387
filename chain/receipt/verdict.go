package receipt

import (
	"encoding/hex"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Code names the cause of a verdict. Codes are stable, so scripts may test them.
type Code string

// The causes. Only the first two are a yes.
const (
	Verified       Code = "verified"
	LoggedUnsigned Code = "logged-unsigned"

	BadSignature     Code = "bad-signature"
	UnknownKey       Code = "unknown-key"
	KeyRevoked       Code = "key-revoked"
	KeyCompromised   Code = "key-compromised"
	KeyExpired       Code = "key-expired"
	KeyNotYetValid   Code = "key-not-yet-valid"
	KeyWrongPurpose  Code = "key-wrong-purpose"
	MemberSuspended  Code = "member-suspended"
	WrongTopic       Code = "wrong-topic"
	NoRight          Code = "no-right"
	NotLogged        Code = "not-logged"
	OtherBytes       Code = "other-bytes"
	SecretNeeded     Code = "secret-needed"
	TooFewValidators Code = "too-few-validators"
	AnotherLedger    Code = "another-ledger"
	Retired          Code = "retired-validators"
	Damaged          Code = "damaged-receipt"
	NewerFormat      Code = "newer-format"
)

var words = map[Code]string{
	Verified:         "verified",
	LoggedUnsigned:   "logged but unsigned",
	BadSignature:     "bad signature",
	UnknownKey:       "unknown key",
	KeyRevoked:       "key revoked when logged",
	KeyCompromised:   "key compromised when logged",
	KeyExpired:       "key expired when logged",
	KeyNotYetValid:   "key not yet valid when logged",
	KeyWrongPurpose:  "key has the wrong purpose",
	MemberSuspended:  "member suspended when logged",
	WrongTopic:       "signed for another topic",
	NoRight:          "signer has no right to the topic",
	NotLogged:        "not on the ledger",
	OtherBytes:       "receipt for other bytes",
	SecretNeeded:     "secret needed",
	TooFewValidators: "too few validators",
	AnotherLedger:    "another ledger",
	Retired:          "vouched only by retired validators",
	Damaged:          "damaged receipt",
	NewerFormat:      "newer format",
}

// Words returns the cause as people read it.
func (c Code) Words() string {
	if w, ok := words[c]; ok {
		return w
	}
	return string(c)
}

// Verdict returns a verdict of this cause that carries no facts, for callers
// that find a cause without a receipt, such as a lookup that finds nothing.
func (c Code) Verdict(detail string) Verdict {
	return Verdict{Code: c, Reason: c.Words() + ": " + detail}
}

var standingCodes = map[entry.Standing]Code{
	entry.Good:         Verified,
	entry.Unsigned:     LoggedUnsigned,
	entry.UnknownKey:   UnknownKey,
	entry.Revoked:      KeyRevoked,
	entry.Expired:      KeyExpired,
	entry.NotYetValid:  KeyNotYetValid,
	entry.WrongPurpose: KeyWrongPurpose,
	entry.Suspended:    MemberSuspended,
	entry.NoRight:      NoRight,
}

// CodeOf returns the verdict on a sound signature by a key of this standing.
// A standing that this version does not know is never a yes.
func CodeOf(s entry.Standing) Code {
	if code, ok := standingCodes[s]; ok {
		return code
	}
	return NewerFormat
}

// A Verdict says whether a message can be relied on, and why. Whatever was not
// proved about the message in hand is zero.
type Verdict struct {
	Code Code `json:"code"`
	// Reason is one line for people. It begins with the code's words.
	Reason string `json:"reason"`

	// The sighting is set once the entry is proved to be about these bytes.
	// That they were seen on Topic is the observer's word.
	Ledger   string    `json:"ledger,omitzero"`
	Index    uint64    `json:"index,omitzero"`
	Logged   time.Time `json:"logged,omitzero"`
	Observer string    `json:"observer,omitzero"`
	Topic    string    `json:"topic,omitzero"`
	// Canonical is set if what the observer saw was not these bytes, but JSON with
	// the same canonical form.
	Canonical bool `json:"canonical,omitzero"`

	// The signer is set once the signature is proved to be by a registered key,
	// even if the verdict is that the key was not good.
	Subject string    `json:"subject,omitzero"`
	Member  string    `json:"member,omitzero"`
	Key     pki.KeyID `json:"key,omitzero"`
	// Signed is by the signer's own clock.
	Signed time.Time `json:"signed,omitzero"`
	Run    pki.RunID `json:"run,omitzero"`
	Seq    uint64    `json:"seq,omitzero"`
	// Source is set if the signer is a gateway, which vouches in a device's
	// stead. It is the topic on which the gateway says it took the payload.
	Source string `json:"source,omitzero"`
	// SourceRedelivered is set if the gateway may have signed that original twice.
	SourceRedelivered bool `json:"source_redelivered,omitzero"`
	// Under is the agreement or contract that the signer names. Number, DataType,
	// DerivedFrom (in hexadecimal) and Sealed are as in [pki.MessageHeader].
	Under       uint64      `json:"under,omitzero"`
	Number      uint64      `json:"number,omitzero"`
	DataType    string      `json:"data_type,omitzero"`
	DerivedFrom string      `json:"derived_from,omitzero"`
	Sealed      pki.Sealing `json:"sealed,omitzero"`
	// Discrepancy is set if the observer logged other values for those. That tells
	// against the observer and its bill, and not against the message.
	Discrepancy string `json:"discrepancy,omitzero"`
	// Payload is what was signed. It is set only if the code is Verified.
	Payload []byte `json:"-"`

	// Agreement is set, in place of observer, topic and signer, if the message in
	// hand is the terms of an agreement.
	Agreement *Agreed `json:"agreement,omitzero"`

	// Secret names the secret that the entry is keyed with, if it is not in hand.
	Secret entry.SecretID `json:"secret,omitzero"`
	// Difference is set if a [NearMiss] of the message is what was logged.
	Difference string `json:"difference,omitzero"`
	// CompromisedSince is for callers that can ask the ledger about the key today.
	// No receipt can prove or disprove it, so Verify leaves it zero. See
	// [Verdict.WithCompromise].
	CompromisedSince time.Time `json:"compromised_since,omitzero"`
}

// OK reports whether the message was logged and nothing speaks against it. That
// includes unsigned messages, which anyone may have sent: a caller that needs to
// know the sender must compare Code with Verified.
func (v Verdict) OK() bool { return v.Code == Verified || v.Code == LoggedUnsigned }

func (v Verdict) String() string { return v.Reason }

// WithSigner adds what a message says of itself. It is for a caller that has
// checked the signature, and knows the key to be the subject's.
func (v Verdict) WithSigner(subject string, m *pki.Message) Verdict {
	v.Subject, v.Member, v.Key = subject, topic.Owner(subject), m.Key
	v.Signed, v.Run, v.Seq, v.Source, v.SourceRedelivered = m.Time, m.Run, m.Seq, m.Source, m.Redelivered
	v.Under, v.Number, v.DataType, v.Sealed = m.Agreement, m.Number, m.DataType, m.Sealed
	if m.DerivedFrom != nil {
		v.DerivedFrom = hex.EncodeToString(m.DerivedFrom[:])
	}
	return v
}

// WithCompromise adds the ledger's present word that the signer's key has been
// in the wrong hands since some time, which may be zero for never. A message that
// was logged from then on is no longer Verified. The signer's own clock plays no
// part, because a thief would set it back.
func (v Verdict) WithCompromise(since time.Time) Verdict {
	if since.IsZero() || v.Subject == "" {
		return v
	}
	v.CompromisedSince = since
	if v.Code != Verified || v.Logged.Before(since) {
		return v
	}
	v.Payload = nil
	return v.because(KeyCompromised, "key %s of %s is now reported compromised since %s", v.Key, v.Subject, since.UTC().Format(time.RFC3339))
}

// because returns v with its cause.
func (v Verdict) because(code Code, format string, args ...any) Verdict {
	v.Code, v.Reason = code, code.Words()+": "+fmt.Sprintf(format, args...)
	return v
}

// An Error says why a receipt, a checkpoint or a handover proves nothing.
type Error struct {
	Code   Code
	Detail string
}

func fail(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Verdict().Reason }

// Verdict returns the error as the verdict on a message.
func (e *Error) Verdict() Verdict { return e.Code.Verdict(e.Detail) }
