package api_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func TestFalseAgreements(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	factory, recycler := ledgertest.Client(t, ledger, "factory"), ledgertest.Client(t, ledger, "recycler")
	fair := contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{"carrier", "recycler"}, Purpose: "planning", DurationSeconds: 3600, Approval: true}
	foul := fair
	foul.Purpose = "resale"
	offer, other := must(factory.Offer(ctx, fair)), must(factory.Offer(ctx, foul))
	open, countered := must(recycler.Agreement(ctx, offer)), must(recycler.Counter(ctx, offer, foul))
	requested := must(recycler.Accept(ctx, other, foul, 0))

	for name, c := range map[string]struct {
		truth *contracts.Agreement
		alter func(*contracts.Agreement)
	}{
		"other terms":                    {open, func(a *contracts.Agreement) { a.Terms = foul }},
		"another offer's statement":      {open, func(a *contracts.Agreement) { a.Terms, a.Pending.Index = foul, other }},
		"an offer as a branch":           {open, func(a *contracts.Agreement) { a.Terms, a.Pending.Index, a.Offer = foul, other, other }},
		"an amendment to an offer":       {open, func(a *contracts.Agreement) { a.Terms, a.Pending.Amendment = foul, &fair }},
		"a counter-offer as a first one": {countered, func(a *contracts.Agreement) { a.Offer = 0 }},
		"a branch of another offer":      {requested, func(a *contracts.Agreement) { a.Terms, a.Pending.Index, a.Offer = fair, offer, offer }},
	} {
		if err := factory.ProveTerms(ctx, c.truth); err != nil {
			t.Errorf("%s, before the lie: %v", name, err)
		}
		told := *c.truth
		told.Pending = new(*told.Pending)
		if c.alter(&told); !errors.Is(recycler.ProveTerms(ctx, &told), api.ErrUnavailable) {
			t.Errorf("%s was not found out", name)
		}
	}

	grafted := *requested
	grafted.Offer = offer
	lied := dial(t, ledger, ledger.Admin("recycler"), front(t, ledger, func(w http.ResponseWriter, r *http.Request, truth func() []byte) {
		switch r.URL.Path {
		case "/v1/agreements":
			says(200, `{"items":[%s]}`, must(strictjson.Marshal(grafted)))(w, r, truth)
		case "/v1/agreements/1":
			says(200, "%s", must(strictjson.Marshal(open)))(w, r, truth)
		default:
			_, _ = w.Write(truth())
		}
	}))
	if _, err := lied.Agreement(ctx, 1); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("an answer with another id: %v", err)
	}
	if _, err := lied.Answer(ctx, offer, "recycler"); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("the answer to another offer: %v", err)
	}
	if got := must(lied.Answer(ctx, other, "carrier")); got != nil {
		t.Errorf("another member's answer: %+v", got)
	}
}
