package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// A lane is one agreement's way through the Relay. It has its own backlog,
// goroutine and connection, so what holds it up holds up no other.
type lane struct {
	relay *Relay
	id    uint64
	log   *slog.Logger
	store laneStore
	deal  atomic.Pointer[deal]
	wake  chan struct{}

	// These belong to its goroutine.
	courier *link.Courier
	boxless bool // The consumer's queue is for it to make, and it has not yet.
	number  uint64
	outbox  []*shipment
	runID   pki.RunID
	seqs    map[string]uint64
	singly  int    // How many of the outbox to send one by one, to find one that is unfit.
	metered uint64 // The key of the last charge that the ledger is known to have counted.
	// warned holds what has been logged about the rules warnedOf.
	warned   map[[2]string]bool
	warnedOf *payload.Rules

	// These are guarded by relay.mu.
	queued      int   // In the backlog and the outbox.
	size        int64 // Of the backlog.
	waiting     string
	overflowing bool
	opening     bool // The first attempt to make the consumer's queue is yet to end.

	delivered, withheld, deadLetters, lossy int
}

func (r *Relay) openLane(d *deal) (*lane, error) {
	l := &lane{
		relay: r, id: d.ID, store: laneStoreOf(d.ID), wake: make(chan struct{}, 1),
		log: r.log.With("agreement", d.ID, "consumer", d.Consumer),
	}
	mailbox := link.Mailbox{Queue: topic.AgreementQueue(d.ID)}
	if r.config.Destination.Login == nil { // A broker that takes the ledger's logins has an enforcer.
		mailbox.Pattern, mailbox.MaxBytes = topic.DeliveryPrefix(d.Consumer, d.ID)+"/#", r.config.Backlog
		l.boxless = !r.destination.Endpoint.IsMQTT()
		l.opening = l.boxless
	}
	l.courier = link.NewCourier(r.destination, mailbox)
	parcels, err := l.store.outbox.all(r.db)
	if err != nil {
		return nil, err
	}
	l.load(parcels)
	return l, r.db.View(func(tx *bolt.Tx) (err error) {
		l.queued, l.size = l.store.backlog.weigh(tx)
		l.queued += len(parcels)
		l.number, err = l.store.number.get(tx)
		return err
	})
}

// adopt never goes back to an older state, whatever a node says.
func (l *lane) adopt(d *deal) {
	was := l.deal.Load()
	if was != nil && (d.Changed < was.Changed || d.Changed == was.Changed && d.Meter.Sent < was.Meter.Sent) {
		return
	}
	l.deal.Store(d)
	l.nudge()
	if was != nil && was.Changed == d.Changed && (was.fault == nil) == (d.fault == nil) {
		return
	}
	inForce, why := d.InForce(d.now())
	switch {
	case d.fault != nil || d.foreign != nil:
		l.log.Error("cannot serve", "reason", errors.Join(d.fault, d.foreign))
	case !inForce:
		l.log.Info("not in force", "reason", why)
	default:
		l.log.Info("serving", "version", d.Version)
	}
	for _, pattern := range d.Terms.Topics {
		if !slices.ContainsFunc(l.relay.config.Topics, func(outer string) bool { return topic.Covers(outer, pattern) }) {
			l.log.Warn("the relay is not subscribed to all of the terms' topics", "topics", pattern)
		}
	}
}

func (l *lane) nudge() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// A holdError keeps a lane's messages waiting. Any other error is the disk's.
type holdError struct {
	error
	// retry is set if it may pass with no news from the ledger.
	retry bool
}

var errIdle = errors.New("there is nothing to do")

func (l *lane) run(ctx context.Context) error {
	defer l.courier.Close()
	for pause := (broker.Backoff{}); ; {
		l.makeQueue(ctx)
		err := l.step(ctx)
		hold, held := errors.AsType[holdError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			pause.Reset()
			continue
		case !held && !errors.Is(err, errIdle):
			return fmt.Errorf("agreement %d: %w", l.id, err)
		}
		l.setWaiting(hold.error)
		if hold.retry {
			_ = pause.Wait(ctx)
			continue
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
		}
	}
}

// makeQueue lets a consumer subscribe before the first delivery. If it fails, it is
// tried again at the ledger's next word, and the first delivery reports the cause.
func (l *lane) makeQueue(ctx context.Context) {
	if !l.boxless {
		return
	}
	if d := l.deal.Load(); d.ended(d.now()) == nil {
		attempt, cancel := context.WithTimeout(ctx, sendTimeout)
		l.boxless = l.courier.Send(attempt, nil) != nil
		cancel()
		l.courier.Close() // An agreement that stays idle costs no connection.
	}
	if l.opening { // Only this goroutine writes it.
		l.relay.update(func() { l.opening = false })
	}
}

func (l *lane) setWaiting(cause error) {
	reason := ""
	if cause != nil {
		reason = cause.Error()
	}
	if reason == l.waiting { // Only this goroutine writes it.
		return
	}
	if cause != nil {
		l.log.Warn("deliveries are waiting", "reason", reason)
	} else {
		l.log.Info("deliveries are no longer waiting")
	}
	l.relay.update(func() { l.waiting = reason })
}

// step moves one batch one stage on. The terms are looked at afresh for each.
func (l *lane) step(ctx context.Context) error {
	r := l.relay
	r.mu.Lock()
	idle := l.queued <= 0
	r.mu.Unlock()
	if d := l.deal.Load(); idle {
		if d.ended(d.now()) != nil {
			l.courier.Close()
		}
		return errIdle
	}
	if err := r.awaitTurn(ctx); err != nil {
		return err
	}
	d := l.deal.Load()
	now := d.now()
	if why := d.ended(now); why != nil {
		return l.abandon(d, why)
	}
	if inForce, why := d.InForce(now); !inForce {
		return holdError{error: errors.New(why)}
	}
	if d.fault != nil {
		return holdError{error: d.fault}
	}
	allowed, err := l.allowance(d)
	if err != nil {
		return err
	}
	if len(l.outbox) > 0 {
		return l.send(ctx, d, now, allowed)
	}
	return l.prepare(ctx, d, allowed)
}

// abandon makes dead letters of a batch that can no longer be delivered.
func (l *lane) abandon(d *deal, why error) error {
	rejected := reject(CodeEnded, "the agreement is no longer served: %v", why)
	if len(l.outbox) > 0 {
		for _, s := range l.outbox {
			s.rejected = rejected
		}
		return l.settle(d)
	}
	originals, err := l.store.backlog.head(l.relay.db, batchMessages, batchBytes)
	if err != nil {
		return err
	}
	b := prepared{taken: originals}
	for _, o := range originals {
		b.letters = append(b.letters, rejected.letter(l, o.value))
	}
	return l.commit(b)
}
