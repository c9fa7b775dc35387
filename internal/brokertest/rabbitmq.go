package brokertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// A Rabbit is one virtual host of a running RabbitMQ, with the management and
// MQTT plugins. The user is guest, with the password guest.
//
// The broker is Debian's, or the conda installation whose prefix is in
// $FOIL_RABBITMQ.
type Rabbit struct {
	Vhost string
	// URLs, with the credentials, that lead to Vhost.
	AMQP, AMQPS, MQTT, Management string
	// For mosquitto_pub. The user's name selects Vhost.
	MQTTPort int
	MQTTUser string
	WebMQTT  string // A ws:// URL, if the plugin rabbitmq_web_mqtt is on.
	TLS      Certificates
	Major    int // The version: 3 or 4. Only 4 speaks MQTT 5.

	node    *rabbitNode
	private bool
}

// RabbitMQ starts a broker for one test, which may stop and start it. That takes
// several seconds, so prefer SharedRabbitMQ. The lines are added to rabbitmq.conf.
func RabbitMQ(t testing.TB, lines ...string) *Rabbit {
	t.Helper()
	r := stopped(t, lines, nil)
	r.Start(t)
	return r.NewVhost(t, "test-1")
}

// StoppedRabbitMQ prepares a broker for one test, with more plugins, and leaves
// the test to start it. Its addresses are known already. The virtual host is "/".
func StoppedRabbitMQ(t testing.TB, plugins ...string) *Rabbit {
	t.Helper()
	return stopped(t, nil, plugins)
}

func stopped(t testing.TB, lines, plugins []string) *Rabbit {
	t.Helper()
	node, err := newRabbitNode(rabbitProgram(t), lines, plugins)
	if node.box != nil {
		t.Cleanup(node.box.sweep)
	}
	must(t, err)
	r := node.at("/")
	r.private = true
	return r
}

// Configure gives a private broker the advanced.config that it next starts with.
func (r *Rabbit) Configure(t testing.TB, advanced string) {
	t.Helper()
	must(t, r.node.box.write(map[string]string{"advanced.config": advanced}))
}

// Peer starts a further node in the cluster of a running private broker, with the
// same advanced.config, and returns r's virtual host there.
func (r *Rabbit) Peer(t testing.TB, plugins ...string) *Rabbit {
	t.Helper()
	name := fmt.Sprintf("peer%d@localhost", r.node.peers.Add(1))
	peer := stopped(t, []string{
		"cluster_formation.peer_discovery_backend = classic_config",
		"cluster_formation.classic_config.nodes.1 = rabbit@localhost",
		"cluster_formation.classic_config.nodes.2 = " + name,
	}, plugins).node
	for _, file := range []string{".erlang.cookie", "advanced.config"} {
		if data, err := os.ReadFile(r.node.box.path(file)); !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
			must(t, peer.box.write(map[string]string{file: string(data)}))
		}
	}
	epmd := slices.IndexFunc(r.node.env, func(setting string) bool { return strings.HasPrefix(setting, "ERL_EPMD_PORT=") })
	peer.env = append(peer.env, r.node.env[epmd], "RABBITMQ_NODENAME="+name)
	must(t, peer.start())
	joined := peer.at(r.Vhost)
	joined.private = true
	return joined
}

// FreeAddress returns a loopback address for a server that a broker is to find,
// which stays free while that server restarts.
func FreeAddress(t testing.TB) string {
	t.Helper()
	var port int
	must(t, freePorts(&port))
	return address(port)
}

var shared struct {
	once sync.Once
	node *rabbitNode
	err  error
}

// SharedRabbitMQ returns a new virtual host on a broker that all the tests of
// this binary share, and starts that broker if need be.
func SharedRabbitMQ(t testing.TB) *Rabbit {
	t.Helper()
	program := rabbitProgram(t)
	shared.once.Do(func() {
		if shared.node, shared.err = newRabbitNode(program, nil, nil); shared.err == nil {
			shared.err = shared.node.start()
		}
	})
	must(t, shared.err)
	r := shared.node.at("/").NewVhost(t, fmt.Sprint("test-", shared.node.vhosts.Add(1)))
	t.Cleanup(func() { r.API(t, http.MethodDelete, "vhosts/"+r.Vhost, nil, nil) })
	return r
}

// Stop shuts a private broker down cleanly.
func (r *Rabbit) Stop(t testing.TB) {
	t.Helper()
	if !r.private {
		t.Fatal("other tests are using this broker: start one with brokertest.RabbitMQ")
	}
	must(t, r.node.server.stop())
	_ = os.Remove(r.node.box.path("beam.pid"))
}

// Kill ends a private broker with kill -9.
func (r *Rabbit) Kill(t testing.TB) {
	t.Helper()
	if !r.private {
		t.Fatal("other tests are using this broker: start one with brokertest.RabbitMQ")
	}
	// The process that was started is a script, which ends with the Erlang machine.
	text, err := os.ReadFile(r.node.box.path("beam.pid"))
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	beam, err := os.FindProcess(pid)
	must(t, err)
	must(t, beam.Kill())
	<-r.node.server.exited
	_ = os.Remove(r.node.box.path("beam.pid"))
}

// Start starts a stopped broker again, on the same ports and data.
func (r *Rabbit) Start(t testing.TB) {
	t.Helper()
	must(t, r.node.start())
}

// Trace turns the firehose of the virtual host on or off.
func (r *Rabbit) Trace(t testing.TB, on bool) {
	t.Helper()
	r.API(t, http.MethodPut, "vhosts/"+r.Vhost, map[string]bool{"tracing": on}, nil)
}

