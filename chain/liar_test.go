package chain

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/cosign"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A liar is a real validator, with its real keys, whose proposals and answers a test writes.
type liar struct {
	*Node
	name string
	// propose is given the honest transactions, and answer the true answer.
	propose atomic.Pointer[func(honest [][]byte) [][]byte]
	answer  atomic.Pointer[func(req request, truth []byte) []byte]

	mu sync.Mutex
	// decided holds the transactions of each of its own blocks that the chain took.
	decided [][][]byte
}

type lyingApp struct {
	*app
	liar *liar
}

func (a lyingApp) PrepareProposal(ctx context.Context, req *abci.RequestPrepareProposal) (*abci.ResponsePrepareProposal, error) {
	res := must(a.app.PrepareProposal(ctx, req))
	if propose := a.liar.propose.Load(); propose != nil {
		res.Txs = (*propose)(res.Txs)
	}
	return res, nil
}

func (lyingApp) ProcessProposal(context.Context, *abci.RequestProcessProposal) (*abci.ResponseProcessProposal, error) {
	return &abci.ResponseProcessProposal{Status: abci.ResponseProcessProposal_ACCEPT}, nil
}

func (a lyingApp) FinalizeBlock(ctx context.Context, req *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	if l := a.liar; bytes.Equal(req.ProposerAddress, addressOf(public(l.keys.consensus))) {
		l.mu.Lock()
		l.decided = append(l.decided, req.Txs)
		l.mu.Unlock()
	}
	return a.app.FinalizeBlock(ctx, req)
}

func addressOf(key entry.NodeKey) []byte { return cmted25519.PubKey(key[:]).Address() }

// got reports whether the chain took one of the liar's blocks with just these transactions.
func (l *liar) got(txs [][]byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.decided, func(block [][]byte) bool { return slices.EqualFunc(block, txs, bytes.Equal) })
}

func (l *liar) Connected(peer string) { gossip{l.Node}.Connected(peer) }

func (l *liar) Receive(peer string, ch mesh.Channel, message []byte) error {
	answer := l.answer.Load()
	if ch != mesh.Requests || answer == nil {
		return gossip{l.Node}.Receive(peer, ch, message)
	}
	var req request
	must(0, json.Unmarshal(message, &req))
	go func() {
		truth, _ := l.appendAnswer(nil, req) // If it has no answer, it sends an empty one.
		header := append(binary.BigEndian.AppendUint64(nil, req.ID), 0)
		l.mesh.Send(mesh.Only(peer), mesh.Answers, append(header, (*answer)(req, truth)...))
	}()
	return nil
}

// A plot is four validators, of which the first to propose lies.
type plot struct {
	*cluster
	liar   *liar
	honest []int
	all    []int
	// said is what the honest nodes have told their operators.
	said *lines
}

func newPlot(t *testing.T, proposeTimeout time.Duration, first func(*plot)) *plot {
	p := &plot{cluster: found(t, 4), all: []int{0, 1, 2, 3}, said: new(lines)}
	slices.SortFunc(p.all, func(a, b int) int {
		return bytes.Compare(addressOf(p.roster[a].ConsensusKey), addressOf(p.roster[b].ConsensusKey))
	})
	i, cfg := p.all[0], p.config(p.all[0])
	p.honest, cfg.ProposeTimeout = p.all[1:], proposeTimeout

	// Without its record it signs nothing until its own parts are in place.
	n := newNode(cfg)
	must(0, os.Remove(n.at.signed()))
	must(0, errors.Join(n.open(), n.stopEngine(), n.mesh.Close()))
	p.liar, p.nodes[i] = &liar{Node: n, name: p.roster[i].Name}, n
	first(p)
	n.mesh = mesh.New(mesh.Config{Network: n.genesis().ChainID, Key: n.keys.peer, Listen: cfg.Listen, Handler: p.liar, Logger: n.logger})
	n.closers[len(n.closers)-1] = n.mesh.Close
	n.signer.ResumeAfter(0)
	must(0, errors.Join(n.startEngineFor(lyingApp{newApp(n), p.liar}), n.mesh.Start()))
	n.spawn(n.tick)
	go n.finish()
	t.Cleanup(func() { must(0, n.Close()) })

	for _, i := range p.honest {
		cfg := p.config(i)
		cfg.ProposeTimeout, cfg.Logger, cfg.KeepBlocks = proposeTimeout, p.said.logger().With("node", i), 1024
		p.startWith(i, cfg)
	}
	for _, i := range p.all {
		p.ready(i)
	}
	return p
}

