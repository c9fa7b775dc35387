package search

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A term is the key of something that many entries may have in common. Its hash is
// quick and not cryptographic: a collision only makes a search read more, as anyone
// can by logging on the topic in question.
type term uint64

// What a term is a term of.
const (
	ofKind = iota + 1
	ofOutcome
	ofType
	ofMember
	ofSubject
	ofObserver
	ofSigner
	ofKey
	ofAgreement
	ofTopic
	ofPrefix
	ofLevel // and on, by depth
)

// maxDepth bounds the levels of a topic that have terms of their own.
const maxDepth = 8

// termOf sets the lowest bit, which no other key has.
func termOf(label int, text string) term {
	const spread = 0x9e3779b97f4a7c15
	return term(xxhash.Sum64String(text)^uint64(label)*spread) | 1
}

func agreementTerm(id uint64) term { return termOf(ofAgreement, strconv.FormatUint(id, 10)) }

var anyAgreement = termOf(ofAgreement, "")

// appendTerms appends an entry's terms, some of them twice.
func appendTerms(terms []term, f *Facts) []term {
	put := func(label int, texts ...string) {
		for _, text := range texts {
			if text != "" {
				terms = append(terms, termOf(label, text))
			}
		}
	}
	members := f.Members()
	put(ofKind, f.Kind)
	put(ofOutcome, f.Outcome)
	put(ofType, f.Type)
	put(ofMember, members[:]...)
	put(ofSubject, f.Observer, f.Signer, f.Subject)
	put(ofObserver, f.Observer, topic.Owner(f.Observer))
	put(ofSigner, f.Signer, topic.Owner(f.Signer))
	for _, id := range [...]pki.KeyID{f.Key, f.About} {
		if id != (pki.KeyID{}) {
			put(ofKey, string(id[:]))
		}
	}
	for _, id := range [...]uint64{f.Agreement, f.Begins} {
		if id != 0 {
			terms = append(terms, agreementTerm(id), anyAgreement)
		}
	}
	put(ofTopic, f.Topic)
	for depth, rest, more := 0, f.Topic, f.Topic != ""; more && depth < maxDepth; depth++ {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		terms = append(terms, termOf(ofLevel+depth, level))
		if more {
			terms = append(terms, termOf(ofPrefix, f.Topic[:len(f.Topic)-len(rest)-1]))
		}
	}
	return terms
}

// A condition holds for an entry that has a term of each of its clauses.
type condition [][]term

// conditionOf returns one that holds for all that the filter selects and the reader, if
// there is one, may see. It may hold for more.
func conditionOf(q *Filter, r *Reader) (c condition) {
	need := func(label int, text string) {
		if text != "" {
			c = append(c, []term{termOf(label, text)})
		}
	}
	if q.Topic != "" {
		c = append(c, patternCondition(q.Topic)...)
	}
	if q.Key != (pki.KeyID{}) {
		need(ofKey, string(q.Key[:]))
	}
	if q.Agreement != 0 {
		c = append(c, []term{agreementTerm(q.Agreement)})
	}
	need(ofSubject, q.Subject)
	need(ofSigner, q.Signer)
	need(ofObserver, q.Observer)
	need(ofMember, q.Member)
	need(ofType, q.Type)
	need(ofOutcome, q.Outcome)
	if len(q.Kinds) > 0 {
		c = append(c, kindTerms(q.Kinds...))
	}
	if r != nil {
		c = append(c, r.terms(q))
	}
	return c
}

func kindTerms(kinds ...string) (terms []term) {
	for _, kind := range kinds {
		terms = append(terms, termOf(ofKind, kind))
	}
	return terms
}

func patternCondition(pattern string) (c condition) {
	levels := strings.Split(pattern, "/")
	fixed := 0
	for fixed < len(levels) && levels[fixed] != "+" && levels[fixed] != "#" {
		fixed++
	}
	prefix := strings.Join(levels[:min(fixed, maxDepth)], "/")
	switch {
	case fixed == len(levels):
		return condition{{termOf(ofTopic, pattern)}}
	case fixed > 0:
		// A final # also stands for no level at all.
		c = condition{{termOf(ofPrefix, prefix), termOf(ofTopic, prefix)}}
	default:
		c = condition{kindTerms(entry.KindMessage.String(), entry.KindDecision.String())}
	}
	for depth := fixed; depth < min(len(levels), maxDepth); depth++ {
		if level := levels[depth]; level != "+" && level != "#" {
			c = append(c, []term{termOf(ofLevel+depth, level)})
		}
	}
	return c
}

// A Reader sees the claims in which its member has a part, and those under some
// agreements.
type Reader struct {
	Member     string
	Agreements []uint64
	// More is set if it may see agreements that are not listed.
	More bool
}

// terms returns some of which each selected entry that the reader may see has one.
func (r *Reader) terms(q *Filter) []term {
	terms := []term{termOf(ofMember, r.Member)}
	for _, id := range r.Agreements {
		terms = append(terms, agreementTerm(id))
	}
	if r.More {
		terms = append(terms, anyAgreement)
	}
	for _, kind := range singleKinds {
		if q.Admits(kind) {
			terms = append(terms, kindTerms(kind)...)
		}
	}
	return terms
}
