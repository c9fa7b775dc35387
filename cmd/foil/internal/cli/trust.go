package cli

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
)

type trustCmd struct {
	Format  string `enum:"json,tlog-policy,fingerprint" default:"json" help:"One of: ${enum}."`
	Offline bool   `xor:"how" help:"Ask no node: print the file as it is."`
	Update  bool   `xor:"how" help:"Write the extended file over the one in hand, and print what it now holds."`
}

func (*trustCmd) Help() string {
	return `Each change of validators is checked against the file in hand before it is added. An extended file refuses a history forged by validators that have retired.

Example:

	foil trust --update
	foil trust --format tlog-policy > policy.txt`
}

func (c *trustCmd) Run(a *app) error {
	trust, err := a.trust()
	if err != nil {
		return err
	}
	switch {
	case c.Offline:
	case len(a.urls()) == 0 && !c.Update:
		a.sayf("no node is named in --url or FOIL_URL, so this is the file in hand, not extended")
	default:
		client, err := a.client()
		if err != nil {
			return err
		}
		if trust, err = client.Trust(a.context()); err != nil {
			return err
		}
	}
	switch {
	case c.Update:
		return updateTrust(a, trust)
	case c.Format == "fingerprint":
		return a.result(trustSummary(trust), "%s", trust.Fingerprint())
	case c.Format == "tlog-policy":
		return a.printDocument(c.Format, trust.Policy())
	}
	return a.printDocument(c.Format, trust.Marshal())
}

func trustSummary(t *receipt.Trust) map[string]any {
	return map[string]any{"ledger": t.Ledger(), "fingerprint": t.Fingerprint(), "handovers": len(t.Handovers())}
}

// updateTrust exists because `foil trust > FILE` empties FILE before it is read.
func updateTrust(a *app, extended *receipt.Trust) error {
	if a.Trust == "-" {
		return errors.New("--update needs --trust to name a file")
	}
	path, err := filepath.EvalSymlinks(a.Trust)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := disk.Replace(path, extended.Marshal(), info.Mode().Perm()); err != nil {
		return err
	}
	return a.result(trustSummary(extended), "%s holds %s of %s", a.Trust, counted(len(extended.Handovers()), "handover"), extended.Ledger())
}
