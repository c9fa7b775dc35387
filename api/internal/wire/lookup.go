package wire

import (
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Digest is a SHA-256 value. Its text form is hexadecimal, as sha256sum prints it.
type Digest [32]byte

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It allows the prefix "sha256:".
func (d *Digest) UnmarshalText(text []byte) error {
	decoded, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(string(text)), "sha256:"))
	if err != nil || len(decoded) != len(d) {
		return fmt.Errorf("a digest is 64 hexadecimal digits, not %.80q", text)
	}
	*d = Digest(decoded)
	return nil
}

// Lookup describes a message whose receipt is wanted.
type Lookup struct {
	Digest    *Digest    `json:"digest,omitempty" doc:"SHA-256 of the body, in hexadecimal"`
	Canonical *Digest    `json:"canonical,omitempty" doc:"SHA-256 of an unsigned JSON body in the form of RFC 8785. It finds a sighting with that canonical digest, if there is none of the body itself"`
	Signature *Signature `json:"signature,omitempty" doc:"For a signed message: only sightings of this very signature match"`
	Topic     string     `json:"topic,omitempty" doc:"Required of a sighting of an unsigned message, preferred for a signed one"`
	Keyed     []Keyed    `json:"keyed,omitempty" maxItems:"1024" doc:"The message as each of the caller's secrets would conceal it"`
	Choice
}

// Choice narrows the sightings of a message.
type Choice struct {
	Observer string    `json:"observer,omitempty" doc:"A subject, or a member for all its subjects"`
	At       time.Time `json:"at,omitzero" doc:"Pass over what was both seen and logged before this time"`
	WaitMS   int64     `json:"wait_ms,omitempty" minimum:"0" maximum:"30000" doc:"How long to wait for a sighting to be logged"`
}

// Admits reports whether a message entry is among those chosen.
func (c Choice) Admits(e *entry.Entry) bool {
	at := c.At.Truncate(time.Millisecond)
	return Names(c.Observer, e.Observer) && (!e.Time.Before(at) || !e.Message.Seen.Before(at))
}

// Names reports whether name is the subject, the subject's member, or empty.
func Names(name, subject string) bool {
	return name == "" || name == subject || name == topic.Owner(subject)
}

// Signature is [entry.Signature] in JSON.
type Signature struct {
	Key  pki.KeyID `json:"key"`
	Run  pki.RunID `json:"run"`
	Seq  uint64    `json:"seq"`
	Hash Digest    `json:"hash"`
}

// Keyed is what one secret makes of a message.
type Keyed struct {
	Secret entry.SecretID `json:"secret" doc:"The secret's public id"`
	Digest Digest         `json:"digest" doc:"The keyed digest"`
	Topic  string         `json:"topic,omitempty" doc:"The topic with every level but the first keyed"`

	Canonical *Digest `json:"canonical,omitempty" doc:"The keyed canonical digest"`
}

// KeyEvent is one event on the stream of key changes.
type KeyEvent struct {
	Checkpoint string      `json:"checkpoint" doc:"Every change under this checkpoint has now been reported"`
	Keys       []pki.KeyID `json:"keys,omitempty" doc:"Keys that were registered, rotated or revoked"`
	All        bool        `json:"all,omitempty" doc:"Any key's standing may have changed, and any agreement"`
	Agreements []uint64    `json:"agreements,omitempty" doc:"If asked for: offers and agreements that had an event or were exhausted"`
}