// allSay waits until each honest node has logged a text, and does something meanwhile.
func (p *plot) allSay(text string, meanwhile func()) {
	p.t.Helper()
	eventually(p.t, "every honest node says "+text, func() bool {
		meanwhile()
		said := strings.Join(p.said.with(text), "")
		return !slices.ContainsFunc(p.honest, func(i int) bool { return !strings.Contains(said, fmt.Sprintf(" node=%d ", i)) })
	})
}

// goesOn checks that a write is acknowledged, and held by each honest node.
func (p *plot) goesOn() {
	p.t.Helper()
	body := rand.Text()
	index := p.log(p.honest[0], body)
	p.agree(p.honest...)
	for _, i := range p.honest {
		p.holds(i, map[uint64]string{index: body})
	}
}

// turn makes blocks that log nothing, so that the turn to propose goes round.
func (p *plot) turn() {
	for _, i := range p.all {
		select {
		case p.node(i).wake <- struct{}{}:
		default:
		}
	}
}

func (p *plot) proposes(txs [][]byte) {
	p.liar.propose.Store(new(func([][]byte) [][]byte { return txs }))
}

// slipsIn has the chain take a block of the liar's, and returns how many entries that added.
func (p *plot) slipsIn(txs ...[]byte) uint64 {
	p.t.Helper()
	p.agree(p.all...)
	before := p.liar.log.Head().Size
	p.proposes(txs)
	eventually(p.t, "the liar's block is decided", func() bool { p.turn(); return p.liar.got(txs) })
	p.liar.propose.Store(nil)
	p.goesOn()
	return p.node(p.honest[0]).log.Head().Size - before - 2
}

func TestDishonestProposer(t *testing.T) {
	t.Parallel()
	// The honest nodes wait as long as it takes, so that each of the liar's blocks is judged.
	var stale [][]byte
	var founding uint64
	p := newPlot(t, deadline, func(p *plot) {
		stale = [][]byte{batchOf(p.trust.Ledger(), "m0", sighting("backdated")).Bytes()}
		founding = p.liar.log.Head().Size
		var once atomic.Bool
		p.liar.propose.Store(new(func(honest [][]byte) [][]byte {
			if once.Swap(true) {
				return honest
			}
			return stale // The first block's time is 1970.
		}))
	})
	ledger := p.trust.Ledger()

	// Two votes end the round, perhaps before the third node has seen the block.
	eventually(t, "the stale block is refused", func() bool { return len(p.said.with("voting against a block with a stale time")) >= 2 })
	if p.goesOn(); p.liar.got(stale) || p.node(p.honest[0]).log.Head().Size != founding+2 {
		t.Error("a block with a stale time was logged")
	}

	key := contracts.RevokeKey{Key: admin("m0").ID()}
	good := batchOf(ledger, "m0", sighting("x"), sighting("y")).Bytes()
	if added := p.slipsIn([]byte{0}, []byte("garbage"), good[:len(good)-1], append(slices.Clone(good), 0),
		statement(ledger, admin("stranger"), key, nil).Bytes(),
		statement("test/"+strings.Repeat("0", 64), admin("m0"), key, nil).Bytes(),
		must(contracts.ParseTx(must(contracts.Sign(admin("m0"), ledger, key, time.Now().Add(-time.Minute))), nil)).Bytes(),
		contracts.SealTx(must(p.liar.Checkpoint()).Note).Bytes(),
	); added != 0 {
		t.Errorf("garbage added %d entries", added)
	}
	if added := p.slipsIn(append(slices.Clone(good), make([]byte, entry.MaxPackedBytes)...)); added != 0 {
		t.Errorf("an oversized transaction added %d entries", added)
	}
	if added := p.slipsIn(good, good, good); added != 3 {
		t.Errorf("three copies of a statement and its two claims added %d entries", added)
	}
	subject := statement(ledger, admin("m0"), contracts.SetSubject{Subject: "m0/press", Roles: []string{"old"}}, nil)
	p.accept(p.honest[0], subject)
	p.accept(p.honest[0], statement(ledger, admin("m0"), contracts.SetSubject{Subject: "m0/press", Roles: []string{"new"}}, nil))
	if added := p.slipsIn(good, subject.Bytes()); added != 0 {
		t.Errorf("replays added %d entries", added)
	}

	crowded := slices.Repeat([][]byte{{0}}, maxBlockTxs+1)
	p.proposes(crowded)
	p.allSay("voting against a block with too many transactions", p.turn)
	if p.goesOn(); p.liar.got(crowded) {
		t.Error("a block with too many transactions was decided")
	}

	var censored atomic.Int32
	p.liar.propose.Store(new(func(honest [][]byte) [][]byte { censored.Add(int32(len(honest))); return nil }))
	stop := p.load(p.honest...)
	eventually(t, "the liar has left writes out", func() bool { return censored.Load() >= 5 })
	p.goesOn()
	acknowledged := stop()
	p.agree(p.honest...)
	p.holds(p.honest[1], acknowledged)
}

