package server

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

const (
	// maxCompared bounds the distinct messages in a comparison.
	maxCompared = 1_000_000
	// slack is how far outside the window a counterpart may have been logged.
	slack = 30 * time.Second
)

// A tally counts one observer's sightings of one message on one topic.
type tally struct {
	// firm are in the window and not marked as redelivered; all has the rest too.
	firm, all uint32
	// first is the index of the first in the window, or zero.
	first uint64
}

// unmatched returns how many of t's sightings the other observer cannot account
// for. A redelivery may be a message's only sighting, or a repeat of one.
func (t tally) unmatched(other tally) uint64 {
	certain := t.firm
	if t.first != 0 {
		certain = max(certain, 1)
	}
	return uint64(certain - min(certain, other.all))
}

func (a *API) compare(ctx context.Context, c *call, in *struct {
	A     string    `query:"a" required:"true" doc:"An observer: a subject, or a member for all its subjects"`
	B     string    `query:"b" required:"true" doc:"The other observer"`
	Topic string    `query:"topic" doc:"A topic or a pattern"`
	Since time.Time `query:"since" doc:"By the ledger's time"`
	Until time.Time `query:"until" doc:"Not included"`
}) (*reply[api.Comparison], error) {
	sides := [2]api.Side{{Observer: in.A}, {Observer: in.B}}
	for _, side := range sides {
		if err := topic.CheckSubject(side.Observer); err != nil {
			return nil, badRequest("an observer: %v", err)
		}
	}
	if in.A == in.B {
		return nil, badRequest("name two different observers")
	}
	w := params.Bounds{Since: in.Since, Until: in.Until}
	inner, err := a.published(c, in.Topic, "", w)
	if err != nil {
		return nil, err
	}
	outer, err := a.published(c, in.Topic, "", widened(w, slack))
	if err != nil {
		return nil, err
	}
	tallies, err := count(ctx, &sides, inner, outer)
	if err != nil {
		return nil, err
	}
	for i := range sides {
		var lone []uint64
		for _, t := range tallies {
			if n := t[i].unmatched(t[1-i]); n > 0 {
				sides[i].Unmatched += n
				lone = append(lone, t[i].first)
			}
		}
		slices.Sort(lone)
		if sides[i].Examples, err = a.describeAll(lone[:min(len(lone), maxExamples)]); err != nil {
			return nil, err
		}
	}
	return replyWith(api.Comparison{A: sides[0], B: sides[1]}), nil
}

func widened(w params.Bounds, by time.Duration) params.Bounds {
	if !w.Since.IsZero() {
		w.Since = w.Since.Add(-by)
	}
	if !w.Until.IsZero() {
		w.Until = w.Until.Add(by)
	}
	return w
}

// count tallies both observers' sightings by a hash of digest and topic.
func count(ctx context.Context, sides *[2]api.Side, inner, outer *selection) (map[[32]byte][2]tally, error) {
	tallies := map[[32]byte][2]tally{}
	return tallies, outer.eachPublished(ctx, func(f *chain.Facts, e *entry.Entry) error {
		side, ok := sideOf(sides, e.Observer)
		if !ok {
			return nil
		}
		id := sha256.Sum256(append(e.Message.Digest[:], e.Message.Topic...))
		both := tallies[id]
		t := &both[side]
		t.all++
		if inner.span.From <= f.Index && f.Index < inner.span.To {
			sides[side].Seen++
			if t.first == 0 {
				t.first = f.Index
			}
			if !e.Message.Redelivered {
				t.firm++
			}
		}
		if tallies[id] = both; len(tallies) > maxCompared {
			return tooWide("a comparison holds at most %d different messages; give a topic or a shorter time", maxCompared)
		}
		return nil
	})
}

// sideOf lets a subject be compared with the rest of its own member.
func sideOf(sides *[2]api.Side, observer string) (int, bool) {
	side := slices.IndexFunc(sides[:], func(s api.Side) bool { return s.Observer == observer })
	if side < 0 {
		side = slices.IndexFunc(sides[:], func(s api.Side) bool { return wire.Names(s.Observer, observer) })
	}
	return side, side >= 0
}

func (a *API) describeAll(indexes []uint64) ([]api.Entry, error) {
	all := make([]api.Entry, len(indexes))
	for i, index := range indexes {
		f, err := factsAt(a.node, index)
		if err == nil {
			all[i], err = describe(&f)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
