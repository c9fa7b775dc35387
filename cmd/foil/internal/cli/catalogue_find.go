package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
)

// searchFlags are those of both finding and matching.
type searchFlags struct {
	Member      string             `placeholder:"MEMBER" help:"Only this member's."`
	Market      string             `placeholder:"HOST/NAME" help:"Only this market's. Its host's vocabulary then counts too."`
	Near        string             `placeholder:"LAT,LON" help:"Only those with an area, and how far it is. Write --near=-33.9,18.4 if it begins with a minus."`
	Within      string             `placeholder:"DISTANCE" help:"At most this far from there, such as 500m or 20km."`
	Unit        string             `placeholder:"TEXT" help:"Only those priced in this unit, or not at all."`
	MaxPrice    *contracts.Credits `placeholder:"CREDITS" help:"Leave out those that state a higher price."`
	MaxDelivery *time.Duration     `placeholder:"DURATION" help:"Leave out those that state a longer time."`
}

var distanceSyntax = regexp.MustCompile(`^(?i)\s*(\d{1,9}(?:\.\d+)?)\s*(k?)m\s*$`)

// over returns s with the flags that are set in place of its own.
func (f searchFlags) over(s catalogue.Search) (catalogue.Search, error) {
	s.Member, s.Market, s.Unit = f.Member, cmp.Or(f.Market, s.Market), cmp.Or(f.Unit, s.Unit)
	s.MaxPrice, s.MaxDeliverySeconds = cmp.Or(f.MaxPrice, s.MaxPrice), cmp.Or(wholeSeconds(f.MaxDelivery), s.MaxDeliverySeconds)
	if f.Near != "" {
		point, err := catalogue.ParsePoint(f.Near)
		if err != nil {
			return s, fmt.Errorf("--near: %w", err)
		}
		s.Near = &point
	}
	if f.Within != "" {
		if parts := distanceSyntax.FindStringSubmatch(f.Within); parts != nil {
			if s.Within, _ = strconv.ParseFloat(parts[1], 64); parts[2] != "" { // The pattern admits only numbers.
				s.Within *= 1000
			}
		}
		if s.Within == 0 {
			return s, fmt.Errorf("--within %.40q must be a distance above zero with its unit, such as 500m or 2.5km", f.Within)
		}
	}
	return s, s.Check()
}

type catalogueFindCmd struct {
	Kind       string      `placeholder:"KIND" help:"agent, offer, want, source or interest."`
	Term       []string    `placeholder:"TERM" help:"Each must be met by a term that is the same, equivalent or narrower."`
	Broader    bool        `help:"Or by a broader one."`
	Subject    string      `placeholder:"SUBJECT" help:"Only this agent's or subscriber's."`
	Side       string      `placeholder:"SIDE" help:"Agents that are a requester, or a supplier."`
	EntityType []string    `placeholder:"TYPE" help:"Sources with any of these."`
	Attribute  []string    `placeholder:"NAME" help:"Sources with any of these."`
	Asset      string      `placeholder:"ID" help:"Sources about this."`
	Origin     string      `placeholder:"TEXT" help:"Sources of this origin."`
	Topic      string      `placeholder:"PATTERN" help:"Sources on this topic, or under this pattern."`
	Search     searchFlags `embed:""`
	Follow     bool        `short:"f" help:"Go on printing matches as they appear, until Ctrl-C."`
}

func (*catalogueFindCmd) Help() string {
	return `The closest in meaning come first, and then the nearest. The status is 1 if nothing matches.

Example:

	foil catalogue find --kind agent --side supplier`
}

func (c *catalogueFindCmd) Run(a *app) error {
	s, err := c.Search.over(catalogue.Search{
		Kind: contracts.ListingKind(c.Kind), Terms: c.Term, Broader: c.Broader, Subject: c.Subject, Side: c.Side,
		EntityTypes: c.EntityType, Attributes: c.Attribute, Asset: c.Asset, Origin: c.Origin, Topic: c.Topic,
	})
	if err != nil {
		return err
	}
	if c.Follow {
		return followMatches(a, s)
	}
	all, err := readCatalogue(a)
	if err != nil {
		return err
	}
	found := all.Find(s)
	var rows [][]string
	for _, f := range found {
		rows = append(rows, foundRow(f))
	}
	return printSome(a, found, "nothing that you may see matches", []string{"ID", "KIND", "MARKET", "TERMS", "DETAILS"}, rows)
}

// printSome prints a list, or ends with "no" if it is empty.
func printSome[T any](a *app, items []T, none string, heading []string, rows [][]string) (err error) {
	if a.JSON {
		err = a.printJSON(items)
	} else if len(items) > 0 {
		err = a.table(heading, rows)
	}
	if err == nil && len(items) == 0 {
		return withStatus(statusNo, errors.New(none))
	}
	return err
}

