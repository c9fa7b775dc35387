package capability

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() *pki.Signer { return must(pki.NewSigner(must(pki.GenerateKey("ES256")))) }

var mild = &api.Condition{All: []api.Condition{
	{Reading: "temperature", Op: ">=", Value: 21, Unit: "Cel"},
	{Reading: "temperature", Op: "<=", Value: 25, Unit: "Cel"},
}}

// issuerOf answers every request with one decision. The real engine stands behind
// it in the command's tests.
func issuerOf(d api.Decision, notAfter time.Time) *Issuer {
	own := newKey()
	return &Issuer{
		Signer: own,
		Decide: func(context.Context, api.AccessRequest) api.Decision { return d },
		Key: func(id pki.KeyID) (string, time.Time, error) {
			if id == own.ID() {
				return "factory/issuer", time.Time{}, nil
			}
			return "recycler/lorry", notAfter, nil
		},
	}
}

func (i *Issuer) keys() []*pki.PublicKey { return []*pki.PublicKey{i.Signer.Public()} }

func TestATokenEndsWithTheFirstOfItsLimits(t *testing.T) {
	in := func(seconds int) time.Time { return time.Now().Add(time.Duration(seconds) * time.Second) }
	for name, c := range map[string]struct {
		life            int64
		until, notAfter time.Time
		want            int
	}{
		"by default":       {want: 300},
		"by policy":        {life: 7200, want: 7200},
		"beyond the limit": {life: 1 << 60, want: 86400},
		"by the agreement": {life: 7200, until: in(1000), want: 1000},
		"by the key":       {life: 7200, until: in(1000), notAfter: in(500), want: 500},
	} {
		i := issuerOf(api.Decision{Permit: true, Until: c.until, Obligations: api.Obligations{TokenSeconds: c.life}}, c.notAfter)
		compact, token, err := i.Issue(t.Context(), newKey().ID(), []Right{{Action: "read", Resource: "factory.gate.#"}})
		if err != nil || token.Expires.After(in(c.want)) || token.Expires.Before(in(c.want-60)) {
			t.Fatalf("%s: got %+v, %v", name, token, err)
		}
		if _, err := Verify(compact, i.keys(), token.Expires.Add(-time.Millisecond)); err != nil {
			t.Errorf("%s: just before its end: %v", name, err)
		}
		if _, err := Verify(compact, i.keys(), token.Expires); err == nil {
			t.Errorf("%s: it holds at its end", name)
		}
	}
}

func TestWhatAnIssuerRefuses(t *testing.T) {
	gate := Right{Action: "read", Resource: "factory/gate"}
	for want, c := range map[string]struct {
		d    api.Decision
		r    Right
		kind error
	}{
		"no agreement":     {api.Decision{Reason: "no agreement"}, gate, ErrDenied},
		"too old":          {api.Decision{Code: api.DenyStale, Reason: "too old"}, gate, api.ErrUnavailable},
		"ends within":      {api.Decision{Permit: true, Until: time.Now()}, gate, ErrDenied},
		"only for the":     {api.Decision{Permit: true}, Right{Action: "read", Resource: "carrier/gate"}, ErrDenied},
		"neither read nor": {api.Decision{Permit: true}, Right{Action: "configure", Resource: "factory/gate"}, nil},
		"request's body":   {api.Decision{Permit: true}, Right{Action: "read", Resource: "factory/gate", Agreement: 7}, nil},
	} {
		web := serve(t, issuerOf(c.d, time.Time{}).Handler)
		_, _, err := Fetch(t.Context(), web.Client(), web.URL, newKey(), c.r)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Unwrap(err) != c.kind { //nolint:errorlint // Its very kind.
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func serve(t *testing.T, handler func(url string) (http.Handler, error)) *httptest.Server {
	web := httptest.NewUnstartedServer(nil)
	web.Config.Handler = must(handler("http://" + web.Listener.Addr().String()))
	web.Start()
	t.Cleanup(web.Close)
	return web
}

type site struct {
	*httptest.Server
	issuer      *Issuer
	temperature atomic.Int64
}

func newSite(t *testing.T) *site {
	s := &site{issuer: issuerOf(api.Decision{Permit: true, Obligations: api.Obligations{Condition: mild}}, time.Time{})}
	s.temperature.Store(22)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		fmt.Fprint(w, r.URL, " ", r.Header)
	}))
	t.Cleanup(service.Close)
	s.Server = serve(t, func(at string) (http.Handler, error) {
		return Guard(GuardConfig{Issuers: s.issuer.keys(), URL: at, Resource: "factory/gate", Readings: func(name, unit string) (float64, bool) {
			return float64(s.temperature.Load()), name == "temperature" && unit == "Cel"
		}}, Proxy(must(url.Parse(service.URL)), nil))
	})
	return s
}

