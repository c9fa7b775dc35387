// Package card holds what one organisation sends to the others in order to
// found or join a ledger: its name, its public keys and its node's address.
// A card holds nothing secret.
//
// Every key that a card names signs the card, so nobody can put another's key
// on one, or alter one and keep its keys. A signature is a compact JWS of type
// foil-card+jws whose payload is the SHA-256 of the card's deterministic JSON,
// less its signatures and proofs.
//
// A card does not prove who made it. The fingerprint that the founders compare
// does that: see [Found].
package card

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	// Format is the value of every card's format member.
	Format = "foil-card/1"
	// MaxSize is the most bytes that a card's file may have.
	MaxSize = 256 << 10

	signatureType = "foil-card+jws"
)

// A Card describes a member and at most one of its nodes.
type Card struct {
	Format string `json:"format"`
	// Network is the founders' name for the ledger that the card is meant for.
	Network string    `json:"network"`
	Created time.Time `json:"created"`
	Member  string    `json:"member"`
	// Roles are those that the member asks the consortium to certify.
	Roles  []string         `json:"roles,omitempty"`
	Admins []*pki.PublicKey `json:"admins"`
	// Node is nil for a member that runs none.
	Node *entry.Node `json:"node,omitempty"`

	// Signatures holds one JWS by each key above.
	Signatures []string `json:"signatures,omitempty"`
	// Proofs are the admin keys' proofs of possession. They name a ledger, so
	// only a card that is to join an existing one has them.
	Proofs []string `json:"proofs,omitempty"`
}

