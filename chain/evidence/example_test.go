package evidence_test

import (
	"fmt"
	"log"
	"os"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

func Example() {
	file, err := os.ReadFile("testdata/v1/bundle.trust")
	if err != nil {
		log.Fatal(err)
	}
	trust, err := receipt.ParseTrust(file)
	if err != nil {
		log.Fatal(err)
	}
	summary, err := evidence.Verify(os.DirFS("testdata/v1/bundle"), trust)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Entries, "entries on", summary.Selection.Topic)
	fmt.Println(summary.Completeness())
	// Output:
	// 10 entries on factory/bins/#
	// proved: the ledger has no other entry that meets the conditions, and can never have one
}
