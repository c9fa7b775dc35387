package cli

import (
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks/card"
)

type aboutNode struct {
	Card     string        `arg:"" help:"The card that \"foil node init\" made for the node."`
	NodeRole nodeRoleFlags `embed:""`
	Flags    proposalFlags `embed:""`
}

type proposeAddNodeCmd aboutNode

func (*proposeAddNodeCmd) Help() string {
	return `A member may run one validator and any number of followers. A present admin key of the member must have signed the card, and only its node is used.

Example:

	foil propose add-node factory-2/card.json --follower`
}

func (c *proposeAddNodeCmd) Run(a *app) error {
	node, err := c.NodeRole.readNode(a, c.Card)
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{AddNode: node})
}

type proposeRekeyNodeCmd aboutNode

func (*proposeRekeyNodeCmd) Help() string {
	return `Replaces the node of the same name and member with the one on the card, which a present admin key of that member must have signed. With the card that it joined by, --validator promotes it and --follower demotes it.

Example:

	foil propose rekey-node factory-new/card.json
	foil propose rekey-node bank/card.json --validator`
}

func (c *proposeRekeyNodeCmd) Run(a *app) error {
	node, err := c.NodeRole.readNode(a, c.Card)
	if err != nil {
		return err
	}
	return c.Flags.propose(a, contracts.Change{RekeyNode: node})
}

type proposeRemoveNodeCmd struct {
	Node  string        `arg:"" help:"The node's name, as \"foil status\" shows it."`
	Flags proposalFlags `embed:""`
}

func (*proposeRemoveNodeCmd) Help() string {
	return `The node's member stays, and keeps its vote.

Example:

	foil propose remove-node factory-2`
}

func (c *proposeRemoveNodeCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{RemoveNode: c.Node})
}

// nodeRoleFlags override what a card says that its node is to be.
type nodeRoleFlags struct {
	Validator bool `xor:"node-role" help:"Make the node a validator, whatever the card says."`
	Follower  bool `xor:"node-role" help:"Make the node a follower, whatever the card says."`
}

func (f nodeRoleFlags) nodeOf(c *card.Card) (*entry.Node, error) {
	if c.Node == nil {
		return nil, fmt.Errorf("the card of %s describes no node; `foil node init` makes one that does", c.Member)
	}
	node := *c.Node
	node.Validator = f.Validator || node.Validator && !f.Follower
	return &node, nil
}

func (f nodeRoleFlags) readNode(a *app, path string) (*entry.Node, error) {
	c, _, err := readCardFor(a, path)
	if err != nil {
		return nil, err
	}
	node, err := f.nodeOf(c)
	if err != nil {
		return nil, err
	}
	return node, inFile(path, checkVouched(a, c))
}
