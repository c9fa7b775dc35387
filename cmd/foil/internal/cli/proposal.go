package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

type proposalCmd struct {
	List proposalListCmd `cmd:"" help:"List the open proposals."`
	Show proposalShowCmd `cmd:"" help:"Show what a proposal would do, and who has voted."`
}

func (*proposalCmd) Help() string {
	return `"foil propose" makes proposals, and "foil vote" decides them.

Example:

	foil proposal list`
}

type proposalListCmd struct {
	All bool `help:"Also list those that have passed, been rejected or expired."`
}

func (*proposalListCmd) Help() string {
	return `The list is the node's word. "foil proposal show" proves what a proposal would do.

Example:

	foil proposal list --all`
}

func (c *proposalListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	proposals, err := client.Proposals(a.context())
	if err != nil {
		return err
	}
	for i, p := range proposals {
		proposals[i].State = p.StateAt(time.Now())
	}
	proposals = slices.DeleteFunc(proposals, func(p contracts.Proposal) bool { return !c.All && p.State != contracts.ProposalOpen })
	if a.JSON {
		return a.printJSON(proposals)
	}
	if len(proposals) == 0 {
		a.sayf("no proposal is open")
		return nil
	}
	var rows [][]string
	for _, p := range proposals {
		votes := fmt.Sprintf("%d/%d", len(p.Tally.Yes), p.Tally.Needed)
		rows = append(rows, []string{fmt.Sprint(p.ID), string(p.State), votes, p.Proposer, stamp(p.Expires), p.Change.String()})
	}
	return a.table([]string{"NUMBER", "STATE", "YES/NEEDED", "PROPOSER", "EXPIRES", "CHANGE"}, rows)
}

type proposalShowCmd struct {
	Proposal uint64 `arg:"" help:"The proposal's number."`
}

func (*proposalShowCmd) Help() string {
	return `The change, the proposer and the note are proved against the trust file. The votes are the node's word.

Example:

	foil proposal show 42`
}

func (c *proposalShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	p, err := provedProposal(a, client, c.Proposal)
	if err != nil {
		return err
	}
	if p.State = p.StateAt(time.Now()); a.JSON {
		return a.printJSON(p)
	}
	return a.table(nil, slices.Concat([][]string{{"proposal", fmt.Sprint(p.ID)}}, changeRows(p.Change), [][]string{
		{"note", p.Note},
		{"proposer", p.Proposer},
		{"opened", stamp(p.Opened)},
		{"expires", stamp(p.Expires)},
		{"state", string(p.State)},
		{"votes needed", fmt.Sprint(p.Tally.Needed)},
		{"yes", strings.Join(p.Tally.Yes, ", ")},
		{"no", strings.Join(p.Tally.No, ", ")},
		{"not voted", strings.Join(p.Tally.Waiting, ", ")},
	}, templateRows(p.Change.AdmitTemplate), policyRows(p.Change.SetPolicy)))
}
