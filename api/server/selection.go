package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// filterOf refuses what no entry could meet, so that a slip does not pass for an empty answer.
func filterOf(c params.Conditions) (f chain.Filter, err error) {
	f = chain.Filter{
		Kinds: c.Kind, Member: c.Member, Subject: c.Subject, Observer: c.Observer, Signer: c.Signer,
		Agreement: c.Agreement, Conversation: c.Conversation, Type: c.Type, Outcome: c.Outcome,
	}
	check := func(name, value string, read func(string) error) {
		if value != "" && err == nil {
			if fault := read(value); fault != nil {
				err = badRequest("%s: %v", name, fault)
			}
		}
	}
	for _, kind := range c.Kind {
		check("kind", cmp.Or(kind, ","), oneOf(chain.Kinds()))
	}
	check("member", c.Member, topic.CheckMember)
	check("subject", c.Subject, topic.CheckSubject)
	check("observer", c.Observer, topic.CheckSubject)
	check("signer", c.Signer, topic.CheckSubject)
	check("key", c.Key, func(text string) error { return f.Key.UnmarshalText([]byte(text)) })
	check("topic", c.Topic, func(text string) (err error) {
		f.Topic, err = topic.ParsePattern(text)
		return err
	})
	check("digest", c.Digest, digestInto(&f.Digest))
	check("derived_from", c.DerivedFrom, digestInto(&f.DerivedFrom))
	check("type", c.Type, oneOf(contracts.Types()))
	check("outcome", c.Outcome, checkOutcome)
	return f, err
}

func oneOf(names []string) func(string) error {
	return func(name string) error {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%.80q is none of %s", name, strings.Join(names, ", "))
		}
		return nil
	}
}

func digestInto(digest **[32]byte) func(string) error {
	return func(text string) error {
		*digest = new([32]byte)
		return (*wire.Digest)(*digest).UnmarshalText([]byte(text))
	}
}

func checkOutcome(name string) error {
	if _, isCode := contracts.ParseCode(name); isCode {
		return nil
	}
	outcomes := []string{"permit", "deny"}
	for s := entry.Unsigned; s <= entry.NoRight; s++ {
		outcomes = append(outcomes, s.String())
	}
	if err := oneOf(outcomes)(name); err != nil {
		return fmt.Errorf("%w, nor a statement's code such as ok", err)
	}
	return nil
}

// A selection is the part of the log that a request asks about and may see.
type selection struct {
	*viewer
	filter chain.Filter
	within *chain.Reader
	span   chain.Span
	// size is that of the checkpoint under which it was made.
	size uint64
	// raw adds the encoded entries to a page.
	raw bool
}

func (a *API) selection(c *call, conditions params.Conditions, b params.Bounds) (*selection, error) {
	head, err := a.node.Checkpoint()
	if err != nil {
		return nil, err
	}
	return a.selectionUnder(head.Size, c, conditions, b)
}

func (a *API) selectionUnder(size uint64, c *call, conditions params.Conditions, b params.Bounds) (s *selection, err error) {
	s = &selection{viewer: a.viewer(c), size: size}
	if s.filter, err = filterOf(conditions); err != nil {
		return nil, err
	}
	if s.span, err = a.span(b, size); err != nil {
		return nil, err
	}
	// The state is read after the checkpoint, so it knows every agreement under that.
	s.within, err = s.reader()
	return s, err
}

func (a *API) span(b params.Bounds, size uint64) (s chain.Span, err error) {
	switch {
	case !b.Until.IsZero() && !b.Since.Before(b.Until):
		return s, badRequest("since must be before until")
	case b.To != 0 && b.From > b.To:
		return s, badRequest("from must not be after to")
	}
	s.To = min(cmp.Or(b.To, size), size)
	s.From = min(b.From, s.To)
	if !b.Until.IsZero() {
		s.To, err = a.node.IndexWithin(b.Until, s.From, s.To)
	}
	if !b.Since.IsZero() && err == nil {
		s.From, err = a.node.IndexWithin(b.Since, s.From, s.To)
	}
	return s, err
}

// takes reports whether an entry is selected and visible.
func (s *selection) takes(f *chain.Facts) (bool, error) {
	if !s.filter.Match(f) {
		return false, nil
	}
	return s.sees(f)
}

// errFull is how the callback of a walk ends it after the entry in hand.
var errFull = errors.New("there is no room for more")

// walk calls take for each selected entry, and reads at most budget entries. It
// returns what is left of the span, which is nothing if it reached the end.
func (s *selection) walk(ctx context.Context, budget int, take func(*chain.Facts) error) (rest chain.Span, err error) {
	rest, read := s.span, 0
	var f chain.Facts
	for logged, err := range s.node.Candidates(&s.filter, s.within, s.span) {
		if err == nil && read%1024 == 0 {
			err = ctx.Err()
		}
		if err != nil {
			return rest, err
		}
		if rest.Newest {
			rest.To = logged.Index
		} else {
			rest.From = logged.Index + 1
		}
		if f, err = s.node.Facts(logged); err != nil {
			return rest, err
		}
		taken, err := s.takes(&f)
		if taken && err == nil {
			err = take(&f)
		}
		if read++; errors.Is(err, errFull) || err == nil && read == budget {
			return rest, nil
		} else if err != nil {
			return rest, err
		}
	}
	return chain.Span{From: s.span.To, To: s.span.To}, nil
}

// maxReportScan bounds the entries that are read for a report or a count.
const maxReportScan = 10_000_000

// all walks the whole span. A report on part of its window would look like a clean
// one, so it fails if that takes too much reading.
func (s *selection) all(ctx context.Context, take func(*chain.Facts) error) error {
	rest, err := s.walk(ctx, maxReportScan, take)
	if err == nil && rest.From < rest.To {
		return tooWide("the answer takes reading more than %d entries; ask about a shorter time, or narrow the filter", maxReportScan)
	}
	return err
}

// published selects the messages of a report.
func (a *API) published(c *call, pattern, observer string, b params.Bounds) (*selection, error) {
	return a.selection(c, params.Conditions{Kind: []string{api.KindMessage}, Topic: pattern, Observer: observer}, b)
}

// eachPublished calls take for every selected message that is not a delivery.
func (s *selection) eachPublished(ctx context.Context, take func(*chain.Facts, *entry.Entry) error) error {
	return s.all(ctx, func(f *chain.Facts) error {
		e, err := entry.Parse(f.Bytes)
		if err != nil || e.Message.Delivery {
			return err
		}
		return take(f, e)
	})
}
