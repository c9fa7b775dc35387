package contracts

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/transparency-dev/merkle/compact"
	"github.com/transparency-dev/merkle/rfc6962"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// memory is a Ledger in memory.
type memory struct {
	state map[string][]byte
	log   [][]byte
	reads int
}

func newMemory() *memory { return &memory{state: map[string][]byte{}} }

func (m *memory) clone() *memory {
	return &memory{state: maps.Clone(m.state), log: slices.Clone(m.log)}
}

func (m *memory) Get(key string) []byte        { m.reads++; return m.state[key] }
func (m *memory) Set(key string, value []byte) { m.state[key] = value }
func (m *memory) Size() uint64                 { return uint64(len(m.log)) }

func (m *memory) Append(e []byte) uint64 {
	m.log = append(m.log, slices.Clone(e))
	return m.Size() - 1
}

func (m *memory) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(m.state)) {
			if strings.HasPrefix(key, prefix) && !yield(key, m.state[key]) {
				return
			}
		}
	}
}

func (m *memory) Root() [32]byte {
	tree := (&compact.RangeFactory{Hash: rfc6962.DefaultHasher.HashChildren}).NewEmptyRange(0)
	for _, e := range m.log {
		if err := tree.Append(rfc6962.DefaultHasher.HashLeaf(e), nil); err != nil {
			panic(err)
		}
	}
	return [32]byte(must(tree.GetRootHash(nil)))
}

func (m *memory) equal(other *memory) bool {
	return maps.EqualFunc(m.state, other.state, bytes.Equal) && slices.EqualFunc(m.log, other.log, bytes.Equal)
}

// replayAll replays entries onto m.
func (m *memory) replayAll(entries [][]byte) error {
	for len(entries) > 0 {
		used, err := testRules.Replay(m, entries)
		if err != nil {
			return err
		}
		entries = entries[used:]
	}
	return nil
}

