package networks

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

func generate(t *testing.T, name string) *Network {
	t.Helper()
	m := must(LoadManifest(name))(t)
	m.BasePort = 0
	return must(Generate(m, filepath.Join(t.TempDir(), "net")))(t)
}

func start(t *testing.T, c *Config) *Service {
	t.Helper()
	s := must(Start(c, nil))(t)
	t.Cleanup(func() { closeAll(t, s) })
	return s
}

func TestEveryManifestRuns(t *testing.T) {
	if len(Manifests()) < 3 {
		t.Fatalf("the manifests are %v", Manifests())
	}
	for _, name := range Manifests() {
		t.Run(name, func(t *testing.T) {
			n := generate(t, name)
			var services []*Service
			for _, node := range n.Nodes() {
				services = append(services, start(t, node.Config))
			}
			var last uint64
			for _, member := range n.Members() {
				last = logText(t, n, member, "from "+member)
			}
			roots := map[[32]byte]bool{}
			for _, s := range services {
				checkpoint := must(s.Node().Await(deadline(t), last+1))(t)
				roots[must(n.Trust().Open(checkpoint.Note))(t).Root] = true
			}
			if len(roots) != 1 {
				t.Errorf("the nodes have %d roots", len(roots))
			}

			response, err := http.Get("http://" + n.Nodes()[0].Config.Metrics.Listen + "/metrics")
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if text := must(io.ReadAll(response.Body))(t); !strings.Contains(string(text), "\nfoil_") {
				t.Errorf("the metrics are %.200q", text)
			}
		})
	}
}

func TestGenerateKeepsSecretsPrivateAndOverwritesNothing(t *testing.T) {
	n := generate(t, "followers")
	password := strings.TrimSpace(readFile(t, n.dir, "rabbitmq", "password"))
	secrets := 0
	err := filepath.WalkDir(n.dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		if text := readFile(t, path); strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, `"d":`) || strings.Contains(text, password) {
			secrets++
			if mode := must(d.Info())(t).Mode(); mode&0o077 != 0 {
				t.Errorf("%s has mode %v", path, mode)
			}
		}
		return nil
	})
	// Five keys for each node, one for each member, and the broker's three files.
	if want := 6*5 + 5 + 3; err != nil || secrets != want {
		t.Errorf("found %d secrets, want %d: %v", secrets, want, err)
	}

	_, err = Generate(must(LoadManifest("single"))(t), n.dir)
	wantError(t, err, "not empty")

	empty := t.TempDir()
	_, err = Generate(must(LoadManifest("single"))(t), empty, func(c *Config) { c.Log.Level = "loud" })
	wantError(t, err, "log.level")
	must(Generate(must(LoadManifest("single"))(t), empty))(t)
}

// No container is started: the node runs its container's config on loopback.
func TestContainerConfigServesTLS(t *testing.T) {
	n := generate(t, "single")
	node := n.Nodes()[0]
	c := must(LoadConfig(filepath.Join(node.Config.Dir, "compose.toml")))(t)
	service := "node-" + node.Name
	if host, _, _ := net.SplitHostPort(c.Peer.Addresses[node.Name]); host != service || !strings.Contains(readFile(t, n.dir, "compose.yaml"), "\n  "+service+":\n") {
		t.Errorf("peers call %q, which is not the node's service", host)
	}
	c.Peer, c.API.Listen = node.Config.Peer, node.Config.API.Listen
	s := start(t, c)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, n.dir, "tls", "ca.pem")))
	for _, name := range []string{"127.0.0.1", service} {
		client := must(api.NewClient(api.Config{
			URLs: []string{s.URL()}, Signer: n.Admin("factory"), Trust: n.Trust(),
			TLS: &tls.Config{RootCAs: roots, ServerName: name},
		}))(t)
		if status := must(client.Status(deadline(t)))(t); !strings.HasPrefix(status.URL, "https://") {
			t.Errorf("reached %s", status.URL)
		}
		client.Close()
	}
}

func TestUnitsAreValid(t *testing.T) {
	// Unlike a broker, an init system is not something to install for a test.
	analyze, err := exec.LookPath("systemd-analyze")
	if err != nil {
		t.Skip("this machine has no systemd")
	}
	n := generate(t, "followers")
	units := must(filepath.Glob(filepath.Join(n.dir, "systemd", "*.service")))(t)
	if len(units) != len(n.Nodes()) {
		t.Fatalf("the units are %v", units)
	}
	// systemd-analyze insists that the program exists.
	for _, unit := range units {
		text := strings.Replace(readFile(t, unit), "/usr/local/bin/foil", analyze, 1)
		if err := os.WriteFile(unit, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, err := exec.Command(analyze, append([]string{"verify"}, units...)...).CombinedOutput()
	if err != nil || strings.Contains(string(out), "counterfoil") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestAFailedStartReleasesEverything(t *testing.T) {
	c := generate(t, "single").Nodes()[0].Config
	taken := must(net.Listen("tcp", c.Metrics.Listen))(t)
	_, err := Start(c, nil)
	wantError(t, err, "metrics.listen")
	closeAll(t, taken)

	s := must(Start(c, nil))(t)
	defer s.Close()
	_, err = Start(c, nil)
	wantError(t, err, "in use by another process")

	// A node that stops under the service takes the listeners with it.
	closeAll(t, s.Node())
	wantError(t, s.Wait(deadline(t)), "halted")
	if !loopback.IsFree(c.API.Listen) {
		t.Error("a halted node is still listening")
	}
}
