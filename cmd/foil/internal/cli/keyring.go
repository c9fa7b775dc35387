package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type keyringCmd struct {
	Init   keyringInitCmd   `cmd:"" help:"Make a keyring, with the rules that say what to conceal."`
	List   keyringListCmd   `cmd:"" help:"List a keyring's secrets and erasures."`
	Export keyringExportCmd `cmd:"" help:"Write one secret to a file, for someone who is to verify its messages."`
}

func (*keyringCmd) Help() string {
	return `A keyring keeps guessable digests, and topic levels that name people, off the ledger. Give it to foil tap, log, publish or gateway as --keyring, and to foil receipt, verify or subscribe as --secret.

Example:

  foil keyring init --keyring private --rule 'factory/badge/{person}/#'`
}

type keyringInitCmd struct {
	Keyring string   `required:"" placeholder:"DIR" help:"Directory to make."`
	Rule    []string `required:"" sep:"none" placeholder:"PATTERN" help:"Topics whose digests are keyed. A level written {hidden} is keyed too, and {person} also gets a secret for each value. May be repeated."`
}

func (*keyringInitCmd) Help() string {
	return `Example:

  foil keyring init --keyring private --rule 'factory/badge/{person}/#' --rule 'factory/door/#'`
}

func (c *keyringInitCmd) Run(a *app) error {
	rules := make([]privacy.Rule, len(c.Rule))
	for i, pattern := range c.Rule {
		rules[i].Topic = pattern
	}
	if _, err := privacy.Create(c.Keyring, rules...); err != nil {
		return err
	}
	return a.result(map[string]any{"keyring": c.Keyring, "rules": c.Rule},
		"made the keyring %s with %s; without it, the entries that it conceals cannot be verified", c.Keyring, counted(len(rules), "rule"))
}

type keyringListCmd struct {
	Keyring string `required:"" placeholder:"DIR" help:"The keyring."`
}

func (*keyringListCmd) Help() string {
	return `A keyring does not record whom a person's secret is for, so no names are listed.

Example:

  foil keyring list --keyring private`
}

func (c *keyringListCmd) Run(a *app) error {
	k, err := privacy.Open(c.Keyring)
	if err != nil {
		return err
	}
	secrets, err := k.List()
	if err != nil {
		return err
	}
	erasures, err := k.Erasures()
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(map[string]any{"secrets": secrets, "erasures": erasures})
	}
	var rows [][]string
	for _, s := range secrets {
		covers := s.Topics
		if covers == "" {
			covers = "a person"
		}
		rows = append(rows, []string{s.ID.String(), covers, "made " + stamp(s.Created)})
	}
	for _, e := range erasures {
		state := fmt.Sprintf("erased, logged as entry %d", e.Index)
		if e.Index == 0 {
			state = "erased, not yet logged"
		}
		rows = append(rows, []string{e.ID.String(), "", state})
	}
	return a.table([]string{"SECRET", "FOR", "STATE"}, rows)
}

// secretChoice names one secret of a keyring.
type secretChoice struct {
	Keyring string `required:"" placeholder:"DIR" help:"The keyring."`
	Person  string `xor:"secret" placeholder:"NAME" help:"A person's secret, by the exact value of the topic's level."`
	Rule    string `xor:"secret" placeholder:"PATTERN" help:"The secret of a rule that names no person."`
	ID      string `xor:"secret" name:"id" placeholder:"HEX" help:"A secret by its id."`
}

func (c secretChoice) open() (*privacy.Keyring, error) {
	if c.Person == "" && c.Rule == "" && c.ID == "" {
		return nil, errors.New("name the secret with --person, --rule or --id")
	}
	return privacy.Open(c.Keyring)
}

func (c secretChoice) find(k *privacy.Keyring) (id entry.SecretID, err error) {
	switch {
	case c.Person != "":
		return k.Person(c.Person)
	case c.Rule != "":
		return k.Topics(c.Rule)
	}
	err = id.UnmarshalText([]byte(strings.TrimSpace(c.ID)))
	return id, err
}

// explainNoSecret cannot say which: a keyring forgets whom it has erased.
func explainNoSecret(err error) error {
	if errors.Is(err, privacy.ErrNoSecret) {
		return withStatus(statusNo, fmt.Errorf("%w: it was erased already, or no message has needed it; check the spelling, in which case matters", err))
	}
	return err
}

type keyringExportCmd struct {
	Secret secretChoice `embed:""`
	Out    string       `short:"o" required:"" placeholder:"FILE" help:"File to write. It is never overwritten."`
}

func (*keyringExportCmd) Help() string {
	return `The holder gives the file to foil receipt, verify or subscribe as --secret. Erasing the secret later cannot reach this copy.

Example:

  foil keyring export --keyring private --person alice --out alice.secret`
}

func (c *keyringExportCmd) Run(a *app) error {
	if c.Out == "-" {
		return errors.New("a secret is written only to a private file; give --out FILE")
	}
	k, err := c.Secret.open()
	if err != nil {
		return err
	}
	id, err := c.Secret.find(k)
	if err == nil {
		err = k.Export(id, c.Out)
	}
	if err != nil {
		return explainNoSecret(err)
	}
	return a.result(map[string]any{"id": id, "file": c.Out}, "wrote secret %s to %s", id, c.Out)
}
