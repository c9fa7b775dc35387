package federation

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
)

const (
	patience   = 4 * time.Minute
	brokerName = "mq.example"
)

var (
	partners = []string{"factory", "recycler", "carrier", "auditor"}
	sites    = append(slices.Clone(partners), "outsider")
)

// topology is a ring that runs one way, factory to recycler to carrier to factory. Nobody
// reaches the auditor, which dials the carrier's guarded broker and logs in with its key.
// The outsider collects from the factory. Each site is a vhost of the broker at root.
func topology(member, root, dir string, client *api.Client, key *pki.Signer) Config {
	at := func(site string) tap.Broker { return tap.Broker{URL: root + site} }
	return Config{Dir: dir, Ledger: client, Signer: key, Home: at(member), Quorum: member == "recycler", Peers: map[string][]Peer{
		"factory": {
			{Member: "recycler"}, {Member: "outsider"}, {Member: "carrier", Broker: at("carrier"), Via: []string{"recycler"}},
			{Member: "auditor", Via: []string{"recycler", "carrier"}},
		},
		"recycler": {{Member: "carrier"}, {Member: "factory", Broker: at("factory"), Via: []string{"carrier"}}, {Member: "auditor", Via: []string{"carrier"}}},
		"carrier":  {{Member: "factory"}, {Member: "auditor"}, {Member: "recycler", Broker: at("recycler"), Via: []string{"factory"}}},
		"auditor": {
			{Member: "carrier", Broker: loggingIn(root+"carrier", member, key), Push: true},
			{Member: "factory", Via: []string{"carrier"}}, {Member: "recycler", Via: []string{"carrier", "factory"}},
		},
		"outsider": {{Member: "factory", Broker: at("factory")}},
	}[member]}
}

func anonymous(raw string) string { return strings.Replace(raw, "guest:guest@", "", 1) }

func loggingIn(at, subject string, key *pki.Signer) tap.Broker {
	return tap.Broker{URL: anonymous(at), Login: func(context.Context) (string, string, error) {
		token, err := login.Token(key, brokerName, time.Hour)
		return subject, token, err
	}}
}

// A world is a ledger with five members, and a broker for each.
type world struct {
	ledger *networks.Local
	rabbit *brokertest.Rabbit
	root   string
	dir    string
	admins map[string]*api.Client
	keys   map[string]*pki.Signer
	links  map[string]*Link
}

// A rig is the world as one test sees it.
type rig struct {
	*testing.T
	*world
	ctx context.Context
}

func (w *world) rig(t *testing.T) rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return rig{t, w, ctx}
}

