package pool

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func anyTx(t *testing.T) *contracts.Tx {
	key, err := pki.GenerateKey("EdDSA")
	signer, err2 := pki.NewSigner(key)
	statement, err3 := contracts.Sign(signer, "ledger", contracts.SetSubject{Subject: "a/b"}, time.Now())
	tx, err4 := contracts.ParseTx(statement, nil)
	if err := errors.Join(err, err2, err3, err4); err != nil {
		t.Fatal(err)
	}
	return tx
}

func TestFloodDelaysOnlyItsOwnMember(t *testing.T) {
	p, tx := New(), anyTx(t)
	var err error
	for i := 0; err == nil; i++ {
		_, _, err = p.Add(tx, fmt.Appendf(nil, "flood %d", i), "loud")
	}
	if !errors.Is(err, ErrFull) || p.Weight() > memberShare {
		t.Fatalf("the flood holds %d bytes: %v", p.Weight(), err)
	}
	if _, added, err := p.Add(tx, []byte("quiet"), "quiet"); !added {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%s", p.Take(false, 3, 1<<20)); got != "[flood 0 quiet flood 1]" {
		t.Errorf("the block is %s", got)
	}
	if got := fmt.Sprintf("%s", p.Take(false, 3, 1)); got != "[quiet]" {
		t.Errorf("the next block, with room for one, is %s", got)
	}
}

func TestOnlyTheSealIsOfferedWhileOneIsAwaited(t *testing.T) {
	p := New()
	_, _, _ = p.Add(anyTx(t), []byte("write"), "a")
	if p.Has(true) || p.Take(true, 9, 99) != nil {
		t.Fatal("a write was offered in place of a seal")
	}
	first, _, _ := p.Add(contracts.SealTx(nil), []byte("seal"), "")
	if second, added, _ := p.Add(contracts.SealTx(nil), []byte("another"), ""); added || second != first {
		t.Error("a second seal was queued")
	}
	if got := fmt.Sprintf("%s", p.Take(true, 9, 99)); got != "[seal]" {
		t.Errorf("the block is %s", got)
	}
}

func TestDecisionReachesEveryWaiterOnce(t *testing.T) {
	p, tx := New(), anyTx(t)
	first, _, _ := p.Add(tx, []byte("write"), "a")
	twin, added, _ := p.Add(tx, []byte("write"), "a")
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
