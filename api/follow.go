package api

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
)

// Follow yields what [Client.Query] does, and then each entry that q selects as soon
// as a checkpoint covers it. For new entries only, set From to the log's size. The
// query can have no Until, To, Newest or Raw.
//
// It reconnects and fails over by itself, and yields each entry once and in order.
// When no node answers it yields one error that is [ErrUnavailable], and goes on
// trying if the loop does. Any other error, and ctx's, is the last thing it yields.
func (c *Client) Follow(ctx context.Context, q Query) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if !q.Until.IsZero() || q.To != 0 || q.Newest || q.Raw {
			yield(Entry{}, errors.New("a query that is followed can have no Until, To, Newest or Raw"))
			return
		}
		f := follower{client: c, query: q, yield: yield}
		if err := f.run(ctx); !errors.Is(err, errEnough) {
			yield(Entry{}, err)
		}
	}
}

// errEnough means that the loop over a follower's entries has ended.
var errEnough = errors.New("the caller has had enough")

type follower struct {
	client *Client
	// query's From moves on with each event.
	query Query
	yield func(Entry, error) bool
}

func (f *follower) run(ctx context.Context) error {
	nodes := f.client.nodes
	var failed failures
	for at, rounds := int(f.client.preferred.Load()), 0; ; {
		began := time.Now()
		heard, err := f.read(ctx, nodes[at])
		if ctx.Err() != nil {
			return ctx.Err()
		} else if errors.Is(err, errEnough) {
			return err
		}
		if heard && time.Since(began) > wire.Heartbeat {
			// A node ends a healthy stream when its token expires.
			if failed, rounds = nil, 0; err == nil {
				continue
			}
		}
		if err == nil {
			err = errors.New("the stream ended early")
		}
		failed, at = append(failed, failure{nodes[at], err}), (at+1)%len(nodes)
		if len(failed) < len(nodes) {
			continue
		}
		if err := failed.summary(ctx); !errors.Is(err, ErrUnavailable) {
			return err
		} else if rounds == 0 && !f.yield(Entry{}, err) {
			return errEnough
		}
		failed, rounds = nil, rounds+1
		sleep(ctx, min(time.Duration(rounds)*100*time.Millisecond, 2*time.Second))
	}
}

// read takes one node's stream until it ends.
func (f *follower) read(ctx context.Context, n *node) (heard bool, err error) {
	err = f.client.events(ctx, n, request{path: "/v1/entries/stream", query: f.query.Values()}, func(_ context.Context, data []byte) error {
		var page EntryPage
		if err := json.Unmarshal(data, &page); err != nil {
			return fmt.Errorf("an event is unreadable: %w", err)
		}
		for _, e := range page.Items {
			if e.Index < f.query.From {
				return fmt.Errorf("the stream went back to entry %d", e.Index)
			}
			if f.query.From = e.Index + 1; !f.yield(e, nil) {
				return errEnough
			}
		}
		f.query.From, heard = max(f.query.From, page.Next), true
		return nil
	})
	return heard, err
}

// maxSilence is how long a stream may go without an event.
const maxSilence = 10 * wire.Heartbeat

var errSilent = errors.New("the stream has gone silent")

// events passes on the data of each server-sent event from one node. The time that
// take needs does not count as the node's silence.
func (c *Client) events(ctx context.Context, n *node, r request, take func(context.Context, []byte) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer watchdog.Stop()
	body, err := c.open(ctx, n, r)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxResponse)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			watchdog.Stop()
			if err := take(ctx, data); err != nil {
				return err
			}
			watchdog.Reset(maxSilence)
		}
	}
	return lines.Err()
}
