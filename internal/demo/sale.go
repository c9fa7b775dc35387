package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

const (
	buyer     = "recycler"
	saleTerms = `
topics: [` + fillTopic + `]
to: ` + buyer + `
purpose: collection planning
duration: 30 days
price: 2
budget: 20
`
)

// A sale is the factory's agreement with the recycler. The factory is its observer.
type sale struct {
	*Demo
	recycler *api.Client
	id       uint64
}

func (d *Demo) sell(ctx context.Context) (err error) {
	s := &sale{Demo: d}
	if s.recycler, err = d.client(d.ledger.Admin(buyer)); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{s.issue, s.agree, s.deliver, s.settle, s.rate} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// issue has three of the four members vote the recycler some credits.
func (s *sale) issue(ctx context.Context) error {
	proposal, err := s.recycler.Submit(ctx, contracts.Propose{Change: contracts.Change{Issue: &contracts.Issue{Member: buyer, Credits: 100}}})
	if err != nil {
		return err
	}
	carrier, err := s.client(s.ledger.Admin("carrier"))
	if err != nil {
		return err
	}
	for _, voter := range []*api.Client{s.factory, carrier} {
		if _, err := voter.Submit(ctx, contracts.Vote{Proposal: proposal.Index, Approve: true}); err != nil {
			return err
		}
	}
	return nil
}

func (s *sale) agree(ctx context.Context) error {
	terms, err := termsfile.Parse([]byte(saleTerms), nil)
	if err != nil {
		return err
	}
	if s.id, err = s.factory.Offer(ctx, terms); err != nil {
		return err
	}
	a, err := s.recycler.Accept(ctx, s.id, terms, 0)
	if err != nil {
		return err
	}
	s.report("%s buys fill levels at %d credits each, with %d in escrow", a.Consumer, a.Terms.Price, a.Meter.Available)
	return nil
}

func (s *sale) deliver(ctx context.Context) error {
	var claims []entry.Claim
	for i, percent := range []int{91, 95, 3} {
		got, err := s.publish(ctx, percent, receipt.Verified)
		if err != nil {
			return err
		}
		m := entry.Sighting(fillTopic, got.Body, "", time.Now())
		m.Delivery, m.Agreement, m.Number = true, s.id, uint64(i+1)
		claims = append(claims, m)
	}
	if _, err := s.factory.Log(ctx, claims...); err != nil {
		return err
	}
	_, err := s.recycler.Submit(ctx, contracts.Acknowledge{Agreement: s.id, Ranges: []contracts.Range{{First: 1, Last: uint64(len(claims))}}})
	return err
}

// settle has both sides waive their waits, which would otherwise take days.
func (s *sale) settle(ctx context.Context) error {
	if _, err := s.recycler.Submit(ctx, contracts.Terminate{Agreement: s.id}); err != nil {
		return err
	}
	for _, party := range []*api.Client{s.recycler, s.factory} {
		if _, err := party.Submit(ctx, contracts.Close{Agreement: s.id, Waive: true}); err != nil {
			return err
		}
	}
	books, err := s.factory.Books(ctx, s.id)
	if err != nil {
		return err
	}
	accounts, err := s.factory.Accounts(ctx)
	if err != nil {
		return err
	}
	m, earned := books.Agreement.Meter, accounts[0].Balance
	if m.Billed != books.Acknowledged() || earned != books.Agreement.Terms.Price*contracts.Credits(m.Billed) || m.Available+m.Held != 0 {
		return fmt.Errorf("%w: %s has %d credits for %d deliveries, and the meter reads %+v", ErrWrong, owner, earned, books.Acknowledged(), m)
	}
	s.report("%d delivered, then %s: %s earns %d, %s gets %d back", m.Billed, books.Agreement.StateAt(books.Agreement.Since), owner, earned, buyer, m.Returned)
	return nil
}

func (s *sale) rate(ctx context.Context) error {
	var scores []int64
	for _, side := range []struct {
		rater *api.Client
		rated string
		stars int
	}{{s.recycler, owner, 5}, {s.factory, buyer, 4}} {
		if _, err := side.rater.Rate(ctx, s.id, side.stars, ""); err != nil {
			return err
		}
		r, err := side.rater.Reputation(ctx, side.rated)
		if err != nil {
			return err
		}
		if r.Count != 1 {
			return fmt.Errorf("%w: %s has %d ratings after one", ErrWrong, side.rated, r.Count)
		}
		scores = append(scores, r.Score)
	}
	s.report("both rate it: %s now scores %d of 1000, %s %d", owner, scores[0], buyer, scores[1])
	return nil
}
