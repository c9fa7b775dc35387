package oidc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

// An Attempt is one browser's way through the authorisation code flow. Keep it
// from Begin to Finish, bound to that browser, and compare State with the one
// that comes back.
type Attempt struct{ State, Nonce, Verifier, Redirect string }

// Begin returns where to send a browser, which will come back to redirect.
func (p *Provider) Begin(redirect string) (string, Attempt, error) {
	a := Attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Redirect: redirect}
	flow, err := p.flow(a)
	if err != nil {
		return "", Attempt{}, err
	}
	return flow.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), a, nil
}

// Finish exchanges the code that the browser brought back.
func (p *Provider) Finish(ctx context.Context, a Attempt, code string) (Identity, error) {
	flow, err := p.flow(a)
	if err != nil {
		return Identity{}, err
	}
	tokens, err := flow.Exchange(oidc.ClientContext(ctx, p.client), code, oauth2.VerifierOption(a.Verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return Identity{}, fmt.Errorf("the identity provider refused the sign-in: %q", refusal.ErrorCode)
	} else if err != nil {
		return Identity{}, fmt.Errorf("%w: %v", ErrUnavailable, err)
	}
	compact, _ := tokens.Extra("id_token").(string)
	token, err := p.verify(ctx, compact)
	if err != nil {
		return Identity{}, err
	}
	if token.Nonce != a.Nonce {
		return Identity{}, errors.New("the token belongs to another sign-in")
	}
	return p.identify(token)
}

func (p *Provider) flow(a Attempt) (*oauth2.Config, error) {
	d, err := p.discover()
	if err != nil {
		return nil, err
	}
	return &oauth2.Config{
		ClientID: p.config.Audience, ClientSecret: p.secret, Endpoint: d.Endpoint(),
		RedirectURL: a.Redirect, Scopes: []string{oidc.ScopeOpenID, "profile"},
	}, nil
}
