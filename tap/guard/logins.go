package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
)

// After a login RabbitMQ repeats only the user's name and the tags that the
// backend gave it. So each credential that a user logs in with gets a numbered
// slot, and its connections a tag with that number. Tags cannot simply name the
// key: RabbitMQ keeps every distinct one for ever, and stops when it has too many.
const (
	slotTag  = "foil-login-"
	maxSlots = 256
)

type slot struct {
	User   string `json:"user"`
	Number int    `json:"number"`
}

// A credential is what a login proved.
type credential struct {
	Subject string       `json:"subject"`
	Method  login.Method `json:"method"`
	Key     pki.KeyID    `json:"key,omitzero"`
}

// ruleOnLogin begins a ruling on whether a user is who it says. It names no
// subject unless the ledger knows the one that the user's name stands for.
func (s *site) ruleOnLogin(q *question) ruling {
	subject, _, _ := s.auth.Subject(q.user)
	if _, known := s.guard.facts.Subject(subject); !known {
		subject = ""
	}
	// No member's name has a colon, so this resource is nobody's.
	return about(subject, "login", "broker", "broker:"+topic.FromWire(s.Name))
}

// logIn returns the tag for the connection, if the ruling permits.
func (s *site) logIn(ctx context.Context, q *question) (r ruling, tag string) {
	r = s.ruleOnLogin(q)
	id, err := s.guesses.check(ctx, s.auth, q.user, q.password, time.Now())
	if err != nil {
		// The cause is a stranger's to choose, so it stays off the ledger.
		r.detail = err.Error()
		return r.deny(DenyLogin, "the credentials were not accepted"), ""
	}
	who := credential{id.Subject, id.Method, id.Key}
	if r.request.Subject == "" {
		return r.deny(api.DenyUnknownSubject, "%s is not a subject on the ledger", id.Subject), ""
	}
	if err := s.stands(q.user, who); err != nil {
		return r.deny(api.DenyInactive, "%v", err), ""
	}
	// A wrong password for an internal user falls through to here. Whoever got in
	// under such a name could stamp messages with it. A name that has been in before
	// goes by the enforcer's list, so that devices do not wait for the management API.
	if _, known := s.slotOf(q.user, who); !known || s.internal.has(q.user) {
		if err := s.internal.refresh(ctx); err != nil {
			return r.fail(err), ""
		}
	}
	if s.internal.has(q.user) {
		return r.deny(DenyInternalUser, "the broker has an internal user of this name"), ""
	}
	number, err := s.enter(q.user, who)
	switch {
	case err != nil:
		return r.fail(err), ""
	case number == maxSlots:
		return r.deny(DenyLimit, "%d keys use this name already: log in as SUBJECT@KEYID", maxSlots), ""
	}
	return r.permit("logged in by " + string(id.Method)), slotTag + strconv.Itoa(number)
}

func (s *site) slotOf(user string, who credential) (number int, known bool) {
	for number := range maxSlots {
		if held, taken := s.logins.Get(slot{user, number}); taken && held == who {
			return number, true
		}
	}
	return 0, false
}

// freeSlot returns maxSlots if there is none. Those that were vacated come last: a
// client that paused between its login and its vhost is in no list of connections,
// outlives its cut-off, and would pass for the slot's next holder. The caller holds s.mu.
func (s *site) freeSlot(user string) int {
	free := maxSlots
	for number := range maxSlots {
		if _, taken := s.logins.Get(slot{user, number}); taken {
			continue
		} else if !s.vacated[slot{user, number}] {
			return number
		}
		free = min(free, number)
	}
	// All have had their turn, and the next round begins.
	maps.DeleteFunc(s.vacated, func(at slot, _ bool) bool { return at.User == user })
	return free
}

func (s *site) enter(user string, who credential) (number int, err error) {
	s.mu.Lock()
	s.lastLogin[user] = time.Now()
	number, known := s.slotOf(user, who)
	if !known {
		number = s.freeSlot(user)
	}
	if known || number == maxSlots {
		s.mu.Unlock()
		return number, nil
	}
	err = s.logins.Put(slot{user, number}, who)
	s.mu.Unlock()
	return number, errors.Join(err, s.logins.Sync())
}

// recognise finds the credential behind a question, which must still stand.
func (s *site) recognise(q *question) error {
	digits, tagged := strings.CutPrefix(q.tags, slotTag)
	number, err := strconv.Atoi(digits)
	who, known := s.logins.Get(slot{q.user, number})
	if !tagged || err != nil || !known {
		return errors.New("the guard does not know this connection's login")
	}
	q.who = who
	return s.stands(q.user, who)
}

// stands says why a credential that once logged in counts no longer. A token's
// expiry is no such reason: it only bounds the time for logging in.
func (s *site) stands(user string, who credential) error {
	switch subject, known := s.guard.facts.Subject(who.Subject); {
	case !known:
		return fmt.Errorf("%s is not a subject on the ledger", who.Subject)
	case subject.Unusable != nil:
		return subject.Unusable
	}
	switch who.Method {
	case login.ByToken:
		_, _, err := s.guard.key(who.Key)
		return err
	case login.ByPassword:
		if subject, _, listed := s.auth.Subject(user); listed && subject == who.Subject {
			return nil
		}
		// A slip in editing the file must not throw a whole plant off the broker.
		if _, err := login.ReadUsers(s.Passwords); err != nil && s.Passwords != "" {
			return nil
		}
		return fmt.Errorf("the password of %s was taken away", who.Subject)
	}
	return nil
}
