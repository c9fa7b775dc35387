package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/contracts"
)

// A call is a request that has passed the gate.
type call struct {
	contracts.Caller
	// expires is when its token stops being accepted.
	expires   time.Time
	allowance allowance
	request   *http.Request
	// session is set if the call is from the console. Key may then be nil.
	session *session
}

type callKey struct{}

func (a *API) gate(r route, ctx huma.Context, next func(huma.Context)) {
	req, w := humago.Unwrap(ctx)
	began := time.Now()
	c, leave, err := a.admit(r, req)
	defer leave()
	if err != nil {
		p := a.explain(req.Context(), r, err)
		refuse(w, p)
		a.metrics.observe(r.id, p.Status, began)
		return
	}
	req.Body = http.MaxBytesReader(w, req.Body, r.maxBody+1)
	// Health checks have small answers, and reports and backups are few at a time.
	if r.access == anyone || r.heavy {
		next(huma.WithValue(ctx, callKey{}, c))
		a.metrics.observe(r.id, ctx.Status(), began)
		return
	}
	charged := &chargedWriter{ResponseWriter: w, allowance: c.allowance}
	next(huma.WithValue(humago.NewContext(ctx.Operation(), req, charged), callKey{}, c))
	charged.begin()
	a.metrics.observe(r.id, charged.status, began)
}

// admit decides on a request from its headers. Nothing is charged to a member
// until the token is known to be its own. Leave is never nil.
func (a *API) admit(r route, req *http.Request) (c *call, leave func(), err error) {
	leave = func() {}
	if r.access == anyone {
		return &call{request: req}, leave, nil
	}
	// The state of a node that is catching up may predate a revocation.
	behind := a.catchingUp()
	if behind != nil && !r.stale {
		return nil, leave, behind
	}
	if c, err = a.authenticate(req); err != nil {
		if _, byRules := errors.AsType[*contracts.Refusal](err); byRules && behind != nil {
			err = behind
		}
		return nil, leave, unauthorised(err)
	}
	if c.session != nil && !r.openToSessions() {
		return nil, leave, forbidden("a console session may only read; this route needs a key")
	}
	weight := req.ContentLength
	if weight > r.maxBody {
		return nil, leave, tooLarge(r.maxBody)
	} else if weight < 0 {
		weight = r.maxBody
	}
	c.allowance = a.members.of(r, c)
	release, err := c.allowance.enter(weight, r.heavy)
	if err != nil {
		return nil, leave, err
	}
	if err := a.awaitSize(req, c); err != nil {
		return nil, release, err
	}
	if !a.permits(r.access, c) {
		return nil, release, forbidden("%s may not use this route. %s", c.Subject, r.access)
	}
	return c, release, nil
}

func unauthorised(err error) error {
	if refusal, ok := errors.AsType[*contracts.Refusal](err); ok {
		return refused(http.StatusUnauthorized, refusal)
	}
	return err
}

func (a *API) permits(who access, c *call) bool {
	switch who {
	case callers:
		return true
	case auditors:
		return c.Auditor
	case operators:
		status := a.node.Status()
		return c.Auditor || c.Admin && slices.ContainsFunc(status.Nodes, func(n chain.NodeStatus) bool {
			return n.Name == status.Node && n.Member == c.Member
		})
	}
	return false
}

// catchingUp returns the answer of a node that is behind, or nil. It names
// nobody, since it is given before the token is checked.
func (a *API) catchingUp() error {
	if at := a.levelAt.Load(); at != nil && time.Since(*at) < 100*time.Millisecond {
		return nil
	}
	if a.node.Status().CatchingUp {
		return unavailable(wire.Behind, "this node is catching up, or cannot reach enough validators to know that it has; see foil status")
	}
	a.levelAt.Store(new(time.Now()))
	return nil
}

// lagPatience is how long a node waits to catch up with what its caller has seen.
const lagPatience = 2 * time.Second

func (a *API) awaitSize(req *http.Request, c *call) error {
	header := strings.TrimSpace(req.Header.Get(wire.MinSizeHeader))
	if header == "" {
		return nil
	}
	size, err := strconv.ParseUint(header, 10, 64)
	if err != nil {
		return badRequest("%s must be a number of entries", wire.MinSizeHeader)
	}
	if head, err := a.node.Checkpoint(); err == nil && head.Size >= size {
		return nil
	}
	if err := a.reach(req.Context(), size); err != nil {
		return err
	}
	// The caller may be expecting a change to its own key.
	c.Caller, err = a.recheck(c)
	return unauthorised(err)
}

// reach waits a little for a quorum checkpoint of the given size.
func (a *API) reach(ctx context.Context, size uint64) error {
	ctx, cancel := context.WithTimeout(ctx, lagPatience)
	defer cancel()
	_, err := a.node.Await(ctx, size)
	if errors.Is(err, context.DeadlineExceeded) {
		return unavailable(wire.Behind, "this node has no quorum checkpoint of %d entries yet", size)
	}
	return err
}

// maxAge is how old a node's checkpoint may be for it to say that a thing is not
// on the ledger. Validators renew their signatures while idle.
const maxAge = 30 * time.Second

// absent returns the answer that something is not on the ledger, if the node is
// in a position to know.
func (a *API) absent(format string, args ...any) error {
	if _, err := a.current(); err != nil {
		return err
	}
	return notFound(format, args...)
}

// pollUntil returns a context for waiting, which also ends when the listener
// begins to shut down. Its cause tells the two apart.
func pollUntil(ctx context.Context, deadline time.Time) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := func() bool { return false }
	if draining, ok := ctx.Value(drainKey{}).(context.Context); ok {
		stop = context.AfterFunc(draining, func() { cancel(errDraining) })
	}
	ctx, expire := context.WithDeadline(ctx, deadline)
	return ctx, func() { stop(); expire(); cancel(nil) }
}
