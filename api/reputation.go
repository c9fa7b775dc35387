package api

import (
	"context"
	"net/url"

	"github.com/counterfoil/counterfoil/contracts"
)

// Rate gives 1 to 5 stars to the other party to a concluded agreement or
// contract. Where there are several, submit a [contracts.Rate] that names one.
func (c *Client) Rate(ctx context.Context, deal uint64, stars int, note string) (*Ack, error) {
	return c.Submit(ctx, contracts.Rate{Deal: deal, Stars: stars, Note: note})
}

// Reputation returns a member's ratings as a node lists them, with the score that
// the client has computed from them.
func (c *Client) Reputation(ctx context.Context, member string) (*contracts.Reputation, error) {
	told, err := get[contracts.Reputation](ctx, c, scanning, request{path: "/v1/reputations/" + url.PathEscape(member)})
	if err != nil {
		return nil, err
	}
	return new(contracts.NewReputation(member, told.Ratings, told.At)), nil
}

// Reputations returns every member's score by name, without the ratings.
func (c *Client) Reputations(ctx context.Context) ([]contracts.Reputation, error) {
	return list[contracts.Reputation](ctx, c, scanning, request{path: "/v1/reputations"})
}
