package guard

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// RabbitMQ lists a connection only some time after its login.
const (
	young    = 5 * time.Second
	settling = time.Second
)

// A cut closes all of one user's connections, since RabbitMQ does not say which of
// them acts on what. Those that still have a right come back, and are asked afresh.
type cut struct {
	user, reason string
	// What has lapsed. It stays on disk until the connections are seen to be gone,
	// so a cut that fails or is interrupted is begun again.
	logins  []slot
	permits []permit

	young  bool
	closed []string
}

func (s *site) cutOff(ctx context.Context) (acted bool, err error) {
	deciding, shares := withShares(ctx, s.guard.facts.Grants())
	cuts := s.lapsed(deciding)
	if len(cuts) == 0 || ctx.Err() != nil {
		return false, shares.err()
	}
	err = each(cuts, func(c *cut) error { return s.begin(ctx, c) })
	if err != nil || !sleep(ctx, settling) {
		return false, err
	}
	return true, errors.Join(each(cuts, func(c *cut) error { return s.finish(ctx, c) }), shares.err())
}

// lapsed finds the users that are, or may be, connected without a right.
func (s *site) lapsed(ctx context.Context) []*cut {
	cuts := map[string]*cut{}
	of := func(user, reason string) *cut {
		if cuts[user] == nil {
			cuts[user] = &cut{user: user, reason: reason}
		}
		return cuts[user]
	}
	for at, who := range s.logins.All() {
		if err := s.stands(at.User, who); err != nil {
			c := of(at.User, err.Error())
			c.logins = append(c.logins, at)
		}
	}
	for p, example := range s.permits.All() {
		if err := s.holds(ctx, p, example); err != nil {
			c := of(p.User, err.Error())
			c.permits = append(c.permits, p)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for user, reason := range s.ordered {
		of(user, reason)
	}
	clear(s.lapsing)
	for user, c := range cuts {
		for _, p := range c.permits {
			s.lapsing[p] = nil
		}
		c.young = time.Since(s.lastLogin[user]) < young || time.Since(s.started) < young
	}
	return slices.Collect(maps.Values(cuts))
}

// order has a user disconnected at the next pass.
func (s *site) order(user, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ordered[user] = reason
}

func (s *site) begin(ctx context.Context, c *cut) (err error) {
	if c.closed, err = s.admin.Connections(ctx, c.user); err != nil || len(c.closed) == 0 {
		return err
	}
	s.log.Info("closing connections", "user", c.user, "count", len(c.closed), "reason", c.reason)
	return s.admin.Disconnect(ctx, c.user, c.reason)
}

func (s *site) finish(ctx context.Context, c *cut) error {
	open, err := s.admin.Connections(ctx, c.user)
	if err != nil || slices.ContainsFunc(open, func(name string) bool { return slices.Contains(c.closed, name) }) {
		return err // The next pass begins again.
	}
	if c.young && len(open) > 0 {
		if err := s.admin.Disconnect(ctx, c.user, c.reason); err != nil {
			return err
		}
	}
	// A right may have come back and been used since. Under the lock, either this
	// sees that, or the backend sees that the row is gone and writes it.
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ordered, c.user)
	for _, at := range c.logins {
		if who, _ := s.logins.Get(at); s.stands(at.User, who) != nil {
			s.vacated[at] = true
			err = errors.Join(err, s.logins.Delete(at))
		}
	}
	for _, p := range c.permits {
		err = errors.Join(err, s.retire(p))
	}
	return err
}

// retire forgets a permit, unless it has been given again. The caller holds s.mu,
// which every answer waits for, so no policy may run here.
func (s *site) retire(p permit) error {
	again := s.lapsing[p]
	if delete(s.lapsing, p); again != nil {
		return s.permits.Put(p, *again)
	}
	err := s.permits.Delete(p)
	if err == nil {
		s.permitCount[p.User]--
	}
	return err
}
