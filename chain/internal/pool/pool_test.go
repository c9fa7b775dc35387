package pool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var signer = must(pki.NewSigner(must(pki.GenerateKey("EdDSA"))))

func sign(body contracts.Body) string {
	return must(contracts.Sign(signer, "ledger", body, time.Now()))
}

func write(subject string) *contracts.Tx {
	return must(contracts.ParseTx(sign(contracts.SetSubject{Subject: subject}), nil))
}

func names(txs [][]byte) (subjects []string) {
	for _, encoded := range txs {
		subjects = append(subjects, must(contracts.DecodeTx(encoded)).Body().(contracts.SetSubject).Subject)
	}
	return subjects
}

func TestFloodDelaysOnlyItsOwnMember(t *testing.T) {
	p := New()
	var err error
	for i := 0; err == nil; i++ {
		_, _, err = p.Add(write(fmt.Sprint("loud/", i)), "loud")
	}
	if !errors.Is(err, ErrFull) || p.Weight() > memberShare {
		t.Fatalf("the flood holds %d bytes: %v", p.Weight(), err)
	}
	if _, added, err := p.Add(write("quiet/0"), "quiet"); !added {
		t.Fatal(err)
	}
	if got := fmt.Sprint(names(p.Take(false, 3, 1<<20))); got != "[loud/0 quiet/0 loud/1]" {
		t.Errorf("the block is %s", got)
	}
	if got := fmt.Sprint(names(p.Take(false, 3, 1))); got != "[quiet/0]" {
		t.Errorf("the next block, with room for one, is %s", got)
	}
}

func TestOnlyTheSealIsOfferedWhileOneIsAwaited(t *testing.T) {
	p := New()
	_, _, _ = p.Add(write("a/b"), "a")
	if p.Has(true) || p.Take(true, 9, 99) != nil {
		t.Fatal("a write was offered in place of a seal")
	}
	first, _, _ := p.Add(contracts.SealTx([]byte("seal")), "")
	if second, added, _ := p.Add(contracts.SealTx([]byte("another")), ""); added || second != first {
		t.Error("a second seal was queued")
	}
	if got := p.Take(true, 9, 99); len(got) != 1 || string(got[0]) != string(first.Bytes) {
		t.Errorf("the block is %s", got)
	}
}

func TestDecisionReachesEveryWaiterOnce(t *testing.T) {
	p, statement := New(), sign(contracts.LogBatch{Spool: rand.Text(), Number: 1, Count: 1})
	first, _, _ := p.Add(must(contracts.ParseTx(statement, []byte("packed one way"))), "a")
	twin, added, _ := p.Add(must(contracts.ParseTx(statement, []byte("packed another"))), "a")
	later := time.Now().Add(firstPause)
	if added || len(p.Overdue(later)) != 1 || len(p.Overdue(later)) != 0 {
		t.Fatal("a twin was queued, or the write is not overdue exactly once")
	}
	p.Decide(first, 7, nil)
	p.Decide(twin, 8, ErrFull)
	<-twin.Decided()
	if index, err := twin.Result(); index != 7 || err != nil || p.Has(false) || p.Weight() != 0 {
		t.Errorf("got %d, %v, with %d bytes left", index, err, p.Weight())
	}
}
