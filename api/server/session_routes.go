package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/server/internal/console"
	"github.com/counterfoil/counterfoil/pki"
)

// ConsoleOptions set up the web console. With the zero value it is served, and
// people sign in by links alone.
type ConsoleOptions struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Off serves no console and gives out no links.
	Off bool
	// OpenID may be nil.
	OpenID *OpenID
}

// addConsole mounts the console's files and what only its script calls. Those
// are no part of the API: they give nothing from the ledger but who is signed in.
func (a *API) addConsole(opts ConsoleOptions) {
	if opts.Off {
		return
	}
	add(a, route{id: "console-link", method: post, path: "/v1/console-links", access: callers, takes: "application/jwt", maxBody: maxToken,
		summary: "A one-time link that signs a browser in to this node's console"}, a.consoleLink)

	sameOrigin := http.NewCrossOriginProtection()
	a.mux.Handle("GET /{$}", redirectTo("console/"))
	a.mux.Handle("GET /console", redirectTo("console/"))
	a.mux.Handle("GET /console/", http.StripPrefix("/console", console.Handler()))
	a.mux.Handle("GET /console/session", a.forConsole(a.showSession))
	a.mux.Handle("POST /console/session", sameOrigin.Handler(a.forConsole(a.signIn)))
	a.mux.Handle("DELETE /console/session", sameOrigin.Handler(a.forConsole(a.signOut)))
	a.mux.Handle("GET /console/providers", a.forConsole(func(*http.Request) (any, error) { return opts.OpenID.choices(), nil }))
	if opts.OpenID != nil {
		a.addOpenID(opts.OpenID)
	}
}

// redirectTo keeps the location relative, for a node under a proxy's prefix.
func redirectTo(location string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", location)
		w.WriteHeader(http.StatusSeeOther)
	}
}

func (a *API) forConsole(handle func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		answer, err := handle(req)
		if err != nil {
			refuse(w, a.explain(req.Context(), route{id: "console-session"}, unauthorised(err)))
			return
		}
		w.Header().Set("Content-Type", jsonType)
		_ = json.NewEncoder(w).Encode(answer) // the caller has gone
	}
}

// consoleLink wants a signature made for the purpose. An access token lasts five
// minutes, and whoever came by one must not be able to trade it for hours.
func (a *API) consoleLink(_ context.Context, c *call, _ *none) (*reply[api.ConsoleLink], error) {
	body, err := c.readBody(maxToken)
	if err != nil {
		return nil, err
	}
	token, err := pki.ParseToken(string(body), api.TypeConsole)
	if err == nil {
		err = token.Verify(c.Key)
	}
	if err != nil {
		return nil, badRequest("the body must be a token of type %s by the caller's key: %v", api.TypeConsole, err)
	}
	g, err := a.readClaims(token)
	if err != nil {
		return nil, err
	}
	now := a.node.Now()
	if now.Before(g.from) || !now.Before(g.until) {
		return nil, badToken("the request for a link is not valid at the node's time, %s", now.Format(time.RFC3339))
	}
	secret := a.links.issue(identity{key: g.key}, now, linkLife)
	return replyWith(api.ConsoleLink{Secret: secret, Subject: c.Subject, Expires: now.Add(linkLife).Truncate(time.Second)}), nil
}

// signIn trades a link's secret, which is the whole body, for a session's. The
// session that the browser had ends, since nobody could sign out of it afterwards.
func (a *API) signIn(req *http.Request) (any, error) {
	secret, err := io.ReadAll(io.LimitReader(req.Body, 64))
	if err != nil {
		return nil, badRequest("the request's body was cut short")
	}
	if err := a.catchingUp(); err != nil {
		return nil, err
	}
	now := a.node.Now()
	link := a.links.take(sha256.Sum256(secret), now)
	if link == nil {
		return nil, badToken("this link has been used, has expired or is for another node")
	}
	if _, err := a.callerOf(link.identity); err != nil {
		return nil, err
	}
	a.endSession(req)
	authorization := sessionPrefix + a.sessions.issue(link.identity, now, link.sessionLife())
	return map[string]string{"authorization": authorization}, nil
}

func (a *API) signOut(req *http.Request) (any, error) {
	a.endSession(req)
	return struct{}{}, nil
}

func (a *API) endSession(req *http.Request) {
	if hash, ok := presentedSession(req); ok {
		a.sessions.take(hash, a.node.Now())
	}
}

func (a *API) showSession(req *http.Request) (any, error) {
	hash, _ := presentedSession(req)
	c, err := a.resume(req, hash)
	if err != nil {
		return nil, err
	}
	return struct {
		Ledger  string    `json:"ledger"`
		Subject string    `json:"subject"`
		Member  string    `json:"member"`
		Auditor bool      `json:"auditor"`
		Expires time.Time `json:"expires"`
	}{a.ledger, c.Subject, c.Member, c.Auditor, c.expires}, nil
}
