package broker

import (
	"context"
	"errors"
	"net"
	"net/url"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

type mqtt3 struct {
	*MQTT
	client mqtt.Client
}

func (c *MQTT) open3(ctx context.Context, u *url.URL, o MQTTOptions) error {
	password, _ := u.User.Password()
	options := mqtt.NewClientOptions().AddBroker("tcp://" + u.Host).
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) { return c.socket, nil }).
		SetProtocolVersion(4).SetClientID(o.ClientID).SetCleanSession(!o.Persistent).
		SetUsername(u.User.Username()).SetPassword(password).
		SetKeepAlive(keepAlive).SetPingTimeout(keepAlive).SetAutoReconnect(false).SetAutoAckDisabled(true).
		SetConnectionLostHandler(func(_ mqtt.Client, err error) { c.end(err) }).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			// Ack keeps the payload alive, so a caller that acknowledges late
			// must count it as held.
			o.OnMessage(Delivery{
				Name: m.Topic(), Body: m.Payload(), Redelivered: m.Duplicate(), Retained: m.Retained(),
				Ack: func() error { m.Ack(); return c.Err() }, Orphaned: c.orphaned(m.Qos()),
			})
		})
	s := mqtt3{c, mqtt.NewClient(options)}
	c.session = s
	token := s.client.Connect()
	err := s.await(ctx, token)
	if errors.Is(err, packets.ErrorRefusedBadUsernameOrPassword) || errors.Is(err, packets.ErrorRefusedNotAuthorised) {
		return errLogin
	}
	if connected, ok := token.(*mqtt.ConnectToken); ok && err == nil {
		c.Resumed = connected.SessionPresent()
	}
	return err
}

func (s mqtt3) await(ctx context.Context, token mqtt.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-s.Done():
		return s.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s mqtt3) subscribe(ctx context.Context, filter string) (byte, error) {
	token := s.client.Subscribe(filter, 1, nil)
	if err := s.await(ctx, token); err != nil {
		return 0, err
	}
	var granted byte
	if subscribed, ok := token.(*mqtt.SubscribeToken); ok {
		for _, code := range subscribed.Result() {
			granted = code
		}
	}
	return granted, nil
}

func (s mqtt3) unsubscribe(ctx context.Context, filter string) error {
	return s.await(ctx, s.client.Unsubscribe(filter))
}

func (s mqtt3) publish(ctx context.Context, name string, body []byte, properties map[string]string) error {
	if len(properties) > 0 {
		return errors.New("MQTT 3.1.1 has no headers: use MQTT 5, or put the signature in the body")
	}
	err := s.await(ctx, s.client.Publish(name, 1, false, body))
	s.unanswered(ctx, err)
	return err
}

func (s mqtt3) disconnect() { s.client.Disconnect(1000) }
