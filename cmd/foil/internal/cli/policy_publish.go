package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/policy"
)

// basePolicy is the name of the policy that is built in.
const basePolicy = "base"

// readPolicy returns a policy that compiles, whatever editor saved it.
func readPolicy(a *app, path string, ofConsortium bool) (string, error) {
	data, err := a.read(path, 4*contracts.MaxSource)
	if err != nil {
		return "", err
	}
	if data, err = textfile.Clean(data); err != nil {
		return "", inFile(path, err)
	}
	if err := policy.Check(string(data), ofConsortium); err != nil {
		return "", withStatus(statusNo, inFile(path, err))
	}
	return string(data), nil
}

func policyNameOf(path string) string {
	return strings.ToLower(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
}

// policyFile is the command line of a policy that is to go on the ledger.
type policyFile struct {
	File string `arg:"" help:"The file of a Rego module."`
	Name string `placeholder:"NAME" help:"The policy's name. The default is the file's, less its extension."`
}

func (f policyFile) read(a *app, ofConsortium bool) (p contracts.PublishPolicy, err error) {
	switch p.Name = cmp.Or(f.Name, policyNameOf(f.File)); p.Name {
	case "-":
		return p, errors.New("give --name for a policy on the standard input")
	case basePolicy:
		return p, errors.New("base is the name of the policy that is built in; give another with --name")
	}
	p.Source, err = readPolicy(a, f.File, ofConsortium)
	return p, err
}

type policyCheckCmd struct {
	File       string `arg:"" help:"The file of a Rego module."`
	Consortium bool   `help:"Check it as the consortium's, which may also permit."`
}

func (*policyCheckCmd) Help() string {
	return `Exits with 1, and names the line, if it does not compile.

Example:

	foil policy check night.rego`
}

func (c *policyCheckCmd) Run(a *app) error {
	if _, err := readPolicy(a, c.File, c.Consortium); err != nil {
		return err
	}
	return a.result(map[string]bool{"compiles": true}, "the policy compiles")
}

type policyPublishCmd struct {
	Policy policyFile `embed:""`
}

func (*policyPublishCmd) Help() string {
	return `Needs an admin key. It takes effect at once, in place of any earlier version of that name, and applies to your own subjects too. The ledger keeps its text for ever.

Example:

	foil policy publish night.rego`
}

func (c *policyPublishCmd) Run(a *app) error {
	p, err := c.Policy.read(a, false)
	if err != nil {
		return err
	}
	return submitPolicy(a, p, "is in force")
}

func submitPolicy(a *app, p contracts.PublishPolicy, outcome string) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), p)
	if err != nil {
		return fmt.Errorf("policy %s: %w", p.Name, err)
	}
	return a.result(map[string]any{"name": p.Name, "index": ack.Index}, "policy %s %s, as of entry %d", p.Name, outcome, ack.Index)
}

type policyWithdrawCmd struct {
	Name string `arg:"" help:"The policy's name."`
}

func (*policyWithdrawCmd) Help() string {
	return `Needs an admin key. Its earlier versions stay on the ledger.

Example:

	foil policy withdraw night`
}

func (c *policyWithdrawCmd) Run(a *app) error {
	return submitPolicy(a, contracts.PublishPolicy{Name: c.Name}, "is withdrawn")
}

type proposePolicyCmd struct {
	Policy policyFile    `embed:""`
	Flags  proposalFlags `embed:""`
}

func (*proposePolicyCmd) Help() string {
	return `It applies to every member's resources, and may permit as well as deny. Voters read its text with "foil proposal show".

Example:

	foil propose policy embargo.rego --note "export rules"`
}

func (c *proposePolicyCmd) Run(a *app) error {
	p, err := c.Policy.read(a, true)
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{SetPolicy: &p})
}

type proposeWithdrawPolicyCmd struct {
	Name  string        `arg:"" help:"The policy's name."`
	Flags proposalFlags `embed:""`
}

func (*proposeWithdrawPolicyCmd) Help() string {
	return `No policy bears on votes, so even one that denies everything can be withdrawn.

Example:

	foil propose withdraw-policy embargo`
}

func (c *proposeWithdrawPolicyCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{SetPolicy: &contracts.PublishPolicy{Name: c.Name}})
}

