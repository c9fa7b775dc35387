package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/internal/agent"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

type agentCmd struct {
	Serve  agentRunCmd    `cmd:"" name:"run" default:"withargs" help:"Run the agent. The word run may be left out."`
	Rounds agentRoundsCmd `cmd:"" help:"List a running agent's rounds, or show one with its bids."`
	Call   agentCallCmd   `cmd:"" help:"Have a running agent call for proposals."`
	Choose agentChooseCmd `cmd:"" help:"Award a round that is left to a person."`
}

func (*agentCmd) Help() string { return new(agentRunCmd).Help() }

type agentRunCmd struct {
	Config string         `required:"" placeholder:"FILE" help:"The agent's market, needs and offers, in TOML."`
	Broker messagingFlags `embed:""`
	API    listenFlags    `embed:""`
}

func (*agentRunCmd) Help() string {
	return `The agent is the subject of --key, which needs the roles "catalogue" and "deals", and with a trigger also "contracts". It lists itself in the catalogue, prints "ready" and the URL of its API, and runs until Ctrl-C. Started again, it takes up its rounds.

Example:

  foil agent run --config buyer.toml --key buyer.key --amqp amqp://localhost --listen 127.0.0.1:8470`
}

func (c *agentRunCmd) config(a *app) (config agent.Config, err error) {
	if config, err = agent.ReadConfig(c.Config); err != nil {
		return config, err
	}
	if config.Broker, err = c.Broker.broker(a); err != nil {
		return config, err
	}
	if config.Signer, err = a.signer(); err != nil {
		return config, err
	}
	if config.Ledger, err = a.client(); err != nil {
		return config, err
	}
	config.Logger = a.messagingLog()
	return config, nil
}

func (c *agentRunCmd) Run(a *app) error {
	config, err := c.config(a)
	if err != nil {
		return err
	}
	running, err := agent.Start(a.context(), config)
	if err != nil {
		return tapStatus(err)
	}
	served := make(chan error, 1)
	go func() {
		served <- c.API.serve(a, func(at string) (http.Handler, error) { return running.Handler(at), nil })
	}()
	select {
	case err = <-served:
	case <-running.Done():
	}
	return tapStatus(errors.Join(err, running.Close()))
}

// agentFlags name a running agent.
type agentFlags struct {
	Agent string `required:"" env:"FOIL_AGENT" placeholder:"URL" help:"The URL that the agent printed. --key must be an admin's of its member."`
}

func (f agentFlags) remote(a *app) (r agent.Remote, err error) {
	u, err := url.Parse(f.Agent)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "":
		return r, errors.New("--agent takes the http:// or https:// URL that the agent printed")
	case u.Scheme == "http" && !loopback.Is(u.Hostname()) && !a.AllowPlainHTTP:
		return r, errors.New("--agent: plain HTTP to another machine would give your token away; use https, or --allow-plain-http")
	}
	r.URL = f.Agent
	if r.Client, err = a.httpClient(); err != nil {
		return r, err
	}
	r.Signer, err = a.signer()
	return r, err
}

// show prints the round that a request returns.
func (f agentFlags) show(a *app, request func(agent.Remote) (*agent.Round, error)) error {
	remote, err := f.remote(a)
	if err != nil {
		return err
	}
	r, err := request(remote)
	switch {
	case errors.Is(err, agent.ErrNotNow):
		return withStatus(statusNo, err)
	case err != nil:
		return err
	case a.JSON:
		return a.printJSON(r)
	}
	a.printf("%s  %s  %s: %s", r.ID, r.Item, r.State, r.Reason)
	if r.Deal != 0 {
		kind := "contract"
		if r.Call.Messages > 0 {
			kind = "agreement"
		}
		a.printf("%s %d, with %s", kind, r.Deal, r.Winner)
	}
	if len(r.Bids) == 0 {
		return nil
	}
	var rows [][]string
	for _, b := range r.Bids {
		score, why := fmt.Sprintf("%.1f", b.Score), b.Why
		if b.Why == "" {
			score = "-"
		}
		if b.Out != "" {
			why = "out: " + b.Out
		}
		rows = append(rows, []string{b.Supplier, fmt.Sprint(b.Price), catalogue.Span(b.DeliverySeconds), score, why})
	}
	return a.table([]string{"SUPPLIER", "PRICE", "DELIVERY", "SCORE", "WHY"}, rows)
}

type agentRoundsCmd struct {
	At agentFlags `embed:""`
	ID string     `arg:"" optional:"" help:"One round. With --json it comes with its signed messages."`
}

func (*agentRoundsCmd) Help() string {
	return `Example:

  foil agent rounds --agent http://127.0.0.1:8470`
}

func (c *agentRoundsCmd) Run(a *app) error {
	if c.ID != "" {
		return c.At.show(a, func(r agent.Remote) (*agent.Round, error) { return r.Round(a.context(), c.ID) })
	}
	remote, err := c.At.remote(a)
	if err != nil {
		return err
	}
	all, err := remote.Rounds(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, r := range all {
		rows = append(rows, []string{r.ID, r.Item, string(r.State), stamp(r.Since), strconv.Itoa(len(r.Bids)), r.Reason})
	}
	return a.table([]string{"ROUND", "ITEM", "STATE", "SINCE", "BIDS", "WHY"}, rows)
}

type agentCallCmd struct {
	At   agentFlags `embed:""`
	Need string     `arg:"" help:"The name of one of the agent's needs."`
}

func (*agentCallCmd) Help() string {
	return `Starts a round, and prints its id, which is also that of the conversation.

Example:

  foil agent call collection --agent http://127.0.0.1:8470`
}

func (c *agentCallCmd) Run(a *app) error {
	return c.At.show(a, func(r agent.Remote) (*agent.Round, error) { return r.Call(a.context(), c.Need) })
}

type agentChooseCmd struct {
	At       agentFlags `embed:""`
	Round    string     `arg:"" help:"A round in the state choosing."`
	Supplier string     `arg:"" help:"The member or agent whose bid wins."`
}

func (*agentChooseCmd) Help() string {
	return `The agent then makes the deal on the ledger. If the supplier does not sign, the round awaits another choice.

Example:

  foil agent choose factory.x4k2m7q9c1v8b5n3 recycler --agent http://127.0.0.1:8470`
}

func (c *agentChooseCmd) Run(a *app) error {
	return c.At.show(a, func(r agent.Remote) (*agent.Round, error) { return r.Choose(a.context(), c.Round, c.Supplier) })
}
