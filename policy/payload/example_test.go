package payload_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/payload"
)

func Example() {
	terms := contracts.Terms{Rules: []byte(`{"drop": ["altitude"], "replace": {"city": {"Istanbul": "Turkey"}}}`)}
	rules, err := payload.Compile(terms)
	if err != nil {
		log.Fatal(err)
	}
	result, err := rules.Apply(payload.Message{Payload: []byte(`{"city":"Istanbul","temperature":21.50,"altitude":39}`)}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", result.Payload)
	// Output: {"city":"Turkey","temperature":21.50}
}
