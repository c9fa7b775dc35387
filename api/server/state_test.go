package server_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// standings sums up carrier, its lorry and its agreements.
func standings(s *api.State) string {
	all := []string{string(s.Members[0].Status)}
	for _, subject := range s.Subjects {
		all = append(all, subject.Roles...)
	}
	for _, k := range s.Keys {
		if all = append(all, k.Standing); !k.CompromisedSince.IsZero() {
			all = append(all, "(stolen)")
		}
	}
	for _, a := range s.Agreements {
		all = append(all, fmt.Sprintf("%s v%d %v", a.State, a.Version, a.InForce))
	}
	return strings.Join(all, " ")
}

func TestThePastStaysAsItWas(t *testing.T) {
	r := newRig(t)
	ctx, factory, carrier, auditor := t.Context(), r.as("factory"), r.as("carrier"), r.as("auditor")
	wants := map[uint64]string{}
	mark := func(want string) uint64 {
		wants[r.size()-1] = want
		return r.size() - 1
	}
	submit := func(c *api.Client, body contracts.Body) { must(c.Submit(ctx, body)) }

	mark("active")
	lorry := r.register("carrier", "lorry")
	mark("active good")
	terms := binTerms("carrier")
	terms.Observer, terms.Quota, terms.Unsigned = "factory", 1, true
	id := must(factory.Offer(ctx, terms))
	mark("active good offered v0 false")
	must(carrier.Accept(ctx, id, terms, 0))
	signedAt := mark("active good active v1 true")
	delivery := seen("factory/bins/1", nil)
	delivery.Agreement, delivery.Number = id, 1
	r.log(factory, delivery)
	mark("active good exhausted v1 false")
	submit(factory, contracts.TopUp{Agreement: id, Messages: 5})
	submit(carrier, contracts.SetSubject{Subject: "carrier/lorry", Roles: []string{"driver"}})
	mark("active driver good active v1 true")
	r.pass(contracts.Change{Suspend: "carrier"})
	mark("suspended driver suspended active v1 false")
	r.pass(contracts.Change{Reinstate: "carrier"})
	stolen := r.Node(0).Status().LedgerTime
	mark("active driver good (stolen) active v1 true")
	submit(factory, contracts.Suspend{Agreement: id})
	submit(carrier, contracts.RevokeKey{Key: lorry.ID(), CompromisedSince: stolen})
	last := mark("active driver revoked (stolen) suspended v1 false")

	for index, want := range wants {
		s := must(auditor.StateAt(ctx, api.Moment{Index: &index}, "carrier/lorry"))
		if got := standings(s); got != want || s.Size != index+1 {
			t.Errorf("after entry %d: got %q at size %d, want %q", index, got, s.Size, want)
		}
		if got := standings(must(auditor.StateAt(ctx, api.Moment{Time: s.Time}, "carrier/lorry"))); got != want {
			t.Errorf("at the time of entry %d: got %q, want %q", index, got, want)
		}
	}
	if got := standings(must(carrier.StateAt(ctx, api.Moment{}, "carrier/lorry"))); got != wants[last] {
		t.Errorf("now: %q", got)
	}
	if s := must(carrier.StateAt(ctx, api.Moment{Index: &signedAt}, "")); len(s.Members) != 4 || len(s.Keys) != 5 || s.Agreements[0].Topics[0] != "factory/bins/#" {
		t.Errorf("the whole state is %+v", s)
	}
	if s := must(r.as("recycler").StateAt(ctx, api.Moment{Index: &signedAt}, "")); len(s.Agreements) > 0 {
		t.Errorf("a stranger sees %+v", s.Agreements)
	}
	if s := must(auditor.StateAt(ctx, api.Moment{Time: time.Now().AddDate(-1, 0, 0)}, "")); s.Size != 0 || len(s.Members) > 0 {
		t.Errorf("before the founding: %+v", s)
	}
	if _, err := auditor.StateAt(ctx, api.Moment{Index: new(last + 1)}, ""); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("beyond the log: %v", err)
	}
}