func (s *site) expect(t *testing.T, r *http.Request, status int, want string) string {
	t.Helper()
	response := must(s.Client().Do(r)) //nolint:bodyclose // It is, below.
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != status || !strings.Contains(body, want) {
		t.Errorf("%s %s: got %d %s, want %d %q", r.Method, r.URL, response.StatusCode, body, status, want)
	}
	return body
}

func TestAGuardedService(t *testing.T) {
	s, lorry := newSite(t), newKey()
	issuer := serve(t, s.issuer.Handler)
	rights := []Right{{Action: "read", Resource: "factory/gate/north/#"}, {Action: "write", Resource: "factory/gate/north/open"}}
	token, _, err := Fetch(t.Context(), issuer.Client(), issuer.URL, lorry, rights...)
	if err != nil {
		t.Fatal(err)
	}
	signed := func(method, url, token string, key *pki.Signer) *http.Request {
		r := must(http.NewRequestWithContext(t.Context(), method, url, nil))
		must(0, Authorize(r, token, key))
		return r
	}
	request := func(method, path string) *http.Request { return signed(method, s.URL+path, token, lorry) }

	first := request("GET", "/north/state.json?x=1")
	for _, name := range []string{"Foil-Subject", "Foil_Subject", "X-HTTP-Method-Override"} {
		first.Header.Set(name, "forged")
	}
	first.Header.Set("Connection", "Foil-Subject")
	if got := s.expect(t, first, 200, "/north/state.json?x=1 map[Foil-Subject:[recycler/lorry]"); strings.Contains(got, "forged") || strings.Contains(got, "eyJ") {
		t.Errorf("the service got %s", got)
	}
	s.expect(t, first, 401, "has been used")
	s.expect(t, request("POST", "/north/open"), 200, "")
	s.expect(t, request("POST", "/north/close"), 403, "no right to write factory/gate/north/close")
	s.expect(t, request("GET", "/north/close?_method=POST"), 403, "no right to write")
	s.expect(t, request("GET", "/south"), 403, "no right to read")
	s.expect(t, request("GET", "/north.bak"), 403, "no right to read")
	s.expect(t, request("GET", "/"), 403, "no right to read")
	socket := request("GET", "/north/state")
	socket.Header.Set("Upgrade", "websocket")
	s.expect(t, socket, 403, "no right to write")
	for _, path := range []string{"/north/../south", "/north/%2e%2e/south", "/north/..;/south", "/north/%252e%252e/south", "/north//x", "/north%2Fx", "/north/..%5Csouth", "/north/%00"} {
		s.expect(t, request("GET", path), 400, "")
	}

	s.temperature.Store(26)
	s.expect(t, request("POST", "/north/open"), 403, "only while temperature")
	s.temperature.Store(22)

	s.expect(t, must(http.NewRequest(http.MethodGet, s.URL+"/north", nil)), 401, "send a capability token")
	s.expect(t, signed("GET", s.URL+"/north", token, newKey()), 401, "another key")
	foreign, _, _ := issuerOf(api.Decision{Permit: true}, time.Time{}).Issue(t.Context(), lorry.ID(), rights)
	s.expect(t, signed("GET", s.URL+"/north", foreign, lorry), 401, "not trusted")
	s.expect(t, signed("GET", s.URL+"/north", token[:strings.LastIndex(token, ".")]+foreign[strings.LastIndex(foreign, "."):], lorry), 401, "signature")
	for want, other := range map[string]*http.Request{
		"not for GET":   signed("GET", "http://other.example/north", token, lorry),
		"is not for":    request("POST", "/north"),
		"another token": signed("GET", s.URL+"/north", foreign, lorry),
	} {
		r := request("GET", "/north")
		r.Host = other.Host
		r.Header.Set("DPoP", other.Header.Get("DPoP"))
		s.expect(t, r, 401, want)
	}
}

