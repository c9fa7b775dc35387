package contracts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const scrap = "factory/scrap"

func offering(id, market string) PublishListing {
	return PublishListing{Listing{ID: id, Kind: ListOffer, Market: market, Terms: []string{"steel"}}}
}

func (w *world) interest(id, subject string) PublishListing {
	return PublishListing{Listing{ID: id, Kind: ListInterest, Subject: subject, Terms: []string{"heat"}, Expires: w.now.Add(time.Hour)}}
}

func (w *world) group(id string, invite ...string) SetMarket {
	return SetMarket{Market: id, Kind: MarketGroup, Invite: invite, Expires: w.now.Add(time.Hour)}
}

func narrowings(prefix string, n int) (r RelateTerms) {
	for _, term := range numbered(prefix, n) {
		r.Add = append(r.Add, Relation{term, Narrower, "x"})
	}
	return r
}

// listed returns the ids of the listings that a key's holder may see.
func (w *world) listed(by string) string {
	var ids []string
	for _, m := range w.Members() {
		for _, l := range w.Listings(m.Name, w.Markets(w.now), must(w.Caller(idOf(by), w.now)), w.now) {
			ids = append(ids, l.ID)
		}
	}
	return strings.Join(ids, " ")
}

func catalogueRows(w *world) []struct {
	body Body
	want [len(speakers)]Code
} {
	type outcomes = [len(speakers)]Code
	const ok, notAdmin, not, other, unknown = OK, CodeNotAdmin, CodeNotLister, CodeOtherCatalogue, CodeUnknownMarket
	oven, _ := w.Subject("factory/oven")
	w.do("factory", SetSubject{Subject: oven.Name, Roles: append(oven.Roles, RoleCatalogue)})
	w.do("factory", offering("factory/old", ""))
	w.do("factory", w.interest("factory/heat", "factory/press"))
	w.do("factory", SetMarket{Market: scrap, Kind: MarketByRequest})
	w.do("factory", w.group("factory/round", "recycler"))
	listers := outcomes{ok, ok, not, not, ok, other, other, other, other}
	interested := outcomes{ok, ok, not, ok, ok, other, other, other, other}
	hosts := outcomes{ok, ok, notAdmin, notAdmin, notAdmin, other, other, other, other}
	return []struct {
		body Body
		want outcomes
	}{
		{offering("factory/steel", ""), listers},
		{offering("factory/heat", ""), listers},
		{w.interest("factory/new", "factory/press"), interested},
		{w.interest("factory/old", "factory/press"), listers},
		{WithdrawListing{ID: "factory/old"}, listers},
		{WithdrawListing{ID: "factory/heat"}, interested},
		{SetMarket{Market: "factory/new", Kind: MarketOpen}, hosts},
		{SetMarket{Market: scrap, Close: true}, hosts},
		{w.group("factory/new"), listers},
		{w.group(scrap), outcomes{CodeMarketKind, CodeMarketKind, notAdmin, notAdmin, notAdmin, other, other, other, other}},
		{SetParticipant{Market: scrap, Member: "recycler", In: true}, outcomes{ok, ok, notAdmin, notAdmin, notAdmin, ok, notAdmin, other, notAdmin}},
		{SetParticipant{Market: "factory/round", Member: "recycler"}, outcomes{ok, ok, not, not, ok, ok, not, unknown, unknown}},
		{narrowings("t", 1), outcomes{ok, ok, not, not, ok, ok, not, ok, not}},
	}
}

