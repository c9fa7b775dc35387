package doc

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"fmt"
	"strings"
	"time"

	"github.com/mr-tron/base58"

	"github.com/counterfoil/counterfoil/pki"
)

const (
	didKey = "did:key:"
	// thumbprintURI is RFC 9278's way to name a key by its id.
	thumbprintURI = "urn:ietf:params:oauth:jwk-thumbprint:sha-256:"
	// ed25519Codec is the multicodec prefix of an Ed25519 public key.
	ed25519Codec = "\xed\x01"
)

// Keys gives a ledger's present word on a key, or nil if it is not registered. An
// error means that there was no answer.
type Keys func(context.Context, pki.KeyID) (*Registration, error)

// A Registration says whose a key is, and when it was good.
type Registration struct {
	Key     *pki.PublicKey
	Subject string
	// Signs is set if signing is among the key's purposes.
	Signs bool
	// Suspended is set if the subject's member is suspended or removed.
	Suspended bool
	// A zero time sets no bound. Revoked is when the key was revoked or, if that is
	// earlier, since when it is reported compromised.
	NotBefore, NotAfter, Revoked time.Time
}

// standing judges the key at a time. Unless that time is past, any revocation
// counts, whatever this machine's clock says. The signer's clock can only count
// against a proof, since a thief would set it back.
func (r *Registration) standing(created, at time.Time, past bool) (Code, string) {
	switch {
	case !r.Revoked.IsZero() && (!past || !at.Before(r.Revoked)):
		return KeyRevoked, "a key that is revoked as of " + stamp(r.Revoked)
	case !r.NotAfter.IsZero() && !at.Before(r.NotAfter):
		return KeyExpired, "a key that expired at " + stamp(r.NotAfter)
	case at.Before(r.NotBefore) || !created.IsZero() && created.Before(r.NotBefore.Truncate(time.Second)):
		return KeyNotYetValid, "a key that is valid only from " + stamp(r.NotBefore)
	case !r.Signs:
		return KeyWrongPurpose, "a key that is not for signing"
	case r.Suspended:
		return MemberSuspended, "a key whose member is suspended or removed"
	}
	return Verified, ""
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func multibase(data []byte) string { return "z" + base58.Encode(data) }

// fromMultibase returns nil unless text is exactly size bytes in base58btc.
func fromMultibase(text string, size int) []byte {
	digits, ok := strings.CutPrefix(text, "z")
	if !ok || len(digits) > 2*size { // Decoding is quadratic.
		return nil
	}
	if data, err := base58.Decode(digits); err == nil && len(data) == size {
		return data
	}
	return nil
}

// did returns the did:key of an Ed25519 key.
func did(key *pki.PublicKey) string {
	raw, _ := key.Crypto().(ed25519.PublicKey)
	return didKey + multibase(append([]byte(ed25519Codec), raw...))
}

// parseMethod reads a verificationMethod. The key is nil if it is named by its id.
func parseMethod(method string) (pki.KeyID, *pki.PublicKey, error) {
	if text, ok := strings.CutPrefix(method, thumbprintURI); ok {
		id, err := pki.ParseKeyID(text)
		return id, nil, err
	}
	rest, isDID := strings.CutPrefix(method, didKey)
	name, fragment, _ := strings.Cut(rest, "#")
	raw, isEd25519 := bytes.CutPrefix(fromMultibase(name, len(ed25519Codec)+ed25519.PublicKeySize), []byte(ed25519Codec))
	if !isDID || !isEd25519 || fragment != name {
		return pki.KeyID{}, nil, fmt.Errorf("the verificationMethod %.120q is neither an Ed25519 did:key with its fragment nor a key's thumbprint, and no other is looked up", method)
	}
	key, err := pki.NewPublicKey(ed25519.PublicKey(raw))
	if err != nil {
		return pki.KeyID{}, nil, err
	}
	return key.ID(), key, nil
}
