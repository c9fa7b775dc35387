package online

import (
	"crypto/sha256"
	"math"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Describe returns the lookup for a message. A signature that cannot be parsed
// is left out, as it is from an observer's claim.
func Describe(m receipt.Message, choice wire.Choice) wire.Lookup {
	l := wire.Lookup{Digest: (*wire.Digest)(m.Digest), Canonical: (*wire.Digest)(m.CanonicalDigest()), Choice: choice}
	if l.Digest == nil {
		l.Digest = new(wire.Digest(sha256.Sum256(m.Body)))
	}
	if m.Topic != "" {
		l.Topic = topic.FromWire(m.Topic)
	}
	if signed, _ := Signed(m); signed != nil {
		s := entry.SignatureOf(signed)
		l.Signature = &wire.Signature{Key: s.Key, Run: s.Run, Seq: s.Seq, Hash: s.Hash}
		if l.Topic == "" {
			l.Topic = signed.Topic
		}
	}
	for _, secret := range m.Secrets {
		keyed := wire.Keyed{Secret: secret.ID(), Digest: secret.Digest(*l.Digest)}
		if l.Canonical != nil {
			keyed.Canonical = new(wire.Digest(secret.Digest(*l.Canonical)))
		}
		if l.Topic != "" {
			keyed.Topic = secret.Topic(l.Topic, math.MaxUint32&^1)
		}
		l.Keyed = append(l.Keyed, keyed)
	}
	return l
}
