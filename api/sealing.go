package api

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Proved is a statement that took effect, read from its receipt.
type Proved[B contracts.Body] struct {
	Body  B
	Index uint64
	Time  time.Time
	// Subject signed it.
	Subject string
}

// published fetches the receipt of a statement, and accepts it only if a subject of
// owner signed it and it is the one wanted. So no node can plant a key of its own.
func published[B contracts.Body](ctx context.Context, c *Client, owner string, r request, wanted func(B) bool) (*Proved[B], error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*Proved[B], error) {
		file, err := c.fetch(ctx, n, r)
		if err != nil {
			return nil, err
		}
		proof, e, err := c.prove(ctx, n, file)
		if err != nil {
			return nil, err
		}
		if s := e.Statement; s != nil && contracts.Code(s.Outcome) == contracts.OK && topic.Owner(s.Subject) == owner {
			said, err := contracts.ReadStatement(s.JWS)
			if err != nil {
				return nil, fmt.Errorf("this program cannot read entry %d; upgrade it: %w", proof.Index, err)
			}
			if body, ok := said.Body.(B); ok && wanted(body) {
				return &Proved[B]{Body: body, Index: proof.Index, Time: e.Time, Subject: s.Subject}, nil
			}
		}
		return nil, fmt.Errorf("the node's receipt, of entry %d, is not of the statement by %s that was asked for", proof.Index, owner)
	})
}

func sealingPath(owner, rest string) string { return "/v1/sealing/" + url.PathEscape(owner) + rest }

func scopeQuery(s contracts.SealScope) url.Values {
	if s.Agreement != 0 {
		return url.Values{"agreement": {strconv.FormatUint(s.Agreement, 10)}}
	}
	return url.Values{"group": {s.Group}}
}

func epochQuery(s contracts.SealScope, epoch uint64) url.Values {
	query := scopeQuery(s)
	query.Set("epoch", strconv.FormatUint(epoch, 10))
	return query
}

// Authority returns a member's public sealing parameters. That the member published
// them is proved; that they are its newest is the node's word.
func (c *Client) Authority(ctx context.Context, member string) (*Proved[contracts.PublishAuthority], error) {
	return published(ctx, c, member, request{path: sealingPath(member, "/authority")}, func(contracts.PublishAuthority) bool { return true })
}

// DataKey returns, proved, a wrapped data key. Any member that knows the id may ask.
func (c *Client) DataKey(ctx context.Context, owner string, id contracts.DataKeyID) (*Proved[contracts.PublishDataKey], error) {
	r := request{path: sealingPath(owner, "/data-keys/"+id.String())}
	return published(ctx, c, owner, r, func(k contracts.PublishDataKey) bool { return k.ID == id })
}

// IssuedKey returns, proved, the attribute key that an owner last sent to a
// registered key for an epoch. It is for the owner, the recipient's member and auditors.
func (c *Client) IssuedKey(ctx context.Context, owner string, s contracts.SealScope, epoch uint64, to pki.KeyID) (*Proved[contracts.IssueKey], error) {
	r := request{path: sealingPath(owner, "/issued-keys/"+to.String()), query: epochQuery(s, epoch)}
	return published(ctx, c, owner, r, func(k contracts.IssueKey) bool { return k.SealScope == s && k.Epoch == epoch && k.Key == to })
}

// IssuedKeys returns, on a node's word and in log order, who holds an epoch: all of
// them for the owner and auditors, and for others their own member's subjects.
func (c *Client) IssuedKeys(ctx context.Context, owner string, s contracts.SealScope, epoch uint64) ([]contracts.IssuedKey, error) {
	var keys []contracts.IssuedKey
	for key, err := range pages[contracts.IssuedKey](ctx, c, sealingPath(owner, "/issued-keys"), epochQuery(s, epoch)) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// Epoch returns a scope's present epoch, on a node's word. A false one gains the
// node nothing lasting: the ledger takes a data key only for the true one.
func (c *Client) Epoch(ctx context.Context, owner string, s contracts.SealScope) (contracts.Epoch, error) {
	epoch, err := get[contracts.Epoch](ctx, c, reading, request{path: sealingPath(owner, "/epoch"), query: scopeQuery(s)})
	if err != nil {
		return contracts.Epoch{}, err
	}
	return *epoch, nil
}
