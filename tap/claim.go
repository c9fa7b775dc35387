package tap

import (
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/cxl"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// A witness turns sightings into claims. The keyring and the checker may be nil.
type witness struct {
	keyring   *privacy.Keyring
	checker   *keycache.Checker
	canonical bool
}

// claim returns what to log about a message. Only the keyring can make it fail:
// no message can.
func (w witness) claim(ctx context.Context, seen sighting) (*entry.Message, error) {
	m := &entry.Message{Digest: sha256.Sum256(seen.body), Size: uint64(len(seen.body)), Seen: time.Now(), Topic: seen.topic, Fields: seen.Fields}
	// A signature that cannot be parsed is claimed as none. A verifier names the fault.
	payload := seen.body
	if signed, err := pki.ParseMessage(seen.body, seen.signature); err == nil {
		m.Signature, m.Agreement, payload = entry.SignatureOf(signed), signed.Agreement, signed.Payload
		// A relay signs for the source topic, so its delivery is no forgery. Nor does
		// it bear out a claim on this topic, which is all that was seen.
		if _, id, source, ok := topic.SplitDelivery(seen.topic); !ok || id != signed.Agreement || source != signed.Topic {
			m.Checked = w.checker.Check(ctx, signed, seen.topic)
		}
	}
	if w.canonical {
		m.Canonical = jcs.Digest(seen.body)
	}
	m.Conversation = cxl.Conversation(payload)
	for _, field := range []*string{&m.BrokerUser, &m.Vhost, &m.Queue} {
		*field = clip(*field, entry.MaxField)
	}
	if err := w.keyring.Conceal(m); err != nil {
		return nil, err
	}
	return m, nil
}

// clip makes any text valid UTF-8 of at most limit bytes.
func clip(text string, limit int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "")
	}
	return text
}
