package networks

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/shell"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// A Network is the files of a whole network, with every member's admin key.
// Whoever holds them is the whole consortium, so it is for development, tests
// and a ledger that one organisation runs alone.
type Network struct {
	dir     string
	trust   *receipt.Trust
	members []string
	admins  map[string]*pki.Signer
	nodes   []NodeFiles
}

// NodeFiles is one node of a [Network].
type NodeFiles struct {
	Name, Member string
	// Path is the config's file, as `foil node run` takes it.
	Path   string
	Config *Config
}

// URL returns the address of the node's API.
func (n NodeFiles) URL() string { return n.Config.API.url() }

func nodeDir(root, name string) string     { return filepath.Join(root, "nodes", name) }
func adminFile(root, member string) string { return filepath.Join(root, "admins", member+".jwk") }

// open reads the network that was made from m in dir.
func open(m *Manifest, dir string) (n *Network, err error) {
	n = &Network{admins: map[string]*pki.Signer{}}
	if n.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if n.trust, err = readTrust(filepath.Join(dir, TrustFile)); err != nil {
		return nil, err
	}
	for _, member := range m.Members {
		n.members = append(n.members, member.Name)
		if n.admins[member.Name], err = keyfile.ReadSigner(adminFile(dir, member.Name), nil); err != nil {
			return nil, err
		}
	}
	for _, node := range m.nodes() {
		files := NodeFiles{Name: node.Name, Member: node.Member, Path: filepath.Join(nodeDir(n.dir, node.Name), ConfigFile)}
		if files.Config, err = LoadConfig(files.Path); err != nil {
			return nil, err
		}
		n.nodes = append(n.nodes, files)
	}
	return n, nil
}

// Trust returns the trust file as it was made at genesis.
func (n *Network) Trust() *receipt.Trust { return n.trust }

// Members returns the founders' names.
func (n *Network) Members() []string { return slices.Clone(n.members) }

// Nodes returns the validators and then the followers, in the manifest's order.
func (n *Network) Nodes() []NodeFiles { return slices.Clone(n.nodes) }

// Admin returns a member's admin key, or nil if there is no such member.
func (n *Network) Admin(member string) *pki.Signer { return n.admins[member] }

// URLs returns the address of each node's API.
func (n *Network) URLs() []string { return n.urlsFor("") }

// urlsFor puts a member's own nodes first.
func (n *Network) urlsFor(member string) []string {
	var own, others []string
	for _, node := range n.nodes {
		if node.Member == member {
			own = append(own, node.URL())
		} else {
			others = append(others, node.URL())
		}
	}
	return append(own, others...)
}

// Client returns a client of every node that signs with a member's admin key.
func (n *Network) Client(member string) (*api.Client, error) {
	if n.admins[member] == nil {
		return nil, fmt.Errorf("the network has no member %q; its members are %s", member, strings.Join(n.members, ", "))
	}
	return api.NewClient(api.Config{URLs: n.urlsFor(member), Signer: n.admins[member], Trust: n.trust})
}

// Env returns FOIL_URL, FOIL_KEY and FOIL_TRUST for a member's admin.
func (n *Network) Env(member string) map[string]string {
	return map[string]string{
		"FOIL_URL":   strings.Join(n.urlsFor(member), ","),
		"FOIL_KEY":   adminFile(n.dir, member),
		"FOIL_TRUST": filepath.Join(n.dir, TrustFile),
	}
}

// EnvFile returns the path of the file in dir that a POSIX shell can source to
// act as a member.
func EnvFile(dir, member string) string { return filepath.Join(dir, member+".env") }

// writeEnv writes each member's file whole, and the first member's last, so
// that a script which waits for that one may use them all.
func (n *Network) writeEnv(dir string) error {
	for _, member := range slices.Backward(n.members) {
		var lines []byte
		env := n.Env(member)
		for _, name := range slices.Sorted(maps.Keys(env)) {
			lines = fmt.Appendf(lines, "export %s=%s\n", name, shell.Quote(env[name]))
		}
		if err := disk.Replace(EnvFile(dir, member), lines, 0o600); err != nil {
			return err
		}
	}
	return nil
}
