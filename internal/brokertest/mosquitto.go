package brokertest

import (
	"fmt"
	"os/user"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// A MosquittoServer is a running Mosquitto that admits anyone and keeps
// sessions over a restart.
type MosquittoServer struct {
	MQTT, MQTTS string // URLs.
	Port        int    // Of MQTT, for mosquitto_pub.
	TLS         Certificates

	program string
	box     *sandbox
	server  *process
}

// Mosquitto starts a broker for one test. The lines are added to its
// configuration file.
func Mosquitto(t testing.TB, lines ...string) *MosquittoServer {
	t.Helper()
	m := &MosquittoServer{program: testneed.Program(t, "mosquitto", "mosquitto")}
	var err error
	m.box, err = newSandbox()
	must(t, err)
	t.Cleanup(m.box.sweep)
	m.TLS, err = m.box.certify()
	must(t, err)
	var tlsPort int
	must(t, freePorts(&m.Port, &tlsPort))
	m.MQTT, m.MQTTS = "mqtt://"+address(m.Port), "mqtts://"+address(tlsPort)
	self, err := user.Current()
	must(t, err)
	must(t, m.box.write(map[string]string{"mosquitto.conf": fmt.Sprintf(`user %s
allow_anonymous true
persistence true
max_queued_messages 0
log_dest stderr
%s
listener %d 127.0.0.1
listener %d 127.0.0.1
cafile ca.crt
certfile server.crt
keyfile server.key
require_certificate true
`, self.Username, strings.Join(lines, "\n"), m.Port, tlsPort)}))
	m.Start(t)
	return m
}

// Start starts a stopped broker again, on the same ports and data.
func (m *MosquittoServer) Start(t testing.TB) {
	t.Helper()
	var err error
	m.server, err = m.box.start("mosquitto", nil, m.program, "-c", "mosquitto.conf")
	must(t, err)
	must(t, m.server.await(" running"))
}

// Stop shuts the broker down cleanly.
func (m *MosquittoServer) Stop(t testing.TB) {
	t.Helper()
	must(t, m.server.stop())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
