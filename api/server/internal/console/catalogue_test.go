package console_test

import (
	"fmt"

	"github.com/counterfoil/counterfoil/contracts"
)

func (s *story) catalogue() {
	const market = "recycler/scrap"
	offer := func(id, market, term string, price contracts.Credits, days int64) contracts.Listing {
		return contracts.Listing{ID: id, Kind: contracts.ListOffer, Market: market, Terms: []string{term}, Price: &price, Unit: "tonne", DeliverySeconds: new(days * 86400), Description: "From " + s.text}
	}
	s.submit("recycler", contracts.SetMarket{Market: market, Kind: contracts.MarketByRequest, Description: "Scrap at " + s.text, Broker: "amqps://mq.scrap.example"})
	s.submit("factory", contracts.RelateTerms{Add: []contracts.Relation{{Term: "rebar", Is: contracts.Narrower, To: "steel"}}})
	for _, l := range []contracts.Listing{
		offer("recycler/steel", "", "steel", 100, 1), offer("carrier/rebar", "", "rebar", 80, 4), offer("recycler/members-only", market, "copper", 900, 2),
		{ID: "factory/steel", Kind: contracts.ListWant, Terms: []string{"steel"}, Unit: "tonne"},
		{
			ID: "factory/bins", Kind: contracts.ListSource, Terms: []string{"fill-level"}, EntityTypes: []string{"Bin"}, Origin: s.text, Topics: []string{s.topic},
			Offers: []uint64{s.active}, Area: &contracts.Area{Polygons: [][][]contracts.Point{{{{13e6, 52e6}, {14e6, 52e6}, {14e6, 52.5e6}, {13e6, 52e6}}}}},
		},
	} {
		s.listing = s.submit(l.Member(), contracts.PublishListing{Listing: l})
	}
}

func (s *story) walkTheCatalogue(b *tab) {
	b.visit(s.link(s.Admin("factory")))
	b.press("Catalogue")
	b.see("recycler/steel", "100 credits per tonne", "From "+markup)
	b.seeNo("members-only")
	b.press("More filters")
	b.fill("near", "51, 13.5\r")
	b.see("111.3 km away", "foil catalogue find --near '51, 13.5' --follow")
	b.seeNo("recycler/steel")
	b.press("factory/bins")
	b.see("1 polygon between 52, 13 and 52.5, 14", s.topic, fmt.Sprint("agreement ", s.active), "foil catalogue withdraw factory/bins")
	b.press(fmt.Sprint("entry ", s.listing))
	b.see("Proved in this browser", "publish-listing factory/bins (source)")
	b.press("factory/bins")
	b.see("Withdraw it")

	// The weights decide the order, and the page says why.
	first := func(id string) {
		b.await(settled + script(` && document.querySelector("tbody a").textContent === %s`, id))
	}
	b.open("catalogue/factory%2Fsteel")
	b.press("Rank suppliers")
	b.see("Delivery 33.3 of 33.3: 1d, the best", "rebar is narrower than steel", "Narrower than")
	first("recycler/steel")
	b.fill("price", "1\r")
	b.see("Price 80.0 of 100.0: 100 credits, against the best at 80 credits")
	first("carrier/rebar")

	b.press("Markets")
	b.press("recycler/scrap")
	b.see("foil market join recycler/scrap", "Closed, by request", "Scrap at "+markup, "shown only to its members")
	b.seeNo("members-only", "mq.scrap.example")
	for _, side := range []string{"factory", "recycler"} {
		s.submit(side, contracts.SetParticipant{Market: "recycler/scrap", Member: "factory", In: true})
	}
	b.open("markets/recycler%2Fscrap")
	b.see("recycler/members-only", "mq.scrap.example", "foil market leave recycler/scrap")
}
