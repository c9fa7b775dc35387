package tap_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

const tapPatience = 2 * time.Minute

// A tapRig is a ledger, and what has been read back from it.
type tapRig struct {
	*testing.T
	ledger *networks.Local
	client *api.Client // The factory's admin.
}

func newTapRig(t *testing.T) *tapRig {
	ledger := ledgertest.Start(t, 1)
	return &tapRig{t, ledger, ledgertest.Client(t, ledger, "factory")}
}

func (r *tapRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *tapRig) await(what string, met func() bool) {
	r.Helper()
	r.awaitWithin(tapPatience, what, met)
}

func (r *tapRig) awaitWithin(patience time.Duration, what string, met func() bool) {
	r.Helper()
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; !met(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func (r *tapRig) config(sources ...tap.Source) tap.Config {
	return tap.Config{
		Dir: r.TempDir(), Ledger: r.client, Sources: sources,
		Watch: 200 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(r.Output(), nil)),
	}
}

type tapRun struct {
	*tap.Tap
	stop func()
}

// try runs a tap until it is ready, or fails.
func (r *tapRig) try(config tap.Config) (*tapRun, error) {
	r.Helper()
	t, err := tap.New(config)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- t.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.Errorf("the tap failed: %v", err)
		}
	})
	select {
	case err := <-ended:
		cancel()
		return nil, err
	case <-t.Ready():
		r.Cleanup(stop)
	case <-time.After(tapPatience):
		stop()
		r.Fatal("the tap is not ready")
	}
	return &tapRun{t, stop}, nil
}

func (r *tapRig) start(config tap.Config) *tapRun {
	r.Helper()
	t, err := r.try(config)
	r.must(err)
	return t
}

// logged waits until a tap has spooled n messages and logged them.
func (r *tapRig) logged(t *tapRun, n int) {
	r.Helper()
	r.await(fmt.Sprint(n, " messages in the spool"), func() bool { return t.Stats().Messages >= uint64(n) })
	ctx, cancel := context.WithTimeout(r.Context(), tapPatience)
	defer cancel()
	r.must(t.Flush(ctx))
}

func (r *tapRig) sightings() (all []api.Entry) {
	r.Helper()
	for s, err := range r.client.Query(r.Context(), api.Query{Kinds: []string{api.KindMessage}}) {
		r.must(err)
		all = append(all, s)
	}
	return all
}

// wantTopics insists on exactly these sightings, in any order.
func (r *tapRig) wantTopics(want ...string) {
	r.Helper()
	var got []string
	for _, s := range r.sightings() {
		got = append(got, s.Topic)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.Errorf("logged %q, want %q", got, want)
	}
}

func (r *tapRig) sightingsOf(body string) (all []api.Entry) {
	r.Helper()
	for s, err := range r.client.Query(r.Context(), api.Query{Digest: sha256.Sum256([]byte(body))}) {
		r.must(err)
		all = append(all, s)
	}
	return all
}

func (r *tapRig) awaitBody(body string) api.Entry {
	r.Helper()
	r.await(body+" on the ledger", func() bool { return len(r.sightingsOf(body)) > 0 })
	return r.sightingsOf(body)[0]
}

// notices returns lines of the form "event: detail".
func (r *tapRig) notices() (all []string) {
	r.Helper()
	for n, err := range r.client.Query(r.Context(), api.Query{Kinds: []string{api.KindNotice}}) {
		r.must(err)
		all = append(all, n.Event+": "+n.Detail)
	}
	return all
}

func (r *tapRig) count(event, containing string) (n int) {
	r.Helper()
	for _, line := range r.notices() {
		if strings.HasPrefix(line, event+": ") && strings.Contains(line, containing) {
			n++
		}
	}
	return n
}

func (r *tapRig) awaitNotice(event, containing string, n int) {
	r.Helper()
	r.await(fmt.Sprintf("%d %s notices with %q", n, event, containing), func() bool { return r.count(event, containing) >= n })
}

func (r *tapRig) newKey() *pki.Signer {
	r.Helper()
	key, err := pki.GenerateKey("EdDSA")
	r.must(err)
	signer, err := pki.NewSigner(key)
	r.must(err)
	return signer
}

// A tapSender is a plain AMQP client that knows nothing of the ledger.
type tapSender struct {
	*amqp.Channel
	rig *tapRig
}

func (r *tapRig) sender(url string) tapSender {
	r.Helper()
	conn, err := amqp.Dial(url)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	r.must(err)
	r.must(channel.Confirm(false))
	return tapSender{channel, r}
}

func (s tapSender) exchange(name, kind string) {
	s.rig.Helper()
	s.rig.must(s.ExchangeDeclare(name, kind, true, false, false, false, nil))
}

func (s tapSender) send(exchange, key, body string) {
	s.rig.Helper()
	s.publish(exchange, key, amqp.Publishing{Body: []byte(body)})
}

func (s tapSender) publish(exchange, key string, p amqp.Publishing) {
	s.rig.Helper()
	s.sendAll(exchange, key, 1, func(int) amqp.Publishing { return p })
}

// sendAll returns when the broker has confirmed all n messages.
func (s tapSender) sendAll(exchange, key string, n int, message func(int) amqp.Publishing) {
	s.rig.Helper()
	const ahead = 1000
	var pending []*amqp.DeferredConfirmation
	for i := range n {
		p := message(i)
		p.DeliveryMode = amqp.Persistent
		confirmation, err := s.PublishWithDeferredConfirm(exchange, key, false, false, p)
		s.rig.must(err)
		for pending = append(pending, confirmation); len(pending) > ahead || i == n-1 && len(pending) > 0; pending = pending[1:] {
			if !pending[0].Wait() {
				s.rig.Fatal("the broker did not confirm a message")
			}
		}
	}
}

func (s tapSender) queued(queue string) int {
	s.rig.Helper()
	q, err := s.QueueDeclarePassive(queue, true, false, false, false, nil)
	s.rig.must(err)
	return q.Messages
}

func tapNumbered(i int) amqp.Publishing { return amqp.Publishing{Body: fmt.Append(nil, "message ", i)} }

func tapOfTopics(url string) tap.Source {
	return tap.Source{URL: url, Exchanges: []tap.Exchange{{Name: "amq.topic"}}}
}
