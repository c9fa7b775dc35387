package wire

import (
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Rank says how well a sighting suits a lookup. Anyone may log any claim, so
// the first sighting is not always the one that does a message justice.
type Rank int

// The ranks, worst first.
const (
	// Unfit is another message's sighting.
	Unfit Rank = iota
	// Elsewhere is a signed message on another topic than the one asked for.
	Elsewhere
	// Alike is on the right topic, of other bytes with the same canonical form.
	Alike
	// Poor is on the right topic, with a key that was not in good standing.
	Poor
	// Fair is a good signature's sighting, where no signature was asked for.
	Fair
	// Best cannot be improved on.
	Best
)

// Rank judges a message entry. Nodes choose by it, and clients check by it.
func (l *Lookup) Rank(e *entry.Entry) Rank {
	m := e.Message
	keyed := l.keyedFor(m)
	plain := l.Digest != nil && m.Digest == *l.Digest
	exact := plain || keyed != nil && m.Keyed.Digest && m.Digest == keyed.Digest
	if !exact && !l.alike(m, keyed) || !l.Admits(e) {
		return Unfit
	}
	onTopic := l.Topic == "" || m.Topic == l.Topic || keyed != nil && m.Topic == mix(l.Topic, keyed.Topic, m.Keyed.Levels)
	if l.Signature == nil {
		switch {
		case !onTopic:
			return Unfit
		case !exact:
			return Alike
		case e.Standing == entry.Unsigned:
			return Best
		case e.Standing == entry.Good:
			return Fair
		}
		return Poor
	}
	switch {
	case m.Signature == nil || *m.Signature != *l.Signature.Claim():
		return Unfit
	// Without the secret, a concealed topic may or may not be the right one.
	case !onTopic:
		return Elsewhere
	case e.Standing == entry.Good:
		return Best
	}
	return Poor
}

func (l *Lookup) alike(m *entry.Message, keyed *Keyed) bool {
	is := func(d *Digest) bool { return d != nil && *d == *m.Canonical }
	return l.Signature == nil && m.Canonical != nil && (is(l.Canonical) || keyed != nil && m.Keyed.Digest && is(keyed.Canonical))
}

func (l *Lookup) keyedFor(m *entry.Message) *Keyed {
	for i := range l.Keyed {
		if m.Keyed != nil && m.Keyed.Secret == l.Keyed[i].Secret {
			return &l.Keyed[i]
		}
	}
	return nil
}

// mix returns the plain topic with the chosen levels taken from its keyed form.
func mix(plain, keyed string, levels uint32) string {
	parts, concealed := strings.Split(plain, "/"), strings.Split(keyed, "/")
	for i := range min(len(parts), len(concealed)) {
		if levels>>i&1 != 0 {
			parts[i] = concealed[i]
		}
	}
	return topic.FromWire(strings.Join(parts, "/"))
}

// Claim returns the signature as a claim holds it. Nil stays nil.
func (s *Signature) Claim() *entry.Signature {
	if s == nil {
		return nil
	}
	return &entry.Signature{Key: s.Key, Run: s.Run, Seq: s.Seq, Hash: s.Hash}
}
