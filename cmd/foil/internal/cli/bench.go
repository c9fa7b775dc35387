package cli

import (
	"errors"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/bench"
	"github.com/counterfoil/counterfoil/networks"
)

type benchCmd struct {
	Duration   time.Duration `default:"10s" placeholder:"DURATION" help:"How long to write."`
	Entries    int           `placeholder:"N" help:"Write this many entries instead, however long it takes."`
	Rate       int           `placeholder:"N" help:"Write N entries a second, and measure the time to a receipt. The default is as fast as they are taken."`
	Unsigned   bool          `help:"Log unsigned messages. The default is messages from 100 signers."`
	Validators int           `default:"4" placeholder:"N" help:"Validators of the throw-away network."`
	Dir        string        `type:"existingdir" placeholder:"DIR" help:"Where to put the throw-away network, to measure that disk. The default is the temporary directory."`
	Live       bool          `help:"Write to the ledger at --url instead. The entries, and the signers' keys, stay on it for ever."`
}

func (*benchCmd) Help() string {
	return `An entry counts once it is durable, indexed and under a quorum checkpoint. The run ends by verifying a sample of receipts.

Example:

	foil bench --validators 1
	foil bench --rate 5000 --json`
}

func (c *benchCmd) Run(a *app) (err error) {
	if c.Duration <= 0 || c.Entries < 0 || c.Rate < 0 || c.Validators < 1 {
		return errors.New("--duration, --entries, --rate and --validators must be more than zero")
	}
	if c.Live {
		client, err := a.client()
		if err != nil {
			return err
		}
		return c.measure(a, client)
	}
	dir, err := os.MkdirTemp(c.Dir, "foil-bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	a.sayf("starting %s in %s", counted(c.Validators, "validator"), dir)
	local, err := networks.StartLocal(a.context(), networks.LocalConfig{Dir: dir, Validators: c.Validators})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, local.Close()) }()
	client, err := local.Client(local.Members()[0])
	if err != nil {
		return err
	}
	return c.measure(a, client)
}

func (c *benchCmd) measure(a *app, client *api.Client) error {
	ctx := a.context()
	self, err := client.Self(ctx)
	if err != nil {
		return err
	}
	traffic, err := bench.NewTraffic(self.Member, !c.Unsigned)
	if err != nil {
		return err
	}
	if err := traffic.Register(ctx, client, self.Member); err != nil {
		return err
	}
	load := bench.Load{Entries: c.Entries, Rate: c.Rate, Progress: func(n int) { a.sayf("%d entries logged", n) }}
	if c.Entries == 0 {
		load.Duration = c.Duration
	}
	r, err := traffic.Run(ctx, client, load)
	if err != nil {
		return err
	}
	if c.Rate > 0 {
		return a.result(r, "%d entries in %.1f s: %.0f a second, time to receipt p50 %.1f ms, p99 %.1f ms; %s verified",
			r.Entries, r.Seconds, r.PerSecond, r.P50, r.P99, counted(r.Verified, "receipt"))
	}
	return a.result(r, "%d entries in %.1f s: %.0f a second; %s verified", r.Entries, r.Seconds, r.PerSecond, counted(r.Verified, "receipt"))
}
