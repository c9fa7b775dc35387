package chain_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/counterfoil/counterfoil/networks"
)

// A program that holds a node reads its log without the HTTP API.
func Example() {
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ledger, err := networks.StartLocal(context.Background(), networks.LocalConfig{Dir: dir, Validators: 1})
	if err != nil {
		log.Panic(err)
	}
	defer ledger.Close()

	node := ledger.Node(0)
	for logged, err := range node.Entries(0, 3) {
		if err != nil {
			log.Panic(err)
		}
		facts, err := node.Facts(logged)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(logged.Index, facts.Kind)
	}
	// Output:
	// 0 genesis
	// 1 key
	// 2 key
}