func TestAProofIsRememberedWhileItCouldPass(t *testing.T) {
	d, r := must(newDoor("https://Gate.example:443/")), httptest.NewRequest(http.MethodGet, "https://gate.example/x", nil)
	must(0, Authorize(r, "", newKey()))
	anyone, now := func(pki.KeyID) error { return nil }, time.Now()
	must(0, d.spend(pki.KeyID{}, "starts a period", now.Add(-150*time.Second)))
	must(0, d.admit(r, "", now.Add(-40*time.Second), anyone))
	for seconds := -39; seconds < 400; seconds++ {
		if d.admit(r, "", now.Add(time.Duration(seconds)*time.Second), anyone) == nil {
			t.Fatalf("it passed again at %d s", seconds)
		}
	}
}

func TestAProofDoesNotOutliveARestart(t *testing.T) {
	d, r := must(newDoor("https://gate.example")), httptest.NewRequest(http.MethodGet, "https://gate.example/x", nil)
	must(0, Authorize(r, "", newKey()))
	d.opened = time.Now().Add(time.Second)
	if err := d.admit(r, "", d.opened, func(pki.KeyID) error { return nil }); err == nil || !strings.Contains(err.Error(), "before this service started") {
		t.Errorf("got %v", err)
	}
}

func TestAReadingIsTakenOnce(t *testing.T) {
	token, temperature := Token{Rights: []Right{{Action: "read", Resource: "factory/gate", Condition: mild}}}, 40.0
	falling := func(string, string) (float64, bool) { temperature -= 10; return temperature, true }
	if _, err := token.Allows("read", "factory/gate", falling); !errors.Is(err, ErrDenied) {
		t.Errorf("30 and then 20 gave %v", err)
	}
}

func TestTheMiddlewareAloneLetsNoMethodBeOverridden(t *testing.T) {
	i, lorry := issuerOf(api.Decision{Permit: true}, time.Time{}), newKey()
	token, _, _ := i.Issue(t.Context(), lorry.ID(), []Right{{Action: "write", Resource: "factory/gate"}})
	guard := must(Guard(GuardConfig{Issuers: i.keys(), URL: "https://gate.example", Resource: "factory/gate"},
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "served ", cmp.Or(r.Header.Get("X-HTTP-Method-Override"), r.Method))
		})))
	for query, want := range map[string]string{"": "served POST", "?_method=GET": "no right to read"} {
		r, w := httptest.NewRequest(http.MethodPost, "https://gate.example/"+query, nil), httptest.NewRecorder()
		r.Header.Set("X-HTTP-Method-Override", "GET")
		must(0, Authorize(r, token, lorry))
		if guard.ServeHTTP(w, r); !strings.Contains(w.Body.String(), want) {
			t.Errorf("%q gave %s", query, w.Body)
		}
	}
}

