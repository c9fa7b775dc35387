package api

import (
	"context"
	"iter"
	"net/url"

	"github.com/counterfoil/counterfoil/contracts"
)

// Policies returns, on a node's word, the access policies in force: the
// consortium's and the caller's member's, or all for an auditor or a broker.
func (c *Client) Policies(ctx context.Context) ([]contracts.Policy, error) {
	var all []contracts.Policy
	for p, err := range pages[contracts.Policy](ctx, c, "/v1/policies", nil) {
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// PolicyHistory yields every version of a policy, oldest first, on a node's word.
// The owner is a member, or empty for the consortium.
func (c *Client) PolicyHistory(ctx context.Context, owner, name string) iter.Seq2[contracts.Policy, error] {
	return pages[contracts.Policy](ctx, c, "/v1/policies/"+url.PathEscape(name), url.Values{"owner": {owner}})
}
