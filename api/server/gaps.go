package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// Bounds on the memory of a report on gaps, and on the detail in any report.
const (
	maxStreams  = 50_000
	maxRuns     = 2_000_000
	maxExamples = 100
)

type streamID struct {
	observer, topic string
	key             pki.KeyID
	run             pki.RunID
}

// A sequence collects numbers as runs, so one that arrives in order takes no room.
type sequence struct {
	stream api.Stream
	runs   []api.Range
}

func (a *API) gaps(ctx context.Context, c *call, in *struct {
	Topic    string    `query:"topic" doc:"A topic or a pattern"`
	Observer string    `query:"observer" doc:"A subject, or a member for all its subjects"`
	Since    time.Time `query:"since" doc:"By the ledger's time"`
	Until    time.Time `query:"until" doc:"Not included"`
}) (*reply[wire.List[api.Stream]], error) {
	s, err := a.published(c, in.Topic, in.Observer, params.Bounds{Since: in.Since, Until: in.Until})
	if err != nil {
		return nil, err
	}
	byID, runs := map[streamID]*sequence{}, 0
	var inOrder []*sequence
	err = s.eachPublished(ctx, func(f *chain.Facts, e *entry.Entry) error {
		// Anyone can write a header, so a false one neither fills a gap nor starts a stream.
		if e.Standing != entry.Good || e.Message.Checked == entry.CheckedFalse {
			return nil
		}
		m := e.Message
		id := streamID{e.Observer, m.Topic, m.Signature.Key, m.Signature.Run}
		seq := byID[id]
		if seq == nil {
			seq = &sequence{stream: api.Stream{Observer: id.observer, Subject: f.Signer, Key: id.key, Run: id.run, Topic: id.topic}}
			byID[id], inOrder = seq, append(inOrder, seq)
		}
		if m.Checked == entry.Unchecked {
			seq.stream.Unchecked++
		}
		if runs += seq.add(m.Signature.Seq, m.Redelivered); runs > maxRuns || len(byID) > maxStreams {
			return tooWide("a report holds at most %d streams and %d breaks in them; give a topic, an observer or a shorter time", maxStreams, maxRuns)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	streams := make([]api.Stream, len(inOrder))
	for i, seq := range inOrder {
		streams[i] = seq.report(s.span.From == 0)
	}
	return listOf(streams), nil
}

// add returns how many runs it began.
func (s *sequence) add(number uint64, redelivered bool) int {
	s.stream.Seen++
	if redelivered {
		s.stream.Redelivered++
	}
	if last := len(s.runs) - 1; last >= 0 && number > 0 && s.runs[last].Last == number-1 {
		s.runs[last].Last = number
		return 0
	}
	s.runs = append(s.runs, api.Range{First: number, Last: number})
	return 1
}

// report counts the numbers before the first as missing only if the window
// begins with the log. Otherwise they may have been logged earlier.
func (s *sequence) report(fromStart bool) api.Stream {
	slices.SortFunc(s.runs, func(a, b api.Range) int { return cmp.Compare(a.First, b.First) })
	r := s.stream
	r.First, r.Last = s.runs[0].First, s.runs[0].Last
	missing := func(first, last uint64) {
		r.Missing += last - first + 1
		r.Gaps = addRange(r.Gaps, first, last)
	}
	if fromStart && r.First > 1 {
		missing(1, r.First-1)
	}
	for _, run := range s.runs[1:] {
		if run.First <= r.Last {
			last := min(run.Last, r.Last)
			r.Repeats += last - run.First + 1
			r.Repeated = addRange(r.Repeated, run.First, last)
		} else if run.First-r.Last > 1 {
			missing(r.Last+1, run.First-1)
		}
		r.Last = max(r.Last, run.Last)
	}
	return r
}

// addRange takes ranges in order of their first numbers, and joins those that touch.
func addRange(ranges []api.Range, first, last uint64) []api.Range {
	if n := len(ranges) - 1; n >= 0 && (first <= ranges[n].Last || first-ranges[n].Last == 1) {
		ranges[n].Last = max(ranges[n].Last, last)
	} else if len(ranges) < maxExamples {
		ranges = append(ranges, api.Range{First: first, Last: last})
	}
	return ranges
}
