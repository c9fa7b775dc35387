package networks_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/networks"
)

func ExampleStartLocal() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	local, err := networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer local.Close()
	client, err := local.Client("factory")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	body := []byte(`{"fill":0.82}`)
	if _, err := client.Log(ctx, entry.Sighting("factory/bins/7", body, "", time.Now())); err != nil {
		log.Fatal(err)
	}
	verdict, err := client.Verify(ctx, receipt.Message{Body: body})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(verdict.OK(), verdict.Topic)
	// Output: true factory/bins/7
}
