package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Agreed is what the receipt of an agreement entry proves: that both
// parties signed these terms. It does not show that they are still in force.
type Agreed struct {
	ID       uint64 `json:"id"`
	Version  int    `json:"version"`
	Provider string `json:"provider"`
	Consumer string `json:"consumer"`
	// Terms are in their canonical form, and Hash is its SHA-256 in hexadecimal.
	Terms   strictjson.Raw `json:"terms"`
	Hash    string         `json:"hash"`
	Signers []Signer       `json:"signers"`
}

// A Signer is a subject and the key that it signed with.
type Signer struct {
	Subject string    `json:"subject"`
	Key     pki.KeyID `json:"key"`
}

// judgeAgreement takes the message for an agreement's terms. The validators vouch
// for whose the keys are; the signatures themselves are checked here.
func judgeAgreement(m Message, o opened, ledger string) Verdict {
	signed := o.entry.Agreement
	a := &Agreed{ID: signed.ID, Version: signed.Version, Provider: signed.Provider, Consumer: signed.Consumer}
	for i, s := range signed.Signatures {
		if err := a.add(s, ledger); err != nil {
			return BadSignature.Verdict(fmt.Sprintf("signature %d of agreement %d: %v", i+1, a.ID, err))
		}
	}
	for _, party := range []string{a.Provider, a.Consumer} {
		if !slices.ContainsFunc(a.Signers, func(s Signer) bool { return topic.Owner(s.Subject) == party }) {
			return BadSignature.Verdict(fmt.Sprintf("agreement %d has no signature of %s", a.ID, party))
		}
	}
	if !a.hasTerms(m) {
		return OtherBytes.Verdict(fmt.Sprintf("it proves agreement %d, whose terms are not the ones in hand; they have the hash sha256:%s", a.ID, a.Hash))
	}
	v := Verdict{Ledger: ledger, Index: o.index, Logged: o.entry.Time, Agreement: a}
	return v.because(Verified, "%s and %s both signed these terms, as version %d of agreement %d", a.Provider, a.Consumer, a.Version, a.ID)
}

// add checks one signature. The first brings the terms, and the others accept them.
func (a *Agreed) add(s entry.Signing, ledger string) error {
	token, err := pki.ParseToken(s.JWS, pki.TypeStatement)
	if err != nil {
		return err
	}
	if err := token.Verify(s.Key); err != nil {
		return err
	}
	var said struct {
		Audience any    `json:"aud"`
		Type     string `json:"type"`
		Body     struct {
			Terms strictjson.Raw `json:"terms"`
			Hash  contentHash    `json:"hash"`
		} `json:"body"`
	}
	if err := strictjson.UnmarshalOpen(token.Payload, &said); err != nil {
		return err
	}
	if list, ok := said.Audience.([]any); ok && len(list) == 1 {
		said.Audience = list[0]
	}
	switch audience, _ := said.Audience.(string); {
	case audience != ledger:
		return errors.New("it is made out to another ledger")
	case len(a.Signers) > 0 && (said.Type != "accept" || string(said.Body.Hash) != a.Hash):
		return errors.New("it does not accept the terms that were proposed")
	case len(a.Signers) == 0:
		if a.Terms, err = entry.CanonicalTerms(said.Body.Terms); err != nil {
			return errors.New("it proposes no terms")
		}
		a.Hash = fmt.Sprintf("%x", sha256.Sum256(a.Terms))
	}
	a.Signers = append(a.Signers, Signer{s.Subject, s.Key.ID()})
	return nil
}

// contentHash is hexadecimal in lower case, however it was written.
type contentHash string

func (h *contentHash) UnmarshalText(text []byte) error {
	decoded, err := hex.DecodeString(string(text))
	*h = contentHash(hex.EncodeToString(decoded))
	return err
}

// hasTerms reports whether m is the terms, laid out in any way, or their hash.
func (a *Agreed) hasTerms(m Message) bool {
	if m.Digest != nil && len(m.Body) == 0 {
		return hex.EncodeToString(m.Digest[:]) == a.Hash
	}
	text, err := textfile.Clean(m.Body)
	if err != nil {
		return false
	}
	canonical, err := entry.CanonicalTerms(text)
	return err == nil && slices.Equal(canonical, a.Terms)
}
