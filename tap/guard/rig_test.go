package guard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/oidctest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap/guard"
)

const (
	patience   = time.Minute
	brokerName = "mq.example"
)

// The first management URL is that of a node which is down.
const settings = `
listen = %q
dir = "guard"
sweep = %q

[[oidc]]
issuer = %q
audience = %q
member = "factory"
ca_file = %q

[[broker]]
name = "mq.example"
observe = %t
passwords = "passwords"
management = [%q, %q]
user = "guest"
password_file = "guest.password"
queue_messages = 50

[[broker.vhost]]
name = "shared"
exchanges = ["amq.topic", "events", "mistaken"]
common_queues = ["factory.work*"]
links = ["carrier/link"]

[[broker.vhost]]
name = "plant"
prefix = "factory/plant"

[[broker.vhost]]
name = "hall"
market = "factory/hall"
`

// A world is a ledger, a RabbitMQ and the guard between them.
type world struct {
	ledger        *networks.Local
	members       map[string]*api.Client
	idp           *oidctest.Server
	shared, plant *brokertest.Rabbit
	rabbit, hall  *brokertest.Rabbit

	dir, listen, deadNode string
	config                guard.Config
	stopGuard             func()
	log                   syncBuffer

	mu        sync.Mutex
	passwords login.Users
}

// A rig is the world as one test sees it.
type rig struct {
	*testing.T
	*world
}

type syncBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.String()
}

// timed is set where the machine is quiet enough to hold the guard to its ten seconds.
var timed = os.Getenv("FOIL_LONG") != ""

var plugins = []string{"rabbitmq_auth_backend_http", "rabbitmq_web_mqtt", "rabbitmq_federation"}

func newRig(t *testing.T) rig {
	r := rig{t, &world{
		rabbit: brokertest.StoppedRabbitMQ(t, plugins...),
		ledger: ledgertest.Start(t, 1), members: map[string]*api.Client{}, idp: oidctest.Start(t),
		dir: t.TempDir(), listen: brokertest.FreeAddress(t), passwords: login.Users{}, stopGuard: func() {},
	}}
	for _, member := range r.ledger.Members() {
		r.members[member] = ledgertest.Client(t, r.ledger, member)
	}
	dead := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	r.deadNode = dead.URL
	r.must(os.WriteFile(filepath.Join(r.dir, "guest.password"), []byte("guest\n"), 0o600))
	r.editPasswords(func(login.Users) {})
	t.Cleanup(func() {
		r.stopGuard()
		dead.Close()
		if log := r.log.String(); t.Failed() {
			t.Logf("the guard's log ends:\n%s", log[max(0, len(log)-20_000):])
		}
	})
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// startGuard starts or restarts the guard, and gives RabbitMQ the settings for its next start.
func (r rig) startGuard(observe bool) {
	r.Helper()
	r.stopGuard()
	sweep, idp, path := "500ms", r.idp.Config(r, "factory"), filepath.Join(r.dir, "guard.toml")
	if timed {
		sweep = guard.DefaultSweep.String()
	}
	management := strings.Replace(r.rabbit.Management, "guest:guest@", "", 1)
	r.must(os.WriteFile(path, fmt.Appendf(nil, settings, r.listen, sweep, idp.Issuer, idp.Audience, idp.CAFile, observe, r.deadNode, management), 0o600))
	var err error
	r.config, err = guard.ReadConfig(path)
	r.must(err)
	printed, err := r.config.Settings("", "")
	r.must(err)
	r.rabbit.Configure(r, printed.AdvancedConfig)

	r.config.Ledger, r.config.Logger = r.members["auditor"], slog.New(slog.NewTextHandler(&r.log, nil))
	ctx, cancel := context.WithCancel(context.Background())
	g, err := guard.Open(ctx, r.config)
	if err != nil {
		cancel()
		r.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- g.Run(ctx) }()
	r.stopGuard = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			panic(err) // The test that started it may be over.
		}
	})
}

// together runs subtests at once, since they mostly wait.
func (r rig) together(tests map[string]func(rig)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { r.Run(name, func(t *testing.T) { test(rig{t, r.world}) }) })
	}
	all.Wait()
}

func (r rig) eventually(what string, check func() error) {
	r.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			r.Fatalf("%s: %v", what, err)
		}
	}
}

