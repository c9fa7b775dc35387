package tap_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

// A Verifier never touches a broker. The subscriber's guide runs one behind RabbitMQ.
func TestVerifier(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	config := tap.VerifierConfig{Ledger: r.as("recycler"), Topics: []string{"factory/press/#"}, Prefix: "factory", Dir: t.TempDir(), Logger: r.logger()}
	start := func() *tap.Verifier {
		v, err := tap.NewVerifier(r.ctx, config)
		r.must(err)
		t.Cleanup(func() { r.must(v.Close()) })
		return v
	}
	v := start()
	message := func(seq uint64) tap.AMQPMessage {
		return tap.AMQPMessage{RoutingKey: "press.7", Body: r.signed(r.press, pressTopic, seq, "reading")}
	}
	expect := func(m tap.AMQPMessage, outcome tap.Outcome, payload string) {
		t.Helper()
		got := new(tap.Delivery)
		r.must(v.Handle(r.ctx, m, func(d *tap.Delivery) error { got = d; return nil }))
		if got.Outcome != outcome || string(got.Payload) != payload {
			t.Fatalf("got %s (%s) with %q, want %s with %q", got.Outcome, got.Reason, got.Payload, outcome, payload)
		}
	}
	unwanted := func(d *tap.Delivery) error {
		t.Errorf("handed over: %s", d.Reason)
		return nil
	}

	first := message(1)
	expect(tap.AMQPMessage{RoutingKey: "press.7", Body: altered(first.Body)}, tap.Rejected, "")
	expect(tap.AMQPMessage{RoutingKey: "press.8", Body: first.Body}, tap.Rejected, "")
	expect(tap.AMQPMessage{RoutingKey: "oven", Body: r.signed(r.press, "factory/oven", 1, "not expected")}, tap.Rejected, "")
	expect(tap.AMQPMessage{RoutingKey: "press.7", Body: []byte("bare")}, tap.Unsigned, "")
	expect(first, tap.Verified, "reading")
	expect(first, tap.Duplicate, "reading")

	signature, err := r.press.SignDetached(pki.MessageHeader{Topic: pressTopic, Run: r.run, Seq: 2}, []byte("as it was"))
	r.must(err)
	expect(tap.AMQPMessage{RoutingKey: "press.7", Body: []byte("as it was"), Headers: map[string]any{"foil-signature": signature}}, tap.Verified, "as it was")

	// A message that the consumer failed on, and put back, is not lost as a duplicate.
	requeued, failure := message(3), errors.New("the database is down")
	if err := v.Handle(r.ctx, requeued, func(*tap.Delivery) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("got %v, want the handler's error", err)
	}
	requeued.Redelivered = true
	expect(requeued, tap.Verified, "reading")

	r.must(v.Close())
	if err := v.Handle(r.ctx, message(4), unwanted); err == nil {
		t.Error("a closed verifier took a message")
	}
	config.Wait = 20 * time.Millisecond
	v = start()
	expect(first, tap.Duplicate, "reading")

	// An outage of many times the Wait is no verdict. The key is one that was never cached.
	other := tap.AMQPMessage{RoutingKey: "press.7", Body: r.signed(r.register("factory/press-8"), pressTopic, 1, "after the outage")}
	r.must(r.ledger.StopNode(0))
	during, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
	defer cancel()
	if err := v.Handle(during, other, unwanted); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("during an outage: %v", err)
	}
	r.must(r.ledger.StartNode(0))
	expect(other, tap.Verified, "after the outage")

	// Waiting would not mend the loss of its own key.
	r.must(v.Close())
	own := r.register("factory/dashboard")
	config.Ledger = r.clientOf(own)
	v = start()
	r.submit("factory", contracts.RevokeKey{Key: own.ID()})
	for seq := uint64(10); err == nil; seq++ {
		err = v.Handle(r.ctx, message(seq), func(*tap.Delivery) error { return nil })
	}
	if !errors.Is(err, api.ErrDenied) {
		t.Errorf("with its own key revoked: %v", err)
	}

	for mention, c := range map[string]tap.VerifierConfig{
		"client":    {Topics: config.Topics, Dir: t.TempDir()},
		"directory": {Ledger: config.Ledger, Topics: config.Topics},
		"no topics": {Ledger: config.Ledger, Dir: t.TempDir()},
	} {
		if _, err := tap.NewVerifier(r.ctx, c); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want a word on %q", err, mention)
		}
	}
}
