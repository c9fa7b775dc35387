package tap

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// A Config describes a [Tap].
type Config struct {
	// Dir holds the spool, and is made if need be. One tap at a time may use it.
	Dir string
	// Ledger is where to log. Its key's subject is the observer in every entry.
	Ledger  *api.Client
	Sources []Source
	// Keyring, if set, conceals digests and topic levels before they are spooled.
	Keyring *privacy.Keyring
	// NoSignatureCheck saves the time that verifying takes. Signatures are then
	// logged as unchecked, and a forgery can hide or invent a gap.
	NoSignatureCheck bool
	// Canonical also logs the digest of each JSON body in the form of RFC 8785, so
	// that a document which has been reordered since still finds its receipt.
	Canonical bool
	// SpoolLimit is how many bytes may wait for the ledger before the tap leaves
	// messages with the broker. Zero means 4 GiB, some 30 million messages.
	SpoolLimit int64
	// Watch is how often bindings, new exchanges and tracing are looked at. Zero
	// means five seconds.
	Watch time.Duration
	// Logger is told of each notice, and of trouble with the ledger. It may be nil.
	Logger *slog.Logger
}

// A Source is one RabbitMQ vhost, or one MQTT broker.
type Source struct {
	// URL is amqp[s]://USER:PASSWORD@HOST:PORT/VHOST or mqtt[s]://USER:PASSWORD@HOST:PORT.
	URL string
	// Password, if set, stands in for the one in the URL.
	Password string
	// Login is as in [Broker]. The management API does not use it.
	Login func(ctx context.Context) (user, password string, err error)
	// TLS is for amqps, mqtts and https; nil trusts the system's authorities. With
	// a client certificate and no user in the URL, the certificate logs in.
	TLS *tls.Config
	// Prefix puts a member's own broker into its namespace: with "factory", the
	// key "line.7" is the topic "factory/line/7". On a shared broker it is empty.
	Prefix string
	// Include and Exclude are patterns of whole topics, the prefix included. A
	// message is logged unless it is excluded or, if there are any, not included.
	Include, Exclude []string
	// Temporary leaves no queue or session behind, so that what is published while
	// the tap is not running is missed. It is for trials.
	Temporary bool

	// Exchanges are what an AMQP source binds, or all that its firehose reports.
	Exchanges []Exchange
	// Follow also binds every topic, fanout and headers exchange, present or
	// future, whose name matches one of these, as in [path.Match].
	Follow []string
	// Firehose reads RabbitMQ's trace of publishes in place of binding exchanges.
	// With Deliveries, each handing of a message to a consumer is logged too.
	Firehose, Deliveries bool
	// Management is the URL of RabbitMQ's management API. Follow and Firehose need
	// it. Others may give it, so that a lost binding is noticed.
	Management string
	// Queue is the queue to consume. Taps that name the same one share its load. If
	// empty, the tap has one of its own, whose name Dir remembers.
	Queue string
	// Quorum makes the queue a replicated one, as the firehose's always is.
	Quorum bool

	// Filters are an MQTT source's subscriptions, in the broker's own names. None
	// means "#". Taps share a load with "$share/GROUP/#".
	Filters []string
	// MQTTVersion is "3.1.1" or "5". If empty, 5 is tried and then 3.1.1.
	MQTTVersion string
	// ClientID names the MQTT session. If empty, Dir remembers one.
	ClientID string
}

// An Exchange is one that a [Source] taps.
type Exchange struct {
	Name string
	// Keys are the binding keys. A direct exchange needs them listed. For other
	// kinds, none means every message.
	Keys []string
	// Prefix stands in for the source's.
	Prefix string
}

// maxName is AMQP's limit on the name of a queue or exchange, and on a key.
const maxName = 255

// String returns the source's URL without its credentials.
func (s Source) String() string { return broker.Redact(s.URL) }

// Validate says what is wrong with the source, without using the network.
func (s Source) Validate() error {
	_, err := newSource(s)
	return err
}

func newSource(config Source) (s *source, err error) {
	s = &source{Source: config, endpoint: broker.Endpoint{URL: config.URL, Password: config.Password, Login: config.Login, TLS: config.TLS}}
	if err := s.endpoint.Check(); err != nil {
		return nil, err
	}
	if s.names, err = broker.NewNames(s.Prefix); err != nil {
		return nil, err
	}
	if s.include, err = s.parsePatterns(s.Include); err != nil {
		return nil, err
	}
	if s.exclude, err = s.parsePatterns(s.Exclude); err != nil {
		return nil, err
	}
	if s.endpoint.IsMQTT() {
		return s, s.configureMQTT()
	}
	return s, s.configureAMQP()
}

