package tap_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

func TestSubscriberAcrossProtocols(t *testing.T) {
	rabbit := brokertest.SharedRabbitMQ(t)
	r := newRig(t, rabbit.AMQP)
	r.start(r.config(tapOfTopics(rabbit.AMQP)))
	overMQTT := tap.Broker{URL: rabbit.MQTT}
	subscribers := []*tap.Subscriber{
		r.subscriber(tap.SubscriberConfig{Topics: []string{"factory/+/7"}}),
		r.subscriber(tap.SubscriberConfig{Topics: []string{"factory.*.7"}, Broker: overMQTT}),
		r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt}),
		r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt, Broker: overMQTT}),
	}
	publishers := []tap.PublisherConfig{{}, {Broker: overMQTT}}
	if rabbit.Major >= 4 {
		publishers = append(publishers, tap.PublisherConfig{Detached: true}, tap.PublisherConfig{Detached: true, Broker: overMQTT})
	}
	for _, config := range publishers {
		p := r.publisher(config)
		for _, payload := range []string{"", "\x00\xff binary"} {
			sent := r.publish(p, "factory.press.7", payload)
			for i, s := range subscribers {
				d := r.expect(s, tap.Verified, payload)
				if d.Topic != pressTopic || d.Verdict.Subject != "factory/press-7" || d.Verdict.Seq != sent.Seq {
					t.Errorf("got %+v", d)
				}
				offline := receipt.Verify(receipt.Message{Body: d.Body, Signature: d.Signature}, d.Receipt, r.ledger.Trust())
				if offline.OK() != (i >= 2) {
					t.Errorf("subscriber %d's receipt: %s", i, offline)
				}
			}
		}
	}
}

func TestSubscriberRejectsWithoutSpendingNumbers(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	s, p := r.subscriber(tap.SubscriberConfig{}), r.publisher(tap.PublisherConfig{})
	genuine, newcomer := r.signed(r.press, pressTopic, 1, "one"), r.newKey()
	for _, c := range []struct {
		topic string
		body  []byte
		code  receipt.Code
	}{
		{pressTopic, altered(genuine), receipt.BadSignature}, // Before the key is cached,
		{pressTopic, altered(genuine), receipt.BadSignature}, // and after.
		{pressTopic, genuine[:len(genuine)-50], receipt.BadSignature},
		{"factory/press/8", genuine, receipt.WrongTopic},
		{pressTopic, r.signed(newcomer, pressTopic, 1, "one"), receipt.UnknownKey},
		{pressTopic, r.signed(r.register("carrier/van"), pressTopic, 1, "one"), receipt.NoRight},
	} {
		r.forward(p, c.topic, c.body)
		if d := r.expectRejected(s, c.code); d.Verdict.Subject != "" && c.code != receipt.NoRight {
			t.Errorf("%s names the signer %s", c.code, d.Verdict.Subject)
		}
	}
	r.forward(p, pressTopic, []byte("plain"))
	r.expect(s, tap.Unsigned, "")
	r.forward(p, pressTopic, genuine)
	r.expect(s, tap.Verified, "one")

	_, err := r.client.RegisterKey(r.ctx, "factory/new", newcomer)
	r.must(err)
	r.await("the registration to reach the subscriber", func() bool {
		r.forward(p, pressTopic, r.signed(newcomer, pressTopic, 1, "one"))
		return r.next(s).OK()
	})
}

func TestSubscriberRejectsTopicsItDidNotAskFor(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	s := r.subscriber(tap.SubscriberConfig{})
	// The carrier signs for its own topic, and has the broker copy it to the factory's.
	r.sender(r.broker.URL).publish("amq.topic", "carrier.van", amqp.Publishing{
		Body: r.signed(r.register("carrier/van"), "carrier/van", 1, "one"), Headers: amqp.Table{"CC": []any{"factory.press.7"}},
	})
	r.expectRejected(s, receipt.WrongTopic)
}

