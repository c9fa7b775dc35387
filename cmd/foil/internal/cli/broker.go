package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/tap/guard"
)

type brokerCmd struct {
	Config   brokerConfigCmd   `cmd:"" help:"Print RabbitMQ's settings, and make its certificate."`
	Serve    brokerServeCmd    `cmd:"" help:"Answer RabbitMQ's questions, and end what has lost its right."`
	Denials  brokerDenialsCmd  `cmd:"" help:"List what was denied, or would be, and why."`
	Owners   brokerOwnersCmd   `cmd:"" help:"List whose the queues, exchanges and MQTT client ids are."`
	Release  brokerReleaseCmd  `cmd:"" help:"Take a queue, an exchange or a client id from its owner."`
	Token    brokerTokenCmd    `cmd:"" help:"Print a short-lived password, signed by a ledger key."`
	Password brokerPasswordCmd `cmd:"" help:"Keep passwords for devices that have no key."`
}

type guardFile struct {
	File string `name:"config" required:"" placeholder:"FILE" help:"The guard's settings, in TOML."`
}

type guardedBroker struct {
	guardFile
	Broker string `placeholder:"NAME" help:"Which broker, if the settings have several."`
}

type brokerConfigCmd struct {
	guardedBroker
	Certificates string `placeholder:"DIR" help:"Where RabbitMQ will find its two files, once you have copied them."`
}

func (*brokerConfigCmd) Help() string {
	return `Prints RabbitMQ's advanced.config, the same for every node of a cluster. The certificates are made the first time, in the guard's directory. It needs neither the ledger nor the broker.

Example:

  foil broker config --config guard.toml --certificates /etc/rabbitmq/foil > advanced.config`
}

func (c *brokerConfigCmd) Run(a *app) error {
	config, err := guard.ReadConfig(c.File)
	if err != nil {
		return err
	}
	settings, err := config.Settings(c.Broker, c.Certificates)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(settings)
	}
	if c.Certificates == "" {
		a.sayf("RabbitMQ must be able to read %s; to keep copies elsewhere, give --certificates DIR", strings.Join(settings.Files, " and "))
	} else {
		a.sayf("copy %s to %s on each node, for RabbitMQ alone to read", strings.Join(settings.Files, " and "), c.Certificates)
	}
	return a.printDocument("erlang", []byte(settings.AdvancedConfig))
}

type brokerServeCmd struct{ guardFile }

func (*brokerServeCmd) Help() string {
	return `Runs the guard: RabbitMQ's HTTP auth backend, and the enforcer that declares agreements' queues and removes bindings, queues, sessions and connections when a right ends. It prints "ready" once it listens, outlasts the brokers and the ledger, and runs until Ctrl-C.

To see other members' agreements, --key must be an auditor's, or that of a member certified as a broker.

Example:

  foil broker serve --config guard.toml`
}

func (c *brokerServeCmd) Run(a *app) error {
	config, err := guard.ReadConfig(c.File)
	if err != nil {
		return err
	}
	if config.Ledger, err = a.client(); err != nil {
		return err
	}
	config.Logger = a.messagingLog()
	g, err := guard.Open(a.context(), config)
	if err != nil {
		return err
	}
	a.ready(map[string]any{"listen": g.Addr().String()}, "brokers may ask at %s", g.Addr())
	return g.Run(a.context())
}

type brokerDenialsCmd struct {
	guardFile
	Last time.Duration `default:"24h" placeholder:"DURATION" help:"Only what was denied in this much time, up to now."`
}

func (*brokerDenialsCmd) Help() string {
	return `RabbitMQ gives a client no reason; this does. Repeats are folded, and the newest come last. For a broker that is only observed, it lists what would be denied.

Example:

  foil broker denials --config guard.toml --last 10m`
}

func (c *brokerDenialsCmd) Run(a *app) error {
	config, err := guard.ReadConfig(c.File)
	if err != nil {
		return err
	}
	all, err := config.Denials()
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(d guard.Denial) bool { return time.Since(d.Last) > c.Last })
	if a.JSON {
		return a.printJSON(all)
	}
	if len(all) == 0 {
		a.sayf("nothing was denied since %s", stamp(time.Now().Add(-c.Last)))
		return nil
	}
	var rows [][]string
	for _, d := range all {
		if d.Observed {
			d.Reason = "(only observed) " + d.Reason
		}
		rows = append(rows, []string{stamp(d.Last), strconv.FormatUint(d.Count, 10), d.Broker, d.Vhost, d.User, d.Asked, d.Reason})
	}
	return a.table([]string{"LAST", "TIMES", "BROKER", "VHOST", "USER", "ASKED", "REASON"}, rows)
}

type brokerOwnersCmd struct{ guardedBroker }

func (*brokerOwnersCmd) Help() string {
	return `These, and the agreements' queues, are all that the enforcer touches.

Example:

  foil broker owners --config guard.toml`
}

func (c *brokerOwnersCmd) Run(a *app) error {
	config, err := guard.ReadConfig(c.File)
	if err != nil {
		return err
	}
	all, err := config.Owners(c.Broker)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, o := range all {
		if o.Common {
			o.Owner += " (common)"
		}
		rows = append(rows, []string{o.Vhost, o.Kind, o.Name, o.Owner})
	}
	return a.table([]string{"VHOST", "KIND", "NAME", "OWNER"}, rows)
}

type brokerReleaseCmd struct {
	guardedBroker
	Vhost string `placeholder:"NAME" help:"Which vhost, if the name is owned in several."`
	Kind  string `arg:"" enum:"client,queue,exchange" help:"client, queue or exchange."`
	Name  string `arg:"" help:"The MQTT client id, or the name on the broker."`
}

func (*brokerReleaseCmd) Help() string {
	return `For a device that another takes the place of. Nothing is deleted. The guard disconnects the owner at its next sweep, and the next subject to use the name gets it, if it may read all that is bound there.

Example:

  foil broker release --config guard.toml client press-7`
}

func (c *brokerReleaseCmd) Run(a *app) error {
	config, err := guard.ReadConfig(c.File)
	if err != nil {
		return err
	}
	all, err := config.Owners(c.Broker)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(o guard.Ownership) bool {
		return o.Kind != c.Kind || o.Name != c.Name || c.Vhost != "" && o.Vhost != c.Vhost
	})
	switch {
	case len(all) == 0:
		return withStatus(statusNo, fmt.Errorf("nobody owns the %s %q; `foil broker owners` lists what is owned", c.Kind, c.Name))
	case len(all) > 1:
		return fmt.Errorf("the %s %q is owned in the vhosts %q and %q: give --vhost", c.Kind, c.Name, all[0].Vhost, all[1].Vhost)
	}
	if err := config.Release(c.Broker, all[0]); err != nil {
		return err
	}
	return a.result(all[0], "the guard will take the %s %q from %s", c.Kind, c.Name, all[0].Owner)
}
