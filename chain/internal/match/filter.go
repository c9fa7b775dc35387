package match

import (
	"bytes"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Filter selects the entries whose [Facts] meet all of its conditions. A zero
// field sets none.
type Filter struct {
	Kinds []string
	// Member is any of [Facts.Members], and Subject any of the three subjects.
	Member, Subject string
	// Observer and Signer are each a subject, or a member for all its subjects.
	Observer, Signer string
	Key              pki.KeyID
	// Topic is a parsed pattern.
	Topic               string
	Agreement           uint64
	Conversation        string
	Digest, DerivedFrom *[32]byte
	Type, Outcome       string
}

// Match reports whether the filter selects the entry.
func (q *Filter) Match(f *Facts) bool {
	members := f.Members()
	return q.Admits(f.Kind) &&
		(q.Member == "" || slices.Contains(members[:], q.Member)) &&
		(q.Subject == "" || q.Subject == f.Observer || q.Subject == f.Signer || q.Subject == f.Subject) &&
		names(q.Observer, f.Observer) && names(q.Signer, f.Signer) &&
		(q.Key == pki.KeyID{} || q.Key == f.Key || q.Key == f.About) &&
		(q.Topic == "" || f.Topic != "" && matchTopic(q.Topic, f.Topic)) &&
		(q.Agreement == 0 || q.Agreement == f.Agreement || q.Agreement == f.Begins) &&
		(q.Type == "" || q.Type == f.Type) &&
		(q.Outcome == "" || q.Outcome == f.Outcome) &&
		q.matchMessage(f.message)
}

// Admits reports whether the filter may select entries of a kind.
func (q *Filter) Admits(kind string) bool { return len(q.Kinds) == 0 || slices.Contains(q.Kinds, kind) }

func names(name, subject string) bool {
	return name == "" || name == subject || name == topic.Owner(subject)
}

// matchTopic takes the wildcards in a decision's resource as ordinary levels.
func matchTopic(pattern, name string) bool {
	return topic.Match(pattern, strings.ReplaceAll(name, "#", "+"))
}

func (q *Filter) matchMessage(m entry.Encoded) bool {
	if m == nil {
		return !q.Exact()
	}
	return (q.Digest == nil || HasDigest(m, q.Digest)) &&
		(q.DerivedFrom == nil || bytes.Equal(m.DerivedFrom(), q.DerivedFrom[:])) &&
		(q.Conversation == "" || q.Conversation == string(m.Conversation()))
}

// Exact reports whether the filter asks for a digest or a conversation, which few
// entries have in common.
func (q *Filter) Exact() bool { return q.Digest != nil || q.DerivedFrom != nil || q.Conversation != "" }

// Coarse reports whether the filter goes by no more than a claim's kind, outcome,
// observer and agreement, and the members that have a part in it.
func (q *Filter) Coarse() bool {
	wholeOwners := q.Topic == "" || q.Topic == "#" || q.Topic == topic.Owner(q.Topic)+"/#"
	return wholeOwners && q.Subject == "" && q.Signer == topic.Owner(q.Signer) && q.Key == pki.KeyID{} && !q.Exact()
}
