// Package online judges a message with the help of a live ledger. The client
// and POST /v1/verify share it, so that they cannot disagree.
package online

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// A Ledger answers the two questions that a receipt cannot. An error means that
// it gave no answer; what it lacks is nil.
type Ledger interface {
	// Find returns the best sighting of a message, with its offline verdict.
	Find(ctx context.Context, m receipt.Message, choice wire.Choice) (*Found, error)
	Key(ctx context.Context, id pki.KeyID) (*contracts.Key, error)
}

// Found is a receipt and what it proves about the message.
type Found struct {
	Receipt *receipt.Receipt
	Verdict receipt.Verdict
}

// HasBody reports whether m holds the bytes, and not only their digest.
func HasBody(m receipt.Message) bool { return m.Digest == nil || len(m.Body) > 0 }

// Signed returns the message's JWS. It is nil, with no error, if m has none.
func Signed(m receipt.Message) (*pki.Message, error) {
	if !HasBody(m) {
		return nil, nil
	}
	signed, err := pki.PeekMessage(m.Body, m.Signature)
	if errors.Is(err, pki.ErrUnsigned) {
		return nil, nil
	}
	return signed, err
}

// Verify returns the verdict on a message, and its receipt if it has one.
func Verify(ctx context.Context, l Ledger, m receipt.Message, choice wire.Choice) (Found, error) {
	if HasBody(m) && m.Digest != nil && *m.Digest != sha256.Sum256(m.Body) {
		return Found{Verdict: receipt.OtherBytes.Verdict("the digest that was given is not the body's")}, nil
	}
	key, fault, err := checkSignature(ctx, l, m)
	if err != nil {
		return Found{}, err
	}
	if fault != nil {
		choice.WaitMS = 0 // no sighting could make it good
	}
	found, err := l.Find(ctx, m, choice)
	if err != nil {
		return Found{}, err
	}
	if found != nil {
		if key != nil && key.Revoked != nil && !key.Revoked.CompromisedSince.IsZero() {
			found.Verdict = found.Verdict.WithCompromise(key.Revoked.CompromisedSince)
		}
		// A verdict that passes over the key's present state would be an offline one.
		if fault != nil && found.Verdict.OK() {
			return Found{Verdict: *fault}, nil
		}
		return *found, nil
	}
	near, err := nearMiss(ctx, l, m, choice)
	switch {
	case err != nil:
		return Found{}, err
	case near != nil:
		return Found{Verdict: *near}, nil
	case fault != nil:
		return Found{Verdict: *fault}, nil
	}
	return Found{Verdict: notLogged(m, key)}, nil
}

// checkSignature returns the signer's key, and the verdict if the signature fails.
func checkSignature(ctx context.Context, l Ledger, m receipt.Message) (*contracts.Key, *receipt.Verdict, error) {
	signed, malformed := Signed(m)
	if malformed != nil {
		return nil, new(receipt.BadSignature.Verdict(malformed.Error())), nil
	}
	if signed == nil {
		return nil, nil, nil
	}
	key, err := l.Key(ctx, signed.Key)
	switch {
	case err != nil:
		return nil, nil, err
	case key == nil:
		return nil, new(receipt.UnknownKey.Verdict(fmt.Sprintf("key %s is not registered on this ledger", signed.Key))), nil
	case signed.Verify(key.Public) != nil:
		return nil, new(receipt.BadSignature.Verdict(fmt.Sprintf("key %s did not sign this message", signed.Key))), nil
	}
	return key, nil, nil
}

// nearMiss looks for a logged message that an editor could have turned into m.
func nearMiss(ctx context.Context, l Ledger, m receipt.Message, choice wire.Choice) (*receipt.Verdict, error) {
	if !HasBody(m) {
		return nil, nil
	}
	choice.WaitMS, m.Digest = 0, nil
	for _, near := range receipt.NearMisses(m.Body) {
		m.Body = near.Body
		found, err := l.Find(ctx, m, choice)
		if err != nil {
			return nil, err
		}
		// Anyone can log a variant of a forgery, to have it pass for an accident.
		if found != nil && found.Verdict.Code != receipt.BadSignature {
			return new(near.Verdict(receipt.NotLogged)), nil
		}
	}
	return nil, nil
}

func notLogged(m receipt.Message, key *contracts.Key) receipt.Verdict {
	detail := "no observer has logged these bytes"
	switch {
	case key != nil:
		detail = fmt.Sprintf("%s signed it, but no observer has logged it", key.Subject)
		if key.Revoked != nil {
			detail += ", and the key is now revoked"
		}
	case m.Topic != "":
		detail += " on that topic"
	}
	return receipt.NotLogged.Verdict(detail)
}