// policyStatus says what a version does, since the ledger takes any text.
func policyStatus(source string, ofConsortium bool) string {
	if source == "" {
		return "withdrawn"
	}
	if err := policy.Check(source, ofConsortium); err != nil {
		return "BROKEN: " + err.Error()
	}
	return "compiles"
}

// policyHistory returns the versions of a policy that is named as decisions name
// it. A bare name that is not the consortium's is taken as the caller's member's.
func policyHistory(a *app, client *api.Client, name string) (versions []contracts.Policy, _ error) {
	read := func(owner, name string) error {
		for p, err := range client.PolicyHistory(a.context(), owner, name) {
			if errors.Is(err, api.ErrNotFound) {
				break
			} else if err != nil {
				return err
			}
			versions = append(versions, p)
		}
		return nil
	}
	owner, bare, qualified := strings.Cut(name, "/")
	if !qualified {
		if err := read("", name); err != nil || len(versions) > 0 {
			return versions, err
		}
		self, err := client.Self(a.context())
		if err != nil {
			return nil, err
		}
		owner, bare = self.Member, name
	}
	if err := read(owner, bare); err != nil || len(versions) > 0 {
		return versions, err
	}
	return nil, withStatus(statusNo, fmt.Errorf("there is no policy %.140q; see `foil policy list`", name))
}

type policyListCmd struct {
	Name string `arg:"" optional:"" help:"A policy whose versions to list, such as factory/night."`
}

func (*policyListCmd) Help() string {
	return `You see the consortium's policies and your member's. Auditors and brokers see all.

Example:

	foil policy list`
}

func (c *policyListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	var policies []contracts.Policy
	if c.Name == "" {
		policies, err = client.Policies(a.context())
	} else {
		policies, err = policyHistory(a, client, c.Name)
	}
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(policies)
	}
	var rows [][]string
	if _, version := policy.Base(); c.Name == "" {
		rows = [][]string{{version, "", "", "built in"}}
	}
	for _, p := range policies {
		rows = append(rows, []string{policy.Label(p), fmt.Sprint(p.Index), stamp(p.Time), policyStatus(p.Source, p.Owner == "")})
	}
	return a.table([]string{"POLICY", "ENTRY", "SINCE", "STATUS"}, rows)
}

type policyShowCmd struct {
	Name string `arg:"" help:"base, or a policy as decisions name it, with or without its version."`
}

func (*policyShowCmd) Help() string {
	return `The base policy is this program's, and needs no ledger. Any other is the node's word.

Example:

	foil policy show base
	foil policy show factory/night@2`
}

func (c *policyShowCmd) Run(a *app) error {
	name, version, versioned := strings.Cut(c.Name, "@")
	if source, own := policy.Base(); name == basePolicy {
		if versioned && c.Name != own {
			return withStatus(statusNo, fmt.Errorf("this program has %s; another release made that decision", own))
		}
		return a.printDocument("rego", []byte(source))
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	versions, err := policyHistory(a, client, name)
	if err != nil {
		return err
	}
	i := len(versions) - 1
	if versioned {
		if i = slices.IndexFunc(versions, func(p contracts.Policy) bool { return strconv.Itoa(p.Version) == version }); i < 0 {
			return withStatus(statusNo, fmt.Errorf("the versions of %s are 1 to %d", name, len(versions)))
		}
	}
	p := versions[i]
	switch {
	case a.JSON:
		return a.printJSON(p)
	case p.Source == "":
		return withStatus(statusNo, fmt.Errorf("%s is its withdrawal; name an earlier version", policy.Label(p)))
	}
	// The rules admit no text that a terminal would obey, but a node may lie.
	if err := contracts.CheckSource(p.Source); err != nil {
		return withStatus(statusNoAnswer, fmt.Errorf("the node's policy is not one that the rules admit; use another node: %w", err))
	}
	a.sayf("%s, published at %s: %s", policy.Label(p), stamp(p.Time), policyStatus(p.Source, p.Owner == ""))
	return a.printDocument("rego", []byte(p.Source))
}

// policyRows shows voters a proposed policy, and whether it works.
func policyRows(p *contracts.PublishPolicy) [][]string {
	if p == nil || p.Source == "" {
		return nil
	}
	return append([][]string{{"policy", policyStatus(p.Source, true)}}, templateRows(&contracts.AdmitTemplate{Source: p.Source})...)
}
