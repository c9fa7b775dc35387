package tap_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func (r *rig) as(member string) *api.Client { return ledgertest.Client(r.T, r.ledger, member) }

func (r *rig) clientOf(key *pki.Signer) *api.Client {
	r.Helper()
	client, err := api.NewClient(api.Config{URLs: r.ledger.URLs(), Signer: key, Trust: r.ledger.Trust()})
	r.must(err)
	r.Cleanup(client.Close)
	return client
}

// within returns the rig for a subtest.
func (r *rig) within(t *testing.T) *rig {
	sub := *r
	sub.tapRig = &tapRig{t, r.ledger, r.client}
	return &sub
}

func (r *rig) submit(member string, body contracts.Body) uint64 {
	r.Helper()
	ack, err := r.as(member).Submit(r.ctx, body)
	r.must(err)
	return ack.Index
}

func pressTerms(to string) contracts.Terms {
	return contracts.Terms{Topics: []string{"factory/press/#"}, To: []string{to}, Purpose: "testing", DurationSeconds: 3600}
}

func relayedTerms() contracts.Terms {
	terms := pressTerms("recycler")
	terms.Rules = []byte(`{"keep":["a"]}`)
	return terms
}

func (r *rig) agree(terms contracts.Terms) uint64 {
	r.Helper()
	id := r.submit("factory", contracts.Offer{Terms: terms})
	r.submit(terms.To[0], contracts.Accept{Agreement: id, Hash: terms.Hash()})
	return id
}

// delivery signs as a relay does. Each has a run of its own, as after a crash.
func (r *rig) delivery(key *pki.Signer, id, number uint64, sealed pki.Sealing, payload string) []byte {
	r.Helper()
	body, err := key.SignMessage(pki.MessageHeader{Topic: pressTopic, Run: pki.NewRunID(), Seq: 1, Agreement: id, Number: number, Sealed: sealed}, []byte(payload))
	r.must(err)
	return body
}

func deliveredOn(id uint64) string { return topic.DeliveryPrefix("recycler", id) + "/" + pressTopic }

func (r *rig) deliver(p *tap.Publisher, id uint64, numbers ...uint64) {
	r.Helper()
	for _, n := range numbers {
		r.forward(p, deliveredOn(id), r.delivery(r.press, id, n, "", fmt.Sprint(n)))
	}
}

func (r *rig) acknowledged(id uint64) string {
	r.Helper()
	books, err := r.client.Books(r.ctx, id)
	r.must(err)
	return fmt.Sprint(books.Received)
}

func (r *rig) wantAcknowledged(id uint64, want string) {
	r.Helper()
	if got := r.acknowledged(id); got != want {
		r.Errorf("the ledger has the acknowledgements %s, want %s", got, want)
	}
}

