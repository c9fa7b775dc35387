package api

import (
	"context"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// ProveTerms checks against receipts that an agreement's signed terms, and any
// that await an answer, were put forward under its id. That they are the newest is
// the node's word, and so are the terms of an offer that was rejected or withdrawn.
func (c *Client) ProveTerms(ctx context.Context, a *contracts.Agreement) error {
	if a.Version != 0 {
		if _, err := c.AgreementReceipt(ctx, a.ID, contracts.SignedTerms{Version: a.Version, Entry: a.Entry, Terms: a.Terms}); err != nil {
			return err
		}
	}
	shown, pending := a.Proposed()
	switch {
	case !pending && a.Version == 0 && a.Dropped != contracts.AgreementRejected && a.Dropped != contracts.AgreementWithdrawn:
		return misreported("offer %d is neither pending nor dropped", a.ID)
	case !pending:
		return nil
	case (a.Pending.Amendment != nil) != (a.Version != 0):
		return misreported("agreement %d has the wrong kind of pending terms", a.ID)
	}
	terms, err := c.proposed(ctx, a)
	if err == nil && terms.Hash() != shown.Hash() {
		return misreported("entry %d proposes other terms", a.Pending.Index)
	}
	return err
}

// proposed returns the terms in the statement that a.Pending names.
func (c *Client) proposed(ctx context.Context, a *contracts.Agreement) (contracts.Terms, error) {
	index := a.Pending.Index
	body, _, err := provedBody[contracts.Body](ctx, c, index)
	if err != nil {
		return contracts.Terms{}, err
	}
	switch b := body.(type) {
	case contracts.Offer:
		if a.Version == 0 && index == a.ID && a.Offer == 0 {
			return b.Terms, nil
		}
		if a.Version == 0 && index == a.Offer {
			return b.Terms, c.proveBranch(ctx, a)
		}
	case contracts.Counter:
		// Nothing but an offer may pass for one, as that is accepted without a hash.
		if a.Version == 0 && index != a.Offer && (b.Agreement == a.ID || index == a.ID && a.Offer != 0 && b.Agreement == a.Offer) {
			return b.Terms, nil
		}
	case contracts.Amend:
		if a.Version != 0 && b.Agreement == a.ID {
			return b.Terms, nil
		}
	}
	return contracts.Terms{}, misreported("entry %d proposes no terms for agreement %d", index, a.ID)
}

// proveBranch checks that an agreement began as its consumer's answer to a.Offer.
func (c *Client) proveBranch(ctx context.Context, a *contracts.Agreement) error {
	body, e, err := provedBody[contracts.Body](ctx, c, a.ID)
	if err != nil {
		return err
	}
	switch answered, _ := contracts.AgreementOf(body); body.(type) {
	case contracts.Accept, contracts.Counter:
		if answered == a.Offer && topic.Owner(e.Statement.Subject) == a.Consumer {
			return nil
		}
	}
	return misreported("entry %d is not the answer of %s to offer %d", a.ID, a.Consumer, a.Offer)
}

// Answer returns the newest agreement that a member has begun on an open offer, or
// nil if there is none. That it answers this offer is proved.
func (c *Client) Answer(ctx context.Context, offer uint64, member string) (newest *contracts.Agreement, _ error) {
	for a, err := range c.Agreements(ctx, member) {
		if err != nil {
			return nil, err
		}
		if a.Offer == offer && a.Consumer == member {
			newest = &a
		}
	}
	if newest == nil {
		return nil, nil
	}
	if err := c.proveBranch(ctx, newest); err != nil {
		return nil, err
	}
	return newest, nil
}
