package tap_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
)

const guardedName = "mq.example"

// guardedRabbit starts a RabbitMQ that obeys the rig's ledger, and returns its URLs
// without credentials.
func (r *rig) guardedRabbit() (amqpURL, mqttURL string) {
	rabbit := brokertest.StoppedRabbitMQ(r, "rabbitmq_auth_backend_http")
	anonymous := func(raw string) string {
		u, err := url.Parse(raw)
		r.must(err)
		u.User = nil
		return u.String()
	}
	password := filepath.Join(r.TempDir(), "password")
	r.must(os.WriteFile(password, []byte("guest"), 0o600))
	config := guard.Config{
		Listen: brokertest.FreeAddress(r), Dir: r.TempDir(), Sweep: 500 * time.Millisecond, Ledger: r.as("auditor"), Logger: r.logger(),
		Brokers: []guard.Broker{{Name: guardedName, Management: []string{anonymous(rabbit.Management)}, User: "guest", PasswordFile: password, Vhosts: []guard.Vhost{{Name: "/"}}}},
	}
	settings, err := config.Settings(guardedName, "")
	r.must(err)
	rabbit.Configure(r, settings.AdvancedConfig)
	rabbit.Start(r)
	g, err := guard.Open(r.ctx, config)
	r.must(err)
	r.background("the guard", g.Run)
	return anonymous(rabbit.AMQP), anonymous(rabbit.MQTT)
}

func TestClientsOnAGuardedBroker(t *testing.T) {
	r := newRig(t, "")
	amqpURL, mqttURL := r.guardedRabbit()
	var logins atomic.Int64
	as := func(brokerURL, subject string, key *pki.Signer) tap.Broker {
		return tap.Broker{URL: brokerURL, Login: func(context.Context) (string, string, error) {
			logins.Add(1)
			token, err := login.Token(key, guardedName, time.Minute)
			return subject, token, err
		}}
	}
	factory, recycler := r.ledger.Admin("factory"), r.ledger.Admin("recycler")

	observer := r.start(r.config(tap.Source{URL: amqpURL, Login: as(amqpURL, "factory", factory).Login,
		Exchanges: []tap.Exchange{{Name: "amq.topic", Keys: []string{"factory.#"}}}}))
	gateway, err := tap.NewGateway(r.ctx, tap.GatewayConfig{
		PublisherConfig: tap.PublisherConfig{Broker: as(mqttURL, "factory", factory), Signer: factory, Logger: r.logger()},
		Topics:          []string{"factory/old/#"}, Under: "factory/press", Queue: "factory.gateway",
	})
	r.must(err)
	t.Cleanup(func() { r.must(gateway.Close()) })
	r.background("the gateway", gateway.Run)
	press := r.publisher(tap.PublisherConfig{Broker: as(amqpURL, "factory/press-7", r.press)})

	if _, err := tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: as(amqpURL, "recycler", recycler), Topics: []string{"factory/#"}, Ledger: r.as("recycler")}); !errors.Is(err, tap.ErrBrokerRefused) {
		t.Errorf("with no agreement: %v", err)
	}
	plain, relayed := r.agree(pressTerms("recycler")), r.agree(relayedTerms())
	subscribe := func(brokerURL string, id uint64, queue string) *tap.Subscriber {
		return r.subscriber(tap.SubscriberConfig{Broker: as(brokerURL, "recycler", recycler), Agreement: id, Queue: queue, DeadLetter: "recycler/dead"})
	}
	plainReaders := []*tap.Subscriber{subscribe(amqpURL, plain, ""), subscribe(mqttURL, plain, ""), subscribe(amqpURL, plain, "recycler.mine")}
	relayReaders := []*tap.Subscriber{subscribe(amqpURL, relayed, ""), subscribe(mqttURL, relayed, "recycler.feed")}

	r.publish(press, pressTopic, "signed")
	r.forward(press, "factory/old/meter", []byte("unsigned"))
	r.deliver(press, relayed, 1)
	for _, s := range plainReaders {
		r.expect(s, tap.Verified, "signed")
		r.expect(s, tap.Verified, "unsigned")
	}
	for _, s := range relayReaders {
		r.expect(s, tap.Verified, "1")
	}
	r.logged(observer, 3)

	// The end of one right costs the recycler all its connections. The other's readers
	// come back, each with a new token, and lose nothing.
	before := logins.Load()
	r.submit("factory", contracts.Terminate{Agreement: plain})
	r.await("new logins", func() bool { return logins.Load() >= before+int64(len(plainReaders)+len(relayReaders)) })
	r.deliver(press, relayed, 2)
	for _, s := range relayReaders {
		d := r.next(s)
		if d.Outcome == tap.Duplicate { // Its acknowledgement went with the connection.
			d = r.next(s)
		}
		if !d.OK() || string(d.Payload) != "2" {
			t.Errorf("got %+v", d)
		}
	}
	_, err = tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: as(amqpURL, "recycler", recycler), Agreement: plain, Ledger: r.as("recycler"), Logger: r.logger()})
	if !errors.Is(err, tap.ErrBrokerRefused) || !strings.Contains(err.Error(), fmt.Sprintf("agreement %d is not in force (it was terminated", plain)) {
		t.Errorf("after the termination: %v", err)
	}
}
