package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const maxWebhookFile = 16 << 10

type monitorCmd struct {
	Dir         string        `type:"nonempty" default:"foil-monitor" placeholder:"DIR" help:"Keeps the last checkpoint and the evidence of forks."`
	Every       time.Duration `default:"5s" placeholder:"DURATION" help:"How often to ask the nodes."`
	Stall       time.Duration `default:"1m" placeholder:"DURATION" help:"How long a node may go without a fresh checkpoint."`
	Once        bool          `xor:"until,serve" help:"Check once, print each node's state and exit."`
	KeepGoing   bool          `xor:"until" help:"Do not exit at an alarm. Implied by --metrics."`
	Metrics     string        `xor:"serve" type:"nonempty" placeholder:"HOST:PORT" help:"Serve Prometheus metrics at /metrics."`
	WebhookFile string        `type:"nonempty" placeholder:"FILE" help:"File that holds a URL to post alarms to. Or set the URL itself in FOIL_WEBHOOK."`
}

func (*monitorCmd) Help() string {
	return `Checks that every node in FOIL_URL shows one history that only grows. Any member may run it. It exits with status 1 at a fork, a rollback, a stall or a false checkpoint; a node that merely lags is no alarm. A fork's evidence is written to the state directory, and foil-verify checks it.

Example:

	foil monitor --once
	foil monitor --dir /var/lib/foil-monitor --metrics 127.0.0.1:9464 --webhook-file hook.url`
}

// A watch is a monitor and all the ways in which it raises an alarm.
type watch struct {
	*monitorCmd
	app     *app
	monitor *audit.Monitor
	alarms  audit.Alarms
	metrics *monitorMetrics
	webhook *audit.Webhook
	// lied is set by any alarm but a stall, and stays set.
	lied bool
	last []audit.Status
}

func (c *monitorCmd) Run(a *app) (err error) {
	if c.Every < 10*time.Millisecond || c.Stall < time.Second {
		return errors.New("--every must be at least 10ms, and --stall at least 1s, since checkpoints tell the time in seconds")
	}
	w := &watch{monitorCmd: c, app: a, metrics: newMonitorMetrics()}
	if w.webhook, err = c.readWebhook(a); err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	trust, err := a.trust()
	if err != nil {
		return err
	}
	w.alarms.Ledger = trust.Ledger()
	w.monitor, err = audit.OpenMonitor(audit.MonitorConfig{Trust: trust, Nodes: audit.Sources(client.Replicas()), Dir: c.Dir, Stall: c.Stall})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.monitor.Close()) }()
	if c.Metrics != "" {
		stop, err := w.metrics.serve(a, c.Metrics)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer stop()
	}
	return w.run(a.context())
}

// readWebhook takes the URL from a file or the environment, as arguments are public.
func (c *monitorCmd) readWebhook(a *app) (*audit.Webhook, error) {
	address := os.Getenv("FOIL_WEBHOOK")
	if strings.Contains(c.WebhookFile, "://") {
		return nil, errors.New("--webhook-file names a file that holds the URL, so that other users cannot see it; or set FOIL_WEBHOOK")
	}
	if c.WebhookFile != "" {
		text, err := textfile.Read(c.WebhookFile, maxWebhookFile)
		if err != nil {
			return nil, fmt.Errorf("--webhook-file: %w", err)
		}
		address = string(text)
	} else if address == "" {
		return nil, nil
	}
	return audit.NewWebhook(strings.TrimSpace(address), a.AllowPlainHTTP)
}

func (w *watch) run(ctx context.Context) error {
	tick := time.NewTicker(w.Every)
	defer tick.Stop()
	for {
		err := w.check(ctx)
		switch {
		case ctx.Err() != nil && !w.Once:
			return w.finish(ctx)
		case err != nil:
			return err
		case w.Once || w.alarmed() && !w.KeepGoing && w.Metrics == "":
			return w.finish(ctx)
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
		}
	}
}