// parsePatterns refuses a pattern that can match nothing, which is how a
// forgotten prefix would otherwise go unseen.
func (s *source) parsePatterns(typed []string) (patterns []string, err error) {
	for _, text := range typed {
		pattern, err := topic.ParsePattern(text)
		if err != nil {
			return nil, err
		}
		_, unreachable := s.names.Filter(pattern)
		for _, x := range s.Exchanges {
			if names, err := broker.NewNames(x.Prefix); err == nil && x.Prefix != "" {
				if _, err := names.Filter(pattern); err == nil {
					unreachable = nil
				}
			}
		}
		if unreachable != nil {
			return nil, fmt.Errorf("%w: start the pattern with the prefix", unreachable)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

func (s *source) configureMQTT() error {
	if len(s.Exchanges)+len(s.Follow) > 0 || s.Firehose || s.Deliveries || s.Quorum || s.Management+s.Queue != "" {
		return errors.New("exchanges, a queue, the firehose and the management API are for an amqp:// source, not for MQTT")
	}
	if len(s.Filters) == 0 {
		s.Filters = []string{"#"}
	}
	for _, filter := range s.Filters {
		levels := strings.Split(filter, "/")
		for i, level := range levels {
			if filter == "" || level != "+" && (level != "#" || i < len(levels)-1) && strings.ContainsAny(level, "+#\x00") {
				return fmt.Errorf("%q is not an MQTT filter: + stands for one whole level, and a final # for the rest", filter)
			}
		}
	}
	return broker.CheckMQTTVersion(s.MQTTVersion)
}

func (s *source) configureAMQP() (err error) {
	switch {
	case len(s.Filters) > 0 || s.MQTTVersion+s.ClientID != "":
		return errors.New("filters, a client id and an MQTT version are for an mqtt:// source, not for AMQP")
	case len(s.Exchanges)+len(s.Follow) == 0 && !s.Firehose:
		return errors.New("there is nothing to tap: name an exchange, such as amq.topic, or use the firehose")
	case s.Deliveries && !s.Firehose:
		return errors.New("only the firehose reports deliveries")
	case s.Firehose && len(s.Follow) > 0:
		return errors.New("the firehose sees new exchanges by itself: leave out follow")
	case s.Management == "" && (s.Firehose || len(s.Follow) > 0):
		return errors.New("the firehose and the following of exchanges need the management API: give its URL, such as http://HOST:15672")
	case s.Temporary && s.Queue != "":
		return errors.New("a temporary tap deletes its queue, so it cannot use a named one")
	case len(s.Queue) > maxName || strings.HasPrefix(s.Queue, "amq."):
		return fmt.Errorf("a queue's name has at most %d bytes and does not start with amq", maxName)
	}
	for _, pattern := range s.Follow {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("follow %q: %w", pattern, err)
		}
	}
	s.exchanges = map[string]broker.Names{}
	for _, x := range s.Exchanges {
		if err := s.addExchange(x); err != nil {
			return fmt.Errorf("exchange %q: %w", x.Name, err)
		}
	}
	if s.Management != "" {
		s.management, err = management.New(s.Management, s.endpoint)
	}
	return err
}

func (s *source) addExchange(x Exchange) (err error) {
	_, repeated := s.exchanges[x.Name]
	switch {
	case x.Name == "" || x.Name == "amq.default":
		return errors.New("the default exchange cannot be bound: use the firehose, with no exchange listed")
	case x.Name == traceExchange:
		return errors.New("this is the firehose: ask for that instead")
	case repeated:
		return errors.New("it is listed twice")
	case len(x.Name) > maxName || s.Firehose && len(tracePublish+x.Name) > maxName:
		return errors.New("the name is too long to bind")
	case s.Firehose && len(x.Keys) > 0:
		return errors.New("the firehose takes no keys: use include patterns")
	}
	for _, key := range x.Keys {
		if len(key) > maxName {
			return fmt.Errorf("a key has at most %d bytes", maxName)
		}
	}
	if s.exchanges[x.Name] = s.names; x.Prefix != "" {
		s.exchanges[x.Name], err = broker.NewNames(x.Prefix)
	}
	return err
}
