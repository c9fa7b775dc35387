package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/counterfoil/counterfoil/contracts"
)

type versionCmd struct{}

func (versionCmd) Help() string {
	return `Also prints the newest version of the ledger's rules that this program knows.

Example:

	foil version --json`
}

func (versionCmd) Run(a *app) error {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	return a.result(map[string]any{"version": version, "rules": contracts.Version, "go": runtime.Version()},
		"foil %s, rules version %d, %s", version, contracts.Version, runtime.Version())
}
