package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

type initCommand struct{}

func (initCommand) Help() string {
	return `Makes the chaincode the witness of one ledger, for ever. Each endorsing organisation must have started its chaincode with the same trust file.

Example:

	foil-fabric init --trust trust.json --profile org1.yaml --identity msp --channel audit`
}

func (initCommand) Run(a *app) error {
	b, err := a.bridge(true)
	if err != nil {
		return err
	}
	defer b.Fabric.Close()
	first, err := b.Initialise(a.ctx)
	if err != nil {
		return err
	}
	line := "the chaincode is now the witness of "
	if !first {
		line = "the chaincode was already the witness of "
	}
	return a.print(map[string]any{"ledger": b.Trust.Ledger(), "changed": first}, line+b.Trust.Ledger())
}

// minInterval is about as fast as Fabric cuts blocks.
const minInterval = time.Second

type runCommand struct {
	Every        time.Duration `default:"1m" placeholder:"DURATION" help:"How often to anchor (default: 1m). An idle ledger makes no transactions."`
	Once         bool          `help:"Make one round, print the result and end."`
	NoAgreements bool          `help:"Anchor only. Otherwise the endorsing peers are shown the terms of every agreement that the key may see."`
	Evidence     string        `default:"." placeholder:"DIR" help:"Where to write the evidence of a fork (default: here)."`
}

func (runCommand) Help() string {
	return `Holds every node to the anchors, anchors the newest checkpoint and mirrors agreements. It sits out outages of either side. A second history is written to a file, put on Fabric and logged as an error.

Example:

	foil-fabric run --every 5m --profile org1.yaml --identity msp --channel audit`
}

func (c runCommand) Run(a *app) error {
	if c.Every < minInterval {
		return fmt.Errorf("--every must be at least %s", minInterval)
	}
	b, err := a.bridge(true)
	if err != nil {
		return err
	}
	defer b.Fabric.Close()
	client, err := a.connect(b)
	if err != nil {
		return err
	}
	defer client.Close()
	if b.EvidenceDir = c.Evidence; !c.NoAgreements {
		b.Entries = client
	}
	if !c.Once {
		a.ready(b.Trust.Ledger())
		return b.Run(a.ctx, c.Every)
	}
	round, err := b.Round(a.ctx)
	if err != nil && len(round.Forks) == 0 {
		return err
	}
	lines := append(anchorLines(round.Anchor), fact("agreements", "%d changed", round.Agreements))
	if len(round.Forks) == 0 {
		return a.print(round, append([]string{"anchored: the chaincode has the newest checkpoint"}, lines...)...)
	}
	lines = append([]string{"fork: a quorum signed two histories of this ledger"}, append(lines, forkLines(round.Forks)...)...)
	if !errors.Is(err, bridge.ErrFork) {
		err = errors.Join(bridge.ErrFork, err)
	}
	return cmp.Or(a.print(round, lines...), err)
}

type verifyCommand struct {
	Receipt  *string       `arg:"" optional:"" help:"A receipt, as JSON or a tlog-proof; - is the standard input."`
	MaxAge   time.Duration `default:"5m" placeholder:"DURATION" help:"How old the ledger's checkpoint may be (default: 5m). 0 allows any age, for a ledger that has stopped."`
	Evidence string        `default:"." placeholder:"DIR" help:"Where to write the evidence of a fork (default: here)."`
}

func (verifyCommand) Help() string {
	return `Proves that the ledger extends every anchor, and shows the Fabric transaction that first covered the receipt's entry. It writes nothing to Fabric. That the receipt is for your message is for "foil verify" to say.

Example:

	foil-fabric verify --profile org1.yaml --identity msp --channel audit reading.receipt`
}

