package federation

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// A mailbox is one member's queue on one broker, for those who put things in.
type mailbox struct {
	mu      sync.Mutex
	courier *link.Courier
}

func (b *mailbox) send(ctx context.Context, messages ...*link.Outgoing) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.courier.Send(ctx, messages)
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

// deliver tries until every message is confirmed or ctx ends. It gives up only on a
// message that the broker refuses for what it is, which would block the rest for ever.
func (l *Link) deliver(ctx context.Context, to string, send func(context.Context, ...*link.Outgoing) error, messages []*link.Outgoing) error {
	for pause := (broker.Backoff{}); len(messages) > 0; {
		switch err := send(ctx, messages...); {
		case err == nil || ctx.Err() != nil:
			return err
		case link.Unfit(err) && len(messages) == 1:
			l.refuse(to, err)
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
		r, err := link.NewQueueReceiver(at, mailQueue(member), []string{mailTopic(member)})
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
