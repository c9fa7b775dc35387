package authority

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// facts are the ledger's answers since it last reported a change, each fetched when
// it is first needed. A change replaces them all. They are safe for concurrent use.
type facts struct {
	client  *api.Client
	answers sync.Map
}

func recall[T any](f *facts, question string, fetch func() (T, error)) (T, error) {
	if known, ok := f.answers.Load(question); ok {
		return known.(T), nil
	}
	answer, err := fetch()
	if err == nil {
		f.answers.Store(question, answer)
	}
	return answer, err
}

// owner is the member whose data is sealed: the client's own.
func (f *facts) owner(ctx context.Context) (string, error) {
	return recall(f, "owner", func() (string, error) {
		self, err := f.client.Self(ctx)
		if err != nil {
			return "", err
		}
		return self.Member, nil
	})
}

// parameters are the owner's public parameters, and where they were logged.
type parameters struct {
	*abe.Public
	owner string
	index uint64
}

var errNoAuthority = errors.New("has no sealing authority yet; `foil authority init` makes one")

func (f *facts) parameters(ctx context.Context) (parameters, error) {
	owner, err := f.owner(ctx)
	if err != nil {
		return parameters{}, err
	}
	p, err := recall(f, "parameters", func() (parameters, error) {
		published, err := f.client.Authority(ctx, owner)
		if errors.Is(err, api.ErrNotFound) {
			return parameters{}, nil
		} else if err != nil {
			return parameters{}, err
		}
		public, err := abe.ParsePublic(published.Body.Parameters)
		if err != nil {
			return parameters{}, fmt.Errorf("entry %d: %w", published.Index, err)
		}
		return parameters{public, owner, published.Index}, nil
	})
	if err == nil && p.Public == nil {
		err = fmt.Errorf("%s %w", owner, errNoAuthority)
	}
	return p, err
}

func (f *facts) members(ctx context.Context) ([]contracts.Member, error) {
	return recall(f, "members", func() ([]contracts.Member, error) { return f.client.Members(ctx) })
}

func (f *facts) agreement(ctx context.Context, id uint64) (*contracts.Agreement, error) {
	return recall(f, fmt.Sprint("agreement ", id), func() (*contracts.Agreement, error) { return f.client.Agreement(ctx, id) })
}

// provided returns the signed agreements in which the owner is the provider.
func (f *facts) provided(ctx context.Context, owner string) ([]contracts.Agreement, error) {
	return recall(f, "agreements", func() (all []contracts.Agreement, _ error) {
		for a, err := range f.client.Agreements(ctx, owner) {
			if err != nil {
				return nil, err
			}
			if a.Provider == owner && a.Version > 0 {
				all = append(all, a)
				f.answers.LoadOrStore(fmt.Sprint("agreement ", a.ID), &a)
			}
		}
		return all, nil
	})
}

func (f *facts) epoch(ctx context.Context, owner string, scope Scope) (uint64, error) {
	return recall(f, fmt.Sprint("epoch ", scope), func() (uint64, error) {
		epoch, err := f.client.Epoch(ctx, owner, scope)
		return epoch.Number, err
	})
}

func (f *facts) holders(ctx context.Context, owner string, scope Scope, epoch uint64) ([]contracts.IssuedKey, error) {
	if epoch == 0 {
		return nil, nil
	}
	return recall(f, "holders "+grant(scope, epoch), func() ([]contracts.IssuedKey, error) {
		return f.client.IssuedKeys(ctx, owner, scope, epoch)
	})
}

// A judge decides from facts at one moment. The authority and the sealers judge
// alike, so a sealer needs no word from the authority to know that a turn is due.
type judge struct {
	*facts
	parameters parameters
	now        time.Time
	// until is when time alone could change a finding, or zero for never.
	until time.Time
}

func newJudge(ctx context.Context, f *facts) (*judge, error) {
	p, err := f.parameters(ctx)
	return &judge{facts: f, parameters: p, now: time.Now()}, err
}

