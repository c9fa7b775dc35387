package cli

import (
	"fmt"

	"github.com/counterfoil/counterfoil/contracts"
)

type creditsCmd struct{}

func (*creditsCmd) Help() string {
	return `Credits are units of account, not money, and only a vote makes them: see "foil propose issue". An auditor sees every member's.

Example:

	foil credits`
}

func (*creditsCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	accounts, err := client.Accounts(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(accounts)
	}
	var rows [][]string
	for _, account := range accounts {
		rows = append(rows, []string{account.Member, fmt.Sprint(account.Balance), fmt.Sprint(account.Escrow), fmt.Sprint(account.Issued)})
	}
	return a.table([]string{"MEMBER", "BALANCE", "ESCROW", "ISSUED"}, rows)
}

type proposeIssueCmd struct {
	Member  string            `arg:"" help:"The member that gets them."`
	Credits contracts.Credits `arg:"" help:"How many."`
	Flags   proposalFlags     `embed:""`
}

func (*proposeIssueCmd) Help() string {
	return `Credits are whole units of account, for the escrow of agreements and contracts.

Example:

	foil propose issue recycler 10000`
}

func (c *proposeIssueCmd) Run(a *app) error {
	return c.Flags.propose(a, contracts.Change{Issue: &contracts.Issue{Member: c.Member, Credits: c.Credits}})
}
