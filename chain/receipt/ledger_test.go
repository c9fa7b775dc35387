package receipt

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	pressTopic = "factory/press-7/temperature"
	reading    = `{"celsius":71.5}`
)

var founded = time.Date(2026, 12, 1, 8, 0, 0, 0, time.UTC)

// must is for steps that fail only if the test itself is wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func keyOf(label string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(label))
	return ed25519.NewKeyFromSeed(seed[:])
}

func signerOf(label string) *pki.Signer { return must(pki.NewSigner(keyOf(label))) }

// rosterOf returns validators whose keys follow from their names.
func rosterOf(names ...string) (r entry.Roster) {
	for _, name := range names {
		key := func(use string) entry.NodeKey { return entry.NodeKey(keyOf(name + use)[32:]) }
		r = append(r, entry.Node{
			Name: name, Member: name, Validator: true,
			PeerKey: key(" peer"), ConsensusKey: key(" consensus"), CheckpointKey: key(" checkpoint"), LogKey: key(" log"),
		})
	}
	return r
}

var (
	founders   = rosterOf("factory", "recycler", "carrier", "auditor")
	successors = rosterOf("mill", "foundry", "port", "insurer")
)

// A ledger is a log with every validator's keys and no rules, so that a test can
// write what honest validators would and what they would not.
type ledger struct {
	name      string
	tree      *testonly.Tree
	entries   [][]byte
	roster    entry.Roster
	handovers []Handover
	keys      map[pki.KeyID]uint64
	genesis   *Trust
}

func newLedger(name string, roster entry.Roster) *ledger {
	l := &ledger{tree: testonly.New(rfc6962.DefaultHasher), roster: roster, keys: map[pki.KeyID]uint64{}}
	g := &entry.Genesis{Name: name, Rules: 1, Roster: roster}
	for _, n := range roster {
		g.Members = append(g.Members, entry.Member{Name: n.Member, Admins: []*pki.PublicKey{signerOf(n.Member).Public()}})
	}
	l.append(entry.Entry{Kind: entry.KindGenesis, Genesis: g})
	l.genesis = must(NewTrust(l.entries[0]))
	l.name = l.genesis.Ledger()
	return l
}

// fork returns a ledger that shares l's past and goes its own way.
func (l *ledger) fork() *ledger {
	f := *l
	f.entries, f.handovers = slices.Clone(l.entries), slices.Clone(l.handovers)
	f.tree = testonly.New(rfc6962.DefaultHasher)
	f.tree.AppendData(f.entries...)
	return &f
}

func (l *ledger) size() uint64 { return l.tree.Size() }

func (l *ledger) append(e entry.Entry) uint64 {
	e.Time = founded.Add(time.Duration(l.size()) * time.Second)
	return l.appendEncoded(must(e.Marshal()))
}

func (l *ledger) appendEncoded(encoded []byte) uint64 {
	l.entries = append(l.entries, encoded)
	l.tree.AppendData(encoded)
	return l.size() - 1
}

func (l *ledger) register(subject string, s *pki.Signer) *pki.Signer {
	l.keys[s.ID()] = l.append(entry.Entry{Kind: entry.KindKey, Key: &entry.Key{Subject: subject, Key: s.Public()}})
	return s
}

// log appends a sighting of m on a topic, after any lies have changed the claim.
func (l *ledger) log(m Message, on string, standing entry.Standing, lies ...func(*entry.Message)) uint64 {
	claim := entry.Sighting(on, m.Body, m.Signature, founded)
	for _, lie := range lies {
		lie(claim)
	}
	return l.append(entry.Entry{Kind: entry.KindMessage, Message: claim, Observer: "carrier/tap", Standing: standing})
}

func (l *ledger) logged(m Message, on string, standing entry.Standing, lies ...func(*entry.Message)) *Receipt {
	return l.receipt(l.log(m, on, standing, lies...))
}

func (l *ledger) pad(n int) {
	for i := range n {
		l.log(Message{Body: fmt.Append(nil, i)}, "factory/padding", entry.Unsigned)
	}
}

