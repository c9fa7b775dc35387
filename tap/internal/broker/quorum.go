package broker

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// QuorumQueue returns the arguments of a replicated queue that drops nothing.
func (c *AMQP) QuorumQueue() amqp.Table {
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	// From version 4 a quorum queue drops a message after 20 deliveries, unless this
	// says otherwise. Before that, this makes it drop one at the second.
	if version, _ := c.Properties["version"].(string); !strings.HasPrefix(version, "3.") {
		arguments["x-delivery-limit"] = int32(-1)
	}
	return arguments
}
