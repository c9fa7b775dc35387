package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap"
)

const (
	// maxPatterns bounds one subscription.
	maxPatterns = 1024
	// reconsiderEvery is for policies, which can change unseen or go by the clock.
	reconsiderEvery = 10 * time.Second
	retryAfter      = time.Second
)

// A Subscriber is one whose topics follow the catalogue, as far as its subject may read them.
type Subscriber struct {
	*tap.Subscriber
	ledger  *api.Client
	log     *slog.Logger
	subject string
	virtual []string
	facts   *policy.Engine
	stop    context.CancelFunc
	tasks   sync.WaitGroup
}

// Subscribe receives the virtual topics that the given topics of the member's are part
// of. Given none, it receives the sources that meet the interests which are declared for
// the key's subject, until they expire. The config names no topics and no agreement.
//
// It returns once it is subscribed to all that it may be now. The context bounds only that.
func Subscribe(ctx context.Context, config tap.SubscriberConfig, virtual ...string) (_ *Subscriber, err error) {
	s := &Subscriber{ledger: config.Ledger, log: cmp.Or(config.Logger, slog.Default())}
	for _, typed := range virtual {
		pattern, err := topic.ParsePattern(typed)
		if err != nil {
			return nil, err
		}
		s.virtual = append(s.virtual, pattern)
	}
	config.Steered = true
	if s.Subscriber, err = tap.Subscribe(ctx, config); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	s.stop = stop
	defer context.AfterFunc(ctx, stop)()
	if err := s.start(life); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Subscriber) start(life context.Context) error {
	self, err := s.ledger.Self(life)
	if err != nil {
		return err
	}
	s.subject = self.Subject
	if s.facts, err = policy.Follow(life, policy.FollowConfig{Client: s.ledger, Logger: s.log}); err != nil {
		return err
	}
	c, err := s.ledger.Catalogue(life)
	if err != nil {
		return err
	}
	for _, pattern := range s.virtual {
		if !slices.ContainsFunc(c.Listings, func(l contracts.Listed) bool { return s.lists(l, pattern) }) {
			return fmt.Errorf("%w: no data source of %s with terms has the topic %s", api.ErrNotFound, self.Member, pattern)
		}
	}
	if _, err := s.steer(life, c, true); err != nil {
		return err
	}
	news := make(chan *catalogue.Catalogue)
	s.tasks.Go(func() {
		err := s.ledger.WatchCatalogue(life, func(c *catalogue.Catalogue) error {
			select {
			case news <- c:
			case <-life.Done():
			}
			return nil
		})
		if life.Err() == nil {
			s.log.Error("the catalogue can no longer be read, so the subscription is ending", "error", err)
			select {
			case news <- new(catalogue.Catalogue):
			case <-life.Done():
			}
		}
	})
	s.tasks.Go(func() { s.follow(life, c, news) })
	return nil
}

func (s *Subscriber) follow(life context.Context, c *catalogue.Catalogue, news <-chan *catalogue.Catalogue) {
	for wait, failed, changed := reconsiderEvery, false, s.facts.Changed(); ; {
		select {
		case c = <-news:
		case <-changed:
		case <-time.After(wait):
		case <-life.Done():
			return
		}
		changed = s.facts.Changed()
		until, err := s.steer(life, c, failed)
		if err != nil && !failed && life.Err() == nil {
			s.log.Warn("cannot bring the subscription up to date; trying again", "error", err)
		}
		if failed, wait = err != nil, reconsiderEvery; failed {
			wait = retryAfter
		} else if !until.IsZero() {
			wait = min(wait, max(time.Until(until), retryAfter/10))
		}
	}
}

// lists reports whether a listing is a source of the subscriber's member with a topic.
func (s *Subscriber) lists(l contracts.Listed, pattern string) bool {
	covers := func(listed string) bool { return topic.Covers(listed, pattern) }
	return isSource(l) && l.Member() == topic.Owner(s.subject) && slices.ContainsFunc(l.Topics, covers)
}

