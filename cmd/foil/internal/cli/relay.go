package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
	"github.com/counterfoil/counterfoil/tap/relay"
)

type relayCmd struct {
	Serve   relayRunCmd     `cmd:"" name:"run" default:"withargs" help:"Run the relay. The word run may be left out."`
	Try     relayTryCmd     `cmd:"" help:"Show what payload rules make of a message."`
	Narrow  relayNarrowCmd  `cmd:"" help:"As a consumer, get only the messages that meet a condition."`
	Dead    relayDeadCmd    `cmd:"" help:"List the messages that were not delivered, and why."`
	Archive relayArchiveCmd `cmd:"" help:"List what was delivered, or print one delivery."`
}

func (*relayCmd) Help() string { return new(relayRunCmd).Help() }

type relayRunCmd struct {
	Dir    string         `required:"" placeholder:"DIR" help:"Where the relay keeps backlogs, delivery numbers, dead letters and the archive."`
	Source messagingFlags `embed:""`
	Topic  []string       `sep:"none" placeholder:"PATTERN" help:"What to subscribe to, if not all of your member's topics. May be repeated."`
	Queue  string         `placeholder:"NAME" help:"AMQP queue or MQTT session at the source, if not SUBJECT.relay or SUBJECT/relay."`
	Quorum bool           `help:"Make the AMQP queues quorum queues, as a RabbitMQ cluster needs."`

	To destinationFlags `embed:""`

	Authority  string        `placeholder:"DIR" help:"Issue the consumers' keys too, from the master key in this directory."`
	Backlog    string        `placeholder:"SIZE" help:"The most that may wait for one agreement. The default is 256 MiB."`
	Archive    time.Duration `placeholder:"DURATION" help:"Keep what was delivered for so long, such as 90d."`
	DeadLetter string        `placeholder:"TOPIC" help:"Also publish dead letters on this topic at the source."`
	Keyring    string        `placeholder:"DIR" help:"Conceal what is logged with this keyring."`
}

// destinationFlags name the consumers' broker.
type destinationFlags struct {
	To             string `placeholder:"URL" help:"The broker to deliver on, AMQP or MQTT, if not the source."`
	ToExchange     string `placeholder:"NAME" help:"Its topic exchange, if not amq.topic."`
	ToPasswordFile string `placeholder:"FILE" help:"File with its password, which may also be in FOIL_TO_PASSWORD."`
	ToLogin        bool   `help:"Log in to it with tokens signed by --key."`
	ToName         string `placeholder:"NAME" help:"With --to-login, the name that tokens are made out to, if not the URL's host."`
	ToCA           string `name:"to-ca" placeholder:"FILE" help:"Certificates that vouch for it, in place of the system's."`
	ToCert         string `placeholder:"FILE" help:"Client certificate for it."`
	ToKey          string `placeholder:"FILE" help:"Private key of that certificate."`
}

func (f destinationFlags) broker(a *app) (tap.Broker, error) {
	if f.To == "" && f != (destinationFlags{}) {
		return tap.Broker{}, errors.New("the --to-... flags need --to URL")
	}
	if f.To == "" {
		return tap.Broker{}, nil
	}
	flags := brokerFlags{
		AMQP: f.To, PasswordFile: f.ToPasswordFile, Login: f.ToLogin, BrokerName: f.ToName,
		BrokerCA: f.ToCA, BrokerCert: f.ToCert, BrokerKey: f.ToKey,
	}
	if strings.HasPrefix(f.To, "mqtt") {
		flags.AMQP, flags.MQTT = "", f.To
	}
	b, err := messagingFlags{flags, f.ToExchange}.broker(a)
	if err != nil {
		return b, fmt.Errorf("the destination: %w", err)
	}
	if f.ToPasswordFile == "" && !f.ToLogin {
		b.Password = os.Getenv("FOIL_TO_PASSWORD") // The source's must not go to another broker.
	}
	return b, nil
}

func (*relayRunCmd) Help() string {
	return `The provider runs it. For each agreement with payload rules or an encryption policy, it verifies each message, applies the rules, seals, signs with --key, delivers to that consumer and logs the delivery. It serves the agreements whose observer is that key's subject, or that name none. It prints "ready" once it is subscribed, and runs until Ctrl-C.

Example:

  foil relay run --amqp amqp://localhost --dir relay --authority authority --archive 90d`
}

func (c *relayRunCmd) config(a *app) (config relay.Config, err error) {
	config = relay.Config{Dir: c.Dir, Topics: c.Topic, Queue: c.Queue, Quorum: c.Quorum, Authority: c.Authority, DeadLetter: c.DeadLetter, Archive: c.Archive, Logger: a.messagingLog()}
	if c.Backlog != "" {
		if config.Backlog, err = parseSpoolLimit(c.Backlog); err != nil {
			return config, fmt.Errorf("--backlog: %w", err)
		}
	}
	if c.Keyring != "" {
		if config.Keyring, err = privacy.Open(c.Keyring); err != nil {
			return config, err
		}
	}
	if config.Source, err = c.Source.broker(a); err != nil {
		return config, err
	}
	if config.Destination, err = c.To.broker(a); err != nil {
		return config, err
	}
	if config.Ledger, err = a.client(); err != nil {
		return config, err
	}
	config.Signer, err = a.signer()
	return config, err
}

func (c *relayRunCmd) Run(a *app) error {
	config, err := c.config(a)
	if err != nil {
		return err
	}
	r, err := relay.Start(a.context(), config)
	if err != nil {
		return tapStatus(err)
	}
	a.ready(map[string]any{"agreements": len(r.Feeds())}, "serving %s, and any that follow", counted(len(r.Feeds()), "agreement"))
	select {
	case <-a.context().Done():
	case <-r.Done():
	}
	err = r.Close()
	for _, f := range r.Feeds() {
		if a.JSON {
			_ = a.printJSONLine(f)
		} else {
			a.sayf("agreement %d, %s: delivered %d, withheld %d, dead letters %d, still queued %d", f.Agreement, f.Consumer, f.Delivered, f.Withheld, f.DeadLetters, f.Queued)
			if f.Lossy > 0 {
				a.sayf("agreement %d, %s: %d of them lack a proof, or something that a translation could not carry", f.Agreement, f.Consumer, f.Lossy)
			}
		}
	}
	return tapStatus(err)
}