func catalogueCauses() map[Code]func(*world) result {
	open := say("factory", SetMarket{Market: scrap, Kind: MarketOpen})
	listing := func(alter func(*PublishListing)) func(*world) result {
		l := offering("factory/steel", "")
		alter(&l)
		return say("factory", l)
	}
	return map[Code]func(*world) result{
		CodeOtherCatalogue:  say("recycler", offering("factory/steel", "")),
		CodeNotLister:       say("factory/press", offering("factory/steel", "")),
		CodeUnknownListing:  say("factory", WithdrawListing{ID: "factory/steel"}),
		CodeBadCatalogueEnd: listing(func(l *PublishListing) { l.Expires = founding }),
		CodeUnknownSubject:  listing(func(l *PublishListing) { l.Subject = "factory/nobody" }),
		CodeUnknownMarket:   say("recycler", SetParticipant{Market: scrap, Member: "recycler", In: true}),
		CodeNotInMarket:     after(open, say("recycler", offering("recycler/steel", scrap))),
		CodeMarketKind:      after(open, say("factory", SetMarket{Market: scrap, Kind: MarketByRequest})),
		CodeBarred: after(open, after(say("factory", SetParticipant{Market: scrap, Member: "recycler"}),
			say("recycler", SetParticipant{Market: scrap, Member: "recycler"}))),
		CodeTooManyListings: func(w *world) result {
			for _, id := range numbered("factory/i", MaxInterests) {
				w.do("factory/press", w.interest(id, "factory/press"))
			}
			return w.try("factory/press", w.interest("factory/last", "factory/press"))
		},
		CodeTooManyMarkets: func(w *world) result {
			for _, id := range numbered("factory/g", MaxMarkets) {
				w.do("factory", w.group(id))
			}
			return w.try("factory", w.group("factory/last"))
		},
		CodeTooManyRelations: func(w *world) result {
			for _, prefix := range []string{"a", "b", "c", "d"} {
				w.do("factory", narrowings(prefix, MaxRelations/4))
			}
			return w.try("factory", narrowings("last", 1))
		},
	}
}

func TestWaysIntoAMarket(t *testing.T) {
	// A step is the host's word or the member's, in or out, and then where the member stands or the refusal.
	for kind, steps := range map[MarketKind]string{
		MarketOpen:         "m+ joined, m+ no-change, m- , h+ invited, m+ joined, h- barred, m+ barred-from-market, m- barred-from-market, h+ invited, m- , m+ joined",
		MarketByRequest:    "m- no-change, m+ requested, m+ no-change, h- , m+ requested, h+ joined, h- , h+ invited, h+ no-change, m+ joined, m- , m+ requested",
		MarketByInvitation: "m+ unknown-market, h+ invited, m- , m+ unknown-market, h+ invited, m+ joined, h+ no-change, h- , m+ unknown-market",
		MarketGroup:        "m+ unknown-market, h+ joined, m- , m+ unknown-market, h+ joined, h- ",
	} {
		w := newWorld(t)
		w.do("factory", SetMarket{Market: scrap, Kind: kind, Expires: w.now.Add(time.Hour)})
		for i, step := range strings.Split(steps, ", ") {
			by := map[byte]string{'h': "factory", 'm': "recycler"}[step[0]]
			got := w.try(by, SetParticipant{Market: scrap, Member: "recycler", In: step[1] == '+'}).code.String()
			if m, _ := w.Market(scrap, w.now); got == "ok" {
				got = string(m.Participants["recycler"])
			}
			if got != step[3:] {
				t.Fatalf("%s, step %d (%s): got %q", kind, i+1, step, got)
			}
		}
	}
}

func TestClosedListingsStayInside(t *testing.T) {
	w := newWorld(t)
	expect := func(want map[string]string) {
		t.Helper()
		for by, ids := range want {
			if got := w.listed(by); got != ids {
				t.Errorf("%s sees %q, want %q", by, got, ids)
			}
		}
	}
	w.do("factory", w.group(scrap, "recycler"))
	w.do("factory", offering("factory/secret", scrap))
	body := offering("recycler/secret", scrap)
	index := w.do("recycler", body)
	w.do("recycler", offering("recycler/public", ""))
	const all = "factory/secret recycler/public recycler/secret"
	expect(map[string]string{"factory": all, "recycler": all, "auditor": all, "carrier": "recycler/public"})

	w.do("recycler", SetParticipant{Market: scrap, Member: "recycler"})
	expect(map[string]string{"factory": "factory/secret recycler/public", "recycler": "recycler/public recycler/secret"})

	// A new market of the same name inherits nothing.
	w.do("factory", SetMarket{Market: scrap, Close: true})
	w.do("factory", SetMarket{Market: scrap, Kind: MarketOpen})
	w.do("recycler", SetParticipant{Market: scrap, Member: "recycler", In: true})
	expect(map[string]string{"factory": "recycler/public", "carrier": "recycler/public"})
	if w.ShowsCatalogue(body, index, Caller{Member: "carrier"}, w.now) {
		t.Error("the old market's statement is shown")
	}
	w.do("recycler", body)
	w.expect(CodeNoChange, "recycler", body)
	expect(map[string]string{"carrier": "recycler/public recycler/secret"})
}

