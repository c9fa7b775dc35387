package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// A mailbox is one member's queue on one broker, for those who put things in.
type mailbox struct {
	mu      sync.Mutex
	courier *link.Courier
	// expendable is set at Home, where all peers' mail waits on each mailbox. A peer can
	// make its own anew, as one that takes nothing, and must not hold up the rest by that.
	expendable bool
	rejections int // In a row.
}

// errFull marks mail that is given up, like the oldest in a mailbox that is full.
var errFull = errors.New("the mailbox keeps turning mail away; delete the queue, and the link makes it again")

func (b *mailbox) send(ctx context.Context, messages ...*link.Outgoing) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.courier.Send(ctx, messages)
	if !errors.Is(err, link.ErrRejected) {
		b.rejections = 0
	} else if b.rejections++; b.expendable && b.rejections >= maxRejections {
		return errFull
	}
	return err
}

// letter addresses an envelope. A mailbox's routing key is the name of its queue.
func letter(member string, envelope []byte) *link.Outgoing {
	return &link.Outgoing{Name: mailQueue(member), Body: envelope}
}

// post puts letters into the mailboxes at Home, by member.
func (l *Link) post(ctx context.Context, letters map[string][]*link.Outgoing) error {
	for member, all := range letters {
		for some := range slices.Chunk(all, link.MaxParcels) {
			if err := l.deliver(ctx, "the mailbox of "+member, l.mailboxes[member].send, some); err != nil {
				return err
			}
		}
	}
	return nil
}

// push takes a peer's mail to its broker. The mail may have waited for days, so the
// member's own goes only if the agreements still hold. Those of other owners cannot be
// seen from here.
func (l *Link) push(ctx context.Context, peer string, box *mailbox, batch []*link.Incoming) error {
	messages := make([]*link.Outgoing, len(batch))
	for i, in := range batch {
		messages[i] = letter(peer, in.Body)
	}
	to, dropped := "the broker of "+peer, map[*link.Outgoing]bool{}
	return l.deliver(ctx, to, func(ctx context.Context, messages ...*link.Outgoing) error {
		if err := l.awaitTurn(ctx); err != nil {
			return err
		}
		grants := l.facts.Grants()
		return box.send(ctx, slices.DeleteFunc(slices.Clone(messages), func(m *link.Outgoing) bool {
			if m.Confirmed || dropped[m] {
				return true
			}
			err := l.stillDue(ctx, m.Body, grants)
			if dropped[m] = err != nil && ctx.Err() == nil; dropped[m] {
				l.refuse(to, err)
			}
			return dropped[m]
		})...)
	}, messages)
}

func (l *Link) stillDue(ctx context.Context, letter []byte, grants []policy.Grant) error {
	e, err := parseEnvelope(letter)
	if err != nil || e.Path[0] != l.self.Member {
		return err
	}
	for _, member := range e.Path[1:] {
		if !l.hasRight(ctx, member, e.Topic, grants) {
			return fmt.Errorf("the right of %s ended while its mail was waiting", member)
		}
	}
	return nil
}

// deliver tries until every message is confirmed or ctx ends. It gives up only where the
// rest would be blocked for ever: on a message that the broker refuses for what it is, and
// on a mailbox that takes nothing.
func (l *Link) deliver(ctx context.Context, to string, send func(context.Context, ...*link.Outgoing) error, messages []*link.Outgoing) error {
	for pause := (broker.Backoff{}); len(messages) > 0; {
		switch err := send(ctx, messages...); {
		case err == nil || ctx.Err() != nil:
			return err
		case errors.Is(err, errFull), link.Unfit(err) && len(messages) == 1:
			for _, m := range messages {
				if !m.Confirmed {
					l.refuse(to, err)
				}
			}
			return nil
		case link.Unfit(err):
			for i := range messages {
				if err := l.deliver(ctx, to, send, messages[i:i+1]); err != nil {
					return err
				}
			}
			return nil
		default:
			l.complain("cannot deliver; trying again", to, err)
			_ = pause.Wait(ctx)
		}
	}
	return nil
}

// A handler returns nil once the broker may forget a batch.
type handler func(context.Context, []*link.Incoming) error

// errUnread marks a failure of the subscription, and not of the handler.
var errUnread = errors.New("cannot read")

// pump feeds a started Receiver's messages to a handler, and closes it in the end.
func (l *Link) pump(r *link.Receiver, handle handler) error {
	defer r.Close()
	for {
		var batch []*link.Incoming
		for size := 0; len(batch) == 0 || r.Waiting() && len(batch) < batchMessages && size < batchBytes; {
			in, err := r.Next(l.reading)
			if err != nil {
				return errors.Join(errUnread, err)
			}
			if in.Orphaned == nil || !in.Orphaned() { // Or else it comes again.
				batch, size = append(batch, in), size+len(in.Body)
			}
		}
		if err := handle(l.life, batch); err != nil {
			return err
		}
		for _, in := range batch {
			_ = in.Ack() // If the connection has gone, the message is repeated.
		}
	}
}

// drain empties a member's mailbox on some broker for as long as the Link runs.
// Whatever is wrong at a peer's, that is no reason to stop serving the others.
func (l *Link) drain(at link.Place, member string, handle handler) {
	for pause := (broker.Backoff{}); ; {
		if at.Same(l.home) {
			_ = l.mailboxes[member].send(l.reading) // This makes it again, if it has been deleted.
		}
		r, err := link.NewQueueReceiver(at, mailQueue(member), []string{"#"})
		if err == nil {
			err = r.Start(l.reading)
		}
		if err == nil {
			l.log.Info("collecting", "queue", mailQueue(member), "broker", at.Endpoint.String())
			if err = l.pump(r, handle); !errors.Is(err, errUnread) {
				l.fail(err)
				return
			}
			pause.Reset()
		}
		if pause.Wait(l.reading) != nil {
			return
		}
		if errors.Is(err, link.ErrNoQueue) && !at.Same(l.home) {
			err = fmt.Errorf("%w; the peer's link makes it, once it lists %s as a peer with no via", err, member)
		}
		l.complain("cannot collect; trying again", mailQueue(member)+" at "+at.Endpoint.String(), err)
	}
}

// complainEvery keeps a flood of one trouble from becoming a flood in the log.
const complainEvery = 10 * time.Second

// complaints holds when each trouble was last logged. Its keys are made of the
// configuration, never of what arrives.
type complaints struct{ last sync.Map }

func (l *Link) complain(trouble, about string, err error) {
	key := [2]string{trouble, about}
	if last, ok := l.complaints.last.Load(key); !ok || time.Since(last.(time.Time)) > complainEvery {
		l.complaints.last.Store(key, time.Now())
		l.log.Warn(trouble, "about", about, "error", err)
	}
}

func (l *Link) refuse(about string, err error) {
	l.refused.Add(1)
	l.complain("dropping messages", about, err)
}
