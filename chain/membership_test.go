package chain

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

func connected(n *Node, peer string) bool {
	return slices.ContainsFunc(n.mesh.Peers(), func(p entry.Node) bool { return p.Name == peer })
}

func TestFifthMemberJoinsAndAFounderLeavesUnderLoad(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	stop := c.load(0, 1)
	c.outrun(0)

	fifth := c.newNode()
	c.init(fifth)
	c.pass(0, 3, c.admission(fifth))
	c.start(fifth)
	c.ready(fifth)
	if base := c.node(fifth).engine.Load().Base(); base == 1 {
		t.Error("the newcomer took blocks from the first, which should have been pruned")
	}

	c.pass(0, 4, contracts.Change{RemoveNode: "m3"})
	eventually(t, "the removed node is dropped", func() bool {
		return !connected(c.node(0), "m3") && !connected(c.node(1), "m3") && !connected(c.node(2), "m3") && !connected(c.node(fifth), "m3")
	})
	eventually(t, "the removed node is not ready", func() bool { return !c.node(3).Status().Ready })

	// Of the four that remain, only with the newcomer do three run.
	c.stop(2)
	index := c.log(fifth, "needs the newcomer")
	acknowledged := stop()
	acknowledged[index] = "needs the newcomer"
	c.start(2)
	c.agree(0, 1, 2, fifth)
	c.holds(fifth, acknowledged)
	c.holds(2, acknowledged)
}

func TestReceiptsOutliveEveryFounder(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	early := must(c.node(0).Receipt(c.log(0, "early")))
	c.outrun(0)

	// The second validator is needed for the very next block, and must catch up first.
	heir := c.newNode()
	c.init(heir)
	c.pass(0, 1, c.admission(heir))
	c.start(heir)
	c.pass(0, 2, contracts.Change{RemoveNode: "m0"})
	eventually(t, "the founder is dropped", func() bool {
		return len(c.node(heir).Trust().Handovers()) == 2 && !connected(c.node(heir), "m0")
	})
	c.stop(0)
	late := must(c.node(heir).Receipt(c.log(heir, "late")))

	extended := c.node(heir).Trust()
	for name, test := range map[string]struct {
		body    string
		receipt *receipt.Receipt
		trust   *receipt.Trust
		want    receipt.Code
	}{
		"early, genesis":           {"early", early, c.trust, receipt.LoggedUnsigned},
		"late, genesis":            {"late", late, c.trust, receipt.LoggedUnsigned},
		"late, extended":           {"late", late, extended, receipt.LoggedUnsigned},
		"early, extended":          {"early", early, extended, receipt.Retired},
		"early, renewed, extended": {"early", must(c.node(heir).Receipt(early.Index)), extended, receipt.LoggedUnsigned},
	} {
		if v := receipt.Verify(receipt.Message{Body: []byte(test.body)}, test.receipt, test.trust); v.Code != test.want {
			t.Errorf("%s: %s", name, v.Reason)
		}
	}

	// No founder is left to ask, so a follower needs the extended trust file.
	follower := c.newNode()
	c.roster[follower].Member, c.roster[follower].Validator = "m1", false
	c.init(follower)
	c.pass(heir, 2, contracts.Change{AddNode: &c.roster[follower]})
	cfg := c.config(follower)
	cfg.Trust = extended
	c.startWith(follower, cfg)
	c.ready(follower)
	c.holds(follower, map[uint64]string{early.Index: "early", c.log(follower, "through a follower"): "through a follower"})
}

func TestNodeOffTheRosterIsNotAdmitted(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	c.log(0, "private")
	outsider := c.newNode()
	c.init(outsider)
	var log lines
	cfg := c.config(outsider)
	cfg.Logger = log.logger()
	before := c.startWith(outsider, cfg).log.Head().Size
	eventually(t, "the outsider has been turned away repeatedly", func() bool { return log.has("cannot stay connected") })
	if size := c.node(outsider).log.Head().Size; size != before || c.node(0).mesh.Peers() != nil {
		t.Fatalf("the outsider's log went from %d to %d entries", before, size)
	}
	c.pass(0, 1, c.admission(outsider))
	c.ready(outsider)
}

func TestAbsentWipedAndRestoredValidatorsReturn(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	stop := c.load(0)
	c.log(3, "before the backup")
	var backup bytes.Buffer
	if err := c.node(3).Backup(&backup); err != nil {
		t.Fatal(err)
	}
	acknowledged := stop()

	for _, test := range []struct {
		name   string
		harm   func()
		forgot bool
	}{
		{"absent", func() { c.outrun(0) }, false},
		{"wiped", func() { c.wipe(3); c.init(3) }, true},
		{"restored", func() { c.wipe(3); must(0, Restore(c.dirs[3], &backup)) }, true},
		{"without its blocks", func() { must(0, os.RemoveAll(layout(c.dirs[3]).consensus())) }, true},
	} {
		t.Log(test.name)
		c.stop(3)
		test.harm()
		found := c.node(0).Status().Height
		n := c.start(3)
		eventually(t, "it votes again", func() bool { return n.Status().Ready && n.report().voting() })
		if silence := n.signer.Silence(); test.forgot && silence <= found || !test.forgot && silence != 0 {
			t.Errorf("%s: it found the chain at height %d and kept silent up to %d", test.name, found, silence)
		}
		c.stop(2)
		acknowledged[c.log(3, test.name)] = test.name
		c.start(2)
		c.agree(0, 1, 2, 3)
		c.holds(3, maps.Clone(acknowledged))
	}
}

