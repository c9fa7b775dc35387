package tap_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

func TestSubscriberResumesBehindALargeBacklog(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	r.broker.MQTTVersion = "3.1.1"
	config := tap.SubscriberConfig{Broker: r.broker, Topics: []string{"factory/#"}, Ledger: r.client, Queue: "kept"}
	first, err := tap.Subscribe(r.ctx, config)
	r.must(err)
	r.must(first.Close())
	const backlog = 14 // With 4 MiB each, more than a subscriber reads ahead.
	p := r.publisher(tap.PublisherConfig{})
	for range backlog {
		r.forward(p, pressTopic, make([]byte, 4<<20))
	}
	s := r.subscriber(config)
	r.publish(p, pressTopic, "after")
	for range backlog {
		r.expect(s, tap.Unsigned, "")
	}
	r.expect(s, tap.Verified, "after")
}

func TestMQTT5IsKeptOnceItHasWorked(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	toSubscriber, toTap := r.proxy(r.broker.URL), r.proxy(r.broker.URL)
	s := r.subscriber(tap.SubscriberConfig{Broker: tap.Broker{URL: toSubscriber.URL}, Queue: "kept"})
	r.start(r.config(tap.Source{URL: toTap.URL}))
	for _, p := range []*proxy{toSubscriber, toTap} {
		p.drop5.Store(1)
		p.cut()
	}
	r.publish(r.publisher(tap.PublisherConfig{Detached: true}), pressTopic, "detached")
	r.expect(s, tap.Verified, "detached")
	if seen := r.awaitBody("detached"); seen.Key != r.press.ID() {
		t.Errorf("got %+v", seen)
	}
}

func TestSubscriberDeadLettersOnlyWhatWasHandled(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	s, plain := r.subscriber(tap.SubscriberConfig{DeadLetter: "recycler/dead"}), r.sender(r.broker.URL)
	plain.send("amq.topic", "factory.press.7", "unsigned")
	later := errors.New("later")
	for range 2 {
		if err := s.Receive(r.ctx, func(*tap.Delivery) error { return later }); !errors.Is(err, later) {
			t.Fatal(err)
		}
	}
	r.expect(s, tap.Unsigned, "")
	if n := plain.queued("recycler.dead"); n != 1 {
		t.Errorf("%d dead letters", n)
	}
}

func TestForwarderPassesWhatTheDestinationRefuses(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	s, p := r.subscriber(tap.SubscriberConfig{}), r.publisher(tap.PublisherConfig{})
	for _, limit := range []string{"max_packet_size 2000", "message_size_limit 2000"} {
		to, got := brokertest.Mosquitto(t, limit).MQTT, make(chan broker.Delivery, 10)
		reader, err := broker.DialMQTT(r.ctx, broker.Endpoint{URL: to}, broker.MQTTOptions{ClientID: "reader", OnMessage: func(d broker.Delivery) { got <- d }})
		r.must(err)
		defer reader.Close()
		r.must(reader.Subscribe(r.ctx, "#"))
		f, err := s.NewForwarder(r.ctx, tap.Broker{URL: to})
		r.must(err)
		defer f.Close()
		for _, c := range []struct{ sent, want string }{{strings.Repeat("x", 3000), ""}, {"small", "small"}} {
			r.publish(p, pressTopic, c.sent)
			r.must(f.Forward(r.ctx, r.expect(s, tap.Verified, c.sent)))
			r.await("the forwarded message", func() bool { return len(got) > 0 })
			if d := <-got; string(d.Body) != c.want || d.Name != pressTopic {
				t.Errorf("%s: got %d bytes on %s", limit, len(d.Body), d.Name)
			}
		}
	}
}

func TestGatewayPassesOverACopyThatIsTooLarge(t *testing.T) {
	for _, version := range []string{"5", "3.1.1"} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, brokertest.Mosquitto(t, "max_packet_size 200000").MQTT)
			r.broker.MQTTVersion = version
			config := r.gatewayConfig(r.register("factory/gateway"))
			config.MaxBody = 0
			r.gateway(config)
			s, p := r.subscriber(tap.SubscriberConfig{Topics: []string{"factory/signed/#"}}), r.publisher(tap.PublisherConfig{})
			r.forward(p, "factory/old/meter", make([]byte, 190_000))
			r.forward(p, "factory/old/meter", []byte("21.5"))
			r.expect(s, tap.Verified, "21.5")
		})
	}
}

func TestGatewaySignsARedeliveryOnceAndSaysSo(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	via, plain := r.proxy(r.broker.URL), r.sender(r.broker.URL)
	config := r.gatewayConfig(r.register("factory/gateway"))
	config.Broker.URL, config.Topics = via.URL, []string{"factory/old/#"}
	g, err := tap.NewGateway(r.ctx, config)
	r.must(err)
	defer g.Close()
	s := r.subscriber(tap.SubscriberConfig{Topics: []string{"factory/signed/#"}})
	plain.sendAll("amq.topic", "factory.old.meter", 3, tapNumbered)
	r.await("the inbox to fill", g.Waiting)
	via.cut()
	r.await("the gateway to reconnect", func() bool {
		via.mu.Lock()
		defer via.mu.Unlock()
		return len(via.open) > 0
	})
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	go g.Run(ctx) //nolint:errcheck // What it signs is checked.
	for i := range 3 {
		if d := r.expect(s, tap.Verified, fmt.Sprint("message ", i)); i == 0 && !d.Verdict.SourceRedelivered {
			t.Errorf("got %+v", d.Verdict)
		}
	}
	plain.send("amq.topic", "factory.old.meter", "new")
	if d := r.expect(s, tap.Verified, "new"); d.Verdict.SourceRedelivered {
		t.Errorf("got %+v", d.Verdict)
	}
}