func (j *judge) mind(times ...time.Time) {
	for _, t := range times {
		if t.After(j.now) && (j.until.IsZero() || t.Before(j.until)) {
			j.until = t
		}
	}
}

func (j *judge) inForce(a *contracts.Agreement) (ok bool, why string) {
	j.mind(a.Starts, a.Ends())
	// The ledger's clock may be ahead of this one, and must not revive an agreement.
	if a.Since.After(j.now) {
		return a.InForce(a.Since)
	}
	return a.InForce(j.now)
}

// consumer returns the one member that may hold keys under an agreement now, or
// else why none may.
func (j *judge) consumer(ctx context.Context, id uint64) (member, why string, err error) {
	a, err := j.agreement(ctx, id)
	if err != nil {
		return "", "", err
	}
	switch ok, why := j.inForce(a); {
	case a.Provider != j.parameters.owner:
		return "", "its provider is " + a.Provider, nil
	case !ok:
		return "", why, nil
	case !a.Terms.Relayed():
		return "", "its terms have neither payload rules nor encryption", nil
	}
	return a.Consumer, "", nil
}

// A candidate is an encrypt key that is good now, with what is certified of its subject.
type candidate struct {
	api.Recipient
	attributes []abe.Attribute
}

// candidates returns a member's, or none unless it is active.
func (j *judge) candidates(ctx context.Context, name string) ([]candidate, error) {
	members, err := j.members(ctx)
	i := slices.IndexFunc(members, func(m contracts.Member) bool { return m.Name == name && m.Status == contracts.Active })
	if i < 0 {
		return nil, err
	}
	recipients, err := recall(j.facts, "recipients "+name, func() ([]api.Recipient, error) { return j.client.Recipients(ctx, name) })
	var good []candidate
	for _, r := range recipients {
		j.mind(r.NotBefore, r.NotAfter)
		if topic.Owner(r.Subject) == name && !j.now.Before(r.NotBefore) && (r.NotAfter.IsZero() || j.now.Before(r.NotAfter)) {
			good = append(good, candidate{r, certified(members[i], r)})
		}
	}
	return good, err
}

// reads returns an agreement in force under which a member may read all of a pattern
// as it is published, or nil.
func (j *judge) reads(ctx context.Context, member, pattern string) (*contracts.Agreement, error) {
	all, err := j.provided(ctx, j.parameters.owner)
	for i := range all {
		if a := &all[i]; a.Consumer == member && !a.Terms.Publish && !a.Terms.Relayed() && a.Terms.Covers(pattern) {
			if ok, _ := j.inForce(a); ok {
				return a, nil
			}
		}
	}
	return nil, err
}

// lapse says why an epoch with these holders must end, or nothing if it may go on.
// The reason is logged for all to see, so it names nobody.
func (j *judge) lapse(ctx context.Context, scope Scope, holders []contracts.IssuedKey) (why string, err error) {
	if scope.Agreement != 0 && len(holders) > 0 {
		if consumer, _, err := j.consumer(ctx, scope.Agreement); consumer == "" {
			return "the agreement is not in force with sealing", err
		}
	}
	for _, holder := range holders {
		if why, err := j.lapseOf(ctx, holder); why != "" || err != nil {
			return why, err
		}
	}
	return "", nil
}

func (j *judge) lapseOf(ctx context.Context, holder contracts.IssuedKey) (why string, err error) {
	if holder.Index < j.parameters.index {
		return "the master key was replaced", nil
	}
	member := topic.Owner(holder.Subject)
	good, err := j.candidates(ctx, member)
	i := slices.IndexFunc(good, func(c candidate) bool { return c.Key == holder.Key })
	if i < 0 {
		return "a holder's key is no longer good", err
	}
	still := texts(good[i].attributes)
	for _, attribute := range holder.Attributes {
		if pattern, ok := strings.CutPrefix(attribute, nameReads+"="); ok {
			if a, err := j.reads(ctx, member, pattern); a == nil {
				return "a holder's agreement is no longer in force", err
			}
		} else if !slices.Contains(still, attribute) {
			return "a holder has lost an attribute or role", nil
		}
	}
	return "", nil
}
