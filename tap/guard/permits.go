package guard

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

// maxPermits is how many of a user's permits are remembered one by one.
const maxPermits = 1024

// A permit is one that a user's connections may still be acting on: a consumer
// goes on for ever, and a channel keeps the answers that it was given.
type permit struct {
	User    string `json:"user"`
	Subject string `json:"subject"`
	Action  string `json:"action"`
	Kind    string `json:"kind"`
	// One of these is set. Beyond maxPermits, all that rest on one basis are one.
	Resource string `json:"resource,omitzero"`
	Basis    string `json:"basis,omitzero"`
}

// A sample stands for the permits on one basis. They all hold for as long as it
// does and nothing changes that could tell them apart.
type sample struct {
	Resource string `json:"resource,omitzero"`
	Terms    string `json:"terms,omitzero"`
}

// remember returns when a permit is on disk.
func (s *site) remember(user string, r ruling) error {
	p, example := permit{User: user, Subject: r.request.Subject, Action: r.request.Action, Kind: r.request.Kind, Resource: r.request.Resource}, sample{}
	s.mu.Lock()
	_, known := s.permits.Get(p)
	if !known && s.permitCount[user] >= maxPermits {
		p.Resource, p.Basis = "", basis(r)
		_, known = s.permits.Get(p)
	}
	_, lapsing := s.lapsing[p]
	if p.Basis != "" && (!known || lapsing) {
		example = sample{r.request.Resource, s.terms(r)}
	}
	if lapsing {
		s.lapsing[p] = &example
	}
	if known {
		s.mu.Unlock()
		return nil
	}
	err := s.permits.Put(p, example)
	if err == nil {
		s.permitCount[user]++
	}
	s.mu.Unlock()
	return errors.Join(err, s.permits.Sync())
}

func basis(r ruling) string {
	market, _, _ := topic.SplitMarket(r.request.Resource)
	return fmt.Sprint(topic.Owner(r.request.Resource), market, " ", r.Code, " ", r.Agreement, " ", r.Contract, " ", r.Policy)
}

// terms sums up the facts that a permit's reach depends on.
func (s *site) terms(r ruling) string {
	subject, _ := s.guard.facts.Subject(r.request.Subject)
	grants := slices.DeleteFunc(s.guard.facts.Grants(), func(g policy.Grant) bool {
		return g.Agreement != r.Agreement || g.Contract != r.Contract || !g.InForce
	})
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %q %q", subject.Roles, subject.Scope, subject.Member.Roles, subject.Member.Attributes)
	for _, g := range grants {
		_, _ = fmt.Fprintf(sum, "%q %q %q %q", g.Topics, g.Exchanges, g.Queues, g.Purpose)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}

// holds says why a permit no longer does.
func (s *site) holds(ctx context.Context, p permit, example sample) error {
	r := s.decide(ctx, p.Subject, p.Action, p.Kind, p.Resource+example.Resource)
	switch {
	case r.Code == unjudged:
	case !r.Permit:
		return errors.New(r.Reason)
	case p.Basis != "" && (basis(r) != p.Basis || s.terms(r) != example.Terms):
		return errors.New("its rights have changed")
	}
	return nil
}
