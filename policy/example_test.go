package policy_test

import (
	"context"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy"
)

// An engine usually comes from [policy.Follow]. This one is given its facts.
func Example() {
	engine := policy.New(0)
	engine.Apply(&api.Facts{
		Whole: true, AsOf: time.Now(),
		Members:  []contracts.Member{{Name: "factory", Status: contracts.Active}, {Name: "recycler", Status: contracts.Active}},
		Subjects: []contracts.Subject{{Name: "recycler/sorter"}},
		Agreements: []api.AgreementFact{{Agreement: contracts.Agreement{
			ID: 42, Provider: "factory", Consumer: "recycler", Version: 1, Terms: contracts.Terms{Topics: []string{"factory/bins/#"}},
		}}},
	})
	for _, pattern := range []string{"factory/bins/+/fill", "factory/#"} {
		d := engine.Decide(context.Background(), api.AccessRequest{Subject: "recycler/sorter", Action: api.ActionRead, Resource: pattern})
		fmt.Println(d.Permit, d.Reason)
	}
	// Output:
	// true agreement 42 lets recycler read factory/bins/+/fill
	// false recycler has no agreement or contract with factory to read all of factory/#
}

func ExampleTry() {
	const source = `package access
deny contains "bin 7 is private" if matches("factory/bins/7/#")`
	d := policy.Try(context.Background(), "bins", source, false, policy.Scenario{
		AccessRequest: api.AccessRequest{Subject: "recycler", Action: api.ActionRead, Resource: "factory/bins/#"},
	})
	fmt.Println(d.Permit, d.Reason)
	// Output: false policy factory/bins@1: bin 7 is private
}
