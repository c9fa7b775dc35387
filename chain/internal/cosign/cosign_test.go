package cosign

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"testing"

	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type fixture struct {
	*Collector
	signers   *checkpoint.Signers
	cosigners []checkpoint.Signer
}

func tree(size uint64) checkpoint.Tree {
	return checkpoint.Tree{Ledger: "test", Size: size, Root: [32]byte{byte(size)}}
}

// newFixture is the first of four validators, and has committed a tree of size 10.
func newFixture() *fixture {
	f := new(fixture)
	var roster entry.Roster
	var logSigner checkpoint.Signer
	for i := range 4 {
		var public [4]entry.NodeKey
		var private [4]ed25519.PrivateKey
		for k := range 4 {
			key, secret, _ := ed25519.GenerateKey(nil)
			public[k], private[k] = entry.NodeKey(key), secret
		}
		name := fmt.Sprint("v", i)
		roster = append(roster, entry.Node{Name: name, Member: name, Validator: true, CheckpointKey: public[0], LogKey: public[1], PeerKey: public[2], ConsensusKey: public[3]})
		f.cosigners = append(f.cosigners, must(checkpoint.NewCosigner(name, private[0])))
		logSigner = must(checkpoint.NewLogSigner("test", private[1]))
	}
	f.signers = must(checkpoint.NewSigners("test", roster))
	f.Collector = New(Config{
		LogSigner: logSigner, Advanced: func(Certified) {},
		Past: func(size uint64) (checkpoint.Tree, *checkpoint.Signers, error) { return tree(size), f.signers, nil },
	})
	must(f.Committed(tree(10), f.signers, &f.cosigners[0]))
	return f
}

func (f *fixture) note(t checkpoint.Tree, by ...int) []byte {
	var signatures []note.Signature
	for _, i := range by {
		signatures = append(signatures, must(f.cosigners[i].Sign(t)))
	}
	return t.Note(signatures...)
}

func TestQuorumIsOfDistinctValidators(t *testing.T) {
	f := newFixture()
	must(0, errors.Join(f.Receive("v1", f.note(tree(10), 1, 1, 0)), f.Receive("v2", f.note(tree(10), 1))))
	if f.Best().Size != 0 {
		t.Fatal("two validators certified a tree")
	}
	must(0, f.Receive("v1", f.note(tree(10), 2)))
	if got, _, err := f.signers.Open(f.Best().Note); err != nil || got != tree(10) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestNothingIsCertifiedBeforeItIsCommitted(t *testing.T) {
	f := newFixture()
	for size := range uint64(3 * maxEarly) {
		must(0, f.Receive("v1", f.note(tree(11+size), 1, 2, 3)))
	}
	if f.Best().Size != 0 || len(f.early["v1"]) != maxEarly {
		t.Fatalf("certified %d, holding %d notes", f.Best().Size, len(f.early["v1"]))
	}
	must(f.Committed(tree(12), f.signers, nil))
	if f.Best().Size != 12 {
		t.Fatalf("certified %d after committing 12", f.Best().Size)
	}
}

func TestLiesAreBlamedOnThePeer(t *testing.T) {
	f := newFixture()
	fork := tree(10)
	fork.Root[31] = 1
	if _, ok := errors.AsType[*ForkError](f.Receive("v1", f.note(fork, 1, 2, 3))); !ok {
		t.Error("another root for a committed size was let pass")
	}
	moved := tree(10).Note(must(f.cosigners[1].Sign(fork)), must(f.cosigners[2].Sign(fork)))
	if f.Receive("v1", moved) == nil || f.Receive("v1", []byte("garbage")) == nil || f.Best().Size != 0 {
		t.Error("false signatures were let pass")
	}
}