// Keys are derived from names, so that a test can speak of "factory" or
// "factory/press" and every run writes the same bytes. A name's subject is what
// comes before any "#".
func private(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

var knownSigners sync.Map

func keyOf(name string) *pki.Signer {
	s, ok := knownSigners.Load(name)
	if !ok {
		s, _ = knownSigners.LoadOrStore(name, must(pki.NewSigner(private(name))))
	}
	return s.(*pki.Signer)
}

func idOf(name string) pki.KeyID { return keyOf(name).ID() }

func subjectOf(name string) string {
	subject, _, _ := strings.Cut(name, "#")
	return subject
}

var checkpointKeys sync.Map

// nodeOf returns a node whose keys are derived from its name, "#" and all.
func nodeOf(name, member string, validator bool) *entry.Node {
	key := func(use string) entry.NodeKey { return entry.NodeKey(private(use + name)[ed25519.SeedSize:]) }
	n := &entry.Node{
		Name: subjectOf(name), Member: member, Validator: validator,
		PeerKey: key("peer "), ConsensusKey: key("consensus "), CheckpointKey: key("checkpoint "), LogKey: key("log "),
	}
	checkpointKeys.Store(n.CheckpointKey, private("checkpoint "+name))
	return n
}

var (
	founding = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	founders = []string{"factory", "recycler", "carrier", "auditor"}
)

func genesisOf(members ...string) *entry.Genesis {
	g := &entry.Genesis{Name: "test", Rules: 1}
	for _, name := range members {
		m := entry.Member{Name: name, Admins: []*pki.PublicKey{keyOf(name).Public()}}
		if name == "auditor" {
			m.Roles = []string{RoleAuditor}
		}
		g.Members = append(g.Members, m)
		g.Roster = append(g.Roster, *nodeOf(name, name, true))
	}
	return g
}

// tester is what *testing.T, *testing.F and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A world is a ledger and a clock. Every input that goes through it is held to
// the promises that all inputs share; see offer.
type world struct {
	View
	t      tester
	l      *memory
	ledger string
	now    time.Time
	serial uint64
}

func newWorld(t tester, members ...string) *world {
	if len(members) == 0 {
		members = founders
	}
	return foundWorld(t, genesisOf(members...))
}

func foundWorld(t tester, g *entry.Genesis) *world {
	t.Helper()
	l := newMemory()
	if err := Found(l, must((&entry.Entry{Kind: entry.KindGenesis, Time: founding, Genesis: g}).Marshal())); err != nil {
		t.Fatalf("founding: %v", err)
	}
	remember(newMemory(), l)
	return &world{View: View{l}, t: t, l: l, ledger: View{l}.Ledger(), now: founding.Add(time.Minute)}
}

func (w *world) fork(t tester) *world {
	l := w.l.clone()
	return &world{View: View{l}, t: t, l: l, ledger: w.ledger, now: w.now, serial: w.serial}
}

func (w *world) wait(d time.Duration) { w.now = w.now.Add(d) }

func (w *world) statement(body Body) Statement {
	w.serial++
	return Statement{Ledger: w.ledger, ID: fmt.Sprint("id-", w.serial), Expires: w.now.Add(10 * time.Minute), Body: body}
}

// withClaims lets a batch be passed around as a body.
type withClaims struct {
	LogBatch
	packed []byte
}

func (w *world) tx(by string, body Body) *Tx {
	b, isBatch := body.(withClaims)
	if isBatch {
		body = b.LogBatch
	}
	return must(ParseTx(must(w.statement(body).Sign(keyOf(by))), b.packed))
}

type result struct {
	code   Code
	logged bool
	index  uint64
}

// offer applies an input. It checks that Admit foretells Apply, that a refusal
// changes nothing but the spent id, and that a replay of what was written gives
// the same ledger.
func (w *world) offer(tx *Tx) result {
	w.t.Helper()
	before := w.l.clone()
	admission, admitErr := tx.Admit(w.l, w.now)
	index, err := testRules.Apply(w.l, w.now, tx)
	if (err == nil) != (admitErr == nil) {
		w.t.Fatalf("Admit says %v, but Apply says %v", admitErr, err)
	}
	if (err != nil || admission.Logged) && !w.l.equal(before) {
		w.t.Fatalf("a repeat, or an input that failed with %v, left a trace", err)
	}
	if err != nil {
		return result{code: w.codeOf(err)}
	}
	remember(before, w.l)
	r := result{logged: true, index: index}
	if s := w.entry(index).Statement; s != nil {
		r.code = Code(s.Outcome)
	}
	if r.code != OK && !admission.Logged {
		w.checkOnlySpent(before)
	}
	if err := before.replayAll(w.l.log[before.Size():]); err != nil || !before.equal(w.l) {
		w.t.Fatalf("a replay of entry %d gives another ledger: %v", index, err)
	}
	return r
}

func (w *world) checkOnlySpent(before *memory) {
	w.t.Helper()
	if w.l.Size() != before.Size()+1 || len(w.l.state) != len(before.state)+1 {
		w.t.Fatalf("a refusal wrote more than its entry and its spent id")
	}
	for key, value := range before.state {
		if key != atHead && !bytes.Equal(value, w.l.state[key]) {
			w.t.Fatalf("a refusal changed %q", key)
		}
	}
	was := View{before}.loadHead()
	if was.Time = w.Time(); was != w.loadHead() {
		w.t.Fatalf("a refusal changed the head to %+v", w.loadHead())
	}
}

func (w *world) codeOf(err error) Code {
	w.t.Helper()
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		w.t.Fatalf("got %v, want a refusal", err)
	}
	return refusal.Code
}

func (w *world) offerBytes(encoded []byte) result {
	w.t.Helper()
	tx, err := DecodeTx(encoded)
	if err != nil {
		return result{code: w.codeOf(err)}
	}
	return w.offer(tx)
}

func (w *world) offerStatement(statement string) result {
	w.t.Helper()
	tx, err := ParseTx(statement, nil)
	if err != nil {
		return result{code: w.codeOf(err)}
	}
	return w.offer(tx)
}

func (w *world) try(by string, body Body) result {
	w.t.Helper()
	return w.offer(w.tx(by, body))
}