func newWorld(t *testing.T) rig {
	rabbit := brokertest.StoppedRabbitMQ(t, "rabbitmq_auth_backend_http")
	w := &world{rabbit: rabbit, ledger: ledgertest.Start(t, 1), dir: t.TempDir(), admins: map[string]*api.Client{}, keys: map[string]*pki.Signer{}, links: map[string]*Link{}}
	r := w.rig(t)
	for _, member := range partners {
		w.admins[member], w.keys[member] = ledgertest.Client(t, w.ledger, member), w.ledger.Admin(member)
	}
	r.admit("outsider")

	password := filepath.Join(w.dir, "password")
	r.must(os.WriteFile(password, []byte("guest"), 0o600))
	config := guard.Config{
		Listen: brokertest.FreeAddress(t), Dir: t.TempDir(), Ledger: w.admins["auditor"], Logger: r.logger("guard"),
		Brokers: []guard.Broker{{
			Name: brokerName, Management: []string{anonymous(rabbit.Management)}, User: "guest", PasswordFile: password,
			Vhosts: []guard.Vhost{{Name: "carrier", NoAgreementQueues: true}},
		}},
	}
	settings, err := config.Settings(brokerName, "")
	r.must(err)
	rabbit.Configure(t, settings.AdvancedConfig)
	rabbit.Start(t)
	for _, site := range sites {
		w.root = strings.TrimSuffix(rabbit.NewVhost(t, site).AMQP, site)
	}
	g, err := guard.Open(t.Context(), config)
	r.must(err)
	ended := make(chan error, 1)
	go func() { ended <- g.Run(t.Context()) }()
	t.Cleanup(func() {
		for _, l := range w.links {
			r.must(l.Close())
		}
		r.must(<-ended)
	})
	return w.rig(t)
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) await(what string, met func() bool) {
	r.Helper()
	for !met() {
		select {
		case <-r.ctx.Done():
			r.Fatalf("waited in vain for %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// logger writes to the standard error, since a link may outlive the test that starts it.
func (r rig) logger(part string) *slog.Logger {
	if !testing.Verbose() {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil)).With("part", part)
}

func (r rig) submit(member string, body contracts.Body) uint64 {
	r.Helper()
	ack, err := r.admins[member].Submit(r.ctx, body)
	r.must(err)
	return ack.Index
}

func (r rig) client(key *pki.Signer) *api.Client {
	r.Helper()
	client, err := api.NewClient(api.Config{URLs: r.ledger.URLs(), Trust: r.ledger.Trust(), Signer: key})
	r.must(err)
	return client
}

func (r rig) admit(member string) {
	key := newKey(r)
	proof, err := contracts.ProvePossession(key, r.admins["factory"].Ledger(), member)
	r.must(err)
	admit := &contracts.Admit{Member: member, Admins: []contracts.ProvenKey{{Key: key.Public(), Proof: proof}}}
	proposal := r.submit("factory", contracts.Propose{Change: contracts.Change{Admit: admit}})
	for _, voter := range partners[1:3] {
		r.submit(voter, contracts.Vote{Proposal: proposal, Approve: true})
	}
	r.admins[member], r.keys[member] = r.client(key), key
}

func (r rig) register(subject string, roles ...string) *pki.Signer {
	r.Helper()
	key := newKey(r)
	_, err := r.admins[topic.Owner(subject)].RegisterKey(r.ctx, subject, key)
	if r.must(err); len(roles) > 0 {
		r.submit(topic.Owner(subject), contracts.SetSubject{Subject: subject, Roles: roles})
	}
	return key
}

func (r rig) agree(consumer string, terms contracts.Terms, patterns ...string) uint64 {
	r.Helper()
	terms.Topics, terms.To, terms.Purpose, terms.DurationSeconds = patterns, []string{consumer}, "test", 3600
	id, err := r.admins[terms.Provider()].Offer(r.ctx, terms)
	r.must(err)
	_, err = r.admins[consumer].Accept(r.ctx, id, terms, 0)
	r.must(err)
	return id
}

// list puts the topics below a name into the catalogue, as a source of that name.
func (r rig) list(name string, terms ...string) {
	r.Helper()
	listing := contracts.Listing{ID: name, Kind: contracts.ListSource, Terms: terms, Topics: []string{name + "/#"}}
	r.submit(topic.Owner(name), contracts.PublishListing{Listing: listing})
}

func (r rig) broker(site string) tap.Broker { return tap.Broker{URL: r.root + site} }

func (r rig) start(member string) {
	r.Helper()
	config := topology(member, r.root, filepath.Join(r.dir, member), r.admins[member], r.keys[member])
	config.Logger = r.logger(member)
	l, err := Start(r.ctx, config)
	r.must(err)
	r.links[member] = l
}

// route waits until a source has a route to a member whose refusal holds a text, or has none.
func (r rig) route(source, to, refused string) {
	r.Helper()
	r.await(fmt.Sprintf("a route of %s to %s with %q", source, to, refused), func() bool {
		return slices.ContainsFunc(r.links[topic.Owner(source)].Routes(r.ctx), func(route Route) bool {
			return route.Topic == source+"/#" && route.To == to && (refused == "") == (route.Refused == "") && strings.Contains(route.Refused, refused)
		})
	})
}

func (r rig) noRoute(source string) {
	r.Helper()
	r.await("the routes of "+source+" to go", func() bool {
		return !slices.ContainsFunc(r.links[topic.Owner(source)].Routes(r.ctx), func(route Route) bool { return route.Topic == source+"/#" })
	})
}

func (r rig) publisher(site string, detached bool) *tap.Publisher {
	r.Helper()
	p, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: r.broker(site), Signer: r.keys[site], Detached: detached, Timeout: patience})
	r.must(err)
	r.Cleanup(func() { r.must(p.Close()) })
	return p
}

func (r rig) publish(p *tap.Publisher, onTopic string, payloads ...string) {
	r.Helper()
	var all [][]byte
	for _, payload := range payloads {
		all = append(all, []byte(payload))
	}
	_, err := p.PublishAll(r.ctx, onTopic, all...)
	r.must(err)
}

// An inbox is all that a subscriber has been handed, as "OUTCOME TOPIC PAYLOAD".
type inbox struct {
	*Subscriber
	mu  sync.Mutex
	got []string
}

func (i *inbox) all() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.got)
}

func (r rig) subscribe(config tap.SubscriberConfig, virtual ...string) *inbox {
	r.Helper()
	config.Wait, config.Logger = patience, r.logger("subscriber")
	s, err := Subscribe(r.ctx, config, virtual...)
	r.must(err)
	i := &inbox{Subscriber: s}
	go func() {
		_ = s.Receive(context.Background(), func(d *tap.Delivery) error { // It ends with Close.
			i.mu.Lock()
			defer i.mu.Unlock()
			i.got = append(i.got, fmt.Sprintf("%s %s %s", d.Outcome, d.Topic, d.Payload))
			return nil
		})
	}()
	r.Cleanup(func() { _ = s.Close() })
	return i
}