func TestAStreamEndsWithItsToken(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(0, http.NewResponseController(w).Flush())
		<-r.Context().Done()
	}))
	defer service.Close()
	i, lorry := issuerOf(api.Decision{Permit: true, Obligations: api.Obligations{TokenSeconds: 5}}, time.Time{}), newKey()
	web := serve(t, func(at string) (http.Handler, error) {
		return Guard(GuardConfig{Issuers: i.keys(), URL: at, Resource: "factory/gate"}, Proxy(must(url.Parse(service.URL)), nil))
	})
	compact, token, _ := i.Issue(t.Context(), lorry.ID(), []Right{{Action: "read", Resource: "factory/gate"}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := must(http.NewRequestWithContext(ctx, http.MethodGet, web.URL, nil))
	must(0, Authorize(r, compact, lorry))
	response := must(web.Client().Do(r)) //nolint:bodyclose // It is, below.
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) || time.Now().Before(token.Expires) {
		t.Errorf("with status %d, it ended %v before its token: %v", response.StatusCode, time.Until(token.Expires), err)
	}
}

func TestOneKeyCannotFillTheMemory(t *testing.T) {
	d, now := must(newDoor("https://gate.example")), time.Now()
	for n := range maxProofsOfKey {
		must(0, d.spend(pki.KeyID{}, fmt.Sprint(n), now))
	}
	if err := d.spend(pki.KeyID{}, "more", now); !errors.Is(err, errTooMany) {
		t.Errorf("past the limit: %v", err)
	}
	if err := d.spend(newKey().ID(), "more", now); err != nil {
		t.Errorf("another key: %v", err)
	}
}

func TestARestrictionThatIsNotUnderstoodFailsTheToken(t *testing.T) {
	key, now := newKey(), time.Now().Unix()
	for right, good := range map[string]bool{
		`"resource":"factory/gate"`:                    true,
		`"resource":"factory/gate","only_on":"Sunday"`: false,
		`"resource":"carrier/gate"`:                    false,
	} {
		compact := must(key.SignToken(tokenType, fmt.Appendf(nil, `{"aud":"factory","iat":%d,"exp":%d,"rights":[{"action":"read",%s}]}`, now, now+600, right)))
		if _, err := Verify(compact, []*pki.PublicKey{key.Public()}, time.Now()); (err == nil) != good {
			t.Errorf("%s: %v", right, err)
		}
	}
}

func TestAStockLibraryMakesProofs(t *testing.T) {
	python := testneed.Program(t, "/usr/bin/python3", "python3-jwcrypto")
	if exec.Command(python, "-c", "import jwcrypto").Run() != nil {
		testneed.Missing(t, "jwcrypto", "python3-jwcrypto")
	}
	s := newSite(t)
	const program = `
import base64, hashlib, json, secrets, sys, time, urllib.request
from jwcrypto import jwk, jwt
key = jwk.JWK.generate(kty="EC", crv="P-256")
def call(method, url, token=None, body=None):
    claims = {"jti": secrets.token_hex(12), "htm": method, "htu": url, "iat": int(time.time())}
    headers = {}
    if token:
        claims["ath"] = base64.urlsafe_b64encode(hashlib.sha256(token.encode()).digest()).decode().rstrip("=")
        headers["Authorization"] = "DPoP " + token
    proof = jwt.JWT(header={"typ": "dpop+jwt", "alg": "ES256", "jwk": json.loads(key.export_public())}, claims=claims)
    proof.make_signed_token(key)
    request = urllib.request.Request(url, body, {**headers, "DPoP": proof.serialize()}, method=method)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
token = json.loads(call("POST", sys.argv[1] + "/v1/capabilities", body=b'{"rights":[{"action":"read","resource":"factory/gate/#"}]}'))["access_token"]
print(call("GET", sys.argv[2] + "/north", token))
`
	out, err := exec.Command(python, "-c", program, serve(t, s.issuer.Handler).URL, s.URL).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "recycler/lorry") {
		t.Errorf("%v: %s", err, out)
	}
}

func FuzzResourceOf(f *testing.F) {
	for _, seed := range []string{"/", "/a/b.json", "/a/../b", "/%2e", "/a+b/#", "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		resource, err := resourceOf("factory/gate", u)
		if levels := strings.Count(strings.TrimSuffix(u.Path, "/"), "/"); err == nil && strings.Count(resource, "/") != 1+levels {
			t.Errorf("%q became %q", target, resource)
		}
	})
}
