package networks

import (
	"bytes"
	"crypto/rand"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/networks/internal/localca"
)

//go:embed deploy
var deployFiles embed.FS

var deployTemplates = template.Must(template.ParseFS(deployFiles, "deploy/*.tmpl"))

// Every container listens on the same ports.
const (
	containerPeerPort = "26600"
	containerAPIPort  = "26601"
	// containerUser is the Dockerfile's.
	containerUser = "65532:65532"
)

// deployment is what the templates see. Its names have passed the manifest's
// check, so they mean nothing to YAML or systemd.
type deployment struct {
	Name, User, Password, APIPort string
	// Chown is set if the files will not belong to User.
	Chown bool
	Nodes []container

	dir string
	ca  *localca.CA
	err error // the first failure; later writes do nothing
}

type container struct{ Name, Service, Published string }

// writeDeployment adds to a founded network the files that run it under systemd
// or Compose.
func writeDeployment(m *Manifest, dir string, configs []*Config) error {
	ca, err := localca.New(m.Name)
	if err != nil {
		return err
	}
	d := &deployment{Name: m.Name, User: containerUser, Chown: true, Password: rand.Text(), APIPort: containerAPIPort, dir: dir, ca: ca}
	if os.Getuid() > 0 {
		d.User, d.Chown = fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), false
	}
	for i, node := range m.nodes() {
		// The prefix keeps a node called "rabbitmq" or "true" from being read as either.
		d.Nodes = append(d.Nodes, container{node.Name, "node-" + node.Name, configs[i].API.Listen})
	}
	for i, node := range d.Nodes {
		d.writeUnit(node.Name)
		d.writeContainer(node, *configs[i])
	}
	d.write("tls/ca.pem", ca.PEM(), 0o644)
	d.render("compose.yaml", 0o644)
	d.render("rabbitmq/rabbitmq.conf", 0o600)
	d.write("rabbitmq/password", []byte(d.Password+"\n"), 0o600)
	d.write("rabbitmq/enabled_plugins", []byte("[rabbitmq_mqtt].\n"), 0o644)
	d.write("rabbitmq/tls/ca.pem", ca.PEM(), 0o644)
	d.writeCertificate("rabbitmq/tls/server", "rabbitmq")
	return d.err
}

func (d *deployment) writeUnit(node string) {
	unit, err := deployFiles.ReadFile("deploy/counterfoil@.service")
	if d.ok(err) {
		d.write("systemd/counterfoil-"+node+".service", []byte(strings.ReplaceAll(string(unit), "%i", node)), 0o644)
	}
}

// writeContainer gives a node a second config, for the same directory seen from
// inside its container.
func (d *deployment) writeContainer(node container, c Config) {
	c.Peer = PeerConfig{Listen: ":" + containerPeerPort, Addresses: map[string]string{}}
	for _, peer := range d.Nodes {
		c.Peer.Addresses[peer.Name] = net.JoinHostPort(peer.Service, containerPeerPort)
	}
	c.API = APIConfig{Listen: ":" + containerAPIPort, Cert: "api.crt", Key: "api.key"}
	c.Metrics = MetricsConfig{}
	d.writeCertificate("nodes/"+node.Name+"/api", node.Service)
	d.ok(c.write(filepath.Join(nodeDir(d.dir, node.Name), "compose.toml")))
}

func (d *deployment) writeCertificate(stem, host string) {
	if cert, key, err := d.ca.Issue(host); d.ok(err) {
		d.write(stem+".crt", cert, 0o644)
		d.write(stem+".key", key, 0o600)
	}
}

func (d *deployment) render(name string, perm fs.FileMode) {
	var text bytes.Buffer
	if d.ok(deployTemplates.ExecuteTemplate(&text, filepath.Base(name)+".tmpl", d)) {
		d.write(name, text.Bytes(), perm)
	}
}

func (d *deployment) write(name string, data []byte, perm fs.FileMode) {
	path := filepath.Join(d.dir, filepath.FromSlash(name))
	if d.ok(os.MkdirAll(filepath.Dir(path), 0o755)) {
		d.ok(disk.WriteNew(path, data, perm))
	}
}

func (d *deployment) ok(err error) bool {
	if d.err == nil {
		d.err = err
	}
	return d.err == nil
}
