package agent

import (
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func TestOnlyAWholeDeliveryEarnsStars(t *testing.T) {
	for billed, stars := range map[uint64]int{1: 0, 99: 0, 100: 5} {
		if v := judgeCount(billed, 100); v.supplier != stars || v.requester != 5 {
			t.Errorf("%d of 100: %+v", billed, v)
		}
	}
}

func TestAStatementLapsesByTheAgentsClock(t *testing.T) {
	key, err := pki.GenerateKey("EdDSA")
	if err != nil {
		t.Fatal(err)
	}
	signer, err := pki.NewSigner(key)
	if err != nil {
		t.Fatal(err)
	}
	for _, left := range []time.Duration{time.Hour, -time.Hour} {
		statement, err := contracts.Sign(signer, "dev/ledger", contracts.Withdraw{Agreement: 7}, time.Now().Add(left))
		if err != nil || hasExpired(statement) != (left < 0) {
			t.Errorf("with %v left: expired is %v (%v)", left, hasExpired(statement), err)
		}
	}
}
