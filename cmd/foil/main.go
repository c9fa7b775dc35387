// Command foil runs, uses and audits a Counterfoil ledger. See docs/cli.md.
package main

import (
	"os"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
