package api

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/pki"
)

// A Digest is a SHA-256 value. Its text form is hexadecimal.
type Digest = wire.Digest

// A Filter selects the messages of a report. Its zero value selects all that the
// caller may see.
type Filter struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Topic is a topic or a pattern.
	Topic string
	// Observer is a subject, or a member for all its subjects.
	Observer string
	// Since and Until bound the ledger's time. Until is not included.
	Since, Until time.Time
}

func (f Filter) query() Query {
	return Query{Topic: f.Topic, Observer: f.Observer, Since: f.Since, Until: f.Until}
}

// A Stream is what one observer logged of one publisher's run on one topic.
type Stream struct {
	Observer string    `json:"observer"`
	Subject  string    `json:"subject" doc:"The holder of the key"`
	Key      pki.KeyID `json:"key"`
	Run      pki.RunID `json:"run"`
	Topic    string    `json:"topic"`

	First uint64 `json:"first" doc:"The lowest sequence number logged"`
	Last  uint64 `json:"last" doc:"The highest. Whether any followed cannot be known"`
	Seen  uint64 `json:"seen" doc:"Sightings, repeats included"`

	Missing     uint64 `json:"missing" doc:"How many numbers were never logged"`
	Repeats     uint64 `json:"repeats" doc:"Sightings of a number after its first"`
	Redelivered uint64 `json:"redelivered" doc:"Sightings that the observer marked as possible repeats"`
	Unchecked   uint64 `json:"unchecked" doc:"Sightings whose signature the observer did not verify. A forgery among them may hide or invent a gap"`

	Gaps     []Range `json:"gaps,omitempty" doc:"The first 100 runs of missing numbers"`
	Repeated []Range `json:"repeated,omitempty" doc:"The first 100 runs of repeated numbers"`
}

// A Range is the sequence numbers from First to Last, both included.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

func (r Range) String() string {
	if r.First == r.Last {
		return strconv.FormatUint(r.First, 10)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// A Comparison sets two observers' sightings side by side.
type Comparison struct {
	A Side `json:"a"`
	B Side `json:"b"`
}

// A Side is one observer's part in a comparison.
type Side struct {
	Observer  string  `json:"observer"`
	Seen      uint64  `json:"seen" doc:"Its sightings in the window"`
	Unmatched uint64  `json:"unmatched" doc:"How many of them the other observer lacks"`
	Examples  []Entry `json:"examples,omitempty" doc:"The first sighting of up to 100 such messages"`
}

// maxConversation bounds what Conversation holds in memory.
const maxConversation = 100_000

// Conversation returns, in log order, every sighting that carries a
// conversation's id and that the caller may see.
func (c *Client) Conversation(ctx context.Context, id string) ([]Entry, error) {
	if id == "" {
		return nil, errors.New("the conversation's id is empty")
	}
	all := []Entry{}
	for s, err := range c.Query(ctx, Query{Conversation: id}) {
		if err != nil {
			return nil, err
		}
		if all = append(all, s); len(all) > maxConversation {
			return nil, fmt.Errorf("the conversation has more than %d sightings; use a query", maxConversation)
		}
	}
	return all, nil
}

// Gaps reports on the sequence numbers of signed messages, for every stream that
// the filter selects. Only keys in good standing count, and deliveries do not.
func (c *Client) Gaps(ctx context.Context, f Filter) ([]Stream, error) {
	return list[Stream](ctx, c, scanning, request{path: "/v1/gaps", query: f.query().Values()})
}

// Compare reports what each of two observers logged that the other did not.
// The filter's Observer must be empty.
func (c *Client) Compare(ctx context.Context, a, b string, f Filter) (*Comparison, error) {
	query := f.query().Values()
	query.Set("a", a)
	query.Set("b", b)
	return get[Comparison](ctx, c, scanning, request{path: "/v1/compare", query: query})
}

// pages follows a list to its end. Positions are log indexes, which mean the
// same on every node, so a list survives failover.
func pages[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for from := uint64(0); ; {
			r := request{path: path, query: url.Values{"from": {strconv.FormatUint(from, 10)}}}
			for name, values := range query {
				r.query[name] = values
			}
			page, err := get[wire.Page[T]](ctx, c, scanning, r)
			if err == nil && page.Next != 0 && page.Next <= from {
				err = fmt.Errorf("%w: a node's pages do not advance", ErrUnavailable)
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if from = page.Next; from == 0 {
				return
			}
		}
	}
}
