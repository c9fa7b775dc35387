package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

// A ruling is a request with its decision.
type ruling struct {
	request api.AccessRequest
	api.Decision
	// fromPolicy is set if the policy decided, and so may decide otherwise later.
	fromPolicy bool
	// detail is for the operator alone, in place of the reason.
	detail string
}

// about begins a ruling that the guard makes by itself.
func about(subject, action, kind, resource string) ruling {
	return ruling{request: api.AccessRequest{Subject: subject, Action: action, Kind: kind, Resource: resource}}
}

func (r ruling) permit(reason string) ruling {
	r.Decision = api.Decision{Permit: true, Code: api.PermitOwn, Reason: reason}
	return r
}

func (r ruling) deny(code, format string, args ...any) ruling {
	r.Decision = api.Decision{Code: code, Reason: fmt.Sprintf(format, args...), Policy: r.Policy}
	return r
}

func (r ruling) fail(err error) ruling {
	r.detail = err.Error()
	return r.deny(api.DenyError, "the guard could not reach its disk or the broker's management API")
}

// foreign reports whether the resource is not that of the subject's own member.
func (r ruling) foreign() bool {
	return topic.Owner(r.request.Resource) != topic.Owner(r.request.Subject)
}

// passing reports whether a denial says nothing about the subject's rights.
func (r ruling) passing() bool {
	return r.Code == api.DenyStale || r.Code == api.DenyError || r.Code == unjudged
}

// decide asks the policy. A failure is tried again, since a busy machine can make
// a sound policy overrun its time, and a denial here drops a client's connection.
func (s *site) decide(ctx context.Context, subject, action, kind, resource string) ruling {
	r := about(subject, action, kind, resource)
	r.fromPolicy = true
	for range 3 {
		if r.Decision = decideInShare(ctx, s.guard.facts, r.request); r.Code != api.DenyError {
			break
		}
	}
	if r.Code == api.PermitMarket {
		return s.ruleOnMarket(r)
	}
	return r
}

// rule answers every question that follows a login.
func (s *site) rule(ctx context.Context, q *question) ruling {
	v, r := s.vhosts[q.vhost], about(q.who.Subject, "enter", "vhost", "vhost:"+topic.FromWire(q.vhost))
	switch {
	case v == nil:
		return r.deny(DenyVhost, "this vhost is not in the guard's settings")
	case q.check == "vhost":
		return s.ruleOnEntry(ctx, v, q, r)
	case !nameable(q.name) || !utf8.ValidString(q.key):
		return about(q.who.Subject, q.action, q.kind, topic.FromWire(q.name)).deny(api.DenyBadRequest, "a name is 1 to 255 bytes of UTF-8, and not . or ..")
	case q.kind == kindQueue:
		return s.ruleOnQueue(ctx, v, q)
	case q.kind == kindExchange || !v.carriesTopics(q.name):
		// On a member's own topic exchange, as on its others, a right is to the whole.
		return s.ruleOnExchange(ctx, v, q)
	case q.action == api.ActionRead:
		return s.decide(ctx, q.who.Subject, q.action, api.KindTopic, v.pattern(q.key))
	}
	return s.decide(ctx, q.who.Subject, q.action, api.KindTopic, v.names.Topic(q.key))
}

func (s *site) ruleOnEntry(ctx context.Context, v *vhost, q *question, r ruling) ruling {
	member := topic.Owner(q.who.Subject)
	if v.member != "" && v.member != member && !slices.Contains(v.Links, q.who.Subject) && !s.dealsWith(q.who.Subject, v.member) {
		return r.deny(DenyVhost, "this vhost is %s's own, and %s has no agreement there", v.member, member)
	}
	if m, _ := s.guard.facts.Market(v.Market); v.Market != "" && !m.Has(member) {
		return r.deny(DenyVhost, "this vhost is for the members of a market, and %s is not one", member)
	}
	if q.clientID == "" {
		return r.permit("the vhost is open to it")
	}
	r = about(q.who.Subject, "use", "client-id", "client:"+topic.FromWire(q.clientID))
	if !nameable(sessionQueues(q.clientID)[0]) || strings.ContainsAny(q.clientID, "\r\n") {
		return r.deny(api.DenyBadRequest, "the client id cannot be part of a queue's name")
	}
	// On a member's own vhost, old devices' ids may begin with anything.
	if end := strings.IndexAny(q.clientID, "./"); end > 0 && q.clientID[:end] != member && v.member != member {
		if _, reserved := s.guard.facts.Member(q.clientID[:end]); reserved {
			return r.deny(api.DenyReserved, "client ids that begin with %s are that member's", q.clientID[:end+1])
		}
	}
	return s.own(ctx, v, q, object{v.Name, kindClient, q.clientID}, "", r.permit("the client id is its own"))
}

