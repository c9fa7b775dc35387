package oidc_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/oidc"
	"github.com/counterfoil/counterfoil/internal/oidctest"
)

var user = oidctest.User{ID: "6f1c2b7e", Name: "night-shift", RealmRoles: []string{"staff"}, ClientRoles: []string{"clerk"}}

func open(t *testing.T, c oidc.Config) *oidc.Provider {
	t.Helper()
	p, err := oidc.New(c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// expect checks for a subject of factory, or else for words in the error.
func expect(t *testing.T, p *oidc.Provider, token, want string) {
	t.Helper()
	id, err := p.Verify(t.Context(), token)
	if strings.HasPrefix(want, "factory/") && id.Subject != want || !strings.HasPrefix(want, "factory/") && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got %q, %v; want %q", id.Subject, err, want)
	}
}

func TestTokens(t *testing.T) {
	idp, other := oidctest.Start(t), oidctest.Start(t)
	p, later := open(t, idp.Config(t, "factory")), time.Now().Add(time.Hour)
	expect(t, p, idp.Token(t, user, oidctest.Client, later), "factory/6f1c2b7e")
	expect(t, p, idp.Token(t, user, "another", later), "audience")
	expect(t, p, idp.Token(t, user, oidctest.Client, time.Now().Add(-time.Minute)), "expired")
	expect(t, p, other.Token(t, user, oidctest.Client, later), "signature")
	expect(t, p, idp.Token(t, oidctest.User{ID: "a", Type: "Refresh"}, oidctest.Client, later), "no login")
	expect(t, p, idp.Token(t, oidctest.User{ID: "../admin"}, oidctest.Client, later), "cannot name a subject")
	expect(t, p, strings.Repeat("a", oidc.MaxToken+1), "limit")

	// Another realm may share a key, so the right signature is not enough.
	idp.Issuer += "/realms/other"
	expect(t, p, idp.Token(t, user, oidctest.Client, later), "different provider")
}

func TestMappings(t *testing.T) {
	idp := oidctest.Start(t)
	token := idp.Token(t, user, oidctest.Client, time.Now().Add(time.Hour))
	for want, mapping := range map[string]oidc.Config{
		"factory/night-shift": {Claim: "preferred_username"},
		"missing":             {Claim: "badge"},
		"factory/staff":       {Roles: map[string]string{"staff": "factory/staff"}},
		"factory/clerks":      {Roles: map[string]string{"clerk": "factory/clerks"}},
		"none of the roles":   {Roles: map[string]string{"view-profile": "factory/x"}},
		"both":                {Roles: map[string]string{"staff": "factory/staff", "clerk": "factory/clerks"}},
	} {
		c := idp.Config(t, "factory")
		c.Claim, c.Roles = mapping.Claim, mapping.Roles
		expect(t, open(t, c), token, want)
	}
}

func TestKeyRotation(t *testing.T) {
	idp := oidctest.Start(t)
	p, idle, later := open(t, idp.Config(t, "factory")), open(t, idp.Config(t, "factory")), time.Now().Add(time.Hour)
	old := idp.Token(t, user, oidctest.Client, later)
	expect(t, p, old, "factory/6f1c2b7e")
	expect(t, idle, old, "factory/6f1c2b7e")
	idp.Rotate(t)
	expect(t, p, idp.Token(t, user, oidctest.Client, later), "factory/6f1c2b7e")
	// This one never saw the new key, and must drop the old all the same.
	idle.Advance(6 * time.Minute)
	expect(t, idle, old, "signature")
}

func TestProviderDown(t *testing.T) {
	idp := oidctest.Start(t)
	token := idp.Token(t, user, oidctest.Client, time.Now().Add(48*time.Hour))
	idp.Down.Store(true)
	p := open(t, idp.Config(t, "factory"))
	if _, err := p.Verify(t.Context(), token); !errors.Is(err, oidc.ErrUnavailable) {
		t.Errorf("before it was ever up: %v", err)
	}
	idp.Down.Store(false)
	expect(t, p, token, "factory/6f1c2b7e")
	idp.Down.Store(true)
	p.Advance(time.Hour)
	expect(t, p, token, "factory/6f1c2b7e")
	p.Advance(25 * time.Hour)
	expect(t, p, token, "cannot be reached")
}

func TestAProviderThatHalfWorksStopsNoLogin(t *testing.T) {
	for name, fault := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"no keys": func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/keys" {
				w.WriteHeader(http.StatusBadGateway)
			}
			return r.URL.Path == "/keys"
		},
		"a page of excuses": func(w http.ResponseWriter, _ *http.Request) bool { fmt.Fprint(w, "<h1>Back soon"); return true },
		"hangs":             func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true },
	} {
		t.Run(name, func(t *testing.T) {
			idp := oidctest.Start(t)
			p, later := open(t, idp.Config(t, "factory")), time.Now().Add(48*time.Hour)
			old := idp.Token(t, user, oidctest.Client, later)
			expect(t, p, old, "factory/6f1c2b7e")
			var asked atomic.Int32
			idp.Instead.Store(new(func(w http.ResponseWriter, r *http.Request) bool { asked.Add(1); return fault(w, r) }))
			p.Advance(time.Hour)
			for range 20 {
				expect(t, p, old, "factory/6f1c2b7e")
			}
			if n := asked.Load(); n < 1 || n > 2 {
				t.Errorf("the provider was asked %d times", n)
			}

			idp.Instead.Store(nil)
			idp.Rotate(t)
			p.Advance(time.Hour + 6*time.Minute)
			expect(t, p, old, "signature")
			expect(t, p, idp.Token(t, user, oidctest.Client, later), "factory/6f1c2b7e")
		})
	}
}

func TestSignIn(t *testing.T) {
	const back = "http://127.0.0.1/back"
	idp := oidctest.Start(t)
	idp.SignIn(user, back)
	p := open(t, idp.Config(t, "factory"))
	browser := &http.Client{CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		if r.URL.Path == "/back" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	for want, change := range map[string]func(*oidc.Attempt){
		"":                func(*oidc.Attempt) {},
		"another sign-in": func(a *oidc.Attempt) { a.Nonce = "other" },
		"refused":         func(a *oidc.Attempt) { a.Verifier += "x" },
	} {
		start, attempt, err := p.Begin(back)
		if err != nil {
			t.Fatal(err)
		}
		response, err := browser.Get(start)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		returned, err := response.Location()
		if err != nil || returned.Query().Get("state") != attempt.State {
			t.Fatalf("came back to %v: %v", returned, err)
		}
		change(&attempt)
		id, err := p.Finish(t.Context(), attempt, returned.Query().Get("code"))
		if want == "" && id.Subject != "factory/6f1c2b7e" || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %+v, %v; want %q", id, err, want)
		}
	}
}

func TestBadSettings(t *testing.T) {
	for want, change := range map[string]func(*oidc.Config){
		"https":        func(c *oidc.Config) { c.Issuer = "http://id.example" },
		"audience":     func(c *oidc.Config) { c.Audience = "" },
		"member":       func(c *oidc.Config) { c.Member = "" },
		"factory/NAME": func(c *oidc.Config) { c.Roles = map[string]string{"boss": "factory"} },
		`"carrier/x"`:  func(c *oidc.Config) { c.Roles = map[string]string{"boss": "carrier/x"} },
		"secret_file":  func(c *oidc.Config) { c.SecretFile = "absent" },
	} {
		c := oidc.Config{Issuer: "https://id.example", Audience: "foil", Member: "factory"}
		change(&c)
		if _, err := oidc.New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
