package tunnel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
)

// WorkerConfig describes a Worker. To and Dir are required too.
type WorkerConfig struct {
	Config
	// To is the service's own URL. Every request goes to that host, below that path.
	To string
	// Dir keeps claims until the ledger has them. Each Worker needs its own.
	Dir string
	// Concurrency is how many requests may run at once. The default is 16, and the most 1,024.
	Concurrency int
}

const (
	defaultConcurrency, maxConcurrency = 16, 1024
	// maxOffers bounds those that are open. The oldest is withdrawn to make room.
	maxOffers = 1 << 16
	// lastOrders is how long a closing Worker waits for its open offers to be taken up.
	lastOrders = 2 * time.Second
)

// A Worker answers calls to a service, in competition with any other Workers of that
// name. It runs from Serve until Close, or until a fault that waiting cannot mend.
type Worker struct {
	*end
	self     *api.Caller
	upstream *upstream
	facts    *policy.Engine
	rights   *rights.Cache
	recorder *policy.Recorder
	book     *logbook

	sender *link.Sender
	// sending is held in common by all who send, and alone by one who was refused.
	sending sync.RWMutex
	open    *lru.Cache[digest, promise]
	slots   chan struct{}

	life    context.Context
	fail    context.CancelCauseFunc
	closers []func() // Run last first.
	close   func() error
}

// A promise is an offer as its Worker remembers it.
type promise struct {
	key     pki.KeyID
	caller  string // Its address.
	prefix  string // What the answers travel under, and the agreement that allows it.
	under   uint64
	expires time.Time
}

