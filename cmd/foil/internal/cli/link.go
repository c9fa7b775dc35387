package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/federation"
)

type linkCmd struct {
	Serve  linkRunCmd    `cmd:"" name:"run" default:"withargs" help:"Run your member's link. The word run may be left out."`
	Check  linkCheckCmd  `cmd:"" help:"Print a link's settings as read, without connecting to a broker."`
	Topics linkTopicsCmd `cmd:"" help:"List the virtual topics that your member's data sources are part of."`
}

func (*linkCmd) Help() string { return new(linkRunCmd).Help() }

// A linkFile is the file of `foil link --config`. Its settings mean what those of
// federation.Config do. Paths are relative to the file.
type linkFile struct {
	Dir     string         `toml:"dir"`
	Backlog string         `toml:"backlog"` // Such as "1 GiB".
	Quorum  bool           `toml:"quorum"`
	Home    linkFileBroker `toml:"home"`
	Source  linkFileBroker `toml:"source"`
	Peers   []struct {
		Member string   `toml:"member"`
		Push   bool     `toml:"push"`
		Via    []string `toml:"via"`
		linkFileBroker
	} `toml:"peer"`
}

type linkFileBroker struct {
	Exchange string `toml:"exchange"`
	brokerSettings
}

func (f linkFileBroker) read(a *app, beside func(string) string) (tap.Broker, error) {
	if f.URL == "" && f != (linkFileBroker{}) {
		return tap.Broker{}, errors.New("a broker's settings need its url")
	}
	b, err := f.brokerSettings.read(a, beside)
	b.Exchange = f.Exchange
	return b, err
}

type linkFlags struct {
	Config string `required:"" placeholder:"FILE" help:"The link's settings: its directory, its home broker and its peers."`
}

func (c linkFlags) read(a *app) (config federation.Config, err error) {
	var settings linkFile
	file, err := tomlfile.Read(c.Config, &settings)
	if err != nil {
		return config, err
	}
	if settings.Dir == "" {
		return config, file.Errorf("dir", `give the link a directory of its own, as in dir = "link"`)
	}
	beside := besideFile(c.Config)
	config = federation.Config{Dir: beside(settings.Dir), Quorum: settings.Quorum, Logger: a.messagingLog()}
	if settings.Backlog != "" {
		if config.Backlog, err = parseSpoolLimit(settings.Backlog); err != nil {
			return config, file.Errorf("backlog", "%v", err)
		}
	}
	if settings.Home.URL == "" {
		return config, file.Errorf("home.url", "give your own broker: a [home] with a url")
	}
	if config.Home, err = settings.Home.read(a, beside); err != nil {
		return config, file.Errorf("home", "%v", err)
	}
	if config.Source, err = settings.Source.read(a, beside); err != nil {
		return config, file.Errorf("source", "%v", err)
	}
	for i, p := range settings.Peers {
		theirs, err := p.read(a, beside)
		if err != nil {
			return config, file.Errorf(fmt.Sprint("peer.", i), "%v", err)
		}
		config.Peers = append(config.Peers, federation.Peer{Member: p.Member, Broker: theirs, Push: p.Push, Via: p.Via})
	}
	if len(config.Peers) == 0 {
		return config, file.Errorf("peer", `name at least one other member: a [[peer]] with member = "NAME"`)
	}
	err = config.Validate()
	if fault, ok := errors.AsType[*federation.PeerError](err); ok {
		return config, file.Errorf(fmt.Sprint("peer.", fault.Index), "%v", fault.Err)
	}
	return config, inFile(c.Config, err)
}

type linkRunCmd struct{ linkFlags }

func (*linkRunCmd) Help() string {
	return `Each member runs one, with an admin key or that of a subject with the role link. It forwards your member's messages to the peers that want them, by the catalogue, and may read them, by an agreement, and it publishes theirs on your own broker. It prints "ready" and its routes, and runs until Ctrl-C.

Example:

  foil link run --config link.toml`
}

func (c *linkRunCmd) Run(a *app) error {
	config, err := c.read(a)
	if err != nil {
		return err
	}
	if config.Ledger, err = a.client(); err != nil {
		return err
	}
	if config.Signer, err = a.signer(); err != nil {
		return err
	}
	l, err := federation.Start(a.context(), config)
	if err != nil {
		return tapStatus(err)
	}
	routes := l.Routes(a.context())
	for _, r := range routes {
		if r.Refused != "" {
			a.sayf("warning: %s: %s", r, r.Refused)
		}
	}
	a.ready(map[string]any{"routes": routes}, "%s, and any that follow", counted(len(routes), "route"))
	select {
	case <-a.context().Done():
	case <-l.Done():
	}
	err = l.Close()
	if n := l.Counts(); a.JSON {
		_ = a.printJSONLine(n)
	} else {
		a.sayf("sent %d, carried %d, received %d, refused %d", n.Sent, n.Carried, n.Received, n.Refused)
	}
	return tapStatus(err)
}

type linkCheckCmd struct{ linkFlags }

func (*linkCheckCmd) Help() string {
	return `It prints, for each peer, how mail gets there and where its own is collected.

Example:

  foil link check --config link.toml`
}

func (c *linkCheckCmd) Run(a *app) error {
	config, err := c.read(a)
	if err != nil {
		return err
	}
	type peer struct {
		Member  string `json:"member"`
		Send    string `json:"send"`
		Collect string `json:"collect"`
	}
	var peers []peer
	var rows [][]string
	for _, p := range config.Peers {
		shown := peer{p.Member, "left at " + config.Home.String(), config.Home.String()}
		if p.Broker.URL != "" {
			shown.Collect = p.Broker.String()
		}
		if p.Push {
			shown.Send = "pushed to " + p.Broker.String()
		} else if len(p.Via) > 0 {
			shown.Send = "via " + strings.Join(p.Via, ", ")
		}
		peers, rows = append(peers, shown), append(rows, []string{shown.Member, shown.Send, shown.Collect})
	}
	if a.JSON {
		return a.printJSON(peers)
	}
	return a.table([]string{"PEER", "SEND", "COLLECT"}, rows)
}

type linkTopicsCmd struct{}

func (*linkTopicsCmd) Help() string {
	return `Data sources in the catalogue that have the same set of terms, by your member's vocabulary, form one virtual topic. To receive one, give any of your own topics in it to foil subscribe --virtual.

Example:

  foil link topics`
}

func (*linkTopicsCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	c, err := client.Catalogue(a.context())
	if err != nil {
		return err
	}
	all := federation.VirtualTopics(c)
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, v := range all {
		for _, s := range v.Sources {
			rows = append(rows, []string{strings.Join(v.Terms, ","), s.ID, strings.Join(s.Topics, " ")})
		}
	}
	return a.table([]string{"TERMS", "SOURCE", "TOPICS"}, rows)
}
