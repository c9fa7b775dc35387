package contracts

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// possession is the payload of a proof of possession: the holder's consent that
// its key speak for this subject on this ledger. Without it, anyone could
// register another's public key and be credited with what that key signs. It
// needs no expiry, because a key can be registered only once.
type possession struct {
	Audience audience `json:"aud"`
	Subject  string   `json:"sub"`
	IssuedAt int64    `json:"iat,omitzero"`
}

// ProvePossession returns the proof that lets s be registered to the subject.
// For an admin key, the subject is the member's own name.
func ProvePossession(s *pki.Signer, ledger, subject string) (string, error) {
	if err := topic.CheckSubject(subject); err != nil {
		return "", err
	}
	payload, err := strictjson.Marshal(possession{Audience: audience(ledger), Subject: subject})
	if err != nil {
		return "", err
	}
	return s.SignToken(pki.TypePossession, payload)
}

// A ProvenKey is a public key with its holder's proof of possession.
type ProvenKey struct {
	Key   *pki.PublicKey `json:"key"`
	Proof string         `json:"proof"`
}

func (k ProvenKey) check() error {
	_, _, err := k.parse()
	return err
}

func (k ProvenKey) parse() (token *pki.Token, p possession, err error) {
	if k.Key == nil {
		return nil, p, errors.New("the key is missing")
	}
	if k.Proof == "" {
		return nil, p, fmt.Errorf("key %s has no proof of possession", k.Key.ID())
	}
	if token, err = pki.ParseToken(k.Proof, pki.TypePossession); err == nil {
		err = strictjson.Unmarshal(token.Payload, &p)
	}
	if err != nil {
		return nil, p, fmt.Errorf("the proof of possession: %w", err)
	}
	return token, p, nil
}

func (k ProvenKey) verify(ledger, subject string) Code {
	token, p, err := k.parse()
	switch {
	case err != nil || token.Key != k.Key.ID() || token.Verify(k.Key) != nil:
		return CodeBadProof
	case string(p.Audience) != ledger || p.Subject != subject:
		return CodeProofMismatch
	}
	return OK
}
