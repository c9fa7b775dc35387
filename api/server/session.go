package server

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A browser holds no key, so it reads the API with a session's secret in place of
// an access token. The console's own script sends that in a header. No cookie
// carries it, so a request that another site causes has no authority, whatever
// name or port it reaches the node by.
const sessionPrefix = "Bearer foil-session-"

const (
	linkLife    = 10 * time.Minute
	sessionLife = 8 * time.Hour
	// The node does not hear when a provider disables an account, so it asks again sooner.
	oidcSessionLife = time.Hour
	// maxSecrets is how many links, and how many sessions, one identity may have.
	maxSecrets = 32
)

// An identity is whom a link or a session stands for: a key, or a subject that an
// OpenID provider vouched for. Its rights are looked up on every request.
type identity struct {
	key     pki.KeyID
	subject string
}

func (id identity) byKey() bool { return id.subject == "" }

func (id identity) sessionLife() time.Duration {
	if id.byKey() {
		return sessionLife
	}
	return oidcSessionLife
}

// A session is an identity until some time.
type session struct {
	identity
	until time.Time
	hash  [32]byte
}

// secrets are what the node has handed out, by their hashes. They end with the process.
type secrets struct {
	mu     sync.Mutex
	byHash map[[32]byte]*session
	// issued lists each identity's, oldest first.
	issued map[identity][]*session
	swept  time.Time
}

// issue returns a new secret. It ends the identity's oldest if there are too many.
func (s *secrets) issue(to identity, now time.Time, life time.Duration) string {
	secret := rand.Text()
	added := &session{identity: to, until: now.Add(life), hash: sha256.Sum256([]byte(secret))}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHash == nil {
		s.byHash, s.issued = map[[32]byte]*session{}, map[identity][]*session{}
	}
	if now.Sub(s.swept) > time.Minute {
		s.swept = now
		for _, old := range s.byHash {
			if !now.Before(old.until) {
				s.remove(old)
			}
		}
	}
	if own := s.issued[to]; len(own) == maxSecrets {
		s.remove(own[0])
	}
	s.byHash[added.hash], s.issued[to] = added, append(s.issued[to], added)
	return secret
}

// find returns what a secret stands for, or nil.
func (s *secrets) find(hash [32]byte, now time.Time) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.byHash[hash]; found != nil && now.Before(found.until) {
		return found
	}
	return nil
}

// take is find for the last time.
func (s *secrets) take(hash [32]byte, now time.Time) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.byHash[hash]
	if found == nil {
		return nil
	}
	if s.remove(found); !now.Before(found.until) {
		return nil
	}
	return found
}

func (s *secrets) remove(gone *session) {
	delete(s.byHash, gone.hash)
	s.issued[gone.identity] = slices.DeleteFunc(s.issued[gone.identity], func(other *session) bool { return other == gone })
	if len(s.issued[gone.identity]) == 0 {
		delete(s.issued, gone.identity)
	}
}

// presentedSession returns the hash of the session's secret that a request bears.
func presentedSession(req *http.Request) (hash [32]byte, ok bool) {
	secret, ok := strings.CutPrefix(req.Header.Get("Authorization"), sessionPrefix)
	if !ok {
		return hash, false
	}
	return sha256.Sum256([]byte(secret)), true
}

// resume is authenticate for a session.
func (a *API) resume(req *http.Request, hash [32]byte) (*call, error) {
	s := a.sessions.find(hash, a.node.Now())
	if s == nil {
		return nil, badToken("the session has ended; sign in again")
	}
	caller, err := a.callerOf(s.identity)
	if err != nil {
		return nil, err
	}
	return &call{Caller: caller, session: s, expires: s.until, request: req}, nil
}

// recheck returns who a call that has been waiting speaks for now.
func (a *API) recheck(c *call) (contracts.Caller, error) {
	if c.session == nil {
		return a.caller(c.Key.ID())
	}
	again, err := a.resume(c.request, c.session.hash)
	if err != nil {
		return contracts.Caller{}, err
	}
	return again.Caller, nil
}

// callerOf gives a subject without a key what it would have with one for signing,
// as far as reading goes. It is never an admin.
func (a *API) callerOf(id identity) (caller contracts.Caller, err error) {
	if id.byKey() {
		return a.caller(id.key)
	}
	err = a.node.View(func(v contracts.View) error {
		member, _ := v.Member(topic.Owner(id.subject))
		subject, exists := v.Subject(id.subject)
		switch {
		case !exists || id.subject == member.Name:
			return badToken("%.255q is not a subject on this ledger; an admin of its member adds one with foil subject set", id.subject)
		case member.Status != contracts.Active:
			return badToken("member %s is %s", member.Name, member.Status)
		}
		caller = contracts.Caller{
			Subject: subject.Name, Member: member.Name, Scope: subject.Scope,
			Auditor: slices.Contains(member.Roles, contracts.RoleAuditor) && slices.Contains(subject.Roles, contracts.RoleAuditor),
		}
		return nil
	})
	return caller, err
}

// keyID is zero for a session from an OpenID provider, which has no key.
func (c *call) keyID() pki.KeyID {
	if c.Key == nil {
		return pki.KeyID{}
	}
	return c.Key.ID()
}

// credential names what a call's share of its member's limits belongs to.
func (c *call) credential() string {
	if c.Key == nil {
		return "subject " + c.Subject
	}
	return "key " + c.Key.ID().String()
}

// openToSessions reports whether a route only reads the ledger. A backup does
// not count: it is the node's files.
func (r route) openToSessions() bool {
	return r.method == get && r.access != operators || r.id == "find-receipt"
}
