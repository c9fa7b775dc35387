package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
)

// listings returns the agent's entry in the white pages, and its wants and offers.
// A want leaves out what the requester would pay.
func (a *Agent) listings() []contracts.Listing {
	c := a.config
	self := contracts.Listing{ID: a.listingID(), Kind: contracts.ListAgent, Market: c.Market, Subject: a.subject}
	if len(c.Needs) > 0 {
		self.Sides = append(self.Sides, contracts.Requester)
	}
	if len(c.Offers) > 0 {
		self.Sides = append(self.Sides, contracts.Supplier)
	}
	all := []contracts.Listing{self}
	item := func(kind contracts.ListingKind, name, description string, terms []string) contracts.Listing {
		return contracts.Listing{ID: self.ID + "/" + name, Kind: kind, Market: c.Market, Subject: a.subject, Description: description, Terms: terms}
	}
	for _, n := range c.Needs {
		all = append(all, item(contracts.ListWant, n.Name, n.Description, n.Terms))
	}
	for _, o := range c.Offers {
		l := item(contracts.ListOffer, o.Name, o.Description, o.Terms)
		if l.Price = &o.Price; len(o.Topics) > 0 {
			l.Unit = "message"
		}
		if o.Delivery.Duration > 0 {
			l.DeliverySeconds = new(o.Delivery.seconds())
		}
		all = append(all, l)
	}
	return all
}

// listingID holds the market, since a subject may run an agent in each of several.
func (a *Agent) listingID() string {
	return a.subject + "/" + strings.ReplaceAll(a.config.Market, "/", ":")
}

// list brings the catalogue level with the settings.
func (a *Agent) list(ctx context.Context) error {
	now, err := a.config.Ledger.Catalogue(ctx)
	if err != nil {
		return err
	}
	wanted := a.listings()
	var changes []contracts.Body
	for _, l := range now.Listings {
		if strings.HasPrefix(l.ID, a.listingID()+"/") && !slices.ContainsFunc(wanted, func(w contracts.Listing) bool { return w.ID == l.ID }) {
			changes = append(changes, contracts.WithdrawListing{ID: l.ID})
		}
	}
	for _, l := range wanted {
		if listed, _ := now.Listing(l.ID); !listed.Same(l) {
			changes = append(changes, contracts.PublishListing{Listing: l})
		}
	}
	for _, change := range changes {
		if _, err := a.config.Ledger.Submit(ctx, change); err != nil {
			return fmt.Errorf("listing the agent in the catalogue: %w", err)
		}
	}
	return nil
}
