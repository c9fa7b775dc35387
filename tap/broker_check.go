package tap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// Check logs in to the broker, looks for the exchange if one is named, and leaves.
// It neither publishes nor subscribes. If the broker does not answer, the error
// matches [ErrNoBroker], and if it turns the login down, [ErrBrokerRefused].
func (b Broker) Check(ctx context.Context) error {
	if _, err := b.place(nil); err != nil {
		return err
	}
	err := b.visit(ctx)
	if err == nil || errors.Is(err, ErrBrokerRefused) || errors.Is(err, errUnfit) {
		return err
	}
	return fmt.Errorf("%w: %v", ErrNoBroker, err)
}

func (b Broker) visit(ctx context.Context) error {
	endpoint := broker.Endpoint{URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS}
	if endpoint.IsMQTT() {
		conn, err := broker.DialMQTT(ctx, endpoint, broker.MQTTOptions{Version: b.MQTTVersion, ClientID: "foil-check-" + rand.Text()[:12]})
		if err == nil {
			conn.Close()
		}
		return err
	}
	conn, err := broker.DialAMQP(ctx, endpoint, "foil check")
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	if b.Exchange != "" {
		_, err = (&binder{source: &source{endpoint: endpoint}, conn: conn}).vet(Exchange{Name: b.Exchange})
	}
	return err
}
