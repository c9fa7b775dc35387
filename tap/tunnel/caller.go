package tunnel

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
)

const (
	// maxCalls is how many calls one Caller has under way. The rest wait.
	maxCalls = 64
	// knockAgain is the first pause between knocks. One is lost if no worker is there
	// yet, or if the worker has not yet heard of the caller's key or agreement.
	knockAgain = 500 * time.Millisecond
)

// A Caller makes calls to one service, as the subject of its key. It reconnects by
// itself and is safe for concurrent use.
type Caller struct {
	*end
	self   *api.Caller
	keys   *keycache.Cache
	sender *link.Sender
	calls  chan struct{}

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// awaited holds an *expectation for the digest of each message that awaits an answer.
	awaited sync.Map

	turn    chan struct{} // A lock on the rest that can be given up waiting for.
	right   api.Decision
	asked   time.Time
	inboxes map[string]context.Context // By pattern. Each ends with its subscription.
}

// An expectation describes the one message that will do as an answer.
type expectation struct {
	topic  string
	key    pki.KeyID // If zero, any key of the service's owner that is good for the topic.
	answer chan answer
}

type answer struct {
	*pki.Message
	digest digest
}

// NewCaller returns once the broker and the ledger have answered. The context bounds
// only that. It does not need the right to call, which may come later.
func NewCaller(ctx context.Context, config Config) (*Caller, error) {
	e, err := newEnd(config)
	if err != nil {
		return nil, err
	}
	c := &Caller{end: e, calls: make(chan struct{}, maxCalls), turn: make(chan struct{}, 1), inboxes: map[string]context.Context{}}
	if c.self, err = c.config.Ledger.Self(ctx); err != nil {
		return nil, err
	}
	if err := c.checkSelf(c.self); err != nil {
		return nil, err
	}
	if c.sender, err = link.NewSender(ctx, c.place, nil); err != nil {
		return nil, unanswered(err)
	}
	if c.keys, err = keycache.Start(ctx, c.config.Ledger, c.config.Logger); err != nil {
		c.sender.Close()
		return nil, err
	}
	c.life, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Close disconnects, and fails the calls that are under way.
func (c *Caller) Close() error {
	c.stop()
	c.turn <- struct{}{}
	c.tasks.Wait()
	<-c.turn
	c.sender.Close()
	c.keys.Close()
	return nil
}

// RoundTrip makes a Caller the Transport of an [http.Client]. It ignores the URL's
// scheme and host. A failure of the tunnel is a response with an [ErrorHeader]; there
// is an error only if the request's own context ends.
func (c *Caller) RoundTrip(r *http.Request) (*http.Response, error) {
	status, p := c.respond(r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return &http.Response{
		Status: fmt.Sprint(status, " ", http.StatusText(status)), StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: p.header, Body: io.NopCloser(bytes.NewReader(p.body)), ContentLength: int64(len(p.body)), Request: r,
	}, nil
}

func (c *Caller) respond(r *http.Request) (int, parcel) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	ctx, cancel := context.WithTimeout(r.Context(), c.config.Timeout)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	p := c.call(ctx, r)
	status, _ := parseStatus(p.line) // It has been read once already.
	if p.header.Get("Content-Length") != "" && r.Method != http.MethodHead && status != http.StatusNotModified {
		p.header.Set("Content-Length", strconv.Itoa(len(p.body)))
	}
	return status, p
}

func (c *Caller) call(ctx context.Context, r *http.Request) parcel {
	select {
	case c.calls <- struct{}{}:
		defer func() { <-c.calls }()
	case <-ctx.Done():
		return problem(http.StatusServiceUnavailable, "busy", "%d calls were under way for all of %v", maxCalls, c.config.Timeout)
	}
	payload, err := c.pack(r)
	if errors.Is(err, errLargeBody) {
		return largeRequest(c.config.MaxBody)
	} else if err != nil {
		return malformed(err)
	}
	offer, agreement, err := c.findWorker(ctx)
	if err != nil {
		return c.failed(err, "no-worker", "no worker of %s answered within %v, so the request did not run")
	}
	reply := &expectation{c.replies(c.address), offer.Key, make(chan answer, 1)}
	header := pki.MessageHeader{Topic: c.requests(parseCard(offer.Payload)), Agreement: agreement, DerivedFrom: &offer.digest}
	forget, err := c.send(ctx, header, payload, reply)
	defer forget()
	if err == nil {
		select {
		case a := <-reply.answer:
			return c.unpack(a.Payload)
		case <-ctx.Done():
		}
	}
	return c.failed(err, "no-reply", "%s did not reply within %v; the request may have run")
}

// errLedger marks a call that failed for want of the ledger.
var errLedger = errors.New("the ledger is out of reach, so no worker can be checked")

// failed explains a call that got no answer. Silence is given the code and the format.
func (c *Caller) failed(err error, code, format string) parcel {
	switch {
	case link.Unfit(err):
		return problem(http.StatusRequestEntityTooLarge, "too-large", "%v", err)
	case errors.Is(err, tap.ErrBrokerRefused), errors.Is(err, api.ErrDenied):
		return problem(http.StatusForbidden, "denied", "%s may not call %s: %v", c.self.Subject, c.config.Service, err)
	case errors.Is(err, errLedger):
		return problem(http.StatusServiceUnavailable, "no-ledger", "%v", err)
	}
	return problem(http.StatusGatewayTimeout, code, format, c.config.Service, c.config.Timeout)
}

func (c *Caller) pack(r *http.Request) (_ []byte, err error) {
	p := parcel{line: cmp.Or(r.Method, http.MethodGet) + " " + r.URL.RequestURI(), header: endToEnd(r.Header)}
	if _, _, err := parseRequestLine(p.line); err != nil {
		return nil, err
	}
	if r.Body != nil {
		if p.body, err = readBody(r.Body, c.config.MaxBody); err != nil {
			return nil, err
		}
	}
	return p.encode()
}

func (c *Caller) unpack(payload []byte) parcel {
	p, err := parseParcel(payload)
	if err == nil {
		_, err = parseStatus(p.line)
	}
	if err != nil {
		return problem(http.StatusBadGateway, "bad-reply", "the worker's reply is malformed: %v", err)
	}
	if len(p.body) > c.config.MaxBody && p.header.Get(ErrorHeader) == "" {
		return largeResponse(c.config.MaxBody)
	}
	code := p.header[ErrorHeader]
	if p.header = endToEnd(p.header); code != nil {
		p.header[ErrorHeader] = code
	}
	return p
}

// findWorker knocks until there is an offer. It also returns the agreement or
// contract that the call is made under, if there is one.
func (c *Caller) findWorker(ctx context.Context) (offer answer, agreement uint64, err error) {
	expected := &expectation{topic: c.offers(c.address), answer: make(chan answer, 1)}
	for pause := knockAgain; ; pause *= 2 {
		right, err := c.prepare(ctx)
		if right.Permit {
			agreement = cmp.Or(right.Agreement, right.Contract)
		}
		if err == nil {
			var forget func()
			forget, err = c.send(ctx, pki.MessageHeader{Topic: c.knocks(), Agreement: agreement}, card(c.address), expected)
			defer forget()
		}
		if errors.Is(err, tap.ErrBrokerRefused) && !right.Permit {
			err = fmt.Errorf("%s, and the broker %w", right.Reason, tap.ErrBrokerRefused)
		}
		if errors.Is(err, tap.ErrBrokerRefused) || errors.Is(err, api.ErrDenied) || errors.Is(err, errLedger) {
			return offer, 0, err
		}
		select {
		case offer = <-expected.answer:
			if parseCard(offer.Payload) != "" {
				return offer, agreement, nil
			}
		case <-time.After(pause):
		case <-ctx.Done():
			return offer, 0, ctx.Err()
		}
	}
}

// send publishes a message. Its answer is awaited until forget is called.
func (c *Caller) send(ctx context.Context, h pki.MessageHeader, payload []byte, e *expectation) (forget func(), err error) {
	m, err := c.sign("", h, payload)
	if err != nil {
		return func() {}, err
	}
	sum := sha256.Sum256(m.Body)
	c.awaited.Store(sum, e)
	return func() { c.awaited.Delete(sum) }, c.sender.Send(ctx, m)
}

// prepare finds the right that a call would rest on, and listens where the answers
// will then come. A caller with no right goes ahead, so that its refusal is logged.
func (c *Caller) prepare(ctx context.Context) (right api.Decision, err error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return right, ctx.Err()
	}
	if lost := c.keys.Contact().Lost; lost != nil {
		return right, fmt.Errorf("%w: %w", errLedger, lost)
	}
	if !c.right.Permit || time.Since(c.asked) > rights.MaxAge {
		c.right, err = c.config.Ledger.Decide(ctx, api.AccessRequest{Subject: c.self.Subject, Action: api.ActionWrite, Resource: c.knocks()})
		if c.asked = time.Now(); err != nil {
			return right, cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", errLedger, err))
		}
	}
	pattern := c.config.Service + "/+/" + c.address
	if c.right.Permit && c.private(c.self.Member, c.right.Agreement) != "" {
		pattern = c.private(c.self.Member, c.right.Agreement) + pattern
	}
	return c.right, c.listen(ctx, pattern)
}

