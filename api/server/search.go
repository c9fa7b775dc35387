package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
)

// Bounds on one pass over one group of queries.
const (
	// maxCandidates bounds the sightings that are weighed.
	maxCandidates = 100_000
	// maxPassedOver bounds those of other observers than the one asked for.
	maxPassedOver = 10_000_000
)

// A search looks for the first sighting of the best rank.
type search struct {
	node   *chain.Node
	lookup *wire.Lookup
	// cut is set once a pass has left sightings unread.
	cut bool

	// The best sighting so far.
	rank  wire.Rank
	index uint64
}

// conclusive reports whether the best sighting may be given as the answer. One
// that tells against a message may not, if a better one could be unread.
func (s *search) conclusive() bool { return !s.cut || s.rank >= wire.Fair || s.rank == wire.Alike }

// scan makes one pass over the log from an index.
func (s *search) scan(ctx context.Context, from uint64) error {
	if err := s.scanExact(ctx, from); err != nil || s.rank >= wire.Alike || s.lookup.Signature != nil {
		return err
	}
	// The canonical form may itself have been logged very often, with no canonical
	// digest. Leaving those sightings unread casts no doubt on the answer.
	defer func(cut bool) { s.cut = cut }(s.cut)
	var queries []chain.Query
	for _, keyed := range s.lookup.Keyed {
		if keyed.Canonical != nil {
			queries = append(queries, chain.Query{Digest: (*[32]byte)(keyed.Canonical), From: from})
		}
	}
	if l := s.lookup; l.Canonical != nil {
		plain := chain.Query{Digest: (*[32]byte)(l.Canonical), From: from}
		if len(l.Keyed) == 0 { // else a concealed topic may be the right one
			plain.Topic = l.Topic
		}
		queries = append(queries, plain)
	}
	return s.weigh(ctx, wire.Alike, queries...)
}

// scanExact looks for the very bytes. Each group of queries has a
// budget of its own, so false sightings in one cannot hide the true one in another.
func (s *search) scanExact(ctx context.Context, from uint64) error {
	l := s.lookup
	anywhere := chain.Query{Digest: (*[32]byte)(l.Digest), Signature: l.Signature.Claim(), From: from}
	if l.Digest != nil && l.Topic != "" {
		onTopic := anywhere
		onTopic.Topic = l.Topic
		if err := s.weigh(ctx, wire.Best, onTopic); err != nil {
			return err
		}
	}
	keyed := make([]chain.Query, len(l.Keyed))
	for i := range keyed {
		keyed[i] = anywhere
		keyed[i].Digest = (*[32]byte)(&l.Keyed[i].Digest)
	}
	if err := s.weigh(ctx, wire.Best, keyed...); err != nil || l.Digest == nil {
		return err
	}
	switch {
	case l.Topic == "" || len(keyed) > 0: // a concealed topic may be the right one
		return s.weigh(ctx, wire.Best, anywhere)
	case l.Signature != nil && s.rank == wire.Unfit:
		return s.weigh(ctx, wire.Elsewhere, anywhere)
	}
	return nil
}

// weigh reads each query up to its first sighting whose rank is enough.
func (s *search) weigh(ctx context.Context, enough wire.Rank, queries ...chain.Query) error {
	weighed, passedOver := 0, 0
	for _, q := range queries {
		for logged, err := range s.node.Find(q) {
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				return err
			}
			if s.rank == wire.Best && logged.Index >= s.index {
				break
			}
			if weighed == maxCandidates || passedOver == maxPassedOver {
				s.cut = true
				return nil
			}
			if observer, _, _ := entry.Observed(logged.Bytes); !wire.Names(s.lookup.Observer, string(observer)) {
				passedOver++
				continue
			}
			weighed++
			e, err := entry.Parse(logged.Bytes)
			if err != nil {
				return err
			}
			rank := s.lookup.Rank(e)
			if rank > s.rank || rank == s.rank && logged.Index < s.index {
				s.rank, s.index = rank, logged.Index
			}
			if rank >= enough {
				break
			}
		}
	}
	return nil
}
