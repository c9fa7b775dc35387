package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/pki"
)

// A KeyChange tells a cache of keys what to forget. One that holds only AsOf is
// a heartbeat.
type KeyChange struct {
	// Keys were registered, rotated or revoked.
	Keys []pki.KeyID
	// Agreements had an event or were exhausted. Only [Client.WatchAgreements] sets it.
	Agreements []uint64
	// All means that any key's standing may have changed. It is set on first
	// contact, when contact returns, and after a vote or a change of scope.
	All bool
	// AsOf is when a quorum last vouched for the log that has been reported on.
	AsOf time.Time
	// Lost is set when contact is lost, and again once every node refuses the client's
	// key, or no longer does. Until a change with All follows, a revocation would go unnoticed.
	Lost error
}

const (
	// maxStall is how long a node may repeat one checkpoint before another node
	// is tried. Validators renew their signatures while idle, so the node is cut
	// off or the ledger has stopped.
	maxStall = 30 * time.Second
	// maxLag is how old the quorum's time may be, however it advances, with a
	// minute allowed for the local clock. A node that is catching up has yet to
	// hear of the latest revocations.
	maxLag = maxStall + time.Minute
)

var (
	errStalled = errors.New("the node's checkpoint is no longer being renewed")
	errLagging = errors.New("the node is far behind the ledger, or this machine's clock is ahead")
)

// WatchKeys calls report, from the calling goroutine, for every change that
// bears on keys' standing and for every heartbeat. It reconnects and fails over
// by itself, and returns only when ctx ends, with ctx's error. A node cannot fake
// AsOf, but it can withhold a change: watch through a node that you trust.
func (c *Client) WatchKeys(ctx context.Context, report func(KeyChange)) error {
	return c.watch(ctx, watch{client: c, report: report})
}

func (c *Client) watch(ctx context.Context, w watch) error {
	w.deniers = map[*node]bool{}
	for at, fruitless := int(c.preferred.Load()), 0; ; {
		began := time.Now()
		heard, err := w.follow(ctx, c.nodes[at])
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if heard && time.Since(began) > wire.Heartbeat {
			fruitless = 0
		} else {
			fruitless++
		}
		// A node ends a healthy stream when its token expires.
		if err == nil && fruitless == 0 {
			continue
		}
		w.lose(c.nodes[at], err)
		at = (at + 1) % len(c.nodes)
		if rounds := fruitless / len(c.nodes); !sleep(ctx, min(time.Duration(rounds)*100*time.Millisecond, 2*time.Second)) {
			return ctx.Err()
		}
	}
}

type watch struct {
	client     *Client
	report     func(KeyChange)
	agreements bool
	// size is the log size reported on so far, or zero while out of contact.
	size uint64
	lost bool
	// deniers are the nodes whose last answer was to refuse the client's key.
	deniers map[*node]bool

	note    string // the last checkpoint that was checked
	asOf    time.Time
	renewed time.Time // when asOf last advanced, by the local clock
}

func (w *watch) lose(n *node, cause error) {
	if cause == nil {
		cause = errors.New("the stream of key changes ended early")
	}
	// One node's refusal is not the ledger's: it may be behind, or its clock off.
	wasDenied := len(w.deniers) == len(w.client.nodes)
	if delete(w.deniers, n); errors.Is(cause, ErrDenied) {
		w.deniers[n] = true
	}
	if denied := len(w.deniers) == len(w.client.nodes); !w.lost || denied != wasDenied {
		w.report(KeyChange{AsOf: w.asOf, Lost: failures{{n, cause}}.summary(context.Background())})
	}
	w.size, w.lost, w.note = 0, true, ""
}

// follow reads one node's stream until it ends.
func (w *watch) follow(ctx context.Context, n *node) (heard bool, err error) {
	query := url.Values{"from": {strconv.FormatUint(w.size, 10)}}
	if w.agreements {
		query.Set("agreements", "true")
	}
	from := &heads{client: w.client, node: n, trust: w.client.trust}
	err = w.client.events(ctx, n, request{path: "/v1/key-changes", query: query}, func(ctx context.Context, data []byte) error {
		ctx, cancel := context.WithTimeout(ctx, maxSilence)
		defer cancel()
		err := w.deliver(ctx, from, data)
		heard = heard || err == nil
		return err
	})
	return heard, err
}

func (w *watch) deliver(ctx context.Context, from *heads, data []byte) error {
	var event wire.KeyEvent
	if err := json.Unmarshal(data, &event); err != nil {
		return fmt.Errorf("an event is unreadable: %w", err)
	}
	change := KeyChange{Keys: event.Keys, Agreements: event.Agreements, All: event.All || w.size == 0}
	if w.note == "" || event.Checkpoint != w.note {
		// Once it is opened, Key is answered only by nodes that know of this change.
		head, err := from.open(ctx, []byte(event.Checkpoint))
		if err != nil {
			return err
		}
		w.size, w.note = head.Size, event.Checkpoint
		if head.Time.After(w.asOf) {
			w.asOf, w.renewed = head.Time, time.Now()
		}
	}
	if time.Since(w.renewed) > maxStall {
		return errStalled
	}
	if time.Since(w.asOf) > maxLag {
		return errLagging
	}
	w.lost, change.AsOf = false, w.asOf
	clear(w.deniers)
	w.report(change)
	return nil
}
