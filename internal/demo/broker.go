package demo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	nats "github.com/nats-io/nats-server/v2/server"
)

// startMQTT runs NATS for its MQTT listener, on a loopback port that the system
// picks, and returns the URL.
func (d *Demo) startMQTT(ctx context.Context, name string) (string, error) {
	broker, err := nats.NewServer(&nats.Options{
		ServerName: "foil-demo",
		DontListen: true, // for NATS's own protocol
		NoLog:      true,
		NoSigs:     true,
		JetStream:  true, // which keeps MQTT's sessions
		StoreDir:   filepath.Join(d.dir, "brokers", name),
		MaxPayload: 16 << 20,
		MQTT:       nats.MQTTOpts{Host: "127.0.0.1", Port: nats.RANDOM_PORT},
	})
	if err != nil {
		return "", err
	}
	broker.Start()
	d.onClose(func() error {
		broker.Shutdown()
		broker.WaitForShutdown()
		return nil
	})
	for !broker.ReadyForConnections(100 * time.Millisecond) {
		if ctx.Err() != nil || !broker.Running() {
			return "", errors.Join(errors.New("the embedded broker did not start"), ctx.Err())
		}
	}
	status, err := broker.Varz(nil)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("mqtt://127.0.0.1:%d", status.MQTT.Port), nil
}
