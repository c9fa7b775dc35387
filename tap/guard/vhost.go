package guard

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// Names that RabbitMQ, its plugins or the tap choose.
const (
	topicExchange   = "amq.topic"
	defaultExchange = "amq.default" // As the backend is asked; elsewhere it is "".
	builtIn         = "amq."
	brokersOwn      = "amq.rabbitmq." // The trace, the log and the events.
	serverNamed     = "amq.gen-"
	tapQueue        = "foil-tap-"
	federation      = "federation: "
	sessionQueue    = "mqtt-subscription-"
	willQueue       = "mqtt-will-"
)

// A vhost translates between its own names and the ledger's.
type vhost struct {
	Vhost
	names broker.Names
	// member owns the whole vhost, unless it is empty.
	member string
	api    *management.Client
	// unfit lists those of Exchanges that turned out not to be topic exchanges, on
	// which RabbitMQ would ask about no topic.
	unfit atomic.Pointer[[]string]
}

func newVhost(c Vhost) (v *vhost, err error) {
	v = &vhost{Vhost: c}
	if c.Name == "" {
		return nil, errors.New(`give the vhost's name, such as "/"`)
	}
	if v.names, err = broker.NewNames(c.Prefix); err != nil {
		return nil, err
	}
	if c.Prefix != "" {
		v.member = topic.Owner(v.names.Topic(""))
	}
	if c.Market != "" {
		if err := contracts.CheckMarket(c.Market); err != nil {
			return nil, err
		}
		if c.Prefix != "" {
			return nil, errors.New("a market's vhost is shared by its members, and so takes no prefix")
		}
	}
	if len(c.Exchanges) == 0 {
		v.Exchanges = []string{topicExchange}
	}
	for _, name := range v.Exchanges {
		if !nameable(name) || strings.HasPrefix(name, builtIn) && name != topicExchange {
			return nil, fmt.Errorf("exchanges: %q cannot carry topics; name amq.topic, or a topic exchange of your own", name)
		}
	}
	for _, pattern := range c.CommonQueues {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("common_queues: %q: %w", pattern, err)
		}
	}
	for _, subject := range c.Links {
		if err := topic.CheckSubject(subject); err != nil {
			return nil, fmt.Errorf("links: %w", err)
		}
	}
	v.unfit.Store(new([]string))
	return v, nil
}

// nameable reports whether the enforcer could name something to the management API.
func nameable(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= 255 && utf8.ValidString(name)
}

func (v *vhost) carriesTopics(exchange string) bool { return slices.Contains(v.Exchanges, exchange) }

func (v *vhost) isCommon(queue string) bool {
	return slices.ContainsFunc(v.CommonQueues, func(pattern string) bool {
		matches, _ := path.Match(pattern, queue)
		return matches
	})
}

// pattern returns one that selects at least the topics that a binding key does.
func (v *vhost) pattern(key string) string {
	if key == "" {
		return v.names.Topic(key)
	}
	var levels []string
	if v.member != "" {
		levels = append(levels, strings.TrimSuffix(v.names.Topic("x"), "/x"))
	}
	for word := range strings.SplitSeq(key, ".") {
		switch word {
		case "#": // AMQP allows more after it, which can only narrow the selection.
			return strings.Join(append(levels, "#"), "/")
		case "*":
			word = "+"
		case "":
		default:
			word = topic.FromWire(word)
		}
		levels = append(levels, word)
	}
	return strings.Join(levels, "/")
}

// feeds returns the bindings that an agreement's queue should have here.
func (v *vhost) feeds(g policy.Grant) (feeds []management.Route) {
	patterns := g.Topics
	if g.Relayed {
		patterns = []string{topic.DeliveryPrefix(g.Consumer, g.Agreement) + "/#"}
	}
	for _, pattern := range patterns {
		key, err := v.names.BindingKey(pattern)
		if err != nil {
			continue // No such topic passes through this vhost.
		}
		for _, exchange := range v.Exchanges {
			if !slices.Contains(*v.unfit.Load(), exchange) {
				feeds = append(feeds, management.Route{Source: exchange, Key: key, Kind: kindQueue, Destination: topic.AgreementQueue(g.Agreement)})
			}
		}
	}
	return feeds
}

// sessionQueues returns those that RabbitMQ makes for an MQTT client.
func sessionQueues(clientID string) []string {
	return append(subscriptionQueues(clientID), willQueue+clientID)
}

func subscriptionQueues(clientID string) []string {
	return []string{sessionQueue + clientID + "qos0", sessionQueue + clientID + "qos1"}
}

func isSession(queue string) bool {
	return strings.HasPrefix(queue, sessionQueue) || strings.HasPrefix(queue, willQueue)
}
