// Package jwt checks the claims that all of the product's short-lived tokens share.
package jwt

import (
	"errors"
	"fmt"
	"time"
)

// Leeway is how far two machines' clocks may differ.
const Leeway = time.Minute

// Claims say whom a token is for, and when. RFC 7519 allows fractions of a
// second, and an audience in a list.
type Claims struct {
	Audience  any     `json:"aud"`
	Issued    float64 `json:"iat"`
	NotBefore float64 `json:"nbf,omitzero"`
	Expires   float64 `json:"exp"`
}

// New returns the claims of a token that lasts from one time to another.
func New(audience string, from, until time.Time) Claims {
	return Claims{Audience: audience, Issued: float64(from.Unix()), Expires: float64(until.Unix())}
}

// For returns the audience, or "" unless there is exactly one: any of several
// could pass the token on to the others.
func (c Claims) For() string {
	audience := c.Audience
	if list, ok := audience.([]any); ok && len(list) == 1 {
		audience = list[0]
	}
	name, _ := audience.(string)
	return name
}

// Period returns when the token holds, with no leeway. It may last at most life.
func (c Claims) Period(life time.Duration) (from, until time.Time, err error) {
	const year10000 = 253402300800
	switch {
	case c.Issued <= 0 || c.Expires <= 0 || max(c.Issued, c.NotBefore, c.Expires) >= year10000:
		return from, until, errors.New("it needs iat and exp, in seconds since 1970")
	case c.Expires <= c.Issued || c.Expires-c.Issued >= life.Seconds()+1:
		return from, until, fmt.Errorf("its exp must be after its iat, by at most %.0f seconds", life.Seconds())
	}
	return time.Unix(int64(max(c.Issued, c.NotBefore)), 0), time.Unix(int64(c.Expires), 0), nil
}

// Current reports why the token does not hold now, give or take [Leeway].
func (c Claims) Current(now time.Time, life time.Duration) error {
	from, until, err := c.Period(life)
	if err == nil && (now.Before(from.Add(-Leeway)) || !now.Before(until.Add(Leeway))) {
		err = fmt.Errorf("it is not valid at %s; check your clock and make a new one", now.UTC().Format(time.RFC3339))
	}
	return err
}
