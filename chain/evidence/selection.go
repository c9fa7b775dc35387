package evidence

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/match"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Selection is the question that a bundle answers. Its fields mean what they do in
// api.Query. Digests are in hexadecimal.
type Selection struct {
	Since        time.Time `json:"since,omitzero"`
	Until        time.Time `json:"until,omitzero"`
	From         uint64    `json:"from,omitzero"`
	To           uint64    `json:"to,omitzero"`
	Kinds        []string  `json:"kinds,omitempty"`
	Member       string    `json:"member,omitzero"`
	Subject      string    `json:"subject,omitzero"`
	Observer     string    `json:"observer,omitzero"`
	Signer       string    `json:"signer,omitzero"`
	Key          pki.KeyID `json:"key,omitzero"`
	Topic        string    `json:"topic,omitzero"`
	Agreement    uint64    `json:"agreement,omitzero"`
	Conversation string    `json:"conversation,omitzero"`
	Digest       string    `json:"digest,omitzero"`
	DerivedFrom  string    `json:"derived_from,omitzero"`
	Type         string    `json:"type,omitzero"`
	Outcome      string    `json:"outcome,omitzero"`
}

// A Selector applies a selection just as a node would.
type Selector struct {
	Selection
	filter match.Filter
	holder func(pki.KeyID) (string, error)
}

// Selector checks the selection. Holder gives the subject of a registered key, and
// is asked only if the selection depends on who signed.
func (s Selection) Selector(holder func(pki.KeyID) (string, error)) (*Selector, error) {
	f := match.Filter{
		Kinds: s.Kinds, Member: s.Member, Subject: s.Subject, Observer: s.Observer, Signer: s.Signer, Key: s.Key,
		Agreement: s.Agreement, Conversation: s.Conversation, Type: s.Type, Outcome: s.Outcome,
	}
	var errs [3]error
	if s.Topic != "" {
		f.Topic, errs[0] = topic.ParsePattern(s.Topic)
	}
	f.Digest, errs[1] = digest(s.Digest)
	f.DerivedFrom, errs[2] = digest(s.DerivedFrom)
	if s.Member+s.Subject+s.Signer == "" {
		holder = func(pki.KeyID) (string, error) { return "", nil }
	}
	return &Selector{s, f, holder}, errors.Join(errs[:]...)
}

func digest(text string) (*[32]byte, error) {
	if text == "" {
		return nil, nil
	}
	sum, err := hex.DecodeString(text)
	if err != nil || len(sum) != 32 {
		return nil, fmt.Errorf("%.80q is not a digest", text)
	}
	return (*[32]byte)(sum), nil
}

// Selects judges an entry that is proved to be in the log.
func (s *Selector) Selects(index uint64, encoded []byte) (bool, error) {
	_, at := entry.Peek(encoded)
	if index < s.From || s.To != 0 && index >= s.To || at.Before(s.Since) || !s.Until.IsZero() && !at.Before(s.Until) {
		return false, nil
	}
	// Package match reads claims unchecked, and even a quorum's signature is no licence to crash.
	if _, err := entry.Parse(encoded); err != nil {
		return false, fmt.Errorf("entry %d: %w", index, err)
	}
	facts, err := match.Read(match.Logged{Index: index, Bytes: encoded}, s.holder)
	return err == nil && s.filter.Match(&facts), err
}

// Conditions returns the selection in words, as pairs of a name and a value.
func (s Selection) Conditions() (conditions [][2]string) {
	number := func(n uint64) string { return strings.TrimPrefix(strconv.FormatUint(n, 10), "0") }
	var key string
	if s.Key != (pki.KeyID{}) {
		key = s.Key.String()
	}
	for _, c := range [][2]string{
		{"logged at or after", stamp(s.Since)}, {"logged before", stamp(s.Until)},
		{"from entry", number(s.From)}, {"before entry", number(s.To)}, {"kind", strings.Join(s.Kinds, " or ")},
		{"member", s.Member}, {"subject", s.Subject}, {"observer", s.Observer}, {"signer", s.Signer}, {"key", key},
		{"topic", s.Topic}, {"agreement", number(s.Agreement)}, {"conversation", s.Conversation},
		{"digest", s.Digest}, {"derived from", s.DerivedFrom}, {"type", s.Type}, {"outcome", s.Outcome},
	} {
		if c[1] != "" {
			conditions = append(conditions, c)
		}
	}
	return conditions
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}
