package contracts_test

import (
	"fmt"
	"log"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// An admin signs a statement, which any node's API will take, and a reader of
// the log finds out what it says.
func Example() {
	private, err := pki.GenerateKey("Ed25519")
	if err != nil {
		log.Fatal(err)
	}
	admin, err := pki.NewSigner(private)
	if err != nil {
		log.Fatal(err)
	}
	proposal := contracts.Propose{Change: contracts.Change{Suspend: "carrier"}, Note: "its admin key has leaked"}
	signed, err := contracts.Sign(admin, "plant/5f0c", proposal, time.Now().Add(10*time.Minute))
	if err != nil {
		log.Fatal(err)
	}

	statement, err := contracts.ReadStatement(signed)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(statement.Body.Type(), statement.Body.(contracts.Propose).Change)
	// Output: propose suspend carrier
}

func ExampleCode_Explain() {
	fmt.Println(contracts.CodeKeyTaken)
	fmt.Println(contracts.CodeKeyTaken.Explain())
	// Output:
	// key-taken
	// the key is already registered, and a key belongs to one subject for ever; make a new key
}
