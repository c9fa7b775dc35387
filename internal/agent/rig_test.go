package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	templates "github.com/counterfoil/counterfoil/policy/template"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/cxl"
	"github.com/counterfoil/counterfoil/tap/guard"
)

var members = []string{"factory", "recycler", "carrier", "auditor"}

// A world is a ledger with credits and the delivery template, and a broker that obeys it.
type world struct {
	local *networks.Local
	// broker logs in as an internal user, whom no policy binds.
	broker tap.Broker
}

func newWorld(t *testing.T) *world {
	rabbit := brokertest.StoppedRabbitMQ(t, "rabbitmq_auth_backend_http")
	w := &world{local: ledgertest.Start(t, 1), broker: tap.Broker{URL: rabbit.AMQP}}
	w.guard(t, rabbit)
	changes := []contracts.Change{{AdmitTemplate: &contracts.AdmitTemplate{Name: template, Source: templates.Shipped()[template]}}}
	for _, member := range members {
		changes = append(changes, contracts.Change{Issue: &contracts.Issue{Member: member, Credits: 10_000}})
	}
	for _, change := range changes {
		id := w.submit(t, "factory", contracts.Propose{Change: change})
		w.submit(t, "recycler", contracts.Vote{Proposal: id, Approve: true})
		w.submit(t, "carrier", contracts.Vote{Proposal: id, Approve: true})
	}
	return w
}

const brokerName = "mq.example"

func anonymous(url string) string { return strings.Replace(url, "guest:guest@", "", 1) }

func (w *world) guard(t *testing.T, rabbit *brokertest.Rabbit) {
	password := filepath.Join(t.TempDir(), "password")
	ok(t, os.WriteFile(password, []byte("guest"), 0o600))
	config := guard.Config{
		Listen: brokertest.FreeAddress(t), Dir: t.TempDir(), Sweep: time.Second, Ledger: w.admin(t, "auditor"),
		Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)).With("guard", true),
		Brokers: []guard.Broker{{Name: brokerName, Management: []string{anonymous(rabbit.Management)}, User: "guest", PasswordFile: password, Vhosts: []guard.Vhost{{Name: "/"}}}},
	}
	settings, err := config.Settings(brokerName, "")
	ok(t, err)
	rabbit.Configure(t, settings.AdvancedConfig)
	rabbit.Start(t)
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	g, err := guard.Open(ctx, config)
	ok(t, err)
	ended := make(chan error, 1)
	go func() { ended <- g.Run(ctx) }()
	t.Cleanup(func() { stop(); ok(t, <-ended) })
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) admin(t *testing.T, member string) *api.Client {
	return ledgertest.Client(t, w.local, member)
}

func (w *world) submit(t *testing.T, member string, body contracts.Body) uint64 {
	t.Helper()
	ack, err := w.admin(t, member).Submit(t.Context(), body)
	ok(t, err)
	return ack.Index
}

// market opens a closed one of the factory's, with the given members in it.
func (w *world) market(t *testing.T, name string, joining ...string) contracts.Market {
	id := "factory/" + name
	w.submit(t, "factory", contracts.SetMarket{Market: id, Kind: contracts.MarketGroup, Invite: joining, Expires: time.Now().Add(day)})
	return contracts.Market{ID: id}
}

func (w *world) subject(t *testing.T, member, name string) (*pki.Signer, *api.Client) {
	_, private, err := ed25519.GenerateKey(nil)
	ok(t, err)
	key, err := pki.NewSigner(private)
	ok(t, err)
	_, err = w.admin(t, member).RegisterKey(t.Context(), member+"/"+name, key)
	ok(t, err)
	client, err := api.NewClient(api.Config{URLs: w.local.URLs(), Trust: w.local.Trust(), Signer: key})
	ok(t, err)
	return key, client
}