// API calls the management API at /api/path, sending in and filling out, as
// JSON, unless they are nil.
func (r *Rabbit) API(t testing.TB, method, path string, in, out any) {
	t.Helper()
	var body []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		must(t, err)
	}
	request, err := http.NewRequest(method, r.Management+"/api/"+path, bytes.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // A kept connection would not outlive a restart.
	response, err := (&http.Client{Timeout: patience}).Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s /api/%s: %s: %s", method, path, response.Status, answer)
	}
	if out != nil {
		must(t, json.Unmarshal(answer, out))
	}
}

type rabbitNode struct {
	program                 string
	env                     []string
	box                     *sandbox
	server                  *process
	tls                     Certificates
	amqp, amqps, mqtt, http int
	webMQTT                 int
	vhosts, peers           atomic.Int64
}

func rabbitProgram(t testing.TB) string {
	t.Helper()
	if prefix := os.Getenv("FOIL_RABBITMQ"); prefix != "" {
		return filepath.Join(prefix, "lib/rabbitmq/sbin/rabbitmq-server")
	}
	// The wrapper in /usr/sbin would switch to the system's user and files.
	return testneed.Program(t, "/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
}

const rabbitConfig = `listeners.tcp.1 = %[1]s
listeners.ssl.1 = %[2]s
mqtt.listeners.tcp.1 = %[3]s
management.tcp.ip = 127.0.0.1
management.tcp.port = %[4]d
ssl_options.cacertfile = %[5]s/ca.crt
ssl_options.certfile = %[5]s/server.crt
ssl_options.keyfile = %[5]s/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
ssl_cert_login_from = common_name
%[6]s
`

func newRabbitNode(program string, lines, plugins []string) (n *rabbitNode, err error) {
	n = &rabbitNode{program: program}
	if n.box, err = newSandbox(); err != nil {
		return n, err
	}
	if n.tls, err = n.box.certify(); err != nil {
		return n, err
	}
	var epmdPort, distPort int
	if err := freePorts(&n.amqp, &n.amqps, &n.mqtt, &n.http, &n.webMQTT, &epmdPort, &distPort); err != nil {
		return n, err
	}
	if slices.Contains(plugins, "rabbitmq_web_mqtt") {
		lines = append(lines, "web_mqtt.tcp.ip = 127.0.0.1", fmt.Sprint("web_mqtt.tcp.port = ", n.webMQTT))
	}
	plugins = append(plugins, "rabbitmq_management", "rabbitmq_mqtt", "rabbitmq_auth_mechanism_ssl")
	if err := n.box.write(map[string]string{
		"rabbitmq.conf": fmt.Sprintf(rabbitConfig, address(n.amqp), address(n.amqps), address(n.mqtt), n.http, n.box.dir, strings.Join(lines, "\n")),
		"plugins":       "[" + strings.Join(plugins, ",") + "].\n",
	}); err != nil {
		return n, err
	}
	n.env = []string{
		"HOME=" + n.box.dir,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(epmdPort),
		"RABBITMQ_NODENAME=rabbit@localhost",
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(distPort),
		"RABBITMQ_CONF_ENV_FILE=" + n.box.path("none.conf"),
		"RABBITMQ_CONFIG_FILE=" + n.box.path("rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + n.box.path("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + n.box.path("plugins"),
		"RABBITMQ_MNESIA_BASE=" + n.box.path("data"),
		"RABBITMQ_LOG_BASE=" + n.box.path("log"),
		"RABBITMQ_PID_FILE=" + n.box.path("beam.pid"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
	}
	epmd := "epmd"
	if prefix := os.Getenv("FOIL_RABBITMQ"); prefix != "" {
		epmd = filepath.Join(prefix, "bin", epmd)
		n.env = append(n.env, "PATH="+filepath.Dir(epmd)+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
	_, err = n.box.start("epmd", n.env, epmd)
	return n, err
}

func (n *rabbitNode) start() (err error) {
	if n.server, err = n.box.start("rabbitmq", n.env, n.program); err != nil {
		return err
	}
	if err = n.server.await("completed with"); err != nil {
		logs, _ := filepath.Glob(n.box.path("log/*localhost.log"))
		for _, file := range logs {
			text, _ := os.ReadFile(file)
			err = fmt.Errorf("%w\nits log ends:\n%s", err, text[max(len(text)-3000, 0):])
		}
	}
	return err
}

func (n *rabbitNode) at(name string) *Rabbit {
	r := &Rabbit{
		Vhost:      name,
		AMQP:       "amqp://guest:guest@" + address(n.amqp) + "/" + url.PathEscape(name),
		AMQPS:      "amqps://guest:guest@" + address(n.amqps) + "/" + url.PathEscape(name),
		Management: "http://guest:guest@" + address(n.http),
		MQTTPort:   n.mqtt,
		MQTTUser:   name + ":guest",
		WebMQTT:    "ws://" + address(n.webMQTT) + "/ws",
		TLS:        n.tls,
		node:       n,
	}
	r.MQTT = "mqtt://" + url.UserPassword(r.MQTTUser, "guest").String() + "@" + address(n.mqtt)
	return r
}

// NewVhost adds a virtual host to a running broker.
func (r *Rabbit) NewVhost(t testing.TB, name string) *Rabbit {
	t.Helper()
	private := r.private
	r = r.node.at(name)
	r.private = private
	r.API(t, http.MethodPut, "vhosts/"+name, struct{}{}, nil)
	r.API(t, http.MethodPut, "permissions/"+name+"/guest", map[string]string{"configure": ".*", "write": ".*", "read": ".*"}, nil)
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	r.API(t, http.MethodGet, "overview", nil, &overview)
	_, err := fmt.Sscanf(overview.Version, "%d.", &r.Major)
	must(t, err)
	return r
}
