package link

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// NewPlace checks a broker's settings, and fills in the default exchange and logger.
func NewPlace(e broker.Endpoint, prefix, exchange, mqttVersion string, log *slog.Logger) (Place, error) {
	p := Place{Endpoint: e, Exchange: cmp.Or(exchange, "amq.topic"), MQTTVersion: mqttVersion, Logger: cmp.Or(log, slog.Default())}
	if err := cmp.Or(e.Check(), broker.CheckMQTTVersion(mqttVersion)); err != nil {
		return p, err
	}
	if exchange != "" && e.IsMQTT() {
		return p, fmt.Errorf("exchange %.60q is named, but MQTT has no exchanges", exchange)
	}
	if len(exchange) > 255 {
		return p, errors.New("an exchange's name has at most 255 bytes")
	}
	var err error
	p.Names, err = broker.NewNames(prefix)
	return p, err
}
