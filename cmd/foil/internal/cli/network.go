package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/shell"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/networks/card"
)

type networkCmd struct {
	Found    networkFoundCmd    `cmd:"" help:"Make a ledger's trust file from its founders' cards."`
	Generate networkGenerateCmd `cmd:"" help:"Write a whole network's files from a manifest."`
}

type networkFoundCmd struct {
	Cards []string `arg:"" name:"card" help:"Every founder's card, in any order."`
	Out   string   `short:"o" default:"trust.json" placeholder:"FILE" help:"Where to write the trust file. Never overwritten."`
}

func (networkFoundCmd) Help() string {
	return `Prints the fingerprint. Anyone may do this: it needs no key, and the same cards give the same file on every machine.

Example:

	foil network found --out trust.json cards/*.json`
}

func (c networkFoundCmd) Run(a *app) error {
	var cards []*card.Card
	for _, path := range c.Cards {
		read, err := card.Read(path)
		if err != nil {
			return err
		}
		cards = append(cards, read)
	}
	trust, err := card.Found(cards...)
	if err != nil {
		return err
	}
	if err := a.describeTrust(trust); err != nil {
		return err
	}
	if c.Out == "-" {
		_, err := a.stdout.Write(trust.Marshal())
		return err
	}
	if err := disk.WriteNew(c.Out, trust.Marshal(), 0o644); errors.Is(err, fs.ErrExist) {
		if kept, _ := os.ReadFile(c.Out); !bytes.Equal(kept, trust.Marshal()) {
			return fmt.Errorf("%s holds something else, and is never overwritten: choose another --out", c.Out)
		}
	} else if err != nil {
		return err
	}
	return a.result(map[string]string{"file": c.Out, "ledger": trust.Ledger(), "fingerprint": trust.Fingerprint()}, "%s", trust.Fingerprint())
}

// describeTrust shows on stderr all that a member agrees to with a fingerprint.
func (a *app) describeTrust(trust *receipt.Trust) error {
	w := tabwriter.NewWriter(a.stderr, 0, 0, 2, ' ', 0)
	row := func(kind, name string, details ...string) {
		fmt.Fprintf(w, "%s\t%s\t%s\n", kind, printable(name), printable(strings.Join(details, "  ")))
	}
	roster := trust.Roster()
	validators := len(roster.Validators())
	row("network", trust.Genesis().Name, fmt.Sprintf("a write needs %d of %d validators", roster.Quorum(), validators))
	for _, m := range trust.Genesis().Members {
		var details []string
		for _, key := range m.Admins {
			details = append(details, "admin "+key.ID().String())
		}
		for _, role := range m.Roles {
			details = append(details, "role "+role)
		}
		if len(m.Attributes) > 0 {
			details = append(details, fmt.Sprintf("attributes %q", m.Attributes))
		}
		row("founder", m.Name, details...)
	}
	for _, n := range roster {
		row(nodeKind(n.Validator), n.Name, "run by "+n.Member, cmp.Or(n.Address, "no address"))
	}
	if err := w.Flush(); err != nil {
		return err
	}
	a.sayf("fingerprint %s", trust.Fingerprint())
	if validators == roster.Quorum() {
		a.sayf("with fewer than four validators, the ledger stops whenever one does")
	}
	return nil
}

type networkGenerateCmd struct {
	Manifest string `arg:"" help:"A manifest's file, or one that is built in: single, four or followers."`
	Out      string `short:"o" required:"" placeholder:"DIR" help:"A new or empty directory."`
	BasePort *int   `placeholder:"PORT" help:"In place of the manifest's first port. 0 picks free ports."`
}

func (networkGenerateCmd) Help() string {
	return `Writes node directories that run as they are on loopback, systemd units, and a Compose file with RabbitMQ. Every member's keys are in DIR, so this is for trials and for a ledger that one organisation runs alone. A consortium starts with "foil node init".

Example:

	foil network generate four --out net`
}

func (c networkGenerateCmd) Run(a *app) error {
	manifest, err := networks.LoadManifest(c.Manifest)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; the built-in manifests are %s", err, strings.Join(networks.Manifests(), ", "))
	} else if err != nil {
		return err
	}
	if c.BasePort != nil {
		manifest.BasePort = *c.BasePort
	}
	network, err := networks.Generate(manifest, c.Out)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(summarise(network, c.Out))
	}
	a.sayf("founded %s. Run each node, and then act as a member:", network.Trust().Ledger())
	for _, node := range network.Nodes() {
		a.printf("foil node run --config %s &", shell.Quote(node.Path))
	}
	a.printf("%s", sourceLine(c.Out, network.Members()[0]))
	return nil
}

// A networkSummary tells a script how to use a network on this machine.
type networkSummary struct {
	Ledger string        `json:"ledger"`
	Nodes  []nodeSummary `json:"nodes"`
	// Env holds each member's env file.
	Env map[string]string `json:"env"`
}

type nodeSummary struct {
	Name   string `json:"name"`
	URL    string `json:"url"`
	Config string `json:"config"`
}

func summarise(n *networks.Network, dir string) networkSummary {
	s := networkSummary{Ledger: n.Trust().Ledger(), Env: map[string]string{}}
	for _, node := range n.Nodes() {
		s.Nodes = append(s.Nodes, nodeSummary{node.Name, node.URL(), node.Path})
	}
	for _, member := range n.Members() {
		s.Env[member] = networks.EnvFile(dir, member)
	}
	return s
}

// sourceLine returns the shell command that reads a member's env file. Given a
// bare name, a shell would look for the file in PATH.
func sourceLine(dir, member string) string {
	path := networks.EnvFile(dir, member)
	if filepath.IsLocal(path) {
		path = "./" + path
	}
	return ". " + shell.Quote(path)
}
