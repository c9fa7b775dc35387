package agent_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/tap/agent"
)

// With a broker, keys and clients added, the settings go to [agent.Start].
func ExampleReadConfig() {
	config, err := agent.ReadConfig("testdata/buyer.toml")
	if err != nil {
		log.Fatal(err)
	}
	need := config.Needs[0]
	fmt.Printf("%s: a round above %v, emptied below %v, bids for %v\n", need.Name, need.Trigger.Above, need.Trigger.Below, need.Deadline)
	// Output: collection: a round above 80, emptied below 40, bids for 5m0s
}
