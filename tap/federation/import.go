package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
)

// lag is how long after it was sent an envelope may wait for this Link to hear of the
// key or the agreement that its sender had heard of.
const lag = 5 * time.Second

// importAll publishes at Home the mail that is for this member, and passes on the rest.
func (l *Link) importAll(ctx context.Context, batch []*link.Incoming) error {
	var admitted []*envelope
	grants := sync.OnceValue(l.facts.Grants)
	for _, in := range batch {
		e, refusal := parseEnvelope(in.Body)
		for waiting := refusal == nil; waiting; {
			changed := l.facts.Changed()
			if err := l.awaitTurn(ctx); err != nil {
				return err
			}
			refusal = l.admit(ctx, e, grants())
			patience := lag - max(time.Since(in.Arrived), time.Since(e.sent))
			if waiting = errors.Is(refusal, errUnheard) && patience > 0; waiting {
				select {
				case <-changed:
				case <-time.After(patience):
				}
				grants = sync.OnceValue(l.facts.Grants)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		} else if refusal != nil {
			l.refuse("incoming mail", refusal)
		} else {
			admitted = append(admitted, e)
		}
	}
	return l.takeIn(ctx, admitted)
}

// admit says why an envelope is not for this Link to handle. The owner has decided by
// its own policies, which nobody else can read; what is checked here is that this
// member has agreed to the topic, and that the agreement has not ended since.
func (l *Link) admit(ctx context.Context, e *envelope, grants []policy.Grant) error {
	if err := l.verify(e); err != nil {
		return err
	}
	own := l.self.Member
	switch {
	case e.holder() != own:
		return fmt.Errorf("it was sent to %s", e.holder())
	case e.destination() != own && !l.config.neighbour(e.Path[len(e.hops)+1]):
		return fmt.Errorf("%s is next on its path, and is not a peer that this link reaches directly", e.Path[len(e.hops)+1])
	case !l.inScope(l.self.Subject, e.Topic):
		return fmt.Errorf("its topic is outside the scope of %s", l.self.Subject)
	case !l.hasRight(ctx, own, e.Topic, grants):
		return fmt.Errorf("%s has no right in force to this topic of %s, %w", own, e.Path[0], errUnheard)
	}
	return nil
}

// hasRight reports whether a member has grounds to read a topic, though a policy may
// narrow them to some of its subjects.
func (l *Link) hasRight(ctx context.Context, member, onTopic string, grants []policy.Grant) bool {
	reads := func(g policy.Grant) bool {
		return g.InForce && g.Consumer == member && !g.Publish && !g.Relayed && matchesAny(g.Topics, onTopic)
	}
	return slices.ContainsFunc(grants, reads) || l.decide(ctx, member, onTopic).Permit
}

// takeIn hands envelopes on before it remembers them. A crash between the two repeats
// them; the other order would lose them.
func (l *Link) takeIn(ctx context.Context, envelopes []*envelope) error {
	l.importing.Lock()
	defer l.importing.Unlock()
	var arrivals []*link.Outgoing
	var marks []replay.Mark
	letters := map[string][]*link.Outgoing{}
	for _, e := range envelopes {
		mark := e.mark()
		if finding, _ := l.guard.Check(mark); finding != replay.New || slices.Contains(marks, mark) {
			l.refuse("incoming mail", fmt.Errorf("message %d of run %s of %s has come before", e.Seq, e.Run, e.Path[0]))
			continue
		}
		if e.destination() == l.self.Member {
			m, err := l.unwrap(e)
			if err != nil {
				l.refuse("incoming mail", err)
				continue
			}
			arrivals = append(arrivals, m)
		} else {
			stamped, err := e.stamp(l.config.Signer, nil)
			if err != nil {
				return err
			}
			next := e.Path[len(e.hops)+1]
			letters[next] = append(letters[next], letter(next, stamped))
		}
		marks = append(marks, mark)
	}
	if err := l.deliver(ctx, "the home broker", l.publisher.Send, arrivals); err != nil {
		return err
	}
	if err := l.post(ctx, letters); err != nil {
		return err
	}
	for _, mark := range marks {
		if err := l.guard.Record(mark); err != nil {
			return fmt.Errorf("remembering what has arrived: %w", err)
		}
	}
	l.received.Add(uint64(len(arrivals)))
	l.carried.Add(uint64(len(marks) - len(arrivals)))
	return nil
}

// unwrap returns the message as it was published, with its hops beside it.
func (l *Link) unwrap(e *envelope) (m *link.Outgoing, err error) {
	m = &link.Outgoing{Body: e.body, Headers: map[string]string{broker.HopsHeader: strings.Join(e.hops, " ")}}
	if e.signature != "" {
		m.Headers[broker.SignatureHeader] = e.signature
	}
	m.Name, err = l.home.Name(e.Topic)
	return m, err
}