func (w *watch) check(ctx context.Context) error {
	statuses, failure := w.monitor.Check(ctx)
	if statuses == nil {
		return failure
	}
	if w.last == nil && !slices.ContainsFunc(statuses, func(s audit.Status) bool { return !errors.Is(s.Err, api.ErrDenied) }) {
		return statuses[0].Err
	}
	events := w.alarms.Update(statuses)
	w.metrics.update(statuses, &w.alarms, events)
	err := w.print(statuses, events)
	w.last = statuses
	w.lied = w.lied || slices.ContainsFunc(events, func(e audit.Event) bool { return e.Code != audit.Stall })
	w.deliver(ctx, events...)
	return errors.Join(err, failure)
}

func (w *watch) deliver(ctx context.Context, events ...audit.Event) (delivered bool) {
	if w.webhook == nil {
		return true
	}
	err := w.webhook.Send(ctx, events...)
	if err != nil {
		w.metrics.undelivered.Inc()
		w.app.sayf("warning: %v", err)
	}
	return err == nil
}

func (w *watch) alarmed() bool {
	return w.lied || slices.ContainsFunc(w.last, func(s audit.Status) bool { return w.alarms.Standing(s.Node) != nil })
}

// finish gives the webhook two more tries, and chooses the exit status.
func (w *watch) finish(ctx context.Context) error {
	if ctx = context.WithoutCancel(ctx); !w.deliver(ctx) {
		time.Sleep(time.Second)
		w.deliver(ctx)
	}
	switch {
	case w.alarmed():
		return errNo
	case w.Once && slices.ContainsFunc(w.last, func(s audit.Status) bool { return s.Code == audit.Unreachable }):
		return withStatus(statusNoAnswer, nil)
	}
	return nil
}

func (w *watch) print(statuses []audit.Status, events []audit.Event) error {
	a := w.app
	if w.Once {
		return printStatuses(a, statuses)
	}
	if w.last == nil {
		a.sayf("ready: watching %s every %s", counted(len(statuses), "node"), w.Every)
	}
	for i, s := range statuses {
		if w.last == nil || (s.Err == nil) != (w.last[i].Err == nil) {
			a.sayf("%s: %s", s.Node, describeStatus(s))
		}
	}
	for _, e := range events {
		switch {
		case a.JSON:
			if err := a.printJSONLine(e); err != nil {
				return err
			}
		case e.Event == audit.Cleared:
			a.printf("%s cleared %s: %s", stamp(e.Time), e.Code, e.Source)
		default:
			a.printf("%s ALARM %s%s", stamp(e.Time), e.Fault, evidenceOf(e.Fault))
		}
	}
	return nil
}

func printStatuses(a *app, statuses []audit.Status) error {
	if a.JSON {
		return a.printJSON(map[string]any{"nodes": statuses})
	}
	rows := make([][]string, len(statuses))
	for i, s := range statuses {
		rows[i] = []string{s.Node, "", stamp(s.Signed), describeStatus(s)}
		if s.Size > 0 {
			rows[i][1] = strconv.FormatUint(s.Size, 10)
		}
	}
	return a.table([]string{"NODE", "ENTRIES", "SIGNED", "STATE"}, rows)
}

func describeStatus(s audit.Status) string {
	switch {
	case s.Fault != nil && s.Fault.At != nil:
		return fmt.Sprintf("%s at %s: %s%s", s.Code, s.Fault.At, s.Fault.Detail, evidenceOf(s.Fault))
	case s.Fault != nil:
		return fmt.Sprintf("%s: %s", s.Code, s.Fault.Detail)
	case s.Err != nil:
		return fmt.Sprintf("%s: %v", s.Code, s.Err)
	case s.Behind > 0:
		return fmt.Sprintf("%s by %d", s.Code, s.Behind)
	}
	return string(s.Code)
}

func evidenceOf(f *audit.Fault) string {
	if f.Evidence == "" {
		return ""
	}
	return "; the evidence is in " + f.Evidence
}
