// Package tunnel carries HTTP calls over an AMQP broker, so that a service with no
// open port can answer them under a name such as factory/gate.
//
// A [Worker] stands beside the service, and a [Caller] beside the client. A call is
// four signed messages, each of which names the digest of the one before:
//
//	knock    SERVICE/knock           to whichever worker has room
//	offer    SERVICE/offer/CALLER    that worker's promise to take one request
//	request  SERVICE/request/WORKER  the HTTP request
//	reply    SERVICE/reply/CALLER    the HTTP response
//
// An offer lives only in its worker's memory and is spent by the first request that
// names it. So no request runs twice, at any worker or after any restart, though
// workers share nothing and need not agree with callers on the time.
//
// The worker asks package policy whether the caller may write to the service, and
// logs the decision, the request and the reply. docs/tunnel.md is the manual.
package tunnel

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// Config is what both ends need. Service, Broker, Ledger and Signer are required.
type Config struct {
	// Service is the logical name, in its owner's namespace. The topics below it are
	// the tunnel's.
	Service string
	Broker  tap.Broker
	// Ledger and Signer act as one subject.
	Ledger *api.Client
	Signer *pki.Signer
	// Timeout bounds a call. The default is 30 seconds, and the most 2 minutes.
	Timeout time.Duration
	// MaxBody bounds the body of a request and that of a response. The default is
	// 4 MiB, and the most 8 MiB.
	MaxBody int
	// Logger never hears of a path, a header or a body. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	defaultTimeout, maxTimeout = 30 * time.Second, 2 * time.Minute
	// maxBody keeps a message, once it is encoded, within RabbitMQ's limit.
	defaultBody, maxBody = 4 << 20, 8 << 20
	// maxService leaves room in a routing key for a delivery prefix and an address.
	maxService = 120
	// maxTopics bounds the counters of a run. Beyond it a new run begins.
	maxTopics = 1 << 16
)

// An end is what a Caller and a Worker have in common.
type end struct {
	config Config
	place  link.Place
	// address tells this end's topics from those of the others.
	address string

	numbering sync.Mutex
	run       pki.RunID
	last      map[string]uint64
}

func newEnd(c Config) (e *end, err error) {
	switch {
	case c.Timeout < 0 || c.Timeout > maxTimeout:
		return nil, fmt.Errorf("the timeout must be between 0 and %v", maxTimeout)
	case c.MaxBody < 0 || c.MaxBody > maxBody:
		return nil, fmt.Errorf("the largest body must be between 0 and %d bytes", maxBody)
	}
	if c.Service, err = topic.Canonical(c.Service); err != nil {
		return nil, fmt.Errorf("the service's name: %w", err)
	}
	if c.Service == topic.Owner(c.Service) || len(c.Service) > maxService {
		return nil, fmt.Errorf("a service's name is like factory/gate, and has at most %d bytes", maxService)
	}
	if c.Ledger == nil || c.Signer == nil {
		return nil, errors.New("a tunnel needs a client of the ledger, and its key")
	}
	c.Timeout, c.MaxBody, c.Logger = cmp.Or(c.Timeout, defaultTimeout), cmp.Or(c.MaxBody, defaultBody), cmp.Or(c.Logger, slog.Default())
	e = &end{config: c, address: rand.Text()[:26], run: pki.NewRunID(), last: map[string]uint64{}}
	b := c.Broker
	endpoint := broker.Endpoint{URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS}
	if endpoint.IsMQTT() {
		return nil, errors.New("a tunnel needs an AMQP broker")
	}
	if e.place, err = link.NewPlace(endpoint, b.Prefix, b.Exchange, "", c.Logger); err != nil {
		return nil, err
	}
	_, err = e.place.Name(e.knocks())
	return e, err
}

func (e *end) knocks() string                { return e.config.Service + "/knock" }
func (e *end) offers(caller string) string   { return e.config.Service + "/offer/" + caller }
func (e *end) requests(worker string) string { return e.config.Service + "/request/" + worker }
func (e *end) replies(caller string) string  { return e.config.Service + "/reply/" + caller }

// private returns the prefix under which a service answers a consumer, so that no
// other member can read the answer. It is "" if the broker has no such place.
func (e *end) private(consumer string, agreement uint64) string {
	prefix := topic.DeliveryPrefix(consumer, agreement) + "/"
	if _, err := e.place.Name(prefix + e.config.Service); err != nil || agreement == 0 {
		return ""
	}
	return prefix
}

type digest = [sha256.Size]byte

// sign numbers and signs a message, which is to travel under prefix.
func (e *end) sign(prefix string, h pki.MessageHeader, payload []byte) (m *link.Outgoing, err error) {
	m = new(link.Outgoing)
	if m.Name, err = e.place.Name(prefix + h.Topic); err != nil {
		return nil, err
	}
	e.numbering.Lock()
	if e.last[h.Topic] == 0 && len(e.last) == maxTopics {
		e.run, e.last = pki.NewRunID(), map[string]uint64{}
	}
	e.last[h.Topic]++
	h.Run, h.Seq = e.run, e.last[h.Topic]
	e.numbering.Unlock()
	m.Body, err = e.config.Signer.SignMessage(h, payload)
	return m, err
}

// parseMessage spares anyone's oversized message the copies that parsing makes.
func parseMessage(body []byte) (*pki.Message, error) {
	if len(body) > maxMessage {
		return nil, errLargeBody
	}
	return pki.ParseMessage(body, "")
}

// checkSelf refuses a key that could sign none of the messages.
func (e *end) checkSelf(self *api.Caller) error {
	if self.Key != e.config.Signer.ID() || !self.Signs {
		return fmt.Errorf("the tunnel's key must be its client's, and be registered to sign; that of %s is not", self.Subject)
	}
	return nil
}

func unanswered(err error) error {
	if err == nil || errors.Is(err, tap.ErrBrokerRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", tap.ErrNoBroker, err)
}