func TestWhatHasEndedGivesUpItsPlace(t *testing.T) {
	w := newWorld(t)
	w.register("factory/press")
	keys := func() (n int) {
		for key := range w.l.state {
			if !strings.HasPrefix(key, "said ") {
				n++
			}
		}
		return n
	}
	var settled int
	for round := range 4 {
		group := fmt.Sprint("factory/round", round)
		w.do("factory", w.group(group))
		w.do("factory", offering(group+"-bid", group))
		w.do("factory/press", w.interest(group+"-heat", "factory/press"))
		w.do("factory", offering(group+"-gone", ""))
		w.do("factory", WithdrawListing{ID: group + "-gone"})
		if w.wait(time.Hour); w.listed("factory") != "" || len(w.Markets(w.now)) > 0 {
			t.Fatalf("round %d has not ended: %s", round, w.listed("factory"))
		}
		if round == 0 {
			settled = keys()
		} else if keys() != settled {
			t.Fatalf("after round %d the state has %d keys, not %d", round, keys(), settled)
		}
	}
	long := w.group("factory/long")
	long.Expires = w.now.Add(MaxGroupLife + time.Second)
	w.expect(CodeBadCatalogueEnd, "factory", long)
}

func TestAMarketEndsWithItsHost(t *testing.T) {
	w := newWorld(t, "factory", "recycler", "carrier", "auditor", "quarry")
	const pit = "quarry/pit"
	w.do("quarry", w.group(pit, "factory"))
	w.do("factory", offering("factory/steel", pit))
	w.pass(Change{Remove: "quarry"})
	w.expect(CodeUnknownListing, "factory", WithdrawListing{ID: "factory/steel"})
	w.expect(CodeNotInMarket, "factory", offering("factory/iron", pit))
	w.expect(CodeUnknownMarket, "factory", SetParticipant{Market: pit, Member: "factory"})
}

func TestAMembersListingsAreBounded(t *testing.T) {
	w := newWorld(t)
	// Filling the shelf directly spares hundreds of signatures.
	d := newDraft(w.l, w.loadHead(), w.l.Size())
	var places []place
	for _, id := range numbered("factory/n", MaxListings-1) {
		places = append(places, place{Name: id})
	}
	d.put(atListings("factory"), places)
	w.l.Set(atListings("factory"), d.writes[atListings("factory")])
	w.do("factory", offering("factory/last", ""))
	w.expect(CodeTooManyListings, "factory", offering("factory/more", ""))
	changed := offering("factory/last", "")
	changed.Price = new(Credits(0))
	w.do("factory", changed)
	w.do("recycler", offering("recycler/own", ""))
}

func TestAListingNamesOnlyItsMembersOffers(t *testing.T) {
	w := newWorld(t)
	id := w.do("factory", Offer{Terms: Terms{Topics: []string{"factory/#"}, To: []string{"recycler"}, Purpose: "planning", DurationSeconds: 60}})
	for member, want := range map[string]Code{"factory": OK, "recycler": CodeUnknownAgreement} {
		l := offering(member+"/data", "")
		l.Offers = []uint64{id}
		w.expect(want, member, l)
	}
}

