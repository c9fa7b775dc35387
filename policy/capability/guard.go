package capability

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// GuardConfig describes one HTTP service.
type GuardConfig struct {
	// Issuers are the keys whose tokens count.
	Issuers []*pki.PublicKey
	// URL is where callers reach the service, with no path.
	URL string
	// Resource names the service in its owner's namespace. With factory/gate,
	// the path /north/state is the resource factory/gate/north/state.
	Resource string
	// Readings may be nil.
	Readings Readings
}

// Guard passes on to next only requests whose token allows them. GET, HEAD and
// OPTIONS read; all else writes, and a change of protocol needs both rights. A
// request's context ends when its token does, and it loses the headers that
// would override its method or path.
func Guard(c GuardConfig, next http.Handler) (http.Handler, error) {
	door, err := newDoor(c.URL)
	if err != nil {
		return nil, err
	}
	if c.Resource, err = topic.Canonical(strings.TrimSuffix(c.Resource, "/")); err != nil {
		return nil, fmt.Errorf("the service's resource: %w", err)
	}
	if len(c.Issuers) == 0 {
		return nil, errors.New("no issuer's key was given, so no token could pass")
	}
	return &guard{c, door, next}, nil
}

type guard struct {
	GuardConfig
	door *door
	next http.Handler
}

type tokenKey struct{}

// From returns the token that a [Guard] accepted for a request, or nil.
func From(ctx context.Context) *Token {
	t, _ := ctx.Value(tokenKey{}).(*Token)
	return t
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, err := g.authenticate(r)
	if err != nil {
		challenge(w, err)
		return
	}
	leave, err := g.door.enter(token.Holder)
	if err != nil {
		challenge(w, err)
		return
	}
	defer leave()
	resource, err := resourceOf(g.Resource, r.URL)
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	for _, action := range actionsOf(r) {
		if _, err := token.Allows(action, resource, g.Readings); err != nil {
			refuse(w, http.StatusForbidden, err)
			return
		}
	}
	ctx, cancel := context.WithDeadline(context.WithValue(r.Context(), tokenKey{}, token), token.Expires)
	defer cancel()
	r = r.Clone(ctx)
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return slices.Contains(overrides, folded(name)) })
	g.next.ServeHTTP(w, r)
}

func (g *guard) authenticate(r *http.Request) (*Token, error) {
	scheme, compact, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, proofHeader) {
		return nil, errors.New("send a capability token as Authorization: DPoP TOKEN, and its proof in the header DPoP")
	}
	now := time.Now()
	token, err := Verify(compact, g.Issuers, now)
	if err != nil {
		return nil, err
	}
	return token, g.door.admit(r, compact, now, func(key pki.KeyID) error {
		if key != token.Holder {
			return errors.New("the token is bound to another key than the proof's")
		}
		return nil
	})
}

// overrides are headers with which frameworks let a caller name another method or path.
var overrides = []string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}

// folded spells a header's name as CGI and its heirs see it.
func folded(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

func actionsOf(r *http.Request) []string {
	switch {
	case r.Header.Get("Upgrade") != "", r.URL.Query().Has("_method"):
		return []string{api.ActionRead, api.ActionWrite}
	case r.Method == http.MethodGet, r.Method == http.MethodHead, r.Method == http.MethodOptions:
		return []string{api.ActionRead}
	}
	return []string{api.ActionWrite}
}

// inLevel escapes what would part or widen a level of a resource's name.
var inLevel = strings.NewReplacer(".", "%2E", "+", "%2B", "#", "%23", "*", "%2A")

// resourceOf refuses any path that the service might resolve to another.
func resourceOf(service string, u *url.URL) (string, error) {
	if u.Path == "/" {
		return service, nil
	}
	rest, rooted := strings.CutPrefix(strings.TrimSuffix(u.Path, "/"), "/")
	unclear := func(level string) bool { return strings.Trim(level, ". ") == "" || strings.ContainsAny(level, `\;%`) }
	if !rooted || strings.Contains(strings.ToUpper(u.RawPath), "%2F") || slices.ContainsFunc(strings.Split(rest, "/"), unclear) {
		return "", errors.New(`the path may not have an empty level, one of dots, an escaped slash, or any of \ ; %`)
	}
	resource := service + "/" + inLevel.Replace(rest)
	return resource, topic.Check(resource)
}

// Proxy forwards to a service what a [Guard] has let through. The service gets the
// holder's subject in the header Foil-Subject, and neither the token nor the proof.
func Proxy(service *url.URL, failed func(error)) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(service)
			r.SetXForwarded()
			for name := range r.Out.Header {
				if f := folded(name); f == "authorization" || f == "dpop" || strings.HasPrefix(f, "foil-") {
					delete(r.Out.Header, name)
				}
			}
			if token := From(r.In.Context()); token != nil {
				r.Out.Header.Set("Foil-Subject", token.Subject)
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if failed != nil {
				failed(err)
			}
			refuse(w, http.StatusBadGateway, errors.New("the service behind this proxy did not answer"))
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { proxy.ServeHTTP(upgrader{w, r.Context()}, r) })
}

// An upgrader ends a connection that has changed protocol when its request ends.
// ReverseProxy closes only the service's side, and would wait for ever on a caller
// who neither reads nor hangs up.
type upgrader struct {
	http.ResponseWriter
	request context.Context
}

func (u upgrader) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u upgrader) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if err == nil {
		context.AfterFunc(u.request, func() { _ = conn.Close() })
	}
	return conn, buffered, err
}
