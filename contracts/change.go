package contracts

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A Change is something that only the consortium's vote can do. Exactly one
// field is set.
type Change struct {
	Admit *Admit `json:"admit,omitzero"`
	// Suspend, Reinstate and Remove name a member.
	Suspend   string   `json:"suspend,omitzero"`
	Reinstate string   `json:"reinstate,omitzero"`
	Remove    string   `json:"remove,omitzero"`
	Certify   *Certify `json:"certify,omitzero"`
	Recover   *Recover `json:"recover,omitzero"`
	Issue     *Issue   `json:"issue,omitzero"`

	AddNode *entry.Node `json:"add_node,omitzero"`
	// RekeyNode replaces the node of the same name and member: its keys, its
	// address, and whether it validates.
	RekeyNode *entry.Node `json:"rekey_node,omitzero"`
	// RemoveNode names a node.
	RemoveNode string `json:"remove_node,omitzero"`

	AdmitTemplate *AdmitTemplate `json:"admit_template,omitzero"`
	// RetireTemplate names a template on which no more contracts are to start.
	RetireTemplate string `json:"retire_template,omitzero"`

	// SetPolicy publishes or withdraws one of the consortium's access policies.
	SetPolicy *PublishPolicy `json:"set_policy,omitzero"`

	// Rules is the next version of the rules. Nodes that lack it stop.
	Rules int `json:"rules,omitzero"`
}

// An action is the one thing that a Change holds.
type action interface {
	check() error
	enact(d *draft) Code
}

type namedAction struct {
	action
	kind, target string
}

func (c Change) actions() []namedAction {
	var all []namedAction
	add := func(kind, target string, a action) { all = append(all, namedAction{a, kind, target}) }
	if c.Admit != nil {
		add("admit", c.Admit.Member, c.Admit)
	}
	if c.Suspend != "" {
		add("suspend", c.Suspend, setStatus{c.Suspend, Suspended})
	}
	if c.Reinstate != "" {
		add("reinstate", c.Reinstate, setStatus{c.Reinstate, Active})
	}
	if c.Remove != "" {
		add("remove", c.Remove, setStatus{c.Remove, Removed})
	}
	if c.Certify != nil {
		add("certify", c.Certify.Member, c.Certify)
	}
	if c.Recover != nil {
		add("recover", c.Recover.Member, c.Recover)
	}
	if c.Issue != nil {
		add("issue", fmt.Sprintf("%d credits to %s", c.Issue.Credits, c.Issue.Member), c.Issue)
	}
	if c.AddNode != nil {
		add("add-node", c.AddNode.Name, addNode(*c.AddNode))
	}
	if c.RekeyNode != nil {
		add("rekey-node", c.RekeyNode.Name, rekeyNode(*c.RekeyNode))
	}
	if c.RemoveNode != "" {
		add("remove-node", c.RemoveNode, removeNode(c.RemoveNode))
	}
	if c.AdmitTemplate != nil {
		add("admit-template", c.AdmitTemplate.Name, c.AdmitTemplate)
	}
	if c.RetireTemplate != "" {
		add("retire-template", c.RetireTemplate, retireTemplate(c.RetireTemplate))
	}
	if c.SetPolicy != nil {
		add("set-policy", c.SetPolicy.Name, c.SetPolicy)
	}
	if c.Rules != 0 {
		add("rules", fmt.Sprint(c.Rules), raiseRules(c.Rules))
	}
	return all
}

// String names the change and what it concerns, such as "suspend carrier".
func (c Change) String() string {
	all := c.actions()
	if len(all) != 1 {
		return "invalid change"
	}
	return all[0].kind + " " + all[0].target
}

func (c Change) check() error {
	all := c.actions()
	if len(all) != 1 {
		return fmt.Errorf("a proposal holds exactly one change, not %d", len(all))
	}
	if err := all[0].check(); err != nil {
		return fmt.Errorf("%s: %w", all[0].kind, err)
	}
	return nil
}

// enact makes a change that has passed check.
func (c Change) enact(d *draft) Code { return c.actions()[0].enact(d) }

type raiseRules int

func (to raiseRules) check() error {
	// The bound makes the check the same where int has 32 bits.
	if to < 2 || to > 1<<16 {
		return errors.New("the version must be 2 or more, and one more than the ledger's")
	}
	return nil
}

func (to raiseRules) enact(d *draft) Code {
	// One step at a time: a mistyped version would stop every node for good.
	if int(to) != d.head.Rules+1 {
		return CodeNotNextVersion
	}
	d.head.Rules = int(to)
	return OK
}
