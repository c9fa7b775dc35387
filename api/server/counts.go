package server

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// maxCells bounds the counts by group, over all buckets.
const maxCells = 20_000

// groupings name an entry's group. Those that are coarse treat all of a [chain.Lot] alike.
var groupings = map[string]struct {
	coarse bool
	of     func(*chain.Facts) string
}{
	"":         {true, nil},
	"kind":     {true, func(f *chain.Facts) string { return f.Kind }},
	"outcome":  {true, func(f *chain.Facts) string { return f.Outcome }},
	"observer": {true, func(f *chain.Facts) string { return f.Observer }},
	"owner":    {true, func(f *chain.Facts) string { return topic.Owner(f.Topic) }},
	"signer":   {false, func(f *chain.Facts) string { return f.Signer }},
	"topic":    {false, func(f *chain.Facts) string { return f.Topic }},
	"agreement": {true, func(f *chain.Facts) string {
		if f.Agreement == 0 {
			return ""
		}
		return strconv.FormatUint(f.Agreement, 10)
	}},
}

func (a *API) counts(ctx context.Context, c *call, in *struct {
	params.Conditions
	params.Bounds
	Step string `query:"step" maxLength:"20" doc:"second, minute, hour, day, week, month, year, or a time that divides a day, such as 15m. By default, the shortest round one that gives at most 100 buckets"`
	Zone string `query:"zone" maxLength:"64" default:"UTC" doc:"The IANA name of the zone in which days begin"`
	By   string `query:"by" enum:"kind,outcome,observer,owner,agreement,signer,topic" doc:"Split each count by this. The owner is the topic's"`
}) (*reply[api.Counts], error) {
	s, err := a.selection(c, in.Conditions, in.Bounds)
	if err != nil {
		return nil, err
	}
	since, until, err := s.period(in.Bounds)
	if err != nil {
		return nil, err
	}
	counts, err := divide(since, until, in.Step, in.Zone)
	if err != nil {
		return nil, err
	}
	counts.Size = s.size
	err = s.count(ctx, &counts, in.By)
	return replyWith(counts), err
}

// period returns times between which the whole selection lies.
func (s *selection) period(b params.Bounds) (since, until time.Time, err error) {
	since, until = b.Since, cmp.Or(b.Until, s.node.Now().Add(time.Millisecond))
	if since.IsZero() {
		since, err = timeAt(s.node, min(s.span.From, s.size-1))
	}
	return since, until, err
}

func timeAt(node *chain.Node, index uint64) (time.Time, error) {
	f, err := factsAt(node, index)
	_, at := entry.Peek(f.Bytes)
	return at, err
}

// count fills in the buckets: from the index's own counts if they can tell, and
// otherwise by reading.
func (s *selection) count(ctx context.Context, counts *api.Counts, by string) error {
	if len(counts.Buckets) == 0 {
		return nil
	}
	cuts := make([]uint64, len(counts.Buckets)+1)
	cuts[0], cuts[len(cuts)-1] = s.span.From, s.span.To
	if err := s.cut(cuts, counts.Buckets); err != nil {
		return err
	}
	grouping, cells := groupings[by], 0
	add := func(lot chain.Lot) error {
		for _, t := range []*api.Tally{&counts.Tally, &counts.Buckets[lot.Part].Tally} {
			if t.Count += lot.Count; grouping.of != nil {
				if t.By == nil {
					t.By = map[string]uint64{}
				}
				cells -= len(t.By)
				t.By[grouping.of(lot.Facts)] += lot.Count
				cells += len(t.By)
			}
		}
		if cells > maxCells {
			return tooWide("the answer would hold more than %d counts; give a longer step or narrow the filter", maxCells)
		}
		return nil
	}
	if grouping.coarse && s.filter.Coarse() {
		return s.census(ctx, cuts, add)
	}
	return s.all(ctx, func(f *chain.Facts) error {
		after, _ := slices.BinarySearch(cuts, f.Index+1)
		return add(chain.Lot{Facts: f, Part: after - 1, Count: 1})
	})
}

// cut finds where each bucket begins in the log, given the first cut and the last.
// Halving the buckets keeps each search to a short span.
func (s *selection) cut(cuts []uint64, buckets []api.Bucket) (err error) {
	middle := len(buckets) / 2
	if middle == 0 {
		return nil
	}
	if cuts[middle], err = s.node.IndexWithin(buckets[middle].Start, cuts[0], cuts[len(buckets)]); err != nil {
		return err
	}
	if err := s.cut(cuts[:middle+1], buckets[:middle]); err != nil {
		return err
	}
	return s.cut(cuts[middle:], buckets[middle:])
}

func (s *selection) census(ctx context.Context, cuts []uint64, add func(chain.Lot) error) error {
	var judged *chain.Facts
	var taken bool
	for lot, err := range s.node.Census(s.filter.Kinds, cuts) {
		if err = cmp.Or(err, ctx.Err()); err == nil && lot.Facts != judged {
			judged = lot.Facts
			taken, err = s.takes(judged)
		}
		if err == nil && taken {
			err = add(lot)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
