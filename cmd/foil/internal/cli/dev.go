package cli

import (
	"errors"
	"strings"

	"github.com/counterfoil/counterfoil/networks"
)

type devCmd struct {
	Dir        string `required:"" placeholder:"DIR" help:"Where the network lives. It is reopened if it exists."`
	Validators *int   `placeholder:"N" help:"From 1 to 7. The default is 4, or as many as DIR has."`
	Verbose    bool   `help:"Show the nodes' whole log, not only their errors."`
}

func (devCmd) Help() string {
	return `Runs on free loopback ports, with no rate limits, until Ctrl-C. The members are factory, recycler, carrier and auditor. When the network is ready, DIR/MEMBER.env sets FOIL_URL, FOIL_KEY and FOIL_TRUST for that member's admin.

Example:

	foil dev --dir dev`
}

func (c devCmd) Run(a *app) error {
	log := networks.LogConfig{Level: "error"}
	if c.Verbose {
		log.Level = "info"
	}
	if a.JSON {
		log.Format = "json"
	}
	config := networks.LocalConfig{Dir: c.Dir, Logger: log.Logger(a.stderr)}
	if c.Validators != nil {
		if config.Validators = *c.Validators; config.Validators < 1 {
			return errors.New("--validators is from 1 to 7")
		}
	}
	local, err := networks.StartLocal(a.context(), config)
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSONLine(struct {
			Status string `json:"status"`
			networkSummary
		}{"ready", summarise(local.Network, c.Dir)})
	} else {
		a.printf("ready: %s at %s", local.Trust().Ledger(), strings.Join(local.URLs(), ","))
		a.sayf("in another shell, act as any of %s:", strings.Join(local.Members(), ", "))
		a.sayf("  %s", sourceLine(c.Dir, local.Members()[0]))
		a.sayf("and there, \"foil console\" prints a link to the web console")
	}
	if err == nil {
		select {
		case <-a.context().Done():
		case <-local.Failed(): //nolint:errcheck // Close returns the cause.
		}
	}
	if stopErr := local.Close(); stopErr != nil {
		return withStatus(statusNoAnswer, stopErr)
	}
	return err
}
