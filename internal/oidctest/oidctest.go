// Package oidctest starts a real OpenID provider, ZITADEL's, for tests. Its tokens
// have Keycloak's claims, and whoever comes to sign in is let in as [Server.SignIn] says.
package oidctest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/example/server/storage"
	zitadel "github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/counterfoil/counterfoil/internal/oidc"
)

// Client is the id of the provider's one client, and the audience of its tokens.
const Client = "foil"

const secret = "test-secret"

// A User is someone whom the provider knows.
type User struct {
	ID, Name                string
	RealmRoles, ClientRoles []string
	// Type replaces the claim typ.
	Type string
}

// A Server is a running provider.
type Server struct {
	Issuer string
	// Down makes every request fail.
	Down atomic.Bool
	// Instead, if set, sees each request first, and reports whether it has dealt with it.
	Instead atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]

	store *store
}

// Start runs a provider until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	mux := http.NewServeMux()
	s := &Server{}
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.Down.Load() {
			http.Error(w, "down", http.StatusServiceUnavailable)
			return
		}
		if instead := s.Instead.Load(); instead == nil || !(*instead)(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	s.Issuer = "http://" + web.Listener.Addr().String()
	s.store = &store{users: map[string]User{}}
	s.store.Storage = storage.NewStorageWithClients(s.store, map[string]*storage.Client{Client: storage.WebClient(Client, secret)})
	s.Rotate(t)

	config := &op.Config{CodeMethodS256: true}
	rand.Read(config.CryptoKey[:])
	provider, err := op.NewProvider(config, s.store, op.StaticIssuer(s.Issuer), op.WithAllowInsecure())
	if err != nil {
		t.Fatal(err)
	}
	mux.Handle("/", provider)
	mux.HandleFunc("/login/username", func(w http.ResponseWriter, r *http.Request) {
		request := r.FormValue("authRequestID")
		if err := s.store.CheckUsernamePassword("", "", request); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		http.Redirect(w, r, op.AuthCallbackURL(provider)(op.ContextWithIssuer(r.Context(), s.Issuer), request), http.StatusFound)
	})
	web.Start()
	t.Cleanup(web.Close)
	return s
}

// Config returns the settings under which the provider speaks for a member.
func (s *Server) Config(t testing.TB, member string) oidc.Config {
	t.Helper()
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte(secret+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return oidc.Config{Issuer: s.Issuer, Audience: Client, Member: member, SecretFile: file}
}

// SignIn says who the browsers that come next belong to. They may return to redirect.
func (s *Server) SignIn(u User, redirect string) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.users[u.ID], s.store.next, s.store.redirect = u, u.ID, redirect
}

// Token returns a user's access token.
func (s *Server) Token(t testing.TB, u User, audience string, expires time.Time) string {
	t.Helper()
	s.store.mu.Lock()
	s.store.users[u.ID] = u
	s.store.mu.Unlock()
	request := &storage.AuthRequest{UserID: u.ID, ApplicationID: audience}
	token, err := op.CreateJWT(t.Context(), s.Issuer, request, expires, rand.Text(), storage.WebClient(audience, secret), s.store)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// Rotate replaces the signing key, and withdraws the old one.
func (s *Server) Rotate(t testing.TB) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	s.store.key.Store(&key{rand.Text(), private})
}

// A store is the library's storage in memory, with users and keys of our own.
type store struct {
	*storage.Storage
	key atomic.Pointer[key]

	mu             sync.Mutex
	users          map[string]User
	next, redirect string
}

func (s *store) ExampleClientID() string { return "unused" }

func (s *store) GetUserByID(id string) *storage.User { return &storage.User{ID: id} }

func (s *store) GetUserByUsername(string) *storage.User {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == "" {
		return nil
	}
	return &storage.User{ID: s.next}
}

func (s *store) GetClientByClientID(_ context.Context, id string) (op.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return storage.WebClient(id, secret, s.redirect), nil
}

func (s *store) claims(id, typ string) map[string]any {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.users[id]
	if u.Type != "" {
		typ = u.Type
	}
	return map[string]any{
		"typ": typ, "preferred_username": u.Name,
		"realm_access":    map[string]any{"roles": u.RealmRoles},
		"resource_access": map[string]any{Client: map[string]any{"roles": u.ClientRoles}, "account": map[string]any{"roles": []string{"view-profile"}}},
	}
}

func (s *store) GetPrivateClaimsFromScopes(_ context.Context, user, _ string, _ []string) (map[string]any, error) {
	return s.claims(user, "Bearer"), nil
}

func (s *store) SetUserinfoFromRequest(_ context.Context, info *zitadel.UserInfo, r op.IDTokenRequest, _ []string) error {
	info.Subject, info.Claims = r.GetSubject(), s.claims(r.GetSubject(), "ID")
	return nil
}

func (s *store) SigningKey(context.Context) (op.SigningKey, error) { return s.key.Load(), nil }

func (s *store) SignatureAlgorithms(context.Context) ([]jose.SignatureAlgorithm, error) {
	return []jose.SignatureAlgorithm{jose.ES256}, nil
}

func (s *store) KeySet(context.Context) ([]op.Key, error) {
	current := s.key.Load()
	return []op.Key{&key{current.id, current.key.(*ecdsa.PrivateKey).Public()}}, nil
}

// A key is private or public, as the library asks for both in one shape.
type key struct {
	id  string
	key any
}

func (k *key) ID() string                                  { return k.id }
func (k *key) Key() any                                    { return k.key }
func (k *key) Use() string                                 { return "sig" }
func (k *key) Algorithm() jose.SignatureAlgorithm          { return jose.ES256 }
func (k *key) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.ES256 }
