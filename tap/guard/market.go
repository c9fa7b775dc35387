package guard

import (
	"net/url"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// ruleOnMarket narrows a market's permit. One that has chosen a broker of its own
// is kept off all others, whose operators it has not chosen to trust.
func (s *site) ruleOnMarket(r ruling) ruling {
	id, _, _ := topic.SplitMarket(r.request.Resource)
	m, lasts := s.guard.facts.Market(id)
	if lasts && m.Broker == "" {
		return r
	}
	if at, err := url.Parse(m.Broker); lasts && err == nil &&
		slices.ContainsFunc(s.audiences(), func(name string) bool { return strings.EqualFold(name, at.Hostname()) }) {
		return r
	}
	return r.deny(api.DenyReserved, "market %s is not carried by this broker", id)
}
