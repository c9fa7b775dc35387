package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
)

type policyCmd struct {
	Decide   policyDecideCmd   `cmd:"" help:"Say whether a subject may do something, and why."`
	Check    policyCheckCmd    `cmd:"" help:"Say whether a policy compiles, with no ledger."`
	Test     policyTestCmd     `cmd:"" help:"Try a policy on a file of cases, with no ledger."`
	Publish  policyPublishCmd  `cmd:"" help:"Put a policy in force on your member's resources."`
	Withdraw policyWithdrawCmd `cmd:"" help:"Take one of your member's policies out of force."`
	List     policyListCmd     `cmd:"" help:"List the policies in force, or one policy's versions."`
	Show     policyShowCmd     `cmd:"" help:"Print a policy."`
}

func (*policyCmd) Help() string {
	return `Members use their own topics, and others need an agreement or a contract's grant. A member's policies narrow that. "foil propose policy" puts one of the consortium's to the vote.

Example:

	foil policy decide --subject recycler --action read --topic 'factory/bins/#'`
}

// resourceNames name one resource, by its kind.
type resourceNames struct {
	Topic    string `xor:"resource" placeholder:"PATTERN" toml:"topic" help:"A topic or a pattern, in MQTT's or AMQP's spelling."`
	Exchange string `xor:"resource" placeholder:"NAME" toml:"exchange" help:"An exchange, in place of a topic."`
	Queue    string `xor:"resource" placeholder:"NAME" toml:"queue" help:"A queue, in place of a topic."`
	Service  string `xor:"resource" placeholder:"NAME" toml:"service" help:"What a capability token would open, in place of a topic."`
}

func (n resourceNames) request(subject, action string, context map[string]any) (api.AccessRequest, error) {
	r, named := api.AccessRequest{Subject: subject, Action: strings.ToLower(action), Context: context}, 0
	for kind, name := range map[string]string{api.KindTopic: n.Topic, api.KindExchange: n.Exchange, api.KindQueue: n.Queue, api.KindService: n.Service} {
		if name != "" {
			r.Kind, r.Resource, named = kind, name, named+1
		}
	}
	if named != 1 {
		return r, errors.New("name one resource: a topic, an exchange, a queue or a service")
	}
	if r.Action != api.ActionRead && r.Action != api.ActionWrite && r.Action != api.ActionConfigure {
		return r, fmt.Errorf("the action %.40q is not read, write or configure", action)
	}
	_, err := topic.ParsePattern(r.Resource)
	return r, cmp.Or(topic.CheckSubject(subject), err)
}

type policyDecideCmd struct {
	Subject  string        `required:"" placeholder:"SUBJECT" help:"Who asks: a subject or a member."`
	Action   string        `required:"" placeholder:"ACTION" complete:"read,write,configure" help:"read, write or configure."`
	Resource resourceNames `embed:""`
	Context  []string      `sep:"none" placeholder:"NAME=VALUE" help:"A value for input.context, read as JSON if it is JSON. May be repeated."`
	Log      bool          `help:"Put the decision on the ledger, under your name."`
}

func (*policyDecideCmd) Help() string {
	return `Exits with 0 for a permit and 1 for a denial. A pattern is permitted only if everything that it selects is. You may ask about your member's subjects and its resources; auditors and brokers may ask anything.

Example:

	foil policy decide --subject recycler/sorter --action read --topic 'factory/bins/#'`
}

func (c *policyDecideCmd) Run(a *app) error {
	context, err := parseContext(c.Context)
	if err != nil {
		return err
	}
	request, err := c.Resource.request(c.Subject, c.Action, context)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	d, err := client.Decide(a.context(), request)
	if err != nil {
		return err
	}
	if d.Code == api.DenyBadRequest {
		return errors.New(d.Reason)
	}
	if c.Log {
		recorder := policy.NewRecorder(policy.RecorderConfig{Client: client})
		recorder.Record(request, d)
		if err := recorder.Flush(a.context()); err != nil {
			return fmt.Errorf("logging the decision: %w", err)
		}
		a.sayf("logged %s", counted(int(recorder.Counts().Logged), "decision"))
	}
	if err := printDecision(a, d); err != nil || d.Permit {
		return err
	}
	return errNo
}

func parseContext(pairs []string) (map[string]any, error) {
	texts, err := parsePairs("--context", pairs)
	if err != nil {
		return nil, err
	}
	context := map[string]any{}
	for name, text := range texts {
		var value any
		if strictjson.Unmarshal([]byte(text), &value) != nil {
			value = text
		}
		context[name] = value
	}
	return context, nil
}

func decisionWord(d api.Decision) string {
	if d.Permit {
		return "permit"
	}
	return "deny"
}

func printDecision(a *app, d api.Decision) error {
	if a.JSON {
		return a.printJSON(d)
	}
	a.printf("%s: %s", decisionWord(d), d.Reason)
	rows := [][]string{{"code", d.Code}}
	add := func(given bool, name string, value any) {
		if given {
			rows = append(rows, []string{name, fmt.Sprint(value)})
		}
	}
	add(d.Agreement != 0, "agreement", d.Agreement)
	add(d.Contract != 0, "contract", d.Contract)
	add(!d.Until.IsZero(), "until", stamp(d.Until))
	add(d.Obligations.TokenSeconds != 0, "token seconds", d.Obligations.TokenSeconds)
	add(d.Obligations.Condition != nil, "condition", d.Obligations.Condition)
	return a.table(nil, append(rows, []string{"policy", d.Policy}))
}
