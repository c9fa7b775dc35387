package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/shell"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
)

// brokerPatience is how long the doctor gives each broker.
const brokerPatience = 30 * time.Second

func (d *doctor) checkBrokerFlags(f messagingFlags) {
	b, err := f.broker(d.app)
	if err != nil {
		d.add(failed("broker", "", err, "mend the broker's flags, which `foil doctor --help` lists"))
		return
	}
	d.checkBroker(b)
}

// checkBroker logs in, and reports whether it could.
func (d *doctor) checkBroker(b tap.Broker) bool {
	ctx, cancel := context.WithTimeout(d.app.context(), brokerPatience)
	defer cancel()
	of := b.String()
	u, err := url.Parse(b.URL)
	secure := err == nil && strings.HasSuffix(u.Scheme, "s")
	var shown atomic.Pointer[x509.Certificate]
	if secure {
		d.add(judgeOwnCertificate("the client of "+of, b.TLS)...)
		if b.TLS = b.TLS.Clone(); b.TLS == nil {
			b.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		// This is called after the usual verification, not in place of it.
		b.TLS.VerifyConnection = func(s tls.ConnectionState) error {
			shown.Store(s.PeerCertificates[0])
			return nil
		}
	}
	if err := b.Check(ctx); err != nil {
		d.add(failed("broker", of, err, brokerRemedy(err, b.Login != nil)))
		return false
	}
	d.add(passed("broker", of, "logged in"))
	if certificate := shown.Load(); certificate != nil {
		d.add(judgeCertificate(of, certificate, time.Now()))
	} else if err == nil && !secure && !loopback.Is(u.Hostname()) {
		d.add(warned("tls", of, "the password and the messages cross the network in the clear", "use "+u.Scheme+"s://"))
	}
	return true
}

func brokerRemedy(err error, byKey bool) string {
	switch {
	case errors.Is(err, tap.ErrNoBroker):
		return "check the host and port, that the broker is running, and with TLS the certificates that vouch for it"
	case !errors.Is(err, tap.ErrBrokerRefused):
		return "mend the broker's settings"
	case byKey:
		return "ask the broker's operator what `foil broker denials` says"
	}
	return "check the user, the password, the vhost and any certificates"
}

// checkSource adds to checkBroker the problems that `foil tap check` finds.
func (d *doctor) checkSource(path string, s tap.Source) {
	if !d.checkBroker(tap.Broker{URL: s.URL, Password: s.Password, Login: s.Login, TLS: s.TLS, MQTTVersion: s.MQTTVersion}) {
		return
	}
	ctx, cancel := context.WithTimeout(d.app.context(), brokerPatience)
	defer cancel()
	findings, err := tap.Check(ctx, s)
	for _, f := range findings {
		if f.Kind == tap.FindingProblem {
			err = errors.Join(err, errors.New(f.Text))
		}
	}
	command := "`foil tap check --config " + shell.Quote(path) + "`"
	if err != nil {
		d.add(failed("tap-source", s.String(), err, "mend the source or the broker; "+command+" says more"))
		return
	}
	d.add(passed("tap-source", s.String(), "it can be tapped; %s says what would be missed", command))
}

func (d *doctor) checkManagement(b guard.Broker) {
	ctx, cancel := context.WithTimeout(d.app.context(), brokerPatience)
	defer cancel()
	err := b.Check(ctx)
	if _, silent := errors.AsType[*net.OpError](err); silent {
		err = withStatus(statusNoAnswer, err)
	}
	if err != nil {
		d.add(failed("management", b.Name, err, "check management, user and its password, and that rabbitmq_management is enabled"))
		return
	}
	d.add(passed("management", b.Name, "logged in as the administrator %s", b.User))
}
