package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
)

// A pace says how long one kind of request is given.
type pace struct {
	// stagger is how long a node may be silent before the next is asked as well.
	stagger time.Duration
	// settle is how long the other nodes have, from the start, to do better than
	// one that said no.
	settle time.Duration
	// limit is how long any one node has.
	limit time.Duration
	// writes is set if a node that has not refused may yet act on the request.
	writes bool
}

var (
	reading  = pace{stagger: 2 * time.Second, limit: 15 * time.Second}
	writing  = pace{stagger: 4 * time.Second, settle: 10 * time.Second, limit: 40 * time.Second, writes: true}
	scanning = pace{stagger: 20 * time.Second, settle: 20 * time.Second, limit: 90 * time.Second}
	// canvassing asks every node at once, and hears each out.
	canvassing = pace{settle: reading.limit, limit: reading.limit}
)

// waiting is the pace of a long poll.
func waiting(d time.Duration) pace {
	return pace{stagger: reading.stagger, settle: d + reading.stagger, limit: d + reading.limit}
}

const (
	// lastWord is the least time that the last node to be asked is given.
	lastWord = 3 * time.Second
	// pausePatience bounds how long one call sits out rate limits.
	pausePatience = time.Minute
)

// ask returns the first good answer from any node. The attempt does all the
// checking, and may run for several nodes at once.
func ask[T any](ctx context.Context, c *Client, p pace, attempt func(context.Context, *node) (T, error)) (T, error) {
	if _, err := c.accessToken(); err != nil {
		return *new(T), err
	}
	giveUp := time.Now().Add(pausePatience)
	for {
		value, failed := round(ctx, c, p, attempt)
		if failed == nil {
			return value, nil
		}
		if !p.writes {
			failed = failed.withoutOutnumbered()
		}
		resume, limited := failed.rateLimitEnds()
		if !limited || resume.After(giveUp) || !sleep(ctx, time.Until(resume)) {
			return value, failed.summary(ctx)
		}
	}
}

// round asks each node at most once, beginning with the one that last did well.
func round[T any](ctx context.Context, c *Client, p pace, attempt func(context.Context, *node) (T, error)) (T, failures) {
	type result struct {
		node  int
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		results          = make(chan result, len(c.nodes))
		first, began     = int(c.preferred.Load()), time.Now()
		asked            int
		staggered, final <-chan time.Time
		failed           failures
		heardNo          bool
	)
	askNext := func() {
		if asked == len(c.nodes) {
			return
		}
		i := (first + asked) % len(c.nodes)
		asked++
		staggered = time.After(p.stagger)
		go func() {
			ctx, cancel := context.WithTimeout(ctx, p.limit)
			defer cancel()
			value, err := attempt(ctx, c.nodes[i])
			results <- result{i, value, err}
		}()
	}
	for askNext(); len(failed) < len(c.nodes); {
		select {
		case <-staggered:
			askNext()
		case <-final:
			return *new(T), failed
		case r := <-results:
			if r.err == nil {
				c.preferred.Store(int64(r.node))
				return r.value, nil
			}
			f := failure{c.nodes[r.node], r.err}
			failed = append(failed, f)
			heardNo = heardNo || f.isNo() || f.isNoQuorum()
			askNext()
			// Each node takes seconds to find that there is no quorum.
			for f.isNoQuorum() && asked < len(c.nodes) {
				askNext()
			}
		}
		if heardNo && asked == len(c.nodes) && final == nil {
			final = time.After(max(lastWord, p.settle-time.Since(began)))
		}
	}
	return *new(T), failed
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A failure is why one node's answer, if it gave any, was not taken.
type failure struct {
	node *node
	err  error
}

// errDoubtful is an attempt's way to have the other nodes asked for a better answer.
var errDoubtful = errors.New("another node may know better")

func (f failure) problem() *Problem {
	if p, ok := errors.AsType[*Problem](f.err); ok {
		return p
	}
	return &Problem{Status: http.StatusBadGateway}
}

func (f failure) isNo() bool {
	return errors.Is(f.err, errDoubtful) || !f.problem().Is(ErrUnavailable)
}

func (f failure) isNoQuorum() bool { return f.problem().Code == wire.NoQuorum }

// isUndecided reports whether the node is there, and has put the question off.
func (f failure) isUndecided() bool {
	return f.isNoQuorum() || f.problem().Status == http.StatusTooManyRequests
}

type failures []failure

// withoutOutnumbered drops the undecided nodes if more have said no. Otherwise
// one node could keep any "no" from the caller for ever.
func (fs failures) withoutOutnumbered() failures {
	lead := 0
	for _, f := range fs {
		if f.isUndecided() {
			lead--
		} else if f.isNo() {
			lead++
		}
	}
	if lead > 0 {
		return slices.DeleteFunc(fs, failure.isUndecided)
	}
	return fs
}

// rateLimitEnds returns when the first node that limited the caller will listen again.
func (fs failures) rateLimitEnds() (first time.Time, ok bool) {
	for _, f := range fs {
		p := f.node.pausedUntil.Load()
		if f.problem().Status == http.StatusTooManyRequests && p != nil && (!ok || p.until.Before(first)) {
			first, ok = p.until, true
		}
	}
	return first, ok
}

// summary picks the error that says most. A node that found no quorum, or asked
// for patience, has not refused; so another node's "no" is not the last word.
func (fs failures) summary(ctx context.Context) error {
	var no error
	var reasons []string
	open := false
	for _, f := range fs {
		if f.isNoQuorum() {
			return fmt.Errorf("%w: %w", ErrUnavailable, f.err)
		}
		open = open || f.problem().Status == http.StatusTooManyRequests
		// A node that lags may not know the caller, and then says nothing on the matter.
		if f.isNo() && (no == nil || errors.Is(no, ErrDenied) && f.problem().Status != http.StatusUnauthorized) {
			no = f.err
		}
		reasons = append(reasons, fmt.Sprintf("%s: %s", f.node.url, printable(f.err.Error())))
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w (%s)", ErrUnavailable, ctx.Err(), strings.Join(reasons, "; "))
	}
	if no != nil && !open {
		return no
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(reasons, "; "))
}
