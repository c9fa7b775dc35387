package federation_test

import (
	"context"
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/federation"
)

func ExampleStart() {
	var key *pki.Signer    // From keyfile.ReadSigner.
	var ledger *api.Client // From api.NewClient, with that key.
	l, err := federation.Start(context.Background(), federation.Config{
		Dir: "/var/lib/foil/link", Ledger: ledger, Signer: key, Home: tap.Broker{URL: "amqp://localhost"},
		Peers: []federation.Peer{
			{Member: "carrier", Broker: tap.Broker{URL: "amqps://factory@mq.carrier.example"}},
			{Member: "recycler", Via: []string{"carrier"}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	<-l.Done()
	log.Print(l.Close())
}

func ExampleVirtualTopics() {
	source := func(id string, terms ...string) contracts.Listed {
		return contracts.Listed{Listing: contracts.Listing{ID: id, Kind: contracts.ListSource, Terms: terms, Topics: []string{id + "/#"}}}
	}
	c := &catalogue.Catalogue{Member: "recycler", Listings: []contracts.Listed{ // From Client.Catalogue.
		source("carrier/loads", "waste"), source("factory/bins", "waste", "level"), source("recycler/skips", "level", "waste"),
	}}
	for _, v := range federation.VirtualTopics(c) {
		for _, s := range v.Sources {
			fmt.Println(v.Terms, s.Topics)
		}
	}
	// Output:
	// [level waste] [recycler/skips/#]
	// [level waste] [factory/bins/#]
}
