package networks

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

//go:embed manifests/*.toml
var manifests embed.FS

// portsPerNode is the spacing of nodes' ports: peers, then the API, then metrics.
const portsPerNode = 10

// A Manifest describes a whole network in a few lines of TOML.
type Manifest struct {
	// Name is the first part of the ledger's name.
	Name string `toml:"name"`
	// BasePort is the first node's port for peers. Its API and metrics take the
	// next two, and each further node is ten higher. Zero picks free ports.
	BasePort int              `toml:"base_port"`
	Members  []ManifestMember `toml:"member"`

	file *tomlfile.File
}

// A ManifestMember is an organisation and the nodes that it runs.
type ManifestMember struct {
	Name  string   `toml:"name"`
	Roles []string `toml:"roles"`
	// Validator gives it a validator, named after it.
	Validator bool `toml:"validator"`
	// Followers are named NAME-follower-1, NAME-follower-2 and so on.
	Followers int `toml:"followers"`
}

// Manifests returns the names of the manifests that come with the program.
func Manifests() []string {
	files, _ := fs.Glob(manifests, "manifests/*.toml") // The pattern is well formed.
	for i, file := range files {
		files[i] = strings.TrimSuffix(path.Base(file), ".toml")
	}
	return files
}

// LoadManifest reads a manifest's file, or the one of [Manifests] with that name.
func LoadManifest(nameOrPath string) (*Manifest, error) {
	m := new(Manifest)
	var err error
	if data, missing := manifests.ReadFile("manifests/" + nameOrPath + ".toml"); missing == nil {
		m.file, err = tomlfile.Decode(nameOrPath, data, m)
	} else {
		m.file, err = tomlfile.Read(nameOrPath, m)
	}
	if err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Manifest) check() error {
	if err := topic.CheckMember(m.Name); err != nil {
		return m.file.Errorf("name", "%w", err)
	}
	names := map[string]bool{}
	for i, member := range m.Members {
		key := fmt.Sprintf("member.%d.", i)
		if err := topic.CheckMember(member.Name); err != nil {
			return m.file.Errorf(key+"name", "%w", err)
		}
		if names[member.Name] {
			return m.file.Errorf(key+"name", "%s is listed twice", member.Name)
		}
		names[member.Name] = true
		if err := contracts.CheckRoles(member.Roles); err != nil {
			return m.file.Errorf(key+"roles", "%w", err)
		}
		if member.Followers < 0 || member.Followers >= entry.MaxNodes {
			return m.file.Errorf(key+"followers", "must be from 0 to %d", entry.MaxNodes-1)
		}
	}
	if !slices.ContainsFunc(m.Members, func(member ManifestMember) bool { return member.Validator }) {
		return m.file.Errorf("member", "at least one [[member]] needs validator = true")
	}
	count := len(m.nodes())
	if count > entry.MaxNodes {
		return m.file.Errorf("member", "the network has %d nodes; the limit is %d", count, entry.MaxNodes)
	}
	if highest := 65536 - count*portsPerNode; m.BasePort != 0 && (m.BasePort < 1024 || m.BasePort > highest) {
		return m.file.Errorf("base_port", "must be from 1024 to %d, or 0 for free ports", highest)
	}
	return nil
}

// nodes lists the validators and then the followers, with their names alone.
func (m *Manifest) nodes() []entry.Node {
	var validators, followers []entry.Node
	for _, member := range m.Members {
		if member.Validator {
			validators = append(validators, entry.Node{Name: member.Name, Member: member.Name, Validator: true})
		}
		for i := range member.Followers {
			followers = append(followers, entry.Node{Name: fmt.Sprintf("%s-follower-%d", member.Name, i+1), Member: member.Name})
		}
	}
	return append(validators, followers...)
}