// Serve returns once calls can reach the Worker. The context bounds only that.
func Serve(ctx context.Context, config WorkerConfig) (*Worker, error) {
	e, err := newEnd(config.Config)
	switch {
	case err != nil:
		return nil, err
	case config.Dir == "":
		return nil, errors.New("a worker needs a directory for what it has yet to log")
	case config.Concurrency < 0 || config.Concurrency > maxConcurrency:
		return nil, fmt.Errorf("the concurrency must be between 1 and %d", maxConcurrency)
	}
	w := &Worker{end: e, rights: rights.NewCache(e.config.Ledger), slots: make(chan struct{}, cmp.Or(config.Concurrency, defaultConcurrency))}
	if w.upstream, err = newUpstream(config.To, cap(w.slots)); err != nil {
		return nil, err
	}
	w.open, _ = lru.New[digest, promise](maxOffers) // The only error is for a size below 1.
	w.life, w.fail = context.WithCancelCause(context.Background())
	w.close = sync.OnceValue(w.shutDown)
	if err := w.start(ctx, config.Dir); err != nil {
		_ = w.close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) start(ctx context.Context, dir string) (err error) {
	if w.self, err = w.config.Ledger.Self(ctx); err != nil {
		return err
	}
	if err := w.checkSelf(w.self); err != nil {
		return err
	}
	if owner := topic.Owner(w.config.Service); owner != w.self.Member {
		return fmt.Errorf("%w: only a subject of %s can serve %s, and the key is %s's", api.ErrDenied, owner, w.config.Service, w.self.Subject)
	}
	abandon := context.AfterFunc(ctx, func() { w.fail(ctx.Err()) })
	w.facts, err = policy.Follow(w.life, policy.FollowConfig{Client: w.config.Ledger, Logger: w.config.Logger})
	if abandon(); err != nil {
		return err
	}
	w.closers = append(w.closers, w.facts.Close, w.upstream.transport.CloseIdleConnections)
	if d := w.mayWrite(ctx, w.config.Service+"/#"); !d.Permit {
		return fmt.Errorf("%w: %s", api.ErrDenied, d.Reason)
	}
	if w.book, err = openLogbook(dir, w.config.Ledger, w.config.Logger, w.fail); err != nil {
		return err
	}
	w.recorder = policy.NewRecorder(policy.RecorderConfig{Client: w.config.Ledger, Logger: w.config.Logger})
	w.closers = append(w.closers, w.book.close, w.recorder.Start())
	if w.sender, err = link.NewSender(ctx, w.place, nil); err != nil {
		return unanswered(err)
	}
	var running sync.WaitGroup
	w.closers = append(w.closers, w.sender.Close, running.Wait)
	err = w.consume(ctx, "", w.requests(w.address), func(in *link.Incoming) {
		w.slots <- struct{}{}
		running.Go(func() {
			defer func() { <-w.slots }()
			w.answerRequest(in.Body)
		})
	})
	if err != nil {
		return err
	}
	w.closers = append(w.closers, w.awaitOffers)
	return w.consume(ctx, strings.ReplaceAll(w.config.Service, "/", ".")+".workers", w.knocks(), func(in *link.Incoming) {
		// While the Worker is full it holds this knock, and so the broker sends it no other.
		w.slots <- struct{}{}
		<-w.slots
		w.answerKnock(in.Body)
	})
}

// consume handles a topic's messages, from a queue that is shared if it is named.
func (w *Worker) consume(ctx context.Context, queue, onTopic string, handle func(*link.Incoming)) error {
	r, err := link.NewReceiver(w.place, queue, []string{onTopic})
	if err != nil {
		return err
	}
	r.Shared = queue != ""
	if err := r.Start(ctx); err != nil {
		return unanswered(err)
	}
	var reading sync.WaitGroup
	w.closers = append(w.closers, reading.Wait, r.Close)
	reading.Go(func() {
		in, err := r.Next(w.life)
		for ; err == nil; in, err = r.Next(w.life) {
			handle(in)
			_ = in.Ack() // A knock that comes again only earns another offer.
		}
		if !errors.Is(err, link.ErrClosed) {
			w.fail(err)
		}
	})
	return nil
}

func (w *Worker) mayWrite(ctx context.Context, pattern string) api.Decision {
	return w.facts.Decide(ctx, api.AccessRequest{Subject: w.self.Subject, Action: api.ActionWrite, Resource: pattern})
}

// verify returns a message that a registered key signed for a topic, or nil.
func (w *Worker) verify(body []byte, onTopic string) (*pki.Message, policy.Key) {
	m, err := parseMessage(body)
	if err != nil || m.Topic != onTopic {
		return nil, policy.Key{}
	}
	key, registered := w.facts.Key(m.Key)
	if !registered || m.Verify(key.Public) != nil {
		return nil, policy.Key{}
	}
	return m, key
}

// answerKnock makes an offer to any registered key. The right to call is judged
// once, with the request in hand.
func (w *Worker) answerKnock(body []byte) {
	m, key := w.verify(body, w.knocks())
	if m == nil || parseCard(m.Payload) == "" {
		return
	}
	p := promise{key: m.Key, caller: parseCard(m.Payload), expires: time.Now().Add(w.config.Timeout)}
	if prefix := w.private(topic.Owner(key.Subject), m.Agreement); prefix != "" && w.mayWrite(w.life, prefix+w.replies(p.caller)).Permit {
		p.prefix, p.under = prefix, m.Agreement
	}
	header := pki.MessageHeader{Topic: w.offers(p.caller), Agreement: p.under, DerivedFrom: new(sha256.Sum256(body))}
	offer, err := w.sign(p.prefix, header, card(w.address))
	if err == nil {
		w.open.Add(sha256.Sum256(offer.Body), p)
		err = w.send(offer)
	}
	if err != nil {
		w.config.Logger.Warn("cannot make an offer", "caller", key.Subject, "error", err)
	}
}

// answerRequest gives a replay no answer at all, which could overtake the true one.
func (w *Worker) answerRequest(body []byte) {
	m, key := w.verify(body, w.requests(w.address))
	if m == nil || m.DerivedFrom == nil {
		return
	}
	p, offered := w.open.Peek(*m.DerivedFrom)
	if !offered || p.key != m.Key || !w.open.Remove(*m.DerivedFrom) {
		w.config.Logger.Warn("ignoring a request that has no open offer, and may be a replay", "signer", key.Subject)
		return
	}
	ctx, cancel := context.WithDeadline(w.life, p.expires)
	defer cancel()
	// The request is on disk before the service sees it, and the reply before the caller does.
	response := problem(http.StatusServiceUnavailable, "unlogged", "the worker cannot log calls for now, so the request did not run")
	logged := w.book.admit(m.Topic, body, m.DerivedFrom)
	if logged {
		response = w.serve(ctx, key, m.Payload)
	}
	payload, err := response.encode()
	if err != nil {
		payload, _ = problem(http.StatusBadGateway, "bad-reply", "the service ran the request, but its response cannot be carried: %v", err).encode()
	}
	header := pki.MessageHeader{Topic: w.replies(p.caller), Agreement: p.under, DerivedFrom: new(sha256.Sum256(body))}
	reply, err := w.sign(p.prefix, header, payload)
	if err == nil && logged {
		err = w.book.add(header.Topic, reply.Body, header.DerivedFrom)
	}
	if err == nil {
		err = w.send(reply)
	}
	if err != nil {
		w.config.Logger.Warn("cannot reply", "caller", key.Subject, "error", err)
	}
}

// send gives a refused message a second try on its own. A refusal closes the channel,
// and so also fails other callers' messages that were on their way.
func (w *Worker) send(m *link.Outgoing) error {
	ctx, cancel := context.WithTimeout(w.life, max(w.config.Timeout, defaultTimeout))
	defer cancel()
	w.sending.RLock()
	err := w.sender.Send(ctx, m)
	w.sending.RUnlock()
	if errors.Is(err, tap.ErrBrokerRefused) {
		w.sending.Lock()
		defer w.sending.Unlock()
		err = w.sender.Send(ctx, m)
	}
	return err
}

// awaitOffers gives the callers that hold a recent offer the time to use it.
func (w *Worker) awaitOffers() {
	recent := time.Now().Add(w.config.Timeout - lastOrders)
	for end := time.Now().Add(lastOrders); time.Now().Before(end) && w.life.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if open := w.open.Values(); len(open) == 0 || open[len(open)-1].expires.Before(recent) {
			return
		}
	}
}

// Done is closed when the Worker has stopped. Close then says why.
func (w *Worker) Done() <-chan struct{} { return w.life.Done() }

// Close lets the requests that are running finish, gives the ledger a few seconds to log
// them, and returns the fault that had stopped the Worker, if one had.
func (w *Worker) Close() error { return w.close() }

func (w *Worker) shutDown() error {
	for _, closer := range slices.Backward(w.closers) {
		closer()
	}
	defer w.fail(nil)
	return context.Cause(w.life)
}
