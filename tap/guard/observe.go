package guard

import (
	"context"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/policy/login"
)

// maxOverheard is how many of an observed broker's questions may wait for their ruling.
const maxOverheard = 16 << 10

// overhear takes a question to rule on after it has been answered. A ruling may
// call the management API, which an observed broker then asks the guard about, and
// it can queue that question behind this one.
func (s *site) overhear(q *question) {
	if q.user == s.User || q.check == "user" {
		return
	}
	select {
	case s.overheard <- q:
	default:
		s.guard.denials.add(Denial{Broker: s.Name, Asked: "too much at once", Code: DenyLimit, Reason: "the guard fell behind, and did not judge these questions", Observed: true})
	}
}

// observe runs until ctx ends.
func (s *site) observe(ctx context.Context) {
	for {
		select {
		case q := <-s.overheard:
			s.review(ctx, q)
		case <-ctx.Done():
			return
		}
	}
}

// review rules on what an internal user did as if the user had moved to the password file.
func (s *site) review(ctx context.Context, q *question) {
	subject, _, listed := s.auth.Subject(q.user)
	if _, known := s.guard.facts.Subject(subject); !known || !listed {
		reason := "this user is not in the password file, so it must stay an internal user, whom no policy binds"
		if listed {
			reason = subject + " is not a subject on the ledger"
		}
		s.guard.denials.add(Denial{Broker: s.Name, User: q.user, Asked: "log in", Code: api.DenyUnknownSubject, Reason: reason, Observed: true})
		return
	}
	q.who = credential{Subject: subject, Method: login.ByPassword}
	if r := s.rule(ctx, q); ctx.Err() == nil {
		s.report(q, r)
	}
}
