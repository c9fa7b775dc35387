package tap_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func (r *rig) gatewayConfig(key *pki.Signer) tap.GatewayConfig {
	return tap.GatewayConfig{
		PublisherConfig: tap.PublisherConfig{Broker: r.broker, Signer: key, Ledger: r.client, Logger: r.logger()},
		Topics:          []string{"factory/#"}, Under: "factory/signed", Queue: "gateway", MaxBody: 1000,
	}
}

func (r *rig) gateway(config tap.GatewayConfig) (g *tap.Gateway, stop func()) {
	r.Helper()
	g, err := tap.NewGateway(r.ctx, config)
	r.must(err)
	ctx, cancel := context.WithCancel(r.ctx)
	ended := make(chan error)
	go func() { ended <- g.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			r.Errorf("the gateway failed: %v", err)
		}
		r.must(g.Close())
	})
	r.Cleanup(stop)
	return g, stop
}

func TestGatewaySignsOnlyWhatIsUnsigned(t *testing.T) {
	for protocol, url := range map[string]string{"AMQP": brokertest.SharedRabbitMQ(t).AMQP, "MQTT": brokertest.Mosquitto(t).MQTT} {
		t.Run(protocol, func(t *testing.T) {
			r := newRig(t, url)
			g, _ := r.gateway(r.gatewayConfig(r.register("factory/gateway")))
			p, output := r.publisher(tap.PublisherConfig{}), []string{"factory/signed/old/#"}
			subscribers := []*tap.Subscriber{
				r.subscriber(tap.SubscriberConfig{Topics: output}),
				r.subscriber(tap.SubscriberConfig{Topics: output, Level: tap.LevelReceipt}),
			}
			signed := r.publish(p, "factory/old/meter", "signed").Body
			r.publish(r.publisher(tap.PublisherConfig{Detached: true}), "factory/old/meter", "detached")
			r.forward(p, "factory/old/meter", altered(signed))
			r.forward(p, "factory/old/meter", signed[:len(signed)-50])
			r.forward(p, "factory/old/meter", make([]byte, 1001))
			r.forward(p, "factory/signed/planted", []byte("among the output"))
			r.forward(p, "factory/old/meter", []byte("21.5"))
			for _, s := range subscribers {
				d := r.expect(s, tap.Verified, "21.5")
				if d.Topic != "factory/signed/old/meter" || d.Verdict.Source != "factory/old/meter" || d.Verdict.Seq != 1 ||
					!strings.Contains(d.Reason, "the gateway factory/gateway, not the device") {
					t.Errorf("got %+v", d)
				}
			}
			// The seventh to be passed over is its own output.
			r.await("the gateway to settle", func() bool { _, passed := g.Counts(); return passed >= 7 })
			if signed, passed := g.Counts(); signed != 1 || passed != 7 {
				t.Errorf("signed %d and passed over %d", signed, passed)
			}
		})
	}
}

func TestGatewayKeepsAnOriginalUntilItsCopyIsConfirmed(t *testing.T) {
	r := newRig(t, brokertest.SharedRabbitMQ(t).AMQP)
	config, plain := r.gatewayConfig(r.register("factory/gateway")), r.sender(r.broker.URL)
	config.Topics = []string{"factory/old/#"}
	full := plain.fullQueue("factory.signed.#")
	attempts := r.subscriber(tap.SubscriberConfig{Topics: []string{"factory/signed/#"}})
	_, stop := r.gateway(config)
	plain.send("amq.topic", "factory.old.meter", "21.5")
	// Other queues get a refused message, and each attempt is the same bytes.
	r.expect(attempts, tap.Verified, "21.5")
	r.expect(attempts, tap.Duplicate, "21.5")
	stop()
	r.await("the original to return to the queue", func() bool { return plain.queued("gateway") == 1 })

	_, err := plain.QueueDelete(full, false, false, false)
	r.must(err)
	g, stop := r.gateway(config)
	r.await("the signed copy", func() bool { signed, _ := g.Counts(); return signed == 1 })
	stop()
	if left := plain.queued("gateway"); left != 0 {
		t.Errorf("%d originals are left", left)
	}
}

func TestGatewayRefusesTopicsItCouldNotServe(t *testing.T) {
	for pattern, want := range map[string]string{"#": "same member", "carrier/#": "same member", "factory/signed/+": "own output"} {
		_, err := tap.NewGateway(t.Context(), tap.GatewayConfig{Topics: []string{pattern}, Under: "factory/signed"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", pattern, err)
		}
	}
}
