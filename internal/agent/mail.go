package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

// Each member's calls and invalid messages are answered at this rate a second,
// after a burst. An answer costs a signature and an entry on the ledger.
const (
	unaskedRate  = 2
	unaskedBurst = 64
	// maxAnswers bounds those that wait to be sent. More are dropped.
	maxAnswers = 256
)

// A letter is a message that is still to be published and logged.
type letter struct {
	Topic   string `json:"topic"`
	Payload string `json:"payload"`
	// Signed is set after a first try, so that a second is the same message.
	Signed string `json:"signed,omitzero"`
}

// A heard is a message whose signer is in the market.
type heard struct {
	*cxl.Message
	from   string // The signer's subject.
	signed time.Time
	body   string
}

// A puzzleError is answered with not-understood.
type puzzleError struct{ error }

func puzzled(format string, args ...any) error { return puzzleError{fmt.Errorf(format, args...)} }

func (h heard) content(into any) error {
	if h.Content == nil {
		return puzzled("the content is missing")
	}
	if err := strictjson.Unmarshal(h.Content, into); err != nil {
		return puzzled("the content: %v", err)
	}
	return nil
}

var errUndecided = errors.New("the message cannot be judged yet")

// listen leaves a message in the queue until its effect is on disk.
func (a *Agent) listen(ctx context.Context, from *tap.Subscriber) error {
	for ; ctx.Err() == nil; sleep(ctx, 2*pace) {
		err := from.Receive(ctx, func(d *tap.Delivery) error {
			if d.Outcome == tap.LedgerUnreachable {
				a.awaitBacklog()
			}
			if d.Outcome == tap.LedgerUnreachable || d.Outcome == tap.Throttled {
				return errUndecided
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			return a.receive(d)
		})
		if !errors.Is(err, errUndecided) {
			return err
		}
	}
	return ctx.Err()
}

func (a *Agent) receive(d *tap.Delivery) error {
	called := len(a.config.Offers) > 0 && topic.Match(a.market.AllCalls(), d.Topic)
	if !called && !topic.Match(a.market.Inbox(a.subject), d.Topic) {
		return a.read(d)
	}
	h := heard{from: d.Verdict.Subject, signed: d.Verdict.Signed, body: string(d.Body)}
	switch member := d.Verdict.Member; {
	case d.Outcome == tap.Duplicate, member == a.member:
		return nil
	case d.Outcome != tap.Verified:
		a.ignore(d, d.Reason) // There is nobody to answer.
		return nil
	case member != topic.Owner(d.Topic) || !a.inMarket(member):
		a.ignore(d, member+" is not in the market, or wrote in another's name")
		return nil
	case called && !a.mayAsk(member):
		a.ignore(d, member+" calls too often")
		return nil
	}
	err := h.parse(d)
	switch {
	case h.Act == cxl.NotUnderstood: // Answering it could go on for ever.
		a.ignore(d, h.from+" did not understand: "+printable(string(h.Content)))
		return nil
	case err != nil:
	case called:
		err = a.answerCall(h)
	default:
		err = a.hear(h)
	}
	if _, ok := errors.AsType[puzzleError](err); !ok {
		return err
	}
	if a.ignore(d, err.Error()); called || a.mayAsk(d.Verdict.Member) {
		a.say(h, cxl.NotUnderstood, err.Error())
	}
	return nil
}

func (a *Agent) ignore(d *tap.Delivery, why string) {
	a.config.Logger.Warn("a message is ignored", "topic", d.Topic, "reason", why)
}

func (a *Agent) mayAsk(member string) bool {
	if a.unasked[member] == nil {
		a.unasked[member] = rate.NewLimiter(unaskedRate, unaskedBurst)
	}
	return a.unasked[member].Allow()
}

// parse leaves a Message, if only an empty one, for an answer to refer to.
func (h *heard) parse(d *tap.Delivery) error {
	h.Message = new(cxl.Message)
	if len(d.Payload) > maxMessage {
		return puzzled("the message has %d bytes; the limit is %d", len(d.Payload), maxMessage)
	}
	m, err := cxl.Parse(d.Payload)
	if err != nil {
		return puzzleError{err}
	}
	switch h.Message = m; {
	case d.Signature != "":
		return puzzled("the signature must be in the body, where it can be kept")
	case m.Sender == nil || m.Sender.Name != h.from:
		return puzzled("the sender must be %s, who signed it", h.from)
	case m.Protocol != protocol || m.Language != language:
		return puzzled("the protocol must be %s, and the language %s", protocol, language)
	case !roundID.MatchString(m.ConversationID):
		return puzzled("the conversation-id must be the requester's member, a dot and up to 64 lower-case letters, digits, - and _")
	}
	return nil
}

// hear takes a direct message to the round that it belongs to.
func (a *Agent) hear(h heard) error {
	r, err := a.find(h.ConversationID)
	switch {
	case err != nil:
		return err
	case r != nil && slices.Contains(r.Messages, h.body):
		return nil // It was handled just before a crash.
	case r != nil && r.Requester == a.subject:
		return a.hearSupplier(r, h)
	case r != nil && r.Requester == h.from:
		return a.hearRequester(r, h)
	}
	return puzzled("this agent has no such conversation with %s", h.from)
}

// note keeps a message with its round.
func (r *record) note(h heard) { r.Messages = append(r.Messages, h.body) }

// write makes the letter of a message to a subject or, with none, to the whole market.
// It never goes where a message's reply-to points, which anyone can make up.
func (a *Agent) write(to string, m cxl.Message, content any) (l letter, err error) {
	m.Sender, m.Protocol, m.Language = &cxl.Agent{Name: a.subject}, protocol, language
	if l.Topic = a.market.Calls(a.subject); to != "" {
		l.Topic, m.Receiver = a.market.Direct(a.subject, to), []cxl.Agent{{Name: to}}
	}
	if m.Content, err = strictjson.Marshal(content); err != nil {
		return l, err
	}
	payload, err := m.Marshal()
	l.Payload = string(payload)
	return l, err
}

// queue adds a message to a round's outbox, for the caller to save.
func (a *Agent) queue(r *record, to string, m cxl.Message, content any) error {
	m.ConversationID, m.ReplyWith = r.ID, string(m.Act)
	l, err := a.write(to, m, content)
	if err == nil {
		r.Outbox = append(r.Outbox, l)
	}
	return err
}

// say answers a message that no round is kept for. Nothing rests on its arrival.
func (a *Agent) say(h heard, act cxl.Act, reason string) {
	m := cxl.Message{Act: act, InReplyTo: printable(h.ReplyWith)}
	if roundID.MatchString(h.ConversationID) {
		m.ConversationID = h.ConversationID
	}
	l, err := a.write(h.from, m, note{Reason: printable(reason)})
	if err == nil {
		select {
		case a.answers <- l:
		default:
			err = errors.New("too many are waiting")
		}
	}
	if err != nil {
		a.config.Logger.Warn("an answer is lost", "to", h.from, "error", err)
	}
}

// answer sends what say has left. Each waits for the ledger, which the listener must not.
func (a *Agent) answer(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case l := <-a.answers:
			if _, err := a.send(ctx, l); err != nil && ctx.Err() == nil {
				a.config.Logger.Warn("an answer is lost", "topic", l.Topic, "error", err)
			}
		}
	}
}

// post empties a round's outbox. A crash sends the letter in hand again, so every
// message must do no harm when it is heard twice.
func (a *Agent) post(ctx context.Context, r *record) error {
	if len(r.Outbox) > 0 && !a.inMarket(a.member) {
		r.Outbox = nil // Each side has a time limit for the other's silence.
		return a.save(r)
	}
	for len(r.Outbox) > 0 {
		// An answer may be heard before the letter is logged, and still belongs after it.
		l, place := r.Outbox[0], len(r.Messages)
		sent, err := unlocked(a, func() (*tap.Sent, error) { return a.send(ctx, l) })
		if sent == nil {
			return err
		}
		if r.Outbox[0].Signed = string(sent.Body); err == nil {
			r.Messages, r.Outbox = slices.Insert(r.Messages, place, string(sent.Body)), r.Outbox[1:]
		}
		if err = errors.Join(err, a.save(r)); err != nil {
			return err
		}
	}
	return nil
}