func TestSubscriberSeesAWithheldMessageAsAGapAndAReplayAsOld(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	observer := r.start(r.config(tapOfTopics(r.broker.URL)))
	config := tap.SubscriberConfig{Level: tap.LevelReceipt, Dir: t.TempDir()}
	s, p := r.subscriber(config), r.publisher(tap.PublisherConfig{})
	messages := map[uint64][]byte{}
	deliver := func(seq uint64, want tap.Outcome) *tap.Delivery {
		t.Helper()
		if messages[seq] == nil {
			messages[seq] = r.signed(r.press, pressTopic, seq, fmt.Sprint(seq))
		}
		r.forward(p, pressTopic, messages[seq])
		return r.expect(s, want, fmt.Sprint(seq))
	}
	deliver(1, tap.Verified)
	deliver(2, tap.Verified)
	if d := deliver(4, tap.Verified); d.Skipped != 1 {
		t.Errorf("skipped %d, want 1", d.Skipped)
	}
	deliver(2, tap.Duplicate)
	r.logged(observer, 4)
	streams, err := r.client.Gaps(r.ctx, api.Filter{})
	r.must(err)
	if len(streams) != 1 || !slices.Equal(streams[0].Gaps, []api.Range{{First: 3, Last: 3}}) || !slices.Equal(streams[0].Repeated, []api.Range{{First: 2, Last: 2}}) {
		t.Errorf("got %+v", streams)
	}

	r.must(s.Close())
	s = r.subscriber(config)
	deliver(4, tap.Duplicate)
	deliver(3, tap.Verified)
	deliver(3, tap.Duplicate)

	r.must(s.Close())
	s = r.subscriber(tap.SubscriberConfig{MaxAge: time.Nanosecond})
	deliver(1, tap.Duplicate)
}

func TestSubscriberHearsOfRevocations(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	s, p := r.subscriber(tap.SubscriberConfig{}), r.publisher(tap.PublisherConfig{})
	rounds := 1
	if os.Getenv("FOIL_LONG") != "" {
		rounds = 50
	}
	var delays []time.Duration
	for round := range rounds {
		key, seq := r.register(fmt.Sprint("factory/sensor-", round)), uint64(0)
		probe := func() *tap.Delivery {
			seq++
			r.forward(p, pressTopic, r.signed(key, pressTopic, seq, "reading"))
			return r.next(s)
		}
		if d := probe(); !d.OK() {
			t.Fatal(d.Reason)
		}
		submitted := time.Now()
		_, err := r.client.RevokeKey(r.ctx, key.ID(), "lost")
		r.must(err)
		r.await("the revocation", func() bool { return probe().Verdict.Code == receipt.KeyRevoked })
		delays = append(delays, time.Since(submitted))
		if d := probe(); d.Outcome != tap.Rejected {
			t.Errorf("after the revocation: %s", d.Reason)
		}
	}
	slices.Sort(delays)
	t.Logf("from submitting a revocation to rejecting a message, %d times: median %v, longest %v", rounds, delays[rounds/2], delays[rounds-1])
}

func TestSubscriberJudgesABacklogByItsLevel(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	bySignature := tap.SubscriberConfig{Queue: "by-signature", Dir: t.TempDir()}
	byReceipt := tap.SubscriberConfig{Queue: "by-receipt", Dir: t.TempDir(), Level: tap.LevelReceipt}
	r.must(errors.Join(r.subscriber(bySignature).Close(), r.subscriber(byReceipt).Close()))

	p, stolen := r.publisher(tap.PublisherConfig{Ledger: r.client}), r.register("factory/stolen")
	r.publish(p, pressTopic, "logged in time")
	r.forward(p, pressTopic, r.signed(stolen, pressTopic, 1, "logged by the thief"))
	_, err := r.client.RevokeKey(r.ctx, r.press.ID(), "retired")
	r.must(err)
	_, err = r.client.Submit(r.ctx, contracts.RevokeKey{Key: stolen.ID(), CompromisedSince: time.Now().Add(-time.Hour)})
	r.must(err)
	r.publish(p, pressTopic, "logged too late")
	r.publish(r.publisher(tap.PublisherConfig{}), pressTopic, "never logged")

	r.expectRejected(r.subscriber(bySignature), receipt.KeyRevoked)
	s := r.subscriber(byReceipt)
	r.expect(s, tap.Verified, "logged in time")
	r.expectRejected(s, receipt.KeyCompromised)
	r.expectRejected(s, receipt.KeyRevoked)
	r.expectRejected(s, receipt.KeyRevoked)
}

