// Package docledger gives package doc what a ledger knows: whose each key is, and
// which JSON-LD contexts a member has pinned. It is apart from package api so that
// other clients need no JSON-LD processor.
package docledger

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc"
)

// Keys asks the ledger about each key. Whose it is, is proved; its standing is as
// fresh as the node that answers.
func Keys(client *api.Client) doc.Keys {
	return func(ctx context.Context, id pki.KeyID) (*doc.Registration, error) {
		key, err := client.Key(ctx, id)
		if errors.Is(err, api.ErrNotFound) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		r := &doc.Registration{
			Key: key.Public, Subject: key.Subject, NotBefore: key.NotBefore, NotAfter: key.NotAfter,
			Signs: key.Has(contracts.PurposeSign), Suspended: key.MemberStatus != contracts.Active,
		}
		if revoked := key.Revoked; revoked != nil {
			r.Revoked = revoked.Time
			if since := revoked.CompromisedSince; !since.IsZero() && since.Before(r.Revoked) {
				r.Revoked = since
			}
			if r.Revoked.IsZero() {
				return nil, errors.Join(api.ErrUnavailable, errors.New("the node reports a revocation with no time"))
			}
		}
		return r, nil
	}
}

// Pinned returns those of the files that the pins stand for, each under the URLs
// that it is pinned to. The files may come from anywhere, since their hashes decide.
// See [api.Client.Contexts] for the pins.
func Pinned(pins []contracts.ContextPin, files ...[]byte) doc.Contexts {
	byHash := map[contracts.Digest][]byte{}
	for _, file := range files {
		byHash[sha256.Sum256(file)] = file
		// An editor or a checkout may have changed the encoding or the line ends.
		if text, err := textfile.Clean(file); err == nil {
			byHash[sha256.Sum256(text)] = file
		}
	}
	contexts := doc.Contexts{}
	for _, pin := range pins {
		if file, ok := byHash[pin.SHA256]; ok {
			contexts[pin.URL] = file
		}
	}
	return contexts
}