func TestWipedValidatorAloneSignsNothing(t *testing.T) {
	t.Parallel()
	c := found(t, 4)
	c.wipe(0)
	c.init(0)
	n := c.start(0)
	first := n.checkpoints.LastSigned("m0")
	eventually(t, "it has run for a while", func() bool { return n.checkpoints.LastSigned("m0").Sub(first) >= 2*heartbeat })
	if _, err := os.Stat(n.at.signed()); n.signer.Silence() != engine.Unsure || err == nil {
		t.Error("it voted without having heard from the others")
	}
}

func TestLyingPeerNeitherHastensNorSilencesAWipedValidator(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	c.stop(3)
	c.wipe(3)
	c.init(3)
	n := newNode(c.config(3))
	must(0, n.open())
	defer func() { must(0, n.release()) }()
	hear := func(liar report) {
		eventually(t, "it has heard from the others", func() bool { return len(n.peers()) == 3 })
		liar.received = time.Now()
		n.reports.mu.Lock()
		n.reports.byPeer["m0"] = liar
		n.reports.mu.Unlock()
		n.findSilence()
	}
	eventually(t, "it is level", func() bool { return n.report().Height >= 1 && n.report().Height == c.node(0).report().Height })

	hear(report{Height: n.report().Height, Silence: engine.Unsure})
	if silence := n.signer.Silence(); silence != n.report().Height+1 {
		t.Errorf("told that a validator will not vote, it resumes after %d at height %d", silence, n.report().Height)
	}

	n.signer.ResumeAfter(engine.Unsure)
	n.hearing = &hearing{highest: 1 << 62, honest: 1}
	if n.findSilence(); n.signer.Silence() != engine.Unsure {
		t.Error("it did not wait for a height that it was told of")
	}
	n.hearing.honest, n.hearing.level = 1<<61, time.Now().Add(-claimExpiry)
	if n.findSilence() {
		t.Error("it gave up on a height that an honest validator has reached")
	}
	n.hearing.honest = 1
	if n.findSilence(); n.signer.Silence() > n.report().Height+1 {
		t.Error("a height that nobody can show silences it for good")
	}
}

func TestIndispensableValidatorReturnsWipedToAWaitingBlock(t *testing.T) {
	t.Parallel()
	c := running(t, 3)
	c.log(0, "before")
	c.stop(2)
	c.wipe(2)
	c.init(2)
	waiting := batchOf(c.trust.Ledger(), "m0", sighting("waiting"))
	if _, _, err := c.node(0).admit(waiting, true); err != nil {
		t.Fatal(err)
	}
	c.start(2)
	index := c.accept(0, waiting)
	c.agree(0, 1, 2)
	c.holds(2, map[uint64]string{index + 1: "waiting"})
}

func TestWholeLedgerResumesFromABackupOnlyWhenTold(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	acknowledged := map[uint64]string{c.log(0, "kept"): "kept"}
	var backup bytes.Buffer
	must(0, c.node(0).Backup(&backup))
	for i := range 4 {
		c.stop(i)
		c.wipe(i)
		must(0, Restore(c.dirs[i], bytes.NewReader(backup.Bytes())))
	}
	for i := range 4 {
		c.start(i)
	}
	for i := range 4 {
		eventually(t, "it has heard from the others", func() bool { return c.node(i).signer.Silence() != engine.Unsure })
		if c.node(i).report().voting() {
			t.Errorf("node %d votes on a block that it may have voted on before", i)
		}
	}
	for i := range 4 {
		c.stop(i)
		cfg := c.config(i)
		cfg.ResumeVoting = true
		c.startWith(i, cfg)
	}
	acknowledged[c.log(0, "after")] = "after"
	c.agree(0, 1, 2, 3)
	c.holds(3, acknowledged)
}

func TestAbsentValidatorReturnsToASetThatNeedsIt(t *testing.T) {
	t.Parallel()
	c := running(t, 4)
	c.stop(2)
	c.outrun(0)
	c.pass(0, 3, contracts.Change{RemoveNode: "m3"})
	c.start(2)
	index := c.log(0, "needs all three")
	c.agree(0, 1, 2)
	c.holds(2, map[uint64]string{index: "needs all three"})
}

func TestConnectionThatFallsSilentIsDropped(t *testing.T) {
	t.Parallel()
	c := found(t, 2)
	var log lines
	cfg := c.config(0)
	cfg.Logger = log.logger()
	c.startWith(0, cfg)
	mute := newNode(c.config(1)) // it connects, and has no heartbeat
	must(0, mute.open())
	defer func() { must(0, mute.release()) }()
	must(0, mute.stopEngine())
	eventually(t, "it is dropped, and let in again", func() bool { return len(log.with("node connected")) > 1 && log.has("node disconnected") })
}

