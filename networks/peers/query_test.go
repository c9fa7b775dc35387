package peers

import (
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
)

// pageSize is the length of a first page, and the number of rarities.
const pageSize = 100

// plantRarities logs a few messages that all later traffic buries.
func (l *ledger) plantRarities() {
	claims := make([]entry.Claim, pageSize)
	for i := range claims {
		claims[i] = entry.Sighting("factory/press-7/alarm", fmt.Append(nil, i), "", time.Now())
	}
	must(must(l.Client("carrier")).Log(l.b.Context(), claims...))
}

// compareQueries times first pages and an overview on the ledgers of [BenchmarkGrowth].
func compareQueries(compare func(name string, measure func(*ledger) float64) float64) {
	messages := []string{api.KindMessage}
	fixed := func(q api.Query) func(*ledger) api.Query { return func(*ledger) api.Query { return q } }
	for _, c := range []struct {
		name, member string
		query        func(*ledger) api.Query
		want         int
	}{
		{"a rare, old topic", "factory", fixed(api.Query{Topic: "factory/press-7/alarm", Newest: true}), pageSize},
		{"a rare, old pattern", "factory", fixed(api.Query{Topic: "factory/+/alarm", Newest: true}), pageSize},
		{"all that a quiet member sees", "carrier", fixed(api.Query{Kinds: messages, Newest: true}), pageSize},
		{"no match", "factory", fixed(api.Query{Observer: "factory", Topic: "factory/press-8/#"}), 0},
		{"one topic in 1,000 since a time", "factory", func(l *ledger) api.Query {
			middle := l.page(l.client, api.Query{From: l.page(l.client, api.Query{}).Size / 2, Kinds: messages}).Items[0]
			return api.Query{Topic: middle.Topic, Since: middle.Logged}
		}, pageSize},
	} {
		atMost("first page, "+c.name+", 20 / 2 million", compare("first page, "+c.name+", ms,", func(l *ledger) float64 {
			client, q := must(l.Client(c.member)), c.query(l)
			return mean(func() {
				if got := len(l.page(client, q).Items); got != c.want {
					l.b.Fatalf("the first page of %s has %d entries, want %d", c.name, got, c.want)
				}
			})
		}), 2)
	}
	compare("counts by kind over the whole log, ms,", func(l *ledger) float64 {
		return mean(func() {
			if c := must(l.client.Counts(l.b.Context(), api.Query{}, api.Grouping{By: "kind"})); c.Count != c.Size-1 {
				l.b.Fatalf("factory counts %d of %d entries, and only carrier's batch is hidden from it", c.Count, c.Size)
			}
		})
	})
}

func (l *ledger) page(client *api.Client, q api.Query) *api.EntryPage {
	return must(client.Page(l.b.Context(), q, pageSize))
}

// mean returns the milliseconds that a request takes, once a first has opened the connection.
func mean(request func()) float64 {
	const repeats = 20
	request()
	start := time.Now()
	for range repeats {
		request()
	}
	return millis(start) / repeats
}
