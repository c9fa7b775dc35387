package api

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

// A Query selects the entries that meet all of its conditions. Its zero value
// selects all that the caller may see: everything for an auditor, and otherwise
// what its member is party to. docs/queries.md has the details.
type Query struct {
	// Since and Until bound the ledger's time, and From and To the index. Until and
	// To are not included, and zero sets no bound.
	Since, Until time.Time
	From, To     uint64

	// Kinds are those of [Entry], of which any will do.
	Kinds []string
	// Member is the topic's owner, a party to an agreement entry, or the member of
	// the observer, the signer or the entry's subject.
	Member string
	// Subject is exactly the observer, the signer or the entry's subject.
	Subject string
	// Observer and Signer are each a subject, or a member for all its subjects.
	Observer, Signer string
	// Key signed the entry, or is the one that it is about.
	Key pki.KeyID
	// Topic is a topic or a pattern. It also selects decisions, by their resource.
	Topic        string
	Agreement    uint64
	Conversation string
	// Digest is that of a message's bytes or of their canonical form. DerivedFrom
	// selects the messages that were made from one.
	Digest, DerivedFrom Digest
	// Type is a statement's, and Outcome is as in [Entry].
	Type, Outcome string

	// Newest reverses the order, which is otherwise that of the log.
	Newest bool
	// Raw asks for [Entry.Raw].
	Raw bool

	// searched is the size of the log that earlier pages came from.
	searched uint64
}

// Values returns the query as the parameters of /v1/entries.
func (q Query) Values() url.Values {
	v := url.Values{}
	setIf(v, "since", q.Since.UTC(), rfc3339)
	setIf(v, "until", q.Until.UTC(), rfc3339)
	setIf(v, "from", q.From, decimal)
	setIf(v, "to", q.To, decimal)
	setIf(v, "agreement", q.Agreement, decimal)
	setIf(v, "key", q.Key, pki.KeyID.String)
	setIf(v, "digest", q.Digest, Digest.String)
	setIf(v, "derived_from", q.DerivedFrom, Digest.String)
	setIf(v, "newest", q.Newest, strconv.FormatBool)
	setIf(v, "raw", q.Raw, strconv.FormatBool)
	setTexts(v, map[string]string{
		"kind": strings.Join(q.Kinds, ","), "member": q.Member, "subject": q.Subject, "observer": q.Observer, "signer": q.Signer,
		"topic": q.Topic, "conversation": q.Conversation, "type": q.Type, "outcome": q.Outcome,
	})
	return v
}

func setIf[T comparable](v url.Values, name string, value T, text func(T) string) {
	if value != *new(T) {
		v.Set(name, text(value))
	}
}

func setTexts(v url.Values, texts map[string]string) {
	for name, text := range texts {
		if text != "" {
			v.Set(name, text)
		}
	}
}

func decimal(n uint64) string    { return strconv.FormatUint(n, 10) }
func rfc3339(t time.Time) string { return t.Format(time.RFC3339Nano) }

// An EntryPage is part of a query's answer. It may be short, or even empty, and
// still have a successor.
type EntryPage struct {
	Items []Entry `json:"items"`
	Next  uint64  `json:"next,omitempty" doc:"Pass as from to go on, or as to if the newest come first; absent at the end"`
	Size  uint64  `json:"size" doc:"The size of the log that was searched. Follow from here to miss nothing"`
}

// After returns the query for what follows a page whose Next is not zero. A
// cursor is an index of the log, so it means the same on every node and for ever.
func (q Query) After(page *EntryPage) Query {
	if q.searched = max(q.searched, page.Size); q.Newest {
		q.To = page.Next
	} else {
		q.From = page.Next
	}
	return q
}

// MaxPage is the most entries that a page can have.
const MaxPage = 1000

// Page returns the first page of a query's answer, of at most limit entries.
func (c *Client) Page(ctx context.Context, q Query, limit int) (*EntryPage, error) {
	query := q.Values()
	query.Set("limit", strconv.Itoa(limit))
	return ask(ctx, c, scanning, func(ctx context.Context, n *node) (*EntryPage, error) {
		page, err := fetchJSON[EntryPage](ctx, c, n, request{path: "/v1/entries", query: query})
		switch {
		case err != nil:
			return nil, err
		case page.Size < q.searched:
			return nil, fmt.Errorf("it has %d entries, and earlier pages came from %d", page.Size, q.searched)
		case page.Next != 0 && (page.Next <= q.From || q.To != 0 && page.Next >= q.To):
			return nil, errors.New("its pages do not advance")
		}
		return page, nil
	})
}

// Query yields the entries that q selects, fetching a page at a time, as far as
// the log reached when it began. An error is the last thing that it yields.
func (c *Client) Query(ctx context.Context, q Query) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		// Many callers want only a few.
		for q, limit := q, MaxPage/10; ; limit = MaxPage {
			page, err := c.Page(ctx, q, limit)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, e := range page.Items {
				if !yield(e, nil) {
					return
				}
			}
			if page.Next == 0 {
				return
			}
			if q.To == 0 {
				q.To = page.Size
			}
			q = q.After(page)
		}
	}
}

// A Grouping says how [Client.Counts] divides what it counts.
type Grouping struct {
	// Step is a bucket's length: second, minute, hour, day, week, month, year, or a
	// time that divides a day, such as 15m. If empty, the node picks one that gives at
	// most 100 buckets.
	Step string
	// Zone is the IANA name of the zone in which days begin. Empty means UTC.
	Zone string
	// By splits each count by kind, outcome, observer, owner, agreement, signer or
	// topic. It may be empty.
	By string
}

// Counts say how many entries a query selects, over time.
type Counts struct {
	Step string `json:"step"`
	Zone string `json:"zone"`
	Size uint64 `json:"size" doc:"The size of the log that was counted"`
	Tally
	Buckets []Bucket `json:"buckets" doc:"Oldest first, the empty ones included"`
}

// A Tally is a number of entries.
type Tally struct {
	Count uint64            `json:"count"`
	By    map[string]uint64 `json:"by,omitempty" doc:"The count by group. Entries that have no such value are under the empty name"`
}

// A Bucket holds what was logged from Start up to End.
type Bucket struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Tally
}

// Counts counts the entries that q selects. With no Since it begins where the log
// does, and with no Until it ends now.
func (c *Client) Counts(ctx context.Context, q Query, g Grouping) (*Counts, error) {
	q.Newest, q.Raw = false, false
	query := q.Values()
	setTexts(query, map[string]string{"step": g.Step, "zone": g.Zone, "by": g.By})
	return get[Counts](ctx, c, scanning, request{path: "/v1/counts", query: query})
}
