package server_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func binTerms(to ...string) contracts.Terms {
	return contracts.Terms{Topics: []string{"factory/bins/#"}, To: to, Purpose: "planning", DurationSeconds: 3600}
}

func listed(t *testing.T, c *api.Client, party string) (ids []uint64) {
	for a, err := range c.Agreements(t.Context(), party) {
		ids = append(ids, must(a, err).ID)
	}
	return ids
}

func TestWhoSeesAnAgreement(t *testing.T) {
	r := newRig(t)
	ctx, factory, recycler, carrier := t.Context(), r.as("factory"), r.as("recycler"), r.as("carrier")
	terms := binTerms("carrier", "recycler")
	terms.Observer, terms.Rules = "factory", strictjson.Raw(`{"if": "a<b & c", "big": 12345678901234567890.10}`)
	offer := must(factory.Offer(ctx, terms))
	// The terms keep their hash on their way through a node's JSON.
	a := must(recycler.Accept(ctx, offer, must(recycler.Agreement(ctx, offer)).Terms, 0))
	delivery := seen("factory/bins/1", nil)
	delivery.Agreement, delivery.Number = a.ID, 1
	delivered := r.log(factory, delivery)[0]

	for member, want := range map[string][]uint64{"factory": {offer, a.ID}, "recycler": {offer, a.ID}, "auditor": {offer, a.ID}, "carrier": {offer}} {
		c := r.as(member)
		if got := listed(t, c, ""); !slices.Equal(got, want) {
			t.Errorf("%s lists %v, want %v", member, got, want)
		}
		must(c.ReceiptAt(ctx, offer))
		for _, index := range []uint64{a.Entry, delivered} {
			if _, err := c.ReceiptAt(ctx, index); (err == nil) != (member != "carrier") {
				t.Errorf("%s asks for entry %d: %v", member, index, err)
			}
		}
		if accounts := must(c.Accounts(ctx)); (len(accounts) > 1) != (member == "auditor") {
			t.Errorf("%s sees the accounts %v", member, accounts)
		}
	}
	if _, err := carrier.ReceiptAt(ctx, a.ID); err == nil {
		t.Error("a rival can read the acceptance of an open offer")
	}
	if _, err := carrier.Books(ctx, a.ID); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("a rival asks for the books: %v", err)
	}
	if got := listed(t, factory, "carrier"); !slices.Equal(got, []uint64{offer}) {
		t.Errorf("those that concern carrier: %v", got)
	}

	signed := must(recycler.Books(ctx, a.ID)).Versions[0]
	must(recycler.AgreementReceipt(ctx, a.ID, signed))
	signed.Terms.Purpose = "resale"
	if _, err := recycler.AgreementReceipt(ctx, a.ID, signed); err == nil {
		t.Error("the receipt proved other terms")
	}
}

func TestAgreementChangesArePushed(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	factory, recycler, changes := r.as("factory"), r.as("recycler"), make(chan api.KeyChange, 1000)
	go func() {
		defer close(changes)
		_ = recycler.WatchAgreements(ctx, func(c api.KeyChange) { changes <- c })
	}()
	defer func() {
		cancel()
		for range changes {
		}
	}()
	<-changes
	hidden := must(factory.Offer(ctx, binTerms("carrier")))
	terms := binTerms("recycler")
	terms.Once, terms.Unsigned, terms.Observer = true, true, "factory"
	id := must(factory.Offer(ctx, terms))
	await := func(want contracts.AgreementState) {
		t.Helper()
		for c := range changes {
			if c.All || slices.Contains(c.Agreements, hidden) {
				t.Fatalf("got %+v", c)
			}
			if slices.Contains(c.Agreements, id) && must(recycler.Agreement(ctx, id)).StateAt(r.Node(0).Now()) == want {
				return
			}
		}
		t.Fatalf("never told that it is %s", want)
	}
	await(contracts.AgreementOffered)
	must(recycler.Accept(ctx, id, terms, 0))
	await(contracts.AgreementActive)
	delivery := seen("factory/bins/1", nil)
	delivery.Agreement, delivery.Number, delivery.Seen = id, 1, r.Node(0).Now()
	r.log(factory, delivery)
	await(contracts.AgreementExhausted)
}

func TestManyAgreementsAtOnce(t *testing.T) {
	r := newRig(t)
	ctx, terms := t.Context(), binTerms("recycler")
	var offers, acceptances []contracts.Body
	for range 520 {
		offers = append(offers, contracts.Offer{Terms: terms})
	}
	var want []uint64
	for _, ack := range must(r.as("factory").SubmitAll(ctx, offers)) {
		want, acceptances = append(want, ack.Index), append(acceptances, contracts.Accept{Agreement: ack.Index, Hash: terms.Hash()})
	}
	must(r.as("recycler").SubmitAll(ctx, acceptances))
	slices.Sort(want)
	if got := listed(t, r.as("recycler"), "factory"); !slices.Equal(got, want) {
		t.Errorf("the pages hold %d agreements, want %d", len(got), len(want))
	}
	_, err := r.as("recycler").SubmitAll(ctx, acceptances[:1])
	if refusal, _ := errors.AsType[*contracts.Refusal](err); refusal == nil || refusal.Code != contracts.CodeNothingPending {
		t.Errorf("accepting again: %v", err)
	}
}
