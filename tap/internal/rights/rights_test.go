package rights

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// countingLedger has agreement 1 and contract 2, which both let the carrier publish.
type countingLedger struct {
	agreement     contracts.Agreement
	asked, proofs int
}

func (l *countingLedger) Agreement(_ context.Context, id uint64) (*contracts.Agreement, error) {
	if l.asked++; id != 1 {
		return nil, api.ErrNotFound
	}
	return new(l.agreement), nil
}

func (l *countingLedger) ProveTerms(context.Context, *contracts.Agreement) error {
	l.proofs++
	return nil
}

func (*countingLedger) ContractGrants(context.Context) (*api.ContractGrants, error) {
	until := time.Now().Add(time.Minute)
	return &api.ContractGrants{Grants: []contracts.ContractGrant{
		{Contract: 2, Member: "carrier", Action: contracts.GrantWrite, Topic: "factory/gate", Until: until},
		{Contract: 2, Member: "carrier", Action: contracts.GrantRead, Topic: "factory/#", Until: until},
	}}, nil
}

func newLedger() *countingLedger {
	return &countingLedger{agreement: contracts.Agreement{ID: 1, Version: 1, Provider: "factory", Consumer: "carrier",
		Expires: time.Now().Add(time.Minute), Terms: contracts.Terms{Topics: []string{"factory/gate"}, Publish: true}}}
}

func TestWhatADealRefuses(t *testing.T) {
	cache := NewCache(newLedger())
	for _, c := range []struct {
		id            uint64
		member, topic string
		later         time.Duration
		says          string
	}{
		{1, "carrier", "factory/gate", 0, ""},
		{1, "recycler", "factory/gate", 0, "do not let"},
		{1, "carrier", "factory/oven", 0, "do not let"},
		{1, "carrier", "factory/gate", time.Hour, "expired"},
		{2, "carrier", "factory/gate", 0, ""},
		{2, "recycler", "factory/gate", 0, "does not let"},
		{2, "carrier", "factory/oven", 0, "does not let"},
		{2, "carrier", "factory/gate", time.Hour, "does not let"},
		{3, "carrier", "factory/gate", 0, "can see no"},
	} {
		deal, err := cache.Fetch(t.Context(), c.id)
		if why := deal.Refuses(c.member, c.topic, time.Now().Add(c.later)); err != nil || (why == "") != (c.says == "") || !strings.Contains(why, c.says) {
			t.Errorf("%+v: got %q, %v", c, why, err)
		}
	}
}

func TestFreshnessAndRationing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger := newLedger()
		cache := NewCache(ledger)
		lets := func(d Deal) bool { return d.Refuses("carrier", "factory/gate", time.Now()) == "" }
		expect := func(after time.Duration, want bool, asked int) {
			t.Helper()
			time.Sleep(after)
			if d, err := cache.Deal(t.Context(), 1, time.Now(), lets); err != nil || lets(d) != want || ledger.asked != asked || ledger.proofs != 1 {
				t.Fatalf("got %v, %v, after %d questions and %d proofs", lets(d), err, ledger.asked, ledger.proofs)
			}
		}
		expect(0, true, 1)
		ledger.agreement.SuspendedBy = []string{"factory"}
		expect(MaxAge/2, true, 1)
		expect(MaxAge/2, false, 2)
		ledger.agreement.SuspendedBy = nil
		expect(time.Millisecond, true, 3)

		time.Sleep(MaxAge)
		for id := range uint64(2 * RefusalBurst) {
			if _, err := cache.Deal(t.Context(), 100+id, time.Now(), lets); errors.Is(err, ErrThrottled) != (id >= RefusalBurst) {
				t.Fatalf("invented id %d: %v", id, err)
			}
		}
		expect(0, true, 4+RefusalBurst)
	})
}