func (l *ledger) head() checkpoint.Tree {
	return checkpoint.Tree{Ledger: l.name, Size: l.size(), Root: [32]byte(l.tree.Hash())}
}

func cosignatures(tree checkpoint.Tree, by entry.Roster) (all []note.Signature) {
	for _, n := range by {
		all = append(all, must(must(checkpoint.NewCosigner(n.Name, keyOf(n.Name+" checkpoint"))).Sign(tree)))
	}
	return all
}

func logSignature(tree checkpoint.Tree, n entry.Node) note.Signature {
	return must(must(checkpoint.NewLogSigner(tree.Ledger, keyOf(n.Name+" log"))).Sign(tree))
}

func (l *ledger) signedBy(by entry.Roster) string {
	return string(l.head().Note(cosignatures(l.head(), by)...))
}

// checkpoint has a bare quorum and nothing else, so that every byte matters.
func (l *ledger) checkpoint() string { return l.signedBy(l.roster.Validators()[:l.roster.Quorum()]) }

func (l *ledger) proved(index uint64) Proved {
	return Proved{Index: index, Entry: l.entries[index], Proof: must(l.tree.InclusionProof(index, l.size()))}
}

func (l *ledger) receipt(index uint64) *Receipt {
	r := &Receipt{Proved: l.proved(index), Checkpoint: l.checkpoint(), Handovers: slices.Clone(l.handovers)}
	if _, _, claim := entry.Observed(r.Entry); claim != nil && claim.Kind() == entry.KindMessage {
		id, _ := claim.Key()
		if at, ok := l.keys[id]; ok {
			r.Key = new(l.proved(at))
		}
	}
	return r
}

func (l *ledger) handOver(to entry.Roster) { l.handOverAs(uint64(len(l.handovers)+1), to) }

func (l *ledger) handOverAs(number uint64, to entry.Roster) {
	index := l.append(entry.Entry{Kind: entry.KindHandover, Handover: &entry.Handover{Number: number, Roster: to}})
	h := Handover{Proved: l.proved(index), Checkpoint: l.checkpoint()}
	l.append(entry.Entry{Kind: entry.KindSeal, Seal: []byte(h.Checkpoint)})
	l.handovers, l.roster = append(l.handovers, h), to
}

func (l *ledger) extended() *Trust { return must(l.genesis.Extend(l.handovers)) }

// anchored returns an old receipt as a node brings it up to date.
func (l *ledger) anchored(old *Receipt) *Receipt {
	tree, _, _ := checkpoint.Split([]byte(old.Checkpoint))
	pinned, _ := l.extended().Pin(tree.Size)
	r := clone(old)
	r.Handovers, r.Consistency = slices.Clone(l.handovers), must(l.tree.ConsistencyProof(tree.Size, pinned))
	return r
}

func clone(r *Receipt) *Receipt { return must(Parse(r.Marshal())) }

func header(on string) pki.MessageHeader {
	return pki.MessageHeader{Topic: on, Time: founded, Run: pki.RunID([]byte("a run of a press")), Seq: 7}
}

func sign(s *pki.Signer, on, payload string) Message {
	return Message{Body: must(s.SignMessage(header(on), []byte(payload)))}
}

func signDetached(s *pki.Signer, on, payload string) Message {
	return Message{Body: []byte(payload), Signature: must(s.SignDetached(header(on), []byte(payload)))}
}

// newPress returns a young ledger that knows the key of factory/press-7.
func newPress() (*ledger, *pki.Signer) {
	l := newLedger("example", founders)
	l.pad(1)
	press := l.register("factory/press-7", signerOf("press"))
	l.pad(1)
	return l, press
}

// expect checks the verdict, and that remembering makes no difference to it.
func expect(t *testing.T, want Code, m Message, r *Receipt, trust *Trust) Verdict {
	t.Helper()
	got := Verify(m, r, trust)
	if got.Code != want {
		t.Errorf("got %s (%s), want %s", got.Code, got.Reason, want)
	}
	v := NewVerifier(trust)
	for range 2 {
		if again := v.Verify(m, r); again.Reason != got.Reason {
			t.Errorf("a Verifier says %q, and Verify says %q", again.Reason, got.Reason)
		}
	}
	return got
}
