package cli

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/receipt"
)

type doctorCmd struct {
	Node   string         `type:"nonempty" placeholder:"FILE" help:"Also check a node's settings, keys and certificate."`
	Tap    string         `type:"nonempty" placeholder:"FILE" help:"Also check a tap's settings and its brokers."`
	Guard  string         `type:"nonempty" placeholder:"FILE" help:"Also check a guard's settings and its brokers' management APIs."`
	Link   string         `type:"nonempty" placeholder:"FILE" help:"Also check a link's settings and its brokers, the peers' too."`
	Broker messagingFlags `embed:""`
}

func (*doctorCmd) Help() string {
	return `Checks the settings, the key, this machine's clock, each node in --url, and any broker that is named here or in a file. It contacts nothing else, changes nothing and prints no secret. Each line is one check, and one that is not ok says what to do.

The exit status is 0 if no check failed, 3 if the only failures are of something that did not answer, and otherwise 1.

Examples:

  foil doctor
  foil doctor --amqp amqps://mq.example --login
  foil doctor --node node/node.toml --tap tap.toml`
}

func (c *doctorCmd) Run(a *app) error {
	hasBroker := !reflect.ValueOf(c.Broker).IsZero()
	if f := c.Broker.Connection; hasBroker && (f.AMQP == "") == (f.MQTT == "") {
		return errOneBroker
	}
	d := &doctor{app: a}
	if a.URL+a.Key+a.Trust == "" && (hasBroker || c.Node+c.Tap+c.Guard+c.Link != "") {
		d.add(check{Result: checkSkipped, Name: "ledger", Detail: "none of FOIL_URL, FOIL_KEY and FOIL_TRUST is set"})
	} else {
		d.checkClient()
	}
	if c.Node != "" {
		d.checkNodeFile(c.Node)
	}
	if c.Tap != "" {
		d.checkTapFile(c.Tap)
	}
	if c.Guard != "" {
		d.checkGuardFile(c.Guard)
	}
	if c.Link != "" {
		d.checkLinkFile(c.Link)
	}
	if hasBroker {
		d.checkBrokerFlags(c.Broker)
	}
	return d.finish()
}

// The results of a check. Scripts depend on them, and on the checks' names.
const (
	checkOK      = "ok"
	checkWarning = "warning"
	checkFailed  = "failed"
	checkSkipped = "skipped"
)

// A check is one line of the doctor's report.
type check struct {
	Result string `json:"result"`
	Name   string `json:"name"`
	// Of is the file, node or broker that was checked, where there can be several.
	Of     string `json:"of,omitzero"`
	Detail string `json:"detail"`
	Next   string `json:"next,omitzero"`

	unanswered bool
}

func passed(name, of, format string, args ...any) check {
	return check{Result: checkOK, Name: name, Of: of, Detail: fmt.Sprintf(format, args...)}
}

func warned(name, of, detail, next string) check {
	return check{Result: checkWarning, Name: name, Of: of, Detail: detail, Next: next}
}

func failed(name, of string, cause error, next string) check {
	return check{
		Result: checkFailed, Name: name, Of: of, Detail: strings.ReplaceAll(cause.Error(), "\n", "; "), Next: next,
		unanswered: statusOf(tapStatus(cause)) == statusNoAnswer,
	}
}

func (c check) String() string {
	line := c.Detail
	if c.Of != "" && !strings.HasPrefix(line, c.Of) {
		line = c.Of + ": " + line
	}
	if c.Next != "" {
		line += ". Next: " + c.Next
	}
	return fmt.Sprintf("%-8s %-12s %s", c.Result, c.Name, line)
}

// A doctor prints each check as it is made, since some wait on the network.
type doctor struct {
	app    *app
	checks []check
	// trust is the caller's trust file, extended as far as the nodes could. It may be nil.
	trust *receipt.Trust
}

func (d *doctor) add(checks ...check) {
	for _, c := range checks {
		if d.checks = append(d.checks, c); !d.app.JSON {
			d.app.printf("%s", c)
		}
	}
}

func (d *doctor) finish() error {
	failures := slices.DeleteFunc(slices.Clone(d.checks), func(c check) bool { return c.Result != checkFailed })
	if d.app.JSON {
		if err := d.app.printJSON(map[string]any{"ok": len(failures) == 0, "checks": d.checks}); err != nil {
			return err
		}
	}
	if len(failures) == 0 {
		return nil
	}
	status := statusNoAnswer
	if slices.ContainsFunc(failures, func(c check) bool { return !c.unanswered }) {
		status = statusNo
	}
	return withStatus(status, errors.New(counted(len(failures), "check")+" failed"))
}
