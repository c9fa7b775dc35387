package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/counterfoil/counterfoil/internal/loopback"
)

// An Event is the beginning or the end of an alarm.
type Event struct { //nolint:errname // It embeds a Fault for its fields, and is never returned as an error.
	// Event is "raised" or "cleared".
	Event  string    `json:"event"`
	Time   time.Time `json:"time"`
	Ledger string    `json:"ledger"`
	*Fault
	// Text is for chat services. It has none of a node's own words, which they
	// would take for markup.
	Text string `json:"text"`
}

// The kinds of event.
const (
	Raised  = "raised"
	Cleared = "cleared"
)

// Alarms turns a monitor's checks into events.
type Alarms struct {
	Ledger   string
	standing map[string]*Fault
}

// Update returns what has changed since the last call. A node cannot clear its
// alarm by falling silent.
func (a *Alarms) Update(statuses []Status) (events []Event) {
	if a.standing == nil {
		a.standing = map[string]*Fault{}
	}
	add := func(event string, f *Fault) {
		text := fmt.Sprintf("foil monitor: %s %s at %s", f.Code, event, f.Source)
		events = append(events, Event{Event: event, Time: time.Now().UTC(), Ledger: a.Ledger, Fault: f, Text: text})
	}
	for _, s := range statuses {
		old := a.standing[s.Node]
		if old != nil && (s.Err != nil && (s.Fault == nil || s.Code == Stall) || old.Code == s.Code) {
			continue
		}
		if old != nil {
			add(Cleared, old)
		}
		if a.standing[s.Node] = s.Fault; s.Fault != nil {
			add(Raised, s.Fault)
		}
	}
	return events
}

// Standing returns a node's alarm, or nil.
func (a *Alarms) Standing(node string) *Fault { return a.standing[node] }

const (
	maxUndelivered = 1000
	deliverWithin  = 10 * time.Second
)

// A Webhook posts each event as JSON, in order and at least once while the process
// lives. Its URL often holds a secret, so no error repeats it. It is for one
// goroutine at a time.
type Webhook struct {
	url     string
	client  *http.Client
	waiting []Event
}

// NewWebhook checks the URL, and sends nothing.
func NewWebhook(address string, allowPlainHTTP bool) (*Webhook, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the webhook is not a URL that begins with https://")
	case u.Scheme == "http" && !allowPlainHTTP && !loopback.Is(u.Hostname()):
		return nil, errors.New("the webhook is plain HTTP to another machine; use https, or allow plain HTTP if the network is trusted")
	}
	return &Webhook{url: address, client: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Send delivers what is waiting, and then the events. What fails waits for the next
// call; beyond 1,000, the newest are dropped.
func (w *Webhook) Send(ctx context.Context, events ...Event) error {
	ctx, cancel := context.WithTimeout(ctx, deliverWithin)
	defer cancel()
	w.waiting = append(w.waiting, events[:min(len(events), maxUndelivered-len(w.waiting))]...)
	for ; len(w.waiting) > 0; w.waiting = w.waiting[1:] {
		if err := w.post(ctx, w.waiting[0]); err != nil {
			return fmt.Errorf("the webhook failed, with %d waiting: %w", len(w.waiting), err)
		}
	}
	return nil
}

func (w *Webhook) post(ctx context.Context, e Event) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL is unusable")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := w.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // a url.Error, which quotes the URL
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answers HTTP %d", resp.StatusCode)
	}
	return nil
}
