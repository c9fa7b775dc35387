package catalogue

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/contracts"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// relations reads "a<b" as narrower, "a>b" as broader and "a=b" as equivalent.
func relations(text string) (all []contracts.Relation) {
	for _, r := range strings.Fields(text) {
		i := strings.IndexAny(r, "<>=")
		is := map[byte]string{'<': contracts.Narrower, '>': contracts.Broader, '=': contracts.Equivalent}[r[i]]
		all = append(all, contracts.Relation{Term: r[:i], Is: is, To: r[i+1:]})
	}
	return all
}

const metals = "steel<metal metal>copper rebar<steel stahl=steel acier=stahl egg<hen hen<egg"

func TestVocabulary(t *testing.T) {
	v := NewVocabulary(relations(metals)...)
	for _, c := range []struct {
		wanted, offered string
		broader         bool
		want            string
	}{
		{"glass", "glass", false, "[glass is the term asked for]"},
		{"steel", "acier", false, "[acier is equivalent to steel, by way of stahl]"},
		{"metal", "rebar", false, "[rebar is narrower than metal, by way of steel]"},
		{"stahl", "rebar", false, "[rebar is narrower than stahl, by way of steel]"},
		{"metal", "stahl", false, "[stahl is narrower than metal, by way of steel]"},
		{"rebar", "metal", false, "[]"},
		{"rebar", "metal", true, "[metal is broader than rebar, by way of steel]"},
		{"steel", "copper", true, "[]"},
		{"steel", "metal rebar stahl", true, "[stahl is equivalent to steel]"},
		{"metal glass", "copper", false, "[]"},
		{"metal glass", "glass copper", false, "[copper is narrower than metal glass is the term asked for]"},
		{"egg", "hen", true, "[hen is narrower than egg]"},
		{"Steel", "steel", true, "[]"},
	} {
		matches, met := v.Match(strings.Fields(c.wanted), strings.Fields(c.offered), c.broader)
		if got := fmt.Sprint(matches); got != c.want || met != (got != "[]") {
			t.Errorf("%+v: got %s, %v", c, got, met)
		}
	}
	if a, b, c := v.Key([]string{"steel", "hot"}), v.Key([]string{"hot", "stahl", "acier"}), v.Key([]string{"hot", "rebar"}); a != b || a == c {
		t.Errorf("the keys are %q, %q and %q", a, b, c)
	}
}

const berlin = `{"type":"Polygon","coordinates":[[[13,52],[14,52],[14,53],[13,53],[13,52]],[[13.4,52.4],[13.6,52.4],[13.6,52.6],[13.4,52.6],[13.4,52.4]]]}`

func sample() *Catalogue {
	c := &Catalogue{Member: "factory", Vocabularies: []contracts.Vocabulary{
		{Member: "auditor", Relations: relations(metals)},
		{Member: "carrier", Relations: relations("sand=steel room<heat")},
		{Member: "factory", Uses: []string{"auditor"}},
	}}
	offer := func(id, term string, price contracts.Credits, unit string, hours int64) contracts.Listing {
		return contracts.Listing{ID: id, Kind: contracts.ListOffer, Terms: []string{term}, Price: &price, Unit: unit, DeliverySeconds: new(hours * 3600)}
	}
	for _, l := range []contracts.Listing{
		offer("auditor/metal", "metal", 50, "t", 96),
		offer("carrier/rebar", "rebar", 1, "kg", 24),
		offer("carrier/sand", "sand", 1, "t", 1),
		{ID: "carrier/seller", Kind: contracts.ListAgent, Subject: "carrier/seller", Sides: []string{contracts.Supplier}, Market: "carrier/hall"},
		{ID: "factory/hall", Kind: contracts.ListSource, Terms: []string{"room"}, Topics: []string{"factory/hall/#"}, EntityTypes: []string{"Room"},
			Attributes: []string{"temperature"}, Asset: "factory/hall-1", Origin: "sensor", Area: must(ParseArea([]byte(berlin)))},
		offer("factory/own", "steel", 1, "t", 1),
		{ID: "recycler/oven", Kind: contracts.ListSource, Terms: []string{"heat"}, Topics: []string{"recycler/oven"}, Area: &contracts.Area{Point: &contracts.Point{2_352_200, 48_856_600}}},
		offer("recycler/steel", "steel", 100, "t", 24),
	} {
		c.Listings = append(c.Listings, contracts.Listed{Listing: l})
	}
	return c
}