func TestVocabularyKeepsOneSpelling(t *testing.T) {
	w := newWorld(t)
	w.do("factory", RelateTerms{Add: []Relation{{"metal", Broader, "steel"}, {"steel", Equivalent, "acier"}}, Uses: []string{"recycler"}})
	w.expect(CodeNoChange, "factory", RelateTerms{Add: []Relation{{"steel", Narrower, "metal"}, {"acier", Equivalent, "steel"}}})
	w.expect(CodeUnknownMember, "factory", RelateTerms{Uses: []string{"nobody"}})
	w.do("factory", RelateTerms{Remove: []Relation{{"steel", Equivalent, "acier"}}})
	if v := w.Vocabulary("factory"); !slices.Equal(v.Relations, []Relation{{"steel", Narrower, "metal"}}) || len(v.Uses) != 1 {
		t.Errorf("got %+v", v)
	}
	w.do("factory", RelateTerms{Uses: []string{}})
}

func TestCatalogueShapes(t *testing.T) {
	source := func(alter func(*Listing)) Body {
		l := Listing{ID: "factory/bins", Kind: ListSource, Terms: []string{"fill"}, Topics: []string{"factory/bins/#"}}
		alter(&l)
		return PublishListing{l}
	}
	ring := func(points int) *Area { return &Area{Polygons: [][][]Point{{make([]Point, points)}}} }
	if err := source(func(l *Listing) { l.Area, l.Terms = ring(MaxAreaPoints), numbered("t", MaxListItems) }).check(); err != nil {
		t.Error(err)
	}
	for says, body := range map[string]Body{
		"spelt like a subject":    source(func(l *Listing) { l.ID = "factory" }),
		"is not agent":            source(func(l *Listing) { l.Kind = "" }),
		"has no price":            source(func(l *Listing) { l.Price = new(Credits(1)) }),
		"topics or an endpoint":   source(func(l *Listing) { l.Topics = nil }),
		"not begin with factory":  source(func(l *Listing) { l.Topics = []string{"+/bins"} }),
		"no space or comma":       source(func(l *Listing) { l.Terms = []string{"fill level"} }),
		"33 terms":                source(func(l *Listing) { l.Terms = numbered("t", MaxListItems+1) }),
		"bytes as JSON":           source(func(l *Listing) { l.Terms = numbered(strings.Repeat("t", MaxText-2), MaxListItems) }),
		"user or password":        source(func(l *Listing) { l.Endpoint = "https://me:secret@example.org/" }),
		"257 points":              source(func(l *Listing) { l.Area = ring(MaxAreaPoints + 1) }),
		"at least four":           source(func(l *Listing) { l.Area = ring(3) }),
		"latitude within 90":      source(func(l *Listing) { l.Area = &Area{Point: &Point{0, 90e6 + 1}} }),
		"needs its expiry":        PublishListing{Listing{ID: "factory/i", Kind: ListInterest, Subject: "factory", Terms: []string{"t"}}},
		`subject "recycler/a"`:    PublishListing{Listing{ID: "factory/a", Kind: ListAgent, Subject: "recycler/a", Sides: []string{Supplier}}},
		"a group needs":           SetMarket{Market: scrap, Kind: MarketGroup},
		"only a closed market":    SetMarket{Market: scrap, Kind: MarketOpen, Broker: "amqp://mq"},
		"the broker must be":      SetMarket{Market: scrap, Kind: MarketByRequest, Broker: "amqp://me:secret@mq"},
		"close goes with nothing": SetMarket{Market: scrap, Kind: MarketOpen, Close: true},
		"must be its host":        SetMarket{Market: "factory/a/b", Kind: MarketOpen},
		"always in its market":    SetParticipant{Market: scrap, Member: "factory"},
		"related to itself":       RelateTerms{Add: []Relation{{"a", Narrower, "a"}}},
		"17 vocabularies":         RelateTerms{Uses: numbered("m", MaxUses+1)},
	} {
		if err := body.check(); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want a word on %q", err, says)
		}
	}
}
