package witness_test

import (
	"fmt"

	"github.com/counterfoil/counterfoil/chain/fabric/chaincode/witness"
)

// A Fabric application tells the chaincode's refusals from other failures by the peer's message.
func ExampleParseRefusal() {
	message := "the chaincode refuses (stale): there is no anchor 7"
	if refusal := witness.ParseRefusal(message); refusal != nil && refusal.Code == witness.Stale {
		fmt.Println("read again:", refusal.Detail)
	}
	// Output: read again: there is no anchor 7
}
