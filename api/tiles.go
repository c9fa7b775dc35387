package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/chain/receipt"
)

// A Replica is one node's log, just as that node serves it. Unlike a [Client], it
// checks nothing and asks no other node, because its users are out to catch a lie.
// Package chain/audit does the checking.
type Replica struct {
	client *Client
	node   *node
}

// Replicas returns the client's nodes, in the order of [Config.URLs].
func (c *Client) Replicas() []*Replica {
	replicas := make([]*Replica, len(c.nodes))
	for i, n := range c.nodes {
		replicas[i] = &Replica{c, n}
	}
	return replicas
}

// String returns the node's URL.
func (r *Replica) String() string { return r.node.url }

// Checkpoint returns the signed note that the node says is its newest.
func (r *Replica) Checkpoint(ctx context.Context) ([]byte, error) {
	return r.fetch(ctx, "/checkpoint")
}

// Handovers returns the changes of validators that the node tells of.
func (r *Replica) Handovers(ctx context.Context) ([]receipt.Handover, error) {
	file, err := r.fetch(ctx, "/v1/trust")
	if err != nil {
		return nil, err
	}
	trust, err := receipt.ParseTrust(file)
	if err != nil {
		return nil, fmt.Errorf("the node's trust file is unreadable: %w", err)
	}
	return trust.Handovers(), nil
}

// Tile returns a C2SP tile of 1 to 256 hashes or, for level -1, a bundle of that
// many entries. Only auditors are given entries.
func (r *Replica) Tile(ctx context.Context, level int, index uint64, width int) ([]byte, error) {
	// C2SP's paths are the checksum database's without the height.
	path := strings.TrimPrefix(tlog.Tile{H: 8, L: level, N: int64(index), W: width}.Path(), "tile/8/")
	return r.fetch(ctx, "/tile/"+strings.Replace(path, "data/", "entries/", 1))
}

// fetch sits out rate limits. A refusal is a [*Problem], and silence is [ErrUnavailable].
func (r *Replica) fetch(ctx context.Context, path string) ([]byte, error) {
	for giveUp := time.Now().Add(pausePatience); ; {
		attempt, cancel := context.WithTimeout(ctx, reading.limit)
		body, err := r.client.fetch(attempt, r.node, request{path: path, anyAge: true})
		cancel()
		problem, refused := errors.AsType[*Problem](err)
		if err != nil && !refused {
			return nil, fmt.Errorf("%w: %s", ErrUnavailable, printable(err.Error()))
		}
		if !refused || problem.Status != http.StatusTooManyRequests || time.Now().After(giveUp) || !sleep(ctx, problem.RetryAfter) {
			return body, err
		}
	}
}

// Failed reports whether the node answered that it broke down on the request, as
// it does when its files are damaged. Asking it again is unlikely to help.
func (p *Problem) Failed() bool { return p.Status == http.StatusInternalServerError }

// Forbidden reports whether the node knows the caller, and keeps this from it.
func (p *Problem) Forbidden() bool { return p.Status == http.StatusForbidden }
