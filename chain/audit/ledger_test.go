package audit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

const markup = `factory/bins/<script>alert("x")<script>`

// A live ledger has a real node. Its log holds an agreement, a key that was revoked,
// ten signed messages, and then batches of a hundred entries up to about 850.
type live struct {
	*networks.Local
	agreement uint64
	// batches are the indexes of the batches' statements.
	batches []uint64
}

func TestOnARealLedger(t *testing.T) {
	l := &live{Local: ledgertest.Start(t, 1)}
	ctx, factory := t.Context(), l.as(t, "factory")
	terms := contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{"recycler"}, Purpose: "<b>planning</b>", DurationSeconds: 3600}
	l.agreement = must(factory.Offer(ctx, terms))
	must(l.as(t, "recycler").Accept(ctx, l.agreement, terms, 0))
	press, run := must(pki.NewSigner(must(pki.GenerateKey("")))), pki.NewRunID()
	must(factory.RegisterKey(ctx, "factory/press", press))
	var signed []entry.Claim
	for i := range uint64(10) {
		body := must(press.SignMessage(pki.MessageHeader{Topic: markup, Run: run, Seq: i + 1, Agreement: l.agreement}, []byte("full")))
		signed = append(signed, entry.Sighting(markup, body, "", time.Now()))
	}
	must(factory.Log(ctx, signed...))
	must(factory.RevokeKey(ctx, press.ID(), "sold\u200b"))
	for batch := range 8 {
		var claims []entry.Claim
		for i := range 99 {
			claims = append(claims, entry.Sighting(fmt.Sprint("factory/press/", i%3), fmt.Append(nil, batch, i), "", time.Now()))
		}
		l.batches = append(l.batches, must(factory.Log(ctx, claims...))[0]-1)
	}
	t.Run("export", l.testExport)
	t.Run("files", l.testFiles)
}

func (l *live) as(t *testing.T, member string) *api.Client {
	return ledgertest.Client(t, l.Local, member)
}
