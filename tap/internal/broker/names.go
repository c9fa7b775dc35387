package broker

import (
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// Names translates between one broker's names and topics. The zero value is for
// a shared broker, where a name's first word is the member.
type Names struct{ prefix string }

// NewNames maps a member's own broker, vhost or exchange under prefix, such as
// "factory" or "factory/plant-2". An empty prefix means a shared broker.
func NewNames(prefix string) (Names, error) {
	if prefix == "" {
		return Names{}, nil
	}
	canonical, err := topic.Canonical(strings.TrimRight(prefix, "/."))
	if err == nil {
		err = topic.CheckMember(topic.Owner(canonical))
	}
	if err != nil {
		return Names{}, fmt.Errorf("prefix %q must be a member's name, or a topic under it: %w", prefix, err)
	}
	return Names{canonical}, nil
}

// Topic returns the valid topic of any routing key or MQTT topic name.
func (n Names) Topic(name string) string {
	if n.prefix == "" {
		return topic.FromWire(name)
	}
	return topic.FromWire(n.prefix + "/" + topic.FromWire(name))
}

// MQTTName returns the name to publish a canonical topic under.
func (n Names) MQTTName(t string) (string, error) {
	if n.prefix == "" {
		return t, nil
	}
	name, ok := strings.CutPrefix(t, n.prefix+"/")
	if !ok || name == "" {
		return "", fmt.Errorf("topic %q is not under this broker's prefix, %s", t, n.prefix)
	}
	return name, nil
}

// RoutingKey returns the key to publish a canonical topic under.
func (n Names) RoutingKey(t string) (string, error) {
	name, err := n.MQTTName(t)
	if err != nil {
		return "", err
	}
	return amqpSpelling(name)
}

// Filter returns the MQTT filter for a parsed pattern.
func (n Names) Filter(pattern string) (string, error) {
	if n.prefix == "" {
		return pattern, nil
	}
	rest := pattern
	for level := range strings.SplitSeq(n.prefix, "/") {
		if rest == "#" {
			break
		}
		first, after, _ := strings.Cut(rest, "/")
		if first != "+" && first != level || after == "" {
			return "", fmt.Errorf("pattern %q selects nothing under this broker's prefix, %s", pattern, n.prefix)
		}
		rest = after
	}
	return rest, nil
}

// BindingKey returns the key that binds a parsed pattern to a topic exchange.
func (n Names) BindingKey(pattern string) (string, error) {
	filter, err := n.Filter(pattern)
	if err != nil {
		return "", err
	}
	return amqpSpelling(filter)
}

var toAMQP = strings.NewReplacer("/", ".", "+", "*")

func amqpSpelling(name string) (string, error) {
	if len(name) > 255 {
		return "", fmt.Errorf("%.40q... has %d bytes; AMQP allows a routing key 255", name, len(name))
	}
	return toAMQP.Replace(name), nil
}
