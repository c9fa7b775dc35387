package oidc

import "time"

func (p *Provider) Advance(d time.Duration) {
	p.now = func() time.Time { return time.Now().Add(d) }
}
