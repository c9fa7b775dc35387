package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/chain"
)

// Bounds on one page.
const (
	maxPageScan  = 250_000
	maxPageBytes = 1 << 20 // of its entries, as the log holds them
)

func (a *API) addQueryRoutes() {
	add(a, route{id: "entries", method: get, path: "/v1/entries", access: callers, scans: true,
		summary: "The entries that a query selects and the caller may see"}, a.entries)
	add(a, route{id: "entry-stream", method: get, path: "/v1/entries/stream", access: callers, gives: eventsType,
		summary: "Server-sent events, each a page of such entries, as they are logged"}, a.entryStream)
	add(a, route{id: "counts", method: get, path: "/v1/counts", access: callers, scans: true,
		summary: "How many such entries there are, over time"}, a.counts)
	add(a, route{id: "state", method: get, path: "/v1/state", access: callers, scans: true,
		summary: "The members, subjects, keys and agreements as they stood at an index or a time"}, a.state)
}

func (a *API) entries(ctx context.Context, c *call, in *struct {
	params.Conditions
	params.Bounds
	Newest bool `query:"newest" doc:"Begin with the newest entry"`
	Raw    bool `query:"raw" doc:"Also give each entry as the log holds it"`
	Limit  int  `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}) (*reply[api.EntryPage], error) {
	s, err := a.selection(c, in.Conditions, in.Bounds)
	if err != nil {
		return nil, err
	}
	s.span.Newest, s.raw = in.Newest, in.Raw
	page, err := s.page(ctx, in.Limit)
	return replyWith(page), err
}

func (s *selection) page(ctx context.Context, limit int) (api.EntryPage, error) {
	p, bytes := api.EntryPage{Items: []api.Entry{}, Size: s.size}, 0
	rest, err := s.walk(ctx, maxPageScan, func(f *chain.Facts) error {
		e, err := describe(f)
		if s.raw {
			e.Raw = f.Bytes
		}
		if p.Items, bytes = append(p.Items, e), bytes+len(f.Bytes); err == nil && (len(p.Items) == limit || bytes >= maxPageBytes) {
			return errFull
		}
		return err
	})
	if rest.From < rest.To {
		if p.Next = rest.From; rest.Newest {
			p.Next = rest.To
		}
	}
	return p, err
}

func (a *API) entryStream(ctx context.Context, c *call, in *struct {
	params.Conditions
	Since time.Time `query:"since" doc:"By the ledger's time"`
	From  uint64    `query:"from" doc:"The first index to consider: the next of the last event, to resume"`
	Last  string    `header:"Last-Event-ID" doc:"The same, as a browser sends it. It overrides from"`
}) (*huma.StreamResponse, error) {
	t := tail{api: a, call: c, conditions: in.Conditions, bounds: params.Bounds{Since: in.Since, From: in.From}}
	if in.Last != "" {
		var err error
		if t.bounds.From, err = strconv.ParseUint(in.Last, 10, 64); err != nil {
			return nil, badRequest("Last-Event-ID must be the id of an event")
		}
	}
	first, err := t.page(ctx)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(h huma.Context) {
		poll, done := pollUntil(ctx, c.expires)
		defer done()
		// Whatever ended it, the caller's remedy is to connect again, and so learn why.
		_ = t.push(poll, beginStream(h, eventsType), first)
	}}, nil
}

// A tail follows the end of the log for one caller.
type tail struct {
	api        *API
	call       *call
	conditions params.Conditions
	bounds     params.Bounds
}

// tailPause keeps a stream on a busy ledger from searching after every block.
const tailPause = 50 * time.Millisecond

// page returns what follows the last page. It asks afresh who the caller is and what
// it may see, since a stream outlasts both.
func (t *tail) page(ctx context.Context) (p api.EntryPage, err error) {
	// In this order, nothing that was logged after a revocation is shown.
	head, err := t.api.current()
	if err != nil {
		return p, err
	}
	if t.call.Caller, err = t.api.recheck(t.call); err != nil {
		return p, unauthorised(err)
	}
	err = t.call.allowance.scanning(ctx, func() error {
		s, err := t.api.selectionUnder(head.Size, t.call, t.conditions, t.bounds)
		if err == nil {
			p, err = s.page(ctx, api.MaxPage)
		}
		return err
	})
	if p.Next == 0 {
		p.Next = max(p.Size, t.bounds.From)
	}
	t.bounds.From = p.Next
	return p, err
}

// push sends each page that has entries, and otherwise one at each heartbeat.
func (t *tail) push(ctx context.Context, w io.Writer, p api.EntryPage) (err error) {
	for due := time.Now(); err == nil; p, err = t.page(ctx) {
		if len(p.Items) > 0 || !time.Now().Before(due) {
			data, err := json.Marshal(p)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintf(w, "id: %d\ndata: %s\n\n", p.Next, data); err != nil {
				return err
			}
			due = time.Now().Add(wire.Heartbeat)
		}
		if p.Next >= p.Size {
			time.Sleep(tailPause)
			if err := t.api.awaitGrowth(ctx, p.Size, due); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

// awaitGrowth waits until a checkpoint is larger than size, or a time has come.
func (a *API) awaitGrowth(ctx context.Context, size uint64, until time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if _, err := a.node.Await(ctx, size+1); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// current returns the newest checkpoint, unless it is so old that the node may be
// missing entries.
func (a *API) current() (chain.Checkpoint, error) {
	head, err := a.node.Checkpoint()
	if err == nil && time.Since(head.Time) > maxAge {
		err = unavailable(wire.Behind, "this node has not heard from a quorum of validators since %s", head.Time.UTC().Format(time.RFC3339))
	}
	return head, err
}
