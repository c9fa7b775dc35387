// Package login says who is logging in to a broker. The password is one of:
//
//   - a token that a key on the ledger signed for this broker: a JWT of the type
//     foil-broker+jwt with the claims aud, iat and exp, an hour apart at most;
//   - a token of a member's OpenID provider;
//   - a password from a file, for devices that can do no better.
//
// What that subject may then do, and whether it is still in good standing, is
// for package policy to say.
package login

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/internal/oidc"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// A Method is a way to log in.
type Method string

// The methods.
const (
	ByToken    Method = "token"
	ByOIDC     Method = "oidc"
	ByPassword Method = "password"
)

// An Identity is whom a login proved.
type Identity struct {
	Subject string
	Method  Method
	// Key is set for [ByToken].
	Key pki.KeyID
}

// OIDC says which OpenID provider speaks for a member, and how its claims name a subject.
type OIDC = oidc.Config

// Config says which logins count.
type Config struct {
	// Audiences are the names of this broker, to which tokens must be made out.
	Audiences []string
	// Key returns a key and its subject, or why that key may not log in now.
	Key func(pki.KeyID) (key *pki.PublicKey, subject string, err error)
	// PasswordFile is read again whenever it changes. It may be empty.
	PasswordFile string
	OIDC         []OIDC
}

// An Authenticator checks logins. It is safe for concurrent use.
type Authenticator struct {
	config    Config
	passwords *passwordFile
	providers map[string]*oidc.Provider // By issuer.
}

// New checks the settings and reads the password file. It uses no network.
func New(c Config) (*Authenticator, error) {
	a := &Authenticator{config: c, passwords: newPasswordFile(c.PasswordFile), providers: map[string]*oidc.Provider{}}
	for _, settings := range c.OIDC {
		p, err := oidc.New(settings)
		if err != nil {
			return nil, fmt.Errorf("oidc: %w", err)
		}
		if a.providers[p.Issuer()] != nil {
			return nil, fmt.Errorf("oidc: the issuer %s is listed twice; a provider speaks for one member", p.Issuer())
		}
		a.providers[p.Issuer()] = p
	}
	if _, err := a.passwords.current(); err != nil {
		return nil, err
	}
	return a, nil
}

// Check returns whom a user name and password stand for. The error holds neither.
//
// After the login a broker tells only the user name, so the name must fix the
// subject: see [Authenticator.Subject].
func (a *Authenticator) Check(ctx context.Context, user, password string) (Identity, error) {
	id, err := a.identify(ctx, user, password)
	if err != nil {
		return Identity{}, err
	}
	if subject, key, _ := a.Subject(user); subject != id.Subject || key != (pki.KeyID{}) && key != id.Key {
		return Identity{}, fmt.Errorf("the credentials are good, but the user name must be %s", id.Subject)
	}
	return id, nil
}

func (a *Authenticator) identify(ctx context.Context, user, password string) (Identity, error) {
	typ, issuer, isJWT := peek(password)
	switch {
	case isJWT && typ == TokenType:
		return a.checkToken(password)
	case isJWT && a.providers[issuer] != nil:
		id, err := a.providers[issuer].Verify(ctx, password)
		return Identity{Subject: id.Subject, Method: ByOIDC}, err
	case isJWT:
		return Identity{}, errors.New("the token is neither of the type " + TokenType + " nor from a known OpenID provider")
	}
	subject, err := a.passwords.check(ctx, user, password)
	return Identity{Subject: subject, Method: ByPassword}, err
}

// Subject returns whom a user name stands for, without any proof. A name in the
// password file, for which listed is set, stands for the subject given there. Any
// other is a subject, perhaps followed by @ and the id of the key that logs in.
func (a *Authenticator) Subject(user string) (subject string, key pki.KeyID, listed bool) {
	if users, err := a.passwords.current(); err == nil && users[user].Subject != "" {
		return users[user].Subject, key, true
	}
	if name, id, found := strings.Cut(user, "@"); found {
		if key, err := pki.ParseKeyID(id); err == nil {
			return name, key, false
		}
	}
	return user, key, false
}

// peek reads what chooses the checks for a token. None of it is believed.
func peek(password string) (typ, issuer string, isJWT bool) {
	parts := strings.SplitN(password, ".", 4)
	if len(parts) != 3 || len(password) > oidc.MaxToken {
		return "", "", false
	}
	var read [2]struct {
		Type   string `json:"typ"`
		Issuer string `json:"iss"`
	}
	for i := range read {
		data, err := base64.RawURLEncoding.DecodeString(parts[i])
		if err != nil || strictjson.UnmarshalOpen(data, &read[i]) != nil {
			return "", "", false
		}
	}
	return read[0].Type, read[1].Issuer, true
}
