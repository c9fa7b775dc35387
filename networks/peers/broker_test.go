package peers

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
)

// BenchmarkBroker compares RabbitMQ's rate with a tap and a ledger on the same cores
// against its rate with a second consumer that only acknowledges.
func BenchmarkBroker(b *testing.B) {
	rabbit, l := brokertest.RabbitMQ(b), startLedger(b, 1, false)
	rates := inTurn(
		func() float64 { return brokerRate(b, rabbit.AMQP, idleConsumer) },
		func() float64 { return brokerRate(b, rabbit.AMQP, l.tap) })
	figure("RabbitMQ with an idle consumer, and with tap and ledger, messages/s", "%.0f, %.0f", rates[0], rates[1])
	atLeast("with tap and ledger / with an idle consumer", rates[1]/rates[0], 0.8)
}

// brokerRate publishes persistent, confirmed messages to an application's queue and a
// second one. The clock stops when both have dealt with the last.
func brokerRate(b *testing.B, url string, second consumer) float64 {
	conn, exchange := must(amqp.Dial(url)), rand.Text()
	defer conn.Close()
	ch := must(conn.Channel())
	must(0, ch.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
	must(0, ch.Confirm(false))
	var waits []func([]byte)
	for _, start := range []consumer{idleConsumer, second} {
		wait, stop := start(url, exchange)
		defer stop()
		waits = append(waits, wait)
	}

	const inFlight = 1000
	confirms := make([]*amqp.DeferredConfirmation, inFlight)
	body, sent, start := make([]byte, 200), 0, time.Now()
	for last := false; !last; sent++ {
		if c := confirms[sent%inFlight]; c != nil && !c.Wait() {
			b.Fatal("the broker refused a message")
		}
		must(rand.Read(body))
		last = time.Since(start) > window
		confirms[sent%inFlight] = must(ch.PublishWithDeferredConfirm(exchange, fmt.Sprintf("factory.BMS.line_%d.OGC.Datastreams.Observations", sent%1000), false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body, Type: map[bool]string{true: "last"}[last]}))
	}
	for _, wait := range waits {
		wait(body)
	}
	return float64(sent) / time.Since(start).Seconds()
}

// A consumer binds a durable queue to an exchange.
type consumer func(url, exchange string) (wait func(last []byte), stop func())

// idleConsumer acknowledges in bulk and does nothing else, which costs the broker least.
func idleConsumer(url, exchange string) (wait func([]byte), stop func()) {
	conn, queue, done := must(amqp.Dial(url)), rand.Text(), make(chan struct{})
	ch := must(conn.Channel())
	must(ch.QueueDeclare(queue, true, false, false, false, nil))
	must(0, ch.QueueBind(queue, "#", exchange, false, nil))
	must(0, ch.Qos(1000, 0, false))
	deliveries := must(ch.Consume(queue, "", false, false, false, false, nil))
	go func() {
		defer close(done)
		for d := range deliveries {
			if d.DeliveryTag%100 == 0 || d.Type == "last" {
				must(0, d.Ack(true))
			}
			if d.Type == "last" {
				return
			}
		}
	}()
	return func([]byte) { <-done }, func() { must(0, conn.Close()) }
}

// tap runs `foil tap`, and waits until the last message has a receipt.
func (l *ledger) tap(url, exchange string) (wait func([]byte), stop func()) {
	cmd := exec.CommandContext(l.b.Context(), foil(), "tap", "--amqp", url, "--exchange", exchange, "--dir", l.b.TempDir())
	for name, value := range l.Env("factory") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	for !strings.Contains(must(out.ReadString('\n')), "ready") {
	}
	wait = func(last []byte) {
		must(l.client.Receipt(l.b.Context(), receipt.Message{Body: last}, api.Wait(time.Minute)))
	}
	return wait, func() { must(0, cmd.Process.Signal(syscall.SIGTERM)); must(0, cmd.Wait()) }
}
