package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/federation"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type subscribeCmd struct {
	Topic            []string      `sep:"none" placeholder:"PATTERN" help:"Topics to receive, such as 'factory/#'. May be repeated."`
	Agreement        uint64        `placeholder:"ID" help:"Receive what this agreement gives your member, in place of --topic."`
	Virtual          []string      `sep:"none" placeholder:"TOPIC" help:"Receive the whole virtual topic that this one of your member's is part of, in place of --topic. May be repeated."`
	Interests        bool          `help:"Receive the data sources that meet your subject's interests in the catalogue, in place of --topic."`
	OpenWith         []string      `sep:"none" placeholder:"FILE" help:"A private key with the purpose encrypt, to open sealed messages. May be repeated. By default --key, if it can decrypt."`
	AcknowledgeEvery time.Duration `default:"10s" placeholder:"DURATION" help:"With --agreement, how often to sign for the deliveries on the ledger."`
	NoAcknowledge    bool          `help:"With --agreement, sign for nothing."`
	Level            string        `enum:"signature,receipt" default:"signature" help:"Demand a good signature, or a receipt as well."`
	Wait             time.Duration `default:"10s" placeholder:"DURATION" help:"How long a message may wait for its receipt, its key or the ledger."`
	Grace            time.Duration `placeholder:"DURATION" help:"How long to believe cached keys once revocations stop arriving."`
	MaxAge           time.Duration `placeholder:"DURATION" help:"Treat messages signed longer ago as duplicates."`
	AcceptUnsigned   bool          `help:"With --level receipt, pass unsigned messages once they are logged."`
	Secret           []string      `env:"FOIL_SECRET" sep:"none" placeholder:"PATH" help:"A privacy secret or a keyring directory, for receipts on keyed topics."`
	Queue            string        `placeholder:"NAME" help:"AMQP queue or MQTT session that collects messages while the subscriber is away."`
	RetryUnlogged    time.Duration `default:"5m" placeholder:"DURATION" help:"How long to hold a queue for receipts or keys that do not come."`
	Dir              string        `placeholder:"DIR" help:"Directory that remembers handled messages over a restart."`
	DeadLetter       string        `placeholder:"TOPIC" help:"Topic, and on AMQP a queue, that gets a copy of each failure."`
	Keep             keepFlags     `embed:""`
	Limit            uint          `placeholder:"N" help:"Stop after this many messages."`
	Timeout          time.Duration `placeholder:"DURATION" help:"Stop after this long."`

	Forward struct {
		URL      string `name:"forward" placeholder:"URL" help:"Republish on this AMQP or MQTT 5 broker, with the verdict in the header foil-verdict. Its password may be in FOIL_FORWARD_PASSWORD."`
		Exchange string `name:"forward-exchange" placeholder:"NAME" help:"Its exchange, if not foil.checked, which is made if need be."`
		OnlyOK   bool   `name:"forward-only-ok" help:"Forward only the messages that passed."`
		CA       string `name:"forward-ca" placeholder:"FILE" help:"Certificates that vouch for it, in place of the system's."`
		Cert     string `name:"forward-cert" placeholder:"FILE" help:"Client certificate for it."`
		Key      string `name:"forward-key" placeholder:"FILE" help:"Private key of that certificate."`
	} `embed:""`
	Broker messagingFlags `embed:""`
}

func (*subscribeCmd) Help() string {
	return `It says "ready" on stderr once subscribed, then prints a line for each message: the outcome, the topic, and either the signer and the payload or the reason. With --limit, the exit status is 1 if any message did not pass, and 3 if the ledger or the messages did not come.

With --agreement it also signs on the ledger for each of a relay's deliveries that it has printed, which cannot be taken back.

Examples:

  foil subscribe --amqp amqp://localhost --topic 'factory/#' --level receipt
  foil subscribe --amqp amqp://localhost --agreement 42 --open-with lab.key --dir state
  foil subscribe --amqp amqp://localhost --interests
  foil subscribe --mqtt mqtt://localhost --topic 'factory/#' --queue dashboard --dir state --forward amqp://localhost/local`
}

