package link

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// A relay or subscriber gives up on a refusal, and must outwait a cluster's node.
func TestOnlyAbsenceIsRefusal(t *testing.T) {
	for reason, final := range map[string]bool{
		"NOT_FOUND - no queue 'q' in vhost '/'":                                                      true,
		"NOT_FOUND - no exchange 'x' in vhost '/'":                                                   true,
		"NOT_FOUND - home node 'rabbit@b' of durable queue 'q' in vhost '/' is down or inaccessible": false,
		"NOT_FOUND - failed to perform operation on queue 'q' in vhost '/' due to timeout":           false,
	} {
		if err := refusal(&amqp.Error{Code: amqp.NotFound, Reason: reason, Server: true}); errors.Is(err, broker.ErrRefused) != final {
			t.Errorf("%s became: %v", reason, err)
		}
	}
}
