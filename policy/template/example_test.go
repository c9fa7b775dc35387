package template_test

import (
	"fmt"

	"github.com/counterfoil/counterfoil/policy/template"
)

func Example() {
	const source = `package contract

outcome := {"accept": true, "state": {"total": total}} if {
	total := input.state.total + input.data.amount
}`
	e := template.New()
	outcome, _ := e.Evaluate(source, []byte(`{"state":{"total":40},"data":{"amount":2}}`))
	fmt.Println(string(outcome))
	_, err := e.Evaluate(source, []byte(`{"state":{"total":9223372036854775807},"data":{"amount":1}}`))
	fmt.Println(err)
	fmt.Println(e.Check("package contract\n\noutcome := input.data.items[i]"))
	// Output:
	// {"accept":true,"state":{"total":42}}
	// line 4: the result overflows 64 bits
	// line 3: i has no value here; assign it with := first, as iteration is not allowed
}