func (c *subscribeCmd) config(a *app) (config tap.SubscriberConfig, err error) {
	config = tap.SubscriberConfig{
		Topics: c.Topic, Wait: c.Wait, Grace: c.Grace, MaxAge: c.MaxAge, AcceptUnsigned: c.AcceptUnsigned,
		Queue: c.Queue, Dir: c.Dir, DeadLetter: c.DeadLetter, Logger: a.messagingLog(),
		Agreement: c.Agreement, AcknowledgeEvery: c.AcknowledgeEvery, NoAcknowledge: c.NoAcknowledge,
	}
	ways := []bool{len(c.Topic) > 0, c.Agreement != 0, len(c.Virtual) > 0, c.Interests}
	if len(slices.DeleteFunc(ways, func(given bool) bool { return !given })) != 1 {
		return config, errors.New("give either --topic PATTERN or --agreement ID, or else --virtual TOPIC or --interests")
	}
	if c.Level == "receipt" {
		config.Level = tap.LevelReceipt
	}
	if c.Forward.URL == "" && (c.Forward.Exchange+c.Forward.CA+c.Forward.Cert+c.Forward.Key != "" || c.Forward.OnlyOK) {
		return config, errors.New("the --forward-* flags need --forward URL")
	}
	if config.Broker, err = c.Broker.broker(a); err != nil {
		return config, err
	}
	if config.Secrets, err = privacy.Load(c.Secret...); err != nil {
		return config, err
	}
	if config.Keys, err = c.openingKeys(a); err != nil {
		return config, err
	}
	config.Ledger, err = a.client()
	return config, err
}

func (c *subscribeCmd) openingKeys(a *app) (keys []*pki.Signer, err error) {
	for _, path := range c.OpenWith {
		key, err := a.readSigner(path)
		if err != nil {
			return nil, err
		}
		if err := key.Public().CheckEncrypt(); err != nil {
			return nil, inFile(path, err)
		}
		keys = append(keys, key)
	}
	if len(keys) > 0 {
		return keys, nil
	}
	own, err := a.signer()
	if err == nil && own.Public().CheckEncrypt() == nil {
		keys = append(keys, own)
	}
	return keys, err
}

// queued reports whether the broker keeps a message that is not acknowledged.
func (c *subscribeCmd) queued() bool {
	return c.Queue != "" || c.Agreement != 0 && c.Broker.Connection.AMQP != ""
}

func (c *subscribeCmd) Run(a *app) error {
	config, err := c.config(a)
	if err != nil {
		return err
	}
	if err := c.Keep.prepare(); err != nil {
		return err
	}
	if len(c.Virtual) > 0 || c.Interests {
		s, err := federation.Subscribe(a.context(), config, c.Virtual...)
		if err != nil {
			return tapStatus(err)
		}
		return errors.Join(c.receive(a, s.Subscriber), s.Close())
	}
	s, err := tap.Subscribe(a.context(), config)
	if err != nil {
		return tapStatus(err)
	}
	return errors.Join(c.receive(a, s), s.Close())
}

func (c *subscribeCmd) receive(a *app, s *tap.Subscriber) (err error) {
	ctx, stop := context.WithCancel(a.context())
	defer stop()
	var forwarder *tap.Forwarder
	if to := c.Forward; to.URL != "" {
		destination := tap.Broker{URL: to.URL, Exchange: to.Exchange, Password: os.Getenv("FOIL_FORWARD_PASSWORD")}
		if destination.TLS, err = tlsfile.Read(to.CA, to.Cert, to.Key); err != nil {
			return err
		}
		if forwarder, err = s.NewForwarder(ctx, destination); err != nil {
			return tapStatus(err)
		}
		defer forwarder.Close()
	}
	a.sayf("ready: subscribed on %s", tap.Broker{URL: c.Broker.Connection.AMQP + c.Broker.Connection.MQTT})
	if c.Timeout > 0 {
		defer time.AfterFunc(c.Timeout, stop).Stop()
	}
	seen, status := uint(0), statusYes
	err = untilInterrupted(c.receiveDecided(ctx, a, s, func(d *tap.Delivery) error {
		if err := c.Keep.save(d); err != nil {
			return err
		}
		if forwarder != nil && (d.OK() || !c.Forward.OnlyOK) {
			if err := forwarder.Forward(ctx, d); err != nil {
				return err
			}
		}
		// A message that could not be printed is not acknowledged.
		if err := printDelivery(a, d); err != nil {
			return err
		}
		if seen++; seen == c.Limit {
			stop()
		}
		status = max(status, deliveryStatus(d))
		return nil
	}))
	switch {
	case err != nil || c.Limit == 0:
		return err
	case seen < c.Limit:
		return withStatus(statusNoAnswer, fmt.Errorf("only %d of %d messages came", seen, c.Limit))
	case status != statusYes:
		return withStatus(status, nil)
	}
	return nil
}

