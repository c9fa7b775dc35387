package main

import (
	"os"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

func init() {
	// needfile PATH PACKAGE is need for a file that is not a program.
	scriptCommands["needfile"] = func(ts *testscript.TestScript, negated bool, args []string) {
		scriptUsage(ts, !negated && len(args) == 2, "needfile PATH DEBIAN-PACKAGE")
		if _, err := os.Stat(args[0]); err != nil {
			testneed.Missing(scriptOf(ts).t, args[0], args[1])
		}
	}
}
