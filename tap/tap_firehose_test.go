package tap_test

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func tapOfFirehose(rabbit *brokertest.Rabbit) tap.Source {
	return tap.Source{URL: rabbit.AMQP, Management: rabbit.Management, Firehose: true, Queue: "trace", Prefix: "factory"}
}

func TestTapFirehose(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	source := tapOfFirehose(rabbit)
	source.Deliveries = true
	running := r.start(r.config(source))
	r.awaitNotice(tap.EventTracingOff, "", 1)
	rabbit.Trace(t, true)
	r.awaitNotice(tap.EventTracingOn, "", 1)

	s := r.sender(rabbit.AMQP)
	_, err := s.QueueDeclare("jobs", true, false, false, false, nil)
	r.must(err)
	signature, err := r.ledger.Admin("factory").SignDetached(pki.MessageHeader{Topic: "factory/jobs", Run: pki.NewRunID(), Seq: 1}, []byte("job"))
	r.must(err)
	s.publish("", "jobs", amqp.Publishing{Body: []byte("job"), Headers: amqp.Table{"foil-signature": signature}})
	_, _, err = s.Get("jobs", true)
	r.must(err)
	r.mosquittoPub(rabbit.MQTTPort, "-u", rabbit.MQTTUser, "-P", "guest", "-t", "bin/4", "-m", "full")
	r.logged(running, 3)
	r.wantTopics("factory/jobs", "factory/jobs", "factory/bin/4")
	both := r.sightingsOf("job")
	if both[0].Delivery || both[0].BrokerUser != "guest" || !both[1].Delivery || both[1].Queue != "jobs" {
		t.Errorf("got %+v", both)
	}
	if v, err := r.client.Verify(t.Context(), receipt.Message{Body: []byte("job"), Signature: signature}); err != nil || v.Code != receipt.Verified {
		t.Errorf("%s, %v", v.Reason, err)
	}

	// A publisher cannot name another user by dressing a message as a trace.
	s.publish("", "trace", amqp.Publishing{Body: []byte("dressed"), Headers: amqp.Table{"user": "other", "routing_keys": []any{"elsewhere"}}})
	r.logged(running, 5)
	for _, seen := range r.sightingsOf("dressed") {
		if seen.BrokerUser == "other" || seen.Topic != "factory/trace" {
			t.Errorf("got %+v", seen)
		}
	}

	var queue struct{ Type string }
	if rabbit.API(t, http.MethodGet, "queues/"+rabbit.Vhost+"/trace", nil, &queue); queue.Type != "quorum" {
		t.Errorf("the queue is %q", queue.Type)
	}
	rabbit.Trace(t, false)
	r.awaitNotice(tap.EventTracingOff, "", 2)
}

func TestTapFirehosePassesBlockingMessages(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	rabbit.Trace(t, true)
	r.start(r.config(tapOfFirehose(rabbit)))
	s, longName := r.sender(rabbit.AMQP), strings.Repeat("x", 250)
	s.exchange(longName, "fanout")

	s.sendAll("amq.topic", "numbered", 20, tapNumbered)
	s.publish("amq.topic", "wide", amqp.Publishing{Body: []byte("wide\xff"), Headers: amqp.Table{"h": strings.Repeat("h", 128<<10-100)}})
	s.send(longName, "long", "long")
	s.sendAll("amq.topic", "numbered", 20, func(i int) amqp.Publishing { return tapNumbered(20 + i) })
	for body, topic := range map[string]string{"wide\xff": "factory/wide", "long": "factory/long"} {
		if seen := r.awaitBody(body); seen.Topic != topic || seen.BrokerUser != "guest" {
			t.Errorf("got %+v", seen)
		}
	}
	r.awaitNotice(tap.EventBlockingMessage, "", 2)
	s.send("amq.topic", "last", "last")
	r.awaitBody("last")
	r.await("an empty queue", func() bool { return s.queued("trace") == 0 })
	r.wantNumbered(40)
}
