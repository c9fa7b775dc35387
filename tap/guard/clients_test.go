package guard_test

import (
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// An act is something done on an AMQP channel.
type act func(*amqp.Channel) error

func amqpURL(at *brokertest.Rabbit, u user) string {
	address, _ := url.Parse(at.AMQP)
	address.User = url.UserPassword(u.name, u.password)
	return address.String()
}

func open(at *brokertest.Rabbit, u user, acts ...act) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.Dial(amqpURL(at, u))
	if err != nil {
		return nil, nil, err
	}
	channel, err := conn.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	for _, do := range acts {
		if err == nil && do != nil {
			err = do(channel)
		}
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, channel, err
}

// try acts on a connection of its own, for which no answer is cached.
func (r rig) try(at *brokertest.Rabbit, u user, acts ...act) error {
	conn, _, err := open(at, u, acts...)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// do tries until it works, since the guard hears of a change a moment after the test does.
func (r rig) do(at *brokertest.Rabbit, u user, acts ...act) {
	r.Helper()
	r.eventually(u.name+" being allowed", func() error { return r.try(at, u, acts...) })
}

// refused expects all acts but the last to be allowed.
func (r rig) refused(at *brokertest.Rabbit, u user, acts ...act) {
	r.Helper()
	reached, last := len(acts) == 0, max(len(acts)-1, 0)
	mark := func(*amqp.Channel) error { reached = true; return nil }
	err := r.try(at, u, append(append(acts[:last:last], mark), acts[last:]...)...)
	if e, ok := errors.AsType[*amqp.Error](err); !ok || e.Code != amqp.AccessRefused && e.Code != amqp.NotAllowed || !reached {
		r.Errorf("%s: got %v, want a refusal of the last step", u.name, err)
	}
}

// stay is do on a connection that lasts until the test ends, or the broker closes it.
func (r rig) stay(at *brokertest.Rabbit, u user, acts ...act) (conn *amqp.Connection, channel *amqp.Channel) {
	r.Helper()
	r.eventually(u.name+" being allowed", func() (err error) {
		conn, channel, err = open(at, u, acts...)
		return err
	})
	r.Cleanup(func() { _ = conn.Close() })
	return conn, channel
}

func declare(queue string, arguments ...amqp.Table) act {
	return func(c *amqp.Channel) error {
		_, err := c.QueueDeclare(queue, queue != "", false, queue == "", false, append(arguments, nil)[0])
		return err
	}
}

func declareExchange(name, kind string, arguments ...amqp.Table) act {
	return func(c *amqp.Channel) error {
		return c.ExchangeDeclare(name, kind, true, false, false, false, append(arguments, nil)[0])
	}
}

// bind takes the empty name for the queue that the channel declared last.
func bind(queue, exchange, key string) act {
	return func(c *amqp.Channel) error { return c.QueueBind(queue, key, exchange, false, nil) }
}

func bindExchange(to, from, key string) act {
	return func(c *amqp.Channel) error { return c.ExchangeBind(to, key, from, false, nil) }
}

// publish sends the key as the body, and waits for the broker's word.
func publish(exchange, key string, headers ...amqp.Table) act {
	return func(c *amqp.Channel) error {
		closed := c.NotifyClose(make(chan *amqp.Error, 1))
		confirm, err := c.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{
			Body: []byte(key), DeliveryMode: amqp.Persistent, Headers: append(headers, nil)[0],
		})
		if err != nil || confirm.Wait() {
			return err
		}
		if cause := <-closed; cause != nil {
			return cause
		}
		return amqp.ErrClosed
	}
}

// get takes the next messages, whose bodies must be those given. With none, the queue must be empty.
func get(queue string, bodies ...string) act {
	return func(c *amqp.Channel) error {
		for i := range max(len(bodies), 1) {
			d, _, err := c.Get(queue, true)
			if want := append(bodies, "")[i]; err == nil && string(d.Body) != want {
				err = fmt.Errorf("%s gave %q, want %q", queue, d.Body, want)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// A stream counts what a busy client has sent or received.
type stream struct {
	*amqp.Connection
	count atomic.Int64
}

// publishing keeps a channel so busy that RabbitMQ never drops its cached permits.
func (r rig) publishing(at *brokertest.Rabbit, u user, exchange, key string) *stream {
	r.Helper()
	conn, channel := r.stay(at, u, publish(exchange, key))
	s := &stream{Connection: conn}
	go func() {
		for publish(exchange, key)(channel) == nil {
			s.count.Add(1)
			time.Sleep(50 * time.Millisecond)
		}
	}()
	return s
}

func (r rig) consuming(at *brokertest.Rabbit, u user, queue string, first ...act) *stream {
	r.Helper()
	s := new(stream)
	s.Connection, _ = r.stay(at, u, append(first, func(c *amqp.Channel) error {
		deliveries, err := c.Consume(queue, "", true, false, false, false, nil)
		if err == nil {
			go func() {
				for range deliveries {
					s.count.Add(1)
				}
			}()
		}
		return err
	})...)
	return s
}

func (r rig) flowing(streams ...*stream) {
	r.Helper()
	for i, s := range streams {
		before := s.count.Load()
		r.until(fmt.Sprint("stream ", i, " flowing"), func() bool { return s.count.Load() > before+1 })
	}
}

func (r rig) cutOff(streams ...*stream) {
	r.Helper()
	for i, s := range streams {
		r.until(fmt.Sprint("stream ", i, " being cut off"), s.IsClosed)
	}
}

// A device is an MQTT 3.1.1 client with a lasting session.
type device struct {
	mqtt.Client
	resumed  bool
	received chan string // Topics.
}

func mqttURL(at *brokertest.Rabbit) string { return fmt.Sprint("tcp://127.0.0.1:", at.MQTTPort) }

func connect(at *brokertest.Rabbit, address string, u user, id string) (*device, error) {
	d := &device{received: make(chan string, 10_000)}
	d.Client = mqtt.NewClient(mqtt.NewClientOptions().AddBroker(address).SetProtocolVersion(4).SetClientID(id).
		SetUsername(at.Vhost + ":" + u.name).SetPassword(u.password).SetCleanSession(false).SetAutoReconnect(false).
		SetConnectTimeout(patience).SetKeepAlive(5 * patience).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) { d.received <- m.Topic() }))
	token := d.Connect().(*mqtt.ConnectToken)
	err := finish(token)
	d.resumed = token.SessionPresent()
	return d, err
}

func finish(token mqtt.Token) error {
	if !token.WaitTimeout(patience) {
		return errors.New("no answer")
	}
	return token.Error()
}

// subscribe takes a lost connection for a refusal, which is how RabbitMQ 3.10 gives one.
func (d *device) subscribe(filter string) error {
	token := d.Subscribe(filter, 1, nil).(*mqtt.SubscribeToken)
	if err := finish(token); err != nil {
		return err
	}
	if granted := token.Result()[filter]; granted != 1 {
		return fmt.Errorf("refused with %#x", granted)
	}
	return nil
}

func (d *device) expect(topic string) error {
	select {
	case got := <-d.received:
		if got != topic {
			return fmt.Errorf("got a message on %s, want one on %s", got, topic)
		}
		return nil
	case <-time.After(patience):
		return fmt.Errorf("no message on %s", topic)
	}
}

func (d *device) leave() { d.Disconnect(uint(patience.Milliseconds())) }

// session connects and subscribes, trying until that is allowed.
func (r rig) session(at *brokertest.Rabbit, address string, u user, id string, filters ...string) (d *device) {
	r.Helper()
	r.eventually(id+" subscribing", func() (err error) {
		d, err = connect(at, address, u, id)
		for _, filter := range filters {
			if err == nil {
				err = d.subscribe(filter)
			}
		}
		return err
	})
	r.Cleanup(func() { d.Disconnect(0) })
	return d
}

func sessionQueue(id string) string { return "mqtt-subscription-" + id + "qos1" }

// mosquitto returns the command mosquitto_pub or mosquitto_sub.
func (r rig) mosquitto(program string, at *brokertest.Rabbit, u user, args ...string) *exec.Cmd {
	return exec.CommandContext(r.Context(), testneed.Program(r, program, "mosquitto-clients"), append([]string{
		"-h", "127.0.0.1", "-p", strconv.Itoa(at.MQTTPort), "-u", at.Vhost + ":" + u.name, "-P", u.password, "-q", "1",
	}, args...)...)
}

// refusedBecause waits out a cut-off, during which a user's new connections may be closed too.
func (r rig) refusedBecause(u user, last act, reason string) {
	r.Helper()
	r.eventually("a refusal", func() error {
		err := r.try(r.shared, u, last)
		if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.AccessRefused {
			return nil
		} else if err == nil {
			r.Fatalf("%s was allowed", u.name)
		}
		return err
	})
	r.denied(u.name, reason)
}
