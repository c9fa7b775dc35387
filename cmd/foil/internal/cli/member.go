package cli

import (
	"fmt"
	"strings"
)

type memberCmd struct {
	List memberListCmd `cmd:"" help:"List the members, with their status and what is certified of them."`
}

func (*memberCmd) Help() string {
	return `Members change only by vote: see "foil propose".

Example:

	foil member list`
}

type memberListCmd struct{}

func (*memberListCmd) Help() string {
	return `Removed members stay on the list, since their names are never used again.

Example:

	foil member list --json`
}

func (*memberListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	members, err := client.Members(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(members)
	}
	var rows [][]string
	for _, m := range members {
		rows = append(rows, []string{m.Name, string(m.Status), fmt.Sprint(len(m.Admins)), strings.Join(m.Roles, ","), strings.Join(attributePairs(m.Attributes), ", ")})
	}
	return a.table([]string{"MEMBER", "STATUS", "ADMINS", "ROLES", "ATTRIBUTES"}, rows)
}
