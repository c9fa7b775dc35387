// Package capability turns a permit into a token that a device checks offline.
//
// The member that owns a resource runs an [Issuer], which asks the policies and
// signs with that member's key. So a device trusts its own organisation, and no
// node. A token is a JWT of the type foil-capability+jwt:
//
//	{"iss":"factory/issuer","sub":"recycler/lorry","aud":"factory","iat":1893456000,"exp":1893456300,
//	 "cnf":{"jkt":"KEY ID"},
//	 "rights":[{"action":"write","resource":"factory/gate/#","agreement":42,"policy":"base@1a2b3c4d",
//	            "condition":{"reading":"temperature","op":"<=","value":25,"unit":"Cel"}}]}
//
// It is bound to its holder's key, which signs a DPoP proof (RFC 9449) for each
// request. A [Guard] checks both. docs/capabilities.md lists the checks.
package capability

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/jwt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	tokenType = "foil-capability+jwt"

	// DefaultLife is how long a token lasts where no policy says. Nothing recalls
	// a token, so this is also how long a right can outlive a termination.
	DefaultLife = 5 * time.Minute
	// MaxLife bounds what a policy can say.
	MaxLife = 24 * time.Hour
	// MaxRights bounds the rights in one token.
	MaxRights = 16
	// MaxToken bounds a token, which must fit in an HTTP header, in bytes.
	MaxToken = 8 << 10
)

// ErrDenied is matched when a caller has proved who it is, and lacks the right.
var ErrDenied = api.ErrDenied

// A Right is an action on every resource that a pattern selects.
type Right struct {
	Action   string `json:"action"`
	Resource string `json:"resource"`

	// The issuer fills in the rest from its decision.
	Condition *api.Condition `json:"condition,omitzero"`
	Agreement uint64         `json:"agreement,omitzero"`
	Contract  uint64         `json:"contract,omitzero"`
	Policy    string         `json:"policy,omitzero"`
}

// A Token is what an issuer has signed.
type Token struct {
	Issuer  string    `json:"issuer"`
	Subject string    `json:"subject"`
	Holder  pki.KeyID `json:"holder"`
	Expires time.Time `json:"expires"`
	Rights  []Right   `json:"rights"`
}

type claims struct {
	Issuer  string `json:"iss"`
	Subject string `json:"sub"`
	jwt.Claims
	Confirmation struct {
		Key pki.KeyID `json:"jkt"`
	} `json:"cnf"`
	Rights []Right `json:"rights"`
}

func (t *Token) sign(signer *pki.Signer, now time.Time) (string, error) {
	c := claims{Issuer: t.Issuer, Subject: t.Subject, Claims: jwt.New(topic.Owner(t.Issuer), now, t.Expires), Rights: t.Rights}
	c.Confirmation.Key = t.Holder
	payload, err := strictjson.Marshal(c)
	if err != nil {
		return "", err
	}
	compact, err := signer.SignToken(tokenType, payload)
	if err == nil && len(compact) > MaxToken {
		return "", fmt.Errorf("the token would have %d bytes, and the limit is %d; ask for fewer rights", len(compact), MaxToken)
	}
	return compact, err
}

// Verify checks that one of the issuers signed a token, and that it holds now. It
// uses no network. It does not show that whoever presents the token is its holder.
func Verify(compact string, issuers []*pki.PublicKey, now time.Time) (*Token, error) {
	if len(compact) > MaxToken {
		return nil, fmt.Errorf("the token has %d bytes; the limit is %d", len(compact), MaxToken)
	}
	signed, err := pki.ParseToken(compact, tokenType)
	if err != nil {
		return nil, fmt.Errorf("the token: %w", err)
	}
	i := slices.IndexFunc(issuers, func(k *pki.PublicKey) bool { return k.ID() == signed.Key })
	if i < 0 {
		return nil, fmt.Errorf("the token's issuer, key %s, is not trusted here", signed.Key)
	}
	if err := signed.Verify(issuers[i]); err != nil {
		return nil, fmt.Errorf("the token: %w", err)
	}
	// A member that is not understood may be a restriction, so it is refused.
	var c claims
	if err := strictjson.Unmarshal(signed.Payload, &c); err != nil {
		return nil, fmt.Errorf("the token's claims: %w", err)
	}
	from, until, err := c.Period(MaxLife)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the token: %w", err)
	case now.Before(from.Add(-jwt.Leeway)):
		return nil, errors.New("the token is not valid yet; check the clocks")
	case !now.Before(until): // No leeway, since this may be the agreement's end.
		return nil, fmt.Errorf("the token expired at %s", until.UTC().Format(time.RFC3339))
	case slices.ContainsFunc(c.Rights, func(r Right) bool { return topic.Owner(r.Resource) != c.For() }):
		return nil, errors.New("the token names a resource of another member than its audience")
	}
	return &Token{Issuer: c.Issuer, Subject: c.Subject, Holder: c.Confirmation.Key, Expires: until.UTC(), Rights: c.Rights}, nil
}

// Readings returns what a device measures now, if it has it in exactly that unit.
type Readings func(name, unit string) (value float64, ok bool)

// steady takes each reading once. One that jumped from 30 to 20 between two
// comparisons would otherwise pass for being between 21 and 25.
func (r Readings) steady() Readings {
	type reading struct {
		value float64
		ok    bool
	}
	taken := map[[2]string]reading{}
	return func(name, unit string) (float64, bool) {
		got, known := taken[[2]string{name, unit}]
		if !known {
			got.value, got.ok = r(name, unit)
			taken[[2]string{name, unit}] = got
		}
		return got.value, got.ok
	}
}

// Allows returns the right that lets the holder act on a resource. Without
// readings, no condition holds. The error matches [ErrDenied].
func (t *Token) Allows(action, resource string, readings Readings) (Right, error) {
	refusal := fmt.Errorf("%w: the token gives no right to %s %s", ErrDenied, action, resource)
	for _, r := range t.Rights {
		if r.Action != action || !topic.Covers(r.Resource, resource) {
			continue
		}
		if r.Condition == nil || readings != nil && r.Condition.Holds(readings.steady()) {
			return r, nil
		}
		refusal = fmt.Errorf("%w: the right holds only while %s", ErrDenied, r.Condition)
	}
	return Right{}, refusal
}
