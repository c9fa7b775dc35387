package tunnel

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
)

const (
	patience   = 3 * time.Minute
	brokerName = "mq.example"
)

// A world is a ledger and a RabbitMQ that obeys it, but for its internal user.
type world struct {
	ledger *networks.Local
	// operator is a URL that no rule binds, and guarded one to log in at.
	operator, guarded string
}

func newWorld(t *testing.T) *world {
	rabbit := brokertest.StoppedRabbitMQ(t, "rabbitmq_auth_backend_http")
	r := newRig(t, &world{ledger: ledgertest.Start(t, 1), operator: rabbit.AMQP})
	anonymous := func(raw string) string {
		u, err := url.Parse(raw)
		r.must(err)
		u.User = nil
		return u.String()
	}
	r.guarded = anonymous(rabbit.AMQP)
	password := filepath.Join(t.TempDir(), "password")
	r.must(os.WriteFile(password, []byte("guest"), 0o600))
	config := guard.Config{
		Listen: brokertest.FreeAddress(t), Dir: t.TempDir(), Ledger: r.admin("auditor"), Logger: r.logger(),
		Brokers: []guard.Broker{{Name: brokerName, Management: []string{anonymous(rabbit.Management)}, User: "guest", PasswordFile: password, Vhosts: []guard.Vhost{{Name: "/"}}}},
	}
	settings, err := config.Settings(brokerName, "")
	r.must(err)
	rabbit.Configure(t, settings.AdvancedConfig)
	rabbit.Start(t)
	g, err := guard.Open(t.Context(), config)
	r.must(err)
	ended := make(chan error, 1)
	go func() { ended <- g.Run(t.Context()) }()
	t.Cleanup(func() { r.must(<-ended) })
	return r.world
}

// A rig is one test's part of the world: a service with a name of its own.
type rig struct {
	*testing.T
	*world
	ctx           context.Context
	name, service string
	// login has both ends log in with their keys, and so be bound by the guard.
	login bool
	// ran counts the requests that reached the service.
	ran atomic.Int64
}

func newRig(t *testing.T, w *world) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	name := strings.ToLower(t.Name()[strings.LastIndex(t.Name(), "/")+1:])
	return &rig{T: t, world: w, ctx: ctx, name: name, service: "factory/" + name}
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
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

func (r *rig) admin(member string) *api.Client { return ledgertest.Client(r.T, r.ledger, member) }

func (r *rig) submit(member string, body contracts.Body) {
	r.Helper()
	_, err := r.admin(member).Submit(r.ctx, body)
	r.must(err)
}

func (r *rig) agree(consumer string, terms contracts.Terms) uint64 {
	r.Helper()
	terms.Topics, terms.To, terms.Purpose, terms.DurationSeconds = []string{r.service + "/#"}, []string{consumer}, "test", 3600
	id, err := r.admin("factory").Offer(r.ctx, terms)
	r.must(err)
	_, err = r.admin(consumer).Accept(r.ctx, id, terms, 0)
	r.must(err)
	return id
}

// config registers a key for a member's subject of this test.
func (r *rig) config(member string) Config {
	r.Helper()
	subject := member + "/" + r.name
	private, err := pki.GenerateKey("EdDSA")
	r.must(err)
	key, err := pki.NewSigner(private)
	r.must(err)
	_, err = r.admin(topic.Owner(subject)).RegisterKey(r.ctx, subject, key)
	r.must(err)
	client, err := api.NewClient(api.Config{URLs: r.ledger.URLs(), Trust: r.ledger.Trust(), Signer: key})
	r.must(err)
	c := Config{Service: r.service, Broker: tap.Broker{URL: r.operator}, Ledger: client, Signer: key, Timeout: maxTimeout, Logger: r.logger()}
	if r.login {
		token, err := login.Token(key, brokerName, time.Hour)
		r.must(err)
		c.Broker = tap.Broker{URL: r.guarded, Login: func(context.Context) (string, string, error) { return subject, token, nil }}
		r.await("the guard to know the key", func() bool {
			p, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: c.Broker, Signer: key})
			return err == nil && p.Close() == nil
		})
	}
	return c
}

// web starts the service, and returns its URL.
func (r *rig) web(handle http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.ran.Add(1)
		handle(w, req)
	}))
	r.Cleanup(server.Close)
	return server.URL
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func (r *rig) serve(c WorkerConfig) *Worker {
	r.Helper()
	if c.Dir == "" {
		c.Dir = r.TempDir()
	}
	w, err := Serve(r.ctx, c)
	r.must(err)
	r.Cleanup(func() { r.must(w.Close()) })
	return w
}

// flush waits until the ledger has a worker's calls and decisions so far.
func (r *rig) flush(w *Worker) {
	r.Helper()
	r.must(w.book.spool.Flush(r.ctx))
	r.must(w.recorder.Flush(r.ctx))
}

func (r *rig) caller(c Config) *Caller {
	r.Helper()
	caller, err := NewCaller(r.ctx, c)
	r.must(err)
	r.Cleanup(func() { r.must(caller.Close()) })
	return caller
}

// An outcome is a response. It may be taken in any goroutine.
type outcome struct {
	status     int
	code, body string
}

func (r *rig) call(c *Caller, method, target, body string) outcome {
	request := httptest.NewRequestWithContext(r.ctx, method, target, strings.NewReader(body))
	response, err := c.RoundTrip(request)
	if err != nil {
		return outcome{body: err.Error()}
	}
	defer response.Body.Close()
	var got bytes.Buffer
	_, _ = got.ReadFrom(response.Body) // It is in memory.
	return outcome{response.StatusCode, response.Header.Get(ErrorHeader), got.String()}
}

func (r *rig) expect(got outcome, status int, code, part string) {
	r.Helper()
	if got.status != status || got.code != code || !strings.Contains(got.body, part) {
		r.Errorf("got %.300v, want %d %q with %q", got, status, code, part)
	}
}

// channel is the broker's operator's.
func (r *rig) channel() *amqp.Channel {
	r.Helper()
	conn, err := amqp.Dial(r.operator)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	r.must(err)
	r.must(channel.Confirm(false))
	return channel
}

// overhear returns what is published from now on under a pattern below the service.
func (r *rig) overhear(pattern string) <-chan amqp.Delivery {
	r.Helper()
	channel := r.channel()
	queue, err := channel.QueueDeclare("", false, true, true, false, nil)
	r.must(err)
	r.must(channel.QueueBind(queue.Name, "factory."+r.name+"."+pattern, "amq.topic", false, nil))
	all, err := channel.Consume(queue.Name, "", true, false, false, false, nil)
	r.must(err)
	return all
}

func (r *rig) take(from <-chan amqp.Delivery) amqp.Delivery {
	r.Helper()
	select {
	case d := <-from:
		return d
	case <-r.ctx.Done():
		r.Fatal("no message came")
		return amqp.Delivery{}
	}
}

func (r *rig) inject(channel *amqp.Channel, onTopic string, body []byte) {
	r.Helper()
	confirm, err := channel.PublishWithDeferredConfirm("amq.topic", strings.ReplaceAll(onTopic, "/", "."), false, false, amqp.Publishing{Body: body})
	r.must(err)
	if !confirm.Wait() {
		r.Fatal("the broker did not take it")
	}
}

func (r *rig) entries(q api.Query) (all []api.Entry) {
	r.Helper()
	for e, err := range r.admin("auditor").Query(r.ctx, q) {
		r.must(err)
		all = append(all, e)
	}
	return all
}
