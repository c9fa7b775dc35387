package template_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/template"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// memory is a ledger in memory. Only a handover would need its root.
type memory struct {
	state map[string][]byte
	log   [][]byte
}

func newMemory() *memory                       { return &memory{state: map[string][]byte{}} }
func (m *memory) Get(key string) []byte        { return m.state[key] }
func (m *memory) Set(key string, value []byte) { m.state[key] = value }
func (m *memory) Size() uint64                 { return uint64(len(m.log)) }
func (*memory) Root() [32]byte                 { panic("there are no handovers here") }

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

// Keys follow from names, so that every run writes the same log.
func private(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func signer(member string) *pki.Signer { return must(pki.NewSigner(private(member))) }

var members = []string{"factory", "recycler", "carrier"}

// A ledger has the shipped templates, and gives each member 10,000 credits.
type ledger struct {
	contracts.View
	t     *testing.T
	store *memory
	rules contracts.Rules
	now   time.Time
}

func newLedger(t *testing.T) *ledger {
	key := func(use string) entry.NodeKey { return entry.NodeKey(private(use)[ed25519.SeedSize:]) }
	g := &entry.Genesis{Name: "test", Rules: 1, Roster: entry.Roster{{
		Name: "factory", Member: "factory", Validator: true,
		PeerKey: key("peer"), ConsensusKey: key("consensus"), CheckpointKey: key("checkpoint"), LogKey: key("log"),
	}}}
	for _, name := range members {
		g.Members = append(g.Members, entry.Member{Name: name, Admins: []*pki.PublicKey{signer(name).Public()}})
	}
	store := newMemory()
	l := &ledger{contracts.View{State: store}, t, store, contracts.Rules{Templates: template.New()}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	must(0, contracts.Found(store, must((&entry.Entry{Kind: entry.KindGenesis, Time: l.now, Genesis: g}).Marshal())))
	for _, name := range []string{"authorisation", "delivery"} {
		l.pass(contracts.Change{AdmitTemplate: &contracts.AdmitTemplate{Name: name, Source: template.Shipped()[name]}})
	}
	for _, name := range members {
		l.pass(contracts.Change{Issue: &contracts.Issue{Member: name, Credits: 10_000}})
	}
	return l
}

func (l *ledger) expect(want contracts.Code, by string, body contracts.Body) uint64 {
	l.t.Helper()
	s := contracts.Statement{Ledger: l.Ledger(), ID: fmt.Sprint(l.store.Size()), Expires: l.now.Add(time.Minute), Body: body}
	index := must(l.rules.Apply(l.store, l.now, must(contracts.ParseTx(must(s.Sign(signer(by))), nil))))
	if got := contracts.Code(must(entry.Parse(l.store.log[index])).Statement.Outcome); got != want {
		l.t.Fatalf("%.200s by %s: got %s, want %s", fmt.Sprintf("%+v", body), by, got, want)
	}
	return index
}

func (l *ledger) do(by string, body contracts.Body) uint64 {
	l.t.Helper()
	return l.expect(contracts.OK, by, body)
}

func (l *ledger) pass(c contracts.Change) {
	l.t.Helper()
	id := l.do(members[0], contracts.Propose{Change: c})
	for _, voter := range members[1:] {
		l.do(voter, contracts.Vote{Proposal: id, Approve: true})
	}
}

func data(format string, args ...any) contracts.Data {
	return must(contracts.ParseData(fmt.Appendf(nil, format, args...)))
}

// offer returns a contract of 100 hours.
func (l *ledger) offer(name string, parties map[string]string, terms contracts.Data) contracts.OpenContract {
	t, _ := l.Template(name)
	return contracts.OpenContract{Template: name, TemplateHash: t.Hash, Parties: parties, Terms: terms, Until: l.now.Add(100 * time.Hour)}
}

func (l *ledger) start(o contracts.OpenContract) uint64 {
	l.t.Helper()
	roles := o.Roles()
	id := l.do(o.Parties[roles[0]], o)
	for _, role := range roles[1:] {
		l.do(o.Parties[role], contracts.JoinContract{Contract: id, Hash: o.Hash()})
	}
	return id
}
