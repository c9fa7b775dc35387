package checkpoint

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"

	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"
)

// A Signer makes one line of a signed checkpoint.
type Signer struct{ signer note.Signer }

// NewCosigner returns the signer of a validator's checkpoint key.
func NewCosigner(node string, key ed25519.PrivateKey) (Signer, error) {
	encoded, err := signerKey(node, key)
	if err != nil {
		return Signer{}, err
	}
	signer, err := cosig.NewSignerForCosignatureV1(encoded)
	return Signer{signer}, err
}

// NewLogSigner returns the signer of a node's log key.
func NewLogSigner(ledger string, key ed25519.PrivateKey) (Signer, error) {
	encoded, err := signerKey(ledger, key)
	if err != nil {
		return Signer{}, err
	}
	signer, err := note.NewSigner(encoded)
	return Signer{signer}, err
}

// signerKey spells a private key as package note reads it.
func signerKey(name string, key ed25519.PrivateKey) (string, error) {
	public, err := note.NewEd25519VerifierKey(name, ed25519.PublicKey(key[ed25519.SeedSize:]))
	if err != nil {
		return "", err
	}
	const typeEd25519 = 1
	hash := strings.SplitN(public, "+", 3)[1]
	seed := base64.StdEncoding.EncodeToString(append([]byte{typeEd25519}, key.Seed()...))
	return fmt.Sprintf("PRIVATE+KEY+%s+%s+%s", name, hash, seed), nil
}

// Sign signs the tree. A cosignature carries the present time.
func (s Signer) Sign(t Tree) (note.Signature, error) {
	signature, err := s.signer.Sign([]byte(t.Text()))
	if err != nil {
		return note.Signature{}, err
	}
	raw := append(binary.BigEndian.AppendUint32(nil, s.signer.KeyHash()), signature...)
	return note.Signature{Name: s.signer.Name(), Hash: s.signer.KeyHash(), Base64: base64.StdEncoding.EncodeToString(raw)}, nil
}
