package chain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"
	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/pki"
)

func TestWritesNeedThreeOfFourValidators(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	acknowledged := map[uint64]string{c.log(3, "all up"): "all up"}

	c.stop(3)
	for _, body := range []string{"a", "b", "c", "d", "e"} { // each validator's turn to propose comes round
		acknowledged[c.log(0, body)] = body
	}

	c.stop(2)
	late := batchOf(c.trust.Ledger(), "m0", sighting("two down"))
	before := must(c.node(0).Checkpoint()).Size
	_, err := c.node(0).Submit(t.Context(), late)
	q, ok := errors.AsType[*NoQuorumError](err)
	if !ok || !slices.Equal(q.Missing, []string{"m2", "m3"}) || !strings.Contains(err.Error(), "2 of 4 are taking part and it takes 3") {
		t.Fatalf("with two down: %v", err)
	}
	if size := c.node(0).log.Head().Size; size != before || c.node(0).Status().Ready {
		t.Fatalf("with two down the log went from %d to %d entries, or the node is ready", before, size)
	}
	c.holds(0, acknowledged)

	c.start(2)
	c.start(3)
	acknowledged[c.accept(1, late)+1] = "two down"
	c.agree(0, 1, 2, 3)
	c.holds(3, acknowledged)
}

// A large batch waits for its node's turn, and its block is relayed late. Here
// two of the nodes can reach each other only through the rest.
func TestLargeBatchesCrossAnIncompleteMesh(t *testing.T) {
	t.Parallel()
	c := found(t, 4)
	for i := range 4 {
		cfg := c.config(i)
		if i < 2 {
			cfg.Peers = map[string]string{c.roster[1-i].Name: freeAddress()}
		}
		c.startWith(i, cfg)
	}
	acknowledged := map[uint64]string{}
	for i := range 4 {
		var claims []entry.Claim
		body := fmt.Sprint("through ", i)
		for j := range 4000 {
			claims = append(claims, sighting(fmt.Sprint(body, j)))
		}
		tx := batchOf(c.trust.Ledger(), "m0", append(claims, sighting(body))...)
		if len(tx.Bytes()) <= 2*mesh.SmallTransaction {
			t.Fatal("the batch is not large")
		}
		acknowledged[c.accept(i, tx)+4001] = body
	}
	c.agree(0, 1, 2, 3)
	c.holds(1, acknowledged)
	if connected(c.node(0), "m1") {
		t.Error("the mesh was complete")
	}
}

func TestRepeatsAreLoggedOnce(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	tx := batchOf(c.trust.Ledger(), "m1", sighting("once"))
	indexes := make(chan uint64)
	for i := range 4 {
		go func() { indexes <- must(insist(t.Context(), c.node(i), must(contracts.DecodeTx(tx.Bytes())))) }()
	}
	first := <-indexes
	for range 3 {
		if index := <-indexes; index != first {
			t.Errorf("one write was acknowledged as both %d and %d", first, index)
		}
	}
	if again := c.accept(2, tx); again != first {
		t.Errorf("sent again it is %d, not %d", again, first)
	}
	c.holds(0, map[uint64]string{first + 1: "once"})
}

func TestKeyThatExpiresWhileIdleIsFoundExpired(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	n, sensor := c.node(0), must(pki.NewSigner(must(pki.GenerateKey("EdDSA"))))
	notAfter := time.Now().Add(4 * time.Second).Truncate(time.Second)
	c.accept(0, statement(c.trust.Ledger(), admin("m0"), contracts.RegisterKey{
		Subject: "m0/sensor", Key: sensor.Public(), NotAfter: notAfter,
		Proof: must(contracts.ProvePossession(sensor, c.trust.Ledger(), "m0/sensor")),
	}, nil))
	eventually(t, "the key has expired", func() bool { return time.Since(notAfter) > staleness })
	idle := n.Status()

	signed := must(sensor.SignMessage(pki.MessageHeader{Topic: "m0/readings", Run: pki.NewRunID(), Seq: 1}, []byte("21.5")))
	v := receipt.Verify(receipt.Message{Body: signed}, must(n.Receipt(c.log(0, string(signed)))), c.trust)
	if v.Code != receipt.KeyExpired {
		t.Errorf("the ledger was idle since %s; the verdict is: %s", idle.LedgerTime, v.Reason)
	}
}