func followMatches(a *app, s catalogue.Search) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	// The watch sits out outages, so it would never report a mistyped URL.
	if _, err := client.Self(a.context()); err != nil {
		return err
	}
	err = client.WatchMatches(a.context(), s, func(f catalogue.Found) error {
		if a.JSON {
			return a.printJSONLine(f)
		}
		return a.table(nil, [][]string{foundRow(f)})
	})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func foundRow(f catalogue.Found) []string {
	details := slices.Concat([]string{f.Subject, priceText(f.Listing), deliveryText(f.Listing)}, f.Sides, f.EntityTypes, f.Topics)
	if f.Metres != nil {
		details = append(details, fmt.Sprintf("%.1f km away", *f.Metres/1000))
	}
	for _, m := range f.Matches {
		if m.Is != catalogue.Same {
			details = append(details, m.String())
		}
	}
	details = slices.DeleteFunc(details, func(detail string) bool { return detail == "" || detail == f.ID })
	return []string{f.ID, string(f.Kind), f.Market, strings.Join(f.Terms, ","), strings.Join(details, "; ")}
}

func priceText(l contracts.Listing) string {
	if l.Price == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%d credits per %s", *l.Price, l.Unit), " per ")
}

func deliveryText(l contracts.Listing) string {
	if l.DeliverySeconds == nil {
		return ""
	}
	return "within " + catalogue.Span(*l.DeliverySeconds)
}

type catalogueShowCmd struct {
	ID string `arg:"" help:"The listing's id."`
}

func (*catalogueShowCmd) Help() string {
	return `Its receipt is checked. That it is still current is the node's word.

Example:

	foil catalogue show recycler/steel`
}

func findListing(a *app, id string) (contracts.Listed, error) {
	all, err := readCatalogue(a)
	if err != nil {
		return contracts.Listed{}, err
	}
	l, found := all.Listing(id)
	if !found {
		return l, withStatus(statusNo, fmt.Errorf("there is no listing %s that you may see", id))
	}
	return l, nil
}

func (c *catalogueShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	l, err := findListing(a, c.ID)
	if err != nil {
		return err
	}
	if err := client.ProveListing(a.context(), l); err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(l)
	}
	var area []byte
	if l.Area != nil {
		if area, err = json.Marshal(catalogue.GeoJSON(*l.Area)); err != nil {
			return err
		}
	}
	list := func(items []string) string { return strings.Join(items, ", ") }
	return printFilled(a, [][]string{
		{string(l.Kind), l.ID}, {"description", l.Description}, {"market", l.Market}, {"subject", l.Subject}, {"sides", list(l.Sides)},
		{"terms", list(l.Terms)}, {"entity types", list(l.EntityTypes)}, {"attributes", list(l.Attributes)}, {"asset", l.Asset},
		{"origin", l.Origin}, {"endpoint", l.Endpoint}, {"topics", list(l.Topics)}, {"offers", strings.Trim(fmt.Sprint(l.Offers), "[]")},
		{"area", string(area)}, {"price", priceText(l.Listing)}, {"delivery", deliveryText(l.Listing)}, {"expires", stamp(l.Expires)},
		{"listed", fmt.Sprintf("by %s at %s, in entry %d", l.By, stamp(l.Time), l.Index)},
	})
}

// printFilled prints those of some names and values that have a value.
func printFilled(a *app, rows [][]string) error {
	return a.table(nil, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

type catalogueMatchCmd struct {
	Terms  []string    `arg:"" optional:"" name:"term" help:"What is needed."`
	Want   string      `placeholder:"ID" help:"Or a listed want, with its market, unit and limits."`
	Strict bool        `help:"Leave out offers that have only a broader term."`
	Search searchFlags `embed:""`

	Price      float64 `name:"price-weight" group:"Weights:" placeholder:"WEIGHT" help:"How much a low price counts."`
	Delivery   float64 `name:"delivery-weight" group:"Weights:" placeholder:"WEIGHT" help:"How much a short delivery time counts."`
	Reputation float64 `name:"reputation-weight" group:"Weights:" placeholder:"WEIGHT" help:"How much the supplier's score on the ledger counts."`
}

func (*catalogueMatchCmd) Help() string {
	return `Ranks other members' offers out of 100 points, which the weights share out. With no weights all three count equally, and otherwise one that is left out counts for nothing.

Example:

	foil catalogue match steel-scrap --price-weight 5 --delivery-weight 2 --reputation-weight 3`
}

func (c *catalogueMatchCmd) Run(a *app) error {
	if (c.Want == "") == (len(c.Terms) == 0) {
		return errors.New("give either terms or --want")
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	want := contracts.Listed{Listing: contracts.Listing{Kind: contracts.ListWant, Terms: c.Terms}}
	if c.Want != "" {
		if want, err = findListing(a, c.Want); err != nil {
			return err
		}
	}
	if want.Kind != contracts.ListWant {
		return fmt.Errorf("%s is of the kind %s, and not a want", c.Want, want.Kind)
	}
	s, err := c.Search.over(catalogue.SearchFor(want.Listing))
	if err != nil {
		return err
	}
	s.Broader = !c.Strict
	ranked, err := client.Suppliers(a.context(), s, catalogue.Weights{Price: c.Price, Delivery: c.Delivery, Reputation: c.Reputation})
	if err != nil {
		return err
	}
	if a.JSON || len(ranked) == 0 {
		return printSome(a, ranked, "no other member offers that; `foil catalogue vocabulary` shows which terms you relate", nil, nil)
	}
	for i, r := range ranked {
		a.printf("%d. %s: %.1f of 100", i+1, r.Offer.ID, r.Score)
		for _, m := range r.Offer.Matches {
			a.printf("   %s", m)
		}
		for _, reason := range r.Reasons {
			a.printf("   %s", reason)
		}
	}
	return nil
}
