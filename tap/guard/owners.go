package guard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// The kinds of object. The first two are RabbitMQ's words.
const (
	kindQueue    = "queue"
	kindExchange = "exchange"
	kindClient   = "client"
)

const (
	// maxClaims bounds what one user may own. Beyond keptClients, its client ids
	// that have gone unused the longest and have no session are given up.
	maxClaims   = 20_000
	keptClients = 10_000
	// absence is how long a queue or an exchange stays its owner's without existing.
	absence = time.Minute
)

// An object is a queue, an exchange or an MQTT client id.
type object struct {
	Vhost string `json:"vhost"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// A claim says whose an object is. The enforcer manages the objects that have one.
type claim struct {
	// Owner is a subject or, if Common is set, a member.
	Owner  string `json:"owner"`
	Common bool   `json:"common,omitzero"`
	// User and Key used it last or, if it is common, first.
	User string    `json:"user"`
	Key  pki.KeyID `json:"key,omitzero"`
	// Parked are its bindings that wait for their right to come back.
	Parked []management.Route `json:"parked,omitempty"`
}

// own narrows a permit: the object must be the subject's, or free to become so. If
// member is set the object is that member's to share, and the permit is enough.
func (s *site) own(ctx context.Context, v *vhost, q *question, o object, member string, r ruling) ruling {
	want := claim{Owner: cmp.Or(member, q.who.Subject), Common: member != "", User: q.user, Key: q.who.Key}
	if held, claimed := s.claims.Get(o); !claimed || held.Common && !want.Common {
		if r = s.mayAdopt(ctx, v, o, want.Owner, r); !r.Permit {
			return r
		}
	}
	s.mu.Lock()
	r, changed := s.take(o, want, r)
	s.mu.Unlock()
	if changed {
		if err := s.claims.Sync(); err != nil {
			return r.fail(err)
		}
	}
	return r
}

func (s *site) take(o object, want claim, r ruling) (_ ruling, changed bool) {
	held, claimed := s.claims.Get(o)
	switch {
	case claimed && want.Common:
	case claimed && !held.Common && held.Owner != want.Owner, !claimed && s.takenElsewhere(o, want.Owner):
		return r.deny(DenyTaken, "this %s belongs to another subject", strings.ReplaceAll(r.request.Kind, "-", " ")), false
	case !claimed && s.claimCount[want.User] >= maxClaims:
		return r.deny(DenyLimit, "a user may own %d queues, exchanges and client ids", maxClaims), false
	case !claimed || held.Common || held.User != want.User || held.Key != want.Key:
		want.Parked = held.Parked
		if err := s.claims.Put(o, want); err != nil {
			return r.fail(err), false
		}
		if changed = true; claimed {
			s.claimCount[held.User]--
		}
		s.claimCount[want.User]++
	}
	s.lastSeen[o] = time.Now()
	return r, changed
}

// takenElsewhere is for RabbitMQ before 3.12, where a client throws off another of
// the same id in any vhost.
func (s *site) takenElsewhere(o object, owner string) bool {
	if version := s.version.Load(); o.Kind != kindClient || version != nil && !version.Before(3, 12) {
		return false
	}
	for o.Vhost = range s.vhosts {
		if held, claimed := s.claims.Get(o); claimed && held.Owner != owner {
			return true
		}
	}
	return false
}

// mayAdopt narrows a permit for an object that nobody has claimed, which an
// internal user may have made. It can be taken over by one who may read all that
// flows into it, as a device takes over the session that it had before the guard came.
func (s *site) mayAdopt(ctx context.Context, v *vhost, o object, owner string, r ruling) ruling {
	if o.Kind == kindClient {
		// To refuse only the queue would be too late: the id's client is thrown off first.
		for _, queue := range subscriptionQueues(o.Name) {
			if r.Permit {
				r = s.mayAdopt(ctx, v, object{o.Vhost, kindQueue, queue}, owner, r)
			}
		}
		return r
	}
	feeds, exists, err := v.api.Feeds(ctx, o.Kind, o.Name)
	if err != nil {
		return r.fail(err)
	}
	// Nothing tells whose messages an unbound queue holds, unless its name does.
	fits := r.fromPolicy || isSession(o.Name) && (len(feeds) > 0 || v.member == topic.Owner(owner))
	if strings.HasPrefix(strings.TrimPrefix(o.Name, sessionQueue), tapQueue) {
		fits = false // It would take messages from before the tap's eyes.
	}
	// While observing, the guard may come to a connection that is under way.
	if exists && !fits && !s.Observe {
		return r.deny(DenyTaken, "the %s exists, and was not made through the guard", o.Kind)
	}
	for _, b := range feeds {
		if fed := s.mayReceive(ctx, v, owner, b.Source, b.Key); !fed.Permit {
			return r.deny(DenyTaken, "the %s exists, and is bound to what %s may not read", o.Kind, owner)
		}
	}
	return r
}

// disown gives an object up. The caller holds s.mu.
func (s *site) disown(o object) error {
	held, claimed := s.claims.Get(o)
	if !claimed {
		return nil
	}
	if err := s.claims.Delete(o); err != nil {
		return err
	}
	s.claimCount[held.User]--
	delete(s.lastSeen, o)
	return nil
}

// park changes the bindings that wait at an object.
func (s *site) park(o object, b management.Route, waits bool) error {
	s.mu.Lock()
	held, claimed := s.claims.Get(o)
	held.Parked = slices.DeleteFunc(slices.Clone(held.Parked), func(other management.Route) bool { return idOf(other) == idOf(b) })
	if waits {
		held.Parked = append(held.Parked, b)
	}
	var err error
	if claimed {
		err = s.claims.Put(o, held)
	}
	s.mu.Unlock()
	return errors.Join(err, s.claims.Sync())
}

// forget gives up what no longer exists, and the client ids beyond a user's share.
func (s *site) forget(in *inventory) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := map[string][]object{}
	for o, c := range in.claims {
		switch _, exists := in.objects[o]; {
		case exists:
			s.lastSeen[o] = in.taken
		case o.Kind != kindClient && in.taken.Sub(cmp.Or(s.lastSeen[o], in.taken)) > absence:
			err = errors.Join(err, s.disown(o))
		case s.lastSeen[o].IsZero():
			s.lastSeen[o] = in.taken
		case o.Kind == kindClient && s.claimCount[c.User] > keptClients && !in.hasSession(o):
			idle[c.User] = append(idle[c.User], o)
		}
	}
	for ids := range maps.Values(idle) {
		slices.SortFunc(ids, func(a, b object) int { return s.lastSeen[b].Compare(s.lastSeen[a]) })
		for _, o := range ids[min(len(ids), keptClients):] {
			err = errors.Join(err, s.disown(o))
		}
	}
	return err
}
