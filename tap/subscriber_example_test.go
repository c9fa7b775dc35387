package tap_test

import (
	"context"
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/tap"
)

func ExamplePublisher() {
	ctx := context.Background()
	key, err := keyfile.ReadSigner("press.key", nil)
	if err != nil {
		log.Fatal(err)
	}
	p, err := tap.NewPublisher(ctx, tap.PublisherConfig{Broker: tap.Broker{URL: "amqp://localhost"}, Signer: key})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	if _, err := p.Publish(ctx, "factory/press/7", []byte(`{"bar":212}`)); err != nil {
		log.Print(err)
	}
}

func ExampleSubscriber() {
	ctx := context.Background()
	var ledger *api.Client // See api.NewClient.
	s, err := tap.Subscribe(ctx, tap.SubscriberConfig{
		Broker: tap.Broker{URL: "mqtt://localhost"}, Topics: []string{"factory/#"}, Ledger: ledger,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	log.Print(s.Receive(ctx, func(d *tap.Delivery) error {
		if d.OK() {
			fmt.Printf("%s says %q\n", d.Verdict.Subject, d.Payload)
		} else {
			log.Print(d.Reason)
		}
		return nil
	}))
}
