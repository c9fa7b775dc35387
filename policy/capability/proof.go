package capability

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/internal/jwt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

const proofHeader = "DPoP"

type proofClaims struct {
	ID     string  `json:"jti"`
	Method string  `json:"htm"`
	URL    string  `json:"htu"`
	Issued float64 `json:"iat"`
	Token  string  `json:"ath,omitzero"`
}

func tokenHash(token string) string {
	if token == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(token))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// target spells a URL as proofs compare it: no query, and no default port.
func target(u *url.URL) string {
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	host := strings.TrimSuffix(net.JoinHostPort(strings.ToLower(u.Hostname()), port), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	return u.Scheme + "://" + host + cmp.Or(u.EscapedPath(), "/")
}

// Authorize adds a token to a request, with a proof that is good for that one
// request, once, within a minute.
func Authorize(r *http.Request, token string, holder *pki.Signer) error {
	claims, err := strictjson.Marshal(proofClaims{rand.Text(), r.Method, target(r.URL), float64(time.Now().Unix()), tokenHash(token)})
	if err != nil {
		return err
	}
	proof, err := holder.SignProof(claims)
	if err != nil {
		return err
	}
	r.Header.Set(proofHeader, proof)
	if token != "" {
		r.Header.Set("Authorization", proofHeader+" "+token)
	}
	return nil
}

// Limits on the proofs that are remembered, in each of two periods.
const (
	maxProofs      = 1 << 20
	maxProofsOfKey = 1 << 16
	proofPeriod    = 2 * jwt.Leeway
)

// Limits on the requests that are open at once. Each may hold a connection to the
// service behind a proxy for as long as its token lasts.
const (
	maxOpen      = 4096
	maxOpenOfKey = 256
)

var (
	errTooMany     = errors.New("too many requests with this key; try again in a minute or two")
	errTooManyOpen = errors.New("too many requests are open; try again once one has ended")
)

// A door checks the proofs of one service.
type door struct {
	// origin is configured, and never read from Host: another service could
	// otherwise pass on the proofs that were made for it.
	origin *url.URL
	// opened is when its memory begins. An earlier proof may have been spent at
	// the process that this one replaces.
	opened time.Time

	mu          sync.Mutex
	since       time.Time
	seen, older map[[sha256.Size]byte]struct{}
	counts      map[pki.KeyID]int
	open        map[pki.KeyID]int
	allOpen     int
}

func newDoor(origin string) (*door, error) {
	u, err := url.Parse(origin)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("the URL at which callers reach the service is like https://gate.example:8443, with no path")
	}
	return &door{origin: u, opened: time.Now(), open: map[pki.KeyID]int{}}, nil
}

// admit checks a request's proof. Only one whose key expected accepts is remembered.
func (d *door) admit(r *http.Request, token string, now time.Time, expected func(pki.KeyID) error) error {
	proofs := r.Header.Values(proofHeader)
	if len(proofs) != 1 || len(proofs[0]) > MaxToken {
		return fmt.Errorf("send one proof of at most %d bytes in the header DPoP", MaxToken)
	}
	key, payload, err := pki.OpenProof(proofs[0])
	var c proofClaims
	if err == nil {
		err = strictjson.UnmarshalOpen(payload, &c)
	}
	if err != nil {
		return fmt.Errorf("the proof: %w", err)
	}
	here := target(&url.URL{Scheme: d.origin.Scheme, Host: d.origin.Host, Path: r.URL.Path, RawPath: r.URL.RawPath})
	switch named, err := url.Parse(c.URL); {
	case err != nil || target(named) != here || c.Method != r.Method:
		return fmt.Errorf("the proof is not for %s %s", r.Method, here)
	case c.Token != tokenHash(token):
		return errors.New("the proof is for another token")
	case c.ID == "":
		return errors.New("the proof has no jti")
	case math.Abs(c.Issued-float64(now.Unix())) >= jwt.Leeway.Seconds():
		return fmt.Errorf("the proof was not made within a minute of %s; check your clock", now.UTC().Format(time.RFC3339))
	case c.Issued < float64(d.opened.Unix()):
		return fmt.Errorf("the proof is dated before this service started, at %s; make a new one", d.opened.UTC().Format(time.RFC3339))
	}
	if err := expected(key); err != nil {
		return err
	}
	return d.spend(key, c.ID, now)
}

// enter counts an admitted request as open, until leave is called.
func (d *door) enter(key pki.KeyID) (leave func(), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.allOpen >= maxOpen || d.open[key] >= maxOpenOfKey {
		return nil, errTooManyOpen
	}
	d.allOpen++
	d.open[key]++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.allOpen--
		if d.open[key]--; d.open[key] == 0 {
			delete(d.open, key)
		}
	}, nil
}

// spend remembers a proof for at least as long as it could be accepted.
func (d *door) spend(key pki.KeyID, id string, now time.Time) error {
	name := sha256.Sum256([]byte(key.String() + id))
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.seen == nil || now.Sub(d.since) >= proofPeriod {
		d.since, d.older, d.seen, d.counts = now, d.seen, map[[sha256.Size]byte]struct{}{}, map[pki.KeyID]int{}
	}
	_, recent := d.seen[name]
	if _, old := d.older[name]; recent || old {
		return errors.New("the proof has been used; make one for each request")
	}
	if len(d.seen) >= maxProofs || d.counts[key] >= maxProofsOfKey {
		return errTooMany
	}
	d.seen[name] = struct{}{}
	d.counts[key]++
	return nil
}
