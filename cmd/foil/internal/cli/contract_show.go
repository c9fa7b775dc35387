package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
)

type contractListCmd struct {
	All bool `help:"Also list those that are concluded or cancelled."`
}

func (*contractListCmd) Help() string {
	return `An auditor sees every member's. One that is "expired" waits for "foil contract close".

Example:

	foil contract list --all`
}

func (c *contractListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	all, err := gathered(client.Contracts(a.context()))
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(contract contracts.Contract) bool { return !c.All && !contract.Ended.IsZero() })
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, contract := range all {
		o := contract.Offer
		rows = append(rows, []string{fmt.Sprint(contract.ID), string(contract.Status), o.Template, stamp(o.Until), strings.Join(attributePairs(o.Parties), ",")})
	}
	return a.table([]string{"ID", "STATUS", "TEMPLATE", "UNTIL", "PARTIES"}, rows)
}

type contractShowCmd struct {
	ID uint64 `arg:"" help:"The contract's id."`
}

func (*contractShowCmd) Help() string {
	return `The template's hash, the parties, deposits, topics, terms and end are proved against the trust file. The rest is the node's word.

Example:

	foil contract show 42`
}

func (c *contractShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	contract, err := client.Contract(a.context(), c.ID)
	if err != nil {
		return err
	}
	steps, err := gathered(client.ContractSteps(a.context(), c.ID, 0))
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(map[string]any{"contract": contract, "steps": steps})
	}
	rows := append([][]string{{"contract", fmt.Sprint(contract.ID)}}, contractRows(*contract)...)
	for _, s := range steps {
		did := []string{stamp(s.Time), s.Subject, s.Action}
		if s.Event != "" {
			did = append(did, "("+s.Event+")")
		}
		if s.Data != (contracts.Data{}) {
			did = append(did, s.Data.String())
		}
		rows = append(rows, []string{fmt.Sprint("step ", s.Index), strings.Join(append([]string{strings.Join(did, " ")}, movements(s)...), "; ")})
	}
	return a.table(nil, rows)
}

func contractRows(c contracts.Contract) [][]string {
	o := c.Offer
	rows := [][]string{{"status", string(c.Status)}, {"template", o.Template + " " + digestText(o.TemplateHash)}}
	for _, role := range o.Roles() {
		party := fmt.Sprintf("%s as %s, deposit %d", o.Parties[role], role, o.Deposits[role])
		if c.Joined[role] == 0 {
			party += ", not signed"
		} else {
			party += fmt.Sprintf(", in escrow %d", c.Escrow[role])
		}
		if slices.Contains(c.Closing, role) {
			party += ", asks to close"
		}
		rows = append(rows, []string{"party", party})
	}
	rows = append(rows, [][]string{{"topics", strings.Join(o.Topics, " ")}, {"terms", o.Terms.String()}, {"until", stamp(o.Until)}, {"state", c.State.String()}}...)
	for _, g := range c.Grants {
		rows = append(rows, []string{"grant", fmt.Sprintf("%s may %s %s until %s", g.Member, g.Action, g.Topic, stamp(g.Until))})
	}
	return rows
}

// movements describes the credits that a step moves.
func movements(s contracts.ContractStep) (moves []string) {
	for _, p := range s.Payments {
		moves = append(moves, fmt.Sprintf("%s pays %s %d", p.From, p.To, p.Amount))
	}
	for _, role := range slices.Sorted(maps.Keys(s.Refunds)) {
		moves = append(moves, fmt.Sprintf("%d returns to %s", s.Refunds[role], role))
	}
	return moves
}

func printPreview(a *app, p *contracts.Preview) error {
	rows := [][]string{{"outcome", p.Outcome}}
	if p.Reason != "" {
		rows = append(rows, []string{"reason", p.Reason})
	}
	if p.Contract != nil && p.Step != nil {
		rows = append(rows, contractRows(*p.Contract)...)
		for _, move := range movements(*p.Step) {
			rows = append(rows, []string{"credits", move})
		}
	}
	if p.After != 0 {
		rows = append(rows, []string{"after step", fmt.Sprint(p.After)})
	}
	var err error
	if a.JSON {
		err = a.printJSON(p)
	} else {
		err = a.table(nil, rows)
	}
	if err == nil && p.Err() != nil {
		return errNo
	}
	return err
}

type contractGrantsCmd struct{}

func (*contractGrantsCmd) Help() string {
	return `Lists those of your member's contracts, or all for an auditor.

Example:

	foil contract grants`
}

func (*contractGrantsCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	inForce, err := client.ContractGrants(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(inForce)
	}
	var rows [][]string
	for _, g := range inForce.Grants {
		rows = append(rows, []string{fmt.Sprint(g.Contract), g.Member, g.Action, g.Topic, stamp(g.Until)})
	}
	return a.table([]string{"CONTRACT", "MEMBER", "ACTION", "TOPIC", "UNTIL"}, rows)
}