func (r rig) until(what string, holds func() bool) {
	r.Helper()
	r.eventually(what, func() error {
		if !holds() {
			return errors.New("it never happened")
		}
		return nil
	})
}

// inTime is for the end of a cut-off that began at start.
func (r rig) inTime(start time.Time) {
	r.Helper()
	if r.Logf("cut off within %v", time.Since(start).Round(10*time.Millisecond)); timed && time.Since(start) > 10*time.Second {
		r.Error("that is over ten seconds")
	}
}

func (r rig) submit(member string, body contracts.Body) {
	r.Helper()
	_, err := r.members[member].Submit(r.Context(), body)
	r.must(err)
}

// A user has a name and a password at the broker.
type user struct {
	name, password string
	key            *pki.Signer
}

var operator = user{name: "guest", password: "guest"}

// keyed registers a new key, and returns once the guard lets it in.
func (r rig) keyed(subject string) user {
	r.Helper()
	private, err := pki.GenerateKey("EdDSA")
	r.must(err)
	u := user{name: subject}
	u.key, err = pki.NewSigner(private)
	r.must(err)
	_, err = r.members[topic.Owner(subject)].RegisterKey(r.Context(), subject, u.key)
	r.must(err)
	u.password, err = login.Token(u.key, brokerName, time.Hour)
	r.must(err)
	r.eventually("logging in", func() error { return r.try(r.shared, u, nil) })
	return u
}

func (r rig) editPasswords(edit func(login.Users)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(r.passwords)
	r.must(r.passwords.Write(filepath.Join(r.dir, "passwords")))
}

// agree has the factory offer terms, and the consumer accept them.
func (r rig) agree(consumer string, terms contracts.Terms) uint64 {
	r.Helper()
	if terms.To, terms.Purpose = []string{consumer}, "testing"; terms.DurationSeconds == 0 {
		terms.DurationSeconds = 3600
	}
	id, err := r.members["factory"].Offer(r.Context(), terms)
	r.must(err)
	_, err = r.members[consumer].Accept(r.Context(), id, terms, 0)
	r.must(err)
	return id
}

func reading(topics ...string) contracts.Terms { return contracts.Terms{Topics: topics} }

// keys returns those that a queue is bound with, on any exchange.
func (r rig) keys(at *brokertest.Rabbit, queue string) (keys []string) {
	var bindings []struct {
		Source, Destination string
		Key                 string `json:"routing_key"`
	}
	at.API(r, http.MethodGet, "bindings/"+at.Vhost, nil, &bindings)
	for _, b := range bindings {
		if b.Destination == queue && b.Source != "" {
			keys = append(keys, b.Key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (r rig) bound(at *brokertest.Rabbit, queue string, keys ...string) {
	r.Helper()
	r.eventually(fmt.Sprintf("%s being bound with %q", queue, keys), func() error {
		if got := r.keys(at, queue); !slices.Equal(got, keys) {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func (r rig) exists(at *brokertest.Rabbit, kind, name string) bool {
	var all []struct{ Name string }
	at.API(r, http.MethodGet, kind+"s/"+at.Vhost+"?disable_stats=true&columns=name", nil, &all)
	return slices.Contains(all, struct{ Name string }{name})
}

func (r rig) gone(at *brokertest.Rabbit, kind, name string) {
	r.Helper()
	r.until(name+" being deleted", func() bool { return !r.exists(at, kind, name) })
}

// addInternalUser gives it the permissions that match a pattern.
func (r rig) addInternalUser(at *brokertest.Rabbit, u user, pattern string) {
	at.API(r, http.MethodPut, "users/"+url.PathEscape(u.name), map[string]string{"password": u.password, "tags": ""}, nil)
	at.API(r, http.MethodPut, "permissions/"+at.Vhost+"/"+url.PathEscape(u.name), map[string]string{"configure": pattern, "write": pattern, "read": pattern}, nil)
}

// denied waits for the guard to list a denial to the user that mentions all of the texts.
func (r rig) denied(user string, texts ...string) {
	r.Helper()
	r.eventually(fmt.Sprintf("a denial to %q with %q", user, texts), func() error {
		all, err := r.config.Denials()
		r.must(err)
		all = slices.DeleteFunc(all, func(d guard.Denial) bool { return d.User != user })
		for _, d := range all {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(d.Asked+" "+d.Code+" "+d.Reason, text) }) {
				return nil
			}
		}
		return fmt.Errorf("there are %+v", all)
	})
}
