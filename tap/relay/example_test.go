package relay_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

func ExampleStart() {
	var key *pki.Signer    // From keyfile.ReadSigner.
	var ledger *api.Client // From api.NewClient, with that key.
	r, err := relay.Start(context.Background(), relay.Config{
		Dir: "/var/lib/foil/relay", Ledger: ledger, Signer: key,
		Source:      tap.Broker{URL: "mqtt://localhost", Prefix: "factory"},
		Destination: tap.Broker{URL: "amqps://factory@shared.example"},
		Authority:   "/var/lib/foil/authority", Archive: 90 * 24 * time.Hour,
	})
	if err != nil {
		log.Fatal(err)
	}
	<-r.Done()
	log.Print(r.Close())
}

func ExampleReadDeadLetters() {
	for letter, err := range relay.ReadDeadLetters("testdata") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s %s: %s\n", letter.Agreement, letter.Body, letter.Code, letter.Reason)
	}
	// Output: 42 {"lat":"41.0082"} rules: round: lat: it is text, not a number
}
