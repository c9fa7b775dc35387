package guard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

// share is how long one pass spends deciding about one member's resources. Without
// it, a member could publish a costly policy and so put off everyone's cut-offs,
// its own included. This way it puts off only those on its own resources.
const share = 2 * time.Second

// unjudged is the code of a ruling that a pass had no time for. Nothing may be
// made or removed on the strength of it.
const unjudged = "unjudged"

// shares is the account of one pass, which makes its decisions in one goroutine.
type shares struct {
	providers map[uint64]string // By agreement.
	spent     map[string]time.Duration
	passed    []string // The members for whom something was left out.
}

type sharesKey struct{}

// withShares returns the context for a pass's decisions.
func withShares(ctx context.Context, grants []policy.Grant) (context.Context, *shares) {
	s := &shares{providers: map[uint64]string{}, spent: map[string]time.Duration{}}
	for _, g := range grants {
		s.providers[g.Agreement] = g.Provider
	}
	return context.WithValue(ctx, sharesKey{}, s), s
}

// decideInShare is e.Decide, charged to the pass that ctx is of, if it is of one.
func decideInShare(ctx context.Context, e *policy.Engine, request api.AccessRequest) api.Decision {
	s, inPass := ctx.Value(sharesKey{}).(*shares)
	if !inPass {
		return e.Decide(ctx, request)
	}
	member, start := s.payer(request), time.Now()
	if s.spent[member] > share {
		if !slices.Contains(s.passed, member) {
			s.passed = append(s.passed, member)
		}
		return api.Decision{Code: unjudged}
	}
	d := e.Decide(ctx, request)
	s.spent[member] += time.Since(start)
	return d
}

// payer returns the member whose policies a request is put to.
func (s *shares) payer(request api.AccessRequest) string {
	if id, ok := topic.QueueAgreement(request.Resource); ok {
		return s.providers[id]
	}
	if _, id, _, ok := topic.SplitDelivery(request.Resource); ok && request.Kind == api.KindTopic && request.Action == api.ActionWrite {
		return s.providers[id]
	}
	if market, _, ok := topic.SplitMarket(request.Resource); ok && topic.Owner(request.Resource) == "+" {
		return topic.Owner(market)
	}
	return topic.Owner(request.Resource)
}

// err says what the pass left out.
func (s *shares) err() error {
	if len(s.passed) == 0 {
		return nil
	}
	slices.Sort(s.passed)
	return fmt.Errorf("decisions about the resources of %q take too long, so each pass makes only some of them", s.passed)
}
