package tap_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/tap"
)

func ExampleTap() {
	var ledger *api.Client // From api.NewClient.
	t, err := tap.New(tap.Config{
		Dir:    "/var/lib/foil/tap",
		Ledger: ledger,
		Sources: []tap.Source{
			{URL: "amqp://tap@localhost", Password: os.Getenv("BROKER_PASSWORD"), Exchanges: []tap.Exchange{{Name: "amq.topic"}}},
			{URL: "mqtt://localhost:1884", Prefix: "factory/plant-2"},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := t.Run(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleSource_Validate() {
	source := tap.Source{URL: "mqtt://localhost", Prefix: "factory", Exclude: []string{"debug/#"}}
	fmt.Println(source.Validate())
	source.Exclude = []string{"factory/debug/#"}
	fmt.Println(source.Validate())
	// Output:
	// pattern "debug/#" selects nothing under this broker's prefix, factory: start the pattern with the prefix
	// <nil>
}