func TestSubscriberUnderAgreements(t *testing.T) {
	base := newRig(t, brokertest.Mosquitto(t).MQTT)

	t.Run("only the provider's deliveries pass, and are signed for", func(t *testing.T) {
		r := base.within(t)
		id, other := r.agree(relayedTerms()), r.agree(relayedTerms())
		s, p := r.subscriber(tap.SubscriberConfig{Agreement: id, AcknowledgeEvery: 20 * time.Millisecond}), r.publisher(tap.PublisherConfig{})
		plain := r.subscriber(tap.SubscriberConfig{})
		for _, c := range []struct {
			topic string
			body  []byte
			code  receipt.Code
		}{
			{deliveredOn(id), altered(r.delivery(r.press, id, 3, "", "3")), receipt.BadSignature},
			{deliveredOn(id), r.delivery(r.press, other, 3, "", "another agreement's view"), receipt.WrongTopic},
			{deliveredOn(id), r.signed(r.press, pressTopic, 1, "the original"), receipt.WrongTopic},
			{deliveredOn(id) + "/moved", r.delivery(r.press, id, 3, "", "3"), receipt.WrongTopic},
			{topic.DeliveryPrefix("recycler", id) + "/carrier/van", r.delivery(r.press, id, 3, "", "3"), receipt.WrongTopic},
			{deliveredOn(id), r.delivery(r.ledger.Admin("carrier"), id, 3, "", "3"), receipt.NoRight},
		} {
			r.forward(p, c.topic, c.body)
			r.expectRejected(s, c.code)
		}
		r.forward(p, pressTopic, r.delivery(r.press, id, 3, "", "a view, posing as the original"))
		r.expectRejected(plain, receipt.WrongTopic)

		r.deliver(p, id, 1, 2, 2, 5)
		if d := r.expect(s, tap.Verified, "1"); d.Topic != pressTopic || !d.Relayed || d.Verdict.Under != id || d.Verdict.Number != 1 {
			t.Errorf("got %+v", d)
		}
		r.expect(s, tap.Verified, "2")
		r.expect(s, tap.Duplicate, "2")
		failure := errors.New("the handler failed")
		if err := s.Receive(r.ctx, func(*tap.Delivery) error { return failure }); !errors.Is(err, failure) {
			t.Fatal(err)
		}
		r.await("acknowledgements", func() bool { return r.acknowledged(id) == "[{1 2}]" })
		if d := r.expect(s, tap.Verified, "5"); d.Skipped != 2 {
			t.Errorf("it skipped %d", d.Skipped)
		}
		r.must(s.Close())
		r.wantAcknowledged(id, "[{1 2} {5 5}]")
	})

	t.Run("what is owed outlasts the process", func(t *testing.T) {
		r := base.within(t)
		id, p := r.agree(relayedTerms()), r.publisher(tap.PublisherConfig{})
		clerk := r.clientOf(r.register("recycler/clerk"))
		config := tap.SubscriberConfig{Agreement: id, Dir: t.TempDir(), Ledger: clerk}
		s := r.subscriber(config)
		r.deliver(p, id, 1)
		r.expect(s, tap.Verified, "1")
		r.must(s.Close())
		r.wantAcknowledged(id, "[]") // The clerk may not sign for it yet.

		r.submit("recycler", contracts.SetSubject{Subject: "recycler/clerk", Roles: []string{contracts.RoleAgreements}})
		config.NoAcknowledge = true
		r.must(r.subscriber(config).Close())
		r.wantAcknowledged(id, "[]")
		config.NoAcknowledge = false
		s = r.subscriber(config)
		r.deliver(p, id, 1, 2)
		r.expect(s, tap.Duplicate, "1")
		r.expect(s, tap.Verified, "2")
		r.must(s.Close())
		r.wantAcknowledged(id, "[{1 2}]")
	})

	t.Run("a delivery has the relay's receipt", func(t *testing.T) {
		r := base.within(t)
		id := r.agree(relayedTerms())
		s, body := r.subscriber(tap.SubscriberConfig{Agreement: id, Level: tap.LevelReceipt}), r.delivery(r.press, id, 1, "", "1")
		// This observer sees it on the wire, and must not call it a forgery.
		r.forward(r.publisher(tap.PublisherConfig{Ledger: r.as("carrier")}), deliveredOn(id), body)
		logged, err := r.client.Log(r.ctx, entry.Sighting(pressTopic, body, "", time.Now()))
		r.must(err)
		if d := r.expect(s, tap.Verified, "1"); d.Verdict.Index != logged[0] {
			t.Errorf("the receipt is of entry %d, not %d", d.Verdict.Index, logged[0])
		}
		onTheWire, err := r.as("carrier").ReceiptAt(r.ctx, logged[0]-2)
		r.must(err)
		if e, err := entry.Parse(onTheWire.Entry); err != nil || e.Message.Topic != deliveredOn(id) || e.Message.Checked != entry.Unchecked || e.Message.Number != 0 {
			t.Errorf("the bystander logged %+v, %v", e.Message, err)
		}
	})

	t.Run("a plain agreement follows its amendments", func(t *testing.T) {
		r := base.within(t)
		terms := pressTerms("recycler")
		id := r.agree(terms)
		s, p := r.subscriber(tap.SubscriberConfig{Agreement: id}), r.publisher(tap.PublisherConfig{})
		r.publish(p, pressTopic, "before")
		r.expect(s, tap.Verified, "before")
		terms.Topics = []string{"factory/oven"}
		r.submit("factory", contracts.Amend{Agreement: id, Terms: terms})
		r.submit("recycler", contracts.Accept{Agreement: id, Hash: terms.Hash()})
		r.await("a message on the new topic", func() (came bool) {
			r.publish(p, "factory/oven", "after")
			ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
			defer cancel()
			_ = s.Receive(ctx, func(d *tap.Delivery) error {
				came = d.OK() && d.Topic == "factory/oven"
				return nil
			})
			return came
		})
	})

	t.Run("what cannot be read is refused at once", func(t *testing.T) {
		r := base.within(t)
		publishing, sealed := pressTerms("recycler"), pressTerms("recycler")
		publishing.Publish, sealed.Encryption = true, "member:recycler"
		arbitrated := pressTerms("carrier")
		arbitrated.Arbiter = "recycler"
		for says, id := range map[string]uint64{
			"party to no agreement":   r.agree(pressTerms("carrier")),
			"its consumer is carrier": r.agree(arbitrated),
			"accept it":               r.submit("factory", contracts.Offer{Terms: pressTerms("recycler")}),
			"agreement to publish":    r.agree(publishing),
			"no key to open them":     r.agree(sealed),
		} {
			_, err := tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: r.broker, Ledger: r.as("recycler"), Agreement: id})
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want an error that says %q", err, says)
			}
		}
	})

	t.Run("a consumer's signature holds while its right does", func(t *testing.T) {
		r := base.within(t)
		terms := pressTerms("carrier")
		terms.Publish = true
		id, van := r.agree(terms), r.register("carrier/van")
		provider, bystander := r.subscriber(tap.SubscriberConfig{Ledger: r.client}), r.subscriber(tap.SubscriberConfig{})
		byReceipt := r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt})
		r.start(r.config(tap.Source{URL: r.broker.URL, Temporary: true}))
		p := r.publisher(tap.PublisherConfig{Signer: van, Agreement: id})
		r.publish(p, pressTopic, "open")
		r.expect(provider, tap.Verified, "open")
		r.expectRejected(bystander, receipt.NoRight) // It cannot see the agreement,
		r.expect(byReceipt, tap.Verified, "open")    // but the ledger could.

		r.publish(p, "factory/oven", "beyond the terms")
		r.expectRejected(provider, receipt.NoRight)
		r.publish(r.publisher(tap.PublisherConfig{Signer: van}), pressTopic, "under no agreement")
		r.expectRejected(provider, receipt.NoRight)
		r.publish(r.publisher(tap.PublisherConfig{Signer: r.ledger.Admin("recycler"), Agreement: id}), pressTopic, "under another's")
		r.expectRejected(provider, receipt.NoRight)

		refused := func() bool {
			r.publish(p, pressTopic, "again")
			return r.next(provider).Verdict.Code == receipt.NoRight
		}
		r.submit("factory", contracts.Suspend{Agreement: id})
		r.await("the suspension", refused)
		r.submit("factory", contracts.Resume{Agreement: id})
		if refused() {
			t.Error("the first message after the resumption was refused")
		}
		r.submit("carrier", contracts.SetSubject{Subject: "carrier/van", Scope: []string{"carrier/#"}})
		r.await("the narrower scope", refused)
	})
}

