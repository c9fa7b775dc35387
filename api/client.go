// Package api is the Go client of a Counterfoil ledger, and the types that its
// HTTP API returns. docs/api.md describes the API for other languages.
//
// The client believes only its trust file. Acknowledgements, receipts, verdicts
// and the owner of a key are proved against it before they are returned; a node
// whose proof fails is passed over like one that is down. Absence cannot be
// proved, so a "no" is returned only after every node has been asked. Lists,
// reports and the current status of a key are the word of the node that answered.
package api

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/pki"
)

// Config says how to reach a ledger and as whom.
type Config struct {
	// URLs are nodes of one ledger, in order of preference.
	URLs []string
	// Signer is a registered key. It signs access tokens and statements.
	Signer *pki.Signer
	Trust  *receipt.Trust
	// TLS may add private roots and a client certificate.
	TLS *tls.Config
	// AllowPlainHTTP permits http URLs that are not loopback. Whoever is on the
	// path can then read with the caller's tokens, and lie about keys' status.
	AllowPlainHTTP bool
}

// A Client talks to a ledger. It is safe for concurrent use.
type Client struct {
	nodes    []*node
	signer   *pki.Signer
	trust    *receipt.Trust
	verifier *receipt.Verifier
	http     *http.Client

	preferred atomic.Int64  // the node that last gave a good answer
	provedTo  atomic.Uint64 // the largest log size seen under a quorum's signatures

	tokenMu sync.Mutex
	token   string
	issued  time.Time
}

type node struct {
	url         string
	pausedUntil atomic.Pointer[pause]
}

// NewClient checks the configuration. It does not contact any node.
func NewClient(cfg Config) (*Client, error) {
	switch {
	case len(cfg.URLs) == 0:
		return nil, errors.New("the client needs the URL of at least one node")
	case cfg.Signer == nil:
		return nil, errors.New("the client needs a registered key to sign with")
	case cfg.Trust == nil:
		return nil, errors.New("the client needs the ledger's trust file")
	}
	c := &Client{signer: cfg.Signer, trust: cfg.Trust, verifier: receipt.NewVerifier(cfg.Trust), http: newHTTPClient(cfg.TLS)}
	for _, raw := range cfg.URLs {
		base, err := checkURL(strings.TrimSpace(raw), cfg.AllowPlainHTTP)
		if err != nil {
			return nil, err
		}
		c.nodes = append(c.nodes, &node{url: base})
	}
	return c, nil
}

func checkURL(raw string, allowPlain bool) (string, error) {
	if strings.Contains(raw, "@") {
		return "", errors.New("a node's URL takes no user or password; the key identifies the caller")
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", fmt.Errorf("%.200q is not a node's URL; write it as https://host:port", raw)
	case u.RawQuery != "" || u.ForceQuery || u.Fragment != "":
		return "", fmt.Errorf("the node's URL %.200q must have no query or fragment", raw)
	case u.Scheme == "http" && !allowPlain && !loopback.Is(u.Hostname()):
		return "", fmt.Errorf("%s is plain HTTP to another machine; use https, or allow plain HTTP if the network is trusted", u)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		// A redirect would let a node aim the caller's requests anywhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			DialContext:            (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			TLSClientConfig:        config.Clone(),
			TLSHandshakeTimeout:    10 * time.Second,
			ForceAttemptHTTP2:      true,
			HTTP2:                  &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
			MaxIdleConnsPerHost:    64,
			IdleConnTimeout:        time.Minute,
			MaxResponseHeaderBytes: 32 << 10,
			DisableCompression:     true,
		},
	}
}

// Ledger returns the name of the ledger in the trust file.
func (c *Client) Ledger() string { return c.trust.Ledger() }

// Close releases idle connections. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// accessToken returns a token with at least half of its life left.
func (c *Client) accessToken() (string, error) {
	c.tokenMu.Lock()
	defer c.tokenMu.Unlock()
	// Nodes go by the wall clock, which may step, and runs on while a machine sleeps.
	now := time.Now().Round(0)
	if age := now.Sub(c.issued); age >= 0 && age < wire.MaxTokenLife/2 {
		return c.token, nil
	}
	claims, err := json.Marshal(map[string]any{"aud": c.Ledger(), "iat": now.Unix(), "exp": now.Add(wire.MaxTokenLife).Unix()})
	if err != nil {
		return "", err
	}
	token, err := c.signer.SignToken(pki.TypeAccess, claims)
	if err != nil {
		return "", fmt.Errorf("signing an access token: %w", err)
	}
	c.token, c.issued = token, now
	return token, nil
}

// noteSize records a log size that a quorum has been seen to sign.
func (c *Client) noteSize(size uint64) {
	for {
		if old := c.provedTo.Load(); size <= old || c.provedTo.CompareAndSwap(old, size) {
			return
		}
	}
}
