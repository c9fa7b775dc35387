package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/template"
)

type auditCmd struct {
	Dir     string `type:"nonempty" placeholder:"DIR" help:"Keep progress here, to resume later and to notice a rollback."`
	Offline bool   `help:"With PATH: ask no node, even if FOIL_URL is set."`
	Path    string `arg:"" optional:"" type:"nonempty" help:"A stopped node's directory, a backup, or - for a backup on the standard input. The default is the first node that answers."`
}

func (*auditCmd) Help() string {
	return `Believes only the trust file. Checks every hash, signature and checkpoint, runs every rule again and compares the outcomes. The status is 0 if all is in order, and 1, with the first bad entry, if not.

Reading from a node needs a member with the role auditor. Files need only the trust file, and are not changed. The other nodes in FOIL_URL serve as witnesses, whose hashes narrow a fault down to one entry.

Example:

	foil audit
	foil audit --dir audit-state
	foil audit --trust trust.json ledger.tar`
}

func (c *auditCmd) Run(a *app) (err error) {
	if c.Offline && c.Path == "" {
		return errors.New("--offline needs a node's directory or a backup to audit")
	}
	if _, err := os.Stat(filepath.Join(c.Dir, "node.toml")); c.Dir != "" && err == nil {
		return fmt.Errorf("--dir is where the audit keeps its progress, and %s is a node's; to audit that node, leave out the word --dir", c.Dir)
	}
	cfg := audit.Config{Rules: contracts.Rules{Templates: template.New()}, Dir: c.Dir, Progress: a.progress("replayed")}
	if cfg.Trust, err = a.trust(); err != nil {
		return err
	}
	if c.Path == "" || !c.Offline && len(a.urls()) > 0 {
		client, err := a.client()
		if err != nil {
			return err
		}
		cfg.Nodes = audit.Sources(client.Replicas())
	}
	// From here on a signal must not leave temporary files behind.
	ctx := a.context()
	if c.Path != "" {
		if cfg.Copy, err = c.openCopy(a); errors.Is(err, chain.ErrDamaged) {
			return c.fail(a, &audit.Fault{Code: audit.Unreadable, Source: c.Path, Detail: err.Error()})
		} else if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cfg.Copy.Close()) }()
	}
	report, err := audit.Run(ctx, cfg)
	if fault, ok := errors.AsType[*audit.Fault](err); ok {
		return c.fail(a, fault)
	}
	switch {
	case errors.Is(err, api.ErrDenied):
		return fmt.Errorf("%w\nunder `foil dev`, use auditor.env; any member can run `foil monitor`, or audit its own node's directory or backup", err)
	case statusOf(err) == statusNoAnswer && c.Dir != "":
		return fmt.Errorf("%w\nrun the same command again to go on from here", err)
	case err != nil:
		return err
	}
	return printAudit(a, report)
}

func (c *auditCmd) openCopy(a *app) (*chain.Copy, error) {
	if c.Path == "-" {
		if err := a.takeStdin(c.Path); err != nil {
			return nil, err
		}
		return chain.OpenBackup("the standard input", a.stdin)
	}
	f, err := os.Open(c.Path)
	if err != nil {
		return nil, inFile(c.Path, errors.Unwrap(err))
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return chain.OpenCopy(c.Path)
	}
	return chain.OpenBackup(c.Path, f)
}

func (c *auditCmd) fail(a *app, f *audit.Fault) error {
	if a.JSON {
		return errors.Join(a.printJSON(f), errNo)
	}
	a.printf("audit FAILED: %s", f.Code)
	fact := a.facts()
	fact("source", "%s", f.Source)
	switch {
	case f.At == nil:
	case f.At.First == f.At.Last:
		fact("first bad", "%s", f.At)
	default:
		fact("first bad", "among %s", f.At)
	}
	fact("cause", "%s", f.Detail)
	if f.Evidence != "" {
		fact("evidence", "%s, which `foil-verify` checks", f.Evidence)
	}
	if f.At != nil && f.At.First < f.At.Last && (f.Code == audit.Altered || f.Code == audit.Missing) {
		a.sayf("to narrow this down to one entry, also name a sound node in --url")
	}
	return errNo
}

func printAudit(a *app, r *audit.Report) error {
	if a.JSON {
		return a.printJSON(struct {
			Code string `json:"code"`
			*audit.Report
		}{"ok", r})
	}
	a.printf("audit passed: %d entries are as the validators signed them and as the rules write them", r.Proved)
	fact, note := a.facts(), strings.Split(r.Checkpoint, "\n")
	fact("source", "%s", r.Source)
	fact("ledger", "%s", r.Ledger)
	fact("checkpoint", "%s entries with the root %s, signed by a quorum at %s", note[1], note[2], stamp(r.Signed))
	if r.Handovers > 0 {
		fact("validators", "followed through %s", counted(r.Handovers, "handover"))
	}
	if r.Resumed > 0 {
		fact("resumed", "after %d entries, which an earlier audit replayed", r.Resumed)
	}
	for _, w := range r.Witnesses {
		fact("witness", "%s: %s", w.Node, describeStatus(w))
	}
	for _, note := range r.Notes {
		fact("note", "%s", note)
	}
	return nil
}