// Read reads a card's file and checks that every key on it has signed.
func Read(path string) (*Card, error) {
	c, err := ReadDraft(path)
	if err != nil {
		return nil, err
	}
	if err := c.Verify(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// ReadDraft reads a card that may still lack signatures.
func ReadDraft(path string) (*Card, error) {
	data, err := textfile.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	c := new(Card)
	if err := strictjson.Unmarshal(data, c); err != nil {
		return nil, fmt.Errorf("%s is not a card as `foil node init` writes it: %w", path, err)
	}
	if _, err := c.Unsigned(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Marshal returns the card as its file holds it.
func (c *Card) Marshal() ([]byte, error) {
	return strictjson.MarshalIndent(c)
}

// Verify checks that the card is well formed and signed by every key on it.
func (c *Card) Verify() error {
	unsigned, err := c.Unsigned()
	if err != nil {
		return err
	}
	if len(unsigned) > 0 {
		return fmt.Errorf("key %s has not signed the card of %s: its holder runs `foil node sign CARD --admin KEYFILE`", unsigned[0], c.Member)
	}
	return nil
}

// Unsigned returns the keys that have yet to sign. It fails if the card is
// malformed or bears a signature that does not fit it.
func (c *Card) Unsigned() ([]pki.KeyID, error) {
	keys, digest, err := c.content()
	if err != nil {
		return nil, err
	}
	for _, signature := range c.Signatures {
		token, err := pki.ParseToken(signature, signatureType)
		if err != nil {
			return nil, fmt.Errorf("a signature on the card of %s is damaged: %w", c.Member, err)
		}
		i := indexOf(keys, token.Key)
		if i < 0 || token.Verify(keys[i]) != nil || !bytes.Equal(token.Payload, digest) {
			return nil, fmt.Errorf("the card of %s was altered after it was signed: ask its owner to send it again", c.Member)
		}
		keys = slices.Delete(keys, i, i+1)
	}
	var unsigned []pki.KeyID
	for _, key := range keys {
		unsigned = append(unsigned, key.ID())
	}
	return unsigned, nil
}

// Sign adds the signature of a key that the card names, or renews it.
func (c *Card) Sign(s *pki.Signer) error {
	keys, digest, err := c.content()
	if err != nil {
		return err
	}
	if indexOf(keys, s.ID()) < 0 {
		return fmt.Errorf("key %s is not on the card of %s", s.ID(), c.Member)
	}
	signature, err := s.SignToken(signatureType, digest)
	if err != nil {
		return err
	}
	c.Signatures = append(without(c.Signatures, signatureType, s.ID()), signature)
	return nil
}

// Prove adds an admin key's proof of possession for an existing ledger, which
// the members need in order to vote the key in.
func (c *Card) Prove(admin *pki.Signer, ledger string) error {
	if indexOf(c.Admins, admin.ID()) < 0 {
		return fmt.Errorf("key %s is not an admin key on the card of %s", admin.ID(), c.Member)
	}
	if err := c.CheckLedger(ledger); err != nil {
		return err
	}
	proof, err := contracts.ProvePossession(admin, ledger, c.Member)
	if err != nil {
		return err
	}
	c.Proofs = append(without(c.Proofs, pki.TypePossession, admin.ID()), proof)
	return nil
}

// ProvenAdmins returns the admin keys with their proofs, as a proposal takes
// them. The ledger checks the proofs themselves.
func (c *Card) ProvenAdmins(ledger string) ([]contracts.ProvenKey, error) {
	if err := c.CheckLedger(ledger); err != nil {
		return nil, err
	}
	var proven []contracts.ProvenKey
	for _, key := range c.Admins {
		i := slices.IndexFunc(c.Proofs, signedBy(pki.TypePossession, key.ID()))
		if i < 0 {
			return nil, fmt.Errorf("the card of %s has no proof of possession for admin key %s: its holder runs `foil node sign CARD --admin KEYFILE --joining TRUSTFILE`", c.Member, key.ID())
		}
		proven = append(proven, contracts.ProvenKey{Key: key, Proof: c.Proofs[i]})
	}
	return proven, nil
}

// CheckLedger reports a card that was made for a network of another name.
func (c *Card) CheckLedger(ledger string) error {
	if network, _, _ := strings.Cut(ledger, "/"); network != c.Network {
		return fmt.Errorf("the card of %s was made for the network %s, not %s", c.Member, c.Network, network)
	}
	return nil
}

// content returns the keys that must sign the card, and what they sign.
func (c *Card) content() (keys []*pki.PublicKey, digest []byte, err error) {
	if err := c.check(); err != nil {
		return nil, nil, err
	}
	keys = slices.Clone(c.Admins)
	if c.Node != nil {
		for _, nodeKey := range c.Node.Keys() {
			key, err := pki.NewPublicKey(nodeKey.Ed25519())
			if err != nil {
				return nil, nil, err
			}
			keys = append(keys, key)
		}
	}
	for i, key := range keys {
		if indexOf(keys, key.ID()) != i {
			return nil, nil, fmt.Errorf("key %s is on the card twice", key.ID())
		}
	}
	bare := *c
	bare.Signatures, bare.Proofs, bare.Created = nil, nil, c.Created.UTC()
	encoded, err := strictjson.Marshal(&bare)
	if err != nil {
		return nil, nil, err
	}
	sum := sha256.Sum256(encoded)
	return keys, sum[:], nil
}

func (c *Card) check() error {
	if c.Format != Format {
		return fmt.Errorf("the format is %.40q, and this program reads cards of format %s", c.Format, Format)
	}
	if err := topic.CheckMember(c.Network); err != nil {
		return fmt.Errorf("network: %w", err)
	}
	if err := topic.CheckMember(c.Member); err != nil {
		return fmt.Errorf("member: %w", err)
	}
	if err := contracts.CheckRoles(c.Roles); err != nil {
		return err
	}
	if c.Created.Unix() <= 0 {
		return errors.New("the card has no date")
	}
	if len(c.Admins) == 0 || len(c.Admins) > contracts.MaxAdmins || slices.Contains(c.Admins, nil) {
		return fmt.Errorf("a card names 1 to %d admin keys", contracts.MaxAdmins)
	}
	if c.Node == nil {
		return nil
	}
	if c.Node.Member != c.Member {
		return fmt.Errorf("the card of %s describes a node of %.70q", c.Member, c.Node.Member)
	}
	return c.Node.Check()
}

func indexOf(keys []*pki.PublicKey, id pki.KeyID) int {
	return slices.IndexFunc(keys, func(k *pki.PublicKey) bool { return k.ID() == id })
}

func signedBy(typ string, id pki.KeyID) func(string) bool {
	return func(compact string) bool {
		token, err := pki.ParseToken(compact, typ)
		return err == nil && token.Key == id
	}
}

func without(tokens []string, typ string, id pki.KeyID) []string {
	return slices.DeleteFunc(slices.Clone(tokens), signedBy(typ, id))
}
