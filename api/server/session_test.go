package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/oidctest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

func (r *rig) linkSecret(key *pki.Signer) string {
	_, secret, _ := strings.Cut(must(r.with(key).ConsoleLink(r.t.Context())).URL, "/console/#sign-in=")
	return secret
}

// redeem returns a session's token, or "" with the refusal.
func (r *rig) redeem(secret string) (string, answer) {
	var session struct{ Authorization string }
	a := r.call("", "/console/session", []byte(secret))
	must(0, json.Unmarshal(a.body, &session))
	return strings.TrimPrefix(session.Authorization, "Bearer "), a
}

func (r *rig) session(key *pki.Signer) string {
	token, a := r.redeem(r.linkSecret(key))
	if token == "" {
		r.t.Fatalf("no session: %s", a.body)
	}
	return token
}

func (r *rig) expectStatus(want int, token, path string, body []byte) {
	r.t.Helper()
	if a := r.call(token, path, body); a.status != want {
		r.t.Errorf("%s: got %d, want %d: %.300s", path, a.status, want, a.body)
	}
}

func statusOf(method, url string, header http.Header, body string) int {
	req := must(http.NewRequest(method, url, strings.NewReader(body)))
	req.Header = header
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // It is closed below.
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestALinkWorksOnceAndOnlyFromTheConsole(t *testing.T) {
	r := newRig(t)
	secret := r.linkSecret(r.Admin("factory"))
	r.expectStatus(401, "foil-session-"+secret, "/v1/self", nil)
	for _, header := range []http.Header{{"Sec-Fetch-Site": {"cross-site"}}, {"Origin": {"https://other.example"}}} {
		if status := statusOf(http.MethodPost, r.url+"/console/session", header, secret); status != 403 {
			t.Errorf("with %v: got %d", header, status)
		}
	}
	token, a := r.redeem(secret)
	if a.header.Get("Set-Cookie") != "" {
		t.Error("a session must not rest on a cookie, which other sites can have sent")
	}
	r.expectStatus(200, token, "/v1/self", nil)
	r.expectStatus(401, "", "/console/session", []byte(secret))
	r.expectStatus(401, "", "/console/session", []byte(strings.TrimPrefix(token, "foil-session-")))
	r.expectStatus(401, "", "/console/session", nil)

	statusOf(http.MethodDelete, r.url+"/console/session", http.Header{"Authorization": {"Bearer " + token}}, "")
	r.expectStatus(401, token, "/v1/self", nil)
}

func TestSigningInAgainEndsTheSessionBefore(t *testing.T) {
	r := newRig(t)
	old := r.session(r.Admin("auditor"))
	r.expectStatus(401, old, "/console/session", []byte("no link"))
	r.expectStatus(200, old, "/v1/self", nil)
	r.expectStatus(200, old, "/console/session", []byte(r.linkSecret(r.Admin("factory"))))
	r.expectStatus(401, old, "/v1/self", nil)
}

func TestALinkNeedsAFreshSignatureMadeForIt(t *testing.T) {
	r := newRig(t)
	admin, stale := r.Admin("factory"), r.claims()
	stale["iat"], stale["exp"] = time.Now().Unix()-900, time.Now().Unix()-800
	request := func(key *pki.Signer, claims map[string]any) []byte {
		return []byte(must(key.SignToken(api.TypeConsole, must(json.Marshal(claims)))))
	}
	const path = "/v1/console-links"
	r.expectStatus(200, r.token(admin), path, request(admin, r.claims()))
	r.expectStatus(400, r.token(admin), path, []byte(r.token(admin)))
	r.expectStatus(400, r.token(admin), path, request(r.Admin("auditor"), r.claims()))
	r.expectStatus(401, r.token(admin), path, request(admin, stale))
	r.expectStatus(403, r.session(admin), path, request(admin, r.claims()))
}

func TestASessionOnlyReadsWhatItsKeyMay(t *testing.T) {
	r := newRig(t)
	admin := r.Admin("factory")
	own := r.session(admin)
	message := fmt.Sprint("/v1/receipts/", r.log(r.as("factory"), seen("factory/line", []byte("x")))[0])
	r.expectStatus(200, own, message, nil)
	r.expectStatus(200, r.session(r.Admin("auditor")), message, nil)
	r.expectStatus(403, r.session(r.Admin("recycler")), message, nil)

	// The key itself may do all of these.
	for path, body := range map[string][]byte{
		"/v1/statements": r.statement(admin, contracts.SetSubject{Subject: "factory/new", Roles: []string{"x"}}),
		"/v1/batches":    r.batch(admin, strings.Repeat("ab", 16), seen("factory/line", []byte("y"))),
		"/v1/backup":     nil,
	} {
		r.expectStatus(403, own, path, body)
		r.expectStatus(200, r.token(admin), path, body)
	}
}

func TestASessionEndsWithItsKey(t *testing.T) {
	r := newRig(t)
	clerk := r.register("recycler", "clerk")
	token, unused := r.session(clerk), r.linkSecret(clerk)
	r.expectStatus(200, token, "/v1/members", nil)
	must(r.as("recycler").RevokeKey(t.Context(), clerk.ID(), ""))
	if a := r.call(token, "/v1/members", nil); a.problem.Code != "signer-revoked" {
		t.Errorf("the session got %d: %s", a.status, a.body)
	}
	if _, a := r.redeem(unused); a.problem.Code != "signer-revoked" {
		t.Errorf("the link got %d: %s", a.status, a.body)
	}
}

func TestTheConsoleCanBeTurnedOff(t *testing.T) {
	r := newRig(t, func(c *networks.Config) { c.Console.Off = true })
	r.expectStatus(404, "", "/console/", nil)
	if _, err := r.as("factory").ConsoleLink(t.Context()); err == nil || !strings.Contains(err.Error(), "no-route") {
		t.Errorf("asking for a link: %v", err)
	}
}

func TestSigningInAtAProvider(t *testing.T) {
	provider := oidctest.Start(t)
	r := newRig(t, func(c *networks.Config) {
		c.Console = networks.ConsoleConfig{URL: "http://" + c.API.Listen, OIDC: []server.OpenIDProvider{provider.Config(t, "auditor")}}
	})
	callback := r.url + "/console/oidc/auditor/callback"
	// follow goes from one address until it is sent to another, and returns that.
	follow := func(jar http.CookieJar, from, until string) *url.URL {
		browser := http.Client{Jar: jar, CheckRedirect: func(req *http.Request, _ []*http.Request) error {
			if strings.HasPrefix(req.URL.String(), until) {
				return http.ErrUseLastResponse
			}
			return nil
		}}
		resp := must(browser.Get(from)) //nolint:bodyclose // It is closed below.
		defer resp.Body.Close()
		return must(resp.Location())
	}
	begin := func(user string) (http.CookieJar, string) {
		provider.SignIn(oidctest.User{ID: user}, callback)
		jar := must(cookiejar.New(nil))
		return jar, follow(jar, r.url+"/console/oidc/auditor/start", callback).String()
	}
	finish := func(jar http.CookieJar, back string) string { return follow(jar, back, r.url).Fragment }
	signIn := func(user string) (string, answer) {
		return r.redeem(strings.TrimPrefix(finish(begin(user)), "sign-in="))
	}
	setRoles := func(roles ...string) {
		must(r.as("auditor").Submit(t.Context(), contracts.SetSubject{Subject: "auditor/u1", Roles: roles}))
	}

	if _, a := signIn("u1"); !strings.Contains(a.problem.Detail, `"auditor/u1" is not a subject`) {
		t.Errorf("someone whom the ledger does not know got %s", a.body)
	}
	setRoles("auditor")
	token, _ := signIn("u1")
	message := fmt.Sprint("/v1/receipts/", r.log(r.as("factory"), seen("factory/line", []byte("x")))[0])
	r.expectStatus(200, token, message, nil)

	// Such a session has no key, which no route may count on.
	var schema struct{ Paths map[string]map[string]any }
	must(0, json.Unmarshal(r.call(token, "/v1/openapi.json", nil).body, &schema))
	for path, methods := range schema.Paths {
		if methods["get"] != nil && !strings.Contains(path, "{") {
			if a := r.call(token, path, nil); a.status >= 500 || a.status == 401 {
				t.Errorf("%s: %s", path, a.body)
			}
		}
	}
	setRoles("clerk")
	r.expectStatus(403, token, message, nil)

	jar, back := begin("u1")
	other, _ := begin("u1")
	for name, jar := range map[string]http.CookieJar{"no attempt": nil, "another attempt": other} {
		if got := finish(jar, back); got != "failed=refused" {
			t.Errorf("a browser with %s got %q", name, got)
		}
	}
	if first, second := finish(jar, back), finish(jar, back); !strings.HasPrefix(first, "sign-in=") || second != "failed=refused" {
		t.Errorf("the browser that began it got %q, and then %q", first, second)
	}
	r.expectStatus(404, "", "/console/oidc/factory/start", nil)

	id := must(r.as("factory").Submit(t.Context(), contracts.Propose{Change: contracts.Change{Suspend: "auditor"}})).Index
	for _, member := range []string{"recycler", "carrier"} {
		must(r.as(member).Submit(t.Context(), contracts.Vote{Proposal: id, Approve: true}))
	}
	r.expectStatus(401, token, "/v1/members", nil)
}

func TestASignInOverHTTPSKeepsItsCookieToOneHost(t *testing.T) {
	provider := oidctest.Start(t)
	r := newRig(t, func(c *networks.Config) {
		c.Console = networks.ConsoleConfig{URL: "https://ledger.example/foil", OIDC: []server.OpenIDProvider{provider.Config(t, "auditor")}}
	})
	req := must(http.NewRequest(http.MethodGet, r.url+"/console/oidc/auditor/start", nil))
	req.Host = "other.example"
	resp := must(http.DefaultTransport.RoundTrip(req)) //nolint:bodyclose // It is closed below.
	defer resp.Body.Close()
	if c := resp.Cookies()[0]; !strings.HasPrefix(c.Name, "__Host-") || c.Path != "/" || c.Domain != "" || !c.Secure || !c.HttpOnly {
		t.Errorf("the cookie is %s", c)
	}
	asked := must(resp.Location()).Query()
	if asked.Get("redirect_uri") != "https://ledger.example/foil/console/oidc/auditor/callback" || asked.Get("code_challenge_method") != "S256" {
		t.Errorf("the provider is asked %v", asked)
	}
}

func TestOpenIDSettingsAreChecked(t *testing.T) {
	good := server.OpenIDProvider{Issuer: "https://id.example", Audience: "foil", Member: "auditor"}
	for want, err := range map[string]error{
		"must be like https": openIDError(server.NewOpenID("http://ledger.example", good)),
		"two providers":      openIDError(server.NewOpenID("https://ledger.example", good, good)),
		"provider 1: issuer": openIDError(server.NewOpenID("https://ledger.example", server.OpenIDProvider{})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func openIDError(_ *server.OpenID, err error) error { return err }
