package capability

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
)

func TestOpenRequestsAreBounded(t *testing.T) {
	i, lorry, van := issuerOf(api.Decision{Permit: true}, time.Time{}), newKey(), newKey()
	var open sync.WaitGroup
	entered, finish := make(chan *httptest.ResponseRecorder), make(chan struct{})
	service := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { entered <- nil; <-finish })
	g := must(Guard(GuardConfig{Issuers: i.keys(), URL: "https://gate.example", Resource: "factory/gate"}, service)).(*guard)
	// begin returns nil once the service has a request, or else the refusal.
	begin := func(holder *pki.Signer) *httptest.ResponseRecorder {
		token, _, _ := i.Issue(t.Context(), holder.ID(), []Right{{Action: "read", Resource: "factory/gate"}})
		r, w := httptest.NewRequest(http.MethodGet, "https://gate.example/", nil), httptest.NewRecorder()
		must(0, Authorize(r, token, holder))
		open.Go(func() {
			if g.ServeHTTP(w, r); w.Code != http.StatusOK {
				entered <- w
			}
		})
		return <-entered
	}
	for range maxOpenOfKey - 1 {
		must(g.door.enter(lorry.ID()))
	}
	if w := begin(lorry); w != nil {
		t.Errorf("at the key's limit: %s", w.Body)
	}
	if w := begin(lorry); w == nil || w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "" {
		t.Errorf("past the key's limit: %+v", w)
	}
	if w := begin(van); w != nil {
		t.Errorf("another key: %s", w.Body)
	}
	for n := range maxOpen - maxOpenOfKey - 1 {
		must(g.door.enter(pki.KeyID{byte(n)}))
	}
	if _, err := g.door.enter(van.ID()); !errors.Is(err, errTooManyOpen) {
		t.Errorf("past the limit for all: %v", err)
	}
	close(finish)
	open.Wait()
	if w := begin(lorry); w != nil {
		t.Errorf("once a request has ended: %s", w.Body)
	}
}

func TestAStalledUpgradeEndsWithItsToken(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		must(0, err)
		defer conn.Close()
		_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: endless\r\n\r\n")
		for more := make([]byte, 64<<10); err == nil; {
			_, err = conn.Write(more)
		}
	}))
	defer service.Close()
	i, lorry := issuerOf(api.Decision{Permit: true, Obligations: api.Obligations{TokenSeconds: 5}}, time.Time{}), newKey()
	ended := make(chan struct{})
	web := serve(t, func(at string) (http.Handler, error) {
		guarded, err := Guard(GuardConfig{Issuers: i.keys(), URL: at, Resource: "factory/gate"}, Proxy(must(url.Parse(service.URL)), nil))
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { guarded.ServeHTTP(w, r); close(ended) }), err
	})
	compact, token, _ := i.Issue(t.Context(), lorry.ID(), []Right{{Action: "read", Resource: "factory/gate"}, {Action: "write", Resource: "factory/gate"}})
	r := must(http.NewRequest(http.MethodGet, web.URL, nil))
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"endless"}}
	must(0, Authorize(r, compact, lorry))
	response := must(web.Client().Do(r)) //nolint:bodyclose // It is, below.
	defer response.Body.Close()
	select {
	case <-ended:
		if response.StatusCode != http.StatusSwitchingProtocols || time.Now().Before(token.Expires) {
			t.Errorf("with status %d, it ended %v before its token", response.StatusCode, time.Until(token.Expires))
		}
	case <-time.After(time.Minute):
		t.Error("a caller who reads nothing holds the proxy long after its token")
	}
}

func TestJustPastAnIssuersLimits(t *testing.T) {
	web := serve(t, issuerOf(api.Decision{Permit: true}, time.Time{}).Handler)
	right := `{"action":"read","resource":"factory/gate"}`
	rights := func(n int) string { return `{"rights":[` + strings.Repeat(right+",", n-1) + right + `]}` }
	for body, want := range map[string]string{
		rights(MaxRights):     "access_token",
		rights(MaxRights + 1): "1 to 16 rights",
		rights(1) + strings.Repeat(" ", maxAsk-len(rights(1))):   "access_token",
		rights(1) + strings.Repeat(" ", maxAsk-len(rights(1))+1): "the request's body",
	} {
		r, w := httptest.NewRequest(http.MethodPost, web.URL+issuePath, strings.NewReader(body)), httptest.NewRecorder()
		must(0, Authorize(r, "", newKey()))
		if web.Config.Handler.ServeHTTP(w, r); !strings.Contains(w.Body.String(), want) {
			t.Errorf("%d bytes: got %s, want %q", len(body), w.Body, want)
		}
	}
}