func TestSoleValidatorResumesFromItsBackup(t *testing.T) {
	t.Parallel()
	c := running(t, 1)
	acknowledged := map[uint64]string{c.log(0, "kept"): "kept"}
	var backup bytes.Buffer
	must(0, c.node(0).Backup(&backup))
	c.stop(0)
	if bytes.Contains(backup.Bytes(), []byte("PRIVATE KEY")) {
		t.Error("the backup holds a private key")
	}
	if err := Restore(c.dirs[0], bytes.NewReader(backup.Bytes())); err == nil || !strings.Contains(err.Error(), "holds a ledger already") {
		t.Errorf("restoring over a ledger: %v", err)
	}
	c.wipe(0)
	for _, keep := range []int{0, 512, backup.Len() / 2, backup.Len() - 3*512} {
		if err := Restore(c.dirs[0], bytes.NewReader(backup.Bytes()[:keep])); err == nil {
			t.Fatalf("the first %d of the backup's %d bytes were restored", keep, backup.Len())
		}
	}
	must(0, Restore(c.dirs[0], &backup))
	c.start(0)
	acknowledged[c.log(0, "after")] = "after"
	c.holds(0, acknowledged)
}

func TestCatchingUpBelievesOnlyTheValidators(t *testing.T) {
	t.Parallel()
	c, other := running(t, 1), running(t, 1)
	other.outrun(0)
	late := c.newNode()
	c.roster[late].Member, c.roster[late].Validator = "m0", false
	c.init(late)
	c.pass(0, 1, contracts.Change{AddNode: &c.roster[late]})
	c.outrun(0)

	// A node that is connected and does nothing by itself.
	n := newNode(c.config(late))
	must(0, n.open())
	defer func() { must(0, n.release()) }()
	must(0, n.stopEngine())
	eventually(t, "it has heard from the validator", func() bool { return len(n.peers()) == 1 })

	honest := must(c.node(0).offer())
	goal := must(n.checkOffer(honest))
	root := goal.Root()
	for name, lie := range map[string]func(*offer){
		"another ledger's blocks": func(o *offer) { o.Landing = must(other.node(0).offer()).Landing },
		"headers swapped":         func(o *offer) { o.Landing[0], o.Landing[1] = o.Landing[1], o.Landing[0] },
		"no validators":           func(o *offer) { o.Landing[2] = nil },
		"other validators":        func(o *offer) { o.Landing[2] = must(other.node(0).offer()).Landing[2] },
		"no headers":              func(o *offer) { o.Landing[0], o.Landing[1] = nil, nil },
		"another root":            func(o *offer) { o.Landing[1] = bytes.Replace(o.Landing[1], root[:], make([]byte, 32), 1) },
		"a smaller size":          func(o *offer) { o.Size-- },
		"a huge size":             func(o *offer) { o.Size = 1<<63 - 1 },
		"no checkpoint":           func(o *offer) { o.Checkpoint = nil },
		"before the handover":     func(o *offer) { o.Size = o.Handovers[0].Index },
	} {
		o := honest
		lie(&o)
		if _, err := n.checkOffer(o); err == nil {
			t.Errorf("%s: the offer was accepted", name)
		}
	}

	// No signature covers whose turn it is.
	var following cmtproto.LightBlock
	must(0, following.Unmarshal(honest.Landing[2]))
	following.ValidatorSet.Validators[0].ProposerPriority++
	skewed := honest
	skewed.Landing[2] = must(following.Marshal())
	if n.confirmSchedule(t.Context(), must(n.checkOffer(skewed))) == nil || n.confirmSchedule(t.Context(), goal) != nil {
		t.Error("the validator must confirm the true order of proposers, and no other")
	}

	// A history that keeps the rules, and one that breaks them.
	before := n.log.Head().Size
	d := n.begin(nil)
	var forged recorder
	forged.Ledger = d
	must(contracts.Rules{}.Apply(&forged, n.Now(), batchOf(c.trust.Ledger(), "m0", sighting("never sent"))))
	d.Discard()
	altered := slices.Clone(forged.entries)
	altered[1] = bytes.Replace(altered[1], []byte("readings"), []byte("READINGS"), 1)
	for want, entries := range map[string][][]byte{"not those that the validators signed": forged.entries, "does not follow from the rules": altered} {
		_, err := n.replay(t.Context(), "m0", goal, entries)
		if _, theirs := errors.AsType[peerError](err); !theirs || !strings.Contains(err.Error(), want) || n.log.Head().Size != before {
			t.Errorf("got %v, want %q and nothing committed", err, want)
		}
	}
	goal.size--
	if err := n.replayTo(t.Context(), "m0", goal); err == nil {
		t.Error("a false size was accepted")
	}
}

type recorder struct {
	contracts.Ledger
	entries [][]byte
}

func (r *recorder) Append(encoded []byte) uint64 {
	r.entries = append(r.entries, slices.Clone(encoded))
	return r.Ledger.Append(encoded)
}
