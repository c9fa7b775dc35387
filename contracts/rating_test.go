package contracts

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func ratingBy(by string, stars, daysOld int) Rating {
	return Rating{By: by, Of: "carrier", Stars: stars, Time: founding.AddDate(0, 0, -daysOld), Ended: founding.AddDate(0, 0, -daysOld)}
}

// The figures are worked out from the formula in docs/reputation.md.
func TestScore(t *testing.T) {
	praise := slices.Repeat([]Rating{ratingBy("friend", 5, 0)}, 100)
	for name, c := range map[string]struct {
		ratings           []Rating
		score, confidence int64
	}{
		"none":                 {nil, 500, 0},
		"one of five stars":    {praise[:1], 666, 33},
		"one of one star":      {[]Rating{ratingBy("a", 1, 0)}, 333, 33},
		"a half-life old":      {[]Rating{ratingBy("a", 5, 180)}, 600, 20},
		"ten years old":        {[]Rating{ratingBy("a", 5, 3650)}, 500, 0},
		"not yet given":        {[]Rating{ratingBy("a", 5, -1)}, 500, 0},
		"two from a friend":    {praise[:2], 750, 50},
		"100 from a friend":    {praise, 750, 50},
		"the manual's example": {[]Rating{ratingBy("factory", 5, 0), ratingBy("factory", 5, 0), ratingBy("factory", 4, 90), ratingBy("recycler", 2, 270)}, 675, 54},
	} {
		if r := NewReputation("carrier", c.ratings, founding); r.Score != c.score || r.Confidence != c.confidence {
			t.Errorf("%s: got %d at %d%%, want %d at %d%%", name, r.Score, r.Confidence, c.score, c.confidence)
		}
	}
}

func TestMoreStarsNeverLowerAScore(t *testing.T) {
	rating := rapid.Custom(func(t *rapid.T) Rating {
		return ratingBy(rapid.SampledFrom(founders).Draw(t, "by"), rapid.IntRange(1, 4).Draw(t, "stars"), rapid.IntRange(0, 20000).Draw(t, "age"))
	})
	rapid.Check(t, func(t *rapid.T) {
		ratings := rapid.SliceOfN(rating, 1, 30).Draw(t, "ratings")
		before := NewReputation("carrier", ratings, founding)
		ratings[0].Stars++
		raised := NewReputation("carrier", ratings, founding)
		if before.Score < 0 || raised.Score < before.Score || raised.Score > 1000 || raised.Confidence != before.Confidence {
			t.Fatalf("%+v became %+v", before, raised)
		}
		if r := ratings[0]; r.Weight(founding.Add(24*time.Hour)) > r.Weight(founding) {
			t.Fatalf("%+v gains weight with age", r)
		}
	})
}

func TestEachPartyRatesEachOtherOnce(t *testing.T) {
	w := worldOfContracts(t)
	id := w.startContract(w.puppetOffer(func(o *OpenContract) { o.Parties["c"] = "carrier" }))
	w.expect(CodeNotConcluded, "factory", Rate{Deal: id, Member: "carrier", Stars: 4})
	w.do("factory", pull(id, endsIt))
	w.expect(CodeRateWhom, "factory", Rate{Deal: id, Stars: 4})
	w.do("factory", Rate{Deal: id, Member: "carrier", Stars: 4})
	w.do("factory", Rate{Deal: id, Member: "recycler", Stars: 4})
	w.do("recycler", Rate{Deal: id, Member: "carrier", Stars: 2})

	terms := Terms{Topics: []string{"factory/bins/#"}, To: []string{"carrier"}, Purpose: "planning", Until: w.now.Add(time.Hour)}
	unsigned, signed := w.do("factory", Offer{Terms: terms}), w.do("factory", Offer{Terms: terms})
	w.do("carrier", Accept{Agreement: signed, Hash: terms.Hash()})
	w.expect(CodeNotConcluded, "factory", Rate{Deal: signed, Stars: 5})
	w.wait(time.Hour)
	w.expect(CodeNotConcluded, "factory", Rate{Deal: unsigned, Stars: 1})
	w.expect(CodeOutsider, "recycler", Rate{Deal: signed, Stars: 1})
	w.do("factory", Rate{Deal: signed, Stars: 5})
	w.do("carrier", Rate{Deal: signed, Stars: 5})
	w.expect(CodeAlreadyRated, "factory", Rate{Deal: signed, Stars: 1})
	if r := NewReputation("carrier", w.Ratings("carrier"), w.now); r.Count != 3 || r.Raters != 2 || r.Score != 600 {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyWhatHappenedIsRatedAndItAgesFromItsEnd(t *testing.T) {
	w, delivered := tradingWorld(t)
	idle, unstarted := w.agree(binTerms()), w.agree(binTerms(freeOfCharge, func(t *Terms) { t.From = founding.Add(oneDay) }))
	w.deliver(delivered, 1, 1)
	w.wait(time.Minute)
	for _, id := range []uint64{delivered, idle, unstarted} {
		w.do("recycler", Terminate{Agreement: id})
	}
	w.wait(2 * halfLifeDays * oneDay)
	w.expect(CodeNotConcluded, "recycler", Rate{Deal: idle, Stars: 1})
	w.expect(CodeNotConcluded, "recycler", Rate{Deal: unstarted, Stars: 1})
	w.do("recycler", Rate{Deal: delivered, Stars: 1})
	if weight := w.Ratings("factory")[0].Weight(w.now); weight != freshWeight/4 {
		t.Errorf("a rating of a deal two half-lives old weighs %d", weight)
	}
}
