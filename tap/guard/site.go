package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap/guard/internal/journal"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// A site is a Broker at work. What one broker says bears on no other.
type site struct {
	Broker
	guard    *Guard
	log      *slog.Logger
	admin    *management.Admin
	auth     *login.Authenticator
	guesses  guesses
	vhosts   map[string]*vhost
	internal internalUsers
	version  atomic.Pointer[broker.Version] // Nil until the broker has said.
	started  time.Time
	// overheard holds the questions of an observed broker.
	overheard chan *question

	// mu orders changes to the journals, and guards the maps after them.
	mu      sync.Mutex
	logins  *journal.Map[slot, credential]
	permits *journal.Map[permit, sample]
	claims  *journal.Map[object, claim]
	// The rows of each user in permits and in claims.
	permitCount, claimCount map[string]int
	lastLogin               map[string]time.Time
	vacated                 map[slot]bool
	lastSeen                map[object]time.Time
	// lapsing holds the permits that a cut is to retire, with their new samples if
	// they have been given again since.
	lapsing map[permit]*sample
	// ordered holds the users to disconnect for other reasons than a lapsed right.
	ordered map[string]string
}

func (g *Guard) openSite(b Broker) (s *site, err error) {
	s = &site{
		Broker: b, guard: g, log: g.config.Logger.With("broker", b.Name), vhosts: map[string]*vhost{}, started: time.Now(),
		permitCount: map[string]int{}, claimCount: map[string]int{}, vacated: map[slot]bool{},
		lastLogin: map[string]time.Time{}, lastSeen: map[object]time.Time{}, ordered: map[string]string{}, lapsing: map[permit]*sample{},
	}
	if b.Observe {
		s.overheard = make(chan *question, maxOverheard)
	}
	if s.admin, err = b.admin(); err != nil {
		return nil, err
	}
	s.internal.admin, s.internal.fetching = s.admin, make(chan struct{}, 1)
	if s.auth, err = login.New(login.Config{Audiences: b.audiences(), Key: g.key, PasswordFile: b.Passwords, OIDC: g.config.OIDC}); err != nil {
		return nil, err
	}
	for _, settings := range b.Vhosts {
		v, err := newVhost(settings)
		if err != nil {
			return nil, err
		}
		v.api, s.vhosts[v.Name] = s.admin.In(v.Name), v
	}
	// What was only observed must give nobody a claim later.
	if err := os.MkdirAll(s.path(""), 0o700); err != nil {
		return nil, err
	}
	err = errors.Join(openJournal(s, "logins", &s.logins), openJournal(s, "permits", &s.permits), openJournal(s, "owners", &s.claims))
	if err != nil {
		return nil, err
	}
	for p := range s.permits.All() {
		s.permitCount[p.User]++
	}
	for _, c := range s.claims.All() {
		s.claimCount[c.User]++
	}
	return s, nil
}

func (s *site) path(name string) string { return s.guard.config.dirOf(s.Broker, s.mode(), name) }

func openJournal[K comparable, V any](s *site, name string, m **journal.Map[K, V]) (err error) {
	if *m, err = journal.Open[K, V](s.path(name)); err == nil {
		s.guard.closers = append(s.guard.closers, (*m).Close)
	}
	return err
}

// key returns a key that may log in now, and its subject.
func (g *Guard) key(id pki.KeyID) (*pki.PublicKey, string, error) {
	key, known := g.facts.Key(id)
	switch {
	case !known:
		return nil, "", errors.New("the key is not on the ledger")
	case key.Unusable != nil:
		return nil, "", fmt.Errorf("the key %s of %s: %w", id, key.Subject, key.Unusable)
	}
	return key.Public, key.Subject, nil
}

// internalUsers follows the names of RabbitMQ's own users.
type internalUsers struct {
	admin    *management.Admin
	fetching chan struct{} // A lock that can be given up on.
	list     atomic.Pointer[userList]
}

type userList struct {
	names []string // Sorted.
	asked time.Time
}

// has goes by the last list that came.
func (u *internalUsers) has(name string) (found bool) {
	if list := u.list.Load(); list != nil {
		_, found = slices.BinarySearch(list.names, name)
	}
	return found
}

// refresh makes the list no older than this call. Callers that wait together share a request.
func (u *internalUsers) refresh(ctx context.Context) error {
	called := time.Now()
	select {
	case u.fetching <- struct{}{}:
		defer func() { <-u.fetching }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if list := u.list.Load(); list != nil && list.asked.After(called) {
		return nil
	}
	asked := time.Now()
	names, err := u.admin.Users(ctx)
	if err == nil {
		slices.Sort(names)
		u.list.Store(&userList{names, asked})
	}
	return err
}