func (r rig) receives(i *inbox, line string) {
	r.Helper()
	r.await(line, func() bool { return slices.Contains(i.all(), line) })
}

func (r rig) channel(site string) *amqp.Channel {
	r.Helper()
	conn, err := amqp.Dial(r.root + site)
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	r.must(err)
	r.must(channel.Confirm(false))
	return channel
}

// overhear returns all that is published at a site under some keys from now on.
func (r rig) overhear(site string, keys ...string) <-chan amqp.Delivery {
	r.Helper()
	channel := r.channel(site)
	queue, err := channel.QueueDeclare("", false, true, true, false, nil)
	r.must(err)
	for _, key := range keys {
		r.must(channel.QueueBind(queue.Name, key, "amq.topic", false, nil))
	}
	all, err := channel.Consume(queue.Name, "", true, false, false, false, nil)
	r.must(err)
	return all
}

// bindings counts those of a queue, apart from the one that every queue has.
func (r rig) bindings(site, queue string) int {
	var all []struct{}
	r.rabbit.API(r, http.MethodGet, "queues/"+site+"/"+queue+"/bindings", nil, &all)
	return len(all) - 1
}

func (r rig) take(from <-chan amqp.Delivery) amqp.Delivery {
	r.Helper()
	select {
	case d := <-from:
		return d
	case <-r.ctx.Done():
		r.Fatal("no message came")
		return amqp.Delivery{}
	}
}

// next takes a message, whose body must be as given.
func (r rig) next(from <-chan amqp.Delivery, body string) amqp.Delivery {
	r.Helper()
	d := r.take(from)
	if string(d.Body) != body {
		r.Fatalf("got %.80q on %s, want %q", d.Body, d.RoutingKey, body)
	}
	return d
}

func (r rig) inject(channel *amqp.Channel, key string, body []byte, headers amqp.Table) {
	r.Helper()
	r.send(channel, "amq.topic", key, body, headers)
}

// push puts anything into a member's mailbox at its own site.
func (r rig) push(channel *amqp.Channel, member string, body []byte) {
	r.Helper()
	r.send(channel, mailQueue(member), "", body, nil)
}

func (r rig) waiting(site, queue string) int {
	r.Helper()
	channel := r.channel(site)
	defer channel.Close()
	q, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
	r.must(err)
	return q.Messages
}

func (r rig) complained(member, trouble string) (found bool) {
	r.links[member].complaints.last.Range(func(key, _ any) bool {
		found = key.([2]string)[0] == trouble
		return !found
	})
	return found
}

func (r rig) send(channel *amqp.Channel, exchange, key string, body []byte, headers amqp.Table) {
	r.Helper()
	confirm, err := channel.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{Body: body, Headers: headers})
	if r.must(err); !confirm.Wait() {
		r.Fatal("the broker did not take it")
	}
}

// The test binary becomes a link if this is set, so that one can be killed.
const childVariable = "FOIL_TEST_LINK"

func init() {
	if member := os.Getenv(childVariable); member != "" {
		fmt.Fprintln(os.Stderr, child(member, os.Args[1], os.Args[2]))
		os.Exit(1)
	}
}

func child(member, root, dir string) error {
	key, err := keyfile.ReadSigner(os.Getenv("FOIL_KEY"), nil)
	if err != nil {
		return err
	}
	trustFile, err := os.ReadFile(os.Getenv("FOIL_TRUST"))
	if err != nil {
		return err
	}
	trust, err := receipt.ParseTrust(trustFile)
	if err != nil {
		return err
	}
	client, err := api.NewClient(api.Config{URLs: strings.Split(os.Getenv("FOIL_URL"), ","), Signer: key, Trust: trust})
	if err != nil {
		return err
	}
	l, err := Start(context.Background(), topology(member, root, dir, client, key))
	if err != nil {
		return err
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin) // An orphan ends.
	return l.Close()
}

// spawn returns once a member's link is ready, in a process of its own.
func (r rig) spawn(member string) (kill func()) {
	r.Helper()
	self, err := os.Executable()
	r.must(err)
	cmd := exec.Command(self, r.root, filepath.Join(r.dir, member))
	cmd.Env = append(os.Environ(), childVariable+"="+member)
	for name, value := range r.ledger.Env(member) {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	var said strings.Builder
	cmd.Stderr = &said
	_, err = cmd.StdinPipe()
	r.must(err)
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			r.Errorf("the link had ended by itself:\n%s", &said)
		}
	})
	r.Cleanup(kill)
	if !bufio.NewScanner(stdout).Scan() {
		r.Fatal("the link ended before it was ready")
	}
	return kill
}
