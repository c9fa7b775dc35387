package catalogue_test

import (
	"fmt"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
)

func ExampleRank() {
	bids := []catalogue.Bid{
		{ID: "cheap", Member: "carrier", Price: new(contracts.Credits(80)), DeliverySeconds: new(int64(7200)), Reputation: 200},
		{ID: "sound", Member: "recycler", Price: new(contracts.Credits(100)), DeliverySeconds: new(int64(3600)), Reputation: 800},
	}
	ranked, err := catalogue.Rank(bids, catalogue.Weights{Price: 2, Delivery: 1, Reputation: 1})
	if err != nil {
		panic(err)
	}
	for _, r := range ranked {
		fmt.Println(r.ID, r.Score)
		for _, reason := range r.Reasons {
			fmt.Println("-", reason)
		}
	}
	// Output:
	// sound 85
	// - price 40.0 of 50.0 (100 credits, against the best at 80 credits)
	// - delivery 25.0 of 25.0 (1h, the best)
	// - reputation 20.0 of 25.0 (recycler scores 800 of 1000)
	// cheap 67.5
	// - price 50.0 of 50.0 (80 credits, the best)
	// - delivery 12.5 of 25.0 (2h, against the best at 1h)
	// - reputation 5.0 of 25.0 (carrier scores 200 of 1000)
}
