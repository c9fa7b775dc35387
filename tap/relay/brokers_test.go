package relay_test

import (
	"fmt"
	"strings"
	"time"

	nats "github.com/nats-io/nats-server/v2/server"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// A tap keeps the broker from returning what reaches no queue of the consumer's.
func testLostQueue(r *rig) {
	id := r.agree("recycler", "rules: {keep: [n]}")
	running, channel := r.start(relay.Config{}), r.channel(r.broker.URL)
	name := topic.AgreementQueue(id)
	delivered := func(count int) { r.feed(running, id, func(f relay.Feed) bool { return f.Delivered == count }) }
	r.publish(`{"n":1}`)
	delivered(1)
	r.must(channel.QueueUnbind(name, fmt.Sprintf("recycler.agreements.%d.#", id), "amq.topic", nil))
	r.publish(`{"n":2}`)
	delivered(2)
	if held, err := channel.QueueDelete(name, false, false, false); err != nil || held != 2 {
		r.Fatalf("the queue held %d: %v", held, err)
	}
	r.eavesdrop(r.broker.URL)
	r.publish(`{"n":3}`)
	r.expect(r.queue(id), 3, `{"n":3}`)
}

func testRedelivery(r *rig) {
	id := r.agree("recycler", "rules: {keep: [n]}\nunsigned: yes")
	running := r.start(relay.Config{})
	signed := r.publish(`{"n":1}`)[0].Body
	r.forward([]byte(`{"n":2}`))
	r.forward([]byte(`{"n":2}`)) // A heartbeat says the same each time.
	queue := r.queue(id)
	r.expect(queue, 1, `{"n":1}`, `{"n":2}`, `{"n":2}`)
	r.must(running.Flush(r.ctx))
	r.must(running.Close())

	// This is what the broker holds if a relay dies before it has acknowledged.
	channel := r.channel(r.broker.URL)
	for _, body := range []string{string(signed), `{"n":2}`, `{"n":3}`} {
		r.forward([]byte(body))
		if _, ok, err := channel.Get("factory.again.relay", false); !ok {
			r.Fatal("the source queue is empty: ", err)
		}
	}
	r.must(channel.Close())
	r.start(relay.Config{})
	r.expect(queue, 4, `{"n":3}`)
	if d := r.deadLetters(); len(d) != 1 || d[0].Code != relay.CodeMaybeRepeated || string(d[0].Body) != `{"n":2}` {
		r.Errorf("dead letters: %+v", d)
	}
}

// From AMQP to an MQTT broker that will never take one of the messages.
func testUnfit(r *rig) {
	small := tap.Broker{URL: brokertest.Mosquitto(r.T, "max_packet_size 2000").MQTT}
	id := r.agree("recycler", "rules: {keep: [n]}")
	r.must(r.start(relay.Config{}).Close())
	r.publish(`{"n":1}`, `{"n":"`+strings.Repeat("x", 2000)+`"}`, `{"n":3}`)
	s := r.subscribe(small, "recycler", id)
	running := r.start(relay.Config{Destination: small})
	if a, b := r.receive(s), r.receive(s); string(a.Payload) != `{"n":1}` || string(b.Payload) != `{"n":3}` {
		r.Errorf("got %s and %.20s", a.Payload, b.Payload)
	}
	r.must(running.Flush(r.ctx))
	if d, m := r.deadLetters(), r.meter(id); len(d) != 1 || d[0].Code != relay.CodeUndeliverable || m.Billed != 2 {
		r.Errorf("%d dead letters, and the meter %+v", len(d), m)
	}
}

// A consumer that is not there yet loses nothing, and pays for nothing.
func testNoSubscriber(r *rig) {
	shared := tap.Broker{URL: brokertest.Mosquitto(r.T).MQTT}
	id := r.agree("recycler", "rules: {keep: [n]}")
	running := r.start(relay.Config{Destination: shared})
	r.publish(`{"n":1}`, `{"n":2}`)
	r.feed(running, id, func(f relay.Feed) bool {
		if f.Delivered > 0 {
			r.Fatalf("with no subscriber: %+v", f)
		}
		return strings.Contains(f.Waiting, "no subscriber") && f.Queued == 2
	})
	r.must(running.Flush(r.ctx))
	if m := r.meter(id); m.Sent != 0 {
		r.Errorf("the meter: %+v", m)
	}
	s := r.subscribe(shared, "recycler", id)
	if a, b := r.receive(s), r.receive(s); string(a.Payload) != `{"n":1}` || string(b.Payload) != `{"n":2}` {
		r.Errorf("got %s and %s", a.Payload, b.Payload)
	}
	r.await("both to be billed", func() bool { return r.meter(id).Billed == 2 })
}

// Another subject's relay gets every message too, and a second of the same subject
// gets none until the first stops.
func testSeveralRelays(r *rig) {
	other := *r
	other.key, other.dir = r.register("factory/other", contracts.PurposeSign), r.TempDir()
	terms := r.terms("carrier", "rules: {keep: [n]}")
	terms.Observer = "factory/other"
	mine, theirs := r.agree("recycler", "rules: {keep: [n]}"), r.conclude("carrier", terms)
	first := r.start(relay.Config{})
	other.start(relay.Config{})
	r.start(relay.Config{Dir: r.TempDir()})
	payloads, queue := numbered(10), r.queue(mine)
	r.publish(payloads...)
	r.expect(queue, 1, payloads...)
	other.expect(r.queue(theirs), 1, payloads...)
	r.must(first.Flush(r.ctx))
	r.must(first.Close())
	r.publish(`{"n":11}`)
	if m := r.take(queue); string(m.Payload) != `{"n":11}` || m.Number <= 10 {
		r.Errorf("the one that stood by sent %s as number %d", m.Payload, m.Number)
	}
}

func testMQTT(r *rig, url string) {
	r.broker = tap.Broker{URL: url}
	id := r.agree("recycler", "rules: {drop: [altitude]}")
	running := r.start(relay.Config{})
	s := r.subscribe(r.broker, "recycler", id)
	r.publish(reading)
	if d := r.receive(s); string(d.Payload) != `{"city":"Istanbul","temperature":21.50}` || d.Topic != r.topic {
		r.Errorf("got %s on %s", d.Payload, d.Topic)
	}
	// Its session collects what is published while it is away.
	r.must(running.Flush(r.ctx))
	r.must(running.Close())
	r.publish(`{"n":2}`)
	r.start(relay.Config{})
	if d := r.receive(s); string(d.Payload) != `{"n":2}` {
		r.Errorf("got %s", d.Payload)
	}
}

// startNATS runs the demo's broker, which speaks only MQTT 3.1.1.
func startNATS(r *rig) (url string) {
	server, err := nats.NewServer(&nats.Options{
		ServerName: "test", DontListen: true, NoLog: true, NoSigs: true, JetStream: true, StoreDir: r.TempDir(),
		MQTT: nats.MQTTOpts{Host: "127.0.0.1", Port: nats.RANDOM_PORT},
	})
	r.must(err)
	server.Start()
	r.Cleanup(func() {
		server.Shutdown()
		server.WaitForShutdown()
	})
	r.await("the broker", func() bool { return server.ReadyForConnections(100 * time.Millisecond) })
	status, err := server.Varz(nil)
	r.must(err)
	return fmt.Sprint("mqtt://127.0.0.1:", status.MQTT.Port)
}