// dealsWith reports whether a subject has a part in a grant of a member's that still gives anything.
func (s *site) dealsWith(subject, member string) bool {
	own := topic.Owner(subject)
	return slices.ContainsFunc(s.guard.facts.Grants(), func(g policy.Grant) bool {
		return (g.InForce || g.Drain) &&
			(g.Provider == member && g.Consumer == own || g.Consumer == member && (g.Provider == own || g.Observer == subject))
	})
}

func (s *site) ruleOnQueue(ctx context.Context, v *vhost, q *question) ruling {
	if _, ok := topic.QueueAgreement(q.name); ok {
		return s.decide(ctx, q.who.Subject, q.action, api.KindQueue, q.name)
	}
	queue := object{v.Name, kindQueue, q.name}
	r := about(q.who.Subject, q.action, api.KindQueue, v.names.Topic(q.name))
	switch {
	case isSession(q.name):
		if q.clientID == "" || !slices.Contains(sessionQueues(q.clientID), q.name) {
			return r.deny(DenyTaken, "an MQTT session's queue is for that session alone")
		}
	case strings.HasPrefix(q.name, federation):
		if !slices.Contains(v.Links, q.who.Subject) {
			return r.deny(api.DenyReserved, "only the vhost's links may federate")
		}
	case strings.HasPrefix(q.name, serverNamed), strings.HasPrefix(q.name, tapQueue):
	default:
		if r = s.decide(ctx, q.who.Subject, q.action, api.KindQueue, r.request.Resource); !r.Permit {
			return r
		}
		if r.foreign() || v.isCommon(q.name) {
			return s.own(ctx, v, q, queue, topic.Owner(r.request.Resource), r)
		}
		return s.own(ctx, v, q, queue, "", r)
	}
	// These names are in nobody's namespace. What flows in is judged when it is bound.
	return s.own(ctx, v, q, queue, "", r.permit("the queue is its own"))
}

func (s *site) ruleOnExchange(ctx context.Context, v *vhost, q *question) ruling {
	exchange := object{v.Name, kindExchange, q.name}
	r := about(q.who.Subject, q.action, api.KindExchange, v.names.Topic(q.name))
	switch {
	case v.carriesTopics(q.name) && slices.Contains(*v.unfit.Load(), q.name):
		return r.deny(api.DenyReserved, "the guard's settings take this for a topic exchange, and it is not one")
	case v.carriesTopics(q.name) && q.action == api.ActionConfigure && q.name != topicExchange:
		return r.deny(api.DenyReserved, "all members share this exchange, so none may declare or delete it")
	case v.carriesTopics(q.name):
		// RabbitMQ asks about the topic next, and lets nobody change amq.topic.
		return r.permit("it carries topics")
	case q.name == defaultExchange && q.clientID != "":
		return r.permit("MQTT can reach only its own delayed will through it")
	case strings.HasPrefix(q.name, federation) && slices.Contains(v.Links, q.who.Subject):
		return s.own(ctx, v, q, exchange, "", r.permit("the exchange is its own"))
	}
	r = s.mayUseExchange(ctx, v, q.who.Subject, q.action, q.name)
	if !r.Permit || q.name == defaultExchange {
		return r
	}
	return s.own(ctx, v, q, exchange, topic.Owner(r.request.Resource), r)
}

// mayUseExchange rules on an exchange that does not carry topics.
func (s *site) mayUseExchange(ctx context.Context, v *vhost, subject, action, name string) ruling {
	r := about(subject, action, api.KindExchange, v.names.Topic(name))
	switch {
	case name == defaultExchange && v.member == topic.Owner(subject):
		return s.decide(ctx, subject, action, api.KindQueue, v.pattern("#"))
	case name == defaultExchange:
		return r.deny(api.DenyReserved, "the default exchange reaches every queue in the vhost")
	case strings.HasPrefix(name, brokersOwn):
		return r.deny(api.DenyReserved, "this exchange shows everyone's traffic, and is for the broker's internal users")
	case strings.HasPrefix(name, builtIn) && v.member == "":
		return r.deny(api.DenyNoOwner, "this exchange is no member's; use amq.topic, or one named MEMBER.NAME")
	case strings.HasPrefix(name, federation):
		if c, _ := s.claims.Get(object{v.Name, kindExchange, name}); c.Owner == subject {
			return r.permit("the exchange is its own")
		}
		return r.deny(api.DenyReserved, "only the vhost's links may federate")
	}
	return s.decide(ctx, subject, action, api.KindExchange, r.request.Resource)
}

// mayReceive rules on a subject's getting what an exchange routes by a binding key.
func (s *site) mayReceive(ctx context.Context, v *vhost, subject, exchange, key string) ruling {
	if v.carriesTopics(exchange) {
		return s.decide(ctx, subject, api.ActionRead, api.KindTopic, v.pattern(key))
	}
	return s.mayUseExchange(ctx, v, subject, api.ActionRead, exchange)
}
