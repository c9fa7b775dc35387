package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
)

type voteCmd struct {
	Proposal uint64 `arg:"" help:"The proposal's number."`
	Choice   string `arg:"" complete:"yes,no" help:"yes or no."`
}

func (*voteCmd) Help() string {
	return `Needs an admin key in --key. A member has one vote, and may change it while the proposal is open. Read the proposal first: the vote that passes it makes the change at once.

Example:

	foil proposal show 42
	foil vote 42 yes`
}

func (c *voteCmd) Run(a *app) error {
	choice := strings.ToLower(c.Choice)
	if choice != "yes" && choice != "no" {
		return fmt.Errorf("a vote is yes or no, not %.40q", c.Choice)
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	p, err := provedProposal(a, client, c.Proposal)
	if err != nil {
		return err
	}
	sayChange(a, p.Change)
	vote := contracts.Vote{Proposal: p.ID, Approve: choice == "yes"}
	ack, err := client.Submit(a.context(), vote)
	if err != nil {
		return fmt.Errorf("voting on proposal %d (%s): %w", p.ID, p.Change, err)
	}
	cast := recount(a, client, castVote{Proposal: p.ID, Change: p.Change, Approve: vote.Approve, Index: ack.Index})
	return a.result(cast, "%s", cast)
}

// A castVote is the result of voting or proposing.
type castVote struct {
	Proposal uint64           `json:"proposal"`
	Change   contracts.Change `json:"change"`
	Approve  bool             `json:"approve"`
	// Index is that of the vote's own entry.
	Index uint64                  `json:"index"`
	State contracts.ProposalState `json:"state,omitzero"`
	Tally contracts.Tally         `json:"tally,omitzero"`
}

// recount adds the state after a vote, if it can be had. The vote is logged
// either way, and may be the very one that shut its own member out.
func recount(a *app, client *api.Client, cast castVote) castVote {
	p, err := client.Proposal(a.context(), cast.Proposal)
	if err != nil {
		a.sayf("the vote is logged, but the count could not be read: %v", err)
		return cast
	}
	cast.State, cast.Tally = p.StateAt(time.Now()), p.Tally
	return cast
}

func (v castVote) String() string {
	name := fmt.Sprintf("proposal %d (%s)", v.Proposal, v.Change)
	switch v.State {
	case "":
		return fmt.Sprintf("%s: the vote is entry %d", name, v.Index)
	case contracts.ProposalOpen:
		return fmt.Sprintf("%s is open with %d of %d votes needed; yet to vote: %s", name, len(v.Tally.Yes), v.Tally.Needed, cmp.Or(strings.Join(v.Tally.Waiting, ", "), "nobody"))
	case contracts.ProposalRejected:
		return name + " is rejected"
	}
	return fmt.Sprintf("%s has %s", name, v.State)
}

// provedProposal returns a proposal whose proposer, change and note come from
// the receipt of its statement. A vote names only a number, so a node that could
// misreport what the number stands for could steer the vote.
func provedProposal(a *app, client *api.Client, id uint64) (*contracts.Proposal, error) {
	p, err := client.Proposal(a.context(), id)
	if errors.Is(err, api.ErrNotFound) {
		return nil, fmt.Errorf("%w\n`foil proposal list --all` lists the proposals", err)
	}
	if err != nil {
		return nil, err
	}
	proved, err := client.ReceiptAt(a.context(), id)
	if err != nil {
		return nil, fmt.Errorf("proving proposal %d: %w", id, err)
	}
	e, err := entry.Parse(proved.Entry)
	if err != nil {
		return nil, err
	}
	if e.Statement != nil && contracts.Code(e.Statement.Outcome) == contracts.OK {
		statement, err := contracts.ReadStatement(e.Statement.JWS)
		if err != nil {
			return nil, fmt.Errorf("this program cannot read proposal %d; upgrade it: %w", id, err)
		}
		if body, ok := statement.Body.(contracts.Propose); ok {
			p.ID, p.Proposer, p.Opened, p.Change, p.Note = id, e.Statement.Subject, e.Time, body.Change, body.Note
			return p, nil
		}
	}
	return nil, withStatus(statusNo, fmt.Errorf("the node calls entry %d a proposal, but its receipt shows that it is not; use another node", id))
}

func sayChange(a *app, c contracts.Change) {
	for _, row := range changeRows(c) {
		a.sayf("%-18s %s", row[0], row[1])
	}
}

// changeRows spells out everything that a change would do, as label and value.
func changeRows(c contracts.Change) [][]string {
	rows := [][]string{{"change", c.String()}}
	add := func(label string, values ...string) {
		for _, value := range values {
			rows = append(rows, []string{label, value})
		}
	}
	addAdmins := func(admins []contracts.ProvenKey) {
		for _, admin := range admins {
			add("admin key", admin.Key.ID().String())
		}
	}
	node := cmp.Or(c.AddNode, c.RekeyNode)
	switch {
	case c.Admit != nil:
		addAdmins(c.Admit.Admins)
		add("role", c.Admit.Roles...)
		add("attribute", attributePairs(c.Admit.Attributes)...)
		node = c.Admit.Node
	case c.Certify != nil:
		add("role", c.Certify.GrantRoles...)
		add("drop role", c.Certify.WithdrawRoles...)
		add("attribute", attributePairs(c.Certify.Set)...)
		add("drop attribute", c.Certify.Unset...)
	case c.Recover != nil:
		addAdmins(c.Recover.Admins)
		if since := c.Recover.CompromisedSince; !since.IsZero() {
			add("compromised since", stamp(since))
		}
	case c.AdmitTemplate != nil:
		add("hash", digestText(c.AdmitTemplate.Hash()))
	case c.Rules > contracts.Version:
		add("warning", "this program lacks that version; nodes like it will stop if this passes")
	}
	if node != nil {
		rows = append(rows, proposedNodeRows(*node)...)
	}
	if owner := keyOwner(c, node); owner != "" {
		add("compare", fmt.Sprintf("the ledger does not know who holds these keys: before you vote, confirm them with %s over a channel that you trust", owner))
	}
	return rows
}

// keyOwner returns the member in whose name a change brings in keys, if it does.
func keyOwner(c contracts.Change, node *entry.Node) string {
	switch {
	case c.Admit != nil:
		return c.Admit.Member
	case c.Recover != nil:
		return c.Recover.Member
	case node != nil:
		return node.Member
	}
	return ""
}

func proposedNodeRows(n entry.Node) [][]string {
	role := "follower"
	if n.Validator {
		role = "validator"
	}
	rows := [][]string{{"node", fmt.Sprintf("%s, a %s of %s", n.Name, role, n.Member)}, {"address", cmp.Or(n.Address, "none")}}
	add := func(label string, key entry.NodeKey) {
		text, _ := key.MarshalText() // It never fails.
		rows = append(rows, []string{label, string(text)})
	}
	add("peer key", n.PeerKey)
	add("consensus key", n.ConsensusKey)
	add("checkpoint key", n.CheckpointKey)
	add("log key", n.LogKey)
	return rows
}

func attributePairs(attributes map[string]string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		pairs = append(pairs, name+"="+attributes[name])
	}
	return pairs
}
