package topic

import (
	"strconv"
	"strings"
)

// deliveryLevel is the level of a consumer's namespace under which relays deliver.
// There no grant on the provider's topics, however wide, takes in another
// consumer's view.
const deliveryLevel = "agreements"

// DeliveryPrefix returns the levels that a relay puts before a source topic
// when it delivers under an agreement: recycler/agreements/42.
func DeliveryPrefix(consumer string, agreement uint64) string {
	return consumer + "/" + deliveryLevel + "/" + strconv.FormatUint(agreement, 10)
}

// SplitDelivery takes apart a topic or pattern that begins with a [DeliveryPrefix].
func SplitDelivery(t string) (consumer string, agreement uint64, source string, ok bool) {
	levels := strings.SplitN(t, "/", 4)
	if len(levels) < 4 || levels[1] != deliveryLevel {
		return "", 0, "", false
	}
	if agreement, ok = parseID(levels[2]); !ok {
		return "", 0, "", false
	}
	return levels[0], agreement, levels[3], true
}

// queuePrefix holds a colon, which no member's name does, so that these queues
// are in nobody's namespace.
const queuePrefix = "foil:agreement:"

// AgreementQueue returns the name of the queue that holds an agreement's messages.
func AgreementQueue(agreement uint64) string {
	return queuePrefix + strconv.FormatUint(agreement, 10)
}

// QueueAgreement is the inverse of [AgreementQueue].
func QueueAgreement(queue string) (agreement uint64, ok bool) {
	id, found := strings.CutPrefix(queue, queuePrefix)
	if !found {
		return 0, false
	}
	return parseID(id)
}

// parseID accepts one spelling of each id.
func parseID(text string) (uint64, bool) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil || text[0] == '0' {
		return 0, false
	}
	return id, true
}