func (w *world) expect(want Code, by string, body Body) uint64 {
	w.t.Helper()
	r := w.try(by, body)
	if r.code != want {
		w.t.Fatalf("%s by %s: got %s, want %s", body.Type(), by, r.code, want)
	}
	return r.index
}

func (w *world) do(by string, body Body) uint64 {
	w.t.Helper()
	return w.expect(OK, by, body)
}

func (w *world) entry(index uint64) *entry.Entry { return must(entry.Parse(w.l.log[index])) }

func (w *world) proven(name string) ProvenKey {
	return ProvenKey{keyOf(name).Public(), must(ProvePossession(keyOf(name), w.ledger, subjectOf(name)))}
}

func (w *world) registration(name string, purposes ...Purpose) RegisterKey {
	k := w.proven(name)
	return RegisterKey{Subject: subjectOf(name), Key: k.Key, Proof: k.Proof, Purposes: purposes}
}

func (w *world) register(name string, purposes ...Purpose) {
	w.t.Helper()
	member, _, _ := strings.Cut(subjectOf(name), "/")
	w.do(member, w.registration(name, purposes...))
}

func (w *world) rotation(old, successor string, overlap time.Duration) RotateKey {
	k := w.proven(successor)
	return RotateKey{Old: idOf(old), Key: k.Key, Proof: k.Proof, OverlapSeconds: int64(overlap.Seconds())}
}

func (w *world) admission(member string, node *entry.Node) Change {
	return Change{Admit: &Admit{Member: member, Admins: []ProvenKey{w.proven(member)}, Node: node}}
}

func (w *world) recovery(name string) Change {
	return Change{Recover: &Recover{Member: subjectOf(name), Admins: []ProvenKey{w.proven(name)}}}
}

// sighting claims a message on a topic, signed by the named key unless that is "".
func sighting(onTopic, key string) *entry.Message {
	m := entry.Sighting(onTopic, []byte("hello"), "", founding)
	if key != "" {
		m.Signature = &entry.Signature{Key: idOf(key), Seq: 1}
	}
	return m
}

func (w *world) batch(claims ...entry.Claim) withClaims {
	var b entry.Batch
	for _, c := range claims {
		if err := b.Add(c); err != nil {
			w.t.Fatalf("adding a claim: %v", err)
		}
	}
	w.serial++
	return withClaims{LogBatch{Spool: "spool", Number: w.serial, Count: b.Len(), Hash: b.Hash()}, b.Pack()}
}

// decide puts a change to the active members, whose first admin keys vote for it
// until it passes. It leaves any handover unsealed.
func (w *world) decide(c Change) {
	w.t.Helper()
	electorate := w.tally(nil)
	id := w.do(electorate.Waiting[0], Propose{Change: c})
	for _, voter := range electorate.Waiting[1:electorate.Needed] {
		w.do(voter, Vote{Proposal: id, Approve: true})
	}
	if p, _ := w.Proposal(id); p.State != ProposalPassed {
		w.t.Fatalf("%s is %s", c, p.State)
	}
}

func (w *world) pass(c Change) {
	w.t.Helper()
	w.decide(c)
	w.sealIfPending()
}

func (w *world) tree() checkpoint.Tree {
	return checkpoint.Tree{Ledger: w.ledger, Size: w.l.Size(), Root: w.l.Root()}
}

func sealBy(tree checkpoint.Tree, nodes ...entry.Node) *Tx {
	var signatures []note.Signature
	for _, n := range nodes {
		key, _ := checkpointKeys.Load(n.CheckpointKey)
		signatures = append(signatures, must(must(checkpoint.NewCosigner(n.Name, key.(ed25519.PrivateKey))).Sign(tree)))
	}
	return SealTx(tree.Note(signatures...))
}

func (w *world) sealIfPending() {
	w.t.Helper()
	if _, outgoing, ok := w.PendingHandover(); ok {
		if r := w.offer(sealBy(w.tree(), outgoing.Validators()[:outgoing.Quorum()]...)); r.code != OK {
			w.t.Fatalf("sealing: %s", r.code)
		}
	}
}