func (c verifyCommand) Run(a *app) (err error) {
	var r *receipt.Receipt
	if c.Receipt != nil {
		// An unset variable in a script must not pass for a check of the anchors alone.
		if *c.Receipt == "" {
			return errors.New("the receipt's name is empty")
		}
		if r, err = parseFile(a, *c.Receipt, receipt.MaxFileSize, receipt.Parse); err != nil {
			return err
		}
	}
	b, err := a.bridge(false)
	if err != nil {
		return err
	}
	defer b.Fabric.Close()
	client, err := a.connect(b)
	if err != nil {
		return err
	}
	defer client.Close()
	b.EvidenceDir, b.MaxAge = c.Evidence, c.MaxAge
	v, err := b.Verify(a.ctx, r)
	if err != nil {
		return err
	}
	lines := append([]string{strings.ReplaceAll(v.Reason, "\n", "; ")}, anchorLines(v.Anchor)...)
	if v.Anchor != nil {
		lines = append(lines, fact("block", "%d of channel %s", v.Block, a.Channel))
	}
	if v.Node != "" {
		lines = append(lines, fact("checked", "anchors 1 to %d, against the %d entries of %s, signed at %s", v.Anchors, v.Size, v.Node, v.Signed.UTC().Format(time.RFC3339)))
	}
	for _, why := range v.Unchecked {
		lines = append(lines, fact("not checked", "%s", why))
	}
	if err := a.print(v, append(lines, forkLines(v.Forks)...)...); err != nil || v.Code == bridge.Anchored {
		return err
	}
	return errNo
}

type reportCommand struct {
	File string `arg:"" help:"The evidence; - is the standard input."`
}

func (reportCommand) Help() string {
	return `Takes a file that "foil-fabric verify" or "foil monitor" wrote. The chaincode checks it, and keeps it for all to read.

Example:

	foil-fabric report --profile org1.yaml --identity msp --channel audit fork-5f0c1d2e3a4b6c7d.json`
}

func (c reportCommand) Run(a *app) error {
	proof, err := parseFile(a, c.File, witness.MaxInput, evidence.ParseFork)
	if err != nil {
		return err
	}
	b, err := a.bridge(true)
	if err != nil {
		return err
	}
	defer b.Fabric.Close()
	record, err := b.Report(a.ctx, proof)
	if err != nil {
		return err
	}
	line := "the chaincode already has a fork by these validators"
	if record != nil {
		line = fmt.Sprintf("recorded as fork %d, in transaction %s", record.Number, record.Transaction)
	}
	return a.print(map[string]any{"changed": record != nil, "fork": record}, line)
}

type versionCommand struct{}

func (versionCommand) Help() string {
	return `Also prints the newest version of the ledger's rules that this program knows.

Example:

	foil-fabric version --json`
}

func (versionCommand) Run(a *app) error {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	return a.print(map[string]any{"version": version, "rules": contracts.Version, "go": runtime.Version()},
		fmt.Sprintf("foil-fabric %s, rules version %d, %s", version, contracts.Version, runtime.Version()))
}

func fact(name, format string, args ...any) string {
	return fmt.Sprintf("  %-12s ", name) + fmt.Sprintf(format, args...)
}

func anchorLines(a *witness.Anchor) []string {
	if a == nil {
		return nil
	}
	return []string{
		fact("anchor", "%d, of %d entries, signed at %s", a.Number, a.Size, a.Signed.UTC().Format(time.RFC3339)),
		fact("transaction", "%s", a.Transaction),
		fact("submitted", "by %s, at %s by its own clock", a.By, a.Submitted.UTC().Format(time.RFC3339)),
	}
}

func forkLines(forks []*bridge.Fork) (lines []string) {
	for _, f := range forks {
		lines = append(lines, fact("fork", "within the first %d entries, shown by %s", f.Shorter, f.Source))
		if len(f.SignedBoth) > 0 {
			lines = append(lines, fact("signed both", "%s", strings.Join(f.SignedBoth, ", ")))
		}
		if f.Retired {
			lines = append(lines, fact("note", "the signers of one had handed over, and their keys may have been misused afterwards"))
		}
		lines = append(lines, fact("evidence", "%s", cmp.Or(f.Evidence, "could not be written")))
	}
	return lines
}
