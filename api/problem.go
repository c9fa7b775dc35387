package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

var (
	// ErrNotFound means that no node which answered has what was asked for.
	ErrNotFound = errors.New("not found")
	// ErrDenied means that the caller's key is not accepted, or may not do this.
	ErrDenied = errors.New("denied")
	// ErrUnavailable means that there was no answer to rely on, and that trying
	// again may help. A write that ends this way may still be logged.
	ErrUnavailable = errors.New("the ledger is unavailable")
)

// A Problem is a node's refusal of a request (RFC 9457). It is that node's word
// and proves nothing. Where it reports a refusal by the rules, it wraps a
// [contracts.Refusal].
type Problem struct { //nolint:errname // RFC 9457's name for it
	// Status is the HTTP status.
	Status int
	// Code is a stable name, listed in docs/api.md.
	Code   string
	Detail string
	// RetryAfter is how long the node asked to be left alone.
	RetryAfter time.Duration
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%s)", p.Detail, p.Code) }

// Is matches [ErrNotFound], [ErrDenied] and [ErrUnavailable].
func (p *Problem) Is(target error) bool {
	switch target {
	case ErrNotFound:
		return p.Code == wire.NotFound
	case ErrDenied:
		return p.Status == http.StatusUnauthorized || p.Status == http.StatusForbidden
	case ErrUnavailable:
		return p.Status >= 500 || p.Status == http.StatusTooManyRequests || p.Status == http.StatusRequestTimeout
	}
	return false
}

// Unwrap returns the rules' refusal, if the problem is one.
func (p *Problem) Unwrap() error {
	if code, ok := contracts.ParseCode(p.Code); ok && code != contracts.OK && !p.Is(ErrUnavailable) {
		return &contracts.Refusal{Code: code, Reason: p.Detail}
	}
	return nil
}

// maxPause bounds Retry-After, so that one answer cannot shut a node out for good.
const maxPause = time.Minute

// readProblem interprets a response that is not a success. It also returns the
// receipt that comes with a logged refusal.
func readProblem(resp *http.Response, body []byte) (*Problem, wire.Receipt) {
	var w wire.Problem
	p := &Problem{Status: resp.StatusCode, RetryAfter: retryAfter(resp.Header.Get("Retry-After"))}
	if json.Unmarshal(body, &w) != nil || w.Code == "" {
		// A proxy's 404 or 403 says nothing about the ledger.
		p.Code = "not-a-node"
		p.Detail = fmt.Sprintf("the answer, HTTP %d %q, is not from a Counterfoil node; check the URL and its scheme",
			resp.StatusCode, clip(strings.TrimSpace(string(body)), 80))
		if p.Status != http.StatusTooManyRequests {
			p.Status = http.StatusBadGateway
		}
		return p, nil
	}
	p.Code, p.Detail = printable(clip(w.Code, 64)), printable(clip(w.Detail, 2000))
	return p, w.Receipt
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxPause)
	}
	if at, err := http.ParseTime(header); err == nil {
		return max(0, min(time.Until(at), maxPause))
	}
	return 0
}

func clip(s string, limit int) string { return s[:min(len(s), limit)] }

// printable keeps a node's text from steering the terminal that shows it.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}
