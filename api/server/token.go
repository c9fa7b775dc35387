package server

import (
	"context"
	"crypto/sha256"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/jwt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	// leeway allows for the caller's clock, either way.
	leeway = jwt.Leeway
	// maxToken has room for the signature of the largest RSA key.
	maxToken = 8 << 10
	// maxPendingTokens bounds the new tokens from one address that await their check.
	maxPendingTokens = 64
)

// A grant is what a token with a good signature says. It holds nothing that can
// change, so it can be remembered; the key's standing is looked up every time.
type grant struct {
	key         pki.KeyID
	from, until time.Time
}

type tokens struct {
	checked *lru.Cache[[32]byte, grant]
	// checking keeps a flood of forged tokens to half of the processors.
	checking *semaphore.Weighted

	mu      sync.Mutex
	pending map[netip.Prefix]int
}

func newTokens() *tokens {
	checked, _ := lru.New[[32]byte, grant](1 << 16) // it fails only for a size below one
	return &tokens{
		checked: checked, checking: semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2))), pending: map[netip.Prefix]int{},
	}
}

// turn waits until a new token may be checked. Anyone can forge tokens, so no
// address gets more than a few places in the queue.
func (t *tokens) turn(ctx context.Context, from netip.Prefix) (done func(), err error) {
	if t.count(from, 1) > maxPendingTokens {
		err = rateLimited(0, "%d new tokens from your address are waiting to be checked; use each token for many requests", maxPendingTokens)
	} else {
		err = t.checking.Acquire(ctx, 1)
	}
	if err != nil {
		t.count(from, -1)
		return nil, err
	}
	return func() { t.checking.Release(1); t.count(from, -1) }, nil
}

// count changes the number of an address's pending tokens, and returns it.
func (t *tokens) count(from netip.Prefix, change int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending[from] += change; t.pending[from] == 0 {
		delete(t.pending, from)
	}
	return t.pending[from]
}

func badToken(format string, args ...any) error {
	return problem(http.StatusUnauthorized, wire.BadToken, format, args...)
}

func (a *API) authenticate(req *http.Request) (*call, error) {
	if hash, ok := presentedSession(req); ok {
		return a.resume(req, hash)
	}
	scheme, compact, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || len(compact) > maxToken {
		return nil, badToken("send an access token of at most %d bytes as Authorization: Bearer; docs/api.md says how to make one", maxToken)
	}
	hash := sha256.Sum256([]byte(compact))
	g, known := a.tokens.checked.Get(hash)
	if !known {
		var err error
		if g, err = a.checkToken(req, strings.TrimSpace(compact)); err != nil {
			return nil, err
		}
	}
	if now := a.node.Now(); now.Before(g.from) || !now.Before(g.until) {
		return nil, badToken("the token is not valid at the node's time, %s; check your clock and make a new one", now.Format(time.RFC3339))
	}
	caller, err := a.caller(g.key)
	if err != nil {
		return nil, err
	}
	if !known {
		a.tokens.checked.Add(hash, g)
	}
	return &call{Caller: caller, expires: g.until, request: req}, nil
}

func (a *API) caller(id pki.KeyID) (caller contracts.Caller, err error) {
	err = a.node.View(func(v contracts.View) error {
		caller, err = v.Caller(id, a.node.Now())
		return err
	})
	return caller, err
}

// checkToken checks all that does not depend on the time. Whose the key is, and
// what became of it, is told only to one who holds it.
func (a *API) checkToken(req *http.Request, compact string) (grant, error) {
	done, err := a.tokens.turn(req.Context(), source(req))
	if err != nil {
		return grant{}, err
	}
	defer done()
	token, err := pki.ParseToken(compact, pki.TypeAccess)
	if err != nil {
		return grant{}, badToken("the access token: %v", err)
	}
	g, err := a.readClaims(token)
	if err != nil {
		return grant{}, err
	}
	return g, a.node.View(func(v contracts.View) error {
		key, registered := v.PublicKey(token.Key)
		if !registered {
			_, refusal := v.Caller(token.Key, a.node.Now())
			return refusal
		}
		if token.Verify(key) != nil {
			return badToken("the access token was not signed by the key that it names")
		}
		return nil
	})
}

func (a *API) readClaims(token *pki.Token) (grant, error) {
	var claims jwt.Claims
	if err := strictjson.UnmarshalOpen(token.Payload, &claims); err != nil {
		return grant{}, badToken("the access token's claims: %v", err)
	}
	if claims.For() != a.ledger {
		return grant{}, &contracts.Refusal{Code: contracts.CodeWrongLedger,
			Reason: "the access token's aud is not this ledger's name; check the trust file and the node's URL"}
	}
	from, until, err := claims.Period(wire.MaxTokenLife)
	if err != nil {
		return grant{}, badToken("the access token: %v", err)
	}
	return grant{key: token.Key, from: from.Add(-leeway), until: until.Add(leeway)}, nil
}
