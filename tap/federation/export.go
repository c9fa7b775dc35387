package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// export posts each of the member's own messages, once, to each peer that is to have it.
func (l *Link) export(ctx context.Context, batch []*link.Incoming) error {
	letters, count, size := map[string][]*link.Outgoing{}, uint64(0), 0
	flush := func() error {
		if err := l.post(ctx, letters); err != nil {
			return err
		}
		l.sent.Add(count)
		letters, count, size = map[string][]*link.Outgoing{}, 0, 0
		return nil
	}
	for _, in := range batch {
		if err := l.awaitTurn(ctx); err != nil {
			return err
		}
		if topic.Owner(in.Topic) != l.self.Member || reserved(in.Topic) || in.Retained || !l.inScope(l.self.Subject, in.Topic) {
			continue
		}
		paths, err := l.paths(ctx, in.Topic)
		if err != nil {
			return err
		}
		e := &envelope{signature: in.Signature, body: in.Body}
		if len(paths) == 0 || l.returned(in) {
			continue
		}
		if err := e.check(); err != nil {
			l.refuse("the source", err)
			continue
		}
		for _, path := range paths {
			to := path[len(path)-1]
			l.last[to]++
			stamped, err := e.stamp(l.config.Signer, &order{l.config.Ledger.Ledger(), in.Topic, path, l.run, l.last[to]})
			if err != nil {
				return err
			}
			letters[path[1]] = append(letters[path[1]], letter(path[1], stamped))
			// Each peer's letter is a copy, so a batch can grow by the number of peers.
			if count, size = count+1, size+len(stamped); size > batchBytes {
				if err := flush(); err != nil {
					return err
				}
			}
		}
	}
	return flush()
}

// returned reports whether a message has been through a link already, as where two sites
// share a broker or something else joins theirs. Its topic is not compared, since a prefix
// turns any member's into this one's. Hops that do not verify are a publisher's invention,
// and count for nothing.
func (l *Link) returned(in *link.Incoming) bool {
	if in.Hops == "" {
		return false
	}
	e := &envelope{signature: in.Signature, body: in.Body}
	if e.readHops(in.Hops) != nil || l.verify(e) != nil {
		return false
	}
	l.refuse("the source", fmt.Errorf("a message that was sent to %s has come back", e.destination()))
	return true
}

// paths returns the way to each peer that wants a topic and may have it.
func (l *Link) paths(ctx context.Context, t string) (paths [][]string, _ error) {
	served, refusals := map[string]bool{}, map[string]error{}
	for _, r := range *l.routes.Load() {
		if served[r.To] || !topic.Match(r.Topic, t) || !r.Expires.IsZero() && time.Now().After(r.Expires) {
			continue
		}
		refusal := l.allows(ctx, r, t)
		for pause := (broker.Backoff{}); errors.Is(refusal, errUndecided); refusal = l.allows(ctx, r, t) {
			l.complain("holding messages", r.To, refusal)
			if err := pause.Wait(ctx); err != nil {
				return nil, err
			}
		}
		if refusals[r.To] = refusal; refusal == nil {
			served[r.To], paths = true, append(paths, slices.Concat([]string{l.self.Member}, r.Via, []string{r.To}))
		}
	}
	for peer, refusal := range refusals {
		if refusal != nil {
			l.refuse(peer, refusal)
		}
	}
	return paths, ctx.Err() // A decision that was interrupted is a denial.
}

// errUndecided marks a refusal for want of the ledger.
var errUndecided = errors.New("undecided")

// allows says why a topic or pattern may not take a route, if it may not.
func (l *Link) allows(ctx context.Context, r Route, resource string) error {
	for _, reader := range append([]string{r.For}, r.Via...) {
		if err := l.mayRead(ctx, reader, resource); err != nil {
			return err
		}
	}
	return nil
}

// overrunPatience is how long a policy may keep running out of time before that is a denial.
const overrunPatience = 30 * time.Second

// decide tries again after a slow failure: a busy machine can make a sound policy overrun
// its time. A policy that is broken fails at once, and must not hold the mail.
func (l *Link) decide(ctx context.Context, reader, resource string) api.Decision {
	const slow = 250 * time.Millisecond
	for first := time.Now(); ; {
		began := time.Now()
		d := l.facts.Decide(ctx, api.AccessRequest{Subject: reader, Action: api.ActionRead, Resource: resource})
		if d.Code != api.DenyError || time.Since(began) < slow || time.Since(first) > overrunPatience {
			return d
		}
	}
}

// mayRead is the policy's answer, which denies the source of a relayed agreement, less
// the permits that rest on a count of deliveries.
func (l *Link) mayRead(ctx context.Context, reader, resource string) error {
	d := l.decide(ctx, reader, resource)
	switch {
	case d.Code == api.DenyStale:
		return fmt.Errorf("%w: %s", errUndecided, d.Reason)
	case !d.Permit:
		return errors.New(d.Reason)
	case d.Agreement == 0:
		return nil
	}
	switch metered, err := l.rights.Metered(ctx, d.Agreement); {
	case err != nil:
		return fmt.Errorf("%w: %w", errUndecided, err)
	case metered:
		return fmt.Errorf("agreement %d has a price or a quota, and only a relay counts deliveries", d.Agreement)
	}
	return nil
}