func TestIdleLedgerRenewsItsCheckpointAndMakesNoBlocks(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	n := c.node(0)
	c.log(0, "last")
	eventually(t, "the block that states the new root is committed", func() bool {
		head := n.log.Head()
		return positionOf(head).sizeBefore == head.Size
	})
	before := n.Status()
	eventually(t, "the checkpoint is renewed twice", func() bool {
		return n.Status().Checkpoint.Time.Sub(before.Checkpoint.Time) >= 2*heartbeat
	})
	if after := n.Status(); after.Height != before.Height || after.Size != before.Size {
		t.Errorf("an idle ledger went from %+v to %+v", before, after)
	}
}

func TestFaultyBlockChangesNothing(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	n, ledger := c.node(0), c.trust.Ledger()
	logged := batchOf(ledger, "m0", sighting("logged"))
	c.accept(0, logged)
	if err := n.stopEngine(); err != nil {
		t.Fatal(err)
	}
	good := batchOf(ledger, "m0", sighting("x"), sighting("y")).Bytes()
	revoke := contracts.RevokeKey{Key: admin("m0").ID()}
	txs := [][]byte{
		nil, {0}, {1}, {2}, []byte("garbage"), logged.Bytes(),
		statement(ledger, admin("stranger"), revoke, nil).Bytes(),
		statement("test/"+strings.Repeat("0", 64), admin("m0"), revoke, nil).Bytes(),
		must(contracts.ParseTx(must(contracts.Sign(admin("m0"), ledger, revoke, time.Now().Add(-time.Minute))), nil)).Bytes(),
		contracts.SealTx(must(n.Checkpoint()).Note).Bytes(),
	}
	for i := range good {
		damaged := slices.Clone(good)
		damaged[i] ^= 0x10
		txs = append(txs, good[:i], damaged)
	}
	a, before := newApp(n), n.log.Head()
	res, err := a.FinalizeBlock(t.Context(), &abci.RequestFinalizeBlock{Txs: txs, Height: positionOf(before).height + 1, Time: time.Now()})
	a.draft.Discard()
	if err != nil || len(res.TxResults) != len(txs) || !slices.Equal(res.AppHash, before.Root[:]) {
		t.Fatalf("a block of bad transactions changed the log, or failed: %v", err)
	}
	res = must(a.FinalizeBlock(t.Context(), &abci.RequestFinalizeBlock{Txs: append(txs, good), Time: time.Now()}))
	defer a.draft.Discard()
	if grown := a.draft.Size() - before.Size; grown != 3 || slices.Equal(res.AppHash, before.Root[:]) {
		t.Errorf("the good batch among them logged %d entries, not 3", grown)
	}
}

func TestStaleBlockIsRefusedOnce(t *testing.T) {
	t.Parallel()
	n := running(t, 1).node(0)
	must(0, n.stopEngine())
	a, voted := newApp(n), strings.Repeat("v", 32)
	must(0, n.signer.SignVote("chain", &cmtproto.Vote{Type: cmtproto.PrevoteType, Height: 99, BlockID: cmtproto.BlockID{Hash: []byte(voted)}}))
	accepts := func(hash string, age time.Duration, txs int) bool {
		req := &abci.RequestProcessProposal{Hash: []byte(hash), Time: time.Now().Add(-age), Txs: make([][]byte, txs)}
		return must(a.ProcessProposal(t.Context(), req)).IsAccepted()
	}
	got := []bool{
		accepts("fresh", 0, 1), accepts("empty", time.Hour, 0), accepts("stale", time.Hour, 1), accepts("other", time.Hour, 1),
		accepts("stale", time.Hour, 1), accepts("crowded", 0, maxBlockTxs+1), accepts("crowded", 0, maxBlockTxs+1),
		accepts(voted, time.Hour, 1),
	}
	if want := []bool{true, true, false, false, true, false, false, true}; !slices.Equal(got, want) {
		t.Errorf("accepted %v, want %v", got, want)
	}
}

func TestAnIndependentLibraryAcceptsOurProofs(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	n, first := c.node(0), must(c.node(0).Checkpoint())
	claims := make([]entry.Claim, 600)
	for i := range claims {
		claims[i] = sighting("the same")
	}
	c.accept(0, batchOf(c.trust.Ledger(), "m0", claims...))
	last := must(n.Checkpoint())
	for index := range last.Size {
		r := must(n.Receipt(index))
		if err := proof.VerifyInclusion(rfc6962.DefaultHasher, index, last.Size, rfc6962.DefaultHasher.HashLeaf(r.Entry), r.Proof, last.Root[:]); err != nil {
			t.Fatalf("entry %d: %v", index, err)
		}
	}
	if err := proof.VerifyConsistency(rfc6962.DefaultHasher, first.Size, last.Size, must(n.Consistency(first.Size, last.Size)), first.Root[:], last.Root[:]); err != nil {
		t.Error(err)
	}
	for _, index := range []uint64{last.Size, 1<<64 - 1} {
		if _, err := n.Receipt(index); !errors.Is(err, ErrNotFound) {
			t.Errorf("a receipt for entry %d of %d: %v", index, last.Size, err)
		}
	}
}

