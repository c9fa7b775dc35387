package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/contracts"
)

const problemType = "application/problem+json"

// A problemError is an answer other than success, in the form that huma writes.
type problemError struct {
	wire.Problem
	retryAfter time.Duration
}

func problem(status int, code, format string, args ...any) *problemError {
	return &problemError{Problem: wire.Problem{
		Type: "urn:counterfoil:problem:" + code, Title: http.StatusText(status), Status: status,
		Code: code, Detail: fmt.Sprintf(format, args...),
	}}
}

func badRequest(format string, args ...any) *problemError {
	return problem(http.StatusBadRequest, wire.BadRequest, format, args...)
}

func notFound(format string, args ...any) *problemError {
	return problem(http.StatusNotFound, wire.NotFound, format, args...)
}

func forbidden(format string, args ...any) *problemError {
	return problem(http.StatusForbidden, wire.Forbidden, format, args...)
}

func tooWide(format string, args ...any) *problemError {
	return problem(http.StatusUnprocessableEntity, wire.QueryTooWide, format, args...)
}

func tooLarge(limit int64) *problemError {
	return problem(http.StatusRequestEntityTooLarge, wire.RequestTooLarge, "this route takes a body of at most %d bytes", limit)
}

func unavailable(code, format string, args ...any) *problemError {
	return problem(http.StatusServiceUnavailable, code, format, args...)
}

func rateLimited(wait time.Duration, format string, args ...any) *problemError {
	p := problem(http.StatusTooManyRequests, wire.RateLimited, format, args...)
	p.retryAfter = max(wait, time.Second)
	return p
}

func (p *problemError) Error() string             { return p.Detail }
func (p *problemError) GetStatus() int            { return p.Status }
func (p *problemError) ContentType(string) string { return problemType }

func (p *problemError) GetHeaders() http.Header {
	h := http.Header{}
	if p.retryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil(p.retryAfter.Seconds()))))
	}
	if p.Status == http.StatusUnauthorized {
		h.Set("WWW-Authenticate", "Bearer")
	}
	return h
}

// refuse answers a request whose body will not be read.
func refuse(w http.ResponseWriter, p *problemError) {
	// net/http drains a small body before it answers, and must not wait long for it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * time.Second))
	for name, values := range p.GetHeaders() {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the caller has gone
}

// explain turns any error into a problem. What was not foreseen goes to the log
// and not to the caller, since it may name the node's files.
func (a *API) explain(ctx context.Context, r route, err error) *problemError {
	if p, ok := errors.AsType[*problemError](err); ok {
		return p
	}
	if refusal, ok := errors.AsType[*contracts.Refusal](err); ok {
		return refused(http.StatusUnprocessableEntity, refusal)
	}
	if q, ok := errors.AsType[*chain.NoQuorumError](err); ok {
		if q.CatchingUp {
			return unavailable(wire.Behind, "%v", q)
		}
		return unavailable(wire.NoQuorum, "%v", q)
	}
	switch {
	case errors.Is(err, chain.ErrNotFound):
		return notFound("the log does not reach that far")
	case errors.Is(err, chain.ErrBusy):
		return rateLimited(time.Second, "your member's share of the node's pool is full; send again once earlier writes are logged")
	case errors.Is(err, chain.ErrRebuilding):
		return unavailable(wire.Behind, "this node is rebuilding its index")
	case errors.Is(err, chain.ErrStopped), errors.Is(err, errDraining), ctx.Err() != nil, a.node.Err() != nil:
		return unavailable(wire.Stopping, "this node is stopping")
	}
	a.logger.Error("request failed", "operation", r.id, "error", err)
	return problem(http.StatusInternalServerError, wire.InternalError, "the node failed to answer; its log says why")
}

func refused(status int, r *contracts.Refusal) *problemError {
	reason := r.Reason
	if reason == "" {
		reason = r.Code.Explain()
	}
	return problem(status, r.Code.String(), "%s", reason)
}

// addCodes gives huma's own refusals the same form. It drops the values that
// they quote, which may be a whole message.
func addCodes(_ huma.Context, _ string, body any) (any, error) {
	e, ok := body.(*huma.ErrorModel)
	if !ok {
		return body, nil
	}
	code := wire.BadRequest
	switch {
	case e.Status == http.StatusRequestEntityTooLarge:
		code = wire.RequestTooLarge
	case e.Status == http.StatusRequestTimeout:
		code = wire.RequestTooSlow
	case e.Status >= 500:
		code = wire.InternalError
	}
	var faults []string
	for _, fault := range e.Errors[:min(len(e.Errors), 5)] {
		if fault != nil {
			faults = append(faults, fmt.Sprintf("%.80s: %.200s", fault.Location, fault.Message))
		}
	}
	if len(faults) == 0 {
		faults = []string{e.Detail}
	}
	return problem(e.Status, code, "%s", strings.Join(faults, "; ")), nil
}
