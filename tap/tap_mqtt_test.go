package tap_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func (r *tapRig) mosquittoPub(port int, args ...string) { r.mosquittoPubFrom("", port, args...) }

func (r *tapRig) mosquittoPubFrom(stdin string, port int, args ...string) {
	r.Helper()
	program := testneed.Program(r, "mosquitto_pub", "mosquitto-clients")
	cmd := exec.Command(program, append([]string{"-h", "127.0.0.1", "-p", fmt.Sprint(port), "-q", "1"}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("mosquitto_pub: %v: %s", err, output)
	}
}

func (r *tapRig) wantVerdict(m receipt.Message, want receipt.Code) {
	r.Helper()
	proof, err := r.client.Receipt(r.Context(), m)
	r.must(err)
	if v := receipt.Verify(m, proof, r.ledger.Trust()); v.Code != want {
		r.Errorf("%s, want %s", v.Reason, want)
	}
}

func TestTapMosquittoPubThroughRabbitMQ(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	running := r.start(r.config(tapOfTopics(rabbit.AMQP), tap.Source{URL: rabbit.MQTT}))
	signed, err := r.ledger.Admin("factory").SignMessage(pki.MessageHeader{Topic: "factory/bin/v1/0", Run: pki.NewRunID(), Seq: 1}, []byte("full"))
	r.must(err)
	r.mosquittoPub(rabbit.MQTTPort, "-u", rabbit.MQTTUser, "-P", "guest", "-t", "factory/bin/v1.0", "-m", string(signed))
	r.logged(running, 2)
	r.wantTopics("factory/bin/v1/0", "factory/bin/v1/0") // One spelling, on both protocols.
	r.wantVerdict(receipt.Message{Body: signed}, receipt.Verified)
}

func TestTapMosquitto(t *testing.T) {
	for _, version := range []string{"3.1.1", "5"} {
		t.Run(version, func(t *testing.T) {
			mosquitto, r := brokertest.Mosquitto(t), newTapRig(t)
			config := r.config(tap.Source{URL: mosquitto.MQTT, MQTTVersion: version, Prefix: "factory"})
			running := r.start(config)
			r.mosquittoPub(mosquitto.Port, "-t", "bin/4", "-m", "retained", "-r")
			r.mosquittoPub(mosquitto.Port, "-t", "bin/5", "-m", "at most once", "-q", "0")
			large := strings.Repeat("large", 4<<20)
			r.mosquittoPubFrom(large, mosquitto.Port, "-t", "bin/6", "-s")
			r.logged(running, 3)
			r.wantVerdict(receipt.Message{Body: []byte("at most once"), Topic: "factory/bin/5"}, receipt.LoggedUnsigned)
			r.wantVerdict(receipt.Message{Body: []byte(large)}, receipt.LoggedUnsigned)

			// The session keeps messages for a tap that is away.
			running.stop()
			var lines strings.Builder
			const n = 3000
			for i := range n {
				fmt.Fprintf(&lines, "%s\n", tapNumbered(i).Body)
			}
			r.mosquittoPubFrom(lines.String(), mosquitto.Port, "-t", "bin/7", "-l")
			running = r.start(config)
			r.logged(running, n+1)
			r.wantNumbered(n)
			if again := r.sightingsOf("retained"); len(again) != 2 || again[0].Redelivered || !again[1].Redelivered {
				t.Errorf("the retained message: %+v", again)
			}

			mosquitto.Stop(t)
			r.awaitNotice(tap.EventDisconnected, "", 1)
			mosquitto.Start(t)
			r.awaitNotice(tap.EventReconnected, "", 1)
			r.mosquittoPub(mosquitto.Port, "-t", "bin/8", "-m", "after the restart")
			r.awaitBody("after the restart")
			if r.count(tap.EventQueueVanished, "") > 0 {
				t.Error("a session that survived is reported lost")
			}
		})
	}
}

func TestTapNoticesALostMQTTSession(t *testing.T) {
	mosquitto, r := brokertest.Mosquitto(t, "persistence false"), newTapRig(t)
	r.start(r.config(tap.Source{URL: mosquitto.MQTT}))
	mosquitto.Stop(t)
	mosquitto.Start(t)
	r.awaitNotice(tap.EventQueueVanished, "", 1)
	r.awaitNotice(tap.EventReconnected, "", 1)

	signature, err := r.ledger.Admin("factory").SignDetached(pki.MessageHeader{Topic: "factory/a", Run: pki.NewRunID(), Seq: 1}, []byte("plain"))
	r.must(err)
	r.mosquittoPub(mosquitto.Port, "-V", "5", "-t", "factory/a", "-m", "plain", "-D", "publish", "user-property", "foil-signature", signature)
	r.awaitBody("plain")
	r.wantVerdict(receipt.Message{Body: []byte("plain"), Signature: signature}, receipt.Verified)
}
