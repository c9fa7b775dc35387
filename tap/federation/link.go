// Package federation joins the brokers of members that each keep their own.
//
// Each member runs a [Link]. It forwards the member's messages to the peers that want
// them, by the catalogue, and may read them, by the policy. A peer wants a data source
// if it has one with the same terms, which makes the two a [VirtualTopic], or if one of
// its subjects has declared a matching interest. [Subscribe] receives by either.
//
// The owner's Link signs the whole path that a message may take, and each Link on it
// signs a hop. A path has no member twice and a Link forwards only its own member's
// messages or along a path, so nothing loops. Topic, body and signature arrive as they
// were published, and a subscriber verifies them as it would at their source.
//
// A Link keeps no message itself. It acknowledges each to one queue once the next has
// confirmed it, so a crash can repeat a message and cannot lose one.
// docs/federation.md is the manual.
package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
)

// farewell is how long a closing Link lets the batches in hand finish.
const farewell = 5 * time.Second

// A Link runs from Start until Close, or until a fault that waiting cannot mend.
type Link struct {
	config Config
	log    *slog.Logger
	self   *api.Caller
	facts  *policy.Engine
	rights *rights.Cache
	routes atomic.Pointer[[]Route]

	home      link.Place
	publisher *link.Sender
	mailboxes map[string]*mailbox // At home, by member.

	// These are the exporter's own.
	run  pki.RunID
	last map[string]uint64

	importing sync.Mutex // Held from looking a batch up in the guard until it is recorded.
	guard     *replay.Guard

	sent, carried, received, refused atomic.Uint64
	complaints                       complaints

	// reading ends first, so that a batch in hand can finish within life.
	reading, life context.Context
	stopReading   context.CancelFunc
	end           context.CancelCauseFunc
	tasks         sync.WaitGroup
	closers       []func()
	close         func() error
}

var errClosed = errors.New("the link is closed")

