package cxl

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Conversation returns the id to log for the conversation that body belongs to,
// or "" if body is not a valid CXL message or names no conversation. Most other
// bodies are turned away by their first few bytes, with no allocation.
func Conversation(body []byte) string {
	if !opensWithField(body) {
		return ""
	}
	m, err := Parse(body)
	if err != nil {
		return ""
	}
	return LoggedID(m.ConversationID)
}

// LoggedID returns a conversation's id as the ledger holds it: unchanged, or as
// "sha256:" and its hash in hexadecimal if it is too long for an entry.
func LoggedID(id string) string {
	if len(id) <= entry.MaxField {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// opensWithField reports whether body could be an object whose first member is
// one of CXL's. No others are allowed, so one is enough to tell.
func opensWithField(body []byte) bool {
	const (
		space   = " \t\r\n"
		longest = len(`conversation-id"`)
	)
	rest := bytes.TrimPrefix(body, byteOrderMark)
	for _, want := range []byte(`{"`) {
		if rest = bytes.TrimLeft(rest, space); len(rest) == 0 || rest[0] != want {
			return false
		}
		rest = rest[1:]
	}
	name, _, _ := bytes.Cut(rest[:min(len(rest), longest)], []byte(`"`))
	switch string(name) {
	case "act", "sender", "receiver", "reply-to", "language", "encoding", "ontology",
		"protocol", "content", "conversation-id", "reply-with", "in-reply-to", "reply-by":
		return true
	}
	return bytes.IndexByte(name, '\\') >= 0 // An escape could spell any of them.
}
