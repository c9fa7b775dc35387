// Package oidc maps an OpenID provider's tokens, in Keycloak's layout, to subjects.
package oidc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const (
	// MaxToken is the most bytes that a token may have.
	MaxToken = 16 << 10
	// Keys are fetched again after refreshAfter, so that one which the provider
	// has withdrawn stops counting.
	refreshAfter = 5 * time.Minute
)

// ErrUnavailable is matched when the provider was needed and could not be asked.
var ErrUnavailable = errors.New("the identity provider cannot be reached")

// An Identity is whom a token speaks for. Whether the ledger knows that subject
// is for the caller to ask.
type Identity struct {
	Subject string
	Expires time.Time
}

// A Provider checks one issuer's tokens. It is safe for concurrent use.
type Provider struct {
	config Config
	secret string
	client *http.Client
	now    func() time.Time

	known       atomic.Pointer[discovery]
	discovering singleflight.Group
}

// A discovery is what the provider said of itself at one time.
type discovery struct {
	*oidc.Provider
	at time.Time
}

// New checks the settings. It does not ask the provider, which may be down.
func New(c Config) (p *Provider, err error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	p = &Provider{config: c, now: time.Now}
	if p.secret, err = c.secret(); err != nil {
		return nil, err
	}
	if p.client, err = c.client(func() time.Time { return p.now() }); err != nil {
		return nil, err
	}
	return p, nil
}

// Issuer returns the iss of the provider's tokens.
func (p *Provider) Issuer() string { return p.config.Issuer }

func (p *Provider) discover() (*discovery, error) {
	old := p.known.Load()
	if old != nil && p.now().Sub(old.at) < refreshAfter {
		return old, nil
	}
	fresh, err, _ := p.discovering.Do("", func() (any, error) {
		provider, err := oidc.NewProvider(oidc.ClientContext(context.Background(), p.client), p.config.Issuer)
		if err != nil {
			return nil, err
		}
		fresh := &discovery{provider, p.now()}
		p.known.Store(fresh)
		return fresh, nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %v", ErrUnavailable, err)
	}
	return fresh.(*discovery), nil
}

// Verify checks an access token or ID token, and maps it to a subject.
func (p *Provider) Verify(ctx context.Context, compact string) (Identity, error) {
	token, err := p.verify(ctx, compact)
	if err != nil {
		return Identity{}, err
	}
	return p.identify(token)
}

func (p *Provider) verify(ctx context.Context, compact string) (*oidc.IDToken, error) {
	if len(compact) > MaxToken {
		return nil, fmt.Errorf("the token has %d bytes; the limit is %d", len(compact), MaxToken)
	}
	d, err := p.discover()
	if err != nil {
		return nil, err
	}
	return d.Verifier(&oidc.Config{ClientID: p.config.Audience, Now: p.now}).Verify(ctx, compact)
}

type roles struct {
	Roles []string `json:"roles"`
}

func (p *Provider) identify(token *oidc.IDToken) (Identity, error) {
	var raw strictjson.Raw
	var all map[string]any
	var claims struct {
		Type    string           `json:"typ"`
		Realm   roles            `json:"realm_access"`
		Clients map[string]roles `json:"resource_access"`
	}
	err := cmp.Or(token.Claims(&raw), strictjson.UnmarshalOpen(raw, &claims), strictjson.UnmarshalOpen(raw, &all))
	if err != nil {
		return Identity{}, fmt.Errorf("the token's claims: %w", err)
	}
	if claims.Type != "" && claims.Type != "Bearer" && claims.Type != "ID" {
		return Identity{}, fmt.Errorf("a token of the type %q is no login", claims.Type)
	}
	var subject string
	if len(p.config.Roles) > 0 {
		subject, err = p.byRole(slices.Concat(claims.Realm.Roles, claims.Clients[p.config.Audience].Roles))
	} else {
		subject, err = p.byClaim(all)
	}
	if err != nil {
		return Identity{}, err
	}
	return Identity{Subject: subject, Expires: token.Expiry}, nil
}

func (p *Provider) byClaim(claims map[string]any) (string, error) {
	name := cmp.Or(p.config.Claim, "sub")
	value, _ := claims[name].(string)
	subject := p.config.Member + "/" + value
	if p.config.checkSubject(subject) != nil {
		return "", fmt.Errorf("the token's claim %q is missing or cannot name a subject, which is made of letters, digits and _ . : -", name)
	}
	return subject, nil
}

func (p *Provider) byRole(held []string) (subject string, _ error) {
	for _, role := range held {
		mapped := p.config.Roles[role]
		if mapped != "" && subject != "" && mapped != subject {
			return "", fmt.Errorf("the token's roles stand for both %s and %s; give each user one of them", subject, mapped)
		}
		subject = cmp.Or(mapped, subject)
	}
	if subject == "" {
		return "", errors.New("the token has none of the roles that stand for a subject")
	}
	return subject, nil
}