func TestFind(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	n := c.node(0)
	elsewhere, signed := sighting("body"), sighting("body")
	elsewhere.Topic, signed.Signature = "m0/elsewhere", &entry.Signature{Seq: 7}
	at := c.accept(0, batchOf(c.trust.Ledger(), "m0", sighting("body"), elsewhere, signed, sighting("other"), &entry.Notice{Seen: time.Now(), Event: "start"}))
	subject := c.accept(0, statement(c.trust.Ledger(), admin("m0"), contracts.SetSubject{Subject: "m0/press"}, nil))
	digest := new(sha256.Sum256([]byte("body")))
	check := func() {
		t.Helper()
		for name, test := range map[string]struct {
			query Query
			want  []uint64
		}{
			"digest":          {Query{Digest: digest}, []uint64{at + 1, at + 2, at + 3}},
			"from":            {Query{Digest: digest, From: at + 2}, []uint64{at + 2, at + 3}},
			"topic":           {Query{Digest: digest, Topic: "m0/elsewhere"}, []uint64{at + 2}},
			"signature":       {Query{Digest: digest, Signature: &entry.Signature{Seq: 7}}, []uint64{at + 3}},
			"other signature": {Query{Digest: digest, Signature: &entry.Signature{Seq: 8}}, nil},
			"statements":      {Query{Statements: true}, []uint64{subject}},
		} {
			var got []uint64
			for l, err := range n.Find(test.query) {
				got = append(got, must(l, err).Index)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("%s: found %v, want %v", name, got, test.want)
			}
		}
	}
	check()

	c.stop(0)
	for _, run := range must(filepath.Glob(filepath.Join(layout(c.dirs[0]).index(), "*"))) {
		must(0, os.WriteFile(run, []byte("damaged"), 0o600))
	}
	n = c.start(0)
	check()

	c.stop(0)
	must(0, Reindex(c.dirs[0]))
	n = c.start(0)
	check()
}

func TestDirectoryMustBeThisLedgersAndFree(t *testing.T) {
	t.Parallel()
	c, other := running(t, 1), found(t, 1)
	refused := func(cfg Config, want string) {
		t.Helper()
		n, err := Start(cfg)
		if err == nil {
			err = n.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	refused(c.config(0), disk.ErrInUse.Error())
	refused(Config{Dir: filepath.Join(t.TempDir(), "mistyped"), Trust: c.trust}, "has no node keys")
	refused(Config{Dir: other.dirs[0], Trust: c.trust}, "holds another ledger")
	refused(Config{Dir: other.dirs[0], Trust: other.trust, Listen: c.roster[0].Address}, "listening for other nodes")
	if err := Init(other.dirs[0], c.trust); err == nil {
		t.Error("Init took over another ledger's directory")
	}
	if _, err := NewKeys(other.dirs[0]); err == nil {
		t.Error("NewKeys replaced a node's keys")
	}
	format := filepath.Join(layout(other.dirs[0]).log(), "FORMAT")
	must(0, os.WriteFile(format, []byte(strings.Replace(string(must(os.ReadFile(format))), "1", "9", 1)), 0o600))
	refused(other.config(0), "has format 9")
	other.wipe(0)
	refused(other.config(0), "holds no ledger")

	c.stop(0)
	if _, err := c.node(0).Submit(context.Background(), batchOf(c.trust.Ledger(), "m0", sighting("late"))); !errors.Is(err, ErrStopped) {
		t.Errorf("a write to a closed node: %v", err)
	}
}

func TestNodeStopsAtRulesThatItLacks(t *testing.T) {
	t.Parallel()
	c := found(t, 1)
	n := must(Start(c.config(0)))
	c.nodes[0] = n
	c.pass(0, 1, contracts.Change{Rules: contracts.Version + 1})
	if _, err := insist(t.Context(), n, batchOf(c.trust.Ledger(), "m0", sighting("later"))); err == nil {
		t.Error("a write was acknowledged under rules that the node lacks")
	}
	eventually(t, "the node halts", func() bool { return n.Err() != nil })
	if _, ok := errors.AsType[*contracts.VersionError](n.Err()); !ok {
		t.Errorf("the node halted with: %v", n.Err())
	}
}
