// Package server serves a node's HTTP API, which docs/api.md describes.
//
// Every request but a health check passes one gate, before its body is read: who
// is calling, whether that key is good now, whether its member is within its
// limits, and whether the route is open to it. A token opens reads only. Whatever
// changes the ledger is a statement with a signature of its own.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
)

// Options tune an [API]. The zero value is fit for production.
type Options struct {
	Limits Limits
	// Logger receives the node's own failures. Nil discards them.
	Logger *slog.Logger
	// Console sets up the web console under /console/.
	Console ConsoleOptions
	// DecisionKey is a registered key under which the answers of the XACML route
	// are logged. If it is nil, they are not.
	DecisionKey *pki.Signer
}

// An API is the [http.Handler] of one node. Serve it with a [Listener], which
// sets the timeouts that keep slow clients from pinning it.
type API struct {
	node     *chain.Node
	ledger   string
	logger   *slog.Logger
	mux      *http.ServeMux
	huma     huma.API
	tokens   *tokens
	members  *allowances
	metrics  *metrics
	verifier atomic.Pointer[receipt.Verifier]
	// levelAt is when the node was last found not to be catching up.
	levelAt atomic.Pointer[time.Time]
	// links and sessions are the secrets that sign a browser in and keep it so.
	links, sessions secrets
	// recorder is nil unless decisions are logged.
	recorder     *policy.Recorder
	stopRecorder func()
}

// New returns the API of a running node.
func New(node *chain.Node, opts Options) *API {
	a := &API{
		node: node, ledger: node.Trust().Ledger(), logger: opts.Logger, mux: http.NewServeMux(),
		tokens: newTokens(), members: newAllowances(opts.Limits), metrics: newMetrics(node),
	}
	if a.logger == nil {
		a.logger = slog.New(slog.DiscardHandler)
	}
	if opts.DecisionKey != nil {
		a.logDecisions(opts.DecisionKey)
	}
	a.huma = humago.New(restMux{a.mux}, humaConfig())
	a.addRoutes()
	a.addConsole(opts.Console)
	a.mux.HandleFunc("/", a.noRoute)
	return a
}

// ServeHTTP implements [http.Handler].
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	a.mux.ServeHTTP(w, r)
}

func (a *API) noRoute(w http.ResponseWriter, r *http.Request) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if _, pattern := a.mux.Handler(&http.Request{Method: method, Host: r.Host, URL: r.URL}); pattern != "/" {
			w.Header().Set("Allow", method)
			refuse(w, problem(http.StatusMethodNotAllowed, wire.MethodNotAllowed, "this route takes %s", method))
			return
		}
	}
	refuse(w, problem(http.StatusNotFound, wire.NoRoute, "there is no such route; /v1/openapi.json lists them"))
}

// restMux lets a final parameter of these names hold slashes, which OpenAPI
// has no way to say.
type restMux struct{ *http.ServeMux }

func (m restMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	m.ServeMux.HandleFunc(strings.NewReplacer("{subject}", "{subject...}", "{tile}", "{tile...}").Replace(pattern), handler)
}

// An access says who may use a route. The zero access admits nobody.
type access int

const (
	anyone    access = iota + 1 // no token
	callers                     // any key in good standing; the handler may narrow what it sees
	auditors                    // callers with the certified role
	operators                   // auditors, and admins of the member that runs this node
)

// A route is an operation with what the gate needs to know about it.
type route struct {
	id, method, path, summary string
	access                    access
	// maxBody is the most bytes that the request's body may have.
	maxBody int64
	// takes and gives are media types, where they are not JSON.
	takes, gives string
	// heavy routes take seconds, so a member may run only a few at once.
	heavy bool
	// scans routes read much of the log or the state, and wait their member's turn.
	scans bool
	// urgent routes give admin keys an allowance apart from their member's.
	urgent bool
	// stale routes also answer while the node is catching up.
	stale bool
	// ownQuery routes read their parameters themselves, and refuse those that they do not know.
	ownQuery bool
}

func (r route) run(ctx context.Context, c *call, handle func() error) error {
	if r.scans {
		return c.allowance.scanning(ctx, handle)
	}
	return handle()
}

// add registers a handler behind the gate. There is no other way to add a route.
func add[In, Out any](a *API, r route, handler func(context.Context, *call, *In) (*Out, error)) {
	op := r.operation()
	op.SkipValidateParams = r.ownQuery
	op.Middlewares = huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) { a.gate(r, ctx, next) }}
	huma.Register(a.huma, op, func(ctx context.Context, in *In) (*Out, error) {
		c, ok := ctx.Value(callKey{}).(*call)
		if !ok {
			return nil, a.explain(ctx, r, errors.New("the request has not passed the gate"))
		}
		var out *Out
		err := r.run(ctx, c, func() (err error) {
			out, err = handler(ctx, c, in)
			return err
		})
		if err != nil {
			return nil, a.explain(ctx, r, err)
		}
		return out, nil
	})
	if r.takes != "" {
		// Had huma known of this body when it registered the route, it would parse it.
		a.huma.OpenAPI().Paths[r.path].Post.RequestBody = &huma.RequestBody{Required: true, Content: opaque(r.takes)}
	}
}

// none is the input of a route that has no parameters.
type none struct{}

// reply is a JSON response.
type reply[T any] struct{ Body T }

func replyWith[T any](body T) *reply[T] { return &reply[T]{body} }

func listOf[T any](items []T) *reply[wire.List[T]] {
	return replyWith(wire.List[T]{Items: append([]T{}, items...)})
}

// file is a response that has a format of its own.
type file struct {
	MediaType string `header:"Content-Type" hidden:"true"`
	Body      []byte
}
