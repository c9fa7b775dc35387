package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks/card"
)

type proposeCmd struct {
	Admit      proposeAdmitCmd      `cmd:"" help:"Admit a member, with the node on its card."`
	Suspend    proposeSuspendCmd    `cmd:"" help:"Suspend a member."`
	Reinstate  proposeReinstateCmd  `cmd:"" help:"End a member's suspension."`
	Remove     proposeRemoveCmd     `cmd:"" help:"Remove a member and its nodes, for good."`
	Certify    proposeCertifyCmd    `cmd:"" help:"Change a member's certified roles and attributes."`
	Recover    proposeRecoverCmd    `cmd:"" help:"Replace a member's lost or stolen admin keys."`
	Issue      proposeIssueCmd      `cmd:"" help:"Issue credits to a member."`
	AddNode    proposeAddNodeCmd    `cmd:"" help:"Add a member's validator or follower."`
	RemoveNode proposeRemoveNodeCmd `cmd:"" help:"Take a node off the roster."`
	RekeyNode  proposeRekeyNodeCmd  `cmd:"" help:"Change a node's keys, address or standing as a validator."`
	Rules      proposeRulesCmd      `cmd:"" help:"Raise the version of the rules."`

	AdmitTemplate  proposeAdmitTemplateCmd  `cmd:"" help:"Admit a template for contracts."`
	RetireTemplate proposeRetireTemplateCmd `cmd:"" help:"Stop new contracts on a template."`

	Policy         proposePolicyCmd         `cmd:"" help:"Put an access policy in force for the whole consortium."`
	WithdrawPolicy proposeWithdrawPolicyCmd `cmd:"" help:"Take one of the consortium's policies out of force."`
}

func (*proposeCmd) Help() string {
	return `Needs an admin key in --key, and counts as your member's vote in favour. Prints the proposal's number, which the others give to "foil vote". It passes with more than two thirds of the active members.

Example:

	foil propose suspend carrier --note "its admin key has leaked"`
}

// proposalFlags are those of every kind of proposal.
type proposalFlags struct {
	Note     string        `placeholder:"TEXT" help:"One line for the voters. The ledger keeps it for ever."`
	Expires  time.Time     `xor:"expiry" placeholder:"TIME" help:"When voting ends, within 90 days. The default is in 7 days."`
	ValidFor time.Duration `xor:"expiry" placeholder:"DURATION" help:"The same, as a length of time such as 48h."`
}

func (f proposalFlags) propose(a *app, change contracts.Change) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	body := contracts.Propose{Change: change, Note: f.Note, Expires: f.Expires}
	if f.ValidFor != 0 {
		body.Expires = time.Now().Add(f.ValidFor).Truncate(time.Second)
	}
	ack, err := client.Submit(a.context(), body)
	if err != nil {
		return fmt.Errorf("proposing to %s: %w", change, err)
	}
	sayChange(a, change)
	cast := recount(a, client, castVote{Proposal: ack.Index, Change: change, Approve: true, Index: ack.Index})
	a.sayf("%s", cast)
	return a.result(cast, "%d", ack.Index)
}

// readCardFor reads a card that is meant for the ledger in the trust file.
func readCardFor(a *app, path string) (c *card.Card, ledger string, err error) {
	trust, err := a.trust()
	if err != nil {
		return nil, "", err
	}
	if c, err = card.Read(path); err != nil {
		return nil, "", err
	}
	return c, trust.Ledger(), inFile(path, c.CheckLedger(trust.Ledger()))
}

func readCardAdmins(a *app, path string) (*card.Card, []contracts.ProvenKey, error) {
	c, ledger, err := readCardFor(a, path)
	if err != nil {
		return nil, nil, err
	}
	admins, err := c.ProvenAdmins(ledger)
	return c, admins, inFile(path, err)
}

// checkVouched requires a present admin key of the card's member among those that
// signed it. Anyone can make a card in a member's name, with keys of their own.
func checkVouched(a *app, c *card.Card) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	now := time.Now()
	for _, signer := range c.Admins {
		key, err := client.Key(a.context(), signer.ID())
		if errors.Is(err, api.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		valid := key.Revoked == nil && !now.Before(key.NotBefore) && (key.NotAfter.IsZero() || now.Before(key.NotAfter))
		if key.Subject == c.Member && key.Has(contracts.PurposeAdmin) && valid {
			return nil
		}
	}
	return withStatus(statusNo, fmt.Errorf("no present admin key of %s has signed the card; its admin makes one with `foil node init --admin KEYFILE`", c.Member))
}

type proposeAdmitCmd struct {
	Card     string        `arg:"" help:"The newcomer's card, made with \"foil node init --joining TRUSTFILE\"."`
	Attr     []string      `sep:"none" placeholder:"NAME=VALUE" help:"An attribute to certify. May be repeated."`
	NoNode   bool          `xor:"node-role" help:"Admit the member without the node on its card."`
	NodeRole nodeRoleFlags `embed:""`
	Flags    proposalFlags `embed:""`
}

