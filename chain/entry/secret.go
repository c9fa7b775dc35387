package entry

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Secret conceals digests that could be guessed and topic levels that name a
// person. Each value is HMAC-SHA-256 under the secret of a label, a zero byte and
// the plain value. Once the secret is destroyed, nobody can compute them again.
type Secret [32]byte

// A SecretID names a secret in public. Its text form is hexadecimal.
type SecretID [16]byte

// Keyed says what a secret conceals in a message claim.
//
//	value = secret(16) digest(1) levels(4)
type Keyed struct {
	Secret SecretID
	// Digest is set if the claim's digest is keyed. Its size is then zero, since
	// a length alone tells "true" from "false".
	Digest bool
	// Levels has bit i set if level i of the topic is keyed. Level 0, the
	// owner, never is.
	Levels uint32
}

func (k *Keyed) check() error {
	if k.Levels&1 != 0 {
		return errors.New("the first level of a topic names its owner and cannot be keyed")
	}
	if !k.Digest && k.Levels == 0 {
		return errors.New("the secret conceals neither the digest nor a level")
	}
	return nil
}

// NewSecret returns a random secret.
func NewSecret() Secret {
	var s Secret
	_, _ = rand.Read(s[:]) // it never fails
	return s
}

// Format keeps the secret out of logs and errors, whatever the verb.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "secret %s", s.ID()) }

// ID returns the secret's public name.
func (s Secret) ID() SecretID { return SecretID(s.mac("id", nil)) }

// Digest returns the keyed form of a body's SHA-256.
func (s Secret) Digest(plain [32]byte) [32]byte { return [32]byte(s.mac("digest", plain[:])) }

// Topic returns t with each level whose bit is set replaced by a tilde and 24
// hexadecimal digits. Bits beyond the last level are ignored.
func (s Secret) Topic(t string, levels uint32) string {
	parts := strings.Split(t, "/")
	for i, level := range parts {
		if levels>>i&1 != 0 {
			parts[i] = "~" + hex.EncodeToString(s.mac("level", []byte(level))[:12])
		}
	}
	return topic.FromWire(strings.Join(parts, "/"))
}

// Conceal keys the claim's digest, the chosen levels of its topic, or both.
func (s Secret) Conceal(m *Message, digest bool, levels uint32) error {
	if m.Keyed != nil {
		return errors.New("the claim is keyed already")
	}
	keyed := &Keyed{Secret: s.ID(), Digest: digest, Levels: levels}
	if err := keyed.check(); err != nil {
		return err
	}
	m.Keyed, m.Topic = keyed, s.Topic(m.Topic, levels)
	if digest {
		m.Digest, m.Size = s.Digest(m.Digest), 0
		if m.DerivedFrom != nil {
			m.DerivedFrom = new(s.Digest(*m.DerivedFrom))
		}
		if m.Canonical != nil {
			m.Canonical = new(s.Digest(*m.Canonical))
		}
	}
	return nil
}

func (s Secret) mac(label string, value []byte) []byte {
	h := hmac.New(sha256.New, s[:])
	h.Write(append([]byte(label), 0))
	h.Write(value)
	return h.Sum(nil)
}

func (id SecretID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id SecretID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *SecretID) UnmarshalText(text []byte) error {
	decoded, err := hex.DecodeString(string(text))
	if err != nil || len(decoded) != len(id) {
		return fmt.Errorf("a secret's id is %d hexadecimal digits, not %.40q", 2*len(id), text)
	}
	*id = SecretID(decoded)
	return nil
}
