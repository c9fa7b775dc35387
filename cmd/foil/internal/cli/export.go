package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
)

type exportCmd struct {
	Out      string     `short:"o" required:"" type:"nonempty" placeholder:"DIR" help:"The folder to make. Never overwritten."`
	Complete bool       `help:"Prove that nothing is left out, by adding every entry of the period, whoever it concerns. For auditors."`
	Select   queryFlags `embed:""`
}

func (*exportCmd) Help() string {
	return `Selects entries as "foil query" does, and writes them with their proofs, the keys and agreements behind them and a report to read in a browser. foil-verify checks the folder with only the trust file.

Without --complete, each entry is proved, but that none is missing is only the node's word. With it, the folder also discloses all members' entries of the period.

Example:

	foil export --topic 'factory/#' --month 2026-03 --out march
	foil-verify march`
}

func (c *exportCmd) Run(a *app) (err error) {
	cfg := audit.ExportConfig{Dir: c.Out, Complete: c.Complete, Progress: a.progress("read")}
	if cfg.Query, err = c.Select.query(a); err != nil {
		return err
	}
	if cfg.Client, err = a.client(); err != nil {
		return err
	}
	if cfg.Trust, err = a.trust(); err != nil {
		return err
	}
	if !cfg.Query.Since.IsZero() || !cfg.Query.Until.IsZero() {
		a.sayf("%s", c.Select.Window.describe(cfg.Query))
	}
	summary, err := audit.Export(a.context(), cfg)
	if _, lied := errors.AsType[*audit.Fault](err); lied {
		return withStatus(statusNo, err)
	} else if c.Complete && errors.Is(err, api.ErrDenied) {
		return fmt.Errorf("%w\nwithout --complete, any member can export what it is party to", err)
	} else if err != nil {
		return err
	}
	if c.Complete {
		a.sayf("note: %s holds every member's entries of the period", filepath.Join(c.Out, evidence.RangeFile))
	} else if summary.Entries == 0 {
		a.sayf("warning: the bundle has no entries, and without --complete does not prove that there are none; %s", nothingSeen)
	}
	finding := offline.BundleFinding(summary)
	finding.Reason = fmt.Sprintf("wrote %s; its report is %s", c.Out, filepath.Join(c.Out, evidence.ReportFile))
	return finding.Print(a.stdout, a.JSON)
}