func ids(found []Found) string {
	return strings.Join(each(found, func(f Found) string { return f.ID }), " ")
}

func TestFind(t *testing.T) {
	c, lyon := sample(), new(must(ParsePoint("45.76, 4.84")))
	for _, row := range []struct {
		Search
		want string
	}{
		// The carrier's word that sand is steel counts only in its own market.
		{Search{Terms: []string{"steel"}}, "factory/own recycler/steel carrier/rebar"},
		{Search{Terms: []string{"steel"}, Broader: true, Member: "auditor"}, "auditor/metal"},
		{SearchFor(contracts.Listing{Terms: []string{"steel"}, Unit: "t", Price: new(contracts.Credits(50))}), "factory/own auditor/metal"},
		{Search{Kind: contracts.ListOffer, MaxDeliverySeconds: new(int64(3600))}, "carrier/sand factory/own"},
		{Search{Side: contracts.Supplier, Market: "carrier/hall", Subject: "carrier/seller"}, "carrier/seller"},
		{Search{Side: contracts.Requester}, ""},
		{Search{EntityTypes: []string{"Bin", "Room"}, Attributes: []string{"temperature"}, Asset: "factory/hall-1", Origin: "sensor"}, "factory/hall"},
		{Search{EntityTypes: []string{"Room"}, Origin: "model"}, ""},
		{Search{Topic: "factory.hall.7"}, "factory/hall"},
		{Search{Topic: "recycler/#"}, "recycler/oven"},
		{Search{Near: lyon}, "recycler/oven factory/hall"},
		{Search{Near: lyon, Within: 400e3}, "recycler/oven"},
		{Search{Near: lyon, Within: 380e3}, ""},
	} {
		if got := ids(c.Find(row.Search)); got != row.want || row.Check() != nil {
			t.Errorf("%+v: got %q, want %q (%v)", row.Search, got, row.want, row.Check())
		}
	}
	for member, want := range map[string]string{"carrier": "recycler/oven factory/hall", "recycler": "recycler/oven"} {
		if got := ids(c.SourcesFor(contracts.Listing{ID: member + "/i", Terms: []string{"heat"}})); got != want {
			t.Errorf("%s's interest takes in %q, want %q", member, got, want)
		}
	}
	if _, met := c.Vocabulary("factory", "carrier/hall").Match([]string{"steel"}, []string{"sand"}, false); !met {
		t.Error("a market's host has no say in its vocabulary")
	}
	for _, s := range []Search{{Kind: "offers"}, {Side: "both"}, {Within: 5}, {Terms: []string{"a b"}}, {Topic: "a/#/b"}, {Market: "hall"}, {Terms: make([]string, 33)}} {
		if s.Check() == nil {
			t.Errorf("%+v passes", s)
		}
	}
}

func TestSuppliersFollowTheWeights(t *testing.T) {
	reputations := []contracts.Reputation{{Member: "auditor", Score: 500}, {Member: "carrier", Score: 900}, {Member: "recycler", Score: 400}}
	for w, want := range map[Weights]string{
		{Price: 1}:              "auditor/metal 100, recycler/steel 50, carrier/rebar 0",
		{Reputation: 7}:         "carrier/rebar 90, auditor/metal 50, recycler/steel 40",
		{Price: 1, Delivery: 1}: "recycler/steel 75, auditor/metal 62.5, carrier/rebar 50",
		{}:                      "carrier/rebar 63.3, recycler/steel 63.3, auditor/metal 58.3",
	} {
		ranked := must(sample().Suppliers(Search{Terms: []string{"steel"}, Broader: true}, w, reputations))
		if got := strings.Join(each(ranked, func(s Supplier) string { return fmt.Sprintf("%s %.3g", s.Offer.ID, s.Score) }), ", "); got != want {
			t.Errorf("%+v: got %s", w, got)
		}
		for _, s := range ranked {
			if strings.Contains(s.Reasons[0].Text, `"kg"`) != (s.Offer.ID == "carrier/rebar") {
				t.Errorf("%s: %s", s.Offer.ID, s.Reasons[0])
			}
		}
	}
	for _, w := range []Weights{{Price: -1, Delivery: 2}, {Price: math.NaN()}, {Price: math.MaxFloat64, Delivery: math.MaxFloat64}} {
		if _, err := Rank(nil, w); err == nil {
			t.Errorf("%+v passes", w)
		}
	}
	if _, err := Rank([]Bid{{Price: new(contracts.Credits(-1))}}, Weights{}); err == nil {
		t.Error("a negative price passes")
	}
	free := must(Rank([]Bid{{ID: "a"}, {ID: "b", Price: new(contracts.Credits(0))}}, Weights{Price: 1}))
	if free[0].ID != "b" || free[0].Score != 100 || free[1].Score != 0 {
		t.Errorf("got %+v", free)
	}
}