// configure reads the settings of a new subject's agent, which has the least rights that the manual asks for.
func (w *world) configure(t *testing.T, m contracts.Market, member, name, settings string) Config {
	path := filepath.Join(t.TempDir(), "agent.toml")
	ok(t, os.WriteFile(path, []byte("dir = 'state'\nmarket = '"+m.ID+"'\n"+settings), 0o600))
	c, err := ReadConfig(path)
	ok(t, err)
	c.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("agent", member)
	c.Signer, c.Ledger = w.subject(t, member, name)
	subject := member + "/" + name
	rights := contracts.SetSubject{Subject: subject, Roles: []string{contracts.RoleCatalogue, contracts.RoleDeals}, Scope: []string{subject + "/#", "+/markets/" + m.ID + "/#"}}
	for _, n := range c.Needs {
		if n.Trigger != nil {
			rights.Roles, rights.Scope = append(rights.Roles, contracts.RoleContracts), append(rights.Scope, n.Trigger.Topic)
		}
	}
	for _, o := range c.Offers {
		rights.Scope = append(rights.Scope, o.Topics...)
	}
	w.submit(t, member, rights)
	c.Broker = tap.Broker{URL: anonymous(w.broker.URL), Login: func(context.Context) (string, string, error) {
		token, err := login.Token(c.Signer, brokerName, time.Hour)
		return subject, token, err
	}}
	return c
}

func start(t *testing.T, c Config) *Agent {
	t.Helper()
	a, err := Start(t.Context(), c)
	// The guard learns of a new key or market a moment after the ledger has it.
	for deadline := time.Now().Add(time.Minute); errors.Is(err, tap.ErrBrokerRefused) && time.Now().Before(deadline); {
		time.Sleep(pace)
		a, err = Start(t.Context(), c)
	}
	ok(t, err)
	t.Cleanup(func() { ok(t, a.Close()) })
	return a
}

// await returns the first of an agent's rounds that comes to satisfy f.
func await(t *testing.T, a *Agent, what string, f func(Round) bool) *Round {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		all, err := a.Rounds()
		ok(t, err)
		for _, r := range all {
			if f(r) {
				whole, err := a.Round(r.ID)
				ok(t, err)
				return whole
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s never saw %s: %+v", a.subject, what, all)
		}
	}
}

func reach(t *testing.T, a *Agent, id string, s State) *Round {
	t.Helper()
	return await(t, a, string(s), func(r Round) bool { return r.ID == id && r.State == s })
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened that " + what)
		}
	}
}

// closeBidding moves a round's deadline to the moment at which it has n bids, so that
// no test rests on how fast the machine is.
func closeBidding(t *testing.T, a *Agent, n int) string {
	t.Helper()
	id := await(t, a, "the bids", func(r Round) bool { return r.State == Bidding && len(r.Bids) == n }).ID
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.live[id]
	r.Deadline, r.closes = time.Now(), time.Time{}
	ok(t, a.save(r))
	return id
}

// A puppet is a subject in a market that says whatever the test wants.
type puppet struct {
	name      string
	market    contracts.Market
	publisher *tap.Publisher
	inbox     chan *cxl.Message
}

func (w *world) puppet(t *testing.T, m contracts.Market, member, name string) *puppet {
	key, client := w.subject(t, member, name)
	p := &puppet{name: member + "/" + name, market: m, inbox: make(chan *cxl.Message, 100)}
	var err error
	p.publisher, err = tap.NewPublisher(t.Context(), tap.PublisherConfig{Broker: w.broker, Signer: key})
	ok(t, err)
	s, err := tap.Subscribe(t.Context(), tap.SubscriberConfig{Broker: w.broker, Ledger: client, Topics: []string{m.Inbox(p.name)}, Grace: time.Hour, Wait: time.Minute})
	ok(t, err)
	var listening sync.WaitGroup
	listening.Go(func() {
		_ = s.Receive(context.Background(), func(d *tap.Delivery) error {
			if m, err := cxl.Parse(d.Payload); err == nil {
				p.inbox <- m
			}
			return nil
		})
	})
	t.Cleanup(func() { ok(t, s.Close()); ok(t, p.publisher.Close()); listening.Wait() })
	return p
}

func (p *puppet) publish(t *testing.T, onTopic, payload string) {
	t.Helper()
	_, err := p.publisher.Publish(t.Context(), onTopic, []byte(payload))
	ok(t, err)
}

// say writes to an agent or, with none, to the whole market.
func (p *puppet) say(t *testing.T, to string, m cxl.Message, content any) {
	t.Helper()
	l, err := (&Agent{subject: p.name, market: p.market}).write(to, m, content)
	ok(t, err)
	p.publish(t, l.Topic, l.Payload)
}

func (p *puppet) hear(t *testing.T, act cxl.Act) *cxl.Message {
	t.Helper()
	select {
	case m := <-p.inbox:
		if m.Act != act {
			t.Fatalf("%s heard %s %s, want %s", p.name, m.Act, m.Content, act)
		}
		return m
	case <-time.After(2 * time.Minute):
		t.Fatalf("%s never heard %s", p.name, act)
		return nil
	}
}
