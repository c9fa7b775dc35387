package broker

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"
)

const (
	// receiveMaximum is how many unacknowledged messages the broker may send.
	receiveMaximum = 1024
	// readAhead bounds the bytes of those that wait for OnMessage.
	readAhead = 16 << 20
)

type mqtt5 struct {
	*MQTT
	client    *paho.Client
	maxPacket *uint32 // The broker's limit, if it has named one.
}

// lateAcks leaves acknowledgements to Delivery.Ack. The library's own manual
// mode sends them on a timer, which would cap the rate and lose the last few.
type lateAcks struct{ *state.State }

func (lateAcks) Ack(*packets.Publish) error { return nil }

func (c *MQTT) open5(ctx context.Context, u *url.URL, o MQTTOptions) error {
	session := state.NewInMemory()
	gate := newGate(c.socket, mqttFraming, readAhead)
	context.AfterFunc(c.life, func() {
		_ = gate.Close()
		_ = session.Close()
	})
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(gate), Session: lateAcks{session}, PacketTimeout: 2 * keepAlive,
		OnClientError: c.end,
		OnServerDisconnect: func(d *paho.Disconnect) {
			c.end(fmt.Errorf("the broker disconnected: %s", d.Packet().Reason()))
		},
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			d := fromMQTT5(r.Packet, session)
			d.Orphaned = c.orphaned(r.Packet.QoS)
			o.OnMessage(d)
			gate.release()
			return true, nil
		}},
	})
	password, hasPassword := u.User.Password()
	connect := &paho.Connect{
		ClientID: o.ClientID, CleanStart: !o.Persistent, KeepAlive: uint16(keepAlive.Seconds()),
		Username: u.User.Username(), UsernameFlag: u.User != nil, Password: []byte(password), PasswordFlag: hasPassword,
		// Without RequestProblemInfo, some brokers strip user properties.
		Properties: &paho.ConnectProperties{ReceiveMaximum: new(uint16(receiveMaximum)), RequestProblemInfo: true},
	}
	if o.Persistent {
		connect.Properties.SessionExpiryInterval = new(uint32(math.MaxUint32))
	}
	answer, err := client.Connect(ctx, connect)
	if answer != nil && (answer.ReasonCode == packets.ConnackBadUsernameOrPassword || answer.ReasonCode == packets.ConnackNotAuthorized) {
		return errLogin
	}
	if answer != nil && answer.ReasonCode >= 0x80 && answer.ReasonCode != packets.ConnackUnsupportedProtocolVersion {
		return fmt.Errorf("%w with code %#x", errNotNow, answer.ReasonCode)
	}
	if err != nil {
		return fmt.Errorf("connecting with MQTT 5, which not every broker speaks: %w", err)
	}
	s := mqtt5{client: client, MQTT: c}
	if answer.Properties != nil {
		s.maxPacket = answer.Properties.MaximumPacketSize
	}
	c.session, c.Resumed = s, answer.SessionPresent
	return nil
}

func fromMQTT5(p *paho.Publish, session *state.State) Delivery {
	d := Delivery{Name: p.Topic, Body: p.Payload, Redelivered: p.Duplicate(), Retained: p.Retain}
	if p.Properties != nil {
		d.Signature = strings.TrimSpace(p.Properties.User.Get(SignatureHeader))
		d.Hops = p.Properties.User.Get(HopsHeader)
	}
	stub := &packets.Publish{PacketID: p.PacketID, QoS: p.QoS} // Ack must not keep the body alive.
	d.Ack = func() error {
		if stub.QoS == 0 {
			return nil
		}
		return session.Ack(stub)
	}
	return d
}

func (s mqtt5) subscribe(ctx context.Context, filter string) (byte, error) {
	answer, err := s.client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
	if answer == nil || len(answer.Reasons) == 0 {
		return 0, err
	}
	return answer.Reasons[0], err
}

func (s mqtt5) unsubscribe(ctx context.Context, filter string) error {
	_, err := s.client.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{filter}})
	return err
}

func (s mqtt5) publish(ctx context.Context, name string, body []byte, properties map[string]string) error {
	p := &paho.Publish{Topic: name, QoS: 1, Payload: body, Properties: new(paho.PublishProperties)}
	size := 13 + len(name) + len(body) // With the most that lengths and the id can take.
	for key, value := range properties {
		p.Properties.User.Add(key, value)
		size += 5 + len(key) + len(value)
	}
	if s.maxPacket != nil && int64(size) > int64(*s.maxPacket) {
		return fmt.Errorf("the broker %w: it has %d bytes, and the limit is %d", ErrMessageRefused, size, *s.maxPacket)
	}
	answer, err := s.client.Publish(ctx, p)
	if answer == nil {
		s.unanswered(ctx, err)
		return err
	}
	switch answer.ReasonCode {
	case packets.PubackNoMatchingSubscribers:
		s.Unheard.Add(1)
	case packets.PubackNotAuthorized:
		return fmt.Errorf("the broker %w publishing on %q: check its access rules", ErrRefused, name)
	case packets.PubackTopicNameInvalid, packets.PubackPayloadFormatInvalid, packets.DisconnectPacketTooLarge:
		return fmt.Errorf("the broker %w with code %#x", ErrMessageRefused, answer.ReasonCode)
	}
	return err
}

func (s mqtt5) disconnect() { _ = s.client.Disconnect(new(paho.Disconnect)) }
