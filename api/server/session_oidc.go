package server

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/oidc"
)

// An OpenIDProvider vouches for the people of one member. docs/console.md
// describes its settings.
type OpenIDProvider = oidc.Config

// OpenID lets people sign in to the console at their members' providers.
type OpenID struct {
	// console is where browsers reach it. The Host header cannot say: anyone may set that.
	console  *url.URL
	byMember map[string]*oidc.Provider
	// exchanges paces the requests that anonymous browsers can make the node send.
	exchanges *rate.Limiter
}

const exchangesPerSecond, exchangeBurst = 10, 50

// NewOpenID checks the settings, and asks no provider. Browsers reach the node at nodeURL.
func NewOpenID(nodeURL string, providers ...OpenIDProvider) (*OpenID, error) {
	u, err := url.Parse(nodeURL)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" ||
		u.Scheme != "https" && (u.Scheme != "http" || !loopback.Is(u.Hostname())) {
		return nil, fmt.Errorf("the node's URL, %.200q, must be like https://ledger.example:26601", nodeURL)
	}
	u.Path = strings.TrimRight(u.Path, "/") + "/console/"
	o := &OpenID{console: u, byMember: map[string]*oidc.Provider{}, exchanges: rate.NewLimiter(exchangesPerSecond, exchangeBurst)}
	for i, config := range providers {
		if o.byMember[config.Member] != nil {
			return nil, fmt.Errorf("member %s has two providers", config.Member)
		}
		if o.byMember[config.Member], err = oidc.New(config); err != nil {
			return nil, fmt.Errorf("provider %d: %w", i+1, err)
		}
	}
	return o, nil
}

// An openIDChoice is a button on the sign-in page.
type openIDChoice struct {
	Member string `json:"member"`
	URL    string `json:"url"`
}

func (o *OpenID) choices() []openIDChoice {
	all := []openIDChoice{}
	if o != nil {
		for _, member := range slices.Sorted(maps.Keys(o.byMember)) {
			all = append(all, openIDChoice{member, o.console.String() + "oidc/" + member + "/start"})
		}
	}
	return all
}

// callback differs by member, so one provider's answer is never taken for another's.
func (o *OpenID) callback(member string) *url.URL {
	return o.console.JoinPath("oidc", member, "callback")
}

// cookie binds an attempt to the browser that began it, and spares the node from
// remembering anything about strangers. It opens nothing by itself.
func (o *OpenID) cookie(member, value string, seconds int) *http.Cookie {
	c := &http.Cookie{Name: "foil-sign-in-" + member, Value: value, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if o.console.Scheme == "https" {
		// Without the prefix, a neighbouring host could plant an attempt of its own.
		c.Name, c.Secure = "__Host-"+c.Name, true
	}
	return c
}

func (a *API) addOpenID(o *OpenID) {
	step := func(take func(http.ResponseWriter, *http.Request, string) (string, error)) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			member := req.PathValue("member")
			if o.byMember[member] == nil {
				refuse(w, notFound("that member has no identity provider at this node"))
				return
			}
			next, err := take(w, req, member)
			if err != nil {
				// The page has its own words for each case, so no URL can make it say anything else.
				next = o.console.String() + "#failed=refused"
				if errors.Is(err, oidc.ErrUnavailable) {
					next = o.console.String() + "#failed=unavailable"
				}
				if !errors.Is(err, errNoAttempt) && !errors.Is(err, errTooManyAttempts) {
					a.logger.Warn("a sign-in to the console failed", "member", member, "error", err)
				}
			}
			w.Header().Set("Referrer-Policy", "no-referrer")
			redirectTo(next)(w, req)
		}
	}
	a.mux.Handle("GET /console/oidc/{member}/start", step(o.begin))
	a.mux.Handle("GET /console/oidc/{member}/callback", step(func(w http.ResponseWriter, req *http.Request, member string) (string, error) {
		subject, err := o.finish(w, req, member)
		if err != nil {
			return "", err
		}
		return o.console.String() + "#sign-in=" + a.links.issue(identity{subject: subject}, a.node.Now(), linkLife), nil
	}))
}

// Anyone can cause these two at will, so they are not logged.
var (
	errNoAttempt       = errors.New("this browser began no such sign-in")
	errTooManyAttempts = fmt.Errorf("%w: too many sign-ins at once", oidc.ErrUnavailable)
)

func (o *OpenID) begin(w http.ResponseWriter, _ *http.Request, member string) (string, error) {
	provider, attempt, err := o.byMember[member].Begin(o.callback(member).String())
	if err != nil {
		return "", err
	}
	http.SetCookie(w, o.cookie(member, attempt.State+"."+attempt.Nonce+"."+attempt.Verifier, int(linkLife.Seconds())))
	return provider, nil
}

func (o *OpenID) finish(w http.ResponseWriter, req *http.Request, member string) (subject string, _ error) {
	spent := o.cookie(member, "", -1)
	cookie, err := req.Cookie(spent.Name)
	if err != nil {
		return "", errNoAttempt
	}
	kept, answer := strings.Split(cookie.Value, "."), req.URL.Query()
	if len(kept) != 3 || kept[0] == "" || subtle.ConstantTimeCompare([]byte(kept[0]), []byte(answer.Get("state"))) != 1 {
		return "", errNoAttempt
	}
	http.SetCookie(w, spent)
	if !o.exchanges.Allow() {
		return "", errTooManyAttempts
	}
	if answer.Has("error") {
		return "", fmt.Errorf("the provider answered %.80q", answer.Get("error"))
	}
	attempt := oidc.Attempt{State: kept[0], Nonce: kept[1], Verifier: kept[2], Redirect: o.callback(member).String()}
	id, err := o.byMember[member].Finish(req.Context(), attempt, answer.Get("code"))
	return id.Subject, err
}