// Start returns once the catalogue is read, the mailboxes at Home exist and the source
// is subscribed to. Peers may come later. The context bounds only that.
func Start(ctx context.Context, config Config) (*Link, error) {
	if config.Ledger == nil || config.Signer == nil {
		return nil, errors.New("a link needs a client of the ledger, and its key")
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	l := &Link{
		config: config, log: cmp.Or(config.Logger, slog.Default()), rights: rights.NewCache(config.Ledger),
		mailboxes: map[string]*mailbox{}, run: pki.NewRunID(), last: map[string]uint64{}, guard: replay.NewGuard(),
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.reading, l.stopReading = context.WithCancel(l.life)
	l.close = sync.OnceValue(l.shutDown)
	abandon := context.AfterFunc(ctx, func() { l.end(ctx.Err()) })
	err := l.start()
	if abandon(); err != nil || l.life.Err() != nil {
		l.end(err)
		return nil, l.close()
	}
	return l, nil
}

func (l *Link) start() (err error) {
	c := l.config
	if l.self, err = c.Ledger.Self(l.life); err != nil {
		return err
	}
	if l.self.Key != c.Signer.ID() {
		return errors.New("the link's key must be its client's")
	}
	for i, p := range c.Peers {
		if p.Member == l.self.Member || slices.Contains(p.Via, l.self.Member) {
			return &PeerError{i, fmt.Errorf("%s is this link's own member", l.self.Member)}
		}
	}
	if l.facts, err = policy.Follow(l.life, policy.FollowConfig{Client: c.Ledger, Logger: l.log}); err != nil {
		return err
	}
	l.closers = append(l.closers, l.facts.Close)
	if err := l.awaitTurn(l.life); err != nil {
		return err
	}
	guard, err := replay.Open(c.Dir)
	if err != nil {
		return err
	}
	l.guard = guard
	if err := l.followCatalogue(); err != nil {
		return err
	}
	if err := l.openHome(); err != nil {
		return err
	}
	source, _ := c.place(c.source()) // It is valid, as are those below.
	separator := "."
	if source.Endpoint.IsMQTT() {
		separator = "/"
	}
	own, err := link.NewReceiver(source, strings.Join([]string{l.self.Member, "link", "out"}, separator), []string{l.self.Member + "/#"})
	if err != nil {
		return err
	}
	own.Sole = true
	if err := own.Start(l.life); err != nil {
		return unanswered(err)
	}
	l.tasks.Go(func() { l.fail(l.pump(own, l.export)) })
	l.tasks.Go(func() { l.drain(l.home, l.self.Member, l.importAll) })
	for _, p := range c.Peers {
		l.join(p)
	}
	return nil
}

func (l *Link) openHome() (err error) {
	l.home, _ = l.config.place(l.config.Home)
	if l.publisher, err = link.NewSender(l.life, l.home, nil); err != nil {
		return unanswered(err)
	}
	l.closers = append(l.closers, l.publisher.Close)
	for _, p := range append([]Peer{{Member: l.self.Member}}, l.config.Peers...) {
		if len(p.Via) > 0 {
			continue
		}
		queue := link.Mailbox{Queue: mailQueue(p.Member), Direct: true, MaxBytes: cmp.Or(l.config.Backlog, defaultBacklog), DropOldest: true}
		if p.Member == l.self.Member {
			// All who push share it. Mail that it turns away waits with its sender, where
			// making room would let one of them drop another's.
			queue.Inlet, queue.DropOldest = queue.Queue, false
		}
		box := &mailbox{courier: link.NewCourier(l.home, queue), expendable: true}
		l.mailboxes[p.Member], l.closers = box, append(l.closers, box.courier.Close)
		if err := box.send(l.life); err != nil && !errors.Is(err, link.ErrRejected) {
			return fmt.Errorf("making the queue %s: %w", mailQueue(p.Member), unanswered(err))
		}
	}
	return nil
}

// join collects from a peer's broker, and pushes to it, as far as that is configured.
func (l *Link) join(p Peer) {
	if p.Broker.URL == "" {
		return
	}
	theirs, _ := l.config.place(p.Broker)
	l.tasks.Go(func() { l.drain(theirs, l.self.Member, l.importAll) })
	if !p.Push {
		return
	}
	inlet := theirs
	inlet.Exchange = mailQueue(p.Member)
	box := &mailbox{courier: link.NewCourier(inlet, link.Mailbox{Queue: mailQueue(p.Member)})}
	l.closers = append(l.closers, box.courier.Close)
	l.tasks.Go(func() {
		l.drain(l.home, p.Member, func(ctx context.Context, batch []*link.Incoming) error {
			return l.push(ctx, p.Member, box, batch)
		})
	})
}

// awaitTurn waits for fresh facts, so that an outage holds messages and drops none.
// It fails if the Link's own key may no longer sign hops.
func (l *Link) awaitTurn(ctx context.Context) error {
	for {
		changed := l.facts.Changed()
		if l.facts.Stale() == nil {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := l.checkForwarder(l.self.Key); err != nil {
		return fmt.Errorf("%w: %w", api.ErrDenied, err)
	}
	return nil
}

func unanswered(err error) error {
	if errors.Is(err, broker.ErrRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", tap.ErrNoBroker, err)
}

// fail ends the Link for a task's error, unless the task was asked to stop.
func (l *Link) fail(err error) {
	if l.reading.Err() == nil {
		l.end(err)
	}
}

// Counts are of messages since Start, and count one for each member that it is for.
type Counts struct {
	// Sent are the member's own, Carried were passed on for others, and Received
	// were published at Home.
	Sent     uint64 `json:"sent"`
	Carried  uint64 `json:"carried"`
	Received uint64 `json:"received"`
	// Refused were dropped, as forged, repeated, unfit or not allowed.
	Refused uint64 `json:"refused"`
}

// Counts may be called at any time.
func (l *Link) Counts() Counts {
	return Counts{l.sent.Load(), l.carried.Load(), l.received.Load(), l.refused.Load()}
}

// Done is closed when the Link has stopped. Close then says why.
func (l *Link) Done() <-chan struct{} { return l.life.Done() }

// Close stops the Link, and returns the fault that had stopped it, if one had. What
// is not yet forwarded stays in the brokers' queues.
func (l *Link) Close() error { return l.close() }

func (l *Link) shutDown() (err error) {
	l.stopReading()
	impatient := time.AfterFunc(farewell, func() { l.end(errClosed) })
	l.tasks.Wait()
	impatient.Stop()
	l.end(errClosed)
	if cause := context.Cause(l.life); !errors.Is(cause, errClosed) {
		err = cause
	}
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
	return errors.Join(err, l.guard.Close())
}
