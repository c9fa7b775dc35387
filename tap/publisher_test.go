package tap_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/tap"
)

func TestPublisherDetachedOnAMembersOwnBroker(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	r.broker.Prefix = "factory"
	s := r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt})
	old := r.subscriber(tap.SubscriberConfig{Broker: tap.Broker{URL: r.broker.URL, MQTTVersion: "3.1.1"}, Topics: []string{"press/7"}})
	p := r.publisher(tap.PublisherConfig{Detached: true, Ledger: r.client})
	for _, topic := range []string{"carrier/van", "factory/#", ""} {
		if sent, err := p.Publish(r.ctx, topic, nil); err == nil || sent != nil {
			t.Errorf("topic %q: got %+v, %v", topic, sent, err)
		}
	}
	const offer = `{"act":"propose","conversation-id":"scrap-1"}`
	sent := r.publish(p, pressTopic, offer)
	if d := r.expect(s, tap.Verified, offer); d.Verdict.Index != sent.Index || sent.Seq != 1 {
		t.Errorf("sent %+v, got %+v", sent, d.Verdict)
	}
	if d := r.expect(old, tap.Unsigned, ""); string(d.Body) != offer {
		t.Errorf("an old consumer got %q", d.Body)
	}
	if turns, err := r.client.Conversation(r.ctx, "scrap-1"); err != nil || len(turns) != 1 {
		t.Errorf("got %+v, %v", turns, err)
	}
	r.broker.MQTTVersion = "3.1.1"
	if _, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: r.broker, Signer: r.press, Detached: true}); err == nil {
		t.Error("a signature would have been dropped")
	}
}

// However calls overtake each other, the subscriber takes none of them for a replay.
func TestPublisherIsSafeForConcurrentUse(t *testing.T) {
	t.Run("long calls", func(t *testing.T) { publishAtOnce(t, 8, 100) })
	t.Run("many calls", func(t *testing.T) { publishAtOnce(t, 400, 2) })
}

func publishAtOnce(t *testing.T, senders, each int) {
	t.Helper()
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	s, p := r.subscriber(tap.SubscriberConfig{}), r.publisher(tap.PublisherConfig{})
	var all sync.WaitGroup
	defer all.Wait()
	for range senders {
		all.Go(func() {
			if _, err := p.PublishAll(r.ctx, pressTopic, make([][]byte, each)...); err != nil {
				t.Error(err)
			}
		})
	}
	numbers := map[uint64]bool{}
	for range senders * each {
		numbers[r.expect(s, tap.Verified, "").Verdict.Seq] = true
	}
	if len(numbers) != senders*each || !numbers[uint64(senders*each)] {
		t.Errorf("%d distinct numbers", len(numbers))
	}
}

// fullQueue makes the broker refuse what is published under key, until the queue is deleted.
func (s tapSender) fullQueue(key string) string {
	s.rig.Helper()
	queue, err := s.QueueDeclare("full", true, false, false, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.rig.must(err)
	s.rig.must(s.QueueBind(queue.Name, key, "amq.topic", false, nil))
	return queue.Name
}

func TestPublisherOwnsUpToAnUnconfirmedNumber(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	p, plain := r.publisher(tap.PublisherConfig{Ledger: r.client}), r.sender(r.broker.URL)
	full := plain.fullQueue("factory.#")
	brief, cancel := context.WithTimeout(r.ctx, 500*time.Millisecond)
	defer cancel()
	sent, err := p.Publish(brief, pressTopic, []byte("one"))
	if err == nil || sent == nil || sent.Confirmed || !strings.Contains(err.Error(), "message 1 of run") || len(r.sightings()) != 0 {
		t.Fatalf("got %+v, %v", sent, err)
	}
	_, err = plain.QueueDelete(full, false, false, false)
	r.must(err)
	s := r.subscriber(tap.SubscriberConfig{Level: tap.LevelReceipt})
	r.must(errors.Join(p.Retry(r.ctx, sent), p.Retry(r.ctx, sent)))
	r.publish(p, pressTopic, "two")
	r.expect(s, tap.Verified, "one")
	if d := r.expect(s, tap.Verified, "two"); d.Verdict.Seq != 2 || len(r.sightings()) != 2 {
		t.Errorf("got %+v and %d sightings", d.Verdict, len(r.sightings()))
	}
}

func TestPublisherLogsLaterWhatItCouldNot(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	p := r.publisher(tap.PublisherConfig{Ledger: r.client, Timeout: 2 * time.Second})
	r.must(r.ledger.StopNode(0))
	sent, err := p.Publish(r.ctx, pressTopic, []byte("one"))
	if err == nil || !sent.Confirmed || sent.Index != 0 {
		t.Fatalf("got %+v, %v", sent, err)
	}
	r.must(r.ledger.StartNode(0))
	r.await("the entry", func() bool { return p.Retry(r.ctx, sent) == nil })
	if sent.Index == 0 {
		t.Error("no index")
	}
}

func TestPublisherAndSubscriberOutliveTheBroker(t *testing.T) {
	mosquitto := brokertest.Mosquitto(t)
	r := newRig(t, mosquitto.MQTT)
	s, p := r.subscriber(tap.SubscriberConfig{Queue: "kept", Dir: t.TempDir()}), r.publisher(tap.PublisherConfig{})
	mosquitto.Stop(t)
	if _, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: r.broker, Signer: r.press}); !errors.Is(err, tap.ErrNoBroker) {
		t.Errorf("got %v", err)
	}
	published := make(chan error)
	go func() {
		_, err := p.Publish(r.ctx, pressTopic, []byte("one"))
		published <- err
	}()
	mosquitto.Start(t)
	r.must(<-published)
	r.expect(s, tap.Verified, "one")
}

func TestPublisherAndSubscriberWhenTheBrokerChanges(t *testing.T) {
	rabbit := brokertest.SharedRabbitMQ(t)
	r := newRig(t, rabbit.AMQP)
	plain := r.sender(rabbit.AMQP)
	r.broker.Exchange = "plant"
	if _, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: r.broker, Signer: r.press}); !errors.Is(err, tap.ErrBrokerRefused) {
		t.Errorf("with no exchange: %v", err)
	}
	plain.exchange("plant", "topic")
	s, p := r.subscriber(tap.SubscriberConfig{Queue: "kept"}), r.publisher(tap.PublisherConfig{})
	_, err := plain.QueueDelete("kept", false, false, false)
	r.must(err)
	r.await("the queue's return", func() bool {
		var bindings []any
		rabbit.API(t, "GET", fmt.Sprintf("exchanges/%s/plant/bindings/source", rabbit.Vhost), nil, &bindings)
		return len(bindings) > 0
	})
	r.publish(p, pressTopic, "one")
	r.expect(s, tap.Verified, "one")
	r.must(plain.ExchangeDelete("plant", false, false))
	if _, err := p.Publish(r.ctx, pressTopic, nil); !errors.Is(err, tap.ErrBrokerRefused) {
		t.Errorf("with the exchange gone: %v", err)
	}
}
