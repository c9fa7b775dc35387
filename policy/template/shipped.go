package template

import _ "embed" // for the shipped templates

var (
	//go:embed shipped/authorisation.rego
	authorisation string
	//go:embed shipped/delivery.rego
	delivery string
)

// Shipped returns, by name, the templates that come with the program:
// "authorisation", a grant without payment, and "delivery", a sale with a penalty
// for lateness. Like any others, they need a vote before they can be used.
func Shipped() map[string]string {
	return map[string]string{"authorisation": authorisation, "delivery": delivery}
}
