package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

func (r *rig) say(member string, body contracts.Body) uint64 {
	return must(r.as(member).Submit(r.t.Context(), body)).Index
}

func offerOf(id, market, term string, price contracts.Credits) contracts.PublishListing {
	return contracts.PublishListing{Listing: contracts.Listing{ID: id, Kind: contracts.ListOffer, Market: market, Terms: []string{term}, Price: &price}}
}

func TestOutsidersSeeNothingOfAClosedMarket(t *testing.T) {
	r := newRig(t)
	const market = "factory/secret-market"
	first := r.say("factory", contracts.SetMarket{Market: market, Kind: contracts.MarketByInvitation, Broker: "amqps://secret.example", Invite: []string{"recycler"}})
	r.say("recycler", contracts.SetParticipant{Market: market, Member: "recycler", In: true})
	r.say("recycler", offerOf("recycler/secret-gone", market, "steel", 1))
	r.say("recycler", contracts.WithdrawListing{ID: "recycler/secret-gone"})
	r.say("recycler", offerOf("recycler/secret-offer", market, "steel", 1))
	last := r.say("recycler", contracts.PublishListing{Listing: contracts.Listing{
		ID: "recycler/secret-source", Kind: contracts.ListSource, Market: market, EntityTypes: []string{"Bin"}, Topics: []string{"recycler/bins"},
	}})
	r.say("factory", contracts.SetMarket{Market: "factory/known", Kind: contracts.MarketByRequest, Broker: "amqps://secret.example"})

	for _, path := range []string{"/v1/catalogue", "/v1/listings", "/v1/suppliers?term=steel", "/v1/markets", "/v1/entries", "/v1/facts", "/ngsi-ld/v1/csourceRegistrations"} {
		for member, inside := range map[string]bool{"factory": true, "auditor": true, "carrier": false} {
			if got := r.call(r.token(r.Admin(member)), path, nil); got.status != 200 || strings.Contains(string(got.body), "secret") != inside {
				t.Errorf("%s for %s: %d %s", path, member, got.status, got.body)
			}
		}
	}
	carrier := r.as("carrier")
	for index := first; index <= last; index++ {
		if _, err := carrier.ReceiptAt(t.Context(), index); err == nil {
			t.Errorf("an outsider got the receipt of entry %d", index)
		}
	}
	if markets := must(carrier.Catalogue(t.Context())).Markets; len(markets) != 1 || markets[0].ID != "factory/known" || markets[0].Participants != nil {
		t.Errorf("an outsider knows of %+v", markets)
	}
	probe := api.AccessRequest{Subject: "recycler", Action: "read", Resource: "carrier/markets/" + market + "/calls"}
	if _, err := carrier.Decide(t.Context(), probe); !errors.Is(err, api.ErrDenied) {
		t.Errorf("an outsider may ask who is in the market: %v", err)
	}
	// Anyone can name a market as its own, and must not learn of others' agreements so.
	prying := api.AccessRequest{Subject: "recycler", Action: "read", Resource: "factory/markets/carrier/none/calls"}
	if _, err := carrier.Decide(t.Context(), prying); !errors.Is(err, api.ErrDenied) {
		t.Errorf("a host may ask what one member has granted another: %v", err)
	}
	prying.Resource = "+/markets/" + market + "/calls"
	if d := must(r.as("factory").Decide(t.Context(), prying)); d.Code != api.PermitMarket {
		t.Errorf("the host is told %+v", d)
	}
	if d := must(r.as("recycler").Decide(t.Context(), probe)); d.Code != api.PermitMarket {
		t.Errorf("got %+v", d)
	}

	factory := r.as("factory")
	listed, _ := must(factory.Catalogue(t.Context())).Listing("recycler/secret-offer")
	must(0, factory.ProveListing(t.Context(), listed))
	if listed.Price = new(contracts.Credits(2)); factory.ProveListing(t.Context(), listed) == nil {
		t.Error("a listing with another price is proved")
	}
}

func TestWatchingTheCatalogue(t *testing.T) {
	r := newRig(t)
	r.say("recycler", offerOf("recycler/old", "", "metal", 1))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	told, ended := make(chan string, 100), make(chan error, 1)
	factory := r.as("factory")
	go func() {
		ended <- factory.WatchMatches(ctx, catalogue.Search{Terms: []string{"metal"}}, func(f catalogue.Found) error {
			told <- f.ID
			return nil
		})
	}()
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-told:
			if got != want {
				t.Fatalf("told of %s, want %s", got, want)
			}
		case err := <-ended:
			t.Fatalf("waiting for %s: %v", want, err)
		}
	}
	expect("recycler/old")
	r.say("carrier", offerOf("carrier/steel", "", "steel", 1))
	r.say("carrier", offerOf("carrier/new", "", "metal", 1))
	expect("carrier/new")
	r.say("factory", contracts.RelateTerms{Add: []contracts.Relation{{Term: "steel", Is: contracts.Narrower, To: "metal"}}})
	expect("carrier/steel")
	r.say("recycler", contracts.SetMarket{Market: "recycler/club", Kind: contracts.MarketByRequest})
	r.say("recycler", offerOf("recycler/inside", "recycler/club", "metal", 1))
	r.say("factory", contracts.SetParticipant{Market: "recycler/club", Member: "factory", In: true})
	r.say("recycler", offerOf("recycler/old", "", "metal", 2))
	expect("recycler/old")
	r.say("recycler", contracts.SetParticipant{Market: "recycler/club", Member: "factory", In: true})
	expect("recycler/inside")

	// Expiry writes nothing to the ledger, and is reported all the same.
	brief := offerOf("carrier/brief", "", "sand", 1)
	eventually(t, "a brief listing was in time", func() bool {
		brief.Expires = time.Now().Add(2 * time.Second)
		_, err := r.as("carrier").Submit(ctx, brief)
		return err == nil
	})
	gone := errors.New("gone")
	err := factory.WatchCatalogue(ctx, func(c *catalogue.Catalogue) error {
		if _, listed := c.Listing(brief.ID); listed {
			return nil
		}
		return gone
	})
	if !errors.Is(err, gone) || time.Now().Before(brief.Expires) {
		t.Errorf("the watch ended with %v", err)
	}

	suppliers := func() string {
		var answer wire.List[catalogue.Supplier]
		must(0, json.Unmarshal(r.call(r.token(r.Admin("factory")), "/v1/suppliers?term=metal&price=1&limit=3", nil).body, &answer))
		var ids []string
		for i, s := range must(factory.Suppliers(ctx, catalogue.Search{Terms: []string{"metal"}}, catalogue.Weights{Price: 1})) {
			if ids = append(ids, s.Offer.ID); i < 3 && answer.Items[i].Offer.ID != s.Offer.ID {
				t.Errorf("the node ranks %+v", answer.Items)
			}
		}
		return strings.Join(ids, " ")
	}
	if got := suppliers(); got != "carrier/new carrier/steel recycler/inside recycler/old" {
		t.Errorf("the suppliers are %s", got)
	}
	r.pass(contracts.Change{Suspend: "carrier"})
	if got := suppliers(); got != "recycler/inside recycler/old" {
		t.Errorf("with the carrier suspended, the suppliers are %s", got)
	}
	if cancel(); !errors.Is(<-ended, context.Canceled) || len(told) > 0 {
		t.Errorf("there were %d reports too many", len(told))
	}
}
