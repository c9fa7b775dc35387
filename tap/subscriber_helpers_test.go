package tap_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

const pressTopic = "factory/press/7"

// A rig is a ledger on which the factory has registered a press, and a broker.
type rig struct {
	*tapRig
	ctx    context.Context
	broker tap.Broker
	press  *pki.Signer
	run    pki.RunID
}

func newRig(t *testing.T, url string) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), tapPatience)
	t.Cleanup(cancel)
	r := &rig{tapRig: newTapRig(t), ctx: ctx, broker: tap.Broker{URL: url}, run: pki.NewRunID()}
	r.press = r.register("factory/press-7")
	return r
}

func (r *rig) register(subject string) *pki.Signer {
	r.Helper()
	key := r.newKey()
	member, _, _ := strings.Cut(subject, "/")
	_, err := ledgertest.Client(r.T, r.ledger, member).RegisterKey(r.ctx, subject, key)
	r.must(err)
	return key
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

// publisher fills in the rig's broker and the press's key, unless others are given.
func (r *rig) publisher(c tap.PublisherConfig) *tap.Publisher {
	r.Helper()
	if c.Broker.URL == "" {
		c.Broker = r.broker
	}
	if c.Signer == nil {
		c.Signer = r.press
	}
	if c.Timeout == 0 {
		c.Timeout = tapPatience
	}
	c.Logger = r.logger()
	p, err := tap.NewPublisher(r.ctx, c)
	r.must(err)
	r.Cleanup(func() { r.must(p.Close()) })
	return p
}

// subscriber is by default the recycler's, and takes all that is the factory's.
func (r *rig) subscriber(c tap.SubscriberConfig) *tap.Subscriber {
	r.Helper()
	if c.Broker.URL == "" {
		c.Broker = r.broker
	}
	if c.Topics == nil && c.Agreement == 0 {
		c.Topics = []string{"factory/#"}
	}
	if c.Wait == 0 {
		c.Wait = tapPatience
	}
	if c.Ledger == nil {
		c.Ledger = r.as("recycler")
	}
	c.Logger = r.logger()
	s, err := tap.Subscribe(r.ctx, c)
	r.must(err)
	r.Cleanup(func() { r.must(s.Close()) })
	return s
}

func (r *rig) publish(p *tap.Publisher, topic, payload string) *tap.Sent {
	r.Helper()
	sent, err := p.Publish(r.ctx, topic, []byte(payload))
	r.must(err)
	return sent
}

func (r *rig) forward(p *tap.Publisher, topic string, body []byte) {
	r.Helper()
	_, err := p.Forward(r.ctx, topic, body)
	r.must(err)
}

// signed returns a message of the rig's own run.
func (r *rig) signed(key *pki.Signer, topic string, seq uint64, payload string) []byte {
	r.Helper()
	body, err := key.SignMessage(pki.MessageHeader{Topic: topic, Run: r.run, Seq: seq}, []byte(payload))
	r.must(err)
	return body
}

// altered swaps a signed message's payload for another.
func altered(body []byte) []byte {
	parts := strings.Split(string(body), ".")
	return []byte(parts[0] + ".Zm9yZ2Vk." + parts[2])
}

func (r *rig) next(s *tap.Subscriber) (got *tap.Delivery) {
	r.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	err := s.Receive(ctx, func(d *tap.Delivery) error {
		got = d
		cancel()
		return nil
	})
	if got == nil {
		r.Fatalf("no message: %v", err)
	}
	if genuine := got.OK() || got.Outcome == tap.Duplicate; !genuine && (got.Payload != nil || got.Verdict.Payload != nil) {
		r.Errorf("a payload was handed over with the outcome %s", got.Outcome)
	}
	return got
}

// expect takes the next message, and checks its outcome and payload.
func (r *rig) expect(s *tap.Subscriber, outcome tap.Outcome, payload string) *tap.Delivery {
	r.Helper()
	d := r.next(s)
	if d.Outcome != outcome || string(d.Payload) != payload {
		r.Fatalf("got %s (%s) with %q, want %s with %q", d.Outcome, d.Reason, d.Payload, outcome, payload)
	}
	return d
}

func (r *rig) expectRejected(s *tap.Subscriber, code receipt.Code) *tap.Delivery {
	r.Helper()
	d := r.expect(s, tap.Rejected, "")
	if d.Verdict.Code != code {
		r.Fatalf("got %s, want %s", d.Reason, code)
	}
	return d
}

// fetch takes the next message from a queue, as a plain client.
func (s tapSender) fetch(queue string) (d amqp.Delivery) {
	s.rig.Helper()
	s.rig.await("a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = s.Get(queue, true)
		s.rig.must(err)
		return ok
	})
	return d
}