// cosignature signs a tree under any name and time, with the key id of that name.
func (c *cluster) cosignature(key ed25519.PrivateKey, as int, tree checkpoint.Tree, at uint64) note.Signature {
	genuine := must(must(checkpoint.NewCosigner(c.roster[as].Name, must(ReadKeys(c.dirs[as])).checkpoint)).Sign(tree))
	raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, genuine.Hash), at)
	raw = append(raw, ed25519.Sign(key, fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", at, tree.Text()))...)
	return note.Signature{Name: genuine.Name, Hash: genuine.Hash, Base64: base64.StdEncoding.EncodeToString(raw)}
}

func TestDishonestCosigner(t *testing.T) {
	t.Parallel()
	p := newPlot(t, 0, func(*plot) {})
	p.goesOn()
	l, soon := p.liar, uint64(time.Now().Add(time.Hour).Unix())
	present := func() checkpoint.Tree {
		head := p.node(p.honest[0]).log.Head()
		return checkpoint.Tree{Ledger: p.trust.Ledger(), Size: head.Size, Root: head.Root}
	}
	signs := func(tree checkpoint.Tree, at uint64, as ...int) []byte {
		var signatures []note.Signature
		for _, i := range as {
			signatures = append(signatures, p.cosignature(l.keys.checkpoint, i, tree, at))
		}
		return tree.Note(signatures...)
	}
	fork, ahead := present(), present()
	fork.Root[0]++
	ahead.Size += 2 // The next write will reach it, with another root.
	for complaint, lie := range map[string][]byte{
		"is not a signed note":        []byte("garbage"),
		"contradicts this node's log": signs(fork, soon, p.all[0]),
		"is false":                    signs(present(), soon, p.honest...),
		"has no possible time":        signs(present(), 1<<50, p.all[0]),
	} {
		p.allSay(complaint, func() {
			l.mesh.Send(mesh.Everyone, mesh.Checkpoints, signs(ahead, soon, p.all...))
			l.mesh.Send(mesh.Everyone, mesh.Checkpoints, lie)
		})
		for _, i := range p.honest {
			c := must(p.node(i).Checkpoint())
			if head, err := p.trust.Open(c.Note); err != nil || head.Root != present().Root || c.Time.After(time.Now()) {
				t.Errorf("after a note that %s, node %d serves %s (%v)", complaint, i, c.Note, err)
			}
			must(json.Marshal(p.node(i).Status()))
		}
	}
	p.goesOn()
}

// One validator's time must not make a node seem out of date, or that validator alive for good.
func TestDishonestCosignatureTimes(t *testing.T) {
	t.Parallel()
	c, now := found(t, 4), uint64(time.Now().Unix())
	signers := must(checkpoint.NewSigners(c.trust.Ledger(), c.roster))
	collector := cosign.New(cosign.Config{
		LogSigner: must(checkpoint.NewLogSigner(c.trust.Ledger(), must(ReadKeys(c.dirs[0])).log)), Advanced: func(cosign.Certified) {},
	})
	certify := func(size uint64, times ...uint64) cosign.Certified {
		tree := checkpoint.Tree{Ledger: c.trust.Ledger(), Size: size}
		if collector.Best().Size < size {
			must(collector.Committed(tree, signers, nil))
		}
		for i, at := range times {
			must(0, collector.Receive("peer", tree.Note(c.cosignature(must(ReadKeys(c.dirs[i])).checkpoint, i, tree, at))))
		}
		return collector.Best()
	}
	certify(1, now+1e6, now, now)
	if at := collector.LastSigned("m0"); at.After(time.Now()) {
		t.Errorf("it counts as alive until %v", at)
	}
	if best := certify(2, 1, now, now); best.Size != 2 || best.Time.Unix() != int64(now) {
		t.Errorf("size %d is as of %v", best.Size, best.Time)
	}
	if head := must(c.trust.Open(certify(2, 1, now, now, now).Note)); head.Time.Unix() != int64(now) {
		t.Errorf("with three honest cosignatures, the note is as of %v", head.Time)
	}
}

func TestDishonestSourceOfTheLog(t *testing.T) {
	t.Parallel()
	p := newPlot(t, 0, func(*plot) {})
	acknowledged := map[uint64]string{p.log(p.honest[0], "true"): "true"}
	victim, l := p.honest[2], p.liar
	p.stop(victim)
	p.wipe(victim)
	p.init(victim)
	acknowledged[p.log(p.honest[0], "missed")] = "missed"
	eventually(t, "the chain is idle", func() bool { head := l.log.Head(); return positionOf(head).sizeBefore == head.Size })

	// It is connected, and asks only whom the test tells it to.
	n := newNode(p.config(victim))
	n.log = must(n.at.openLog(n.cfg.disk, silent))
	must(0, errors.Join(n.moveTo(position{height: adrift}), n.log.Close(), n.open()))
	release := sync.OnceFunc(func() { must(0, n.release()) })
	defer release()

	// A history as long as the true one, which keeps the rules.
	d := n.begin(nil)
	forged := recorder{Ledger: d}
	for range 2 {
		must(contracts.Rules{}.Apply(&forged, n.Now(), batchOf(p.trust.Ledger(), "m0", sighting("never sent"))))
	}
	d.Discard()
	var history []byte
	for _, encoded := range forged.entries {
		history = append(binary.BigEndian.AppendUint16(history, uint16(len(encoded))), encoded...)
	}
	offers := func(change func(*offer)) func([]byte) []byte {
		return func(truth []byte) []byte {
			var o offer
			if json.Unmarshal(truth, &o) == nil {
				change(&o)
			}
			return must(json.Marshal(o))
		}
	}
	for _, c := range []struct {
		want, complaint string
		lie             func(truth []byte) []byte
	}{
		{wantOffer, "invalid character", func([]byte) []byte { return []byte("garbage") }},
		{wantOffer, "the size that it gives", offers(func(o *offer) { o.Size-- })},
		{wantOffer, "of the 4 validators signed", offers(func(o *offer) {
			tree, _, _ := checkpoint.Split(o.Checkpoint)
			o.Checkpoint = tree.Note(p.cosignature(l.keys.checkpoint, p.all[0], tree, 1))
		})},
		{wantEntries, "not the ones asked for", func(truth []byte) []byte { return truth[:len(truth)-1] }},
		{wantEntries, "does not follow from the rules", func(truth []byte) []byte { return bytes.Replace(truth, []byte("readings"), []byte("READINGS"), 1) }},
		{wantEntries, "not those that the validators signed", func([]byte) []byte { return history }},
	} {
		l.answer.Store(new(func(req request, truth []byte) []byte {
			if req.Want == c.want {
				return c.lie(truth)
			}
			return truth
		}))
		eventually(t, "it finds that "+c.complaint, func() bool {
			n.sendReport(mesh.Everyone)
			err := n.catchUp(t.Context(), l.name, 0)
			if _, theirs := errors.AsType[peerError](err); !theirs || n.log.Head().Size != d.from {
				t.Fatalf("in place of %q it got %v, and has %d entries", c.complaint, err, n.log.Head().Size)
			}
			return strings.Contains(err.Error(), c.complaint)
		})
	}

	// No change to a true landing may crash the node that reads it, or move it.
	honest := must(l.offer())
	goal := must(n.checkOffer(honest))
	for part := range honest.Landing {
		for i := part; i < len(honest.Landing[part]); i += 5 {
			o := honest
			o.Landing[part] = slices.Clone(o.Landing[part])
			o.Landing[part][i] ^= 1 << (i % 8)
			if got, err := n.checkOffer(o); err == nil && (got.Root() != goal.Root() || got.Height() != goal.Height()) {
				t.Errorf("byte %d of part %d moved the landing", i, part)
			}
		}
	}

	// It can also be slow: with the truth, or when asked to confirm another's offer.
	var asked atomic.Int32
	lying := l.answer.Swap(new(func(request, []byte) []byte { asked.Add(1); <-t.Context().Done(); return nil }))
	eventually(t, "its turn runs out", func() bool { return errors.Is(n.giveTurn(t.Context(), l.name, 0, heartbeat), errTurnOver) })
	clear(n.confirmedIn)
	n.confirmedIn[l.name] = -1 // It has been the quickest so far.
	eventually(t, "it holds up a confirmation", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), heartbeat)
		defer cancel()
		return n.confirmSchedule(ctx, goal) != nil && n.confirmedIn[l.name] > heartbeat/2
	})
	if before := asked.Load(); n.confirmSchedule(t.Context(), goal) != nil || before == 0 || n.confirmedIn[l.name] >= answerWithin {
		t.Error("it waited for the slow validator again")
	}

	l.answer.Store(lying)
	release()
	p.start(victim) // The liar still serves its own history.
	p.goesOn()
	p.holds(victim, acknowledged)
}
