package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/jwt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// tokenType is the typ of a bearer token for an agent's API. Its aud is the agent's URL.
const tokenType = "foil-agent+jwt"

// Limits of an agent's API. Each request costs a look-up on the ledger.
const (
	maxTokenLife = time.Hour
	maxAnswer    = 64 << 20
	requestRate  = 20
	requestBurst = 100
)

var statuses = []struct {
	err    error
	status int
	code   string
}{
	{api.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
	{api.ErrDenied, http.StatusUnauthorized, "denied"},
	{api.ErrNotFound, http.StatusNotFound, "not-found"},
	{ErrNotNow, http.StatusConflict, "not-now"},
	{errBusy, http.StatusTooManyRequests, "rate-limited"},
}

var errBusy = fmt.Errorf("an agent takes %d requests a second", requestRate)

// A problem is an error as RFC 9457 has it.
type problem struct {
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

// Handler returns the agent's API, for the admins of its member, as it is reached at a URL.
//
//	GET  /v1/rounds
//	GET  /v1/rounds/{id}
//	POST /v1/needs/{name}/rounds
//	POST /v1/rounds/{id}/winner/{member}
func (a *Agent) Handler(at string) http.Handler {
	mux, limit := http.NewServeMux(), rate.NewLimiter(requestRate, requestBurst)
	route := func(pattern string, answer func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var result any
			err := errBusy
			if limit.Allow() {
				err = a.authenticate(r, strings.TrimRight(at, "/"))
			}
			if err == nil {
				result, err = answer(r)
			}
			respond(w, result, err)
		})
	}
	route("GET /v1/rounds", func(*http.Request) (any, error) { return a.Rounds() })
	route("GET /v1/rounds/{id}", func(r *http.Request) (any, error) { return a.Round(r.PathValue("id")) })
	route("POST /v1/needs/{name}/rounds", func(r *http.Request) (any, error) { return a.Call(r.PathValue("name")) })
	route("POST /v1/rounds/{id}/winner/{member}", func(r *http.Request) (any, error) {
		return a.Choose(r.PathValue("id"), r.PathValue("member"))
	})
	return mux
}

func respond(w http.ResponseWriter, result any, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if err != nil {
		p := problem{http.StatusInternalServerError, "failed", err.Error()}
		for _, s := range statuses {
			if errors.Is(err, s.err) {
				p.Status, p.Code = s.status, s.code
				break
			}
		}
		if p.Status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(p.Status)
		result = p
	}
	_ = json.NewEncoder(w).Encode(result) // The caller has gone.
}

func (a *Agent) authenticate(r *http.Request, at string) error {
	compact, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	var claims jwt.Claims
	token, err := pki.ParseToken(compact, tokenType)
	if err == nil {
		err = strictjson.UnmarshalOpen(token.Payload, &claims)
	}
	if err == nil {
		err = claims.Current(time.Now(), maxTokenLife)
	}
	if err != nil {
		return fmt.Errorf("%w: the bearer token: %v", api.ErrDenied, err)
	}
	if claims.For() != at {
		return fmt.Errorf("%w: the token is made out to another URL; this agent is %s", api.ErrDenied, at)
	}
	key, err := a.config.Ledger.Key(r.Context(), token.Key)
	if errors.Is(err, api.ErrUnavailable) {
		return err
	}
	if err == nil && token.Verify(key.Public) == nil && key.Member == a.member && key.Has(contracts.PurposeAdmin) && key.MemberStatus == contracts.Active {
		// An admin's key need not be one for messages.
		if standing := key.KeyTerms.Standing(key.MemberStatus, nil, a.member, time.Now()); standing == entry.Good || standing == entry.WrongPurpose {
			return nil
		}
	}
	return fmt.Errorf("%w: only an admin of the agent's member may use it", api.ErrDenied)
}

// A Remote is a running agent, reached through its API. Its methods are those of [Agent].
type Remote struct {
	URL string
	// Signer is an admin key of the agent's member.
	Signer *pki.Signer
	// Client, if set, is used in place of [http.DefaultClient].
	Client *http.Client
}

// Rounds is like [Agent.Rounds].
func (r Remote) Rounds(ctx context.Context) (all []Round, err error) {
	err = r.do(ctx, &all, http.MethodGet, "rounds")
	return all, err
}

// Round is like [Agent.Round].
func (r Remote) Round(ctx context.Context, id string) (*Round, error) {
	return r.round(ctx, http.MethodGet, "rounds", id)
}

// Call is like [Agent.Call].
func (r Remote) Call(ctx context.Context, need string) (*Round, error) {
	return r.round(ctx, http.MethodPost, "needs", need, "rounds")
}

// Choose is like [Agent.Choose].
func (r Remote) Choose(ctx context.Context, round, supplier string) (*Round, error) {
	return r.round(ctx, http.MethodPost, "rounds", round, "winner", supplier)
}

func (r Remote) round(ctx context.Context, method string, path ...string) (*Round, error) {
	one := new(Round)
	if err := r.do(ctx, one, method, path...); err != nil {
		return nil, err
	}
	return one, nil
}

// A remoteError is the agent's own word, and matches what it matched there.
type remoteError struct {
	detail string
	kind   error
}

func (e remoteError) Error() string { return e.detail }
func (e remoteError) Unwrap() error { return e.kind }

func (r Remote) do(ctx context.Context, into any, method string, path ...string) error {
	at, now := strings.TrimRight(r.URL, "/"), time.Now()
	claims, err := strictjson.Marshal(jwt.New(at, now, now.Add(time.Minute)))
	if err != nil {
		return err
	}
	token, err := r.Signer.SignToken(tokenType, claims)
	if err != nil {
		return err
	}
	target := at + "/v1"
	for _, segment := range path {
		target += "/" + url.PathEscape(segment)
	}
	req, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := cmp.Or(r.Client, http.DefaultClient).Do(req)
	if err != nil {
		return remoteError{"the agent does not answer: " + err.Error(), api.ErrUnavailable}
	}
	defer resp.Body.Close()
	var p problem
	if resp.StatusCode != http.StatusOK {
		into = &p
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer)).Decode(into); err != nil {
		return remoteError{fmt.Sprintf("the answer, HTTP %d, is not an agent's; check the URL", resp.StatusCode), api.ErrUnavailable}
	}
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	for _, s := range statuses {
		if s.code == p.Code && s.status != http.StatusTooManyRequests {
			return remoteError{p.Detail, s.err}
		}
	}
	return remoteError{p.Detail, api.ErrUnavailable}
}
