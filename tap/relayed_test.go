package tap_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// On one shared broker, a relay in each protocol gives a consumer its view, with the
// default names and no admin key, and the consumer cannot go round it.
func TestRelaysOnAGuardedBroker(t *testing.T) {
	r := newRig(t, "")
	amqpURL, mqttURL := r.guardedRabbit()
	as := func(url, subject string, key *pki.Signer) tap.Broker {
		return tap.Broker{URL: url, Login: func(context.Context) (string, string, error) {
			token, err := login.Token(key, guardedName, time.Minute)
			return subject, token, err
		}}
	}
	recycler := as(amqpURL, "recycler", r.ledger.Admin("recycler"))
	views := map[uint64]*tap.Subscriber{}
	for subject, url := range map[string]string{"factory/edge.1": amqpURL, "factory/edge.2": mqttURL} {
		key, terms := r.register(subject), relayedTerms()
		terms.Observer = subject
		id := r.agree(terms)
		views[id] = r.subscriber(tap.SubscriberConfig{Broker: recycler, Agreement: id})
		running, err := relay.Start(r.ctx, relay.Config{Dir: t.TempDir(), Ledger: r.clientOf(key), Signer: key, Source: as(url, subject, key), Logger: r.logger()})
		r.must(err)
		t.Cleanup(func() { r.must(running.Close()) })
	}
	if _, err := tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: recycler, Topics: []string{pressTopic}, Ledger: r.as("recycler")}); !errors.Is(err, tap.ErrBrokerRefused) {
		t.Errorf("the consumer, on the source topic: %v", err)
	}
	r.publish(r.publisher(tap.PublisherConfig{Broker: as(amqpURL, "factory/press-7", r.press)}), pressTopic, `{"a":1,"b":2}`)
	for id, view := range views {
		r.expect(view, tap.Verified, `{"a":1}`)
		r.await("the delivery to be billed", func() bool {
			a, err := r.as("recycler").Agreement(r.ctx, id)
			return err == nil && a.Meter.Billed == 1
		})
	}
}
