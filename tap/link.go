package tap

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// A Broker says where to publish or subscribe. Only URL is required.
type Broker struct {
	// URL is amqp[s]://USER:PASSWORD@HOST:PORT/VHOST or mqtt[s]://USER:PASSWORD@HOST:PORT.
	URL string
	// Password, if set, stands in for the one in the URL.
	Password string
	// Login, if set, gives the user and password afresh for each connection, as a
	// short-lived token needs.
	Login func(ctx context.Context) (user, password string, err error)
	// TLS may add private roots and a client certificate.
	TLS *tls.Config
	// Prefix maps a member's own broker into its namespace: with "factory", the
	// topic factory/a/b is a/b on the wire.
	Prefix string
	// Exchange is an AMQP topic exchange. The default, amq.topic, is the one that
	// RabbitMQ shares with its MQTT clients.
	Exchange string
	// MQTTVersion is "3.1.1" or "5". If it is empty, 5 is tried first.
	MQTTVersion string
}

// String leaves out the credentials.
func (b Broker) String() string { return broker.Redact(b.URL) }

// unanswered gives a first connection's error one of the package's two causes.
func unanswered(err error) error {
	if err == nil || errors.Is(err, ErrBrokerRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNoBroker, err)
}

func (b Broker) place(log *slog.Logger) (link.Place, error) {
	endpoint := broker.Endpoint{URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS}
	return link.NewPlace(endpoint, b.Prefix, b.Exchange, b.MQTTVersion, log)
}
