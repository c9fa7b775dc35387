package relay_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

const patience = 3 * time.Minute

// A rig is one test's part of a ledger: its own topics, station and relay subject,
// all of the factory's, and its own broker or vhost.
type rig struct {
	*testing.T
	ctx     context.Context
	ledger  *networks.Local
	broker  tap.Broker // The source.
	amqp    string     // Where its queues are read.
	name    string
	topic   string
	dir     string
	station *pki.Signer
	key     *pki.Signer // The relay's.

	publisher func() *tap.Publisher
}

func newRig(t *testing.T, ledger *networks.Local, url string) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	name := strings.ToLower(t.Name()[strings.LastIndex(t.Name(), "/")+1:])
	r := &rig{T: t, ctx: ctx, ledger: ledger, broker: tap.Broker{URL: url}, amqp: url, name: name, topic: "factory/" + name + "/weather", dir: t.TempDir()}
	r.station, r.key = r.register("factory/station-"+name, contracts.PurposeSign), r.register("factory/"+name, contracts.PurposeSign)
	r.submit("factory", contracts.SetSubject{Subject: "factory/" + name, Roles: []string{contracts.RoleSealing}})
	r.publisher = sync.OnceValue(func() *tap.Publisher {
		p, err := tap.NewPublisher(ctx, tap.PublisherConfig{Broker: r.broker, Signer: r.station, Timeout: patience})
		r.must(err)
		t.Cleanup(func() { r.must(p.Close()) })
		return p
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(what string, met func() bool) {
	r.Helper()
	for !met() {
		select {
		case <-r.ctx.Done():
			r.Fatalf("waited in vain for %s", what)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (r *rig) admin(member string) *api.Client { return ledgertest.Client(r.T, r.ledger, member) }

func (r *rig) submit(member string, body contracts.Body) uint64 {
	r.Helper()
	ack, err := r.admin(member).Submit(r.ctx, body)
	r.must(err)
	return ack.Index
}

func (r *rig) newKey() *pki.Signer {
	r.Helper()
	private, err := pki.GenerateKey("ES256")
	r.must(err)
	key, err := pki.NewSigner(private)
	r.must(err)
	return key
}

func (r *rig) register(subject string, purpose contracts.Purpose) *pki.Signer {
	r.Helper()
	key := r.newKey()
	proof, err := contracts.ProvePossession(key, r.admin("factory").Ledger(), subject)
	r.must(err)
	r.submit(topic.Owner(subject), contracts.RegisterKey{Subject: subject, Key: key.Public(), Proof: proof, Purposes: []contracts.Purpose{purpose}})
	return key
}

func (r *rig) terms(consumer, more string) contracts.Terms {
	r.Helper()
	terms, err := termsfile.Parse(fmt.Appendf(nil, "topics: [factory/%s/#]\nto: %s\npurpose: test\nduration: 1 day\nobserver: factory/%[1]s\n%[3]s", r.name, consumer, more), nil)
	r.must(err)
	return terms
}

func (r *rig) agree(consumer, more string) uint64 {
	r.Helper()
	return r.conclude(consumer, r.terms(consumer, more))
}

func (r *rig) conclude(consumer string, terms contracts.Terms) uint64 {
	r.Helper()
	id, err := r.admin("factory").Offer(r.ctx, terms)
	r.must(err)
	_, err = r.admin(consumer).Accept(r.ctx, id, terms, 0)
	r.must(err)
	return id
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

// logged is a log that can be searched while it grows.
type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logged) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (r *rig) client(key *pki.Signer) *api.Client {
	r.Helper()
	client, err := api.NewClient(api.Config{URLs: r.ledger.URLs(), Trust: r.ledger.Trust(), Signer: key})
	r.must(err)
	return client
}

func (r *rig) start(c relay.Config) *relay.Relay {
	r.Helper()
	c.Dir, c.Ledger, c.Signer, c.Source, c.Logger = cmp.Or(c.Dir, r.dir), r.client(r.key), r.key, r.broker, cmp.Or(c.Logger, r.logger())
	started, err := relay.Start(r.ctx, c)
	r.must(err)
	r.Cleanup(func() { r.must(started.Close()) })
	return started
}

func (r *rig) publish(payloads ...string) (sent []*tap.Sent) {
	r.Helper()
	for _, payload := range payloads {
		s, err := r.publisher().Publish(r.ctx, r.topic, []byte(payload))
		r.must(err)
		sent = append(sent, s)
	}
	return sent
}

// forward publishes any bytes.
func (r *rig) forward(body []byte) {
	r.Helper()
	_, err := r.publisher().Forward(r.ctx, r.topic, body)
	r.must(err)
}

// feed waits until an agreement's feed meets a condition.
func (r *rig) feed(of *relay.Relay, id uint64, met func(relay.Feed) bool) {
	r.Helper()
	r.await(fmt.Sprint("the feed of agreement ", id), func() bool {
		return slices.ContainsFunc(of.Feeds(), func(f relay.Feed) bool { return f.Agreement == id && met(f) })
	})
}

func (r *rig) meter(id uint64) contracts.Meter {
	r.Helper()
	a, err := r.admin("factory").Agreement(r.ctx, id)
	r.must(err)
	return a.Meter
}

func (r *rig) deadLetters() (letters []relay.DeadLetter) {
	r.Helper()
	for d, err := range relay.ReadDeadLetters(r.dir) {
		r.must(err)
		letters = append(letters, d)
	}
	return letters
}

// channel is a plain client's, with full access to a vhost.
func (r *rig) channel(url string) *amqp.Channel {
	r.Helper()
	conn, err := amqp.Dial(url)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	r.must(err)
	return channel
}

// eavesdrop returns all that is published on a vhost from now on.
func (r *rig) eavesdrop(url string) <-chan amqp.Delivery {
	r.Helper()
	channel := r.channel(url)
	queue, err := channel.QueueDeclare("", false, true, true, false, nil)
	r.must(err)
	r.must(channel.QueueBind(queue.Name, "#", "amq.topic", false, nil))
	all, err := channel.Consume(queue.Name, "", true, false, false, false, nil)
	r.must(err)
	return all
}

func (r *rig) queue(id uint64) <-chan amqp.Delivery { return r.consume(topic.AgreementQueue(id)) }

// consume reads a queue, once that is there.
func (r *rig) consume(queue string) (all <-chan amqp.Delivery) {
	r.Helper()
	conn, err := amqp.Dial(r.amqp)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	r.await("the queue "+queue, func() bool {
		channel, err := conn.Channel()
		r.must(err)
		all, err = channel.Consume(queue, "", true, false, false, false, nil)
		return err == nil
	})
	return all
}

func (r *rig) take(from <-chan amqp.Delivery) *pki.Message {
	r.Helper()
	select {
	case d := <-from:
		m, err := pki.ParseMessage(d.Body, "")
		r.must(err)
		return m
	case <-r.ctx.Done():
		r.Fatal("no message came")
		return nil
	}
}

// expect takes deliveries, which must be numbered on from first.
func (r *rig) expect(from <-chan amqp.Delivery, first uint64, payloads ...string) {
	r.Helper()
	for i, want := range payloads {
		if m := r.take(from); string(m.Payload) != want || m.Number != first+uint64(i) || m.Verify(r.key.Public()) != nil {
			r.Fatalf("got %s as number %d, want %s as %d, signed by the relay", m.Payload, m.Number, want, first+uint64(i))
		}
	}
}

func (r *rig) subscribe(b tap.Broker, member string, id uint64, keys ...*pki.Signer) *tap.Subscriber {
	r.Helper()
	s, err := tap.Subscribe(r.ctx, tap.SubscriberConfig{Broker: b, Agreement: id, Ledger: r.admin(member), Keys: keys, Wait: patience, Logger: r.logger()})
	r.must(err)
	r.Cleanup(func() { _ = s.Close() })
	return s
}

func (r *rig) receive(s *tap.Subscriber) (got *tap.Delivery) {
	r.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	err := s.Receive(ctx, func(d *tap.Delivery) error {
		got = d
		cancel()
		return nil
	})
	if got == nil || !got.OK() {
		r.Fatalf("got %+v, %v", got, err)
	}
	return got
}
