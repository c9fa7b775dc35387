package contracts

import (
	"bytes"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Standing returns what the rules find on a message that this key signs for a
// topic, given its member's status and its subject's scope.
func (k KeyTerms) Standing(member Status, patterns []string, onTopic string, now time.Time) entry.Standing {
	s := signer{standing: k.standing(member, now), member: topic.Owner(k.Subject), scope: scope{patterns: patterns}}
	return s.standingOn([]byte(onTopic))
}

// Standing returns what the rules would find on a message logged now.
func (v View) Standing(id pki.KeyID, onTopic string, now time.Time) entry.Standing {
	return newSigners(v, now).standing(id, []byte(onTopic))
}

// validity returns Good, Revoked, Expired or NotYetValid.
func (k KeyTerms) validity(now time.Time) entry.Standing {
	switch {
	case k.Revoked != nil:
		return entry.Revoked
	case !k.NotAfter.IsZero() && !now.Before(k.NotAfter):
		return entry.Expired
	case now.Before(k.NotBefore):
		return entry.NotYetValid
	}
	return entry.Good
}

// standing is the part of a key's standing that holds for every topic.
func (k KeyTerms) standing(member Status, now time.Time) entry.Standing {
	switch validity := k.validity(now); {
	case validity != entry.Good:
		return validity
	case !k.Has(PurposeSign):
		return entry.WrongPurpose
	case member != Active:
		return entry.Suspended
	}
	return entry.Good
}

// signers works out standings at one moment, reading each key and member once.
type signers struct {
	view    View
	now     time.Time
	keys    map[pki.KeyID]*signer
	members map[string]Status
}

type signer struct {
	standing entry.Standing
	member   string
	scope    scope
}

func newSigners(v View, now time.Time) *signers {
	return &signers{view: v, now: now, keys: map[pki.KeyID]*signer{}, members: map[string]Status{}}
}

func (c *signers) standing(id pki.KeyID, onTopic []byte) entry.Standing {
	s := c.keys[id]
	if s == nil {
		s = c.read(id)
		c.keys[id] = s
	}
	return s.standingOn(onTopic)
}

func (c *signers) read(id pki.KeyID) *signer {
	key, registered := c.view.terms(id)
	if !registered {
		return &signer{standing: entry.UnknownKey}
	}
	member := topic.Owner(key.Subject)
	status, known := c.members[member]
	if !known {
		m, _ := c.view.Member(member)
		status, c.members[member] = m.Status, m.Status
	}
	subject, _ := c.view.Subject(key.Subject)
	return &signer{standing: key.standing(status, c.now), member: member, scope: scope{patterns: subject.Scope}}
}

func (s *signer) standingOn(t []byte) entry.Standing {
	if s.standing != entry.Good {
		return s.standing
	}
	if owner, _, _ := bytes.Cut(t, []byte("/")); string(owner) != s.member || !s.scope.holds(t) {
		return entry.NoRight
	}
	return entry.Good
}

// A scope matches topics against a subject's patterns, each topic once.
type scope struct {
	patterns []string // none means every topic
	seen     map[string]bool
}

func (s *scope) holds(t []byte) bool {
	if len(s.patterns) == 0 {
		return true
	}
	held, known := s.seen[string(t)]
	if !known {
		name := string(t)
		held = slices.ContainsFunc(s.patterns, func(pattern string) bool { return topic.Match(pattern, name) })
		if s.seen == nil {
			s.seen = map[string]bool{}
		}
		s.seen[name] = held
	}
	return held
}
