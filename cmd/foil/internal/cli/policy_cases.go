package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

type policyTestCmd struct {
	File       string `arg:"" help:"The file of a Rego module."`
	Cases      string `arg:"" optional:"" help:"A TOML file of cases. The default for night.rego is night.toml."`
	Consortium bool   `help:"Try it as the consortium's, and not as that of each resource's owner."`
}

func (*policyTestCmd) Help() string {
	return `Exits with 1 if a case fails. Each case is decided as if an agreement granted it, unless it says agreement = false:

	[[case]]
	subject = "recycler/sorter"
	action = "read"
	topic = "factory/bins/#"
	time = 2031-03-04T23:00:00Z
	expect = "deny"

A case may also give name, roles, scope, member_roles, attributes, purpose and context, and expect a reason, token_seconds and a condition.

Example:

	foil policy test night.rego night.toml`
}

// A policyCase is one [[case]] of a file. docs/policy.md describes the fields.
type policyCase struct {
	Name    string `toml:"name"`
	Subject string `toml:"subject"`
	Action  string `toml:"action"`
	resourceNames
	Context map[string]any `toml:"context"`

	Roles       []string          `toml:"roles"`
	Scope       []string          `toml:"scope"`
	MemberRoles []string          `toml:"member_roles"`
	Attributes  map[string]string `toml:"attributes"`
	Agreement   *bool             `toml:"agreement"`
	Purpose     string            `toml:"purpose"`
	Time        any               `toml:"time"`

	Expect       string  `toml:"expect"`
	Reason       string  `toml:"reason"`
	TokenSeconds *int64  `toml:"token_seconds"`
	Condition    *string `toml:"condition"`
}

func (c *policyCase) scenario() (s policy.Scenario, err error) {
	if c.Expect = strings.ToLower(c.Expect); c.Expect != "permit" && c.Expect != "deny" {
		return s, fmt.Errorf(`expect must be "permit" or "deny", not %.40q`, c.Expect)
	}
	s = policy.Scenario{
		Roles: c.Roles, MemberRoles: c.MemberRoles, Attributes: c.Attributes,
		NoAgreement: c.Agreement != nil && !*c.Agreement, Purpose: c.Purpose,
	}
	for _, typed := range c.Scope {
		pattern, err := topic.ParsePattern(typed)
		if err != nil {
			return s, err
		}
		s.Scope = append(s.Scope, pattern)
	}
	if at, zoned := c.Time.(time.Time); zoned {
		s.Time = at
	} else if c.Time != nil {
		if s.Time, err = textfile.ParseTime(fmt.Sprint(c.Time)); err != nil {
			return s, err
		}
	}
	s.AccessRequest, err = c.request(c.Subject, c.Action, c.Context)
	return s, err
}

// fault says how a decision differs from what is expected, if it does.
func (c *policyCase) fault(d api.Decision) string {
	condition := ""
	if d.Obligations.Condition != nil {
		condition = d.Obligations.Condition.String()
	}
	switch {
	// A policy that fails denies too, and must not pass for one that works.
	case decisionWord(d) != c.Expect, c.Reason == "" && (d.Code == api.DenyError || d.Code == api.DenyBadRequest):
		return fmt.Sprintf("expected %s, got %s (%s): %s", c.Expect, decisionWord(d), d.Code, d.Reason)
	case !strings.Contains(d.Reason, c.Reason):
		return fmt.Sprintf("expected a reason with %q, got: %s", c.Reason, d.Reason)
	case c.TokenSeconds != nil && *c.TokenSeconds != d.Obligations.TokenSeconds:
		return fmt.Sprintf("expected token_seconds %d, got %d", *c.TokenSeconds, d.Obligations.TokenSeconds)
	case c.Condition != nil && *c.Condition != condition:
		return fmt.Sprintf("expected the condition %q, got %q", *c.Condition, condition)
	}
	return ""
}

type policyCaseResult struct {
	Name     string       `json:"name"`
	Passed   bool         `json:"passed"`
	Fault    string       `json:"fault,omitzero"`
	Decision api.Decision `json:"decision"`
}

func (c *policyTestCmd) Run(a *app) error {
	source, err := readPolicy(a, c.File, c.Consortium)
	if err != nil {
		return err
	}
	path := cmp.Or(c.Cases, strings.TrimSuffix(c.File, filepath.Ext(c.File))+".toml")
	data, err := a.read(path, tomlfile.MaxSize)
	if err != nil {
		return fmt.Errorf("reading the cases: %w", err)
	}
	if data, err = textfile.Clean(data); err != nil {
		return inFile(path, err)
	}
	var all struct {
		Cases []policyCase `toml:"case"`
	}
	file, err := tomlfile.Decode(path, data, &all)
	if err != nil {
		return err
	}
	if len(all.Cases) == 0 {
		return fmt.Errorf("%s has no [[case]]; see `foil policy test --help`", path)
	}
	var results []policyCaseResult
	for i, one := range all.Cases {
		s, err := one.scenario()
		if err != nil {
			return file.Errorf(fmt.Sprint("case.", i), "%v", err)
		}
		d := policy.Try(a.context(), policyNameOf(c.File), source, c.Consortium, s)
		fault := one.fault(d)
		results = append(results, policyCaseResult{cmp.Or(one.Name, s.Subject+" "+s.Action+" "+s.Resource), fault == "", fault, d})
	}
	return printCaseResults(a, results)
}

func printCaseResults(a *app, results []policyCaseResult) error {
	failed := 0
	for _, r := range results {
		switch {
		case !r.Passed:
			if failed++; !a.JSON {
				a.printf("FAIL  %s: %s", r.Name, r.Fault)
			}
		case !a.JSON:
			a.printf("ok    %s", r.Name)
		}
	}
	if err := a.result(results, "%d of %s passed", len(results)-failed, counted(len(results), "case")); err != nil || failed == 0 {
		return err
	}
	return errNo
}
