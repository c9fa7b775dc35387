package networks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/networks/card"
	"github.com/counterfoil/counterfoil/pki"
)

// Generate founds the network that m describes and writes it to dir, which must
// be new or empty. Each configure function may change every node's settings.
//
//	trust.json
//	MEMBER.env          FOIL_URL, FOIL_KEY and FOIL_TRUST for each member
//	admins/MEMBER.jwk
//	nodes/NODE/         ready for `foil node run`, on loopback
//	systemd/            a unit for each node
//	compose.yaml        the nodes and RabbitMQ in containers; tls/ and rabbitmq/ go with it
func Generate(m *Manifest, dir string, configure ...func(*Config)) (*Network, error) {
	err := buildWhole(dir, func(stage string) error {
		configs, err := m.configs()
		if err != nil {
			return err
		}
		for _, c := range configs {
			for _, change := range configure {
				change(c)
			}
		}
		if err := found(m, stage, configs); err != nil {
			return err
		}
		return writeDeployment(m, stage, configs)
	})
	if err != nil {
		return nil, err
	}
	n, err := open(m, dir)
	if err != nil {
		return nil, err
	}
	return n, n.writeEnv(dir)
}

// buildWhole makes dir appear with all that build writes, or not at all: half a
// network could be neither reopened nor made again.
func buildWhole(dir string, build func(stage string) error) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(files) > 0 {
		return fmt.Errorf("%s is not empty, and keys are never overwritten: choose a new directory", dir)
	}
	// An empty directory may be a mount point or somebody's working directory,
	// so it is filled, not replaced.
	existed, parent := err == nil, filepath.Dir(dir)
	if existed {
		parent = dir
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	stage, err := os.MkdirTemp(parent, ".foil-new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := build(stage); err != nil {
		return err
	}
	if existed {
		return moveContents(stage, dir, TrustFile)
	}
	if err := os.Rename(stage, dir); err != nil {
		return err
	}
	return disk.SyncDir(parent)
}

// configs returns settings for each of m.nodes, on loopback.
func (m *Manifest) configs() ([]*Config, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	var configs []*Config
	for i := range m.nodes() {
		c := DefaultConfig()
		for offset, address := range []*string{&c.Peer.Listen, &c.API.Listen, &c.Metrics.Listen} {
			*address = loopback.Address(m.BasePort + i*portsPerNode + offset)
			if m.BasePort == 0 {
				var err error
				if *address, err = loopback.FreeAddress(); err != nil {
					return nil, err
				}
			}
		}
		configs = append(configs, c)
	}
	return configs, nil
}

// found does in one directory what a consortium's members do in theirs.
func found(m *Manifest, dir string, configs []*Config) error {
	if err := os.Mkdir(filepath.Join(dir, "admins"), 0o700); err != nil {
		return err
	}
	var cards []*card.Card
	for _, member := range m.Members {
		made, err := initMember(m, member, dir, configs)
		if err != nil {
			return err
		}
		cards = append(cards, made...)
	}
	trust, err := card.Found(cards...)
	if err != nil {
		return err
	}
	var names []string
	for _, node := range m.nodes() {
		names = append(names, node.Name)
	}
	for _, name := range names {
		if err := Join(nodeDir(dir, name), trust, false, names...); err != nil {
			return err
		}
	}
	return disk.WriteNew(filepath.Join(dir, TrustFile), trust.Marshal(), 0o644)
}

func initMember(m *Manifest, member ManifestMember, dir string, configs []*Config) ([]*card.Card, error) {
	admin, err := newKey(adminFile(dir, member.Name), nil)
	if err != nil {
		return nil, err
	}
	c := InitConfig{Network: m.Name, Member: member.Name, Roles: slices.Clone(member.Roles), Admins: []*pki.Signer{admin}}
	var cards []*card.Card
	for i, node := range m.nodes() {
		if node.Member != member.Name {
			continue
		}
		c.Dir = nodeDir(dir, node.Name)
		c.Node = &InitNode{Name: node.Name, Follower: !node.Validator, Address: configs[i].Peer.Listen, Config: configs[i]}
		made, err := Init(c)
		if err != nil {
			return nil, err
		}
		cards = append(cards, made)
	}
	if len(cards) > 0 {
		return cards, nil
	}
	made, err := c.card(nil, nil)
	return []*card.Card{made}, err
}