func TestSubscriberTellsNotLoggedAndUnreachableFromForged(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	const brief = 50 * time.Millisecond
	strict := r.subscriber(tap.SubscriberConfig{Wait: brief})
	lenient := r.subscriber(tap.SubscriberConfig{Wait: brief, Grace: time.Hour})
	byReceipt := r.subscriber(tap.SubscriberConfig{Wait: brief, Grace: time.Hour, Level: tap.LevelReceipt, AcceptUnsigned: true})
	patient := r.subscriber(tap.SubscriberConfig{Topics: []string{"factory/patient"}})
	p := r.publisher(tap.PublisherConfig{})

	sent := r.publish(p, pressTopic, "one")
	r.expect(strict, tap.Verified, "one")
	r.expect(lenient, tap.Verified, "one")
	// A false sighting on another topic must not make it look moved.
	_, err := ledgertest.Client(t, r.ledger, "carrier").Log(r.ctx, entry.Sighting("carrier/van", sent.Body, "", time.Now()))
	r.must(err)
	later := errors.New("later")
	if err := byReceipt.Receive(r.ctx, func(d *tap.Delivery) error {
		if d.Outcome != tap.NotLoggedYet || d.Payload != nil {
			t.Errorf("got %s", d.Reason)
		}
		return later
	}); !errors.Is(err, later) {
		t.Fatal(err)
	}
	_, err = r.client.Log(r.ctx, entry.Sighting(pressTopic, sent.Body, "", time.Now()), entry.Sighting(pressTopic, []byte("plain"), "", time.Now()))
	r.must(err)
	r.expect(byReceipt, tap.Verified, "one")
	r.forward(p, pressTopic, []byte("plain"))
	r.expect(byReceipt, tap.LoggedUnsigned, "plain")
	r.expect(strict, tap.Unsigned, "")
	r.expect(lenient, tap.Unsigned, "")

	r.must(r.ledger.StopNode(0))
	r.await("the subscribers to miss the ledger", func() bool {
		return strict.Stale() != nil && lenient.Stale() != nil && byReceipt.Stale() != nil && patient.Stale() != nil
	})
	sent = r.publish(p, pressTopic, "two")
	r.expect(strict, tap.LedgerUnreachable, "")
	r.expect(byReceipt, tap.LedgerUnreachable, "")
	if d := r.expect(lenient, tap.Verified, "two"); !d.Stale || d.KeysAsOf.IsZero() {
		t.Errorf("a verdict from old keys does not say so: %+v", d)
	}
	r.forward(p, pressTopic, altered(sent.Body))
	r.expectRejected(strict, receipt.BadSignature)
	r.publish(p, "factory/patient", "worth the wait")
	r.expect(strict, tap.LedgerUnreachable, "")

	r.must(r.ledger.StartNode(0))
	r.expect(patient, tap.Verified, "worth the wait")
	r.await("the ledger's return", func() bool { return strict.Stale() == nil })
	r.forward(p, pressTopic, sent.Body)
	if r.expect(strict, tap.Verified, "two").Stale {
		t.Error("still stale")
	}
}

func TestSubscriberMarksRetainedMessages(t *testing.T) {
	mosquitto := brokertest.Mosquitto(t)
	r := newRig(t, mosquitto.MQTT)
	pub := exec.Command(testneed.Program(t, "mosquitto_pub", "mosquitto-clients"),
		"-h", "127.0.0.1", "-p", strconv.Itoa(mosquitto.Port), "-q", "1", "-r", "-t", pressTopic, "-s")
	pub.Stdin = bytes.NewReader(r.signed(r.press, pressTopic, 1, "last known"))
	r.must(pub.Run())
	for _, version := range []string{"3.1.1", "5"} {
		s := r.subscriber(tap.SubscriberConfig{Broker: tap.Broker{URL: mosquitto.MQTT, MQTTVersion: version}})
		if d := r.expect(s, tap.Duplicate, "last known"); !d.Retained {
			t.Errorf("MQTT %s: %+v", version, d)
		}
	}
}

func TestSubscriberMarksRedeliveries(t *testing.T) {
	for protocol, url := range map[string]string{"AMQP": brokertest.SharedRabbitMQ(t).AMQP, "MQTT": brokertest.Mosquitto(t).MQTT} {
		t.Run(protocol, func(t *testing.T) {
			r := newRig(t, url)
			p := r.publisher(tap.PublisherConfig{})
			// With a memory of what it handled, a subscriber knows that this is new.
			for dir, want := range map[string]tap.Outcome{"": tap.Duplicate, t.TempDir(): tap.Verified} {
				config := tap.SubscriberConfig{Queue: string(want), Dir: dir}
				s := r.subscriber(config)
				r.publish(p, pressTopic, "one")
				crash := errors.New("crash")
				if err := s.Receive(r.ctx, func(*tap.Delivery) error { return crash }); !errors.Is(err, crash) {
					t.Fatal(err)
				}
				r.must(s.Close())
				if d := r.expect(r.subscriber(config), want, "one"); !d.Redelivered {
					t.Errorf("got %+v", d)
				}
			}
		})
	}
}

