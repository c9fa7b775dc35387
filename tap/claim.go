package tap

import (
	"crypto/sha256"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/cxl"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// claim returns what an observer logs about a message, with the circumstances in
// fields. Only the keyring, which may be nil, can make it fail: no message can.
func claim(keys *privacy.Keyring, onTopic string, body []byte, detached string, seen time.Time, fields entry.Fields) (*entry.Message, error) {
	m := &entry.Message{Digest: sha256.Sum256(body), Size: uint64(len(body)), Seen: seen, Topic: onTopic, Fields: fields}
	// A signature that cannot be parsed is claimed as none. A verifier names the fault.
	payload := body
	if signed, err := pki.ParseMessage(body, detached); err == nil {
		m.Signature, payload = entry.SignatureOf(signed), signed.Payload
	}
	m.Conversation = cxl.Conversation(payload)
	for _, field := range []*string{&m.BrokerUser, &m.Vhost, &m.Queue} {
		*field = clip(*field, entry.MaxField)
	}
	if err := keys.Conceal(m); err != nil {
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