func TestDistance(t *testing.T) {
	const degree = 111_319.5 // of a great circle, on the sphere of WGS 84's equator
	fiji := `{"type":"Polygon","coordinates":[[[179,-1],[180,-1],[180,1],[179,1],[179,-1]]]}`
	for _, c := range []struct {
		from, to string
		metres   float64
	}{
		{"52.1,13.1", berlin, 0},
		{"52,13.5", berlin, 0},
		{"51,13.5", berlin, degree},
		{"52.5,13.5", berlin, 0.1 * degree * math.Cos(52.5*math.Pi/180)}, // in the hole
		{"0,-179", fiji, degree},
		{"0,179.5", `{"type":"Point","coordinates":[-179.5,0,12]}`, degree},
	} {
		if got := Distance(must(ParsePoint(c.from)), *must(ParseArea([]byte(c.to)))); math.Abs(got-c.metres) > 1 {
			t.Errorf("%+v: got %f", c, got)
		}
	}
	for _, text := range []string{"", "52", "52,5,13,4", "91,0", "NaN,0", "52.5;13.4"} {
		if _, err := ParsePoint(text); err == nil {
			t.Errorf("%q passes", text)
		}
	}
}

var badAreas = map[string]string{
	`{"type":"Point","coordinates":[13]}`:                          "not a longitude",
	`{"type":"Point","coordinates":[13,null]}`:                     "not a longitude",
	`{"type":"Point","coordinates":[52,113]}`:                      "not a longitude",
	`{"type":"Point","coordinates":null}`:                          "not a longitude",
	`{"type":"Point"}`:                                             "not those of a Point",
	`{"type":"Polygon","coordinates":[1,2]}`:                       "not those of a Polygon",
	`{"type":"Polygon","coordinates":[[[0,0],[1,0],[1,1],[0,1]]]}`: "repeats the first",
	`{"type":"Polygon","coordinates":[]}`:                          "no outline",
	`{"type":"LineString","coordinates":[[0,0],[1,1]]}`:            `not "LineString"`,
	`{"type":"FeatureCollection","features":[]}`:                   "0 features",
	`{"crs":{"properties":{"name":"EPSG:25832"}}}`:                 "crs",
	`<kml/>`: "not GeoJSON",
}

func TestParseArea(t *testing.T) {
	wrapped := `{"type":"FeatureCollection","features":[{"type":"Feature","properties":{},"geometry":{"type":"Point","coordinates":[-0.1275004,51.5072176]}}]}`
	if got := must(ParseArea([]byte(wrapped))); *got.Point != (contracts.Point{-127_500, 51_507_218}) {
		t.Errorf("got %v", got.Point)
	}
	for text, says := range badAreas {
		if _, err := ParseArea([]byte(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want a word on %q", text, err, says)
		}
	}
}

func FuzzParseArea(f *testing.F) {
	f.Add(berlin)
	f.Add(`{"type":"MultiPolygon","coordinates":[[[[0,0],[1,0],[1,1],[0,0]]],[[[5,5],[5,5],[5,5],[5,5]]]]}`)
	for text := range badAreas {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		area, err := ParseArea([]byte(text))
		if err != nil {
			return
		}
		if again, err := ParseArea(must(json.Marshal(GeoJSON(*area)))); err != nil || !reflect.DeepEqual(again, area) {
			t.Errorf("%+v came back as %+v: %v", area, again, err)
		}
		if d := Distance(contracts.Point{1, 2}, *area); !(d >= 0 && d < 20_040e3) {
			t.Errorf("it is %f metres away", d)
		}
	})
}