func (s *Subscriber) wanted(c *catalogue.Catalogue) (patterns []string) {
	for _, l := range c.Listings {
		interest := len(s.virtual) == 0 && l.Kind == contracts.ListInterest && l.Subject == s.subject
		if interest || slices.ContainsFunc(s.virtual, func(pattern string) bool { return s.lists(l, pattern) }) {
			for _, source := range sourcesWanted(c, l.Listing) {
				patterns = append(patterns, source.Topics...)
			}
		}
	}
	return set(patterns)
}

// steer subscribes to what is wanted and allowed, and returns when time alone will end
// the first of those rights. The node decides, since it alone knows the owners' policies.
func (s *Subscriber) steer(ctx context.Context, c *catalogue.Catalogue, force bool) (until time.Time, _ error) {
	var allowed []string
	for _, wanted := range s.wanted(c) {
		for _, part := range s.parts(wanted) {
			if slices.ContainsFunc(allowed, func(pattern string) bool { return topic.Covers(pattern, part) }) {
				continue
			}
			d, err := s.ledger.Decide(ctx, api.AccessRequest{Subject: s.subject, Action: api.ActionRead, Resource: part})
			if err != nil {
				return until, err
			}
			if d.Code == api.DenyStale || d.Code == api.DenyError && s.subscribed(part) {
				return until, errors.New(d.Reason) // It says nothing of the right.
			}
			if d.Permit {
				allowed, until = append(allowed, part), sooner(until, d.Until)
			}
		}
	}
	if allowed = set(allowed); len(allowed) > maxPatterns {
		s.log.Warn("too many topics match; leaving out the last", "matching", len(allowed), "limit", maxPatterns)
		allowed = allowed[:maxPatterns]
	}
	if !force && slices.Equal(allowed, s.Topics()) {
		return until, nil
	}
	if err := s.SetTopics(ctx, allowed...); err != nil {
		return until, err
	}
	s.log.Info("subscribed", "topics", strings.Join(allowed, " "))
	return until, nil
}

func (s *Subscriber) subscribed(pattern string) bool { return slices.Contains(s.Topics(), pattern) }

// parts returns a pattern, and then each piece that a grant or the subject's scope cuts out of it.
func (s *Subscriber) parts(whole string) []string {
	var granted []string
	for _, g := range s.facts.Grants() {
		if g.InForce && g.Consumer == topic.Owner(s.subject) && !g.Publish && !g.Relayed {
			granted = append(granted, g.Topics...)
		}
	}
	subject, _ := s.facts.Subject(s.subject)
	parts := []string{whole}
	for _, cutters := range [][]string{granted, subject.Scope} {
		for _, part := range slices.Clone(parts) {
			for _, cutter := range cutters {
				if piece, ok := intersect(part, cutter); ok && !slices.Contains(parts, piece) {
					parts = append(parts, piece)
				}
			}
		}
	}
	return parts
}

// intersect returns the pattern that selects just the topics which both do.
func intersect(a, b string) (both string, ok bool) {
	as, bs := strings.Split(a, "/"), strings.Split(b, "/")
	var levels []string
	for i := 0; ; i++ {
		switch {
		case i < len(as) && as[i] == "#":
			return strings.Join(append(levels, bs[i:]...), "/"), true
		case i < len(bs) && bs[i] == "#":
			return strings.Join(append(levels, as[i:]...), "/"), true
		case i == len(as) || i == len(bs):
			return strings.Join(levels, "/"), len(as) == len(bs)
		case as[i] == "+":
			levels = append(levels, bs[i])
		case bs[i] == "+" || as[i] == bs[i]:
			levels = append(levels, as[i])
		default:
			return "", false
		}
	}
}

func set(patterns []string) []string { return slices.Compact(slices.Sorted(slices.Values(patterns))) }

// Close stops following the catalogue, and closes the subscription.
func (s *Subscriber) Close() error {
	s.stop()
	s.tasks.Wait()
	if s.facts != nil {
		s.facts.Close()
	}
	return s.Subscriber.Close()
}