// listen subscribes, unless it has already. The caller holds the turn.
func (c *Caller) listen(ctx context.Context, pattern string) error {
	if open := c.inboxes[pattern]; open != nil && open.Err() == nil || c.life.Err() != nil {
		return c.life.Err()
	}
	inbox, err := link.NewReceiver(c.place, "", []string{pattern})
	if err != nil {
		return err
	}
	if err := inbox.Start(ctx); err != nil {
		return err
	}
	open, closed := context.WithCancel(c.life)
	c.inboxes[pattern] = open
	c.tasks.Go(func() {
		defer inbox.Close()
		defer closed()
		for {
			in, err := inbox.Next(open)
			if err != nil {
				return
			}
			c.match(open, in.Body)
			_ = in.Ack() // The queue goes with the connection.
		}
	})
	return nil
}

// match hands a message to the call that awaits it, if it is from the service. Anyone
// may have put it in the queue, and nothing that fails here disturbs a call.
func (c *Caller) match(ctx context.Context, body []byte) {
	m, err := parseMessage(body)
	if err != nil || m.DerivedFrom == nil {
		return
	}
	found, _ := c.awaited.Load(*m.DerivedFrom)
	e, awaited := found.(*expectation)
	if !awaited || m.Topic != e.topic || e.key != (pki.KeyID{}) && e.key != m.Key {
		return
	}
	key, err := c.keys.Key(ctx, m.Key, time.Now())
	if err != nil || m.Verify(key.Public) != nil || key.Standing(m.Topic, time.Now()) != entry.Good {
		c.config.Logger.Warn("ignoring an answer that is not signed by a good key of the service's owner", "owner", topic.Owner(c.config.Service), "key", m.Key)
		return
	}
	select {
	case e.answer <- answer{m, sha256.Sum256(body)}:
	default: // A repeat, or a second worker's offer.
	}
}