func (*proposeAdmitCmd) Help() string {
	return `The roles on the card are certified too. A card does not prove who made it: compare the key ids that this prints with the newcomer, over a channel that you trust.

A new validator counts towards the quorum at once. With fewer than three validators so far, the ledger then waits until it runs; --follower avoids that.

Example:

	foil propose admit bank/card.json --attr country=DE`
}

func (c *proposeAdmitCmd) Run(a *app) error {
	newcomer, admins, err := readCardAdmins(a, c.Card)
	if err != nil {
		return err
	}
	admit := &contracts.Admit{Member: newcomer.Member, Admins: admins, Roles: newcomer.Roles}
	if admit.Attributes, err = parsePairs("--attr", c.Attr); err != nil {
		return err
	}
	if newcomer.Node != nil && !c.NoNode || c.NodeRole != (nodeRoleFlags{}) {
		if admit.Node, err = c.NodeRole.nodeOf(newcomer); err != nil {
			return err
		}
	}
	return c.Flags.propose(a, contracts.Change{Admit: admit})
}

// aboutMember is the command line of a proposal that only names a member.
type aboutMember struct {
	Member string        `arg:"" help:"The member's name."`
	Flags  proposalFlags `embed:""`
}

type proposeSuspendCmd aboutMember

func (*proposeSuspendCmd) Help() string {
	return `A suspended member cannot vote, write or read through the API, and what its keys sign does not verify. Its nodes stay on the roster.

Example:

	foil propose suspend carrier --note "its admin key has leaked"`
}

func (c *proposeSuspendCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{Suspend: c.Member})
}

type proposeReinstateCmd aboutMember

func (*proposeReinstateCmd) Help() string {
	return `Its keys count again. Votes that it cast before the suspension do not.

Example:

	foil propose reinstate carrier`
}

func (c *proposeReinstateCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{Reinstate: c.Member})
}

type proposeRemoveCmd aboutMember

func (*proposeRemoveCmd) Help() string {
	return `The name can never be used again. Receipts of its earlier messages stay good.

Example:

	foil propose remove carrier --valid-for 30d`
}

func (c *proposeRemoveCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{Remove: c.Member})
}

type proposeCertifyCmd struct {
	Member   string        `arg:"" help:"The member's name."`
	Role     []string      `placeholder:"ROLE" help:"A role to grant, such as auditor."`
	DropRole []string      `placeholder:"ROLE" help:"A role to withdraw."`
	Attr     []string      `sep:"none" placeholder:"NAME=VALUE" help:"An attribute to set. May be repeated."`
	DropAttr []string      `placeholder:"NAME" help:"An attribute to withdraw."`
	Flags    proposalFlags `embed:""`
}

func (*proposeCertifyCmd) Help() string {
	return `Roles and attributes that are not named stay as they are.

Example:

	foil propose certify recycler --role auditor --attr country=DE`
}

func (c *proposeCertifyCmd) Run(a *app) error {
	set, err := parsePairs("--attr", c.Attr)
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{Certify: &contracts.Certify{
		Member: c.Member, GrantRoles: c.Role, WithdrawRoles: c.DropRole, Set: set, Unset: c.DropAttr,
	}})
}

type proposeRecoverCmd struct {
	Card             string        `arg:"" help:"A card with the member's new admin keys, made with \"foil node init --joining TRUSTFILE\"."`
	CompromisedSince time.Time     `placeholder:"TIME" help:"Since when the old admin keys may have been in other hands."`
	Flags            proposalFlags `embed:""`
}

func (*proposeRecoverCmd) Help() string {
	return `Revokes all of the member's admin keys and registers those on the card. Whoever holds them then speaks for the member, so compare their ids with it over a channel that you trust. A node or roles on the card are ignored.

Example:

	foil propose recover carrier-new/card.json`
}

func (c *proposeRecoverCmd) Run(a *app) error {
	member, admins, err := readCardAdmins(a, c.Card)
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{Recover: &contracts.Recover{Member: member.Member, Admins: admins, CompromisedSince: c.CompromisedSince}})
}

// aboutNode is the command line of a proposal that takes a node from a card.
type proposeRulesCmd struct {
	Version int           `arg:"" help:"The version after the ledger's current one."`
	Force   bool          `help:"Propose a version that this program does not know."`
	Flags   proposalFlags `embed:""`
}

func (*proposeRulesCmd) Help() string {
	return `Upgrade every node first: once this passes, a node that lacks the version stops.

Example:

	foil propose rules 2`
}

func (c *proposeRulesCmd) Run(a *app) error {
	if c.Version > contracts.Version && !c.Force {
		return fmt.Errorf("this program knows the rules up to version %d, and nodes like it would stop at version %d; upgrade it and every node first, or give --force", contracts.Version, c.Version)
	}
	return c.Flags.propose(a, contracts.Change{Rules: c.Version})
}
