package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/password"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
)

// messagingFlags name the broker that a command publishes or subscribes on.
type messagingFlags struct {
	Connection brokerFlags `embed:""`
	Exchange   string      `placeholder:"NAME" help:"The AMQP broker's topic exchange, if not amq.topic."`
}

func (f messagingFlags) broker(a *app) (tap.Broker, error) {
	b, err := f.Connection.broker(a)
	b.Exchange = f.Exchange
	return b, err
}

// brokerFlags say where a broker is and how to log in.
type brokerFlags struct {
	AMQP         string `name:"amqp" placeholder:"URL" help:"AMQP broker: amqp[s]://USER@HOST:PORT/VHOST."`
	MQTT         string `name:"mqtt" placeholder:"URL" help:"MQTT broker: mqtt[s]://USER@HOST:PORT."`
	MQTTVersion  string `name:"mqtt-version" placeholder:"VERSION" complete:"3.1.1,5" help:"3.1.1 or 5. The default is 5, if the broker has it."`
	Prefix       string `placeholder:"TOPIC" help:"Where a member's own broker lies in its namespace, such as factory/plant-2."`
	PasswordFile string `placeholder:"FILE" help:"File with the broker's password, which may also be in FOIL_BROKER_PASSWORD."`
	Login        bool   `help:"Log in with tokens signed by --key, at a broker that obeys the ledger."`
	BrokerName   string `placeholder:"NAME" help:"With --login, the name that tokens are made out to, if not the URL's host."`
	BrokerCA     string `name:"broker-ca" placeholder:"FILE" help:"Certificates that vouch for the broker, in place of the system's."`
	BrokerCert   string `placeholder:"FILE" help:"Client certificate for the broker."`
	BrokerKey    string `placeholder:"FILE" help:"Private key of that certificate."`
}

var errOneBroker = errors.New("give one of --amqp URL and --mqtt URL")

func (f brokerFlags) broker(a *app) (b tap.Broker, err error) {
	b = tap.Broker{URL: f.AMQP + f.MQTT, MQTTVersion: f.MQTTVersion, Prefix: f.Prefix}
	switch {
	case (f.AMQP == "") == (f.MQTT == ""):
		return b, errOneBroker
	case strings.HasPrefix(f.AMQP, "mqtt") || strings.HasPrefix(f.MQTT, "amqp"):
		return b, errors.New("--amqp takes an amqp:// URL, and --mqtt an mqtt:// one")
	}
	switch {
	case f.Login && f.PasswordFile != "":
		err = errors.New("give --login or --password-file, not both")
	case f.Login:
		b.Login, err = a.brokerLogin(b.URL, f.BrokerName)
	case f.BrokerName != "":
		err = errors.New("--broker-name needs --login")
	case f.PasswordFile != "":
		b.Password, err = password.Read(f.PasswordFile, "")
	default:
		b.Password = os.Getenv("FOIL_BROKER_PASSWORD")
	}
	if err != nil {
		return b, err
	}
	b.TLS, err = tlsfile.Read(f.BrokerCA, f.BrokerCert, f.BrokerKey)
	return b, err
}

// brokerSettings are brokerFlags as a settings file has them.
type brokerSettings struct {
	URL          string `toml:"url"`
	Prefix       string `toml:"prefix"`
	PasswordFile string `toml:"password_file"`
	PasswordEnv  string `toml:"password_env"` // The name of a variable.
	Login        bool   `toml:"login"`
	BrokerName   string `toml:"broker_name"`
	CA           string `toml:"ca"`
	Cert         string `toml:"cert"`
	Key          string `toml:"key"`
}

func (f brokerSettings) read(a *app, beside func(string) string) (b tap.Broker, err error) {
	b = tap.Broker{URL: f.URL, Prefix: f.Prefix}
	if b.Password, err = password.Read(beside(f.PasswordFile), f.PasswordEnv); err != nil {
		return b, err
	}
	if f.Login {
		b.Login, err = a.brokerLogin(f.URL, f.BrokerName)
	} else if f.BrokerName != "" {
		err = errors.New("broker_name needs login = true")
	}
	if err == nil {
		b.TLS, err = tlsfile.Read(beside(f.CA), beside(f.Cert), beside(f.Key))
	}
	return b, err
}

// besideFile resolves the paths in a settings file, which are relative to it.
func besideFile(path string) func(name string) string {
	return func(name string) string {
		if name == "" || filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(filepath.Dir(path), name)
	}
}

// brokerLogin logs in with a new token for each connection, made out to name or
// else to the URL's host. Unless the URL names the user, a node is asked, once,
// whose the key is.
func (a *app) brokerLogin(rawURL, name string) (func(context.Context) (user, password string, err error), error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errors.New("the broker's URL is malformed") // The cause would quote it.
	}
	signer, err := a.signer()
	if err != nil {
		return nil, err
	}
	subject := u.User.Username()
	if _, vhostOnly := u.User.Password(); subject == "" || vhostOnly && strings.HasPrefix(u.Scheme, "mqtt") {
		client, err := a.client()
		if err != nil {
			return nil, err
		}
		self, err := client.Self(a.context())
		if err != nil {
			return nil, fmt.Errorf("asking whose the key is, as the broker's URL names no user: %w", err)
		}
		subject = self.Subject
	}
	return func(context.Context) (string, string, error) {
		token, err := login.Token(signer, cmp.Or(name, strings.ToLower(u.Hostname())), 5*time.Minute)
		return subject, token, err
	}, nil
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
