package oidc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

const (
	// keepFor is how long the provider's documents stand in for it while it is down.
	keepFor = 24 * time.Hour
	// restAfterFailure is how long they do so without its being asked again, so that
	// a provider that hangs does not hold up every login.
	restAfterFailure = 30 * time.Second

	fetchesPerSecond, fetchBurst = 2, 10
)

// A transport carries every request to one provider, and holds each URL that the
// provider names to the issuer's standard.
type transport struct {
	base http.RoundTripper
	now  func() time.Time
	// fetches are paced, since any token with an unknown key id causes one.
	fetches *rate.Limiter

	mu     sync.Mutex
	copies map[string]document // by URL
	failed time.Time
}

// A document is the provider's description of itself, or its keys.
type document struct {
	body []byte
	at   time.Time
}

func newTransport(base http.RoundTripper, now func() time.Time) *transport {
	return &transport{base: base, now: now, fetches: rate.NewLimiter(fetchesPerSecond, fetchBurst), copies: map[string]document{}}
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !safe(r.URL) {
		return nil, errors.New("the provider named a URL that is not https")
	}
	if r.Method != http.MethodGet {
		return t.base.RoundTrip(r)
	}
	t.mu.Lock()
	kept, have := t.copies[r.URL.String()]
	have = have && t.now().Sub(kept.at) < keepFor
	resting := t.now().Sub(t.failed) < restAfterFailure
	t.mu.Unlock()
	if !have || !resting {
		response, err := t.fetch(r)
		if err == nil || !have {
			return response, err
		}
		t.mu.Lock()
		t.failed = t.now()
		t.mu.Unlock()
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(kept.body)), Request: r,
	}, nil
}

// fetch returns a document, which it keeps, or a redirect.
func (t *transport) fetch(r *http.Request) (*http.Response, error) {
	if err := t.fetches.Wait(r.Context()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), fetchTimeout)
	defer cancel()
	response, err := t.base.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	body, err := textfile.ReadAll(response.Body, maxFile)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	switch {
	case response.StatusCode/100 == 3:
		return response, nil
	// A proxy before a provider that is down may serve a page of its own.
	case response.StatusCode != http.StatusOK || !json.Valid(body):
		return nil, fmt.Errorf("the answer, with the status %d, is not the provider's JSON", response.StatusCode)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.copies[r.URL.String()] = document{body, t.now()}
	return response, nil
}