var errUndecided = errors.New("undecided")

// receiveDecided leaves an undecided message in a named queue and judges it
// again, since acknowledging would let an outage drain the queue. A receipt or a
// key may never come, so that wait alone is bounded, once for a run of such messages.
func (c *subscribeCmd) receiveDecided(ctx context.Context, a *app, s *tap.Subscriber, handle func(*tap.Delivery) error) error {
	var held tap.Outcome
	var unloggedSince time.Time
	decide := func(d *tap.Delivery) error {
		awaited := d.Outcome == tap.NotLoggedYet || d.Outcome == tap.NoKeyYet
		if awaited && unloggedSince.IsZero() {
			unloggedSince = time.Now()
		} else if d.OK() || d.Outcome == tap.LedgerUnreachable {
			unloggedSince = time.Time{}
		}
		if !c.queued() || !d.Outcome.Undecided() || awaited && time.Since(unloggedSince) >= c.RetryUnlogged {
			held = ""
			return handle(d)
		}
		if held != d.Outcome {
			held = d.Outcome
			a.sayf("warning: holding the queue at a message on %s: %s", d.Topic, d.Reason)
		}
		return errUndecided
	}
	for {
		if err := s.Receive(ctx, decide); !errors.Is(err, errUndecided) {
			return err
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

func deliveryStatus(d *tap.Delivery) int {
	switch {
	case d.OK():
		return statusYes
	case d.Outcome == tap.LedgerUnreachable || d.Outcome == tap.Throttled:
		return statusNoAnswer
	}
	return statusNo
}

// printDelivery shows a payload only if the message passed, so that a script which
// ignores the outcome still acts on nothing else.
func printDelivery(a *app, d *tap.Delivery) error {
	if a.JSON {
		line := struct {
			*tap.Delivery
			OK      bool             `json:"ok"`
			Text    *string          `json:"payload,omitzero"`
			Binary  []byte           `json:"payload_base64,omitzero"`
			Receipt *receipt.Receipt `json:"receipt,omitzero"`
		}{Delivery: d, OK: d.OK(), Receipt: d.Receipt}
		if d.OK() && utf8.Valid(d.Payload) {
			line.Text = new(string(d.Payload))
		} else if d.OK() {
			line.Binary = d.Payload
		}
		return a.printJSONLine(line)
	}
	if d.Skipped > 0 {
		a.sayf("warning: %s from %s on %s: late or missing", counted(int(min(d.Skipped, 1<<30)), "message"), d.Verdict.Subject, d.Topic)
	}
	switch {
	case !d.OK():
		a.printf("%s %s (%s)", d.Outcome, d.Topic, d.Reason)
	case d.Outcome == tap.LoggedUnsigned:
		a.printf("%s %s: %s", d.Outcome, d.Topic, d.Payload)
	default:
		a.printf("%s %s from %s: %s", d.Outcome, d.Topic, describeSigner(d), d.Payload)
	}
	return a.stdout.failure()
}

func describeSigner(d *tap.Delivery) string {
	signer := d.Verdict.Subject
	if d.Verdict.Source != "" {
		signer = fmt.Sprintf("the gateway %s, not the device on %s", signer, d.Verdict.Source)
	}
	if d.Verdict.SourceRedelivered {
		signer += " (redelivered to it, so perhaps signed before)"
	}
	if v := d.Verdict; v.Number != 0 {
		signer += fmt.Sprintf(" (delivery %d)", v.Number)
	} else if v.Under != 0 {
		signer += fmt.Sprintf(" (under agreement %d)", v.Under)
	}
	if len(d.Closed) > 0 {
		signer += " (" + counted(len(d.Closed), "field") + " still sealed)"
	}
	if d.Stale {
		signer += " (no news of revocations since " + stamp(d.KeysAsOf) + ")"
	}
	return signer
}
