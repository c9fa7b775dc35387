package entry

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Genesis is entry 0: who founded the ledger and which nodes first ran it.
type Genesis struct {
	Name string `json:"name"`
	// Rules is the version of the rules that the ledger starts under.
	Rules   int      `json:"rules"`
	Members []Member `json:"members"`
	Roster  Roster   `json:"roster"`
}

// A Member is an organisation as it is admitted.
type Member struct {
	Name       string            `json:"name"`
	Admins     []*pki.PublicKey  `json:"admins"`
	Roles      []string          `json:"roles,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
}

// A Handover replaces the roster. The outgoing validators vouch for the log up
// to and including this entry, and the next entry is their checkpoint.
type Handover struct {
	// Number counts handovers from 1.
	Number uint64 `json:"number"`
	Roster Roster `json:"roster"`
}

// A Roster lists every node that may take part in the ledger.
type Roster []Node

// MaxNodes is the most nodes that a roster may list.
const MaxNodes = 64

// A Node is the public part of a validator or a follower.
type Node struct {
	Name      string `json:"name"`
	Member    string `json:"member"`
	Validator bool   `json:"validator"`
	// Address is the host:port where other nodes try to reach it. It may be empty.
	Address string `json:"address,omitempty"`
	// PeerKey identifies it to other nodes.
	PeerKey NodeKey `json:"peer_key"`
	// ConsensusKey signs its proposals and votes.
	ConsensusKey NodeKey `json:"consensus_key"`
	// CheckpointKey cosigns checkpoints, under the node's name.
	CheckpointKey NodeKey `json:"checkpoint_key"`
	// LogKey signs the checkpoints that it serves, under the ledger's name.
	LogKey NodeKey `json:"log_key"`
}

// A NodeKey is an Ed25519 public key. Its text form is base64.
type NodeKey [32]byte

// LedgerName returns the name of the ledger that begins with the encoded genesis
// entry: the founders' name for it, a slash, and the entry's hash.
func LedgerName(genesis []byte) (string, error) {
	e, err := Parse(genesis)
	if err != nil {
		return "", err
	}
	if e.Kind != KindGenesis {
		return "", fmt.Errorf("a ledger begins with a genesis entry, not a %s entry", e.Kind)
	}
	return fmt.Sprintf("%s/%x", e.Genesis.Name, LeafHash(genesis)), nil
}

func (g *Genesis) check() error {
	if err := topic.CheckMember(g.Name); err != nil {
		return fmt.Errorf("the ledger's %w", err)
	}
	for _, m := range g.Members {
		if err := topic.CheckMember(m.Name); err != nil {
			return fmt.Errorf("a member's %w", err)
		}
		if len(m.Admins) == 0 || slices.Contains(m.Admins, nil) {
			return fmt.Errorf("member %s has no admin key", m.Name)
		}
	}
	return g.Roster.Check()
}

func (h *Handover) check() error {
	if h.Number == 0 {
		return errors.New("handovers are numbered from 1")
	}
	return h.Roster.Check()
}

// Check reports why the roster could not run a ledger. No key and no member may
// count twice, or a quorum would be fewer parties than it seems.
func (r Roster) Check() error {
	if len(r) > MaxNodes {
		return fmt.Errorf("the roster has %d nodes; the limit is %d", len(r), MaxNodes)
	}
	names, validating, keys := map[string]bool{}, map[string]bool{}, map[NodeKey]bool{}
	for _, n := range r {
		if err := n.Check(); err != nil {
			return err
		}
		if names[n.Name] {
			return fmt.Errorf("two nodes are named %s", n.Name)
		}
		names[n.Name] = true
		if n.Validator {
			if validating[n.Member] {
				return fmt.Errorf("member %s has two validators; each member may run one", n.Member)
			}
			validating[n.Member] = true
		}
		for _, key := range n.Keys() {
			if keys[key] {
				return fmt.Errorf("node %s has a key that the roster lists twice", n.Name)
			}
			keys[key] = true
		}
	}
	if len(validating) == 0 {
		return errors.New("the roster has no validator")
	}
	return nil
}

var hostAndPort = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\]):[1-9][0-9]{0,4}$`)

// Check reports what is wrong with the node's description.
func (n Node) Check() error {
	if err := topic.CheckMember(n.Name); err != nil {
		return fmt.Errorf("a node's %w", err)
	}
	if err := topic.CheckMember(n.Member); err != nil {
		return fmt.Errorf("node %s: its member's %w", n.Name, err)
	}
	if n.Address != "" && !hostAndPort.MatchString(n.Address) {
		return fmt.Errorf("node %s: address %.80q is not host:port", n.Name, n.Address)
	}
	for _, key := range n.Keys() {
		if _, err := pki.NewPublicKey(key.Ed25519()); err != nil {
			return fmt.Errorf("node %s: a key is missing or unusable: %w", n.Name, err)
		}
	}
	return nil
}

// Keys returns the node's four keys.
func (n Node) Keys() []NodeKey {
	return []NodeKey{n.PeerKey, n.ConsensusKey, n.CheckpointKey, n.LogKey}
}

// Validators returns the nodes that vote.
func (r Roster) Validators() Roster {
	return slices.DeleteFunc(slices.Clone(r), func(n Node) bool { return !n.Validator })
}

// Quorum returns how many validators are more than two thirds of them.
func (r Roster) Quorum() int { return len(r.Validators())*2/3 + 1 }

// Ed25519 returns the key as package ed25519 takes it.
func (k NodeKey) Ed25519() ed25519.PublicKey { return k[:] }

// MarshalText implements [encoding.TextMarshaler].
func (k NodeKey) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, k[:]), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *NodeKey) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.Strict().AppendDecode(nil, text)
	if err != nil || len(decoded) != len(k) || len(text) != base64.StdEncoding.EncodedLen(len(k)) {
		return fmt.Errorf("a node's key is %d bytes in base64", len(k))
	}
	*k = NodeKey(decoded)
	return nil
}
