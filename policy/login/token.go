package login

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/jwt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	// TokenType is the typ of a broker's token. The ledger's API takes another, so
	// a broker's operator, who sees every token, can do nothing with one there.
	TokenType = "foil-broker+jwt"
	// MaxTokenLife bounds how long a token can open new connections.
	MaxTokenLife = time.Hour
)

// Token returns a password for the broker of the given name.
func Token(signer *pki.Signer, broker string, life time.Duration) (string, error) {
	if broker == "" {
		return "", errors.New("a token needs the name of the broker that it is for")
	}
	if life < time.Second || life > MaxTokenLife {
		return "", fmt.Errorf("a token lasts from a second to %.0f minutes", MaxTokenLife.Minutes())
	}
	now := time.Now()
	claims, err := strictjson.Marshal(jwt.New(broker, now, now.Add(life)))
	if err != nil {
		return "", err
	}
	return signer.SignToken(TokenType, claims)
}

func (a *Authenticator) checkToken(compact string) (Identity, error) {
	if a.config.Key == nil {
		return Identity{}, errors.New("this broker takes no tokens")
	}
	token, err := pki.ParseToken(compact, TokenType)
	if err != nil {
		return Identity{}, err
	}
	var claims jwt.Claims
	if err := strictjson.UnmarshalOpen(token.Payload, &claims); err != nil {
		return Identity{}, fmt.Errorf("the token's claims: %w", err)
	}
	if broker := claims.For(); broker == "" || !slices.Contains(a.config.Audiences, broker) {
		return Identity{}, fmt.Errorf("the token is made out to another broker; this one is %q", a.config.Audiences)
	}
	if err := claims.Current(time.Now(), MaxTokenLife); err != nil {
		return Identity{}, fmt.Errorf("the token: %w", err)
	}
	key, subject, err := a.config.Key(token.Key)
	if err != nil {
		return Identity{}, err
	}
	if err := token.Verify(key); err != nil {
		return Identity{}, err
	}
	return Identity{Subject: subject, Method: ByToken, Key: token.Key}, nil
}
