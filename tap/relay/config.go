package relay

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// Config describes a Relay. Dir, Ledger, Signer and Source are required.
type Config struct {
	// Dir holds the backlogs, the delivery numbers, the dead letters and the archive.
	// Payloads lie there in the clear.
	Dir string
	// Ledger and Signer act as one subject of the provider. The Relay serves the
	// relayed agreements that name that subject as their observer, or name none.
	Ledger *api.Client
	Signer *pki.Signer

	// Source is where the provider's messages are. Destination, which is Source by
	// default, is where consumers get their views.
	Source, Destination tap.Broker
	// Topics are the patterns to subscribe to; by default all of the provider's.
	Topics []string
	// Queue names the AMQP queue or MQTT session that collects messages while the
	// Relay is away. The default is the subject's name and "relay", as in
	// factory.edge.relay, or on MQTT factory/edge/relay.
	Queue string
	// Quorum makes the AMQP queues that the Relay declares replicated ones. A cluster
	// needs it: while a classic queue's node is down, its publishers are refused.
	Quorum bool

	// Authority, if set, is the directory of the provider's master key, which is
	// made if there is none. The Relay then issues the consumers' keys itself.
	Authority string
	// Backlog is how many bytes of messages may wait for each agreement; 256 MiB
	// by default. Any more become dead letters.
	Backlog int64
	// Archive is how long to keep what was delivered. Zero keeps nothing.
	Archive time.Duration
	// DeadLetter, if set, is a topic of the provider's on Source that gets a copy of
	// each dead letter. On AMQP a durable queue collects them.
	DeadLetter string
	// Keyring, if set, conceals what is logged.
	Keyring *privacy.Keyring
	// Logger hears of each agreement's state, and never of a payload. The default
	// is [slog.Default].
	Logger *slog.Logger
}

const (
	defaultBacklog = 256 << 20
	// maxBody keeps a delivery, once it is encoded, within RabbitMQ's limit.
	maxBody = 8 << 20
	// A batch of messages costs one write to disk, and one wait for the broker.
	batchMessages, batchBytes = link.MaxParcels, 4 << 20
	// maxUnlogged is how many claims may await the ledger before all work pauses.
	maxUnlogged = 100_000
	// maxDeadLetters is how many bytes of dead letters are kept.
	maxDeadLetters = 1 << 30
)

func (c *Config) complete() error {
	switch {
	case c.Dir == "":
		return errors.New("a relay needs a directory")
	case c.Ledger == nil || c.Signer == nil:
		return errors.New("a relay needs a client of the ledger, and its key")
	case c.Backlog < 0 || c.Archive < 0:
		return errors.New("the backlog and the archive's time cannot be negative")
	}
	if c.Destination.URL == "" {
		c.Destination = c.Source
	}
	if c.Destination.Prefix != "" {
		return fmt.Errorf("deliveries go to the consumers' namespaces, which a broker with the prefix %s does not have; name a destination with no prefix, even if it is the same broker", c.Destination.Prefix)
	}
	c.Backlog, c.Logger = cmp.Or(c.Backlog, defaultBacklog), cmp.Or(c.Logger, slog.Default())
	return nil
}

func (c *Config) place(b tap.Broker) (link.Place, error) {
	p, err := link.NewPlace(broker.Endpoint{URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS}, b.Prefix, b.Exchange, b.MQTTVersion, c.Logger)
	p.Quorum = c.Quorum
	return p, err
}
