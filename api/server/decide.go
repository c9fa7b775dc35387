package server

import (
	"context"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/xacml"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

const (
	maxDecideBody = 64 << 10
	// maxDecideTime bounds all the decisions of one XACML request together.
	maxDecideTime = 10 * time.Second
)

func (a *API) addDecideRoutes() {
	d := &decider{API: a, engine: policy.New(0)}
	add(a, route{id: "facts", method: get, path: "/v1/facts", access: callers,
		summary: "What access decisions rest on, or what has changed of it"}, a.facts)
	// A member's policy may be costly, so decisions take turns as scans do.
	add(a, route{id: "decide", method: post, path: "/v1/decide", access: callers, maxBody: maxDecideBody, scans: true,
		summary: "Whether a subject may do something, and why"}, d.decide)
	add(a, route{id: "xacml", method: post, path: "/v1/xacml", access: callers, maxBody: maxDecideBody, scans: true, takes: xacml.MediaType, gives: xacml.MediaType,
		summary: "The same, in the JSON Profile of XACML 3.0"}, d.xacml)
}

// A decider holds the node's own engine. That is brought level with the ledger
// when it is asked, so a node that nobody asks holds no facts.
type decider struct {
	*API
	engine *policy.Engine

	mu     sync.Mutex
	cursor api.FactsCursor
	asOf   time.Time
	// renewed is when it last read the whole, which drops agreements that ended long ago.
	renewed time.Time
}

func (d *decider) level() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	head, err := d.node.Checkpoint()
	if err != nil || head.Size == d.cursor.Size && head.Time.Equal(d.asOf) {
		return err
	}
	since := d.cursor
	if time.Since(d.renewed) > api.EndedKept {
		since = api.FactsCursor{}
	}
	facts, err := d.factsSince(contracts.Caller{Auditor: true}, since, head, func(read func() error) error { return read() })
	if err != nil {
		return err
	}
	d.engine.Apply(facts)
	if d.cursor, d.asOf = facts.FactsCursor, facts.AsOf; facts.Whole {
		d.renewed = time.Now()
	}
	return nil
}

// answer decides, if the caller may ask. A decision tells of the agreements between
// the subject's member and the resource's owner, so the caller must be one of them.
func (d *decider) answer(ctx context.Context, c *call, r api.AccessRequest) (api.Decision, error) {
	owner := topic.Owner(topic.FromWire(r.Resource))
	if pattern, err := topic.ParsePattern(r.Resource); err == nil {
		// The answer would tell who is in the market, which is for its host to know. On
		// another writer's topic it would also tell of that writer's agreements.
		switch market, _, ok := topic.SplitMarket(pattern); {
		case !ok:
		case topic.Owner(pattern) == "+", topic.Owner(pattern) == topic.Owner(market):
			owner = topic.Owner(market)
		default:
			owner = ""
		}
	}
	if !c.Auditor && !c.Broker && c.Member != topic.Owner(r.Subject) && c.Member != owner {
		return api.Decision{}, forbidden("%s may ask only about its own subjects and its own resources", c.Member)
	}
	if err := d.level(); err != nil {
		return api.Decision{}, err
	}
	return d.engine.Decide(ctx, r), nil
}

func (d *decider) decide(ctx context.Context, c *call, in *struct{ Body api.AccessRequest }) (*reply[api.Decision], error) {
	decision, err := d.answer(ctx, c, in.Body)
	return replyWith(decision), err
}

func (d *decider) xacml(ctx context.Context, c *call, _ *none) (*file, error) {
	body, err := c.readBody(maxDecideBody)
	if err != nil {
		return nil, err
	}
	request, err := xacml.Parse(body)
	if err != nil {
		return nil, badRequest("the body is no XACML request: %.300s", err)
	}
	ctx, cancel := context.WithTimeout(ctx, maxDecideTime)
	defer cancel()
	// Nothing is logged of a request that is refused as a whole, since nobody acts on it.
	var answered []func()
	response, err := request.Answer(func(r api.AccessRequest) (api.Decision, error) {
		decision, err := d.answer(ctx, c, r)
		logged := decision
		logged.Reason = "asked by " + c.Subject + ": " + decision.Reason
		answered = append(answered, func() { d.recorder.Record(r, logged) })
		return decision, err
	})
	if err == nil && d.recorder != nil {
		for _, record := range answered {
			record()
		}
	}
	return &file{xacml.MediaType, response}, err
}
