package api

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

// Offer puts terms on the table and returns the offer's id. The other steps of an
// agreement are [contracts.Body] values for [Client.Submit].
func (c *Client) Offer(ctx context.Context, terms contracts.Terms) (id uint64, err error) {
	ack, err := c.Submit(ctx, contracts.Offer{Terms: terms})
	if err != nil {
		return 0, err
	}
	return ack.Index, nil
}

// Accept signs terms that the caller has read, and returns the agreement. The
// ledger refuses it unless they are exactly those pending under the id. A budget
// of zero takes the terms' own.
func (c *Client) Accept(ctx context.Context, id uint64, terms contracts.Terms, budget contracts.Credits) (*contracts.Agreement, error) {
	return c.answer(ctx, id, contracts.Accept{Agreement: id, Hash: terms.Hash(), Budget: budget})
}

// Counter answers an offer with other terms, and returns it as it then stands.
func (c *Client) Counter(ctx context.Context, id uint64, terms contracts.Terms) (*contracts.Agreement, error) {
	return c.answer(ctx, id, contracts.Counter{Agreement: id, Terms: terms})
}

// answer returns what came of a statement, which on an open offer has a new id.
func (c *Client) answer(ctx context.Context, id uint64, body contracts.Body) (*contracts.Agreement, error) {
	ack, err := c.Submit(ctx, body)
	if err != nil {
		return nil, err
	}
	a, err := c.Agreement(ctx, id)
	if err == nil && a.Consumer == "" {
		a, err = c.Agreement(ctx, ack.Index)
	}
	if err != nil {
		return nil, fmt.Errorf("it took effect in entry %d, but reading the result failed: %w", ack.Index, err)
	}
	return a, nil
}

// Agreement returns an offer or agreement that the caller may see. It is the
// node's word; [Client.ProveTerms] proves the terms.
func (c *Client) Agreement(ctx context.Context, id uint64) (*contracts.Agreement, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*contracts.Agreement, error) {
		a, err := fetchJSON[contracts.Agreement](ctx, c, n, request{path: fmt.Sprint("/v1/agreements/", id)})
		if err != nil {
			return nil, err
		}
		return a, checkAgreement(a, id)
	})
}

// checkAgreement holds an answer to the question, and to itself.
func checkAgreement(a *contracts.Agreement, id uint64) error {
	switch {
	case a.ID != id:
		return fmt.Errorf("the node was asked for agreement %d and answered with %d", id, a.ID)
	case a.Hash != a.Terms.Hash() || a.Provider != a.Terms.Provider():
		return fmt.Errorf("the node's agreement %d does not have the hash or the provider of its terms", id)
	}
	return nil
}

// Agreements yields the offers and agreements that the caller may see, oldest
// first. A party that is not empty narrows them to those that concern that member.
func (c *Client) Agreements(ctx context.Context, party string) iter.Seq2[contracts.Agreement, error] {
	query := url.Values{}
	if party != "" {
		query.Set("party", party)
	}
	return pages[contracts.Agreement](ctx, c, "/v1/agreements", query)
}

// AgreementReceipt returns the receipt that holds both sides' signatures on one
// version of an agreement's terms, having checked it against those terms.
func (c *Client) AgreementReceipt(ctx context.Context, id uint64, signed contracts.SignedTerms) (*receipt.Receipt, error) {
	r, err := c.ReceiptAt(ctx, signed.Entry)
	if err != nil {
		return nil, err
	}
	hash := [32]byte(signed.Terms.Hash())
	v := c.verifier.Verify(receipt.Message{Digest: &hash}, r)
	if v.Code != receipt.Verified || v.Agreement == nil || v.Agreement.ID != id || v.Agreement.Version != signed.Version {
		return nil, fmt.Errorf("entry %d does not prove these terms to be version %d of agreement %d: %s", signed.Entry, signed.Version, id, v.Reason)
	}
	return r, nil
}

// Books returns an agreement's statement of account, with everything behind it.
func (c *Client) Books(ctx context.Context, id uint64) (*contracts.Books, error) {
	for books := new(contracts.Books); ; {
		r := request{path: fmt.Sprint("/v1/agreements/", id, "/books"), query: url.Values{"from": {fmt.Sprint(books.Next)}}}
		page, err := ask(ctx, c, scanning, func(ctx context.Context, n *node) (*contracts.Books, error) {
			page, err := fetchJSON[contracts.Books](ctx, c, n, r)
			if err != nil {
				return nil, err
			}
			return page, checkAgreement(&page.Agreement, id)
		})
		if err != nil {
			return nil, err
		}
		if page.Next != 0 && page.Next <= books.Next {
			return nil, misreported("its pages do not advance")
		}
		if books.Extend(*page); books.Next == 0 {
			return books, nil
		}
	}
}

// Deliveries yields, in the order of the log, every sighting that names an
// agreement, whoever logged it and whether or not it was billed. The times are the
// ledger's, and a zero time sets no bound.
func (c *Client) Deliveries(ctx context.Context, id uint64, since, until time.Time) iter.Seq2[Entry, error] {
	return c.Query(ctx, Query{Kinds: []string{KindMessage}, Agreement: id, Since: since, Until: until})
}

// Accounts returns the caller's member's credits or, for an auditor, every member's.
func (c *Client) Accounts(ctx context.Context) ([]contracts.Account, error) {
	return list[contracts.Account](ctx, c, reading, request{path: "/v1/accounts"})
}

// WatchAgreements is [Client.WatchKeys] that also fills in [KeyChange.Agreements].
// When All is set, list the agreements again. Time alone sends no change, so act
// on an agreement's Starts and [contracts.Agreement.Ends] yourself.
func (c *Client) WatchAgreements(ctx context.Context, report func(KeyChange)) error {
	return c.watch(ctx, watch{client: c, report: report, agreements: true})
}

// maxInFlight lets many statements share each block.
const maxInFlight = 256

// SubmitAll submits statements that do not depend on each other, many at a time
// and in no order. After an error it starts no more. The acknowledgements match
// the bodies by position, and are nil for those not known to be logged.
func (c *Client) SubmitAll(ctx context.Context, bodies []contracts.Body) ([]*Ack, error) {
	acks := make([]*Ack, len(bodies))
	// Those under way keep ctx, so that one failure does not leave them in doubt.
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(maxInFlight)
	for i, body := range bodies {
		if failed.Err() != nil {
			break
		}
		group.Go(func() (err error) {
			if acks[i], err = c.Submit(ctx, body); err != nil {
				return fmt.Errorf("statement %d of %d: %w", i+1, len(bodies), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return acks, err
	}
	if len(acks) > 0 && acks[len(acks)-1] == nil {
		return acks, errors.Join(ErrUnavailable, ctx.Err())
	}
	return acks, nil
}
