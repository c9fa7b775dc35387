package policy

import (
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

func market(id string, members ...string) contracts.Market {
	m := contracts.Market{ID: id, Kind: contracts.MarketGroup, Opened: 9, Expires: noon.Add(time.Hour), Participants: map[string]contracts.Participation{}}
	for _, member := range append(members, m.Host()) {
		m.Participants[member] = contracts.Joined
	}
	return m
}

func marketWorld(t *testing.T, agreements ...api.AgreementFact) *world {
	w := newWorld(t, agreements...)
	w.tell(api.Facts{Markets: &api.MarketFacts{Markets: []contracts.Market{market("factory/scrap", "recycler", "auditor"), market("carrier/haul")}}})
	return w
}

func TestMarketsAreKeptApart(t *testing.T) {
	w := marketWorld(t)
	for request, code := range map[string]string{
		"recycler write recycler/markets/factory/scrap/calls":             "market",
		"recycler write recycler/markets/factory/scrap/to/factory/buyer":  "market",
		"recycler read +/markets/factory/scrap/calls/#":                   "market",
		"recycler read *.markets.factory.scrap.to.recycler.sorter":        "market",
		"recycler read factory/markets/factory/scrap/to/recycler/#":       "market",
		"recycler read recycler/markets/factory/scrap/to/factory/buyer":   "own",
		"recycler write factory/markets/factory/scrap/calls":              "reserved",
		"recycler write +/markets/factory/scrap/calls":                    "reserved",
		"recycler read +/markets/factory/scrap/to/auditor/#":              "reserved",
		"factory read +/markets/factory/scrap/to/auditor/#":               "reserved",
		"recycler read factory/markets/factory/scrap/to/auditor/x":        "no-grant",
		"recycler read +/markets/factory/scrap/to/+/x":                    "no-owner",
		"recycler read +/markets/factory/scrap/#":                         "no-owner",
		"recycler read +/markets/+/+/calls":                               "no-owner",
		"recycler read +/markets/carrier/haul/calls":                      "reserved",
		"recycler write recycler/markets/carrier/haul/calls":              "reserved",
		"recycler read queue factory/markets/factory/scrap/calls":         "no-grant",
		"recycler configure factory/markets/factory/scrap/calls":          "no-grant",
		"recycler/scale read +/markets/factory/scrap/calls":               "out-of-scope",
		"carrier read +/markets/factory/scrap/calls":                      "reserved",
		"carrier read factory/markets/factory/scrap/calls":                "no-grant",
		"carrier write carrier/markets/factory/scrap/calls":               "reserved",
		"carrier write carrier/markets/factory/scrap/to/recycler/sorter":  "reserved",
		"carrier write carrier/markets/factory/nothing/to/recycler/x/y/z": "reserved",
		"carrier write carrier/markets/prices":                            "own",
	} {
		w.expect(request, code)
	}
	// An outsider cannot tell a market from none.
	w.publish("factory:deny if input.time.hour == 3")
	is, isNot := w.expect("carrier read +/markets/factory/scrap/calls", "reserved"), w.expect("carrier read +/markets/factory/other/calls", "reserved")
	if is.Policy != isNot.Policy || len(is.Reason) != len(isNot.Reason) || !is.Until.IsZero() {
		t.Errorf("%+v differs from %+v", is, isNot)
	}
}

func TestAnAgreementToPublishOpensNoMarket(t *testing.T) {
	w := marketWorld(t, with(reads(1, "factory/#"), func(a *api.AgreementFact) { a.Consumer, a.Terms.Publish = "carrier", true }))
	w.expect("carrier write factory/gate", "agreement")
	w.expect("carrier write factory/markets/factory/scrap/calls", "reserved")
}

func TestAMarketsRightEnds(t *testing.T) {
	const hear, call = "recycler read +/markets/factory/scrap/calls", "recycler write recycler/markets/factory/scrap/calls"
	for name, c := range map[string]struct {
		end        func(*world)
		hear, call string
	}{
		"expiry":    {func(w *world) { w.wait(time.Hour) }, "reserved", "reserved"},
		"staleness": {func(w *world) { w.now = w.now.Add(time.Minute) }, "stale", "stale"},
		"expulsion": {func(w *world) {
			w.tell(api.Facts{Markets: &api.MarketFacts{Markets: []contracts.Market{market("factory/scrap")}}})
		}, "reserved", "reserved"},
		"the host's suspension": {func(w *world) {
			w.tell(api.Facts{Members: []contracts.Member{{Name: "factory", Status: contracts.Suspended}}})
		}, "reserved", "reserved"},
		"the host's policy":   {func(w *world) { w.publish(`factory:deny if input.grant.by == "market"`) }, "policy", "market"},
		"the writer's policy": {func(w *world) { w.publish(`recycler:deny if input.via == "market"`) }, "market", "policy"},
		"a withheld policy":   {func(w *world) { w.tell(api.Facts{Policies: &api.PolicyFacts{Withheld: []string{"factory"}}}) }, "error", "market"},
	} {
		t.Run(name, func(t *testing.T) {
			w := marketWorld(t)
			if d := w.expect(hear, "market", "recycler is in market factory/scrap"); !d.Until.Equal(noon.Add(time.Hour)) {
				t.Errorf("the right lasts until %v", d.Until)
			}
			c.end(w)
			w.expect(hear, c.hear)
			w.expect(call, c.call)
		})
	}
}
