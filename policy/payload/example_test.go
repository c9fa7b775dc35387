package payload_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/policy/payload"
)

func Example() {
	terms, err := termsfile.ParseRules([]byte(`
drop: [altitude]
replace: {city: {Istanbul: Turkey}}
`))
	if err != nil {
		log.Fatal(err)
	}
	rules, err := payload.Compile(terms)
	if err != nil {
		log.Fatal(err)
	}
	result, err := rules.Apply([]byte(`{"city":"Istanbul","temperature":21.50,"altitude":39}`), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", result.Payload)
	// Output: {"city":"Turkey","temperature":21.50}
}
