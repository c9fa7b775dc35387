package chain

import (
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// Keys are a node's four private keys; [entry.Node] says what each is for.
type Keys struct {
	peer, consensus, checkpoint, log ed25519.PrivateKey
}

func (k *Keys) byFile() map[string]*ed25519.PrivateKey {
	return map[string]*ed25519.PrivateKey{
		"peer.pem": &k.peer, "consensus.pem": &k.consensus, "checkpoint.pem": &k.checkpoint, "log.pem": &k.log,
	}
}

const pemType = "PRIVATE KEY"

// NewKeys makes a node's keys and writes them under dir. It never replaces any.
func NewKeys(dir string) (Keys, error) {
	at := layout(dir)
	if err := errors.Join(os.MkdirAll(at.data(), 0o700), os.Mkdir(at.keys(), 0o700)); err != nil {
		return Keys{}, fmt.Errorf("making a node's keys in %s: %w", dir, err)
	}
	var keys Keys
	for name, key := range keys.byFile() {
		var err error
		if _, *key, err = ed25519.GenerateKey(nil); err != nil {
			return Keys{}, err
		}
		der, err := x509.MarshalPKCS8PrivateKey(*key)
		if err != nil {
			return Keys{}, err
		}
		if err := disk.WriteNew(filepath.Join(at.keys(), name), pem.EncodeToMemory(&pem.Block{Type: pemType, Bytes: der}), 0o600); err != nil {
			return Keys{}, err
		}
	}
	// Only here is it certain that the keys have signed nothing. Wiping the data
	// takes this record with it, and that is how a wiped validator knows to wait.
	return keys, errors.Join(engine.NewRecord(at.signed()), disk.SyncDir(dir))
}

// ReadKeys reads what NewKeys wrote.
func ReadKeys(dir string) (Keys, error) {
	var keys Keys
	for name, key := range keys.byFile() {
		path := filepath.Join(layout(dir).keys(), name)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return Keys{}, fmt.Errorf("%s has no node keys (make them with `foil node init`): %w", dir, err)
		}
		if err != nil {
			return Keys{}, err
		}
		var parsed any
		if block, _ := pem.Decode(data); block != nil && block.Type == pemType {
			parsed, _ = x509.ParsePKCS8PrivateKey(block.Bytes) // reported below
		}
		var ok bool
		if *key, ok = parsed.(ed25519.PrivateKey); !ok {
			return Keys{}, fmt.Errorf("%s is not an Ed25519 private key in PKCS #8", path)
		}
	}
	return keys, nil
}

// Node returns the public description of the node that holds the keys.
func (k Keys) Node(name, member string, validator bool, address string) entry.Node {
	return entry.Node{
		Name: name, Member: member, Validator: validator, Address: address,
		PeerKey: public(k.peer), ConsensusKey: public(k.consensus), CheckpointKey: public(k.checkpoint), LogKey: public(k.log),
	}
}

// Signers returns the keys, for proving that a node holds those on its card.
func (k Keys) Signers() []crypto.Signer {
	return []crypto.Signer{k.peer, k.consensus, k.checkpoint, k.log}
}

// Format keeps the keys out of logs and errors, whatever the verb.
func (Keys) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "node keys") }

func public(key ed25519.PrivateKey) entry.NodeKey { return entry.NodeKey(key[ed25519.SeedSize:]) }
