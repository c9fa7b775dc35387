package topic

import "strings"

// MarketCalls returns the topic on which a member calls all who are in a market:
// factory/markets/recycler/scrap/calls. From may be + to make a pattern.
func MarketCalls(from, market string) string { return from + "/markets/" + market + "/calls" }

// MarketDirect returns the topic on which a member writes to one subject in a
// market: factory/markets/recycler/scrap/to/carrier/seller.
func MarketDirect(from, market, to string) string {
	return from + "/markets/" + market + "/to/" + strings.ReplaceAll(to, ".", "_")
}

// SplitMarket takes apart a topic or pattern that lies within one market's calls,
// or within what is sent there to one member. To is empty for calls.
func SplitMarket(t string) (market, to string, ok bool) {
	if !strings.Contains(t, "/markets/") {
		return "", "", false
	}
	levels := strings.SplitN(t, "/", 7)
	if len(levels) < 5 || levels[1] != "markets" || CheckMember(levels[2]) != nil || CheckMember(levels[3]) != nil {
		return "", "", false
	}
	switch market = levels[2] + "/" + levels[3]; {
	case levels[4] == "calls":
		return market, "", true
	case levels[4] == "to" && len(levels) > 5 && CheckMember(levels[5]) == nil:
		return market, levels[5], true
	}
	return "", "", false
}
