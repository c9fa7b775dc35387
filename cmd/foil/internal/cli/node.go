package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/networks"
)

type nodeCmd struct {
	Init    nodeInitCmd    `cmd:"" help:"Make a node's keys, config and public card."`
	Sign    nodeSignCmd    `cmd:"" help:"Sign a card with an admin key that is kept elsewhere."`
	Join    nodeJoinCmd    `cmd:"" help:"Check a trust file and commit a node to its ledger."`
	Run     nodeRunCmd     `cmd:"" help:"Run a node."`
	Backup  nodeBackupCmd  `cmd:"" help:"Copy a running node's ledger to a file."`
	Restore nodeRestoreCmd `cmd:"" help:"Give a stopped node the ledger in a backup."`
	Reindex nodeReindexCmd `cmd:"" help:"Rebuild a stopped node's index from its log."`
}

// nodeConfigFlag is how commands find a node that has joined a ledger.
type nodeConfigFlag struct {
	Config string `default:"node.toml" placeholder:"FILE" help:"The node's config."`
}

type nodeRunCmd struct {
	nodeConfigFlag
	ResumeVoting bool `help:"Let a wiped or restored validator vote at once. Only for when a third or more were restored together: see docs/operations.md."`
}

func (nodeRunCmd) Help() string {
	return `Serves until SIGTERM or Ctrl-C, and logs to stderr. It prints "ready" once it has caught up and reaches a quorum. The exit status is 0 after a clean stop, 2 if the node cannot start, and 3 if it halts.

Example:

	foil node run --config node/node.toml`
}

func (c nodeRunCmd) Run(a *app) error {
	config, err := networks.LoadConfig(c.Config)
	if err != nil {
		return err
	}
	config.ResumeVoting = c.ResumeVoting
	if a.JSON {
		config.Log.Format = "json"
	}
	// Signals are caught from here on, so that one during the start also stops cleanly.
	ctx := a.context()
	service, err := networks.Start(config, config.Log.Logger(a.stderr))
	if err != nil {
		return err
	}
	if awaitReady(ctx, service) {
		a.ready(map[string]any{"url": service.URL()}, "level with the ledger, and serving at %s", service.URL())
	}
	if service.Wait(ctx) != nil {
		return withStatus(statusNoAnswer, nil) // The log has the cause, in the log's format.
	}
	return nil
}

// awaitReady reports whether the node came to take writes before it was stopped.
func awaitReady(ctx context.Context, service *networks.Service) bool {
	for !service.Node().Status().Ready {
		select {
		case <-ctx.Done():
			return false
		case <-service.Done():
			return false
		case <-time.After(100 * time.Millisecond):
		}
	}
	return true
}

type nodeBackupCmd struct {
	Out string `short:"o" required:"" placeholder:"FILE" help:"Where to write the archive, or - for the standard output. Never overwritten."`
}

func (nodeBackupCmd) Help() string {
	return `Asks a node through its API, as an auditor or an admin of the member that runs it. The archive holds the whole log and no private key.

Example:

	foil node backup --url https://node.factory.example:26601 --out ledger.tar`
}

func (c nodeBackupCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	backup := func(w io.Writer) error {
		return client.Backup(a.context(), io.MultiWriter(w, a.byteProgress("copied")))
	}
	if c.Out == "-" {
		if a.JSON {
			return errors.New("with --json the standard output is for the result: give --out FILE")
		}
		if a.stdout.isTerminal() {
			return errors.New("a backup is not for a terminal: redirect it, or give --out FILE")
		}
		return backup(a.stdout)
	}
	size, err := disk.StreamNew(c.Out, 0o600, backup)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is never overwritten: choose another name", c.Out)
	} else if err != nil {
		return err
	}
	return a.result(map[string]any{"file": c.Out, "size": size}, "wrote %s (%d bytes)", c.Out, size)
}

type nodeRestoreCmd struct {
	nodeConfigFlag
	File string `arg:"" help:"The archive, or - for the standard input."`
}

func (nodeRestoreCmd) Help() string {
	return `The node's directory must hold its keys and no ledger: move its data folder away first. A restored validator catches up, and votes again once the chain has passed the height at which it found it.

Example:

	foil node restore --config node/node.toml ledger.tar`
}

func (c nodeRestoreCmd) Run(a *app) error {
	config, err := networks.LoadConfig(c.Config)
	if err != nil {
		return err
	}
	archive := a.stdin
	if c.File != "-" {
		f, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer f.Close()
		archive = f
	}
	defer a.working("restoring")()
	if err := networks.Restore(config, io.TeeReader(archive, a.byteProgress("read"))); err != nil {
		return err
	}
	return a.result(map[string]string{"dir": config.Dir}, "restored %s", config.Dir)
}

type nodeReindexCmd struct{ nodeConfigFlag }

func (nodeReindexCmd) Help() string {
	return `The index is a function of the log, so nothing is lost by this.

Example:

	foil node reindex --config node/node.toml`
}

func (c nodeReindexCmd) Run(a *app) error {
	config, err := networks.LoadConfig(c.Config)
	if err != nil {
		return err
	}
	defer a.working("rebuilding the index")()
	if err := chain.Reindex(config.Dir); err != nil {
		return err
	}
	return a.result(map[string]string{"dir": config.Dir}, "rebuilt the index in %s", config.Dir)
}