func TestSubscriberDeadLetters(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	_, err := tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: r.broker, Ledger: r.client, Topics: []string{"factory/#"}, DeadLetter: "factory/dead"})
	if err == nil || !strings.Contains(err.Error(), "straight back") {
		t.Errorf("a loop was allowed: %v", err)
	}
	s, plain := r.subscriber(tap.SubscriberConfig{DeadLetter: "recycler/dead"}), r.sender(r.broker.URL)
	sent := r.publish(r.publisher(tap.PublisherConfig{Detached: true}), pressTopic, "genuine")
	r.expect(s, tap.Verified, "genuine")
	resend := func(body, signature string) {
		plain.publish("amq.topic", "factory.press.7", amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"foil-signature": signature}})
	}
	resend("genuine", sent.Signature)
	r.expect(s, tap.Duplicate, "genuine")
	resend("forged", sent.Signature)
	if !r.expectRejected(s, receipt.BadSignature).DeadLettered {
		t.Error("the delivery does not say that it was dead-lettered")
	}
	letter := plain.fetch("recycler.dead")
	if string(letter.Body) != "forged" || letter.Headers["foil-signature"] != sent.Signature ||
		letter.Headers["foil-code"] != "bad-signature" || letter.Headers["foil-topic"] != pressTopic {
		t.Errorf("got %q with %v", letter.Body, letter.Headers)
	}
	// This header fits in a frame, but would not with others beside it.
	resend("huge", strings.Repeat("e", 128<<10-100))
	r.expectRejected(s, receipt.BadSignature)
	if letter := plain.fetch("recycler.dead"); string(letter.Body) != "huge" {
		t.Errorf("got %q", letter.Body)
	}
}

func TestSubscriberForwardsOnlyItsOwnHeaders(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	s, plain := r.subscriber(tap.SubscriberConfig{}), r.sender(r.broker.URL)
	if _, err := s.NewForwarder(r.ctx, tap.Broker{URL: r.broker.URL, Exchange: "amq.topic"}); err == nil {
		t.Error("forwarding to the source was allowed")
	}
	f, err := s.NewForwarder(r.ctx, r.broker)
	r.must(err)
	defer f.Close()
	queue, err := plain.QueueDeclare("", false, true, true, false, nil)
	r.must(err)
	r.must(plain.QueueBind(queue.Name, "factory.#", tap.ForwardExchange, false, nil))
	genuine := r.signed(r.press, pressTopic, 1, "one")
	for _, c := range []struct {
		body, want       []byte
		verdict, subject any
	}{
		{genuine, []byte("one"), "verified", "factory/press-7"},
		{genuine, []byte("one"), "duplicate", "factory/press-7"},
		{altered(genuine), altered(genuine), "rejected", nil},
		{[]byte("plain"), []byte("plain"), "unsigned", nil},
	} {
		plain.publish("amq.topic", "factory.press.7", amqp.Publishing{
			Body: c.body, Headers: amqp.Table{tap.VerdictHeader: "verified", "foil-subject": "factory/boss"},
		})
		r.must(f.Forward(r.ctx, r.next(s)))
		got := plain.fetch(queue.Name)
		if !bytes.Equal(got.Body, c.want) || got.Headers[tap.VerdictHeader] != c.verdict || got.Headers["foil-subject"] != c.subject {
			t.Errorf("want %s, got %q with %v", c.verdict, got.Body, got.Headers)
		}
	}
}

func TestSubscriberOnKeyedTopicsUntilErasure(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	dir := t.TempDir()
	keyring, err := privacy.Create(dir, privacy.Rule{Topic: "factory/badge/{person}"})
	r.must(err)
	secrets, err := privacy.Load(dir)
	r.must(err)
	config := r.config(tapOfTopics(r.broker.URL))
	config.Keyring = keyring
	r.start(config)
	holder := r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt, Secrets: secrets})
	stranger := r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt, Wait: time.Millisecond})
	p := r.publisher(tap.PublisherConfig{})
	const topic, payload = "factory/badge/alice", `{"act":"inform","conversation-id":"visit-alice"}`

	r.publish(p, topic, payload)
	first := r.expect(holder, tap.Verified, payload)
	r.expect(stranger, tap.NotLoggedYet, "")
	id, err := keyring.Person("alice")
	r.must(err)
	_, err = keyring.Erase(id)
	r.must(err)
	r.publish(p, topic, payload)
	r.expect(holder, tap.Verified, payload)

	sightings := r.sightings()
	if len(sightings) != 2 || sightings[0].Secret != id.String() || sightings[1].Secret == id.String() || strings.Contains(fmt.Sprint(sightings), "alice") {
		t.Errorf("got %+v", sightings)
	}
	remaining, err := secrets.For(topic)
	r.must(err)
	if v := receipt.Verify(receipt.Message{Body: first.Body, Secrets: remaining}, first.Receipt, r.ledger.Trust()); v.Code != receipt.SecretNeeded {
		t.Errorf("after the erasure: %s", v)
	}
	proof, err := r.client.ReceiptAt(r.ctx, first.Verdict.Index)
	r.must(err)
	_, _, err = receipt.Open(proof, r.ledger.Trust())
	r.must(err)
}