func TestSubscriberOnTheAgreementsQueue(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	id := r.agree(relayedTerms())
	queue, client := topic.AgreementQueue(id), r.sender(r.broker.URL)
	// The queue comes late, and with arguments that any declaration would contradict.
	made := make(chan error, 1)
	time.AfterFunc(200*time.Millisecond, func() {
		_, err := client.QueueDeclare(queue, true, false, false, false, map[string]any{"x-max-length": int32(1000)})
		made <- errors.Join(err, client.QueueBind(queue, fmt.Sprintf("recycler.agreements.%d.#", id), "amq.topic", false, nil))
	})
	s := r.subscriber(tap.SubscriberConfig{Agreement: id})
	r.must(<-made)
	var numbers []uint64
	for n := range uint64(150) {
		numbers = append(numbers, n+1)
	}
	r.deliver(r.publisher(tap.PublisherConfig{}), id, numbers...)
	r.expect(s, tap.Verified, "1")
	r.must(s.Close())
	r.wantAcknowledged(id, "[{1 1}]")

	// The rest were read ahead. With no Dir, the ledger is the record that they are new.
	s = r.subscriber(tap.SubscriberConfig{Agreement: id})
	ctx, cancel := context.WithCancel(r.ctx)
	var got []uint64
	_ = s.Receive(ctx, func(d *tap.Delivery) error {
		if got = append(got, d.Verdict.Number); !d.OK() || d.Verdict.Number == 150 {
			cancel()
		}
		return nil
	})
	cancel()
	if r.must(s.Close()); !slices.Equal(got, numbers[1:]) {
		t.Errorf("got %v", got)
	}
	r.wantAcknowledged(id, "[{1 150}]")
	if q, err := client.QueueDeclarePassive(queue, true, false, false, false, nil); err != nil || q.Messages != 0 {
		t.Errorf("the queue is left as %+v, %v", q, err)
	}
}
