package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/counterfoil/counterfoil/tap"
)

// messagingFlags name the broker that a command publishes or subscribes on.
type messagingFlags struct {
	Connection brokerFlags `embed:""`
	Exchange   string      `placeholder:"NAME" help:"The AMQP broker's topic exchange, if not amq.topic."`
}

func (f messagingFlags) read() (tap.Broker, error) {
	b, err := f.Connection.read()
	b.Exchange = f.Exchange
	return b, err
}

// brokerFlags say where a broker is and how to log in.
type brokerFlags struct {
	AMQP         string `name:"amqp" placeholder:"URL" help:"AMQP broker: amqp[s]://USER@HOST:PORT/VHOST."`
	MQTT         string `name:"mqtt" placeholder:"URL" help:"MQTT broker: mqtt[s]://USER@HOST:PORT."`
	MQTTVersion  string `name:"mqtt-version" placeholder:"3.1.1|5" help:"By default 5, or else 3.1.1."`
	Prefix       string `placeholder:"TOPIC" help:"Where a member's own broker lies in its namespace, such as factory/plant-2."`
	PasswordFile string `placeholder:"FILE" help:"File with the broker's password, which may also be in FOIL_BROKER_PASSWORD."`
	BrokerCA     string `name:"broker-ca" placeholder:"FILE" help:"Certificates that vouch for the broker, in place of the system's."`
	BrokerCert   string `placeholder:"FILE" help:"Client certificate for the broker."`
	BrokerKey    string `placeholder:"FILE" help:"Private key of that certificate."`
}

func (f brokerFlags) read() (b tap.Broker, err error) {
	b = tap.Broker{URL: f.AMQP + f.MQTT, MQTTVersion: f.MQTTVersion, Prefix: f.Prefix}
	switch {
	case (f.AMQP == "") == (f.MQTT == ""):
		return b, errors.New("give one of --amqp URL and --mqtt URL")
	case strings.HasPrefix(f.AMQP, "mqtt") || strings.HasPrefix(f.MQTT, "amqp"):
		return b, errors.New("--amqp takes an amqp:// URL, and --mqtt an mqtt:// one")
	}
	if b.Password = os.Getenv("FOIL_BROKER_PASSWORD"); f.PasswordFile != "" {
		if b.Password, err = tap.ReadPassword(f.PasswordFile, ""); err != nil {
			return b, err
		}
	}
	b.TLS, err = tap.ReadTLS(f.BrokerCA, f.BrokerCert, f.BrokerKey)
	return b, err
}

// messagingLog is where the libraries report lost connections.
func (a *app) messagingLog() *slog.Logger {
	if a.JSON {
		return slog.New(slog.NewJSONHandler(a.stderr, nil))
	}
	return slog.New(slog.NewTextHandler(a.stderr, nil))
}

// untilInterrupted is the status of a command that Ctrl-C is the way to end.
func untilInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return tapStatus(err)
}
