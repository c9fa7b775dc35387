package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Fields are the optional parts of a message claim. A zero value is left out.
type Fields struct {
	// BrokerUser is the broker's name for the publisher.
	BrokerUser string
	Vhost      string
	Queue      string
	// Delivery is set if the broker was handing the message to a consumer, not
	// taking it from its publisher.
	Delivery bool
	// Redelivered is set if the observer may have logged this very message before.
	Redelivered  bool
	Conversation string
	// DerivedFrom is the digest of the message that this one was made from.
	DerivedFrom *[32]byte
	// Agreement is the id of the agreement that the message was delivered under.
	// DataType picks its price there, and Number, which the agreement's observer
	// counts up from 1, bills it. Neither can be set without Agreement.
	Agreement uint64
	DataType  string
	Number    uint64
	// Checked is what the observer found when it verified the claim's Signature.
	Checked Check
	// Canonical is the SHA-256 of a JSON body in the form of RFC 8785, which stays
	// the same when the document is written out again.
	Canonical *[32]byte
	// Keyed is set if a secret conceals the digest or part of the topic.
	Keyed *Keyed
}

// A Check is an observer's word on a signature. The ledger never sees a body, so
// it cannot tell a genuine header from one that was copied or invented.
type Check byte

const (
	// Unchecked says nothing for or against the signature.
	Unchecked Check = iota
	// CheckedGood says that the key signed these bytes for this topic.
	CheckedGood
	// CheckedFalse says that it did not.
	CheckedFalse
)

func (c Check) String() string {
	switch c {
	case CheckedGood:
		return "good"
	case CheckedFalse:
		return "false"
	}
	return "unchecked"
}

// MaxField is the most bytes that a field of text may have.
const MaxField = 255

// MaxNumber bounds a delivery's number, so that every JSON reader holds it exactly.
const MaxNumber = 1<<53 - 1

// Fields are written in the order of their tags. A tag with the critical bit
// changes the meaning of the claim, so a reader that does not know it must stop.
const (
	critical = 0x80

	tagBrokerUser   = 1
	tagVhost        = 2
	tagQueue        = 3
	tagDelivery     = 4
	tagRedelivered  = 5
	tagConversation = 6
	tagDerivedFrom  = 7
	tagAgreement    = 8
	tagDataType     = 9
	tagNumber       = 10
	tagChecked      = 11
	tagCanonical    = 12
	tagKeyed        = critical | 1

	keyedSize = len(SecretID{}) + 1 + 4
)

var errNumber = fmt.Errorf("a delivery number is 1 to %d", uint64(MaxNumber))

func (f *Fields) check() error {
	for _, text := range [...]struct{ name, value string }{
		{"broker user", f.BrokerUser}, {"vhost", f.Vhost}, {"queue", f.Queue}, {"conversation id", f.Conversation},
		{"data type", f.DataType},
	} {
		if err := checkText(text.name, text.value, MaxField); err != nil {
			return err
		}
	}
	if f.Agreement == 0 && (f.DataType != "" || f.Number != 0) {
		return errors.New("a data type or a delivery number needs an agreement")
	}
	if f.Number > MaxNumber {
		return errNumber
	}
	if f.Checked > CheckedFalse {
		return fmt.Errorf("%d is not the result of a signature check", f.Checked)
	}
	if f.Keyed != nil {
		return f.Keyed.check()
	}
	return nil
}

func (f *Fields) append(dst []byte) []byte {
	put := func(present bool, tag byte, value string) {
		if present {
			dst = appendText16(append(dst, tag), value)
		}
	}
	put(f.BrokerUser != "", tagBrokerUser, f.BrokerUser)
	put(f.Vhost != "", tagVhost, f.Vhost)
	put(f.Queue != "", tagQueue, f.Queue)
	put(f.Delivery, tagDelivery, "")
	put(f.Redelivered, tagRedelivered, "")
	put(f.Conversation != "", tagConversation, f.Conversation)
	if f.DerivedFrom != nil {
		dst = appendText16(append(dst, tagDerivedFrom), f.DerivedFrom[:])
	}
	if f.Agreement != 0 {
		dst = binary.BigEndian.AppendUint64(append(dst, tagAgreement, 0, 8), f.Agreement)
		put(f.DataType != "", tagDataType, f.DataType)
	}
	if f.Number != 0 {
		dst = binary.BigEndian.AppendUint64(append(dst, tagNumber, 0, 8), f.Number)
	}
	if f.Checked != Unchecked {
		dst = append(dst, tagChecked, 0, 1, byte(f.Checked))
	}
	if f.Canonical != nil {
		dst = appendText16(append(dst, tagCanonical), f.Canonical[:])
	}
	if k := f.Keyed; k != nil {
		value := append(k.Secret[:], 0)
		if k.Digest {
			value[len(k.Secret)] = 1
		}
		dst = appendText16(append(dst, tagKeyed), binary.BigEndian.AppendUint32(value, k.Levels))
	}
	return dst
}

func (f *Fields) parse(encoded []byte, strict bool) error {
	var last byte
	for r := (reader{rest: encoded}); len(r.rest) > 0; {
		tag, value := r.byte(), r.text16()
		if r.short {
			return errTruncated
		}
		if tag <= last {
			return errors.New("the fields are repeated or out of order")
		}
		last = tag
		known, wellFormed := f.set(tag, value)
		if !known && (strict || tag&critical != 0) {
			return fmt.Errorf("field %d: %w", tag, ErrNewer)
		}
		if known && !wellFormed {
			return fmt.Errorf("field %d is malformed", tag)
		}
	}
	return f.check()
}

func (f *Fields) set(tag byte, value []byte) (known, wellFormed bool) {
	switch tag {
	case tagBrokerUser:
		f.BrokerUser = string(value)
	case tagVhost:
		f.Vhost = string(value)
	case tagQueue:
		f.Queue = string(value)
	case tagConversation:
		f.Conversation = string(value)
	case tagDelivery:
		f.Delivery = true
		return true, len(value) == 0
	case tagRedelivered:
		f.Redelivered = true
		return true, len(value) == 0
	case tagDerivedFrom:
		return true, setDigest(&f.DerivedFrom, value)
	case tagCanonical:
		return true, setDigest(&f.Canonical, value)
	case tagAgreement:
		return true, setCount(&f.Agreement, value)
	case tagDataType:
		f.DataType = string(value)
	case tagNumber:
		return true, setCount(&f.Number, value)
	case tagChecked:
		if len(value) == 1 {
			f.Checked = Check(value[0])
		}
		return true, f.Checked != Unchecked
	case tagKeyed:
		const flagAt = len(SecretID{})
		if len(value) != keyedSize || value[flagAt] > 1 {
			return true, false
		}
		f.Keyed = &Keyed{Secret: SecretID(value), Digest: value[flagAt] == 1, Levels: binary.BigEndian.Uint32(value[flagAt+1:])}
	default:
		return false, false
	}
	return true, len(value) > 0
}

func setDigest(digest **[32]byte, value []byte) (wellFormed bool) {
	if len(value) == 32 {
		*digest = new([32]byte(value))
	}
	return *digest != nil
}

func setCount(n *uint64, value []byte) (wellFormed bool) {
	if len(value) == 8 {
		*n = binary.BigEndian.Uint64(value)
	}
	return *n != 0
}

// findField returns a field's value within well-formed fields, or nil.
func findField(fields []byte, want byte) []byte {
	for r := (reader{rest: fields}); len(r.rest) > 0; {
		if tag, value := r.byte(), r.text16(); tag == want {
			return value
		}
	}
	return nil
}
