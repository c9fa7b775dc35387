package cli

import (
	"errors"
	"reflect"
	"slices"

	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type tapCmd struct {
	Config  string    `placeholder:"FILE" help:"Settings in TOML, for several sources and all that has no flag."`
	Dir     string    `placeholder:"DIR" help:"Directory of the spool. Keep it: it also names the tap's queue."`
	Keyring string    `placeholder:"DIR" help:"Keyring whose rules conceal digests and topic levels."`
	Source  tapSource `embed:""`

	NoSignatureCheck bool `help:"Log signatures without verifying them. A forgery can then hide or invent a gap."`
	Canonical        bool `help:"Also log the digest of each JSON body's canonical form, so that a reordered copy finds its receipt."`

	Run   tapRunCmd   `cmd:"" default:"1" hidden:""`
	Check tapCheckCmd `cmd:"" help:"Say what a tap would miss, and what it would disturb."`
}

// A tapSource is the one source that flags can describe.
type tapSource struct {
	Connection brokerFlags `embed:""`
	Exchange   []string    `sep:"none" placeholder:"NAME" help:"Exchange to bind. May be repeated."`
	BindingKey []string    `sep:"none" placeholder:"KEY" help:"Bind only this key, as a direct exchange needs. May be repeated."`
	Firehose   bool        `help:"Read RabbitMQ's trace of all publishes in place of binding. Needs --management."`
	Management string      `placeholder:"URL" help:"RabbitMQ's management API, such as http://HOST:15672."`
	Queue      string      `placeholder:"NAME" help:"Queue to consume. Taps that name the same one share its load."`
	Include    []string    `sep:"none" placeholder:"PATTERN" help:"Log only these topics. May be repeated."`
	Exclude    []string    `sep:"none" placeholder:"PATTERN" help:"Do not log these topics. May be repeated."`
}

func (*tapCmd) Help() string {
	return `The tap hashes each message, saves the claim on its own disk, acknowledges it, and logs it on the ledger. It prints "ready" once it is bound, outlasts the broker and the ledger, and runs until Ctrl-C.

Examples:

  foil tap --amqp amqp://localhost --exchange amq.topic --dir spool
  foil tap --mqtt mqtt://localhost --prefix factory --dir spool
  foil tap --config tap.toml`
}

// settings reads the file or the flags.
func (c *tapCmd) settings(a *app) (config tap.Config, keyring string, err error) {
	if c.Config == "" {
		source, err := c.Source.read(a)
		return tap.Config{Dir: c.Dir, Sources: []tap.Source{source}}, c.Keyring, err
	}
	if !reflect.ValueOf(c.Source).IsZero() {
		return config, "", errors.New("with --config, the sources are described in the file alone: move the other flags there")
	}
	if config, keyring, err = a.readTapFile(c.Config); err != nil {
		return config, "", err
	}
	if c.Dir != "" {
		config.Dir = c.Dir
	}
	if c.Keyring != "" {
		keyring = c.Keyring
	}
	return config, keyring, nil
}

func (f tapSource) read(a *app) (s tap.Source, err error) {
	if f.Connection.AMQP+f.Connection.MQTT == "" {
		return s, errors.New("give one of --amqp URL, --mqtt URL and --config FILE")
	}
	b, err := f.Connection.broker(a)
	s = tap.Source{
		URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS, Prefix: b.Prefix, MQTTVersion: b.MQTTVersion,
		Include: f.Include, Exclude: f.Exclude, Firehose: f.Firehose, Management: f.Management, Queue: f.Queue,
	}
	switch {
	case err != nil:
		return s, err
	case f.Connection.AMQP != "" && len(f.Exchange) == 0 && !f.Firehose:
		return s, errors.New("give --exchange NAME, such as amq.topic, where MQTT messages arrive too; or --firehose")
	case len(f.BindingKey) > 0 && len(f.Exchange) == 0:
		return s, errors.New("--binding-key needs an --exchange")
	}
	for _, name := range f.Exchange {
		s.Exchanges = append(s.Exchanges, tap.Exchange{Name: name, Keys: f.BindingKey})
	}
	return s, s.Validate()
}

type tapRunCmd struct{}

func (*tapRunCmd) Help() string { return new(tapCmd).Help() }

func (*tapRunCmd) Run(a *app, c *tapCmd) error {
	config, keyring, err := c.settings(a)
	if err != nil {
		return err
	}
	if config.Dir == "" {
		return errors.New("give --dir DIR, where the tap keeps what the ledger does not have yet")
	}
	config.NoSignatureCheck = config.NoSignatureCheck || c.NoSignatureCheck
	config.Canonical = config.Canonical || c.Canonical
	if keyring != "" {
		if config.Keyring, err = privacy.Open(keyring); err != nil {
			return err
		}
	}
	if config.Ledger, err = a.client(); err != nil {
		return err
	}
	config.Logger = a.messagingLog()
	t, err := tap.New(config)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- t.Run(a.context()) }()
	select {
	case err := <-ended:
		return tapStatus(err)
	case <-t.Ready():
	}
	a.ready(map[string]any{"dir": config.Dir}, "messages published from now on are logged, by way of %s", config.Dir)
	return tapStatus(<-ended)
}

func tapStatus(err error) error {
	switch {
	case errors.Is(err, tap.ErrNoBroker):
		return withStatus(statusNoAnswer, err)
	case errors.Is(err, tap.ErrBrokerRefused):
		return withStatus(statusNo, err)
	}
	return err
}

type tapCheckCmd struct{}

func (*tapCheckCmd) Help() string {
	return `It takes the same flags or file as the tap, needs no ledger, and binds nothing. The exit status is 1 if it finds a problem.

Example:

  foil tap check --amqp amqp://localhost --exchange amq.topic --management http://localhost:15672`
}

func (*tapCheckCmd) Run(a *app, c *tapCmd) error {
	config, _, err := c.settings(a)
	if err != nil {
		return err
	}
	type report struct {
		Source   string        `json:"source"`
		Findings []tap.Finding `json:"findings"`
	}
	var reports []report
	var verdict error
	for _, source := range config.Sources {
		findings, err := tap.Check(a.context(), source)
		if err != nil {
			return tapStatus(err)
		}
		if slices.ContainsFunc(findings, func(f tap.Finding) bool { return f.Kind == tap.FindingProblem }) {
			verdict = errNo
		}
		reports = append(reports, report{source.String(), findings})
	}
	if a.JSON {
		return errors.Join(a.printJSON(reports), verdict)
	}
	for _, r := range reports {
		a.printf("%s", r.Source)
		for _, f := range r.Findings {
			a.printf("  %-12s %s", f.Kind, f.Text)
		}
	}
	return verdict
}
