package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/policy"
)

// SubjectHeader is where the service finds the caller's subject.
const SubjectHeader = "Foil-Subject"

// maxContext is the longest text that a policy is shown.
const maxContext = 1024

// An upstream is the one place that a Worker sends requests to.
type upstream struct {
	root *url.URL
	// transport uses no proxy, follows no redirect and decodes no body.
	transport *http.Transport
}

func newUpstream(to string, connections int) (*upstream, error) {
	root, err := url.Parse(strings.TrimRight(to, "/"))
	if err != nil || root.Host == "" || root.Scheme != "http" && root.Scheme != "https" || root.User != nil || strings.ContainsAny(to, "?#") {
		return nil, errors.New("the service's URL is like http://127.0.0.1:8080 or http://127.0.0.1:8080/api, with no user and no query")
	}
	return &upstream{root, &http.Transport{
		DisableCompression: true, MaxResponseHeaderBytes: 2 * maxHead, MaxIdleConnsPerHost: connections, IdleConnTimeout: time.Minute,
	}}, nil
}

// locate takes only the path and the query from the caller.
func (u *upstream) locate(target *url.URL) *url.URL {
	return &url.URL{
		Scheme: u.root.Scheme, Host: u.root.Host, Path: u.root.Path + target.Path, RawPath: u.root.EscapedPath() + target.EscapedPath(),
		RawQuery: target.RawQuery, ForceQuery: target.ForceQuery,
	}
}

// serve turns a request's payload into a response, whatever happens.
func (w *Worker) serve(ctx context.Context, key policy.Key, payload []byte) parcel {
	p, err := parseParcel(payload)
	if err != nil {
		return malformed(err)
	}
	method, target, err := parseRequestLine(p.line)
	switch {
	case err != nil:
		return malformed(err)
	case len(target.Path) > maxContext || len(method) > maxContext:
		return problem(http.StatusRequestURITooLong, "too-large", "the path and the method may each have %d bytes", maxContext)
	case ctx.Err() != nil:
		return problem(http.StatusGatewayTimeout, "no-worker", "the request's turn did not come within %v, so it did not run", w.config.Timeout)
	}
	request := api.AccessRequest{
		Subject: key.Subject, Action: api.ActionWrite, Kind: api.KindService, Resource: w.config.Service,
		Context: map[string]any{"method": method, "path": target.Path},
	}
	d := w.decide(ctx, key, request)
	w.recorder.Record(request, d)
	switch {
	case d.Code == api.DenyStale:
		return problem(http.StatusServiceUnavailable, "no-ledger", "%s", d.Reason)
	case !d.Permit:
		return problem(http.StatusForbidden, "denied", "%s", d.Reason)
	case len(p.body) > w.config.MaxBody:
		return largeRequest(w.config.MaxBody)
	}
	r, err := http.NewRequestWithContext(ctx, method, w.upstream.root.String(), bytes.NewReader(p.body))
	if err != nil {
		return malformed(err)
	}
	r.URL, r.Header = w.upstream.locate(target), endToEnd(p.header)
	r.Header.Set(SubjectHeader, key.Subject)
	if r.Header["User-Agent"] == nil {
		r.Header["User-Agent"] = []string{""} // Or net/http gives its own.
	}
	return w.forward(r)
}

// decide is the policy's answer, less the permits whose terms a tunnel cannot keep.
func (w *Worker) decide(ctx context.Context, key policy.Key, request api.AccessRequest) api.Decision {
	d := w.facts.Decide(ctx, request)
	deny := func(code, reason string) api.Decision {
		return api.Decision{Code: code, Reason: reason, Agreement: d.Agreement, Contract: d.Contract, Policy: d.Policy}
	}
	switch {
	case key.Unusable != nil:
		return deny("bad-key", key.Unusable.Error())
	case d.Permit && d.Obligations.Condition != nil:
		return deny("condition", "a policy sets a condition on readings, and a tunnel has none")
	case !d.Permit || d.Agreement == 0:
		return d
	}
	switch metered, err := w.rights.Metered(ctx, d.Agreement); {
	case err != nil:
		w.config.Logger.Warn("cannot read an agreement's terms", "agreement", d.Agreement, "error", err)
		return deny(api.DenyStale, fmt.Sprintf("the terms of agreement %d cannot be read for now", d.Agreement))
	case metered:
		return deny("metered", fmt.Sprintf("agreement %d has a price or a quota, and a tunnel does not count calls", d.Agreement))
	}
	return d
}

// forward keeps the cause of a failure, which names the service's host, from the caller.
func (w *Worker) forward(r *http.Request) parcel {
	response, err := w.upstream.transport.RoundTrip(r)
	var body []byte
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode < http.StatusOK {
			return problem(http.StatusBadGateway, "bad-reply", "the service changed protocols, which a tunnel cannot carry")
		}
		body, err = readBody(response.Body, w.config.MaxBody)
	}
	switch {
	case errors.Is(err, errLargeBody):
		return largeResponse(w.config.MaxBody)
	case err != nil:
		w.config.Logger.Warn("the service did not answer", "error", err)
		return problem(http.StatusGatewayTimeout, "no-service", "%s is down, or did not answer within %v; the request may have run", w.config.Service, w.config.Timeout)
	}
	return parcel{strconv.Itoa(response.StatusCode), endToEnd(response.Header), body}
}
