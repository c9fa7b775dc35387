package federation

import (
	"fmt"
	"slices"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
)

func TestPlan(t *testing.T) {
	listed := func(kind contracts.ListingKind, id, market string, terms ...string) contracts.Listed {
		l := contracts.Listing{ID: id, Kind: kind, Market: market, Terms: terms, Topics: []string{id}}
		if kind == contracts.ListInterest {
			l.Subject, l.Topics = id, nil
		}
		return contracts.Listed{Listing: l}
	}
	borrowed := listed(contracts.ListInterest, "carrier/borrowed", "", "oil")
	borrowed.Subject = "recycler/lab"
	c := &catalogue.Catalogue{
		Member: "factory",
		Listings: []contracts.Listed{
			borrowed,
			listed(contracts.ListSource, "carrier/level", "", "level"),
			listed(contracts.ListSource, "factory/closed", "factory/club", "level"),
			listed(contracts.ListSource, "factory/fill", "", "fill"),
			listed(contracts.ListSource, "factory/level", "", "level"),
			listed(contracts.ListSource, "factory/more", "", "level", "oil"),
			listed(contracts.ListInterest, "recycler/lab", "", "oil"),
			listed(contracts.ListSource, "recycler/level", "", "level"),
			listed(contracts.ListSource, "stranger/level", "", "level"),
		},
		Markets:      []contracts.Market{{ID: "factory/club", Participants: map[string]contracts.Participation{"carrier": contracts.Joined}}},
		Vocabularies: []contracts.Vocabulary{{Member: "recycler", Relations: []contracts.Relation{{Term: "fill", Is: contracts.Equivalent, To: "level"}}}},
	}
	l := &Link{self: &api.Caller{Member: "factory"}, config: Config{Peers: []Peer{{Member: "carrier"}, {Member: "recycler"}}}}
	var got []string
	for _, r := range l.plan(c) {
		got = append(got, fmt.Sprint(r.Topic, " ", r.For))
	}
	want := []string{"factory/closed carrier", "factory/level carrier", "factory/more recycler/lab", "factory/fill recycler", "factory/level recycler"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
