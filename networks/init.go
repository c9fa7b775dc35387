package networks

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/networks/card"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// The files that [Init] and [Join] put in a node's directory, beside those of
// package chain.
const (
	ConfigFile = "node.toml"
	CardFile   = "card.json"
	TrustFile  = "trust.json"
	AdminFile  = "admin.jwk"
	// ProtectedAdminFile takes the place of AdminFile, as a JWK has no passphrase.
	ProtectedAdminFile = "admin.pem"
)

// InitConfig describes a member and the node that it means to run.
type InitConfig struct {
	Dir string
	// Network is the name that the founders agreed on.
	Network string
	Member  string
	Roles   []string

	// Admins are admin keys in hand. They sign the card and are not stored.
	Admins []*pki.Signer
	// AbsentAdmins are admin keys kept elsewhere, which must sign the card later.
	AbsentAdmins []*pki.PublicKey
	// Passphrase, if any, protects the admin key that is made when neither is given.
	Passphrase []byte
	// Joining is the full name of the ledger, if it exists already. The admin
	// keys in hand then add their proofs of possession to the card.
	Joining string

	// Node is nil for a member that runs none.
	Node *InitNode
}

// AdminName returns the name of the file in Dir for an admin key that [Init] makes.
func (c InitConfig) AdminName() string {
	if len(c.Passphrase) > 0 {
		return ProtectedAdminFile
	}
	return AdminFile
}

// InitNode describes a new node.
type InitNode struct {
	// Name defaults to the member's.
	Name     string
	Follower bool
	// Address is the host:port at which other nodes can reach it, if they can.
	Address string
	// Config is written to the directory. Nil means [DefaultConfig].
	Config *Config
}

// Init makes a node's private keys, its config and its public card in c.Dir.
// It overwrites nothing, and a refusal leaves no file behind.
func Init(c InitConfig) (*card.Card, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	stage, err := os.MkdirTemp(c.Dir, ".init-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(stage)
	made, err := c.write(stage)
	if err != nil {
		return nil, err
	}
	return made, moveContents(stage, c.Dir, CardFile)
}

func (c InitConfig) write(dir string) (*card.Card, error) {
	if len(c.Admins)+len(c.AbsentAdmins) == 0 {
		admin, err := newKey(filepath.Join(dir, c.AdminName()), c.Passphrase)
		if err != nil {
			return nil, err
		}
		c.Admins = []*pki.Signer{admin}
	}
	var node *entry.Node
	var nodeKeys []*pki.Signer
	if c.Node != nil {
		var err error
		if node, nodeKeys, err = c.Node.write(dir, c.Member); err != nil {
			return nil, err
		}
	}
	made, err := c.card(node, nodeKeys)
	if err != nil {
		return nil, err
	}
	data, err := made.Marshal()
	if err != nil {
		return nil, err
	}
	return made, disk.WriteNew(filepath.Join(dir, CardFile), data, 0o644)
}

// card returns the member's card, signed by every key in hand.
func (c InitConfig) card(node *entry.Node, nodeKeys []*pki.Signer) (*card.Card, error) {
	made := &card.Card{
		Format:  card.Format,
		Network: c.Network,
		Created: time.Now().UTC().Truncate(time.Second),
		Member:  c.Member,
		Roles:   c.Roles,
		Admins:  slices.Clone(c.AbsentAdmins),
		Node:    node,
	}
	for _, admin := range c.Admins {
		made.Admins = append(made.Admins, admin.Public())
	}
	for _, signer := range slices.Concat(c.Admins, nodeKeys) {
		if err := made.Sign(signer); err != nil {
			return nil, err
		}
	}
	if c.Joining != "" {
		for _, admin := range c.Admins {
			if err := made.Prove(admin, c.Joining); err != nil {
				return nil, err
			}
		}
	}
	_, err := made.Unsigned()
	return made, err
}

// write makes the node's keys and config.
func (n *InitNode) write(dir, member string) (*entry.Node, []*pki.Signer, error) {
	keys, err := chain.NewKeys(dir)
	if err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(n.Config, DefaultConfig()).write(filepath.Join(dir, ConfigFile)); err != nil {
		return nil, nil, err
	}
	var signers []*pki.Signer
	for _, key := range keys.Signers() {
		signer, err := pki.NewSigner(key)
		if err != nil {
			return nil, nil, err
		}
		signers = append(signers, signer)
	}
	node := keys.Node(cmp.Or(n.Name, member), member, !n.Follower, n.Address)
	return &node, signers, nil
}

func newKey(path string, passphrase []byte) (*pki.Signer, error) {
	key, err := pki.GenerateKey("")
	if err != nil {
		return nil, err
	}
	if err := keyfile.Write(path, key, passphrase); err != nil {
		return nil, err
	}
	return pki.NewSigner(key)
}

// moveContents moves what is in from into to, unless any of it is there already.
// The public file goes last, so that a crash cannot leave it without its keys.
func moveContents(from, to, last string) error {
	files, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	var names []string
	for _, f := range files {
		path := filepath.Join(to, f.Name())
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists, and is never overwritten: choose another directory", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if f.Name() != last {
			names = append(names, f.Name())
		}
	}
	for _, name := range append(names, last) {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return disk.SyncDir(to)
}
