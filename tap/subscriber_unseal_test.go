package tap_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

// recipient registers a key with the purpose encrypt.
func (r *rig) recipient(subject string) []*pki.Signer {
	r.Helper()
	private, err := pki.GenerateKey("ES256")
	r.must(err)
	key, err := pki.NewSigner(private)
	r.must(err)
	proof, err := contracts.ProvePossession(key, r.client.Ledger(), subject)
	r.must(err)
	r.submit(topic.Owner(subject), contracts.RegisterKey{Subject: subject, Key: key.Public(), Proof: proof, Purposes: []contracts.Purpose{contracts.PurposeEncrypt}})
	return []*pki.Signer{key}
}

// runAuthority serves the factory's agreements and its group of partners.
func (r *rig) runAuthority() (stop func()) {
	dir := r.TempDir()
	r.must(authority.Init(r.ctx, r.client, dir))
	return r.background("the authority", func(ctx context.Context) error {
		groups := map[string]string{"partners": "member:recycler or member:carrier"}
		return authority.Run(ctx, authority.Config{Client: r.client, Dir: dir, Groups: groups, Log: r.logger()})
	})
}

// background runs a service until it is stopped or the test ends.
func (r *rig) background(what string, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
			r.Errorf("%s failed: %v", what, err)
		}
	})
	r.Cleanup(stop)
	return stop
}

func TestSealedMessages(t *testing.T) {
	base := newRig(t, brokertest.Mosquitto(t).MQTT)
	lab, depot, clerk := base.recipient("recycler/lab"), base.recipient("carrier/depot"), base.recipient("auditor/clerk")
	stopAuthority := base.runAuthority()

	t.Run("at the source", func(t *testing.T) {
		r := base.within(t)
		reader, keyless := r.subscriber(tap.SubscriberConfig{Keys: lab}), r.subscriber(tap.SubscriberConfig{})
		outsidePolicy := r.subscriber(tap.SubscriberConfig{Keys: depot, Ledger: r.as("carrier")})
		outsideGroup := r.subscriber(tap.SubscriberConfig{Keys: clerk, Ledger: r.as("auditor"), Wait: time.Second})
		seal := &tap.SealConfig{Ledger: r.client, Group: "partners", Policy: "member:recycler"}
		p := r.publisher(tap.PublisherConfig{Seal: seal})
		onTheWire, err := pki.ParseMessage(r.publish(p, pressTopic, "a secret").Body, "")
		if r.must(err); bytes.Contains(onTheWire.Payload, []byte("secret")) {
			t.Errorf("the payload on the wire is %q", onTheWire.Payload)
		}
		r.expect(reader, tap.Verified, "a secret")
		r.expect(keyless, tap.CannotOpen, "")
		r.expect(outsidePolicy, tap.CannotOpen, "")
		r.expect(outsideGroup, tap.NoKeyYet, "")

		resigned := func(key *pki.Signer, onTopic string) []byte {
			body, err := key.SignMessage(pki.MessageHeader{Topic: onTopic, Run: r.run, Seq: 1, Sealed: pki.SealedWhole}, onTheWire.Payload)
			r.must(err)
			return body
		}
		r.forward(p, pressTopic, resigned(r.ledger.Admin("carrier"), pressTopic))
		r.expectRejected(reader, receipt.NoRight)
		r.forward(p, "factory/oven", resigned(r.press, "factory/oven"))
		r.expect(reader, tap.CannotOpen, "")

		if sent, err := p.Publish(r.ctx, "carrier/van", nil); sent != nil || err == nil {
			t.Errorf("on another's topic: %+v, %v", sent, err)
		}
		seal.Group = "unserved"
		sent, err := r.publisher(tap.PublisherConfig{Seal: seal, Timeout: 500 * time.Millisecond}).Publish(r.ctx, pressTopic, nil)
		if sent != nil || !errors.Is(err, authority.ErrPaused) {
			t.Errorf("for a group that no authority serves: %+v, %v", sent, err)
		}
		seal.Policy = "member:recycler and"
		if _, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: r.broker, Signer: r.press, Seal: seal}); err == nil {
			t.Error("half a policy was taken")
		}
	})

	t.Run("under an agreement", func(t *testing.T) {
		r := base.within(t)
		id := r.agree(relayedTerms())
		scope, sealer := authority.Scope{Agreement: id}, authority.NewSealer(authority.SealerConfig{Client: r.client})
		defer sealer.Close()
		field := func(policy, path, value string) (sealed []byte) {
			r.await("a data key", func() bool {
				var err error
				if sealed, err = sealer.SealField(r.ctx, scope, policy, pressTopic, path, []byte(value)); !errors.Is(err, authority.ErrPaused) {
					r.must(err)
				}
				return err == nil
			})
			return sealed
		}
		closed := field("role:recycler/director", "/b", "2")
		document, want := fmt.Sprintf(`{"a":%s,"b":%s}`, field("", "/a", "1.50"), closed), fmt.Sprintf(`{"a":1.50,"b":%s}`, closed)
		whole, err := sealer.Seal(r.ctx, scope, "", pressTopic, []byte(document))
		r.must(err)
		notForMe, err := sealer.Seal(r.ctx, scope, "role:recycler/director", pressTopic, []byte(document))
		r.must(err)

		s, p := r.subscriber(tap.SubscriberConfig{Agreement: id, Keys: lab}), r.publisher(tap.PublisherConfig{})
		r.forward(p, deliveredOn(id), r.delivery(r.press, id, 1, pki.SealedFields, document))
		r.forward(p, deliveredOn(id), r.delivery(r.press, id, 2, pki.SealedWhole, string(whole)))
		r.forward(p, deliveredOn(id), r.delivery(r.press, id, 3, pki.SealedWhole, string(notForMe)))
		for range 2 {
			if d := r.expect(s, tap.Verified, want); !slices.Equal(d.Closed, []string{"/b"}) {
				t.Errorf("the closed fields are %q", d.Closed)
			}
		}
		r.expect(s, tap.CannotOpen, "")
		r.must(s.Close())
		r.wantAcknowledged(id, "[{1 2}]")

		// A key that is registered after the message has arrived is worth waiting for.
		s = r.subscriber(tap.SubscriberConfig{Agreement: id, Keys: r.recipient("recycler/newcomer")})
		r.forward(p, deliveredOn(id), r.delivery(r.press, id, 4, pki.SealedWhole, string(whole)))
		r.expect(s, tap.Verified, want)
	})

	t.Run("a key that cannot be fetched is no verdict", func(t *testing.T) {
		r := base.within(t)
		stopAuthority() // Each of its statements empties the cache that the grace rests on.
		s := r.subscriber(tap.SubscriberConfig{Keys: lab, Grace: time.Hour, Wait: 2 * time.Second})
		r.publish(r.publisher(tap.PublisherConfig{}), pressTopic, "plain")
		r.expect(s, tap.Verified, "plain")
		r.publish(r.publisher(tap.PublisherConfig{Seal: &tap.SealConfig{Ledger: r.client, Group: "partners"}}), pressTopic, "sealed")
		r.must(r.ledger.StopNode(0))
		if d := r.expect(s, tap.LedgerUnreachable, ""); !strings.Contains(d.Reason, "the message's key") {
			t.Error(d.Reason)
		}
	})
}
