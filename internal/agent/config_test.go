package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func TestBadSettingsNameTheirLine(t *testing.T) {
	const head = "market = 'factory/waste'\ndir = 'state'\n"
	for settings, want := range map[string]string{
		"dir = 'x'":                                              "market",
		head:                                                     "[[need]]",
		head + collection + collection:                           `:13: need.name: "collection" is used twice`,
		head + collection + "messages = 5":                       ":11: need.messages: data has",
		head + collection + "decide = '31d'":                     ":11: need.decide",
		head + collection + "review = 3":                         ":11:",
		head + collection + "trigger = {topic = 'a/#'}":          "need.trigger.above",
		head + hauling("two words", 1):                           ":5: offer.terms",
		head + collection + "review = '32d'":                     ":11: need.review",
		head + hauling("a", 1) + "buyers = ['Factory, carrier']": ":8: offer.buyers",
		head + hauling("a", 0):                                   ":6: offer.price",
		head + hauling("a", 1) + "topics = ['a/#']":              "offer.buyers",
	} {
		path := filepath.Join(t.TempDir(), "agent.toml")
		ok(t, os.WriteFile(path, []byte(settings), 0o600))
		if _, err := ReadConfig(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v, want %q", settings, err, want)
		}
	}
}

func TestLevels(t *testing.T) {
	for _, c := range []struct {
		field, reading string
		want           float64 // Negative for none.
	}{
		{"", "\ufeff81.5\r\n", 81.5}, {"fill", `{"fill": 9e1}`, 90}, {"a.b", `{"a": {"b": 0}}`, 0},
		{"fill", `{"fill": null}`, -1}, {"fill", `{"Fill": 1}`, -1}, {"fill", `{"fill": 1, "fill": 99}`, -1}, {"a.b", `{"a": 1}`, -1}, {"", "full", -1},
	} {
		if got, err := (&Trigger{Field: c.field}).level([]byte(c.reading)); (err != nil) != (c.want < 0) || err == nil && got != c.want {
			t.Errorf("%q at %q reads as %v: %v", c.reading, c.field, got, err)
		}
	}
}

// FuzzDeal holds that a call and a bid which pass their checks make a deal that
// the ledger can read, and that costs what the bid was ranked by.
func FuzzDeal(f *testing.F) {
	f.Add(`{"terms":["a"],"description":"d","bond":25,"review_seconds":60}`, `{"terms":["a"],"price":9,"delivery_seconds":61}`)
	f.Add(`{"terms":["a"],"description":"d","messages":10,"period_seconds":60}`, `{"terms":["a"],"price":2,"topics":["carrier/#"],"rules":{"keep":["x"]}}`)
	f.Fuzz(func(t *testing.T, call, bid string) {
		r, b := Round{ID: "factory.1", Requester: "factory/buyer"}, Bid{Supplier: "carrier/seller"}
		if strictjson.Unmarshal([]byte(call), &r.Call) != nil || r.Call.check() != nil ||
			strictjson.Unmarshal([]byte(bid), &b.Proposal) != nil || r.checkBid("carrier", b.Proposal) != nil {
			return
		}
		var cost contracts.Credits
		if r.Call.forData() {
			cost = r.agreement(b.Proposal).DefaultBudget()
		} else {
			offer, err := r.contract(&b, contracts.Digest{}, time.Unix(1<<31, 0))
			ok(t, err)
			ok(t, offer.Check())
			cost = offer.Deposits["buyer"]
		}
		if cost != b.cost(r.Call) || cost < 0 {
			t.Errorf("the deal costs %d, and the bid %d", cost, b.cost(r.Call))
		}
	})
}
