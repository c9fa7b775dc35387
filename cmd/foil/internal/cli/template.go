package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/policy/template"
)

type templateCmd struct {
	Check   templateCheckCmd   `cmd:"" help:"Say whether a file could be admitted, with no ledger."`
	Example templateExampleCmd `cmd:"" help:"Print a template that comes with this program."`
	List    templateListCmd    `cmd:"" help:"List the admitted templates."`
	Show    templateShowCmd    `cmd:"" help:"Print an admitted template."`
}

func (*templateCmd) Help() string {
	return `A template is a Rego module on which contracts run. "foil propose admit-template" puts one to the vote.

Example:

	foil template list`
}

// readTemplate reads a file as every node would run it, whatever editor saved it.
func readTemplate(a *app, path string) (string, error) {
	data, err := a.read(path, 4*contracts.MaxSource)
	if err != nil {
		return "", err
	}
	if data, err = textfile.Clean(data); err != nil {
		return "", inFile(path, err)
	}
	if err := template.New().Check(string(data)); err != nil {
		return "", withStatus(statusNo, inFile(path, err))
	}
	return string(data), nil
}

func shippedTemplate(name string) (string, error) {
	shipped := template.Shipped()
	if shipped[name] == "" {
		return "", fmt.Errorf("no template %.80q comes with this program; those that do are %s", name, strings.Join(slices.Sorted(maps.Keys(shipped)), " and "))
	}
	return shipped[name], nil
}

type templateCheckCmd struct {
	File string `arg:"" help:"The file of a Rego module."`
}

func (*templateCheckCmd) Help() string {
	return `Prints the hash by which contracts would name it, or the line that is outside the subset.

Example:

	foil template check rental.rego`
}

func (c *templateCheckCmd) Run(a *app) error {
	source, err := readTemplate(a, c.File)
	if err != nil {
		return err
	}
	hash := (&contracts.AdmitTemplate{Source: source}).Hash()
	return a.result(map[string]contracts.Digest{"hash": hash}, "admissible: %s", digestText(hash))
}

type templateExampleCmd struct {
	Name string `arg:"" complete:"authorisation,delivery" help:"authorisation or delivery."`
}

func (*templateExampleCmd) Help() string {
	return `Its opening comment lists its roles, terms and events.

Example:

	foil template example delivery > rental.rego`
}

func (c *templateExampleCmd) Run(a *app) error {
	source, err := shippedTemplate(c.Name)
	if err != nil {
		return err
	}
	return a.printDocument("rego", []byte(source))
}

type templateListCmd struct{}

func (*templateListCmd) Help() string {
	return `A retired template starts no more contracts.

Example:

	foil template list`
}

func (*templateListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	all, err := client.Templates(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, t := range all {
		status := "admitted"
		if t.Retired != 0 {
			status = "retired"
		}
		rows = append(rows, []string{t.Name, status, digestText(t.Hash)})
	}
	return a.table([]string{"NAME", "STATUS", "HASH"}, rows)
}

type templateShowCmd struct {
	Name string `arg:"" help:"The template's name."`
}

func (*templateShowCmd) Help() string {
	return `The text has the hash that is shown beside it. "foil contract show" gives the hash that a contract runs.

Example:

	foil template show delivery`
}

func (c *templateShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	t, err := client.Template(a.context(), c.Name)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(t)
	}
	// The rules admit no text that a terminal would obey, but a node may lie.
	if err := contracts.CheckSource(t.Source); err != nil {
		return withStatus(statusNoAnswer, errors.Join(errors.New("the node's template is not one that the rules admit; use another node"), err))
	}
	a.sayf("%s is %s", t.Name, digestText(t.Hash))
	return a.printDocument("rego", []byte(t.Source))
}

type proposeAdmitTemplateCmd struct {
	Name  string        `arg:"" help:"The name that it will have for ever."`
	File  string        `arg:"" optional:"" help:"The file of a Rego module. The default is the template of that name that comes with this program."`
	Flags proposalFlags `embed:""`
}

func (*proposeAdmitTemplateCmd) Help() string {
	return `Voters read its text with "foil proposal show". A corrected template needs a new name.

Example:

	foil propose admit-template delivery
	foil propose admit-template rental rental.rego`
}

func (c *proposeAdmitTemplateCmd) Run(a *app) (err error) {
	admit := &contracts.AdmitTemplate{Name: c.Name}
	if c.File == "" {
		admit.Source, err = shippedTemplate(c.Name)
	} else {
		admit.Source, err = readTemplate(a, c.File)
	}
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{AdmitTemplate: admit})
}

type proposeRetireTemplateCmd struct {
	Name  string        `arg:"" help:"The template's name."`
	Flags proposalFlags `embed:""`
}

func (*proposeRetireTemplateCmd) Help() string {
	return `Contracts that have started run on to their end.

Example:

	foil propose retire-template rental --note "rental-2 corrects the deposit"`
}

func (c *proposeRetireTemplateCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{RetireTemplate: c.Name})
}

// templateRows shows voters the text, with spaces for tabs, which would be escaped.
func templateRows(t *contracts.AdmitTemplate) (rows [][]string) {
	if t == nil {
		return nil
	}
	for i, line := range strings.Split(strings.TrimSuffix(t.Source, "\n"), "\n") {
		rows = append(rows, []string{fmt.Sprint("line ", i+1), "| " + strings.ReplaceAll(line, "\t", "    ")})
	}
	return rows
}
