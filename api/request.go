package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
)

// maxResponse bounds what a node can make the client hold.
const maxResponse = 32 << 20

// A request is sent, byte for byte, to as many nodes as it takes.
type request struct {
	path  string
	query url.Values
	// mediaType is set for a POST.
	mediaType string
	body      []byte
	// anyAge accepts an answer from a node that is behind what the client has seen.
	anyAge bool
}

func postJSON(path string, value any) (request, error) {
	body, err := json.Marshal(value)
	return request{path: path, mediaType: "application/json", body: body}, err
}

// send returns one node's response, whatever its status.
func (c *Client) send(ctx context.Context, n *node, r request) (*http.Response, error) {
	method, target := http.MethodGet, n.url+r.path
	if r.mediaType != "" {
		method = http.MethodPost
	}
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	token, err := c.accessToken()
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	if r.mediaType != "" {
		req.Header.Set("Content-Type", r.mediaType)
		// Every request is safe to repeat. This tells net/http so and is not sent.
		req.Header["Idempotency-Key"] = nil
	}
	if size := c.provedTo.Load(); size > 0 && !r.anyAge {
		req.Header.Set(wire.MinSizeHeader, strconv.FormatUint(size, 10))
	}
	resp, err := c.http.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the query may hold a digest
	}
	return resp, err
}

// A loggedRefusalError is a problem that comes with a receipt, as yet unchecked.
type loggedRefusalError struct {
	*Problem
	receipt wire.Receipt
}

func (e *loggedRefusalError) Unwrap() error { return e.Problem }

// open returns the body of a successful response, for the caller to close.
func (c *Client) open(ctx context.Context, n *node, r request) (io.ReadCloser, error) {
	if p := n.pausedUntil.Load(); p != nil && time.Now().Before(p.until) {
		return nil, p.problem
	}
	resp, err := c.send(ctx, n, r)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	body, err := readAll(resp.Body)
	if err != nil {
		return nil, err
	}
	problem, proof := readProblem(resp, body)
	if problem.Status == http.StatusTooManyRequests {
		problem.RetryAfter = max(problem.RetryAfter, time.Second)
	}
	if problem.RetryAfter > 0 && problem.Is(ErrUnavailable) {
		n.pausedUntil.Store(&pause{until: time.Now().Add(problem.RetryAfter), problem: problem})
	}
	if len(proof) > 0 {
		return nil, &loggedRefusalError{problem, proof}
	}
	return nil, problem
}

// A pause is a node's Retry-After. Until it ends, the node is not contacted.
type pause struct {
	until   time.Time
	problem *Problem
}

func (c *Client) fetch(ctx context.Context, n *node, r request) ([]byte, error) {
	body, err := c.open(ctx, n, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return readAll(body)
}

func readAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxResponse+1))
	if err == nil && len(data) > maxResponse {
		return nil, fmt.Errorf("the answer is larger than %d bytes", maxResponse)
	}
	return data, err
}

// fetchJSON passes over members that it does not know, which a newer node may add.
func fetchJSON[T any](ctx context.Context, c *Client, n *node, r request) (*T, error) {
	body, err := c.fetch(ctx, n, r)
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(body, value); err != nil {
		return nil, fmt.Errorf("the answer is unreadable: %w", err)
	}
	return value, nil
}

// get returns the first answer to a request that has nothing to prove.
func get[T any](ctx context.Context, c *Client, p pace, r request) (*T, error) {
	return ask(ctx, c, p, func(ctx context.Context, n *node) (*T, error) { return fetchJSON[T](ctx, c, n, r) })
}

func list[T any](ctx context.Context, c *Client, p pace, r request) ([]T, error) {
	answer, err := get[wire.List[T]](ctx, c, p, r)
	if err != nil {
		return nil, err
	}
	return answer.Items, nil
}
