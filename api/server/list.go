package server

import (
	"context"
	"iter"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// maxPageScan bounds the entries that are read for one page.
const maxPageScan = 100_000

// A window is a span of the ledger's time. A zero time sets no bound.
type window struct{ Since, Until time.Time }

// A selection is the part of the log that a request asks about and may see.
type selection struct {
	*viewer
	from, to uint64
	kind     entry.Kind
	// pattern and observer select everything when empty.
	pattern, observer string
}

func (a *API) selection(c *call, kind entry.Kind, w window, pattern, observer string) (*selection, error) {
	head, err := a.node.Checkpoint()
	if err != nil {
		return nil, err
	}
	s := &selection{viewer: a.viewer(c), to: head.Size, kind: kind, observer: observer}
	if pattern != "" {
		if s.pattern, err = topic.ParsePattern(pattern); err != nil {
			return nil, badRequest("%v", err)
		}
	}
	if observer != "" {
		if err := topic.CheckSubject(observer); err != nil {
			return nil, badRequest("the observer: %v", err)
		}
	}
	if !w.Until.IsZero() {
		if !w.Since.Before(w.Until) {
			return nil, badRequest("since must be before until")
		}
		if s.to, err = a.node.IndexAt(w.Until); err != nil {
			return nil, err
		}
	}
	if !w.Since.IsZero() {
		s.from, err = a.node.IndexAt(w.Since)
	}
	s.from = min(s.from, s.to)
	return s, err
}

// take returns the entry if it is selected and visible, and otherwise nil.
func (s *selection) take(encoded []byte) (*entry.Entry, error) {
	observer, _, claim := entry.Observed(encoded)
	if claim == nil || claim.Kind() != s.kind || !wire.Names(s.observer, string(observer)) ||
		s.pattern != "" && !topic.Match(s.pattern, string(claim.Topic())) {
		return nil, nil
	}
	if visible, err := s.sees(encoded); !visible || err != nil {
		return nil, err
	}
	return entry.Parse(encoded)
}

// page reads candidates until the page is full or the scan's bound is reached.
func page[T any](ctx context.Context, s *selection, candidates iter.Seq2[chain.Logged, error], limit int, describe func(uint64, *entry.Entry) (T, bool)) (*reply[wire.Page[T]], error) {
	p, read := wire.Page[T]{Items: []T{}}, 0
	for logged, err := range candidates {
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return nil, err
		}
		if logged.Index >= s.to {
			break
		}
		if read++; read > maxPageScan || len(p.Items) == limit {
			p.Next = logged.Index
			break
		}
		e, err := s.take(logged.Bytes)
		if err != nil {
			return nil, err
		}
		if e == nil {
			continue
		}
		if item, ok := describe(logged.Index, e); ok {
			p.Items = append(p.Items, item)
		}
	}
	return replyWith(p), nil
}

func (a *API) sightings(ctx context.Context, c *call, in *struct {
	Digest       string    `query:"digest" doc:"SHA-256 in hexadecimal"`
	Conversation string    `query:"conversation" maxLength:"255"`
	Agreement    uint64    `query:"agreement" doc:"Only those that name this agreement"`
	Topic        string    `query:"topic" doc:"A topic or a pattern"`
	Observer     string    `query:"observer" doc:"A subject, or a member for all its subjects"`
	Since        time.Time `query:"since" doc:"By the ledger's time"`
	Until        time.Time `query:"until" doc:"Not included"`
	From         uint64    `query:"from" doc:"The first index to consider"`
	Limit        int       `query:"limit" minimum:"1" maximum:"1000" default:"1000"`
}) (*reply[wire.Page[api.Sighting]], error) {
	s, err := a.selection(c, entry.KindMessage, window{in.Since, in.Until}, in.Topic, in.Observer)
	if err != nil {
		return nil, err
	}
	from := min(max(s.from, in.From, in.Agreement), s.to)
	candidates := a.node.Entries(from, s.to)
	if in.Digest != "" {
		var digest wire.Digest
		if err := digest.UnmarshalText([]byte(in.Digest)); err != nil {
			return nil, badRequest("%v", err)
		}
		candidates = a.node.Find(chain.Query{Digest: (*[32]byte)(&digest), From: from})
	} else if in.Conversation != "" {
		candidates = a.node.Find(chain.Query{Conversation: in.Conversation, From: from})
	}
	return page(ctx, s, candidates, in.Limit, func(index uint64, e *entry.Entry) (api.Sighting, bool) {
		return sightingOf(index, e), (in.Conversation == "" || in.Conversation == e.Message.Conversation) &&
			(in.Agreement == 0 || in.Agreement == e.Message.Agreement)
	})
}

func (a *API) notices(ctx context.Context, c *call, in *struct {
	Observer string    `query:"observer" doc:"A subject, or a member for all its subjects"`
	Since    time.Time `query:"since" doc:"By the ledger's time"`
	Until    time.Time `query:"until" doc:"Not included"`
	From     uint64    `query:"from" doc:"The first index to consider"`
	Limit    int       `query:"limit" minimum:"1" maximum:"1000" default:"1000"`
}) (*reply[wire.Page[api.Notice]], error) {
	s, err := a.selection(c, entry.KindNotice, window{in.Since, in.Until}, "", in.Observer)
	if err != nil {
		return nil, err
	}
	candidates := a.node.Find(chain.Query{Notices: true, From: max(s.from, in.From)})
	return page(ctx, s, candidates, in.Limit, func(index uint64, e *entry.Entry) (api.Notice, bool) {
		n := e.Notice
		return api.Notice{Index: index, Logged: e.Time, Seen: n.Seen, Observer: e.Observer, Event: n.Event, Detail: n.Detail}, true
	})
}

func sightingOf(index uint64, e *entry.Entry) api.Sighting {
	m := e.Message
	s := api.Sighting{
		Index: index, Logged: e.Time, Seen: m.Seen, Observer: e.Observer, Topic: m.Topic, Digest: m.Digest, Size: m.Size,
		Standing: e.Standing.String(), BrokerUser: m.BrokerUser, Vhost: m.Vhost, Queue: m.Queue,
		Delivery: m.Delivery, Redelivered: m.Redelivered, Conversation: m.Conversation,
		Agreement: m.Agreement, DataType: m.DataType, Number: m.Number,
	}
	if m.Signature != nil {
		s.Key, s.Run, s.Seq = m.Signature.Key, m.Signature.Run, m.Signature.Seq
	}
	if m.DerivedFrom != nil {
		s.DerivedFrom = *m.DerivedFrom
	}
	if m.Keyed != nil {
		s.Secret = m.Keyed.Secret.String()
	}
	return s
}

// maxReportScan bounds the entries in the window of a report.
const maxReportScan = 10_000_000

// each calls f for every selected entry from one index up to another. A report
// on part of its window would look like a clean one, so a wide window is refused.
func (s *selection) each(ctx context.Context, from, to uint64, f func(uint64, *entry.Entry) error) error {
	if to-from > maxReportScan {
		return tooWide("the window holds %d entries and a report reads at most %d; ask about a shorter time", to-from, maxReportScan)
	}
	for logged, err := range s.node.Entries(from, to) {
		if err == nil && logged.Index%4096 == 0 {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		e, err := s.take(logged.Bytes)
		if err == nil && e != nil && !e.Message.Delivery {
			err = f(logged.Index, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
