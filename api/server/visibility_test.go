package server_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// A delivery is the one entry that is shown to members which it does not name, and the
// right to it differs between the subjects of one member.
func TestEveryRouteAgreesOnWhoSeesADelivery(t *testing.T) {
	r := newRig(t)
	ctx, factory := t.Context(), r.as("factory")
	press, meter := r.register("factory", "press"), r.register("carrier", "meter")
	terms := binTerms("recycler")
	terms.Observer = "carrier/meter"
	id := must(factory.Offer(ctx, terms))
	must(r.as("recycler").Accept(ctx, id, terms, 0))
	deliver := func(seq uint64, agreement uint64) uint64 {
		header := pki.MessageHeader{Topic: "factory/bins/1", Run: pki.NewRunID(), Seq: seq, Agreement: agreement}
		return r.log(factory, seen(header.Topic, must(press.SignMessage(header, []byte("full")))))[0]
	}
	delivery := deliver(1, id)
	deliver(2, 0) // on the same topic, under no agreement

	callers := map[string]struct {
		*api.Client
		// messages is how many of the two it may see.
		messages int
	}{
		"the provider":                 {factory, 2},
		"an auditor":                   {r.as("auditor"), 2},
		"the consumer":                 {r.as("recycler"), 1},
		"the consumer's device":        {r.with(r.register("recycler", "lab")), 1},
		"the observer":                 {r.with(meter), 1},
		"the observer's admin":         {r.as("carrier"), 1},
		"the observer's fellow":        {r.with(r.register("carrier", "lorry")), 0},
		"the auditor's unroled device": {r.with(r.register("auditor", "clerk")), 0},
	}
	check := func(t *testing.T) {
		for name, c := range callers {
			for route, got := range messagesShown(t, c.Client, delivery, r.size()) {
				if got != c.messages {
					t.Errorf("%s is shown %d messages by %s, want %d", name, got, route, c.messages)
				}
			}
			for route, got := range agreementShown(t, c.Client, id) {
				if got != (c.messages > 0) {
					t.Errorf("%s is shown the agreement by %s: %v", name, route, got)
				}
			}
		}
	}
	t.Run("among few agreements", check)

	// A search no longer goes by each of so many.
	var offers []contracts.Body
	for i := range 70 {
		other := binTerms("carrier", "recycler", "auditor")
		other.Purpose = fmt.Sprint("purpose ", i)
		offers = append(offers, contracts.Offer{Terms: other})
	}
	must(factory.SubmitAll(ctx, offers))
	t.Run("among many", check)
}

// messagesShown returns how many messages each route lets the caller know of.
func messagesShown(t *testing.T, c *api.Client, first, size uint64) map[string]int {
	ctx, q := t.Context(), api.Query{Kinds: []string{api.KindMessage}}
	shown := map[string]int{
		"a list":          len(query(t, c, q)),
		"a list by topic": len(query(t, c, api.Query{Topic: "factory/bins/1", Newest: true})),
		"a count":         int(must(c.Counts(ctx, q, api.Grouping{})).Count),
		"counts by topic": int(must(c.Counts(ctx, q, api.Grouping{By: "topic"})).By["factory/bins/1"]),
		"gaps":            len(must(c.Gaps(ctx, api.Filter{}))),
		"a comparison":    len(must(c.Compare(ctx, "factory", "recycler", api.Filter{})).A.Examples),
		"receipts":        0,
		"the stream":      0,
	}
	for _, index := range []uint64{first, first + 2} {
		if _, err := c.ReceiptAt(ctx, index); err == nil {
			shown["receipts"]++
		}
	}
	// The log ends with an entry that all may see.
	for e, err := range c.Follow(ctx, api.Query{From: first}) {
		if must(e, err).Kind == api.KindMessage {
			shown["the stream"]++
		}
		if e.Index == size-1 {
			break
		}
	}
	return shown
}

func agreementShown(t *testing.T, c *api.Client, id uint64) map[string]bool {
	ctx := t.Context()
	_, unfound := c.Agreement(ctx, id)
	_, noBooks := c.Books(ctx, id)
	kinds := must(c.Counts(ctx, api.Query{Agreement: id}, api.Grouping{By: "kind"})).By
	entries := strings.Join(slices.Sorted(maps.Keys(kinds)), " ")
	if entries != "" && entries != "agreement message statement" {
		t.Errorf("only some of the agreement's entries are counted: %v", kinds)
	}
	return map[string]bool{
		"its id":      unfound == nil,
		"its books":   noBooks == nil,
		"the list":    slices.Contains(listed(t, c, ""), id),
		"its entries": entries != "",
		"the state": slices.ContainsFunc(must(c.StateAt(ctx, api.Moment{}, "")).Agreements,
			func(a api.PastAgreement) bool { return a.ID == id }),
	}
}
