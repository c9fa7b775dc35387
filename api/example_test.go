package api_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

// must stands in for error handling.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	ledger := must(networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1}))
	defer ledger.Close()

	client := must(api.NewClient(api.Config{URLs: ledger.URLs(), Signer: ledger.Admin("factory"), Trust: ledger.Trust()}))
	defer client.Close()
	press := must(pki.NewSigner(must(pki.GenerateKey("EdDSA"))))
	must(client.RegisterKey(ctx, "factory/press", press))

	body := must(press.SignMessage(pki.MessageHeader{Topic: "factory/line", Run: pki.NewRunID(), Seq: 1}, []byte("21.5")))
	fmt.Println(must(client.Verify(ctx, receipt.Message{Body: body})))
	must(client.Log(ctx, entry.Sighting("factory/line", body, "", time.Now())))
	fmt.Println(must(client.Verify(ctx, receipt.Message{Body: body})))
	// Output:
	// not on the ledger: factory/press signed it, but no observer has logged it
	// verified: factory/press signed it for factory/line
}

func ExampleClient_Query() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	ledger := must(networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1}))
	defer ledger.Close()
	client := must(ledger.Client("factory"))
	for _, topic := range []string{"factory/press-7/heat", "factory/gate", "factory/press-8/heat"} {
		must(client.Log(ctx, entry.Sighting(topic, []byte("21.5"), "", time.Now())))
	}

	q := api.Query{Topic: "factory/+/heat", Newest: true}
	for e, err := range client.Query(ctx, q) {
		fmt.Println(must(e, err).Summary)
	}
	fmt.Println(must(client.Counts(ctx, q, api.Grouping{Step: "day"})).Count)
	// Output:
	// 4 bytes on factory/press-8/heat
	// 4 bytes on factory/press-7/heat
	// 2
}
