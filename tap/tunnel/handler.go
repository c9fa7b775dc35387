package tunnel

import (
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/counterfoil/counterfoil/internal/loopback"
)

// SecretHeader is where a client gives the secret of a Caller's Handler.
const SecretHeader = "Foil-Tunnel-Secret"

// Handler passes HTTP requests on to the service. Whoever it admits acts as the
// Caller's subject. With a secret, it admits those who send that in [SecretHeader].
// With none, it admits any program on this machine but a web browser, which would
// let any page that it shows make calls.
func (c *Caller) Handler(secret string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var p parcel
		status := http.StatusUnauthorized
		if why := turnAway(r, secret); why != "" {
			p = problem(status, "not-admitted", "%s", why)
			p.header.Set("WWW-Authenticate", SecretHeader)
		} else {
			status, p = c.respond(r)
		}
		// Entries with no value keep net/http from making up its own.
		w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
		maps.Copy(w.Header(), p.header)
		w.WriteHeader(status)
		_, _ = w.Write(p.body) // The client has gone, or the status has no body.
	})
}

func turnAway(r *http.Request, secret string) (why string) {
	if secret != "" {
		given, wanted := sha256.Sum256([]byte(r.Header.Get(SecretHeader))), sha256.Sum256([]byte(secret))
		if subtle.ConstantTimeCompare(given[:], wanted[:]) != 1 {
			return "send the listener's secret in the header " + SecretHeader
		}
		return ""
	}
	onThisMachine := func(hostPort string) bool { return loopback.Is((&url.URL{Host: hostPort}).Hostname()) }
	switch {
	case !onThisMachine(r.RemoteAddr):
		return "a listener with no secret serves only its own machine"
	case !onThisMachine(r.Host): // A page's own name may have been made to resolve here.
		return "a listener with no secret answers only to localhost and loopback addresses"
	case fromBrowser(r):
		return "a listener with no secret does not serve web browsers"
	}
	return ""
}

// fromBrowser goes by headers that no page can take away. An image's request has no Origin,
// and has Sec-Fetch-Site only if the browser is recent and counts the address as local,
// which [::ffff:127.0.0.1] is not. PowerShell calls itself Mozilla too, but names no language.
func fromBrowser(r *http.Request) bool {
	return r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil ||
		strings.HasPrefix(r.UserAgent(), "Mozilla/") && r.Header["Accept-Language"] != nil
}
