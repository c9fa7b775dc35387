package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

type subjectCmd struct {
	Set  subjectSetCmd  `cmd:"" help:"Set a subject's roles or topic scope."`
	List subjectListCmd `cmd:"" help:"List a member's subjects."`
}

func (*subjectCmd) Help() string {
	return `A subject is a device, agent or person of a member.

Example:

	foil subject set factory/press-7 --role sensor --scope 'factory/press-7/#'`
}

type subjectSetCmd struct {
	Role    []string `xor:"roles" placeholder:"ROLE" help:"Its roles, in place of those it has."`
	NoRoles bool     `xor:"roles" help:"Take away all its roles."`
	Scope   []string `xor:"scope" placeholder:"PATTERN" help:"The only topics that it may sign for and log, in place of those it has."`
	NoScope bool     `xor:"scope" help:"Lift the limit on its topics."`
	Name    string   `arg:"" name:"subject" help:"The subject, as MEMBER/NAME. It is created if it is new."`
}

func (*subjectSetCmd) Help() string {
	return `Needs an admin key. What you do not mention stays as it is. In a pattern, + stands for one level and # for the rest.

Example:

	foil subject set factory/press-7 --role sensor --scope 'factory/press-7/#'`
}

func (c *subjectSetCmd) Run(a *app) error {
	if err := topic.CheckSubject(c.Name); err != nil {
		return err
	}
	for i, typed := range c.Scope {
		var err error
		if c.Scope[i], err = topic.ParsePattern(strings.TrimSpace(typed)); err != nil {
			return fmt.Errorf("--scope: %w", err)
		}
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	set := contracts.SetSubject{Subject: c.Name, Roles: givenList(c.Role, c.NoRoles), Scope: givenList(c.Scope, c.NoScope)}
	ack, err := client.Submit(a.context(), set)
	same, err := alreadySo(ack, err, contracts.CodeNoChange)
	if err != nil {
		return err
	}
	result := struct {
		Result string   `json:"result"`
		Name   string   `json:"name"`
		Roles  []string `json:"roles,omitzero"`
		Scope  []string `json:"scope,omitzero"`
		Index  uint64   `json:"index"`
	}{"set", c.Name, set.Roles, set.Scope, ack.Index}
	if same {
		result.Result = "unchanged"
		return a.result(result, "%s is already so", c.Name)
	}
	return a.result(result, "set %s in entry %d: roles %s; scope %s", c.Name, ack.Index, listOrKept(set.Roles, "none"), listOrKept(set.Scope, "unlimited"))
}

// givenList returns a list as [contracts.SetSubject] takes it: nil to keep it.
func givenList(given []string, empty bool) []string {
	if empty {
		return []string{}
	}
	return slices.Compact(slices.Sorted(slices.Values(given)))
}

func listOrKept(list []string, empty string) string {
	if list == nil {
		return "kept"
	}
	return listOr(list, empty)
}

func listOr(list []string, otherwise string) string {
	if len(list) == 0 {
		return otherwise
	}
	return strings.Join(list, ",")
}

type subjectListCmd struct {
	Member string `arg:"" optional:"" help:"The default is your own member."`
}

func (*subjectListCmd) Help() string {
	return `The first is the member itself, the subject of its admin keys.

Example:

	foil subject list`
}

func (c *subjectListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	subjects, err := readSubjects(a, client, c.Member)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(subjects)
	}
	var rows [][]string
	for _, s := range subjects {
		rows = append(rows, []string{s.Name, listOr(s.Roles, ""), listOr(s.Scope, "")})
	}
	return a.table([]string{"SUBJECT", "ROLES", "SCOPE"}, rows)
}

// readSubjects returns a member's subjects, or the caller's member's.
func readSubjects(a *app, client *api.Client, member string) ([]contracts.Subject, error) {
	if member == "" {
		self, err := client.Self(a.context())
		if err != nil {
			return nil, err
		}
		member = self.Member
	}
	if err := topic.CheckMember(member); err != nil {
		return nil, err
	}
	return client.Subjects(a.context(), member)
}
